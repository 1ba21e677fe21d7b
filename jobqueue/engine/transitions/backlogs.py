"""What the relays of SQL outboxes leave in Redis: their backlogs, and the duplicates they met."""

from typing import NamedTuple

from pydantic_core import from_json, to_json

from jobqueue.engine import fanout
from jobqueue.engine.store import Store, milliseconds

_STALE_AFTER = 60.0
_DUPLICATES_LAST = 7 * 24 * 3600


class Backlog(NamedTuple):
    database: str
    rows: int
    oldest_at: int
    """When the oldest row was written, in milliseconds since 1970."""

    def wait(self, now: float) -> float:
        return max(0.0, now - self.oldest_at / 1000) if self.rows else 0.0


def report(store: Store, backlog: Backlog) -> None:
    request = {
        "action": "backlog",
        "backlog": backlog._asdict(),
        "keep": milliseconds(_STALE_AFTER),
    }
    store.every()[0].run("expiring", request)


def reported(store: Store, now: float) -> list[Backlog]:
    """Only outboxes that have rows, and a relay that is still looking."""
    each = store.every()[0]
    records = map(from_json, each.call("HVALS", each.keys["backlogs"]))
    return [
        Backlog(record["database"], record["rows"], record["oldest_at"])
        for record in records
        if now - record["at"] / 1000 < _STALE_AFTER
    ]


def keep_duplicates(store: Store, row: str, duplicates: dict[str, str]) -> None:
    """For the refs in the process that wrote the row, which did not get Redis's answer."""
    each = store.every()[0]
    key = each.keys[f"duplicates:{row}"]
    each.call("SET", key, to_json(duplicates), "EX", _DUPLICATES_LAST)


@fanout.from_all(lambda found: next(filter(None, found), {}), complete=True)
def duplicates_of(store: Store, row: str) -> dict[str, str]:
    return dict(from_json(store.call("GET", store.keys[f"duplicates:{row}"]) or b"{}"))
