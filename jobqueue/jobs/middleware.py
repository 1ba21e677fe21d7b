"""Middleware: functions of `(job, call_next)` around `handle`.

A layer may be sync or async, whichever kind the job is. `handle` always runs where it would
without middleware: a sync job on its own thread, an async one on the event loop. A layer of the
other kind runs on the other side, and its `call_next` crosses back with its context variables.
"""

import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from jobqueue.jobs import events
from jobqueue.model.checks import check_arguments, is_async_callable
from jobqueue.model.on_demand import asyncio

Layer = Callable[..., Any]
Call = Callable[[], Any]
Layers = list[tuple[Layer, bool]]
"""From the innermost, each with whether it is async."""
_Layer = TypeVar("_Layer", bound=Layer)

everywhere: list[Layer] = []
"""What `use` has put around every job."""


def use(middleware: _Layer) -> _Layer:
    """Put `middleware(job, call_next)` around every job, outside its own. Also a decorator."""
    check_arguments(middleware, ("job", "call_next"), "middleware")
    if middleware not in everywhere:
        everywhere.append(middleware)
    return middleware


def layers_of(definition: Any) -> Layers:
    return [(layer, is_async_callable(layer)) for layer in reversed(definition.middleware)]


def around(job: Any, layers: Layers, on_loop: events.OnLoop, handle: Call | None = None) -> Call:
    """The job's `handle`, or what takes its place, within its layers."""
    call: Call = handle or job.handle
    is_async = job.__definition__.is_async
    for layer, is_async_layer in layers:
        if is_async_layer == is_async:
            call = partial(layer, job, call)
        elif is_async:
            call = _SyncLayer(partial(layer, job), call).run
        else:
            call = _AsyncLayer(partial(layer, job), call, on_loop).run
    return call


class _SyncLayer:
    """A plain function around an async job. It takes a thread for as long as the job runs."""

    def __init__(self, layer: Layer, inner: Callable[[], Awaitable[Any]]) -> None:
        self._layer = layer
        self._inner = inner
        self._tasks: list[asyncio.Task[Any]] = []
        self._cancellation: asyncio.CancelledError | None = None

    async def run(self) -> Any:
        self._loop = asyncio.get_running_loop()
        self._cancellation = None
        ended, outcome = asyncio.Event(), Future[Any]()
        outcome.add_done_callback(lambda _: self._loop.call_soon_threadsafe(ended.set))
        call = partial(copy_context().run, self._layer, self._call_next)
        threading.Thread(target=_settle, args=(outcome, call), daemon=True).start()
        # A thread cannot be cancelled, so a timeout goes to the job, and the layer sees it end.
        while not ended.is_set():
            try:
                await ended.wait()
            except asyncio.CancelledError as cancellation:
                self._cancellation = cancellation
                for task in self._tasks:
                    task.cancel()
        result = outcome.result()
        return await result if inspect.isawaitable(result) else result

    def _call_next(self) -> Any:
        if asyncio._get_running_loop() is self._loop:
            return self._inner()  # The layer has returned a coroutine, which calls from there.
        outcome = Future[Any]()
        asyncio.run_coroutine_threadsafe(_asettle(outcome, self._run_inner), self._loop)
        return outcome.result()

    async def _run_inner(self) -> Any:
        if self._cancellation:
            raise self._cancellation
        self._tasks.append(asyncio.current_task())  # type: ignore[arg-type]
        return await self._inner()


class _AsyncLayer:
    """A coroutine function around a sync job. It runs as a task on the event loop.

    The job's thread waits until that task has ended or awaits `call_next`, makes that call, and
    waits again.
    """

    def __init__(self, layer: Layer, inner: Call, on_loop: events.OnLoop) -> None:
        self._layer = layer
        self._inner = inner
        self._on_loop = on_loop

    def run(self) -> Any:
        outcome = Future[Any]()
        self._calls: asyncio.Queue[Call | None] = asyncio.Queue()
        self._on_loop(self._start(outcome))
        try:
            while call := self._on_loop(self._calls.get()):
                call()
        finally:
            # It is still running only if a timeout has ended the wait.
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        return outcome.result()

    async def _start(self, outcome: Future[Any]) -> None:
        self._task = asyncio.create_task(_asettle(outcome, partial(self._layer, self._call_next)))
        self._task.add_done_callback(lambda _: self._calls.put_nowait(None))

    async def _call_next(self) -> Any:
        loop, ended, outcome = asyncio.get_running_loop(), asyncio.Event(), Future[Any]()
        outcome.add_done_callback(lambda _: loop.call_soon_threadsafe(ended.set))
        self._calls.put_nowait(partial(_settle, outcome, partial(copy_context().run, self._inner)))
        await ended.wait()
        return outcome.result()


def _settle(outcome: Future[Any], call: Call) -> None:
    try:
        outcome.set_result(call())
    except BaseException as error:
        outcome.set_exception(error)


async def _asettle(outcome: Future[Any], call: Callable[[], Awaitable[Any]]) -> None:
    """Catches everything, since a `SystemExit` that left a task would stop the event loop."""
    try:
        outcome.set_result(await call())
    except BaseException as error:
        outcome.set_exception(error)
