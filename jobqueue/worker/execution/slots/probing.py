"""Calls breakers' probe functions beside the slots, so that no job can hold one up."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from inspect import isawaitable
from typing import Any

from jobqueue.engine.transitions.messages import Probe
from jobqueue.model.errors import JobTimeout
from jobqueue.worker.execution import guarding
from jobqueue.worker.execution.run import timeout_error
from jobqueue.worker.execution.slots import interrupting
from jobqueue.worker.loop.exchange import ExchangeLoop
from jobqueue.worker.threads import start_thread

_MOST_AT_ONCE = 16


class Prober:
    def __init__(self, exchanges: ExchangeLoop, loop: asyncio.AbstractEventLoop) -> None:
        self._exchanges = exchanges
        self._loop = loop
        self._unanswered: list[Probe] = []
        self._abandoned: list[threading.Thread] = []

    @property
    def has_room(self) -> bool:
        return len(self._unanswered) < _MOST_AT_ONCE

    @property
    def is_busy(self) -> bool:
        """Whether Redis may have yet to hear an answer, which could let jobs go."""
        return bool(self._unanswered) or self._exchanges.has_news

    def is_clogged(self) -> bool:
        """Whether so many calls have never returned that the process should be replaced."""
        return sum(thread.is_alive() for thread in self._abandoned) >= _MOST_AT_ONCE

    def start(self, probe: Probe) -> None:
        self._unanswered.append(probe)
        start_thread(partial(self._answer, probe), "jobqueue-probe")

    def _answer(self, probe: Probe) -> None:
        is_up = guarding.is_service_up(probe, self)
        self._exchanges.answer_probe(probe, is_up)
        self._unanswered.remove(probe)

    def call(self, function: Callable[[], Any], timeout: float | None) -> None:
        """Ends on time, even if the function cannot be stopped."""
        raised: Future[BaseException | None] = Future()

        def call() -> None:
            try:
                if isawaitable(result := function()):
                    limited = asyncio.wait_for(result, timeout)
                    asyncio.run_coroutine_threadsafe(limited, self._loop).result()
            except BaseException as error:
                raised.set_result(error)
            else:
                raised.set_result(None)

        thread = threading.Thread(target=call, name="jobqueue-probe-call", daemon=True)
        thread.start()
        thread.join(timeout)
        if not raised.done():
            interrupting.raise_in(thread, JobTimeout)
            interrupting.unblock(thread)
            self._abandoned = [*filter(threading.Thread.is_alive, self._abandoned), thread]
            raise timeout_error(timeout)
        if (error := raised.result()) is not None:
            raise error
