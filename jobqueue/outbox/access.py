"""The app's outboxes, and a way to query them from any code, with a limit on the wait."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from jobqueue.engine.store import Store
from jobqueue.engine.transitions import backlogs
from jobqueue.engine.transitions.backlogs import Backlog
from jobqueue.model import clock
from jobqueue.outbox.table import Row, Table

_T = TypeVar("_T")

LONGEST_WAIT = 10.0
_WAIT_FOR_METRICS = 2.0
_CLOSE_AFTER = 3.0
"""Under the 5 s for which PostgreSQL waits for connections before it refuses to drop a database."""
_STUCK_THREADS_BEFORE_BACKOFF = 3

sources: list[Callable[[], Iterable[Table]]] = []
"""Each gives some of the app's outboxes."""


def tables() -> list[Table]:
    """For the calling thread to use and close."""
    return [table for source in sources for table in source()]


@cache
def shared(wait: float | None = None) -> list[Table]:
    """For any thread or coroutine. A query raises `TimeoutError` after `wait`."""
    return [ThreadedTable(table, wait or LONGEST_WAIT) for table in tables()]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared.cache_clear)


def waiting_rows(store: Store) -> list[Backlog]:
    """As the relays report, and else as the tables say, since there may be no worker at all."""
    found = {each.database: each for each in backlogs.reported(store, store.now())}
    for table in shared(_WAIT_FOR_METRICS) if sources else ():
        if table.label not in found:
            with suppress(Exception):  # The relays and `doctor` report a table that is unreadable.
                rows, oldest_at = table.measure(store.namespace)
                found[table.label] = Backlog(table.label, rows, oldest_at or 0)
    return [each for each in found.values() if each.rows]


class ThreadedTable(Table):
    """Sends a table's queries to a thread that has a connection of its own.

    The caller may be a coroutine, or in a transaction whose view of the table is old. And drivers
    have no common way to interrupt a query, so a thread that gets no answer is left behind.
    """

    def __init__(self, table: Table, wait: float) -> None:
        self.label = table.label
        self._table, self._wait = table, wait
        self._lock = threading.Lock()
        self._threads: list[_QueryThread] = []
        """The last one takes new queries. The others are stuck."""

    def insert(self, row: Row) -> None:
        self._call(lambda: self._table.insert(row))

    def measure(self, namespace: str) -> tuple[int, int | None]:
        return self._call(lambda: self._table.measure(namespace))

    def read(self, namespace: str, limit: int, **equal: object) -> list[Row]:
        return self._call(lambda: self._table.read(namespace, limit, **equal))

    def delete(self, names: list[str]) -> int:
        return self._call(lambda: self._table.delete(names))

    def is_missing(self) -> bool:
        return self._call(self._table.is_missing)

    def _call(self, query: Callable[[], _T]) -> _T:
        if self._table.has_idle_connection():
            return query()
        answer: Future[_T] = Future()
        with self._lock:
            if not self._has_working_thread():
                self._threads = [each for each in self._threads if not each.has_ended]
                self._threads.append(_QueryThread(self._table, self._lock))
            self._threads[-1].queries.put((query, answer))
        # In two halves, so that the database still gets one if this process freezes in the other.
        for _ in range(2):
            with suppress(TimeoutError):
                return answer.result(self._wait / 2)
        answer.cancel()
        raise TimeoutError(f"it did not answer within {self._wait:g} s")

    def _has_working_thread(self) -> bool:
        if not self._threads or self._threads[-1].has_ended:
            return False
        # Each stuck thread may hold a connection, so a locked table must not collect many.
        doublings = max(0, len(self._threads) - _STUCK_THREADS_BEFORE_BACKOFF)
        busy_since = self._threads[-1].busy_since
        return busy_since is None or clock.monotonic() < busy_since + LONGEST_WAIT * 2**doublings


class _QueryThread:
    """Disconnects and ends when idle a while. `lock` keeps a query from arriving just then."""

    def __init__(self, table: Table, lock: threading.Lock) -> None:
        self.queries: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self.busy_since: float | None = None
        self.has_ended = False
        self._table, self._lock = table, lock
        threading.Thread(target=self._serve, name="jobqueue-outbox", daemon=True).start()

    def _serve(self) -> None:
        self._table.keep_out_of_pool()
        while not self.has_ended:
            try:
                self._answer(*self.queries.get(timeout=_CLOSE_AFTER))
            except Empty:
                with self._lock:
                    self.has_ended = self.queries.empty()
        self._disconnect()

    def _answer(self, query: Callable[[], Any], answer: Future[Any]) -> None:
        if not answer.set_running_or_notify_cancel():
            return
        self.busy_since = clock.monotonic()
        try:
            answer.set_result(self._reconnecting(query))
        except Exception as error:
            self._disconnect()
            answer.set_exception(error)
        self.busy_since = None

    def _reconnecting(self, query: Callable[[], Any]) -> Any:
        try:
            return query()
        except Exception:
            self._disconnect()
            return query()

    def _disconnect(self) -> None:
        with suppress(Exception):
            self._table.close()
