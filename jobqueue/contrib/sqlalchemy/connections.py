"""Holds dispatches until a connection commits, for a session that is bound to that connection.

Such a session may have joined a transaction that is not its own, and then its commit is not final.
"""

from contextlib import suppress
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from sqlalchemy import event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError

from jobqueue.contrib.sqlalchemy import outbox
from jobqueue.contrib.sqlalchemy.activity import undoes_transaction
from jobqueue.contrib.sqlalchemy.blocks import blocking, finish
from jobqueue.outbox.commit import Commit, Held


class _Follower:
    def __init__(self, connection: sa.Connection) -> None:
        self.held: list[Held] = []
        self._savepoints: list[int] = []
        """For each that was made while it followed, how many were held then."""
        event.listen(connection, "savepoint", lambda *_: self._savepoints.append(len(self.held)))
        event.listen(connection, "release_savepoint", lambda *_: self._leave_savepoint())
        event.listen(
            connection, "rollback_savepoint", lambda *_: self._drop(self._leave_savepoint())
        )
        event.listen(connection, "rollback", lambda _: self.roll_back())
        event.listen(connection, "commit", self._commit)

    def roll_back(self) -> None:
        self._savepoints.clear()
        self._drop(keep=0)

    def _leave_savepoint(self) -> int:
        with suppress(IndexError):
            return self._savepoints.pop()
        return 0  # It is older than all that is held.

    def _drop(self, keep: int) -> None:
        for each in self.held[keep:]:
            each.drop()
        del self.held[keep:]

    def _commit(self, connection: sa.Connection) -> None:
        self._savepoints.clear()
        if not self.held:
            return
        try:
            table = outbox.table_for(lambda _: connection)
            commit = Commit(self.held, table, blocking(connection.dialect.is_async))
            if table:
                table.save(connection, commit)
            _commit_now(connection)
        except BaseException:
            self.roll_back()
            # SQLAlchemy sends no rollback after a commit that has failed.
            with suppress(Exception):
                connection.connection.rollback()
            raise
        self.held = []
        finish([commit])


_followers: WeakKeyDictionary[sa.Connection, _Follower] = WeakKeyDictionary()


def hold(connection: sa.Connection, held: list[Held]) -> None:
    if connection not in _followers:
        _followers[connection] = _Follower(connection)
    _followers[connection].held += held


def _commit_now(connection: sa.Connection) -> None:
    """A connection has no event after its commit, so the listener before it does the committing.

    SQLAlchemy's own commit then covers only the deletion of the outbox's row.
    """
    dialect = connection.dialect
    try:
        connection.connection.commit()
    except dialect.loaded_dbapi.Error as error:
        raise DBAPIError.instance(
            None, None, error, dialect.loaded_dbapi.Error, dialect=dialect
        ) from error


@event.listens_for(sa.Engine, "handle_error")
def _note_error(failure: ExceptionContext) -> None:
    follower = _followers.get(failure.connection) if failure.connection else None
    if follower and undoes_transaction(failure):
        follower.roll_back()
