"""The producer's transition: storing envelopes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import NamedTuple

from jobqueue.engine import keyless, sealing
from jobqueue.engine.bodies import LARGE, set_aside
from jobqueue.engine.cipher import cipher_of
from jobqueue.engine.connection.errors import Full
from jobqueue.engine.connection.link import Rejected
from jobqueue.engine.store import Request, Store, milliseconds
from jobqueue.model.body import key_id_in
from jobqueue.model.envelope import PLACE, Envelope
from jobqueue.model.errors import JobQueueError, WrongState
from jobqueue.model.on_demand import asyncio

CHUNK_JOBS = 500
CHUNK_BYTES = 1024 * 1024

_RECEIPT_LASTS = 31 * 24 * 3600
"""A day longer than an outbox's row may be sent; see outbox/delivery.py."""
_FORGOTTEN_RECEIPT_LASTS = 120


class Receipt(NamedTuple):
    """Makes a call take effect once, whoever sends it."""

    name: str
    not_after: float | None = None
    """The time on Redis's clock after which the call raises `TooLate`, unless it is a repeat."""


class TooLate(JobQueueError):
    """A call came after its receipt's `not_after`, and had no effect."""


class Part(NamedTuple):
    """Which piece of a large workflow a call carries. Nothing runs until the last has come."""

    root: str
    number: int
    """From 1."""
    is_last: bool
    known: Sequence[Envelope]
    """The first part, or the whole workflow if that is at hand. It decides where all parts go."""


class Delivery(NamedTuple):
    """How envelopes are to be stored."""

    receipt: Receipt | None = None
    part: Part | None = None
    may_split: bool = False
    """They are jobs that need not be stored together."""
    ids_are_unseen: bool = False
    """Nobody has been told their ids, so they may get others. See `Store.new_ids`."""


AS_THEY_ARE = Delivery()


class SplitStore(Store):
    """A store that may stand for several, and picks the one for each envelope."""

    needs_routing = False
    """False while it is known to stand only for itself."""

    def deliver(self, envelopes: Sequence[Envelope], delivery: Delivery) -> dict[str, str]:
        raise NotImplementedError

    def take_receipts(self, names: Sequence[str]) -> Iterable[tuple[Store, Sequence[str]]]:
        """The stores that have receipts of calls under these names, each with their names there."""
        raise NotImplementedError


def other_class(duplicates: dict[str, str], id: str) -> str | None:
    """The class of the job that stands for this duplicate, if it only has the same `once` name."""
    return duplicates.get(f"class of {id}")


def chunks(envelopes: Iterable[Envelope], calls: int = 1) -> Iterator[list[Envelope]]:
    """Splits the envelopes into what one call should carry, or that many `calls`."""
    chunk: list[Envelope] = []
    size, most = 0, CHUNK_JOBS * calls
    for envelope in envelopes:
        chunk.append(envelope)
        size += len(envelope.body)
        if len(chunk) >= most or size >= CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def parts(workflow: Iterable[Envelope]) -> Iterator[tuple[list[Envelope], Part]]:
    """Splits a workflow into chunks, and says which part each is."""
    known = workflow if isinstance(workflow, Sequence) else None
    for number, (chunk, following) in enumerate(pairwise(chain(chunks(workflow), [[]])), 1):
        known = known or chunk
        yield chunk, Part(known[0].id, number, not following, known)


def dispatch(
    store: Store, envelopes: Sequence[Envelope], delivery: Delivery = AS_THEY_ARE
) -> dict[str, str]:
    """Stores jobs and workflows. Maps each duplicate to the job that stands for it.

    Those of one store are stored all or none.
    """
    if isinstance(store, SplitStore):
        return store.deliver(envelopes, delivery)
    return store_in(store, envelopes, delivery)


def store_in(
    store: Store,
    envelopes: Sequence[Envelope],
    delivery: Delivery = AS_THEY_ARE,
    script: str = "dispatch",
    **more: object,
) -> dict[str, str]:
    """One call to one store. Another `script` takes the same request, with `more`."""
    request, bodies = _request_for(store, envelopes)
    request.update(more)
    if part := delivery.part:
        request["upload"] = {"root": part.root, "part": part.number, "is_last": part.is_last}
    if receipt := delivery.receipt:
        call = part.number if part else 1
        request |= {"sender": receipt.name, "call": call, "remember": _RECEIPT_LASTS}
        if receipt.not_after is not None:
            request["not_after"] = milliseconds(receipt.not_after)
    try:
        reply: dict[str, str] = store.once(script, request, bodies) or {}
    except Rejected as rejection:
        if rejection.code == "GONE":
            raise WrongState(f"Nothing was queued: {rejection}.") from None
        if rejection.code == "CLEAR":
            raise keyless.refusal(store) from None
        if rejection.code == "LATE":
            raise TooLate("Redis got the call after its deadline.") from None
        raise
    if reply:
        keyless.log_if_in_the_clear(store, reply)
    return reply


async def adispatch(
    store: Store, envelopes: Sequence[Envelope], delivery: Delivery
) -> dict[str, str]:
    """`dispatch` for an event loop, which in the usual case needs no thread."""
    if not (isinstance(store, SplitStore) and store.needs_routing):
        request, bodies = _request_for(store, envelopes)
        # A rejected call has stored nothing, and `dispatch` knows what each rejection means.
        with suppress(Rejected, Full):
            reply: dict[str, str] = await store.aonce("dispatch", request, bodies) or {}
            keyless.log_if_in_the_clear(store, reply)
            return reply
    return await asyncio.to_thread(dispatch, store, envelopes, delivery)


def send_once(store: Store, envelopes: Sequence[Envelope], receipt: Receipt) -> dict[str, str]:
    """Stores a chunk of jobs, or one workflow of any size, under a receipt."""
    if "kind" not in envelopes[0].options:
        return dispatch(store, envelopes, Delivery(receipt))
    for chunk, part in parts(envelopes):
        if duplicates := dispatch(store, chunk, Delivery(receipt, part)):
            return duplicates
    return {}


def forget_receipts(store: Store, names: Sequence[str]) -> None:
    """They last a little longer still, for a sender whose `not_after` has yet to pass."""
    found = store.take_receipts(names) if isinstance(store, SplitStore) else [(store, names)]
    request = {"action": "receipts", "keep": milliseconds(_FORGOTTEN_RECEIPT_LASTS)}
    for each, own in found:
        each.run("expiring", {**request, "senders": own})


def _request_for(store: Store, envelopes: Sequence[Envelope]) -> tuple[Request, list[bytes]]:
    """A request's `queues` and `groups`, and the bodies, as lua/core/placing.lua takes them.

    Envelopes in a row that differ only in id and body make one group.
    """
    request: Request = {}
    if store.encryption_keys:
        # An outbox row or a schedule may be from a process that had no key.
        envelopes = [sealing.sealed(store, envelope) for envelope in envelopes]
    groups: list[Request] = []
    bodies: list[bytes] = []
    ids: list[str] = []
    queues: list[str] = []
    last_queue, last_options = None, None
    for id, queue, body, options in envelopes:
        if options and PLACE in options:
            # Scripts have no use for it, and it would put each job in a group of its own.
            options = {name: value for name, value in options.items() if name != PLACE}
        if (
            queue != last_queue
            or options != last_options
            or len(ids) == CHUNK_JOBS
            or "once" in options
        ):
            ids, last_queue, last_options = [], queue, options
            groups.append({"queue": queue, "ids": ids, **options})
            if queue and queue not in queues:
                queues.append(queue)
        ids.append(id)
        bodies.append(body if len(body) <= LARGE else set_aside(id, body, request))
    if store.encryption_keys:
        _open_former_keys(store, groups)
    # A body that ends as JSON does is in the clear.
    if store.encryption_keys or (bodies and bodies[-1][-1:] != b"}" and _are_sealed(envelopes)):
        request["encrypted"] = True
    request["queues"], request["groups"] = queues, groups
    return request, bodies


def _open_former_keys(store: Store, groups: list[Request]) -> None:
    """The script looks these up, and never stores them. One that stays sealed matches no job."""
    for group in groups:
        if "former_keys" in group:
            group["former_keys"] = list(map(cipher_of(store).show, group["former_keys"]))


def _are_sealed(envelopes: Sequence[Envelope]) -> bool:
    """A process with no key can pass on those of an outbox row or a schedule."""
    are_sealed = False
    for envelope in envelopes:
        if envelope.body and not (are_sealed := bool(key_id_in(envelope.body))):
            break
    return are_sealed
