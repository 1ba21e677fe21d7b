"""The producer's transition: storing envelopes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

from jobqueue.engine.bodies import LARGE, set_aside
from jobqueue.engine.connection.errors import Full
from jobqueue.engine.connection.link import Rejected
from jobqueue.engine.store import Request, Store, milliseconds
from jobqueue.model.envelope import HOME, Envelope
from jobqueue.model.errors import JobQueueError, WrongState
from jobqueue.model.on_demand import asyncio
from jobqueue.partitions import routing
from jobqueue.partitions.namespace import Namespace, Repartitioned
from jobqueue.partitions.receipts import Stored

CHUNK_JOBS = 500
CHUNK_BYTES = 1024 * 1024

_RECEIPT_LASTS = 10 * 365 * 24 * 3600
"""In effect until `forget_receipts`, since a row may stay in an outbox for any length of time.
It needs an expiry all the same: of a removed partition's keys, only those with one are kept."""
_FORGOTTEN_RECEIPT_LASTS = 120


class Receipt(NamedTuple):
    """Makes a call take effect once, whoever sends it and however much later."""

    name: str
    not_after: float | None = None
    """The time on Redis's clock after which the call raises `TooLate`, unless it is a repeat."""
    written_at: float = 0.0
    """When the envelopes were first saved, which is the same for all their senders."""
    stored: Stored = Stored((1,), {})
    """What the partition's receipt is to say, but for this call's duplicates. Routing sets it."""


class TooLate(JobQueueError):
    """A call came after its receipt's `not_after`, and had no effect."""


class Part(NamedTuple):
    """Which piece of a large workflow a call carries. Nothing runs until the last has come."""

    root: str
    number: int
    """From 1."""
    is_last: bool


def other_class(duplicates: dict[str, str], id: str) -> str | None:
    """The class of the job that stands for this duplicate, if it only has the same `once` name."""
    return duplicates.get(f"class of {id}")


def chunks(envelopes: Iterable[Envelope], partitions: int = 1) -> Iterator[list[Envelope]]:
    """Splits the envelopes into what one call should carry.

    Jobs with `partition_by` scatter, so their chunk has enough for a call to each of `partitions`.
    """
    chunk: list[Envelope] = []
    size, most = 0, CHUNK_JOBS
    for envelope in envelopes:
        if not chunk:
            scatters = envelope.options.get("partition", HOME) != HOME
            most = CHUNK_JOBS * partitions if scatters else CHUNK_JOBS
        chunk.append(envelope)
        size += len(envelope.body)
        if len(chunk) >= most or size >= CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def parts(root: str, envelopes: Iterable[Envelope]) -> Iterator[tuple[list[Envelope], Part]]:
    """Splits a workflow into chunks, and says which part each is."""
    for number, (chunk, following) in enumerate(pairwise(chain(chunks(envelopes), [[]])), 1):
        yield chunk, Part(root, number, is_last=not following)


def dispatch(
    store: Store,
    envelopes: Sequence[Envelope],
    *,
    receipt: Receipt | None = None,
    part: Part | None = None,
) -> dict[str, str]:
    """Stores jobs and workflows. Maps each duplicate to the job that stands for it.

    Those of one partition are stored all or none.
    """
    if not store.needs_routing:
        try:
            return store_in(store, envelopes, receipt, part)
        except Repartitioned:
            pass  # The namespace has gained partitions, and nothing was stored.
    assert isinstance(store, Namespace)
    send = partial(store_in, part=part)
    return routing.deliver(store, envelopes, send, receipt, part)


def dispatch_in_calls(store: Store, jobs: Sequence[Envelope]) -> dict[str, str]:
    """`dispatch` for jobs that need not be stored together. Those of one partition share calls."""
    if len(jobs) <= CHUNK_JOBS:
        return dispatch(store, jobs)
    duplicates: dict[str, str] = {}
    for chunk in chunks(routing.by_partition(store, jobs)):
        duplicates |= dispatch(store, chunk)
    return duplicates


def store_in(
    store: Store,
    envelopes: Sequence[Envelope],
    receipt: Receipt | None = None,
    part: Part | None = None,
) -> dict[str, str]:
    """One call to one partition."""
    request, bodies = _request_for(store, envelopes)
    if part:
        request["upload"] = {"root": part.root, "part": part.number, "is_last": part.is_last}
    if receipt:
        counts, earlier_duplicates = receipt.stored
        # A workflow goes whole, so it never has both a later part and a later share.
        call = max(part.number if part else 1, len(counts))
        request |= {"sender": receipt.name, "call": call, "remember": _RECEIPT_LASTS}
        if counts != (1,):
            request["keep"] = {**earlier_duplicates, "partitions": counts}
        if receipt.not_after is not None:
            request["not_after"] = milliseconds(receipt.not_after)
    try:
        reply: dict[str, str] = store.once("dispatch", request, bodies) or {}
    except Rejected as rejection:
        if rejection.code == "GONE":
            raise WrongState(f"Nothing was queued: {rejection}.") from None
        if rejection.code == "LATE":
            raise TooLate("Redis got the call after its deadline.") from None
        raise
    if not receipt:
        return reply
    stored = Stored.from_reply(reply)
    if receipt.stored.counts[-1] not in stored.counts:
        # Redis took it for a repeat, but the earlier sender had split the jobs in another way.
        raise Repartitioned
    return stored.duplicates


async def adispatch(store: Store, envelopes: Sequence[Envelope]) -> dict[str, str]:
    """`dispatch` for an event loop, which in the usual case needs no thread."""
    if not store.needs_routing:
        request, bodies = _request_for(store, envelopes)
        # A rejected call has stored nothing, and `dispatch` knows what each rejection means.
        with suppress(Rejected, Full):
            return await store.aonce("dispatch", request, bodies) or {}
    return await asyncio.to_thread(dispatch, store, envelopes)


def send_once(store: Store, envelopes: Sequence[Envelope], receipt: Receipt) -> dict[str, str]:
    """Stores a chunk of jobs, or one workflow of any size, under a receipt."""
    if "kind" not in envelopes[0].options:
        return dispatch(store, envelopes, receipt=receipt)
    for chunk, part in parts(envelopes[0].id, routing.tied_to_guards(envelopes)):
        if duplicates := dispatch(store, chunk, receipt=receipt, part=part):
            return duplicates
    return {}


def open_former_keys(store: Store, groups: list[Request]) -> None:
    """The script looks these up, and never stores them. One that stays sealed matches no job."""
    if not store.cipher:
        return
    for group in groups:
        if "former_keys" in group:
            group["former_keys"] = list(map(store.cipher.show, group["former_keys"]))


def forget_receipts(store: Store, names: Sequence[str]) -> None:
    """They last a little longer still, for a sender whose `not_after` has yet to pass."""
    for partition in routing.partitions_with(store, names):
        partition.run("forget_receipts", {"senders": names, "remember": _FORGOTTEN_RECEIPT_LASTS})


def _request_for(store: Store, envelopes: Sequence[Envelope]) -> tuple[Request, list[bytes]]:
    """A request's `queues` and `groups`, and the bodies, as lua/core/placing.lua takes them.

    Envelopes in a row that differ only in id and body make one group.
    """
    request: Request = {}
    groups: list[Request] = []
    bodies: list[bytes] = []
    ids: list[str] = []
    last_queue, last_options = None, None
    for id, queue, body, options in envelopes:
        if options and "partition" in options:
            # Scripts have no use for it, and it would put each job in a group of its own.
            options = {name: value for name, value in options.items() if name != "partition"}
        if (
            queue != last_queue
            or options != last_options
            or len(ids) == CHUNK_JOBS
            or "once" in options
        ):
            ids, last_queue, last_options = [], queue, options
            groups.append({"queue": queue, "ids": ids, **options})
        ids.append(id)
        bodies.append(body if len(body) <= LARGE else set_aside(id, body, request))
    open_former_keys(store, groups)
    request["queues"] = list({group["queue"] for group in groups} - {""})
    request["groups"] = groups
    return request, bodies
