"""The producer of one trial: answers JSON requests, a line each, through a queue's adapter."""

import importlib
import inspect
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import uvloop

from bench.probe import SCENARIO

adapter = importlib.import_module(f"bench.adapters.{sys.argv[1]}")


async def settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def payloads(first: int, end: int) -> Iterator[dict[str, Any]]:
    padding = {"padding": "x" * SCENARIO.padding} if SCENARIO.padding else {}
    return ({"n": n, **padding} for n in range(first, end))


async def fill(first: int, end: int) -> float:
    """Dispatch these jobs as fast as possible, and return the seconds that it took."""
    started = time.monotonic()
    if SCENARIO.bulk and hasattr(adapter, "send_many"):
        await settled(adapter.send_many(payloads(first, end)))
    else:
        for payload in payloads(first, end):
            await settled(adapter.send(payload, 0))
    return time.monotonic() - started


async def pace(first: int, plan: list[tuple[float, float]]) -> list[float]:
    """Dispatch a job after each pause, with each delay, and return when they were due."""
    due = []
    for n, (pause, delay) in enumerate(plan, first):
        time.sleep(pause)
        due.append(time.monotonic() + delay)
        await settled(adapter.send({"n": n}, delay))
    return due


async def serve() -> None:
    actions = {
        "fill": fill,
        "pace": pace,
        "worker_command": adapter.worker_command,
        "unfinished": adapter.unfinished,
    }
    for line in sys.stdin:
        action, *arguments = json.loads(line)
        print(json.dumps(await settled(actions[action](*arguments))), flush=True)


uvloop.run(serve())
