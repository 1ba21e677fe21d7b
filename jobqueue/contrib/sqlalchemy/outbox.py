"""The outbox on SQLAlchemy, sync or async."""

import asyncio
import copy
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGBLOB
from sqlalchemy.exc import DBAPIError, UnboundExecutionError
from sqlalchemy.orm import Session
from sqlalchemy.util import greenlet_spawn

from jobqueue.model.errors import ConfigError
from jobqueue.model.log import log
from jobqueue.outbox import relay
from jobqueue.outbox.table import TABLE_NAME, Row, Table

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

_T = TypeVar("_T")

_outboxes: dict[tuple[object, ...], tuple[sa.Engine, sa.Table]] = {}
"""By database."""


def use_outbox(engine: "sa.Engine | AsyncEngine", metadata: sa.MetaData) -> sa.Table:
    """Give `after_commit` an outbox on this engine's database, and add its table to `metadata`.

    Call it in a module that the workers import too, since they relay what is left in the table.
    """
    sync_engine = getattr(engine, "sync_engine", engine)
    if not isinstance(sync_engine, sa.Engine) or not isinstance(metadata, sa.MetaData):
        raise ConfigError(
            f"use_outbox got a {type(engine).__name__} and a {type(metadata).__name__}. "
            "Call it as use_outbox(engine, Base.metadata)."
        )
    table = sa.Table(
        TABLE_NAME,
        metadata,
        # SQLite numbers only a column that is declared as INTEGER.
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("name", sa.String(32), nullable=False, unique=True),
        sa.Column("namespace", sa.String(255), nullable=False),
        sa.Column("has_order", sa.Boolean(), nullable=False),
        sa.Column("written_at", sa.BigInteger(), nullable=False),
        sa.Column(
            "envelopes",
            sa.LargeBinary().with_variant(LONGBLOB(), "mysql", "mariadb"),
            nullable=False,
        ),
        keep_existing=True,
    )
    _outboxes[_database_of(sync_engine)] = sync_engine, table
    relay.register(_tables)
    return table


class SqlTable(Table):
    """With an async engine, its methods must be called as SQLAlchemy calls event listeners."""

    def __init__(self, bind: sa.Engine | sa.Connection, table: sa.Table) -> None:
        url = bind.engine.url
        self.label = "/".join(filter(None, (url.host, url.database))) or url.get_backend_name()
        self._bind, self._table = bind, table

    def insert(self, session: Session, row: Row) -> None:
        connection = session.connection(bind_arguments={"bind": self._bind})
        try:
            connection.execute(self._table.insert(), row._asdict())
        except DBAPIError as error:
            # This connection may take no more queries until it is rolled back.
            with suppress(DBAPIError), self._bind.engine.connect() as other:
                if not sa.inspect(other).has_table(TABLE_NAME, self._table.schema):
                    raise ConfigError(
                        f"The database {self.label} lacks the table {TABLE_NAME}, so nothing was "
                        "committed. Migrate: `alembic revision --autogenerate`, then "
                        "`alembic upgrade head`; or call `metadata.create_all`."
                    ) from error.orig
            raise

    def measure(self, namespace: str) -> tuple[int, int | None]:
        columns = self._table.c
        query = sa.select(sa.func.count(), sa.func.min(columns.written_at))
        query = query.where(columns.namespace == namespace)
        count, oldest = self._run(lambda connection: connection.execute(query).one())
        return count, oldest

    def read(self, namespace: str, limit: int, **equal: object) -> list[Row]:
        columns = self._table.c
        query = sa.select(*columns[Row._fields]).filter_by(namespace=namespace, **equal)
        query = query.order_by(columns.id).limit(limit)
        return self._run(lambda connection: [Row(*row) for row in connection.execute(query)])

    def delete(self, names: list[str]) -> int:
        statement = self._table.delete().where(self._table.c.name.in_(names))
        return self._run(lambda connection: connection.execute(statement).rowcount)

    def is_missing(self) -> bool:
        schema = self._table.schema
        return not self._run(lambda open: sa.inspect(open).has_table(TABLE_NAME, schema))

    def close(self) -> None:
        """The connections are the app's."""

    def _run(self, work: Callable[[sa.Connection], _T]) -> _T:
        bind = self._bind
        if isinstance(bind, sa.Engine):
            with bind.begin() as connection:
                return work(connection)
        with nullcontext() if bind.in_transaction() else bind.begin():
            return work(bind)


class _RelayTable(SqlTable):
    """Has a pool of its own: jobs may exhaust the app's, and an async one belongs to their loop."""

    def __init__(self, engine: sa.Engine, table: sa.Table) -> None:
        self._engine = copy.copy(engine)
        self._engine.dispose(close=False)  # The copy gets a new pool, with the same settings.
        self._runner: asyncio.Runner | None = None
        super().__init__(self._engine, table)

    def close(self) -> None:
        try:
            self._call(self._engine.dispose)
        finally:
            if self._runner:
                self._runner.close()
            self._runner = None

    def _run(self, work: Callable[[sa.Connection], _T]) -> _T:
        return self._call(lambda: SqlTable._run(self, work))

    def _call(self, function: Callable[[], _T]) -> _T:
        if not self._engine.dialect.is_async:
            return function()
        self._runner = self._runner or asyncio.Runner()
        return self._runner.run(greenlet_spawn(function))


def table_for(session: Session) -> SqlTable | None:
    for database, (_, table) in _outboxes.items():
        with suppress(UnboundExecutionError):
            bind = session.get_bind(clause=table.insert())
            if _database_of(bind.engine) == database:
                return SqlTable(bind, table)
    _warn_of_missing_outbox()
    return None


def _tables() -> Iterator[Table]:
    return (_RelayTable(engine, table) for engine, table in _outboxes.values())


def _database_of(engine: sa.Engine) -> tuple[object, ...]:
    """The same for a sync and an async engine on one database."""
    url = engine.url
    return url.get_backend_name(), url.host or url.query.get("host"), url.port, url.database


@cache
def _warn_of_missing_outbox() -> None:
    log.warning(
        "a session's database has no outbox, so a crash just after a commit loses that "
        "transaction's jobs; call use_outbox with its engine"
    )
