"""What the relays of SQL outboxes leave in Redis: their backlogs, and the duplicates they met."""

from typing import NamedTuple

from pydantic_core import from_json

from jobqueue.engine import fanout
from jobqueue.engine.store import Store, milliseconds

_STALE_AFTER = 60.0
_DUPLICATES_LAST = 7 * 24 * 3600
_DUPLICATES_IN_A_CALL = 500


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


def keep_duplicates(store: Store, duplicates: dict[str, str]) -> None:
    """For the refs and the signals that still go by their ids."""
    pairs, each = list(duplicates.items()), store.every()[0]
    request = {"action": "duplicates", "keep": milliseconds(_DUPLICATES_LAST)}
    for start in range(0, len(pairs), _DUPLICATES_IN_A_CALL):
        some = dict(pairs[start : start + _DUPLICATES_IN_A_CALL])
        each.run("expiring", {**request, "duplicates": some})


@fanout.from_all(lambda found: next(filter(None, found), ""), complete=True)
def earlier_job(store: Store, id: str) -> str:
    """The id of the job that stands for this one, if a relay has found it to be a duplicate."""
    return str((store.call("GET", store.keys[f"duplicate:{id}"]) or b"").decode())
