"""Gives each try, failure hook and listener the care that Django gives a request's connections."""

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

from jobqueue.jobs.job import Job
from jobqueue.worker.execution.offshoots import TrackingExecutor


def fresh_connections(job: Job) -> AbstractContextManager[None] | AbstractAsyncContextManager[None]:
    if job.attempt.reason:
        return _around_hook()
    if not job.__definition__.is_async:
        return _around_sync()
    return _around_async_unless_in_a_test()


def returning_connections(listener: Callable[[], Any]) -> Any:
    """Lets go of those that it opens. It may be called from a request, whose own must stay."""
    in_use = [each for each in connections.all(initialized_only=True) if each.connection]
    try:
        result = listener()
    finally:
        for each in connections.all(initialized_only=True):
            if each not in in_use and not each.in_atomic_block:
                each.close_if_unusable_or_obsolete()
    return _awaiting(result) if isawaitable(result) else result


async def _awaiting(result: Awaitable[Any]) -> Any:
    async with _around_async_unless_in_a_test():
        return await result


def _around_async_unless_in_a_test() -> AbstractAsyncContextManager[None]:
    # Only an async test has sync code above the loop. Its queries belong on that test's thread.
    return nullcontext() if getattr(AsyncToSync.executors, "current", None) else _around_async()


@contextmanager
def _around_sync() -> Iterator[None]:
    # A transaction that is open already belongs to a test that runs jobs on its own thread.
    borrowed = [each for each in connections.all(initialized_only=True) if each.in_atomic_block]
    _close_stale(borrowed)
    try:
        yield
    finally:
        _close_stale(borrowed)


@asynccontextmanager
async def _around_async() -> AsyncIterator[None]:
    """The job's queries get a thread of their own, as a request's do under ASGI.

    The worker tracks that thread, so a query that outlasts the timeout counts as the job going on.
    """
    with TrackingExecutor(1) as thread, _queries_on(thread):
        try:
            yield
        finally:
            await sync_to_async(connections.close_all)()


@contextmanager
def _around_hook() -> Iterator[None]:
    """A hook is called on a plain thread, and may be sync or async, so it needs both kinds."""
    thread = ThreadPoolExecutor(1)
    with _around_sync(), _queries_on(thread):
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


def _close_stale(borrowed: Collection[Any]) -> None:
    for connection in connections.all(initialized_only=True):
        if connection in borrowed:
            continue
        connection.queries_log.clear()
        connection.close_if_unusable_or_obsolete()
        if connection.in_atomic_block:
            # A job was cut short halfway into a block. Django would never reconnect this object.
            del connections[connection.alias]
