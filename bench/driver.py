"""The producer of one trial: answers JSON requests, a line each, through a queue's adapter."""

import asyncio
import importlib
import inspect
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import uvloop

from bench.probe import SCENARIO, before_the_wait, has_run

adapter = importlib.import_module(f"bench.adapters.{sys.argv[1]}")


async def settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def payloads(first: int, end: int) -> Iterator[dict[str, Any]]:
    padding = {"padding": "x" * SCENARIO.padding} if SCENARIO.padding else {}
    return ({"n": n, **padding} for n in range(first, end))


async def fill(first: int, end: int) -> float:
    """Dispatch these jobs as fast as possible, and return the seconds that it took."""
    started = time.monotonic()
    if SCENARIO.tasks:
        remaining = payloads(first, end)
        await asyncio.gather(*(send_from_a_task(remaining) for _ in range(SCENARIO.tasks)))
    elif SCENARIO.bulk and hasattr(adapter, "send_many"):
        await settled(adapter.send_many(payloads(first, end)))
    else:
        for payload in payloads(first, end):
            await settled(adapter.send(payload, 0))
    return time.monotonic() - started


async def send_from_a_task(remaining: Iterator[dict[str, Any]]) -> None:
    for payload in remaining:
        await adapter.asend(payload)


async def stream(first: int, end: int, rate: float) -> None:
    """Dispatch these jobs one at a time, at an even rate."""
    started = time.monotonic()
    for index, payload in enumerate(payloads(first, end)):
        time.sleep(max(0, started + index / rate - time.monotonic()))
        await settled(adapter.send(payload, 0))


async def call(first: int, pauses: list[float]) -> list[float]:
    """After each pause, dispatch a job and wait for its result. Returns the seconds of each."""
    seconds = []
    for n, pause in enumerate(pauses, first):
        time.sleep(pause)
        started = time.monotonic()
        result = await settled(adapter.call({"n": n}))
        seconds.append(time.monotonic() - started)
        if result != n:
            raise ValueError(f"job {n} returned {result!r}")
    return seconds


async def chain(first: int, end: int) -> None:
    """Dispatch these jobs as one chain, and wait for its last link."""
    await settled(adapter.send_chain(payloads(first, end)))
    while not has_run(end - 1):
        time.sleep(0.005)


async def signal(first: int, end: int) -> None:
    """Send each of these jobs its signal, once it has asked for one."""
    for n in range(first, end):
        while not has_run(before_the_wait(n)):
            time.sleep(0.001)
        await settled(adapter.signal(n))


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
        "stream": stream,
        "call": call,
        "chain": chain,
        "signal": signal,
        "pace": pace,
    }
    for line in sys.stdin:
        action, *arguments = json.loads(line)
        act = actions.get(action) or getattr(adapter, action)
        print(json.dumps(await settled(act(*arguments))), flush=True)


if hasattr(adapter, "prepare"):
    adapter.prepare()
uvloop.run(serve())
