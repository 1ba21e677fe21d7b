"""Reading the index of failed jobs."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from jobqueue.engine import fanout
from jobqueue.engine.cipher import cipher_of
from jobqueue.engine.queries.reading import loads
from jobqueue.engine.store import Store, milliseconds
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.names import ID_LENGTH
from jobqueue.model.overview import Cause

_PAGE = 200
_CAUSE_ID_LENGTH = 12
_ALL = "all"
_ID_SEPARATOR = "-"
_UNREADABLE = "[encrypted with the key "
"""How a message begins that this process cannot open. It says nothing of what is alike."""


class Span(NamedTuple):
    """The failures from `since` to `until`, both included, of one cause or of all."""

    since: float | None = None
    until: float | None = None
    cause: str | None = None

    def parts(self) -> list["Span"]:
        """A span for each of the ids that its cause is stored under. See `_added`."""
        if not self.cause:
            return [self]
        return [self._replace(cause=id) for id in stored_ids(self.cause)]

    def bounds(self) -> tuple[str, str]:
        index = self.cause or _ALL
        since = milliseconds(max(0, self.since or 0))
        until = "" if self.until is None else f"{milliseconds(max(0, self.until)):013d}"
        return f"[{index}\n{since:013d}", f"({index}\n{until}~"


def stored_ids(cause_id: str) -> set[str]:
    # An empty part would stand for all failures.
    return set(filter(None, cause_id.split(_ID_SEPARATOR))) or {cause_id}


@fanout.from_all(sum)
def count(store: Store, span: Span) -> int:
    index = store.keys["failed_index"]
    return sum(store.call("ZLEXCOUNT", index, *part.bounds()) for part in span.parts())


def positions(
    store: Store, span: Span, newest_first: bool, after: str | None = None, page_size: int = _PAGE
) -> Iterator[str]:
    """Each is a time and an id, and sorts by time. Failures may be deleted meanwhile."""
    each = (
        _positions(each, part, newest_first, after, page_size)
        for each in store.every()
        for part in span.parts()
    )
    return heapq.merge(*each, reverse=newest_first)


def _positions(
    store: Store, span: Span, newest_first: bool, after: str | None, page_size: int
) -> Iterator[str]:
    low, high = span.bounds()
    index = span.cause or _ALL
    command, start, end = (
        ("ZREVRANGEBYLEX", high, low) if newest_first else ("ZRANGEBYLEX", low, high)
    )
    if after and (f"{index}\n{after}" < start[1:]) == newest_first:
        start = f"({index}\n{after}"
    while True:
        members = store.call(command, store.keys["failed_index"], start, end, "LIMIT", 0, page_size)
        yield from (member.decode().partition("\n")[2] for member in members)
        if len(members) < page_size:
            return
        start = f"({members[-1].decode()}"


def id_at(position: str) -> str:
    return position[-ID_LENGTH:]


def tally(store: Store, pages: Iterable[list[str]]) -> list[Cause]:
    """The causes of the failed jobs with these ids, the most common first."""

    def each_cause() -> Iterator[Cause]:
        for ids in pages:
            by_id = dict(_causes_by_job(store, ids))
            yield from (by_id[id] for id in ids if id in by_id)

    return _added(each_cause())


@fanout.from_all(fanout.joined)
def _causes_by_job(store: Store, ids: list[str]) -> Iterator[tuple[str, Cause]]:
    cipher = cipher_of(store)
    for id, stored in zip(ids, store.call("HMGET", store.keys["failed"], *ids), strict=True):
        if stored:
            record = loads(stored)
            type, message = record["error"]["type"], record["error"]["message"]
            cause = _cause(record["cause"], jobs=1)
            # A cause keeps the encryption key of its first failure, which may have been retired.
            if cipher.can_open(message) and not cipher.can_open(cause.message):
                cause = replace(cause, message=ErrorInfo(type, cipher.show(message)).pattern)
            yield id, _shown(store, cause)


def _added(causes: Iterable[Cause]) -> list[Cause]:
    """Makes one of those that are alike, the most common first.

    A stored id depends on the encryption key under which a store first met the cause. So
    one cause may have several, and its id here joins them.
    """
    groups: dict[object, list[Cause]] = defaultdict(list)
    for cause in causes:
        if cause.message.startswith(_UNREADABLE):
            groups[cause.id].append(cause)
        else:
            groups[cause.queue, cause.job, cause.type, cause.message].append(cause)
    added = []
    for group in groups.values():
        id = _ID_SEPARATOR.join(sorted({cause.id for cause in group}))
        added.append(replace(group[0], id=id, count=sum(cause.count for cause in group)))
    return sorted(added, key=lambda cause: -cause.count)


@fanout.from_all(lambda causes: iter(_added(fanout.joined(causes))))
def causes(store: Store) -> Iterator[Cause]:
    """The most common first."""
    offset = 0
    while page := store.call("ZREVRANGE", store.keys["causes"], offset, offset + _PAGE - 1):
        offset += _PAGE
        yield from _counted(store, page)


@fanout.from_all(lambda lists: None if None in lists else _added(fanout.joined(lists)))
def all_causes(store: Store, most: int) -> list[Cause] | None:
    """Every cause at one instant, the most common first, or None if there are more than `most`."""
    members = store.call("ZREVRANGE", store.keys["causes"], 0, most)
    return list(_counted(store, members)) if len(members) <= most else None


def _counted(store: Store, members: list[bytes]) -> Iterator[Cause]:
    counts = store.call("ZMSCORE", store.keys["causes"], *members) if members else []
    for member, jobs in zip(members, counts, strict=True):
        if jobs:
            cause = _cause(member.decode(errors="replace"), int(jobs))
            if cipher_of(store) and not cipher_of(store).can_open(cause.message):
                cause = _as_its_newest_failure_says(store, cause)
            yield _shown(store, cause)


def _as_its_newest_failure_says(store: Store, cause: Cause) -> Cause:
    newest = next(positions(store, Span(cause=cause.id), newest_first=True, page_size=1), None)
    found = tally(store, [[id_at(newest)]]) if newest else []
    return replace(cause, message=found[0].message) if found else cause


def _shown(store: Store, cause: Cause) -> Cause:
    return replace(cause, message=cipher_of(store).show(cause.message))


def _cause(stored: str, jobs: int) -> Cause:
    queue, job, type, message = loads(stored[_CAUSE_ID_LENGTH:].encode())
    return Cause(stored[:_CAUSE_ID_LENGTH], queue, job, type, message, jobs)
