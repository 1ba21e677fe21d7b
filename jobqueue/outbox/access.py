"""The app's outboxes, and a way to query them from any code.

A dispatch or a ref may be in a coroutine, or in a transaction whose view of the table is old. Its
query then goes to a thread that has connections of its own, and ends when it has been idle a while.
"""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from jobqueue.model.errors import JobQueueError
from jobqueue.outbox.table import Table

_T = TypeVar("_T")

_LONGEST_WAIT = 10.0
_CLOSE_AFTER = 3.0
"""Under the 5 s for which PostgreSQL waits for connections before it refuses to drop a database."""

sources: list[Callable[[], Iterable[Table]]] = []
"""Each opens some of the app's outboxes, for the calling thread to use and close."""


def tables() -> list[Table]:
    return [table for source in sources for table in source()]


class Access:
    def __init__(self) -> None:
        self.tables = tables()
        self._requests: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._is_serving = False

    def query(self, table: Table, work: Callable[[Table], _T]) -> _T:
        """Calls `work` with one of `tables`, outside any transaction. It must be safe to repeat."""
        if table.has_idle_connection():
            return work(table)
        answer: Future[_T] = Future()
        with self._lock:
            if not self._is_serving:
                threading.Thread(target=self._serve, name="jobqueue-outbox", daemon=True).start()
                self._is_serving = True
            self._requests.put((partial(_reconnecting, table, work), answer))
        try:
            return answer.result(_LONGEST_WAIT)
        except TimeoutError:
            answer.cancel()
            raise TimeoutError(f"it did not answer within {_LONGEST_WAIT:g} s") from None

    def _serve(self) -> None:
        while True:
            try:
                work, answer = self._requests.get(timeout=_CLOSE_AFTER)
            except Empty:
                for table in self.tables:
                    with suppress(Exception):
                        table.close()
                with self._lock:
                    self._is_serving = not self._requests.empty()
                    if not self._is_serving:
                        return
                continue
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(work())
                except Exception as error:
                    answer.set_exception(error)


def _reconnecting(table: Table, work: Callable[[Table], _T]) -> _T:
    try:
        return work(table)
    except JobQueueError:
        raise  # It is Redis that has failed.
    except Exception:
        table.close()
        return work(table)


@cache
def shared() -> Access:
    return Access()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared.cache_clear)
