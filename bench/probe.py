"""The handlers that every queue runs.

Each run adds one to its own byte of a shared file. That costs every queue the same, keeps the
counting away from Redis, and shows afterwards whether any job was missed or repeated.
"""

import asyncio
import json
import mmap
import os
import time
from pathlib import Path

from bench.scenario import CHILDREN, Scenario

JOB_NAME = "app.jobs.SendEmail"
URL = os.environ["BENCH_URL"]
SCENARIO = Scenario(**json.loads(os.environ["BENCH_SCENARIO"]))


def _shared(name: str) -> memoryview:
    """Mapped in at once, so that filling it does not pass for a worker's memory growing."""
    with Path(os.environ["BENCH_FOLDER"], name).open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE))


_runs = _shared("runs")
_starts = _shared("starts").cast("d")


def has_run(n: int) -> bool:
    return _runs[n] > 0


def before_the_wait(n: int) -> int:
    """The number of the run with which the job `n` asks for its signal."""
    return SCENARIO.count + n


def children_of(n: int) -> range:
    first = SCENARIO.count + n * CHILDREN
    return range(first, first + CHILDREN)


def noop(n: int) -> None:
    _runs[n] += 1


def sleep(n: int) -> None:
    time.sleep(0.01)
    _runs[n] += 1


def _uneven_seconds(n: int) -> float:
    """5 to 25 ms, evenly spread, so that jobs which start together do not finish together."""
    return 0.005 + n * 37 % 101 / 5_000


def uneven(n: int) -> None:
    time.sleep(_uneven_seconds(n))
    _runs[n] += 1


def compute(n: int) -> None:
    sum(i * i for i in range(50_000))
    _runs[n] += 1


def stamp(n: int) -> None:
    _starts[n] = time.monotonic()
    _runs[n] += 1


work = {handler.__name__: handler for handler in (noop, sleep, uneven, compute, stamp)}[
    SCENARIO.work
]


async def awork(n: int) -> None:
    if work is sleep or work is uneven:
        await asyncio.sleep(0.01 if work is sleep else _uneven_seconds(n))
        _runs[n] += 1
    else:
        work(n)
