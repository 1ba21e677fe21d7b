"""The packed form of ended jobs. history/lua/ says how entries are made of it, and kept.

A batch is its jobs' times as JSON, and then their bodies, each after a zero byte. A script leaves
the times out. A body is only its header where the payload cannot be kept.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from pydantic_core import from_json, to_json

from jobqueue.engine import sealing
from jobqueue.engine.bodies import LARGE, first_line
from jobqueue.engine.store import Request, Store, milliseconds
from jobqueue.model.body import NO_HISTORY_SUFFIX, Body, CorruptBody, UnreadableBody
from jobqueue.model.masking import masked_by_name, may_have_secret_names

_LARGEST_SEGMENT, _FEWEST_SEGMENTS = 256 * 1024, 16
_TIDY_EVERY_WHEN_OFF = 3_600_000
_SMALL_BODY = 1024


class Ended(Protocol):
    """A job whose run has ended it. Times are on Redis's clock."""

    id: bytes
    body: bytes
    ready_at: int
    """In milliseconds."""
    started_at: float
    seconds: float | None


class Times(NamedTuple):
    """In milliseconds. All are 0 for a job that never started."""

    ready_at: float = 0
    started_at: float = 0
    ended_at: float = 0


def bounds(age: float, size: int) -> Request:
    """One store's share of the settings, as history/lua/segments.lua takes it."""
    segment = min(_LARGEST_SEGMENT, size // _FEWEST_SEGMENTS)
    return {"age": milliseconds(age), "size": size, "segment": segment, "tidy_at": 0}


def next_tidying(bounds: Request, now: int) -> int:
    return now + int(bounds["age"] // 48 or _TIDY_EVERY_WHEN_OFF)


def pack(jobs: Sequence[Ended], largest: int, store: Store) -> tuple[bytes, bytes, list[bytes]]:
    """The ids of the jobs that history keeps, joined; their batch; and the ids of those whose large
    bodies stay where they are.
    """
    kept, large = [job.body for job in jobs], []
    are_small = max(map(len, kept)) <= min(_SMALL_BODY, largest)
    bodies = b"\0".join(kept) if are_small else b""
    # The context's list of `secrets` has a secret name too.
    are_plain = are_small and not (may_have_secret_names(bodies) or NO_HISTORY_SUFFIX in bodies)
    if store.encryption_keys or not are_plain:
        jobs = [job for job in jobs if _keeps_history(job.body)]
        kept = [_harmless(job.body, largest, store) for job in jobs]
        for position, job in enumerate(jobs):
            if kept[position] is job.body and len(job.body) > LARGE:
                kept[position] = first_line(job.body)
                large.append(job.id)
        bodies = b"\0".join(kept)
    if not jobs:
        return b"", b"", []
    # Microseconds from the first start are short, and quicker to write than floats.
    origin = jobs[0].started_at
    ready = [job.ready_at for job in jobs]
    times = (
        int(origin * 1e6),
        ready[:1] if ready.count(ready[0]) == len(ready) else ready,
        [int((job.started_at - origin) * 1e6) for job in jobs],
        [int((job.seconds or 0) * 1e6) for job in jobs],
    )
    return b"".join([job.id for job in jobs]), b"%s\0%s" % (to_json(times), bodies), large


def unpack(batch: bytes) -> tuple[list[bytes], Callable[[int], Times]]:
    """The bodies, and a function that gives the times for a position among them."""
    packed_times, *bodies = batch.split(b"\0")
    origin, ready, starts, durations = from_json(packed_times or b"[0,[],[],[]]")

    def times_at(position: int) -> Times:
        if not starts or origin + starts[position] < 1e6:
            return Times()
        ready_at = ready[position % len(ready)]
        # A worker's idea of Redis's clock lags by the time that a reply takes.
        started_at = max(ready_at, (origin + starts[position]) / 1000)
        return Times(ready_at, started_at, started_at + durations[position] / 1000)

    return bodies, times_at


class Entry(NamedTuple):
    offset: int
    at: int
    outcome: bytes
    """The first letter of `succeeded` or `cancelled`."""
    worker: bytes
    ids: bytes
    pasts: bytes
    batch: bytes


def entries_in(segment: bytes) -> Iterator[Entry]:
    offset = 0
    while offset < len(segment):
        start = segment.index(b"\n", offset) + 1
        at, outcome, worker, ids, length, pasts = segment[offset : start - 1].split(b" ", 5)
        end = start + int(length)
        yield Entry(offset, int(at), outcome, worker, ids, pasts, segment[start:end])
        offset = end


def _keeps_history(body: bytes) -> bool:
    return body.find(NO_HISTORY_SUFFIX, 0, body.find(b"\n") + 1) < 0


def _harmless(body: bytes, largest: int, store: Store) -> bytes:
    """With its secrets masked, and sealed if there is a key. If that changes nothing, `body`."""
    header = body[: body.find(b"\n")]
    if len(body) > largest:
        return header
    payload_start = body.find(b"\n", len(header) + 1) + 1
    if not body.startswith(b"{", payload_start):
        return header  # It could not be decrypted, or is corrupt.
    if may_have_secret_names(body):
        try:
            read = Body.read(body)
        except (CorruptBody, UnreadableBody):
            return header
        payload = read.masked_payload()
        if (payload, masked_by_name(read.context)) != (read.payload, read.context):
            body = b"%s\n\n%s" % (header, to_json(payload))
    try:
        return sealing.sealed_body(store, body)
    except (CorruptBody, UnreadableBody):
        return header
