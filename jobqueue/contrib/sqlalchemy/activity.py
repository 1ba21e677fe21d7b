"""Watches every session for writes, and for a rollback that the database makes by itself.

A transaction may be under way before `after_commit` meets its session, so the listeners are on
SQLAlchemy's classes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary, ref

import sqlalchemy as sa
from sqlalchemy import event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.orm import ORMExecuteState, Session, SessionTransaction

from jobqueue.jobs.uncommitted import is_write
from jobqueue.outbox.table import is_mysql_deadlock

_KEY = "jobqueue_activity"


@dataclass
class Activity:
    """What has happened in a session's present transaction."""

    has_written: bool = False
    last_has_written: bool = False
    """Of the transaction that has just ended."""
    is_undone: bool = False
    """The database has rolled it back, while the session goes on as if it had not.

    `has_written` then tells only of what came afterwards.
    """
    on_undone: Callable[[], None] = lambda: None


_by_connection: WeakKeyDictionary[sa.Connection, ref[Activity]] = WeakKeyDictionary()
"""Weak at both ends, since an activity leads back to its session and so to the connection."""


def of(session: Session) -> Activity:
    activity: Activity = session.info.setdefault(_KEY, Activity())
    return activity


def is_writing(state: ORMExecuteState) -> bool:
    if isinstance(state.statement, sa.TextClause):
        return is_write(state.statement.text)
    return not state.is_select


def undoes_transaction(failure: ExceptionContext) -> bool:
    """A savepoint that cannot be rolled back to has gone with its whole transaction."""
    is_of_savepoint = (failure.statement or "").startswith("ROLLBACK TO SAVEPOINT")
    return is_of_savepoint or is_mysql_deadlock(failure.original_exception)


@event.listens_for(Session, "after_transaction_end")
def _start_afresh(session: Session, ended: SessionTransaction) -> None:
    if ended.parent is None:
        activity = of(session)
        activity.last_has_written = activity.has_written
        activity.has_written = activity.is_undone = False


@event.listens_for(Session, "after_begin")
def _note_connection(session: Session, _: SessionTransaction, connection: sa.Connection) -> None:
    _by_connection[connection] = ref(of(session))


@event.listens_for(Session, "transient_to_pending")
@event.listens_for(Session, "after_flush")
def _note_change(session: Session, _: object) -> None:
    of(session).has_written = True


@event.listens_for(Session, "do_orm_execute")
def _note_statement(state: ORMExecuteState) -> None:
    if is_writing(state):
        of(state.session).has_written = True


@event.listens_for(sa.Engine, "handle_error")
def _note_error(failure: ExceptionContext) -> None:
    found = _by_connection.get(failure.connection) if failure.connection else None
    if found and (activity := found()) and undoes_transaction(failure):
        activity.has_written, activity.is_undone = False, True
        activity.on_undone()
