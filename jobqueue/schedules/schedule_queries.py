"""Reading schedules. Those in code are few enough to read whole; stored ones may be millions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic_core import from_json

from jobqueue.engine.queries.reading import scan, scan_sorted
from jobqueue.engine.store import Store
from jobqueue.model.envelope import Envelope
from jobqueue.schedules.timetable import Schedule, unpacked

_PAGE = 500


class Mark(NamedTuple):
    """See schedules/lua/marks.lua."""

    app: str
    job: str
    queue: str
    when: str
    next: int
    last: int | None
    key: str | None
    """The schedule that it belongs to. None if only 0.1.0 has written it."""

    @property
    def likeness(self) -> tuple[str, ...]:
        return self.app, self.job, self.queue, self.when


def likeness(schedule: Schedule) -> tuple[str, ...]:
    """What a schedule has in common with its twins."""
    return schedule.app, schedule.job, schedule.queue, str(schedule.timing)


def marks(store: Store) -> dict[str, Mark]:
    records = ((name.decode(), from_json(stored)) for name, stored in scan(store, "schedules"))
    return {name: Mark(*map(record.get, Mark._fields)) for name, record in records}


def in_code(store: Store) -> dict[str, Schedule]:
    records = ((key.decode(), record) for key, record in scan(store, "timetable:code"))
    return {key: Schedule.read("code", key, record) for key, record in records}


def stored(store: Store, names: Sequence[str]) -> Iterator[Schedule]:
    """Those of the names that exist."""
    for start in range(0, len(names), _PAGE):
        page = names[start : start + _PAGE]
        records = store.call("HMGET", store.keys["timetable:stored"], *page)
        for name, record in zip(page, records, strict=True):
            if record is not None:
                yield Schedule.read("stored", name, record)


def is_only_in_code(store: Store, name: str) -> bool:
    if not store.call("HEXISTS", store.keys["timetable:code"], name):
        return False
    return not store.call("HEXISTS", store.keys["timetable:stored"], name)


def first_stored_names(store: Store, most: int) -> list[str]:
    """The next to run first."""
    names = store.call("ZRANGE", store.keys["ticks:stored"], 0, most - 1) if most else []
    return [name.decode() for name in names]


def all_stored_names(store: Store) -> list[str]:
    return list(set(scan_sorted(store, "ticks:stored")))


def count_stored(store: Store) -> int:
    return int(store.call("ZCARD", store.keys["ticks:stored"]))


def envelopes(store: Store, schedule: Schedule) -> list[Envelope]:
    found = store.call("HGET", store.keys[f"timetable_jobs:{schedule.kind}"], schedule.key)
    return unpacked(found) if found else []
