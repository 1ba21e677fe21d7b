"""The outbox on SQLAlchemy, sync or async."""

import asyncio
import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGBLOB
from sqlalchemy.exc import DBAPIError, UnboundExecutionError
from sqlalchemy.util import greenlet_spawn

from jobqueue.model.errors import ConfigError, PayloadError
from jobqueue.model.log import log
from jobqueue.outbox import relay
from jobqueue.outbox.commit import Commit
from jobqueue.outbox.table import (
    CHECK_DEFERRED_CONSTRAINTS,
    READ_PACKET_LIMIT,
    TABLE_NAME,
    Row,
    Table,
)

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

_T = TypeVar("_T")

_Bind = sa.Engine | sa.Connection
_MYSQL = ("mysql", "mariadb")


class _Outbox(NamedTuple):
    table: sa.Table
    label: str
    relay_engine: sa.Engine


_outboxes: dict[tuple[object, ...], _Outbox] = {}
"""By database and schema."""


def use_outbox(
    engine: "sa.Engine | AsyncEngine",
    metadata: sa.MetaData,
    *,
    relay_engine: "sa.Engine | AsyncEngine | None" = None,
) -> sa.Table:
    """Give `after_commit` an outbox on this engine's database, and add its table to `metadata`.

    Call it in a module that the workers import too, since they relay what is left in the table.
    They do so on a thread and an event loop of their own. If `engine` cannot connect from there,
    give `relay_engine`, for the same database.
    """
    sync_engine = _sync_engine_of(engine)
    for_relay = _sync_engine_of(relay_engine or engine)
    if not isinstance(metadata, sa.MetaData):
        raise ConfigError(
            f"use_outbox got a {type(metadata).__name__} as the metadata. "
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
            sa.LargeBinary().with_variant(LONGBLOB(), *_MYSQL),
            nullable=False,
        ),
        keep_existing=True,
    )
    url, schema = sync_engine.url, _schema_of(sync_engine, table)
    label = "/".join(filter(None, (url.host, url.database, schema))) or url.get_backend_name()
    _outboxes[_place_of(sync_engine, table)] = _Outbox(table, label, for_relay)
    relay.register(_tables)
    return table


def _sync_engine_of(engine: object) -> sa.Engine:
    if isinstance(found := getattr(engine, "sync_engine", engine), sa.Engine):
        return found
    raise ConfigError(
        f"use_outbox got a {type(engine).__name__} as an engine. "
        "Call it as use_outbox(engine, Base.metadata), with an Engine or an AsyncEngine."
    )


class SqlTable(Table):
    """With an async engine, its methods must be called as SQLAlchemy calls event listeners."""

    how_to_migrate = (
        "Migrate: `alembic revision --autogenerate`, then `alembic upgrade head`; "
        "or call `metadata.create_all`."
    )

    def __init__(self, bind: _Bind, outbox: _Outbox) -> None:
        self.bind, self.label = bind, outbox.label
        self._outbox, self._table = outbox, outbox.table

    def save(self, connection: sa.Connection, commit: Commit) -> None:
        """In the connection's open transaction."""
        try:
            commit.save(SqlTable(connection, self._outbox))
        except DBAPIError as error:
            # This connection may take no more queries until it is rolled back.
            outside = SqlTable(connection.engine, self._outbox)
            if commit.row and (explained := outside.explain_refusal(commit.row)):
                if isinstance(explained, PayloadError):
                    connection.invalidate()  # The server has hung up, and a rollback would fail.
                raise explained from error.orig
            raise

    def insert(self, row: Row) -> None:
        if row.has_order and self.bind.dialect.name == "postgresql":
            self._run(lambda connection: connection.exec_driver_sql(CHECK_DEFERRED_CONSTRAINTS))
        statement, values = self._table.insert(), row._asdict()
        if self.bind.dialect.driver == "aiomysql":  # It cannot send bytes beside PyMySQL 1.2.
            statement = statement.values(envelopes=sa.func.unhex(values.pop("envelopes").hex()))
        self._run(lambda connection: connection.execute(statement, values))

    def measure(self, namespace: str) -> tuple[int, int | None]:
        columns = self._table.c
        query = sa.select(sa.func.count(), sa.func.min(columns.written_at))
        query = query.where(self._is_of(namespace))
        count, oldest = self._run(lambda connection: connection.execute(query).one())
        return count, oldest

    def read(self, namespace: str, limit: int, **equal: object) -> list[Row]:
        columns = self._table.c
        query = sa.select(*columns[Row._fields]).filter_by(**equal).where(self._is_of(namespace))
        query = query.order_by(columns.id).limit(limit)
        return self._run(lambda connection: [Row(*row) for row in connection.execute(query)])

    def delete(self, names: list[str]) -> int:
        statement = self._table.delete().where(self._table.c.name.in_(names))
        return self._run(lambda connection: connection.execute(statement).rowcount)

    def is_missing(self) -> bool:
        schema = _schema_of(self.bind, self._table)
        return not self._run(lambda open: sa.inspect(open).has_table(TABLE_NAME, schema))

    def packet_limit(self) -> int | None:
        if self.bind.dialect.name not in _MYSQL:
            return None
        return int(self._run(lambda open: open.exec_driver_sql(READ_PACKET_LIMIT).scalar_one()))

    def _is_of(self, namespace: str) -> sa.ColumnElement[bool]:
        """MySQL ignores case, unless one side is binary."""
        is_mysql = self.bind.dialect.name in _MYSQL
        return self._table.c.namespace == (sa.func.binary(namespace) if is_mysql else namespace)

    def _run(self, work: Callable[[sa.Connection], _T]) -> _T:
        bind = self.bind
        if isinstance(bind, sa.Engine):
            with bind.begin() as connection:
                return work(connection)
        with nullcontext() if bind.in_transaction() else bind.begin():
            return work(bind)


class _RelayTable(SqlTable, threading.local):
    """Each thread has a pool of its own: jobs may exhaust the app's, or tie it to their loop."""

    def __init__(self, outbox: _Outbox) -> None:
        super().__init__(_with_a_new_pool(outbox.relay_engine), outbox)
        self._runner: asyncio.Runner | None = None

    def close(self) -> None:
        try:
            self._call(self.bind.engine.dispose)
        finally:
            if self._runner:
                self._runner.close()
            self._runner = None

    def _run(self, work: Callable[[sa.Connection], _T]) -> _T:
        return self._call(lambda: SqlTable._run(self, work))

    def _call(self, function: Callable[[], _T]) -> _T:
        if not self.bind.dialect.is_async:
            return function()
        self._runner = self._runner or asyncio.Runner()
        try:
            return self._runner.run(greenlet_spawn(function))
        except RuntimeError as error:
            raise ConfigError(
                f"{error}. If the engine's connector is tied to one event loop, give the relay "
                "another: use_outbox(engine, metadata, relay_engine=...)."
            ) from error


def _with_a_new_pool(engine: sa.Engine) -> sa.Engine:
    pool = engine.pool.recreate()
    if type(engine) is not sa.Engine:
        # It comes from `execution_options`, and a copy of it would replace its parent's pool.
        options = engine.get_execution_options()
        return sa.Engine(pool, engine.dialect, engine.url, execution_options=options)
    own = copy.copy(engine)  # This keeps the app's listeners.
    own.pool = pool
    return own


def table_for(bind_for: Callable[[sa.Insert], _Bind]) -> SqlTable | None:
    """The outbox in the database to which `bind_for` would send its rows."""
    for place, outbox in _outboxes.items():
        with suppress(UnboundExecutionError):
            bind = bind_for(outbox.table.insert())
            if _place_of(bind, outbox.table) == place:
                return SqlTable(bind, outbox)
    _warn_of_missing_outbox()
    return None


def _tables() -> Iterator[Table]:
    return map(_RelayTable, _outboxes.values())


def _place_of(bind: _Bind, table: sa.Table) -> tuple[object, ...]:
    """The same for a sync and an async engine on one database."""
    url = bind.engine.url
    host = url.host or url.query.get("host")
    return url.get_backend_name(), host, url.port, url.database, _schema_of(bind, table)


def _schema_of(bind: _Bind, table: sa.Table) -> str | None:
    translations = bind.get_execution_options().get("schema_translate_map") or {}
    schema: str | None = translations.get(table.schema, table.schema)
    return schema


@cache
def _warn_of_missing_outbox() -> None:
    log.warning(
        "a session's database has no outbox, so a crash just after a commit loses that "
        "transaction's jobs; call use_outbox with its engine"
    )
