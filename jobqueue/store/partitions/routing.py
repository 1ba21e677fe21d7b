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

from jobqueue.model.envelope import HOME, Envelope
from jobqueue.model.errors import ConfigError
from jobqueue.store.connection.link import NotSent
from jobqueue.store.namespace import Namespace, Partition, Repartitioned
from jobqueue.store.partitions import changed_keys, fanout
from jobqueue.store.partitions.layout import Layout
from jobqueue.store.queries.reading import loads
from jobqueue.store.store import Store

if TYPE_CHECKING:
    from jobqueue.store.transitions.dispatching import Part, Receipt

Duplicates = dict[str, str]
Send = Callable[[Store, list[Envelope], "Receipt | None"], Duplicates]

_CLOCKS_MAY_DIFFER = 600
"""Seconds between Redis's clock and the one that has stamped a receipt's `written_at`."""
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
    while True:
        partitions = namespace.routes()
        layout = partitions[0].routed_by
        if layout.planned and _defeats_plan(layout, envelopes):
            namespace.cancel_plan(layout)
            continue
        if layout.partitions > 1:
            changed_keys.refuse_dispatch(namespace, envelopes)
        if receipt:
            # A repeat must go where the first sending went, to meet its receipts.
            count = _count_at_first_sending(namespace, layout, receipt) or layout.partitions
            if count != layout.partitions:
                partitions = [namespace.partition(number, layout) for number in range(count)]
            receipt = receipt._replace(partitions=count)
        stored: set[str] = set()
        try:
            for number, share in _shares(envelopes, partitions, receipt, part).items():
                if number is None:
                    duplicates |= _send_to_any(partitions, share, send)
                else:
                    partition = partitions[number]
                    if receipt and number in namespace.missing:
                        partition = partition.hurried  # An outbox has other rows to get on with.
                    duplicates |= send(partition, share, receipt)
                    if receipt:
                        namespace.add_hint(receipt.name, number)
                stored.update(envelope.id for envelope in share)
            return duplicates
        except Repartitioned:
            # Under a receipt it is safe to start over, and only that keeps each share whole.
            if not receipt:
                envelopes = [envelope for envelope in envelopes if envelope.id not in stored]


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


def partitions_with(store: Store, receipts: Sequence[str]) -> Sequence[Store]:
    """The partitions that may have these receipts."""
    if not isinstance(store, Namespace) or not store.partitions:
        return [store]
    hints = [store.hints.pop(name, set()) for name in receipts]
    if all(hints):
        return [store.partition(number) for number in set().union(*hints)]
    return fanout.reachable(store)


def _shares(
    envelopes: Sequence[Envelope],
    partitions: Sequence[Partition],
    receipt: Receipt | None,
    part: Part | None,
) -> dict[int | None, list[Envelope]]:
    """By partition number, and under None what may go anywhere."""
    if part and not (part.number == 1 and part.is_last):
        return {_partition_of_upload(envelopes, partitions, receipt, part): list(envelopes)}
    for_plain_jobs = crc32(receipt.name.encode()) if receipt else None
    shares: dict[int | None, list[Envelope]] = defaultdict(list)
    for unit in _jobs_and_workflows(envelopes):
        number: int | None
        if "kind" in unit[0].options:
            number = _partition_of_workflow(unit)
        else:
            number = unit[0].options.get("partition", for_plain_jobs)
        shares[None if number is None else number % len(partitions)] += unit
    return shares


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


def _count_at_first_sending(namespace: Namespace, layout: Layout, receipt: Receipt) -> int | None:
    """Over how many partitions an earlier call spread the envelopes, if that may have changed."""
    if receipt.written_at > layout.changed_at + _CLOCKS_MAY_DIFFER:
        return None
    if layout.former == layout.partitions:
        return None
    for partition in map(namespace.partition, range(layout.former)):
        partition.catch_up()  # From now on it refuses a sender that goes by the former number.
        if stored := partition.call("GET", partition.keys.receipt(receipt.name)):
            _call, _, reply = stored.partition(b" ")
            return int(loads(reply).get("partitions", 1))
    return None


def _has_receipt(partition: Partition, receipt: Receipt) -> bool:
    return bool(partition.call("EXISTS", partition.keys.receipt(receipt.name)))
