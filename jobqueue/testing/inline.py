"""Running a job within the test's own process, where its mocks and transactions apply."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import isawaitable
from typing import Any

from jobqueue.jobs.events import OnLoop
from jobqueue.model import clock
from jobqueue.worker.ending import end_copy
from jobqueue.worker.execution.run import timeout_error


class Inline:
    """An executor's `Runner`. Async code is cancelled at its timeout; sync code is judged after."""

    def __init__(self, on_loop: OnLoop) -> None:
        self.on_loop: Callable[..., Any] = on_loop

    def call(self, function: Callable[[], Any], timeout: float | None) -> Any:
        began = clock.monotonic()
        with _ending_forked_copies():
            result = function()
        if isawaitable(result):
            return self.on_loop(self.acall(lambda: result, timeout))
        if timeout is not None and clock.monotonic() - began > timeout:
            raise timeout_error(timeout)
        return result

    async def acall(self, function: Callable[[], Any], timeout: float | None) -> Any:
        limit = asyncio.timeout(timeout)
        try:
            async with limit:
                with _ending_forked_copies():
                    result = function()
                    result = await result if isawaitable(result) else result
        except Exception:
            if not limit.expired():
                raise
        if limit.expired():
            raise timeout_error(timeout)
        return result


@contextmanager
def _ending_forked_copies() -> Iterator[None]:
    """A process that a job has forked must not go on with the tests."""
    pid = os.getpid()
    try:
        yield
    except BaseException as error:
        if os.getpid() != pid:
            end_copy(error)
        raise
    if os.getpid() != pid:
        end_copy(None)
