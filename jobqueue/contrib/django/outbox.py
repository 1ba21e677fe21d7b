"""The outbox on Django's ORM. Each database has its own, unless a router keeps the table out."""

import asyncio
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from django.apps import apps
from django.core import checks
from django.db import Error, connections, router, transaction
from django.db.models import Count, Min

from jobqueue.model.log import log
from jobqueue.outbox import access, relay
from jobqueue.outbox.table import (
    CHECK_DEFERRED_CONSTRAINTS,
    READ_PACKET_LIMIT,
    TABLE_NAME,
    Row,
    Table,
    is_read_only,
)

_writable: set[str] = set()
"""The databases that have taken a write from this process."""


class DjangoTable(Table):
    def __init__(self, alias: str) -> None:
        self.label = alias
        self._alias = alias
        option = "" if alias == "default" else f" --database {alias}"
        self.how_to_migrate = f"Run `manage.py migrate{option}`."

    def insert(self, row: Row) -> None:
        """Unlike `save`, this sends none of the app's signals."""
        if row.has_order and connections[self._alias].vendor == "postgresql":
            with connections[self._alias].cursor() as cursor:
                cursor.execute(CHECK_DEFERRED_CONSTRAINTS)
        _model().objects.using(self._alias).bulk_create([_model()(**row._asdict())])

    def measure(self, namespace: str) -> tuple[int, int | None]:
        found = self._rows(namespace).aggregate(count=Count("id"), oldest=Min("written_at"))
        return found["count"], found["oldest"]

    def read(self, namespace: str, limit: int, **equal: object) -> list[Row]:
        rows = self._rows(namespace).filter(**equal).order_by("id")
        return [Row(*values) for values in rows.values_list(*Row._fields)[:limit]]

    def delete(self, names: list[str]) -> int:
        # The ORM would add a transaction, and read the rows first if the app listens for deletes.
        places = ", ".join(["%s"] * len(names))
        with connections[self._alias].cursor() as cursor:
            cursor.execute(f"DELETE FROM {TABLE_NAME} WHERE name IN ({places})", names)
            return int(cursor.rowcount)

    def is_missing(self) -> bool:
        return TABLE_NAME not in connections[self._alias].introspection.table_names()

    def packet_limit(self) -> int | None:
        if connections[self._alias].vendor != "mysql":
            return None
        with connections[self._alias].cursor() as cursor:
            cursor.execute(READ_PACKET_LIMIT)
            return int(cursor.fetchone()[0])

    def is_replica(self) -> bool:
        try:
            if self._alias not in _writable:
                with transaction.atomic(self._alias):
                    self.delete([""])
                _writable.add(self._alias)
        except Error as error:
            return is_read_only(error)
        return False

    def keep_out_of_pool(self) -> None:
        settings = connections[self._alias].settings_dict
        options = {name: value for name, value in settings["OPTIONS"].items() if name != "pool"}
        connections[self._alias].settings_dict = settings | {"OPTIONS": options}

    def has_idle_connection(self) -> bool:
        connection = connections[self._alias]
        if connection.connection is None or asyncio._get_running_loop():
            return False
        return connection.autocommit and not connection.in_atomic_block

    def close(self) -> None:
        connections[self._alias].close()

    def _rows(self, namespace: str) -> Any:
        # On MySQL, `contains` heeds case and equality does not.
        exactly = {"namespace": namespace, "namespace__contains": namespace}
        return _model().objects.using(self._alias).filter(**exactly)


def install(*, is_on: bool) -> None:
    if is_on:
        relay.register(_tables)
        checks.register(_check_tables, checks.Tags.database)
    elif _tables in access.sources:
        access.sources.remove(_tables)


def table_for(alias: str) -> DjangoTable | None:
    if _tables not in access.sources:
        return None
    if router.allow_migrate_model(alias, _model()):
        return DjangoTable(alias)
    _warn_of_router(alias)
    return None


def substitute_for(alias: str) -> str | None:
    """Where the router writes, if this database cannot keep a row and that one can."""
    home: str = router.db_for_write(_model())
    if home == alias or not table_for(home):
        return None
    table = table_for(alias)
    return home if table is None or table.is_replica() else None


def _tables() -> Iterator[DjangoTable]:
    for alias, database in connections.settings.items():
        is_in_use = database["ENGINE"] != "django.db.backends.dummy"
        if is_in_use and router.allow_migrate_model(alias, _model()):
            yield DjangoTable(alias)


def _check_tables(databases: Sequence[str] | None = None, **_: object) -> list[Any]:
    """Only a warning, since an error would stop any command that goes on to migrate."""
    if sys.argv[1:2] == ["migrate"]:
        return []  # It is about to make the table.
    warnings = []
    for table in _tables() if _tables in access.sources else ():
        with suppress(Error):
            if table.label in (databases or ()) and table.is_missing():
                text = (
                    f"The database {table.label!r} lacks the table {TABLE_NAME}, which keeps a "
                    f"transaction's jobs safe. {table.how_to_migrate}"
                )
                warnings.append(checks.Warning(text, id="jobqueue.W001"))
    return warnings


@cache
def _warn_of_router(alias: str) -> None:
    log.warning(
        "a router keeps the outbox out of this database, so a crash just after a commit loses "
        "that transaction's jobs; let its allow_migrate accept the app 'jobqueue'",
        database=alias,
    )


def _model() -> Any:
    """This module is imported before models can be."""
    return apps.get_model("jobqueue", "OutboxRow")
