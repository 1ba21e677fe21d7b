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
from sqlalchemy.orm import Session, SessionTransaction

from jobqueue.jobs.uncommitted import is_write
from jobqueue.outbox.table import is_mysql_deadlock

_KEY = "jobqueue_activity"


@dataclass
class Activity:
    """What has happened in a session's present transaction."""

    has_written: bool = False
    last_write: object = None
    """Stands for the latest statement that has written, other than those of a flush."""
    last_write_before_flush: object = None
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


def unflushed(session: Session) -> dict[object, object]:
    """Each change that it holds, under a key that a further change to the same object lacks.

    The keys are made of identities, and the values keep those from being used again.
    """
    changes: dict[object, object] = {id(each): each for each in session.deleted}
    for each in (*session.new, *session.dirty):
        state = sa.inspect(each)
        changes[id(each), "changed"] = each
        for name in set(state.mapper.attrs.keys()) - state.unmodified:
            parts = _with_parts(state.dict.get(name))
            changes[id(each), name, *map(id, parts)] = parts
    return changes


def _with_parts(value: object) -> list[object]:
    """A collection may be changed in place."""
    if isinstance(value, dict):
        return [value, *value.values()]
    return [value, *value] if isinstance(value, list | set) else [value]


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
        activity.last_write = None


@event.listens_for(Session, "after_begin")
def _note_connection(session: Session, _: SessionTransaction, connection: sa.Connection) -> None:
    _by_connection[connection] = ref(of(session))


@event.listens_for(Session, "transient_to_pending")
def _note_change(session: Session, _: object) -> None:
    of(session).has_written = True


@event.listens_for(Session, "before_flush")
def _note_flush(session: Session, *_: object) -> None:
    activity = of(session)
    activity.last_write_before_flush = activity.last_write


@event.listens_for(Session, "after_flush")
def _discount_flush(session: Session, _: object) -> None:
    """A step's query may flush changes that were made before that step."""
    activity = of(session)
    activity.last_write = activity.last_write_before_flush


@event.listens_for(sa.Engine, "before_cursor_execute")
def _note_statement(connection: sa.Connection, _: object, statement: str, *__: object) -> None:
    """On the engine, since bulk methods and `session.connection()` fire no event of the session."""
    if (activity := _activity_on(connection)) and is_write(statement):
        activity.has_written, activity.last_write = True, object()


def _activity_on(connection: sa.Connection | None) -> Activity | None:
    found = _by_connection.get(connection) if connection else None
    return found() if found else None


@event.listens_for(sa.Engine, "handle_error")
def _note_error(failure: ExceptionContext) -> None:
    if (activity := _activity_on(failure.connection)) and undoes_transaction(failure):
        activity.has_written, activity.is_undone = False, True
        activity.on_undone()
