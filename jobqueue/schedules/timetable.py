"""The schedules as Redis keeps them: reading them, changing them, and taking those that are due."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

from pydantic_core import from_json, to_json

from jobqueue.engine.queries.reading import scan, scan_sorted
from jobqueue.engine.store import Request, Store, milliseconds
from jobqueue.model.envelope import Envelope
from jobqueue.model.names import new_id
from jobqueue.schedules.timing import Timing, timing_from

NOBODY = ""
"""The owner of a schedule that `set_schedule` has stored."""
BATCH = 100
HOLD = 5.0
"""How long a worker that has taken a tick has to fire it, before another may."""


@dataclass(frozen=True)
class Schedule:
    """A schedule's record. Its job is stored beside it. Times are in milliseconds."""

    id: str
    """It names the ticks, and stays the same when the schedule gets another name."""
    name: str
    job: str
    queue: str
    timing: Timing
    next: int
    last: int | None = None
    """When its job was last queued."""
    paused: bool = False
    is_queue_chosen: bool = False
    """Whether `queue` was given to `set_schedule`, and so stays when the job is replaced."""
    owner: str = NOBODY
    """For a schedule in code, the app that declares it."""
    worker: str = ""
    """The worker that has declared it last."""
    fingerprint: str = ""
    """Of the declaration. It is also the name of one that was given none."""
    aliases: Collection[str] = ()
    """The former names of a declared job's class."""

    @classmethod
    def read(cls, stored: bytes) -> Self:
        record = from_json(stored)
        record["timing"] = timing_from(record["timing"])
        return cls(**{each.name: record[each.name] for each in fields(cls) if each.name in record})

    def next_after(self, now: float) -> int:
        """Counting from now turns any number of missed ticks into one run."""
        return milliseconds(self.timing.next_after(now, self.next / 1000))


class Change(NamedTuple):
    """What is not given stays, so that a change undoes no tick or pause that came meanwhile."""

    name: str
    fields: dict[str, Any]
    """Those of `Schedule`. A new `name` among them needs a `job` too."""
    job: bytes = b""
    """As `packed` makes it."""
    next: int | None = None
    """The next tick, should this change the timing or end a pause."""
    if_new: dict[str, Any] | None = None
    """The record to begin with if there is no such schedule. Without it, none is made."""
    job_was: bytes | None = None
    """Change nothing unless this is still its job."""


def first_tick(timing: Timing, now: float) -> int:
    return milliseconds(timing.next_after(now, now))


def new_record(name: str, timing: Timing, now: float) -> dict[str, Any]:
    first = first_tick(timing, now)
    return {"id": new_id(), "name": name, "owner": NOBODY, "timing": timing, "next": first}


def change(
    store: Store,
    changes: Sequence[Change] = (),
    removed: Sequence[str] = (),
    version: int | None = None,
) -> bool:
    """With a `version` from `version_in_code`, it does nothing and is false if that is outdated."""
    given = [_present(each._asdict() | {"job": None}) for each in changes]
    request = _present({"changes": given, "removed": removed, "version": version})
    return bool(store.run("change_schedules", request, [c.job for c in changes], durable=True))


def take(store: Store, owners: Sequence[str]) -> tuple[float, float | None, list[list[bytes]]]:
    """Returns Redis's time, when the next schedule is due, and each taken record with its job."""
    request = {"owners": owners, "most": BATCH, "hold": milliseconds(HOLD), "id": new_id()}
    now, soonest, taken = store.run("take_ticks", request)
    return now / 1000, soonest / 1000 or None, taken


def finish(store: Store, ticks: Sequence[Request]) -> None:
    store.run("finish_ticks", {"ticks": list(map(_present, ticks))})


def packed(envelope: Envelope) -> bytes:
    return to_json({"queue": envelope.queue, "body": envelope.body, "options": envelope.options})


def unpacked(job: bytes) -> Envelope:
    """With a new id."""
    stored = from_json(job)
    return Envelope(new_id(), stored["queue"], stored["body"].encode(), stored["options"])


def find(store: Store, name: str) -> Schedule | None:
    return next(named(store, [name]), None)


def named(store: Store, names: Sequence[str]) -> Iterator[Schedule]:
    """Those of the names that exist."""
    for start in range(0, len(names), BATCH):
        records = store.call("HMGET", store.keys["timetable"], *names[start : start + BATCH])
        yield from (Schedule.read(record) for record in records if record)


def job_of(store: Store, name: str) -> bytes:
    return store.call("HGET", store.keys["timetable_jobs"], name) or b""


def jobs_page(store: Store, cursor: int) -> tuple[int, dict[str, bytes]]:
    """The next cursor or 0, and some schedules' jobs by name."""
    following, page = store.call("HSCAN", store.keys["timetable_jobs"], cursor, "COUNT", BATCH)
    return int(following), dict(zip(map(bytes.decode, page[::2]), page[1::2], strict=True))


def bodies(store: Store) -> Iterator[tuple[str, bytes]]:
    """Each schedule's name, and the body of its job."""
    return ((name.decode(), unpacked(job).body) for name, job in scan(store, "timetable_jobs"))


def owners(store: Store) -> list[str]:
    return sorted(each.decode() for each in store.call("SMEMBERS", store.keys["schedule_owners"]))


def names_of(store: Store, owner: str, most: int | None = None) -> list[str]:
    """With `most`, those that run next."""
    if most is None:
        return sorted(set(scan_sorted(store, f"ticks:{owner}")))
    names = store.call("ZRANGE", store.keys[f"ticks:{owner}"], 0, most - 1) if most else []
    return [name.decode() for name in names]


def in_code(store: Store) -> dict[str, Schedule]:
    """They are few enough to read whole, while the others may be millions."""
    names = [name for app in owners(store) if app != NOBODY for name in names_of(store, app)]
    return {schedule.name: schedule for schedule in named(store, names)}


def version_in_code(store: Store) -> int:
    return int(store.call("HGET", store.keys["meta"], "schedules_version") or 0)


def count(store: Store) -> int:
    return int(store.call("HLEN", store.keys["timetable"]))


def _present(values: Request) -> Request:
    """In Lua, a JSON null is true."""
    return {name: value for name, value in values.items() if value is not None}
