"""Measures large batches: `python -m trials.workflow_load`."""

import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

from jobqueue import State, batch, chain
from tests.support.project import Project
from tests.support.servers import RedisServer

TARGET_MS = 50
SLOW_LOG = ("--slowlog-log-slower-than", 500, "--slowlog-max-len", 100_000)
APP = """
class Empty(Job):
    def handle(self): ...

@task
def render(number: int) -> str:
    return f"{number:01000}"

@task(timeout=None)
def collect():
    import tracemalloc

    began = time.perf_counter()
    is_in_order = all(int(text) == n for n, text in enumerate(current().results()))
    seconds = time.perf_counter() - began
    tracemalloc.start()
    count = sum(1 for _ in current().results())
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    record("collected", is_in_order=is_in_order, count=count, seconds=seconds, peak=peak)
"""


def slowest_script(server: RedisServer) -> float:
    """In milliseconds, since the last call."""
    with server.client() as redis:
        entries = redis.slowlog_get(100_000)
        redis.slowlog_reset()
    scripts = [e for e in entries if e["command"].startswith((b"EVAL", b"FCALL"))]
    return max(e["duration"] for e in scripts) / 1000


def measure(
    server: RedisServer, project: Project, members: Callable[[], Iterator]
) -> tuple[float, float, list[float]]:
    began = time.perf_counter()
    ref = batch(members()).dispatch()
    seconds, scripts = time.perf_counter() - began, [slowest_script(server)]
    project.drain("--log-level", "warning")
    assert ref.status() is State.SUCCEEDED
    scripts.append(slowest_script(server))

    tracemalloc.start()
    ref = batch(members()).dispatch(delay="1h")
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    slowest_script(server)
    ref.cancel()
    project.drain("--log-level", "warning")
    assert project.leftovers() == []
    return seconds, peak, [*scripts, slowest_script(server)]


def measure_results(server: RedisServer, project: Project, app: ModuleType) -> float:
    batch(map(app.render.job, range(100_000)), then=app.collect.job(), results=True).dispatch()
    project.drain("--log-level", "warning")
    [read], slowest = project.records("collected"), slowest_script(server)
    assert (read.count, read.is_in_order) == (100_000, True)
    print(
        f"\nA callback reads 100,000 results of 1 KB in {read.seconds:.1f} s and "
        f"{read.peak:.1f} MiB. Slowest script: {slowest:.0f} ms."
    )
    return slowest


def main() -> int:
    slowest = 0.0
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder), *SLOW_LOG) as server,
        Project(folder, server.url) as project,
    ):
        app = project.app(APP)
        empty = app.Empty()
        print("| Batch | Dispatch | Peak memory | Slowest script: dispatch, run, cancel |")
        print("|---|--:|--:|--:|")
        for name, members in {
            "100,000 jobs": lambda: (empty for _ in range(100_000)),
            "10,000 chains of three": lambda: (chain(empty, empty, empty) for _ in range(10_000)),
        }.items():
            seconds, peak, scripts = measure(server, project, members)
            times = ", ".join(f"{script:.0f} ms" for script in scripts)
            print(f"| {name} | {seconds:.1f} s | {peak:.1f} MiB | {times} |")
            slowest = max(slowest, *scripts)
        slowest = max(slowest, measure_results(server, project, app))
        project.workers.clear()
    return int(slowest > TARGET_MS)


if __name__ == "__main__":
    raise SystemExit(main())
