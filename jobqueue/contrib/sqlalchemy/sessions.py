"""Holds dispatches until a session commits."""

import asyncio
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, event
from sqlalchemy.orm import Session, SessionTransaction, scoped_session

from jobqueue.contrib.sqlalchemy import activity, blocks, connections, outbox
from jobqueue.dispatch import producer
from jobqueue.jobs import events, uncommitted
from jobqueue.jobs.uncommitted import Adapter, Entry, Taker
from jobqueue.model.errors import ConfigError, WrongState
from jobqueue.model.log import log
from jobqueue.outbox.commit import Commit, Held, Sent

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session

_KEY = "jobqueue"


@contextmanager
def after_commit(
    session: "Session | AsyncSession | scoped_session[Any] | async_scoped_session[Any]",
) -> Iterator[None]:
    """Dispatches in this block wait for the session's next commit, and a rollback drops them.

    The commit may come inside the block or after it. With `use_outbox` they are stored by that
    commit. Without, they go to Redis after it, all or none, and the commit may raise `Unavailable`.
    """
    outer: Any = session.registry() if hasattr(session, "registry") else session
    inner = getattr(outer, "sync_session", outer)
    if not isinstance(inner, Session):
        raise ConfigError(f"after_commit got {session!r:.80}. Pass a Session or an AsyncSession.")
    if _KEY not in inner.info:
        inner.info[_KEY] = _Follower(inner, is_async=inner is not outer)
    if _defer not in events.deferrers:
        events.deferrers.insert(0, _defer)
    uncommitted.register(Adapter(_take_checkpoint, _watch_step))
    with blocks.entered(inner), inner.info[_KEY].watching_for_errors():
        yield


class _Follower:
    """Keeps what waits for one session, by the transaction or savepoint whose fate it shares."""

    def __init__(self, session: Session, is_async: bool) -> None:
        self.session = session
        self._blocking = blocks.blocking(is_async)
        self._activity = activity.of(session)
        self._activity.on_undone = self._drop_all
        self._held: dict[SessionTransaction, list[Held]] = {}
        self._written: list[Commit] = []
        self._commits_begun = 0
        self._committed: SessionTransaction | None = None
        self._abandoned: SessionTransaction | None = None
        """The transaction that the app has rolled back, or has met an error in."""
        self._task: asyncio.Task[Any] | None = None
        event.listen(session, "before_commit", self._before_commit)
        event.listen(session, "after_commit", self._after_commit)
        event.listen(session, "after_rollback", self._after_rollback)
        # An error from `after_commit` would leave the session unusable, so sending comes later.
        event.listen(session, "after_transaction_end", self._after_end)

    @contextmanager
    def watching_for_errors(self) -> Iterator[None]:
        with suppress(RuntimeError):  # There is no event loop.
            self._task = asyncio.current_task()
        try:
            yield
        except BaseException:
            self._abandoned = self.session.get_transaction()
            raise
        if self.session.dirty or self.session.deleted:
            self._activity.has_written = True  # Closing forgets these before it tells anyone.

    def hold(self, held: Held) -> bool:
        held.hold()
        self._held.setdefault(self._innermost() or self.session.begin(), []).append(held)
        return True

    def _innermost(self) -> SessionTransaction | None:
        return self.session.get_nested_transaction() or self.session.get_transaction()

    def _drop_all(self) -> None:
        if self._held:
            log.warning("dropped the dispatches of a transaction that the database has undone")
        while self._held:
            for each in self._held.popitem()[1]:
                each.drop()

    def _before_commit(self, _: Session) -> None:
        self._commits_begun += 1
        self._write_row()

    def _write_row(self) -> None:
        root = self.session.get_transaction()
        if root is None or root is not self._innermost():
            return
        # The flush may dispatch. It also takes the row locks that put rival commits in order.
        self.session.flush()
        if self._activity.is_undone:
            self._refuse_half_a_transaction()
        if not (held := self._held.pop(root, None)):
            return
        try:
            self._save(held)
        except BaseException:
            self._held[root] = held + self._held.get(root, [])  # The app may commit again.
            self._abandoned = root
            raise

    def _save(self, held: list[Held]) -> None:
        session = self.session
        table = outbox.table_for(lambda statement: session.get_bind(clause=statement))
        bind = table.bind if table else session.bind
        # A test on the in-memory queue is often inside a transaction that it never commits.
        if isinstance(bind, Connection) and not (producer.is_replaced() or session.twophase):
            connections.hold(session.connection(bind_arguments={"bind": bind}), held)
            return
        commit = Commit(held, table, self._blocking)
        if table and commit.row:
            table.save(session.connection(bind_arguments={"bind": bind}), commit)
        self._written.append(commit)

    def _refuse_half_a_transaction(self) -> None:
        """Later dispatches may be about the writes that were undone, or about those since."""
        if self._held and self._activity.has_written:
            raise WrongState(
                "The database rolled this transaction back midway, as MySQL does after a "
                "deadlock, so its jobs may be for rows that are gone. Nothing was committed. "
                "Call session.rollback(), and run the whole transaction again."
            )
        self._drop_all()

    def _after_commit(self, _: Session) -> None:
        self._commits_begun -= 1
        self._committed = self._innermost()

    def _after_rollback(self, _: Session) -> None:
        if not self.session.in_nested_transaction():
            self._abandoned = self.session.get_transaction()

    def _after_end(self, _: Session, ended: SessionTransaction) -> None:
        held, is_committed = self._held.pop(ended, []), ended is self._committed
        if ended.parent is None:
            self._end_root(ended, held, is_committed)
        elif is_committed:
            for each in held:
                self.hold(each)
            if self._commits_begun:
                self._write_row()  # The transaction's commit is what released this savepoint.
        else:
            for each in held:
                each.drop()

    def _end_root(self, ended: SessionTransaction, held: list[Held], is_committed: bool) -> None:
        commits, self._written, self._commits_begun = self._written, [], 0
        if held:
            # They came after the row was written, if any was.
            commits.append(Commit(held, None, self._blocking))
        if is_committed:
            blocks.finish(commits)
            return
        for commit in commits:
            for each in commit.held:
                each.drop()
        if any(isinstance(each, Sent) for each in held) and self._lacks_a_commit(ended):
            raise WrongState(
                "The session was closed with dispatches that still waited for a commit, so they "
                "were not queued. Call session.commit() after the last dispatch, or dispatch "
                "outside `after_commit`. To drop them on purpose, call session.rollback()."
            )

    def _lacks_a_commit(self, closed: SessionTransaction) -> bool:
        """Closing is a usual way to undo writes. With none to undo, it is an oversight."""
        if closed is self._abandoned or sys.exception() or _is_leaving_with_an_error(self._task):
            return False
        bind = self.session.bind
        keeps_its_writes = isinstance(bind, Connection) and bind.in_transaction()
        return keeps_its_writes or not self._activity.last_has_written


def _is_leaving_with_an_error(task: asyncio.Task[Any] | None) -> bool:
    """`async with` closes a session in a new task, where `sys.exception` shows nothing."""
    awaited: object = task.get_coro() if task else None
    while inspect.iscoroutine(awaited):
        values = inspect.getcoroutinelocals(awaited).values()
        if awaited.__name__ == "__aexit__" and any(isinstance(v, BaseException) for v in values):
            return True
        awaited = awaited.cr_await
    return False


def _current_follower() -> _Follower | None:
    session = blocks.current_session()
    return session.info[_KEY] if session else None


def _defer(outgoing: Sent) -> bool:
    if (follower := _current_follower()) is None:
        return False
    outgoing.encode_all()
    return follower.hold(outgoing)


def _take_checkpoint(entry: Entry) -> bool:
    follower = _current_follower()
    if follower is None or not follower.session.in_transaction():
        return False
    return follower.hold(entry)


@contextmanager
def _watch_step() -> Iterator[Taker]:
    if (follower := _current_follower()) is None:
        yield lambda step: False
        return
    session = follower.session
    seen = activity.of(session)
    changes_before, write_before = activity.unflushed(session), seen.last_write
    changed_in: set[SessionTransaction | None] = set()

    def note_changes(*_: object) -> None:
        if activity.unflushed(session).keys() - changes_before.keys():
            changed_in.add(session.get_transaction())

    def hold(step: Entry) -> bool:
        note_changes()
        has_run_a_write = seen.last_write not in (None, write_before)
        has_written = has_run_a_write or session.get_transaction() in changed_in
        return session.in_transaction() and has_written and follower.hold(step)

    event.listen(session, "before_flush", note_changes)
    try:
        yield hold
    finally:
        event.remove(session, "before_flush", note_changes)
