"""Gives each try, failure hook and listener the care that Django gives a request's connections."""

import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from inspect import isawaitable
from typing import Any

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.db import connections
from django.db.backends.signals import connection_created

from jobqueue.jobs.job import Job
from jobqueue.worker.execution.slots.tracking import TrackingExecutor


class _ThisThread(threading.local):
    may_be_connected = True
    """Asking Django costs more than a quick job, so this remembers that the answer was no."""


_this_thread = _ThisThread()


def _note_connection(**_: object) -> None:
    _this_thread.may_be_connected = True


connection_created.connect(_note_connection)


def fresh_connections(job: Job) -> AbstractContextManager[None] | AbstractAsyncContextManager[None]:
    if job.attempt.reason:
        return _around_hook()
    if not job.__definition__.is_async:
        return _AroundSync()
    return _around_async_unless_in_a_test()


def returning_connections(listener: Callable[[], Any]) -> Any:
    """Lets go of those that it opens. It may be called from a request, whose own must stay."""
    in_use = [each for each in _connections() if each.connection]
    try:
        result = listener()
    finally:
        for each in _connections():
            if each not in in_use and not each.in_atomic_block:
                each.close_if_unusable_or_obsolete()
    return _awaiting(result) if isawaitable(result) else result


async def _awaiting(result: Awaitable[Any]) -> Any:
    async with _around_async_unless_in_a_test():
        return await result


def _around_async_unless_in_a_test() -> AbstractAsyncContextManager[None]:
    # Only an async test has sync code above the loop. Its queries belong on that test's thread.
    return nullcontext() if getattr(AsyncToSync.executors, "current", None) else _around_async()


class _AroundSync:
    def __enter__(self) -> None:
        self._borrowed: list[Any] = []
        if _this_thread.may_be_connected:
            # A transaction that is open already belongs to a test that runs jobs on its own thread.
            self._borrowed = [each for each in _connections() if each.in_atomic_block]
            _close_stale(self._borrowed)

    def __exit__(self, error_type: object, *_: object) -> None:
        # A timeout may have landed before Django could announce a new connection.
        if error_type or _this_thread.may_be_connected:
            _close_stale(self._borrowed)


@asynccontextmanager
async def _around_async() -> AsyncIterator[None]:
    """The job's queries get a thread of their own, as a request's do under ASGI.

    The worker tracks that thread, so a query that outlasts the timeout counts as the job going on.
    """
    with TrackingExecutor(1) as thread, _queries_on(thread):
        try:
            yield
        finally:
            if thread.is_used:
                await sync_to_async(connections.close_all)()


@contextmanager
def _around_hook() -> Iterator[None]:
    """A hook is called on a plain thread, and may be sync or async, so it needs both kinds."""
    thread = ThreadPoolExecutor(1)
    with _AroundSync(), _queries_on(thread):
        try:
            yield
        finally:
            # A query that the hook has left behind must not hold the slot.
            wait([thread.submit(connections.close_all)], timeout=1)
            thread.shutdown(wait=False)


@contextmanager
def _queries_on(thread: ThreadPoolExecutor) -> Iterator[None]:
    """What `ThreadSensitiveContext(executor=thread)` does, which asgiref has only since 3.13."""
    context = ThreadSensitiveContext()
    SyncToAsync.context_to_thread_executor[context] = thread
    token = SyncToAsync.thread_sensitive_context.set(context)
    try:
        yield
    finally:
        SyncToAsync.thread_sensitive_context.reset(token)
        del SyncToAsync.context_to_thread_executor[context]


def _connections() -> list[Any]:
    return connections.all(initialized_only=True) if _this_thread.may_be_connected else []


def _close_stale(borrowed: Collection[Any]) -> None:
    known = connections.all(initialized_only=True)
    for connection in known:
        if connection in borrowed:
            continue
        connection.queries_log.clear()
        connection.close_if_unusable_or_obsolete()
        if connection.in_atomic_block:
            # A job was cut short halfway into a block. Django would never reconnect this object.
            del connections[connection.alias]
    _this_thread.may_be_connected = any(each.connection for each in known)
