"""Each schedule's last success and skipped ticks, which lua/outcomes.lua notes in any store."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic_core import from_json

from jobqueue.engine.store import Store
from jobqueue.schedules import timetable
from jobqueue.schedules.timetable import BATCH

SkipReason = Literal["unfinished", "expired"]
"""The unique job before it had not ended, or it was older than its job's `expires`."""


class Outcomes(NamedTuple):
    succeeded_at: int = 0
    skipped: int = 0
    skipped_at: int = 0
    skipped_because: SkipReason | None = None

    def plus(self, other: "Outcomes") -> "Outcomes":
        latest = self if self.skipped_at > other.skipped_at else other
        succeeded_at = max(self.succeeded_at, other.succeeded_at)
        return latest._replace(succeeded_at=succeeded_at, skipped=self.skipped + other.skipped)


def read(store: Store, names: Sequence[str]) -> dict[str, Outcomes]:
    found = dict.fromkeys(names, Outcomes())
    for each in store.every():
        for start in range(0, len(names), BATCH):
            page = names[start : start + BATCH]
            records = each.call("HMGET", each.keys["tick_outcomes"], *page)
            for name, record in zip(page, records, strict=True):
                if record:
                    found[name] = found[name].plus(Outcomes(**from_json(record)))
    return found


def forget(store: Store, name: str) -> None:
    for each in store.every():
        each.call("HDEL", each.keys["tick_outcomes"], name)


class Sweeper:
    """Forgets the outcomes of jobs that have ended after their schedule was deleted."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cursors: dict[bytes, bytes] = {}

    def sweep_a_page(self) -> None:
        for each in self._store.every():
            key = each.keys["tick_outcomes"]
            cursor = self._cursors.get(key, b"0")
            self._cursors[key], page = each.call("HSCAN", key, cursor, "COUNT", BATCH)
            names = [name.decode() for name in page[::2]]
            existing = {schedule.name for schedule in timetable.named(self._store, names)}
            if gone := [name for name in names if name not in existing]:
                each.call("HDEL", key, *gone)
