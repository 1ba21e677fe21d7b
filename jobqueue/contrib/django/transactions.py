"""Holds each dispatch until the transactions around it have committed.

Django keeps a transaction in its thread's connection, and hides that from async code. So open
transactions are noted in a context variable, which follows a call through `async_to_sync` and
`asyncio.run`, and does not reach a neighbouring request or coroutine.
"""

import asyncio
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from django.db import DatabaseError, connections, transaction

from jobqueue.contrib.django import outbox
from jobqueue.jobs import events, uncommitted
from jobqueue.jobs.uncommitted import Adapter, Entry, Taker, is_write, just_committed
from jobqueue.model.errors import ConfigError, JobQueueError
from jobqueue.outbox.commit import Commit, Held, Sent
from jobqueue.outbox.table import Table, is_mysql_deadlock

_SAVEPOINT = re.compile(r"(?i)(?P<rollback>ROLLBACK TO )?SAVEPOINT (?P<name>\S+)")


@dataclass(eq=False)
class _Waiting:
    """With several databases, the last commit sends, and any rollback means that none does."""

    held: Held
    commits_to_come: int
    is_dropped: bool = False


@dataclass(eq=False)
class _Transaction:
    """The app's outermost atomic block on a connection. Only a test's own blocks are around it."""

    connection: Any
    depth: int
    waiting: list[_Waiting] = field(default_factory=list)
    savepoints: dict[str, int] = field(default_factory=dict)
    """For each, how many were waiting when it was made."""
    writes: int = 0
    is_undone: bool = False
    """The database has rolled it back, and Django may not know."""
    has_ended: bool = False
    watching: ExitStack = field(default_factory=ExitStack)

    @property
    def is_open(self) -> bool:
        """A task that was started in the block keeps its context after the block has ended."""
        return not self.has_ended and self.connection.in_atomic_block

    @property
    def is_real(self) -> bool:
        """False inside a test's block, where leaving the app's block only counts as a commit."""
        return self.depth == 1 and self.connection.commit_on_exit

    def note_statement(self, execute: Callable[..., Any], sql: object, *arguments: Any) -> Any:
        try:
            result = execute(sql, *arguments)
        except DatabaseError as error:
            self.is_undone = self.is_undone or is_mysql_deadlock(error)
            raise
        if not (savepoint := _SAVEPOINT.match(text := str(sql))):
            self.writes += is_write(text)
        elif savepoint["rollback"]:
            self.roll_back(keep=self.savepoints.get(savepoint["name"], 0))
        elif self.waiting:
            self.savepoints[savepoint["name"]] = len(self.waiting)
        return result

    def roll_back(self, keep: int = 0) -> None:
        for each in self.waiting[keep:]:
            each.is_dropped = True
            each.held.drop()
        del self.waiting[keep:]


_ATTRIBUTE = "jobqueue_transaction"
_transactions: ContextVar[tuple[_Transaction, ...]] = ContextVar("jobqueue_atomic", default=())
_is_immediate = ContextVar("jobqueue_immediately", default=False)
_ending = threading.Lock()
"""Async code can dispatch on one thread while the transaction ends on another."""


@contextmanager
def immediately() -> Iterator[None]:
    """Dispatches in this block go out at once, whatever becomes of the transaction."""
    token = _is_immediate.set(True)
    try:
        yield
    finally:
        _is_immediate.reset(token)


def install(*, holds_dispatches: bool) -> None:
    _follow_django()
    uncommitted.register(Adapter(_take_checkpoint, _watch_step))
    if holds_dispatches and _defer not in events.deferrers:
        events.deferrers.append(_defer)


def _defer(outgoing: Sent) -> bool:
    if _is_immediate.get():
        return False
    around = _open_transactions()
    for connection in (*(t.connection for t in around), *connections.all(initialized_only=True)):
        _check_commit_is_visible(connection)
    if around:
        outgoing.encode_all()
        return _hold(outgoing, around)
    for connection in just_committed.get():
        if table := outbox.table_for(connection.alias):
            return _defer_from_callback(outgoing, connection, table)
    return False


def _defer_from_callback(outgoing: Sent, committed: Any, table: Table) -> bool:
    """The app's data is committed, so an outage of Redis must not lose the job that follows it."""

    def in_a_transaction() -> bool:
        with transaction.atomic(committed.alias):
            return _defer(outgoing)

    def on_a_new_connection() -> bool:
        table.keep_out_of_pool()  # The callback may hold the pool's last connection.
        with closing(table):
            return in_a_transaction()

    if not asyncio._get_running_loop() and connections[committed.alias] is committed:
        return in_a_transaction()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, on_a_new_connection).result()


def _hold(held: Held, transactions: list[_Transaction]) -> bool:
    with _ending:
        still_open = [each for each in transactions if each.is_open]
        if still_open:
            held.hold()
        waiting = _Waiting(held, len(still_open))
        for each in still_open:
            each.waiting.append(waiting)
    return bool(still_open)


def _take_checkpoint(entry: Entry) -> bool:
    around = _open_transactions()
    return bool(around) and _hold(entry, around)


@contextmanager
def _watch_step() -> Iterator[Taker]:
    writes_before = {each: each.writes for each in _open_transactions()}
    yield lambda step: _hold(step, [t for t, writes in writes_before.items() if t.writes > writes])


def _open_transactions() -> list[_Transaction]:
    return [each for each in _transactions.get() if each.is_open]


def _transaction_on(connection: Any) -> _Transaction | None:
    found: _Transaction | None = getattr(connection, _ATTRIBUTE, None)
    return found if found and found.is_open else None


@cache
def _follow_django() -> None:
    """Django has no hook just before a commit, where the outbox's row must be inserted.

    Nor has it one at a block's start, from which async code could learn of the transaction.
    """
    atomic = transaction.Atomic
    enter, exit = atomic.__enter__, atomic.__exit__

    def noting_enter(block: Any) -> None:
        connection = transaction.get_connection(block.using)
        current = _transaction_on(connection)
        enter(block)
        # TestCase's own blocks never commit, and are not there in production.
        if not block._from_testcase:
            current = current or _begin(connection)
            if current not in _transactions.get():
                _transactions.set((*_open_transactions(), current))

    def noting_exit(block: Any, *error: Any) -> None:
        connection = transaction.get_connection(block.using)
        current = _transaction_on(connection)
        if current and len(connection.atomic_blocks) <= current.depth:
            _end(current, partial(exit, block), error)
        else:
            exit(block, *error)

    atomic.__enter__, atomic.__exit__ = noting_enter, noting_exit


def _begin(connection: Any) -> _Transaction:
    begun = _Transaction(connection, len(connection.atomic_blocks))
    begun.watching.enter_context(connection.execute_wrapper(begun.note_statement))
    setattr(connection, _ATTRIBUTE, begun)
    return begun


def _end(ending: _Transaction, exit: Callable[..., None], error: tuple[Any, ...]) -> None:
    connection = ending.connection
    if ending.is_real and not error[0]:
        try:
            _dispatch_for_callbacks(connection)
        except BaseException as interruption:
            _end(ending, exit, (type(interruption), interruption, interruption.__traceback__))
            raise
    with _ending:
        ending.has_ended = True
    ending.watching.close()
    if ending.is_undone and ending.waiting:
        connection.needs_rollback = True  # As Django does when the deadlock is in an inner block.
    if error[0] or connection.needs_rollback or connection.closed_in_transaction:
        ending.roll_back()
    token = just_committed.set(committed := [connection] if ending.is_real else [])
    try:
        if ending.waiting:
            _commit(ending, exit)
        else:
            exit(*error)
    finally:
        just_committed.reset(token)
        committed.clear()  # A task that a callback has started keeps its context.
        ending.roll_back()  # Whatever still waits has not been committed.


def _dispatch_for_callbacks(connection: Any) -> None:
    """Makes `on_commit(job.dispatch)` a dispatch inside the transaction, which no crash can lose.

    It stops at the first callback that does anything else, since later jobs may rely on that one.
    """
    callbacks = connection.run_on_commit
    while callbacks and _is_a_dispatch(callback := callbacks[0][1]):
        if _is_immediate.get() or connection.needs_rollback:
            return
        if not outbox.table_for(connection.alias):
            return
        try:
            callback()
        except Exception:
            return  # Django calls it after the commit, and the app gets the error there.
        del callbacks[0]


def _is_a_dispatch(callback: object) -> bool:
    function = callback.func if isinstance(callback, partial) else callback
    is_ours = str(getattr(function, "__module__", "")).startswith("jobqueue.")
    return is_ours and getattr(function, "__name__", "") == "dispatch"


def _commit(ending: _Transaction, exit: Callable[..., None]) -> None:
    connection, is_real = ending.connection, ending.is_real
    due = [w.held for w in ending.waiting if w.commits_to_come == 1 and not w.is_dropped]
    table, commit, substitute = None, Commit([], None), None
    try:
        if is_real and due and not (substitute := outbox.substitute_for(connection.alias)):
            table = outbox.table_for(connection.alias)
        if not substitute:
            commit = Commit(due, table)
        if table:
            commit.save(table)
    except BaseException as error:
        exit(type(error), error, error.__traceback__)
        if table and commit.row and (explained := table.explain_refusal(commit.row)):
            raise explained from None
        raise
    failures: list[JobQueueError] = []

    def committed() -> None:
        for each in ending.waiting:
            each.commits_to_come -= 1
        ending.waiting.clear()
        try:
            if substitute:
                _commit_elsewhere(substitute, due)
            else:
                commit.finish()
        except JobQueueError as error:
            failures.append(error)  # Raised here, it would make Django skip the app's callbacks.

    if is_real:
        # First in line, so that no callback of the app's can delay or prevent it.
        connection.on_commit(committed)
        connection.run_on_commit.insert(0, connection.run_on_commit.pop())
    exit(None, None, None)
    if not is_real:
        committed()
    if failures:
        raise failures[0]


def _commit_elsewhere(alias: str, due: list[Held]) -> None:
    with transaction.atomic(alias):
        around = [each for each in _open_transactions() if each.connection.alias == alias]
        for held in due:
            _hold(held, around)


def _check_commit_is_visible(connection: Any) -> None:
    if connection.in_atomic_block:
        is_manual = not connection.commit_on_exit
    else:
        is_manual = connection.connection is not None and not connection.autocommit
    if is_manual:
        raise ConfigError(
            f"Autocommit is off on the database {connection.alias!r}, so Django will not tell of "
            "its commit. Commit, then dispatch inside `with jobqueue.contrib.django.immediately()`."
        )
