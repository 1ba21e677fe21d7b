"""Measures jobs that wait: `python -m trials.waiting_jobs [--jobs 1000000]`."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from types import ModuleType

import psutil

from tests.support.project import Project
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until

MOST_BYTES, MOST_WAKE_UP_MS = 1024, 10
IDLE_SECONDS, WAKE_UPS = 5, 1000
APP = """
import tracemalloc

@task
def wait():
    current().wait_for("approval", "3d")

@task
def wake():
    sent_at = current().wait_for("go")
    record("woken", seconds=time.monotonic() - sent_at)

@task
def child(number: int) -> int:
    return number

def timed(call):
    began = time.thread_time()
    call()
    seconds = time.thread_time() - began
    record("timed", seconds=seconds)

@task(timeout=None)
def parent(children: int):
    jobs = batch(map(child.job, range(children)))
    tracemalloc.start()
    try:
        results = current().run("all", jobs)
    finally:
        record("traced", peak=tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert results == list(range(children))

@task(timeout=None)
def loop(waits: int):
    timed(lambda: [current().sleep("nap", 0) for _ in range(waits)])
"""


def measure_cost(server: RedisServer, project: Project, app: ModuleType, jobs: int) -> float:
    """Returns the bytes of a waiting job beside its body."""

    def idle_cpu() -> str:
        processes = [psutil.Process(worker.pid), *worker.children()]

        def used() -> tuple[float, float]:
            info = redis.info("cpu")
            in_worker = sum(sum(each.cpu_times()[:2]) for each in processes)
            return info["used_cpu_user"] + info["used_cpu_sys"], in_worker

        before = used()
        time.sleep(IDLE_SECONDS)
        shares = [(now - then) / IDLE_SECONDS for now, then in zip(used(), before, strict=True)]
        return "Redis {:.2%} of a core, the worker {:.2%}".format(*shares)

    def waiting() -> int:
        return sum(queue.waiting for queue in project.client.status().queues.values())

    [worker] = project.workers
    with server.client() as redis:
        print(f"Idle with no job: {idle_cpu()}.")
        before = redis.info("memory")["used_memory"]
        refs = project.client.dispatch_many(app.wait.job() for _ in range(jobs))
        wait_until(lambda: time.sleep(0.5) or waiting() == jobs, 3600)
        body = redis.hstrlen(project.client.store.keys["jobs"], refs[0].id)
        size = (redis.info("memory")["used_memory"] - before) / jobs - body
        print(f"{jobs:,} waiting jobs: {size:.0f} bytes each, beside a body of {body}.")
        time.sleep(IDLE_SECONDS)  # Redis finishes growing its tables, and statistics are sent.
        print(f"Idle with them: {idle_cpu()}.")
    return float(size)


def measure_wake_ups(project: Project, app: ModuleType) -> float:
    """From the call of `signal` until `wait_for` returns. Returns the p99 in milliseconds."""
    refs = project.client.dispatch_many(app.wake.job() for _ in range(WAKE_UPS))
    wait_until(lambda: all(ref.status() == "waiting" for ref in refs))
    for ref in refs:
        ref.signal("go", time.monotonic())
        time.sleep(0.01)
    times = [each.seconds * 1000 for each in project.await_records("woken", WAKE_UPS)]
    cuts = statistics.quantiles(times, n=100)
    print(f"Wake-up: {cuts[49]:.1f} ms at the median, {cuts[98]:.1f} ms at p99.")
    return cuts[98]


def measure_long_jobs(project: Project, app: ModuleType) -> None:
    for children in (1000, 10_000):
        began, ref = time.perf_counter(), app.parent.dispatch(children)
        wait_until(ref.done, 600)
        assert ref.status() == "succeeded"
        peaks = [each.peak / 2**20 for each in project.records("traced")[-2:]]
        print(
            f"{children:,} children: {time.perf_counter() - began:.1f} s; "
            "{:.1f} MiB to dispatch them, {:.1f} MiB to read their results.".format(*peaks)
        )
    for waits in (100, 1000):
        began, ref = time.perf_counter(), app.loop.dispatch(waits)
        wait_until(ref.done, 600)
        last_run = project.records("timed")[-1].seconds * 1000
        print(
            f"A loop of {waits:,} sleeps: {time.perf_counter() - began:.1f} s; "
            f"its last run passes them in {last_run:.1f} ms of CPU."
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    jobs = parser.parse_args().jobs
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder)) as server,
        Project(folder, server.url) as project,
    ):
        app = project.app(APP)
        worker = project.worker("--processes", 1, "--log-level", "warning")
        measure_long_jobs(project, app)
        size = measure_cost(server, project, app, jobs)
        p99 = measure_wake_ups(project, app)
        worker.stop()
        project.workers.clear()
    return int(size > MOST_BYTES or p99 > MOST_WAKE_UP_MS)


if __name__ == "__main__":
    raise SystemExit(main())
