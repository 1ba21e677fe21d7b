"""The outbox on Django's ORM. Each database has its own, unless a router keeps the table out."""

import asyncio
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from django.apps import apps
from django.core import checks
from django.db import Error, connections, router
from django.db.models import Count, Min

from jobqueue.model.log import log
from jobqueue.outbox import access, relay
from jobqueue.outbox.table import TABLE_NAME, Row, Table


class DjangoTable(Table):
    def __init__(self, alias: str) -> None:
        self.label = alias
        self._alias = alias

    def insert(self, row: Row) -> None:
        """In the open transaction. Unlike `save`, this sends none of the app's signals."""
        self._rows().bulk_create([_model()(**row._asdict())])

    def measure(self, namespace: str) -> tuple[int, int | None]:
        rows = self._rows().filter(namespace=namespace)
        found = rows.aggregate(count=Count("id"), oldest=Min("written_at"))
        return found["count"], found["oldest"]

    def read(self, namespace: str, limit: int, **equal: object) -> list[Row]:
        rows = self._rows().filter(namespace=namespace, **equal).order_by("id")
        return [Row(*values) for values in rows.values_list(*Row._fields)[:limit]]

    def delete(self, names: list[str]) -> int:
        # The ORM would add a transaction, and read the rows first if the app listens for deletes.
        places = ", ".join(["%s"] * len(names))
        with connections[self._alias].cursor() as cursor:
            cursor.execute(f"DELETE FROM {TABLE_NAME} WHERE name IN ({places})", names)
            return int(cursor.rowcount)

    def is_missing(self) -> bool:
        return TABLE_NAME not in connections[self._alias].introspection.table_names()

    def has_idle_connection(self) -> bool:
        connection = connections[self._alias]
        if connection.connection is None or asyncio._get_running_loop():
            return False
        return connection.autocommit and not connection.in_atomic_block

    def close(self) -> None:
        connections[self._alias].close()

    def advice_if_missing(self) -> str | None:
        with suppress(Error):
            if self.is_missing():
                option = "" if self._alias == "default" else f" --database {self._alias}"
                return (
                    f"The database {self._alias!r} lacks the table {TABLE_NAME}, which keeps a "
                    f"transaction's jobs safe. Run `manage.py migrate{option}`."
                )
        return None

    def _rows(self) -> Any:
        return _model().objects.using(self._alias)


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


def _tables() -> Iterator[DjangoTable]:
    for alias, database in connections.settings.items():
        is_in_use = database["ENGINE"] != "django.db.backends.dummy"
        if is_in_use and router.allow_migrate_model(alias, _model()):
            yield DjangoTable(alias)


def _check_tables(databases: Sequence[str] | None = None, **_: object) -> list[Any]:
    """Only a warning, since an error would stop any command that goes on to migrate."""
    if sys.argv[1:2] == ["migrate"]:
        return []  # It is about to make the table.
    tables = _tables() if _tables in access.sources else ()
    found = (table.advice_if_missing() for table in tables if table.label in (databases or ()))
    return [checks.Warning(advice, id="jobqueue.W001") for advice in found if advice]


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
