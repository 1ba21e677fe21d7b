"""Finds the process pools that outlive a job. Killing one would fail other jobs, and later ones.

A pool is shared if a module leads to it: by a variable, a class, an object or a cached function.
"""

import asyncio
import gc
import multiprocessing
import sys
import threading
from collections.abc import Iterator
from types import CoroutineType, FrameType, GeneratorType
from typing import Any

from jobqueue.jobs.attempt import Attempt

# The search holds up a timeout, so it goes only so many references deep, and into no large data.
_DEPTH, _MOST_REFERENCES = 6, 5000
_WORK_IN_PROGRESS = (
    Attempt,
    threading.Thread,
    asyncio.Future,
    FrameType,
    CoroutineType,
    GeneratorType,
)
"""Through these, a module would also lead to a job's own pool."""


def pids() -> set[int]:
    if not multiprocessing.active_children():
        return set()
    # Imported here, to spare each process's start.
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing.pool import AsyncResult, IMapIterator, Pool, ThreadPool

    found: set[int] = set()
    but_for = (*_WORK_IN_PROGRESS, AsyncResult, IMapIterator, ThreadPool)
    for value in _held_by_modules(but_for):
        if issubclass(type(value), ProcessPoolExecutor):
            found.update(list(vars(value).get("_processes") or ()))
        elif issubclass(type(value), Pool):
            found.update(each.pid for each in list(vars(value).get("_pool", ())))
    return found


def _held_by_modules(but_for: tuple[type, ...]) -> Iterator[Any]:
    """It asks the garbage collector, and so runs none of the app's code."""
    holders = gc.get_referents(*sys.modules.values())
    seen = set(map(id, holders))
    for _ in range(_DEPTH):
        held = []
        for references in map(gc.get_referents, holders):
            for value in references if len(references) <= _MOST_REFERENCES else ():
                if gc.is_tracked(value) and id(value) not in seen:
                    seen.add(id(value))
                    held.append(value)
        holders = [value for value in held if not issubclass(type(value), but_for)]
        yield from holders
