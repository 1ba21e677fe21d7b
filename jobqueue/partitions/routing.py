"""Which partition a dispatch goes to.

An envelope's `partition`, modulo their number, decides; a workflow goes whole where its members
belong, or else home. The other jobs share no state. They go to each partition in turn, passing
over any that is down, or, under a receipt, always to the one that the receipt's name picks.
"""

from __future__ import annotations

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING
from zlib import crc32

from jobqueue.engine.connection.link import NotSent
from jobqueue.engine.store import Store
from jobqueue.model.envelope import HOME, Envelope
from jobqueue.model.errors import ConfigError
from jobqueue.partitions import changed_keys, fanout, receipts
from jobqueue.partitions.layout import Layout
from jobqueue.partitions.namespace import Namespace, Partition, Repartitioned
from jobqueue.partitions.receipts import Stored

if TYPE_CHECKING:
    from jobqueue.engine.transitions.dispatching import Part, Receipt

Duplicates = dict[str, str]
Send = Callable[[Store, list[Envelope], "Receipt | None"], Duplicates]

_turns = itertools.count(random.randrange(2**16))


def deliver(
    namespace: Namespace,
    envelopes: Sequence[Envelope],
    send: Send,
    receipt: Receipt | None = None,
    part: Part | None = None,
) -> Duplicates:
    """Calls `send` with each partition's share. Only a share is stored all or none."""
    duplicates: Duplicates = {}
    has_changed = False
    while True:
        partitions = namespace.routes()
        layout = partitions[0].routed_by
        if layout.planned and _defeats_plan(layout, envelopes):
            namespace.cancel_plan(layout)
            continue
        if layout.partitions > 1:
            changed_keys.refuse_dispatch(namespace, envelopes)
        stored: set[str] = set()
        try:
            if receipt:
                earlier = {}
                if has_changed or receipts.may_predate(layout, receipt.written_at):
                    earlier = receipts.find(namespace, layout, receipt.name)
                return _complete(partitions, envelopes, send, receipt, part, earlier)
            for number, share in _shares(envelopes, partitions, part).items():
                if number is None:
                    duplicates |= _send_to_any(partitions, share, send)
                else:
                    duplicates |= send(partitions[number], share, None)
                stored.update(envelope.id for envelope in share)
            return duplicates
        except Repartitioned:
            # Under a receipt it starts over, and the receipts tell what has been stored.
            envelopes = [envelope for envelope in envelopes if envelope.id not in stored]
            has_changed = True


def _complete(
    partitions: Sequence[Partition],
    envelopes: Sequence[Envelope],
    send: Send,
    receipt: Receipt,
    part: Part | None,
    earlier: dict[int, Stored],
) -> Duplicates:
    """Stores what the `earlier` receipts do not cover."""
    namespace, layout = partitions[0].whole, partitions[0].routed_by
    duplicates: Duplicates = {}

    def send_to(number: int, share: list[Envelope], receipt: Receipt) -> None:
        partition = namespace.partition(number, layout)
        if number in namespace.missing:
            partition = partition.hurried  # An outbox has other rows to get on with.
        duplicates.update(send(partition, share, receipt))
        namespace.add_hint(receipt.name, number)

    if part and _is_upload(part):
        if earlier:  # Its parts must follow the first, so they go by the number of that time.
            count = next(iter(earlier.values())).counts[0]
            partitions = [namespace.partition(number, layout) for number in range(count)]
        number = _partition_of_upload(envelopes, partitions, receipt, part)
        send_to(number, list(envelopes), receipt._replace(stored=Stored((len(partitions),), {})))
        return duplicates

    for number, stored in earlier.items():
        # A repeat, which cannot store anything. It makes sure that the replicas have the shares.
        send_to(number, [], receipt._replace(stored=stored, not_after=0))
    covered = {(number, count) for number, stored in earlier.items() for count in stored.counts}
    shares: dict[int, list[Envelope]] = defaultdict(list)
    for unit in _jobs_and_workflows(envelopes):
        place = _place_of(unit)
        if place is None:
            place = crc32(receipt.name.encode())
        if not any(place % count == number for number, count in covered):
            shares[place % len(partitions)] += unit
    for number, share in shares.items():
        before = earlier.get(number, receipts.NOTHING)
        after = before._replace(counts=(*before.counts, len(partitions)))
        send_to(number, share, receipt._replace(stored=after))
    return duplicates


def partition_count(store: Store) -> int:
    """As far as this process knows, without asking Redis."""
    return store.layout.partitions if isinstance(store, Namespace) else 1


def by_partition(store: Store, jobs: Sequence[Envelope]) -> list[Envelope]:
    """The jobs of each partition together and in their order, and then those that go anywhere."""
    count = partition_count(store)

    def place(job: Envelope) -> int:
        number: int | None = job.options.get("partition")
        return count if number is None else number % count

    return sorted(jobs, key=place)


def tied_to_guards(workflow: Sequence[Envelope]) -> Sequence[Envelope]:
    """A workflow whose first job says where the guards of its later members are.

    The first call of an upload then goes there, and `jobqueue partitions` sees that it must stay.
    """
    number = _required_partition(workflow)
    if number is None or number == HOME:
        return workflow
    index, first = next(pair for pair in enumerate(workflow) if "kind" not in pair[1].options)
    state = first.options.get("state", {}) | {"partition": number}
    tied = first._replace(options=first.options | {"partition": number, "state": state})
    return [*workflow[:index], tied, *workflow[index + 1 :]]


def partitions_with(store: Store, names: Sequence[str]) -> Sequence[Store]:
    """The partitions that may have the receipts of these names."""
    if not isinstance(store, Namespace) or not store.partitions:
        return [store]
    hints = [store.hints.pop(name, set()) for name in names]
    if all(hints):
        return [store.partition(number) for number in set().union(*hints)]
    return fanout.reachable(store)


def _shares(
    envelopes: Sequence[Envelope], partitions: Sequence[Partition], part: Part | None
) -> dict[int | None, list[Envelope]]:
    """By partition number, and under None what may go anywhere."""
    if part and _is_upload(part):
        return {_partition_of_upload(envelopes, partitions, None, part): list(envelopes)}
    shares: dict[int | None, list[Envelope]] = defaultdict(list)
    for unit in _jobs_and_workflows(envelopes):
        number = _place_of(unit)
        shares[None if number is None else number % len(partitions)] += unit
    return shares


def _is_upload(part: Part) -> bool:
    """Whether its workflow takes several calls."""
    return not (part.number == 1 and part.is_last)


def _place_of(unit: Sequence[Envelope]) -> int | None:
    """The number that picks a job's or a workflow's partition, or None if any will do."""
    options = unit[0].options
    return _partition_of_workflow(unit) if "kind" in options else options.get("partition")


def _jobs_and_workflows(envelopes: Sequence[Envelope]) -> Iterator[Sequence[Envelope]]:
    """A workflow's members follow its own envelope."""
    starts = [i for i, envelope in enumerate(envelopes) if "flow" not in envelope.options]
    for start, end in itertools.pairwise([*starts, len(envelopes)]):
        yield envelopes[start:end]


def _partition_of_workflow(envelopes: Sequence[Envelope]) -> int:
    """Members cannot be forwarded, so it goes where a guard that they gain later would be."""
    if (number := _required_partition(envelopes)) is not None:
        return number
    keys = (each.options["partition"] for each in envelopes if "partition" in each.options)
    return next(keys, HOME)


def _required_partition(members: Sequence[Envelope]) -> int | None:
    """That of the first member that shares state, such as a guard, and so has no choice."""
    for member in members:
        number: int | None = member.options.get("partition")
        if number == HOME or _has_keyed_state(member):
            return number
    return None


def _has_keyed_state(envelope: Envelope) -> bool:
    return "partition" in envelope.options.get("state", ())


def _partition_of_upload(
    envelopes: Sequence[Envelope],
    partitions: Sequence[Partition],
    receipt: Receipt | None,
    part: Part,
) -> int:
    """A workflow of several calls is placed by its first, and at home if that leaves it open."""
    needed = _required_partition(envelopes)
    expected = (needed or HOME) % len(partitions)
    if part.number == 1:
        return expected
    for partition in (partitions[expected], *partitions):
        has_root = partition.call("HEXISTS", partition.keys["flows"], part.root)
        if has_root or (receipt and _has_receipt(partition, receipt)):
            if needed is not None and partition.number != expected:
                raise ConfigError(
                    "This workflow is too large to be placed by a late member's partition_by. "
                    "Put a job that has guards and partition_by among its first members."
                )
            return partition.number
    return expected


def _send_to_any(partitions: Sequence[Partition], share: list[Envelope], send: Send) -> Duplicates:
    first = next(_turns) % len(partitions)
    for partition in (*partitions[first:], *partitions[:first]):
        # Any other error may hide a job that was stored, which must not be stored twice.
        with suppress(NotSent):
            return send(partition.hurried, share, None)
    return send(partitions[first], share, None)


def _defeats_plan(layout: Layout, envelopes: Sequence[Envelope]) -> bool:
    """Whether `jobqueue partitions` would refuse its change, had it seen these jobs."""
    is_shrinking = layout.planned < layout.partitions
    return is_shrinking or any(map(_has_keyed_state, envelopes))


def _has_receipt(partition: Partition, receipt: Receipt) -> bool:
    return bool(partition.call("EXISTS", partition.keys.receipt(receipt.name)))
