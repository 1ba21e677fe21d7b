"""Measures large batches: `python -m trials.workflow_load`."""

import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

from jobqueue import State, batch, chain
from tests.support.project import Project
from tests.support.servers import RedisServer

TARGET_MS = 50
SLOW_LOG = ("--slowlog-log-slower-than", 500, "--slowlog-max-len", 100_000)
APP = """
class Empty(Job):
    def handle(self): ...
"""


def slowest_script(server: RedisServer) -> float:
    """In milliseconds, since the last call."""
    with server.client() as redis:
        entries = redis.slowlog_get(100_000)
        redis.slowlog_reset()
    return max(e["duration"] for e in entries if e["command"].startswith(b"EVAL")) / 1000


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


def main() -> int:
    slowest = 0.0
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder), *SLOW_LOG) as server,
        Project(folder, server.url) as project,
    ):
        empty = project.app(APP).Empty()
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
        project.workers.clear()
    return int(slowest > TARGET_MS)


if __name__ == "__main__":
    raise SystemExit(main())
