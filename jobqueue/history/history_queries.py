"""Reading the jobs that have ended."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from jobqueue.engine import fanout
from jobqueue.engine.bodies import whole
from jobqueue.engine.queries import job_queries
from jobqueue.engine.queries.reading import loads, moment
from jobqueue.engine.store import Store
from jobqueue.history import packing as history
from jobqueue.model.durations import format_duration
from jobqueue.model.names import ID_LENGTH
from jobqueue.model.records import JobRecord, State

Prefilter = Callable[[str, bytes, bytes], bool]
"""Given a job's id, its body and its other stored text, says whether it could match."""

_OUTCOMES = {b"s": State.SUCCEEDED, b"c": State.CANCELLED}
_NOT_KEPT = "history keeps no huge payload, nor an encrypted or secret one unless a run ends it"


@fanout.where_found
def find(store: Store, id: str) -> tuple[State, Store, int] | None:
    """How the job has ended, and which store and segment say so."""
    request: dict[str, str | int] = {"action": "find", "id": id}
    while found := store.run("history", request):
        if len(found) == 2:
            return State(found[1].decode()), store, found[0]
        request["below"] = found[0]
    return None


def read_job(store: Store, id: str) -> JobRecord | None:
    if not (found := find(store, id)):
        return None
    outcome, each, segment = found
    jobs = _in_segment(each, segment, outcome, None, lambda other, *_: other == id)
    return next((job for _, job in jobs if job), None)


def past_of(store: Store, id: str) -> tuple[State, dict[str, Any]]:
    """How the job has ended, and what lua/entries.lua has kept of its record and notes."""
    if not (found := find(store, id)):
        return State.UNKNOWN, {}
    outcome, each, number = found
    entries = history.entries_in(each.run("history", {"action": "read", "number": number}))
    pasts = [loads(entry.pasts or b"{}") for entry in entries if id.encode() in entry.ids]
    return outcome, pasts[-1].get(id, {}) if pasts else {}


@fanout.from_all(fanout.added)
def counts(store: Store) -> dict[State, int]:
    rows = store.run("history", {"action": "list"})
    succeeded, cancelled = sum(row[1] for row in rows), sum(row[2] for row in rows)
    return {State.SUCCEEDED: succeeded, State.CANCELLED: cancelled}


class Reach(NamedTuple):
    sentence: str
    is_full: bool


def reach(store: Store) -> Reach:
    """How far back history has every job."""
    rows = [each.run("history", {"action": "reach"}) for each in store.every()]
    if not (starts := [start for start, _, _ in rows if start]):
        return Reach("History is empty or off, so no job that has ended can be found.", False)
    start = max((start for start, has_dropped, _ in rows if has_dropped), default=min(starts))
    age = format_duration(store.now() - start / 1000)
    is_full = any(is_full for _, _, is_full in rows)
    why = ", as it is full (history_size)" if is_full else ""
    return Reach(
        f"History reaches back {age}{why}. It lacks jobs that ended earlier, "
        "and those of a class that keeps no history.",
        is_full,
    )


def walk(
    store: Store, outcome: State, after: list[int] | None, could_match: Prefilter
) -> Iterator[tuple[list[int], JobRecord | None]]:
    """One store's jobs with their positions, the newest first. None for one that cannot match."""
    for number, succeeded, cancelled in store.run("history", {"action": "list"}):
        has_any = succeeded if outcome is State.SUCCEEDED else cancelled
        if has_any and (after is None or number <= after[0]):
            yield from _in_segment(store, number, outcome, after, could_match)


def _in_segment(
    store: Store, number: int, outcome: State, after: list[int] | None, could_match: Prefilter
) -> Iterator[tuple[list[int], JobRecord | None]]:
    segment = store.run("history", {"action": "read", "number": number})
    for entry in reversed(list(history.entries_in(segment))):
        if _OUTCOMES.get(entry.outcome) is not outcome:
            continue
        ids, pasts = entry.ids.decode(), loads(entry.pasts) if entry.pasts else {}
        bodies, times_at = history.unpack(entry.batch)
        for index in reversed(range(len(bodies))):
            position = [number, entry.offset, index]
            if after and position >= after:
                continue
            id = ids[index * ID_LENGTH : (index + 1) * ID_LENGTH]
            past = pasts.get(id)
            text = past.get("errors", "").encode() if past else b""
            job = None
            body = whole(store, id, bodies[index])
            if could_match(id, body, text):
                job = _record(store, id, body, past or {}, entry, times_at(index))
            yield position, job


def _record(
    store: Store,
    id: str,
    body: bytes,
    past: dict[str, str],
    entry: history.Entry,
    times: history.Times,
) -> JobRecord:
    job = job_queries.record_of(store, id, body, past)
    ready_at, started_at, ended_at = (moment(time) if time else None for time in times)
    state = _OUTCOMES[entry.outcome]
    return replace(
        job,
        state=state,
        attempts=job.attempts + (state is State.SUCCEEDED or started_at is not None),
        error=job.error if past.get("failed") else None,
        unreadable=job.unreadable if b"\n" in body.rstrip(b"\n") else _NOT_KEPT,
        worker=entry.worker.decode() or None,
        deleted="failed" in past,
        since=moment(entry.at),
        dispatched_at=job.dispatched_at or ready_at,
        ready_at=ready_at,
        started_at=started_at,
        ended_at=ended_at or moment(entry.at),
    )
