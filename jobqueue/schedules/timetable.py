"""Setting schedules, and firing their ticks. schedules/lua says how they are stored."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, NamedTuple, Self

from pydantic_core import from_json, to_json

from jobqueue.engine.store import Request, Store, milliseconds
from jobqueue.engine.transitions.dispatching import open_former_keys
from jobqueue.model.envelope import Envelope
from jobqueue.model.errors import Unavailable
from jobqueue.model.names import new_id
from jobqueue.model.timing import Timing, timing_from
from jobqueue.partitions.namespace import Namespace

Kind = Literal["code", "stored"]

BATCH = 100
HOLD = 5.0
"""How long a worker that has taken a tick has to fire it, before another may."""


@dataclass(frozen=True)
class Schedule:
    """Jobs of one class and queue that are dispatched together. Most schedules have one job."""

    kind: Kind
    key: str
    job: str
    queue: str
    timing: Timing
    next: int
    """In milliseconds, like the other times here."""
    names: list[str]
    """What each of its jobs is listed as."""
    app: str = ""
    worker: str = ""
    """The one that has declared it last."""
    paused: bool = False
    last: dict[str, int] = field(default_factory=dict)
    """By a job's position in `names`, when it was last queued."""
    skipped: dict[str, int] = field(default_factory=dict)
    """The same for when it was last left out, since its unique key was taken."""

    @classmethod
    def read(cls, kind: Kind, key: str, stored: bytes) -> Self:
        record = from_json(stored) | {"kind": kind, "key": key}
        record["timing"] = timing_from(record["timing"])
        # Lua cannot tell an empty object from an empty list.
        record["last"], record["skipped"] = record["last"] or {}, record["skipped"] or {}
        return cls(**{known.name: record[known.name] for known in fields(cls)})

    def next_after(self, now: float) -> int:
        """Counting from now turns any number of missed ticks into one run."""
        return milliseconds(self.timing.next_after(now, self.next / 1000))


class Sighting(NamedTuple):
    """What `take` has found of one schedule."""

    kind: Kind
    key: str
    record: bytes
    """Empty if there is none."""
    is_taken: bool
    """Whether it was due, and is now the caller's to fire."""
    envelopes: bytes


class ScheduledJob(NamedTuple):
    position: int
    """In its schedule's `names`."""
    envelope: Envelope
    mark: str | None = None
    """Only for a schedule in code. schedules/lua/marks.lua explains marks and twins."""


class Tick(NamedTuple):
    """One firing of a schedule."""

    schedule: Schedule
    jobs: list[ScheduledJob]
    next: int | None
    """None for a run by hand."""
    twins: Sequence[str] = ()


class Change(NamedTuple):
    """A schedule to save, with the envelope and the mark of each of its jobs."""

    schedule: Schedule
    envelopes: list[Envelope]
    marks: Sequence[str] = ()


def save(store: Store, kind: Kind, changes: Sequence[Change]) -> None:
    """One that exists keeps its pause and its past, and its next tick if its timing is the same."""
    records = [
        {"key": schedule.key, "record": _record(schedule), "marks": marks}
        for schedule, _, marks in changes
    ]
    bodies = [_packed(change.envelopes) for change in changes]
    request = {"kind": kind, "set": records, "removed": [], "marks": []}
    store.run("set_schedules", request, bodies, durable=True)


def remove(store: Store, kind: Kind, keys: Sequence[str], marks: Sequence[str] = ()) -> None:
    for start in range(0, max(len(keys), len(marks)), BATCH):
        page = slice(start, start + BATCH)
        request = {"kind": kind, "set": [], "removed": keys[page], "marks": marks[page]}
        store.run("set_schedules", request, durable=True)


def reseal_page(store: Store, cursor: int, reseal: Callable[[Envelope], Envelope]) -> int:
    """Passes some stored schedules' jobs through `reseal`. Returns the next cursor, or 0."""
    key = store.keys["timetable_jobs:stored"]
    following, page = store.call("HSCAN", key, cursor, "COUNT", BATCH)
    for name, stored in zip(page[::2], page[1::2], strict=True):
        envelopes = unpacked(stored)
        if (resealed := list(map(reseal, envelopes))) != envelopes:
            request = {"name": name, "as_read": stored, "resealed": _packed(resealed)}
            store.run("reseal_schedule", request)
    return int(following)


def pause(store: Store, schedule: Schedule) -> None:
    store.run("pause_schedule", {"kind": schedule.kind, "key": schedule.key}, durable=True)


def resume(store: Store, schedule: Schedule) -> None:
    request = {"kind": schedule.kind, "key": schedule.key, "next": schedule.next_after(store.now())}
    store.run("pause_schedule", request, durable=True)


def has_stored(store: Store) -> bool:
    return bool(store.call("EXISTS", store.keys["ticks:stored"]))


def take(store: Store, declared: Sequence[str]) -> tuple[float, float | None, list[Sighting]]:
    """Takes those of the `declared` schedules that are due, and some stored ones that are.

    Returns Redis's time, when the next stored schedule is due, and what it has found.
    """
    request = {"declared": declared, "most": BATCH, "hold": milliseconds(HOLD)}
    now, next_stored, rows = store.run("take_ticks", request)
    sightings = [
        Sighting(kind.decode(), key.decode(), record, bool(is_taken), envelopes)
        for kind, key, record, is_taken, envelopes in rows
    ]
    return now / 1000, next_stored / 1000 or None, sightings


def fire(store: Store, ticks: Sequence[Tick]) -> dict[str, str]:
    """Maps each job that was not stored to the unique job that stands for it, or to ""."""
    envelopes = [job.envelope for tick in ticks for job in tick.jobs]
    groups = [{"queue": queue, "ids": [id], **options} for id, queue, _, options in envelopes]
    open_former_keys(store, groups)
    for group in groups:
        if holder := _holder_away_from_home(store, group):
            group["holder"] = holder
    request = {"groups": groups, "ticks": [_tick(tick) for tick in ticks]}
    return store.once("fire_ticks", request, [envelope.body for envelope in envelopes]) or {}


def _holder_away_from_home(store: Store, group: Request) -> str | None:
    """The job that has this one's unique key in another partition, where the script cannot look.

    It only lets the tick count as skipped. The key itself is checked when the job is forwarded.
    """
    state = group.get("state", {})
    if not (isinstance(store, Namespace) and "unique" in state and "partition" in state):
        return None
    if "debounce" in group or "unique_until_started" in state:
        return None  # Their holder does not always stand for the next job.
    with suppress(Unavailable):
        routes = store.routes()
        if number := state["partition"] % len(routes):
            partition = routes[number].hurried
            forms = (state["unique"], *state.get("aliases", ()))
            holders = partition.call("HMGET", partition.keys["unique"], *forms)
            return next((id.decode() for id in holders if id), None)
    return None


def unpacked(stored: bytes) -> list[Envelope]:
    """A schedule's envelopes, each with a new id."""
    return [
        Envelope(new_id(), job["queue"], job["body"].encode(), job["options"])
        for job in from_json(stored)
    ]


def _packed(envelopes: list[Envelope]) -> bytes:
    return to_json([{"queue": e.queue, "body": e.body, "options": e.options} for e in envelopes])


def _record(schedule: Schedule) -> Mapping[str, Any]:
    record = asdict(schedule) | {"when": str(schedule.timing)}
    del record["kind"], record["key"]
    return record


def _tick(tick: Tick) -> Request:
    jobs = [
        {"position": str(position), "mark": mark} if mark else {"position": str(position)}
        for position, _, mark in tick.jobs
    ]
    schedule = tick.schedule
    times = {} if tick.next is None else {"due": schedule.next, "next": tick.next}
    return {"kind": schedule.kind, "key": schedule.key, "jobs": jobs, "twins": tick.twins, **times}
