"""Keeps a marketplace's listings in step with a shop's catalogue.

    jobqueue work examples.catalogue_sync --queue offers,details
    python -m examples.catalogue_sync mug price=9.50 stock=3 title="Blue mug"

Price and stock go first. Other edits are gathered per product and sent as one. A job names only
the product and reads its data when it runs, so even a late redrive never sends stale values.

Both sides are tables in catalogue.db. While a file named marketplace.down exists, sending fails.
"""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import jobqueue
from jobqueue import Job

OFFER = {"price", "stock"}


class Sync(Job):
    sku: str

    # With debounce, an edit made while the job runs gets a run of its own afterwards.
    unique = "product:{sku}"
    redrive = "1m 10m 1h 6h"


class SyncOffer(Sync):
    queue = "offers"
    debounce = "100ms"

    def handle(self) -> None:
        send(self.sku, {k: v for k, v in read("shop", self.sku).items() if k in OFFER})


class SyncDetails(Sync):
    queue = "details"
    debounce = "30s"

    def handle(self) -> None:
        send(self.sku, {k: v for k, v in read("shop", self.sku).items() if k not in OFFER})


class Reconcile(Job):
    """Catches what outlasted its last redrive, or was edited behind our back."""

    queue = "details"

    def handle(self) -> None:
        with database() as db:
            rows = db.execute("SELECT * FROM shop EXCEPT SELECT * FROM marketplace").fetchall()
        jobqueue.dispatch_many(job_for(sku, field) for sku, field, _ in rows)


jobqueue.schedule(Reconcile(), every="1d")


def edit(sku: str, /, **fields: str) -> None:
    """What the shop calls when a product changes."""
    write("shop", sku, fields)
    jobqueue.dispatch_many(job_for(sku, field) for field in fields)


def job_for(sku: str, field: str) -> Sync:
    return SyncOffer(sku=sku) if field in OFFER else SyncDetails(sku=sku)


def send(sku: str, fields: dict[str, str]) -> None:
    """Stands in for the marketplace's API."""
    if Path("marketplace.down").exists():
        raise ConnectionError("the marketplace is down")
    write("marketplace", sku, fields)


def read(table: str, sku: str) -> dict[str, str]:
    with database() as db:
        return dict(db.execute(f"SELECT field, value FROM {table} WHERE sku = ?", [sku]))


def write(table: str, sku: str, fields: dict[str, str]) -> None:
    with database() as db:
        db.executemany(
            f"REPLACE INTO {table} VALUES (?, ?, ?)", [(sku, *f) for f in fields.items()]
        )


@contextmanager
def database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect("catalogue.db")) as db, db:
        for table in ("shop", "marketplace"):
            db.execute(
                f"CREATE TABLE IF NOT EXISTS {table} (sku, field, value, PRIMARY KEY (sku, field))"
            )
        yield db


if __name__ == "__main__":
    if len(sys.argv) < 3 or not all("=" in change for change in sys.argv[2:]):
        sys.exit("Usage: python -m examples.catalogue_sync SKU FIELD=VALUE...")
    edit(sys.argv[1], **dict(change.split("=", 1) for change in sys.argv[2:]))
