"""The one search, over jobs in any state.

It walks through sources, each of which is a key that lists one state's jobs in one store.
Delayed, failed and ended jobs are merged by time, so each such state is one source. A cursor has a
source, a position in it and the tally so far, so any process can go on from there.
"""

import base64
import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, repeat
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from jobqueue.admin.failure_index import FailureIndex
from jobqueue.admin.filters import SEARCHED, UNFINISHED
from jobqueue.admin.query import Query
from jobqueue.engine.queries import failure_queries, fleet_queries, job_queries, listing
from jobqueue.engine.store import Store
from jobqueue.history import history_queries
from jobqueue.model.errors import ConfigError
from jobqueue.model.findings import Page
from jobqueue.model.overview import COUNTED_STATES
from jobqueue.model.records import JobRecord, State
from jobqueue.model.wording import describe_missing

Progress = Callable[[int], object]
"""Called with the number of jobs dealt with since the last call."""

_PREFILTERED_AT_ONCE, _READ_AT_FIRST, _READ_AT_ONCE = 500, 12, 50
"""The prefilter looks for the query's words in a job's stored text. Only what passes is read."""
_EXAMINED_IN_A_STEP, _READ_IN_A_STEP = 1500, 400
_AT_THE_START = (None, 0, 0, ())
_UNSEEN = {
    "sealed": "Some jobs were not searched, as their key is not in JOBQUEUE_ENCRYPTION_KEYS here.",
    "dropped": "History has kept some jobs without their payload, so that was not searched.",
    "masked": "Secrets are masked, and no search finds them.",
}


class _Source(NamedTuple):
    """Sources are searched in the order in which they sort."""

    stage: int
    """Its state's position in `SEARCHED`."""
    number: int
    key: str


def find(
    store: Store,
    query: Query,
    progress: Progress | None = None,
    detail: bool = True,
    newest_first: bool = True,
) -> Iterator[JobRecord]:
    """Each matching job once. `newest_first` is the order of failed jobs."""
    seen, examined = set[str](), 0
    for examined, (_, _, job) in enumerate(_walk(store, query, None, detail, newest_first), 1):
        if progress and examined % _PREFILTERED_AT_ONCE == 0:
            progress(_PREFILTERED_AT_ONCE)
        if job and job.id not in seen and query.matches(job):
            seen.add(job.id)
            yield job
    if progress:
        progress(examined % _PREFILTERED_AT_ONCE)


def passes(store: Store, query: Query) -> Iterator[Iterable[str]]:
    """Ids for a cancellation, which deals with each pass before it asks for the next.

    Waiting jobs come first, as cancelling the job ahead of one would let it start. There may be
    ids of other queues, and of later or failed jobs, for the script to pass over.
    """
    if query.ids is not None or not query.follows_jobs:
        yield (job.id for job in find(store, query, detail=False))
        return
    # A walk through the states misses a job that moves to where it has been. This does not.
    every_id = (id for page in listing.every_id(store) for id in page)
    if query.given <= {"state", "queue"}:
        yield _waiting_ids(store)
        for state in (State.DELAYED, State.READY):
            yield listing.all_ids(store, state, query.queue or "")
        if _count(store, query, UNFINISHED):
            yield every_id
    else:
        read = _read(store, query, UNFINISHED, ((None, id) for id in every_id), detail=False)
        states = {job.id: job.state for _, job in read if job and query.matches(job)}
        if State.WAITING in states.values():
            yield (id for id in _waiting_ids(store) if states.pop(id, None))
        yield sorted(states, key=lambda id: SEARCHED.index(states[id]))


def _waiting_ids(store: Store) -> Iterator[str]:
    """A workflow's come last to first, or a chain's later links would go without being counted."""
    for each in store.every():
        listed = listing.walk(each, State.WAITING, "waiting")
        for gate, members in groupby(listed, lambda member: member[0].rpartition("\n")[0]):
            ids = (id for _, id in members)
            yield from reversed(list(ids)) if gate.startswith("flow:") else ids


def step(
    store: Store, query: Query, cursor: str | None, most: int = _READ_IN_A_STEP, detail: bool = True
) -> Page:
    """Up to `most` matches after the cursor, found with a bounded amount of work."""
    jobs: list[JobRecord] = []
    examined, read, following = 0, 0, None
    try:
        tally: Any = from_json(base64.urlsafe_b64decode(cursor + "==")) if cursor else _AT_THE_START
        start, found_before, examined_before = tally[0], int(tally[1]), int(tally[2])
        query.unseen.update(tally[3])
        for source, position, job in _walk(store, query, start, detail):
            is_match = job is not None and query.matches(job)
            # A full page goes on to the next match, so that the last page has no cursor.
            is_spent = examined >= _EXAMINED_IN_A_STEP or read >= _READ_IN_A_STEP
            if is_spent or (is_match and len(jobs) >= max(1, most)):
                tally = start, found_before + len(jobs), examined_before + examined, query.unseen
                following = base64.urlsafe_b64encode(to_json(tally)).decode().rstrip("=")
                break
            start, examined, read = (source, position), examined + 1, read + (job is not None)
            if job and is_match:
                jobs.append(job)
    except (ValueError, TypeError, LookupError, AttributeError):
        if examined or not cursor:
            raise
        raise ConfigError(f"{cursor!r:.40} is no cursor. Start from the first page.") from None
    found, examined = found_before + len(jobs), examined_before + examined
    return Page(jobs, found, following, examined, estimate(store, query), unseen(store, query))


def unseen(store: Store, query: Query) -> list[str]:
    """What the search so far could not look at, in sentences."""
    sentences = [sentence for kind, sentence in _UNSEEN.items() if kind in query.unseen]
    if not set(query.states) <= set(COUNTED_STATES):
        sentences.append(history_queries.reach(store).sentence)
    return sentences + ([describe_missing(store.missing)] if store.missing else [])


def _walk(
    store: Store, query: Query, start: Any, detail: bool, newest_first: bool = True
) -> Iterator[tuple[_Source, Any, JobRecord | None]]:
    """Every job after `start`, with its source and position. None is one that cannot match."""
    first, after = (tuple(start[0]), start[1]) if start is not None else ((), None)
    if query.ids is not None:
        yield from _named(store, query.ids, query.states, after or 0)
        return
    for source, each in _sources(store, query, first):
        state = SEARCHED[source.stage]
        position = after if source == first else None
        jobs: Iterator[tuple[Any, JobRecord | None]]
        listed: Iterator[listing.Listed]
        if state is State.FAILED:
            found = FailureIndex.of(store, query).positions(store, newest_first, position)
            listed = ((each, failure_queries.id_at(each)) for each in found)
            jobs = _read(store, query, [state], listed, detail)
        elif state is State.DELAYED:
            listed = listing.soonest_first(store, query.queue or "", position)
            jobs = _read(store, query, [state], listed, detail)
        elif state in COUNTED_STATES:
            listed = listing.walk(each, state, source.key, position)
            jobs = _read(each, query, [state], listed, detail)
        else:
            jobs = _ended(store, query, state, position or {})
        for position, job in jobs:
            yield source, position, job


def _named(
    store: Store, ids: list[str], states: list[State], after: int
) -> Iterator[tuple[_Source, int, JobRecord | None]]:
    stored = {job.id: job for job in job_queries.read_jobs(store, ids[after:], detail=True)}
    for position, id in enumerate(ids[after:], after + 1):
        job = stored.get(id) or history_queries.read_job(store, id)
        yield _Source(0, 0, "ids"), position, job if job and job.state in states else None


def _sources(store: Store, query: Query, first: tuple[Any, ...]) -> Iterator[tuple[_Source, Store]]:
    for state in query.states:
        is_listed = state in (State.WAITING, State.READY, State.RUNNING)
        for each in store.every() if is_listed else [store]:
            for name in listing.keys_of(each, state, query.queue or "") if is_listed else [""]:
                source = _Source(SEARCHED.index(state), each.number, name)
                if source >= first:
                    yield source, each


def _ended(
    store: Store, query: Query, state: State, after: dict[str, list[int]]
) -> Iterator[tuple[Any, JobRecord | None]]:
    """The newest first. A position says how far the walk has come in each store's history."""

    def walk(each: Store) -> Iterator[tuple[float, dict[str, list[int]], JobRecord | None]]:
        name = str(each.number)
        for at, job in history_queries.walk(each, state, after.get(name), query.could_match):
            # A job that cannot match has not been read, and need not wait for its turn.
            yield job.since.timestamp() if job and job.since else math.inf, {name: at}, job

    position, walks = after, map(walk, store.every())
    for _, advance, job in heapq.merge(*walks, key=lambda each: each[0], reverse=True):
        position = position | advance
        yield position, job


def _read(
    store: Store,
    query: Query,
    states: Sequence[State],
    listed: Iterator[listing.Listed],
    detail: bool,
) -> Iterator[tuple[Any, JobRecord | None]]:
    sizes = chain([_READ_AT_FIRST], repeat(_READ_AT_ONCE))
    page_size = _PREFILTERED_AT_ONCE if query.has_prefilter else 2 * _READ_AT_ONCE
    while page := list(islice(listed, page_size)):
        ids = [id for _, id in page]
        if query.has_prefilter:
            candidates = {
                id
                for each in store.every()
                for id, body, rest in listing.texts(each, ids)
                if query.could_match(id, body, rest)
            }
            ids = [id for id in ids if id in candidates]
        unread, by_id = dict.fromkeys(ids), dict[str, JobRecord]()
        for position, id in page:
            if id in unread:
                # A few at a time, since the caller may want no more than the first matches.
                batch = list(islice(unread, next(sizes)))
                unread = dict.fromkeys(islice(unread, len(batch), None))
                jobs = job_queries.read_jobs(store, batch, detail or query.reads_payloads)
                by_id |= {job.id: job for job in jobs if job.state in states}
            yield position, by_id.get(id)


def estimate(store: Store, query: Query) -> int:
    """About how many jobs a search examines."""
    return _count(store, query, query.states) if query.ids is None else len(query.ids)


def _count(store: Store, query: Query, states: Sequence[State]) -> int:
    queues, total = fleet_queries.overview(store).queues, 0
    for state in states:
        if state is State.FAILED:
            total += FailureIndex.of(store, query).count(store)
        elif state in COUNTED_STATES:
            total += sum(getattr(q, state) for n, q in queues.items() if query.queue in (None, n))
        else:
            total += history_queries.counts(store)[state]
    return total
