"""Reading the index of failed jobs."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic_core import from_json

from jobqueue.model.names import ID_LENGTH
from jobqueue.model.records import Cause
from jobqueue.store.store import Store, milliseconds

_PAGE = 200
_CAUSE_ID_LENGTH = 12
_ALL = "all"


class Summary(NamedTuple):
    """What a filter looks at."""

    id: str
    job: str
    queue: str
    error: str
    cause: str


class Span(NamedTuple):
    """The failures from `since` to `until`, both included, of one cause or of all."""

    since: float | None = None
    until: float | None = None
    cause: str | None = None

    def bounds(self) -> tuple[str, str]:
        index = self.cause or _ALL
        since = milliseconds(max(0, self.since or 0))
        until = "" if self.until is None else f"{milliseconds(max(0, self.until)):013d}"
        return f"[{index}\n{since:013d}", f"({index}\n{until}~"


def count(store: Store, span: Span) -> int:
    return int(store.call("ZLEXCOUNT", store.keys["failed_index"], *span.bounds()))


def positions(
    store: Store, span: Span, newest_first: bool, after: str | None = None
) -> Iterator[list[str]]:
    """Pages of positions, each a time and an id. Failures may be deleted between pages."""
    low, high = span.bounds()
    index = span.cause or _ALL
    command, start, end = (
        ("ZREVRANGEBYLEX", high, low) if newest_first else ("ZRANGEBYLEX", low, high)
    )
    while True:
        start = f"({index}\n{after}" if after else start
        members = store.call(command, store.keys["failed_index"], start, end, "LIMIT", 0, _PAGE)
        if not members:
            return
        page = [member.decode().partition("\n")[2] for member in members]
        yield page
        after = page[-1]


def id_at(position: str) -> str:
    return position[-ID_LENGTH:]


def summaries(store: Store, ids: list[str]) -> Iterator[Summary]:
    for id, stored in zip(ids, store.call("HMGET", store.keys["failed"], *ids), strict=True):
        if stored:
            record = from_json(stored)
            error = f"{record['error']['type']}: {record['error']['message']}"
            cause = record["cause"][:_CAUSE_ID_LENGTH]
            yield Summary(id, record["job"], record["queue"], error, cause)


def causes(store: Store) -> Iterator[Cause]:
    """The most common first."""
    offset = 0
    while page := store.call("ZREVRANGE", store.keys["causes"], offset, offset + _PAGE - 1):
        offset += _PAGE
        counts = store.call("ZMSCORE", store.keys["causes"], *page)
        for member, jobs in zip(page, counts, strict=True):
            queue, job, type, message = from_json(member[_CAUSE_ID_LENGTH:])
            if jobs:
                yield Cause(
                    member[:_CAUSE_ID_LENGTH].decode(), queue, job, type, message, int(jobs)
                )
