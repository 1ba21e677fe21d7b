"""Which partition a dispatch goes to.

A job or a workflow goes to the partition that its id names, which was picked when the id was made.
So every sender of an outbox's row splits it in the same way, however the number has changed since.

There are two exceptions: its key has moved since the id was made, or its name is checked elsewhere.
It then gets a pointer, and is sent before the others. So a partition that has the receipt of a row
has nothing of that row left to send on.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from zlib import crc32

from jobqueue.engine.connection.link import NotSent
from jobqueue.engine.transitions import dispatching
from jobqueue.engine.transitions.dispatching import Delivery, Receipt, TooLate, chunks
from jobqueue.model.envelope import HOME, Envelope
from jobqueue.model.errors import ConfigError, JobQueueError, Unavailable
from jobqueue.partitions import changed_keys, pointers
from jobqueue.partitions.addresses import address_of, new_id_in
from jobqueue.partitions.partition import Home, Partition, Repartitioned

_MOST_RECEIPTS = 10_000

Unit = Sequence[Envelope]
"""A job, a workflow, or a part of a large workflow."""


def deliver(namespace: Home, envelopes: Sequence[Envelope], delivery: Delivery) -> dict[str, str]:
    """Only one partition's share is stored all or none."""
    router = _Router(namespace, envelopes, delivery)
    while True:
        try:
            router.send()
        except Repartitioned:
            continue  # What has been stored is left out this time.
        except Unavailable:
            namespace.turns.pass_on()
            raise
        namespace.turns.note_call()
        return router.duplicates


class _Router:
    def __init__(self, namespace: Home, envelopes: Sequence[Envelope], delivery: Delivery) -> None:
        self.duplicates: dict[str, str] = {}
        self._namespace, self._delivery = namespace, delivery
        self._receipt, self._part = delivery.receipt, delivery.part
        self._unsent = dict(enumerate(self._units(envelopes)))

    def send(self) -> None:
        self._partitions = self._namespace.routes()
        self._layout = self._partitions[0].routed_by
        self._check([envelope for unit in self._unsent.values() for envelope in unit])
        shares: dict[int, list[int]] = defaultdict(list)
        covered = self._inherited_shares()
        for index, unit in list(self._unsent.items()):
            if any(self._inherited_place(unit) % count == number for number, count in covered):
                continue
            unit = self._unsent[index] = self._readdressed(unit)
            origin = self._origin(unit)
            target = self._target(unit, origin)
            if target == origin:
                shares[origin].append(index)
            else:
                self._send_apart(index, target)
        for number, indexes in shares.items():
            self._send_share(number, indexes)

    def _units(self, envelopes: Sequence[Envelope]) -> Iterator[Unit]:
        if self._part:
            yield envelopes
            return
        # A workflow's members follow its own envelope.
        starts = [i for i, envelope in enumerate(envelopes) if "flow" not in envelope.options]
        for start, end in pairwise([*starts, len(envelopes)]):
            yield envelopes[start:end]

    def _check(self, envelopes: list[Envelope]) -> None:
        if self._layout.partitions > 1:
            changed_keys.refuse_dispatch(self._namespace, envelopes)
        if self._layout.planned:
            places = (each.options.get("state", {}).get("partition", HOME) for each in envelopes)
            if any(map(self._layout.plans_to_move, places)):
                self._namespace.cancel_plan(self._layout)
                raise Repartitioned

    def _whole(self, unit: Unit) -> Unit:
        """What is known of the job or the workflow, from its own envelope on."""
        return self._part.known if self._part else unit

    def _readdressed(self, unit: Unit) -> Unit:
        """A job whose id nobody has seen gets a new one, if that spares it a pointer."""
        job = unit[0]
        if not (self._delivery.ids_are_unseen and self._layout.version and _is_job(unit)):
            return unit
        number, place = address_of(job.id), job.options.get("partition")
        if number is not None and place is None:
            return unit
        if place is not None and place % self._layout.partitions == number:
            return unit
        return [self._renamed(job, self._namespace.new_id(job.options))]

    def _renamed(self, job: Envelope, id: str) -> Envelope:
        self._namespace.new_ids[job.id] = id
        return job._replace(id=id)

    def _origin(self, unit: Unit) -> int:
        """The partition that the id names."""
        number = address_of(self._whole(unit)[0].id)
        if number is None:
            inherited = self._layout.inherited
            return self._inherited_place(unit) % inherited if inherited else HOME
        if number >= self._layout.partitions:
            self._namespace.connect()
            if number >= self._namespace.layout.partitions:
                return HOME  # Redis has lost the layout, and look-ups go there too.
            raise Repartitioned
        return number

    def _target(self, unit: Unit, origin: int) -> int:
        whole = self._whole(unit)
        place, root = _required_place(whole), whole[0]
        is_later_part = self._part is not None and self._part.number > 1
        target = origin if place is None or is_later_part else place % self._layout.partitions
        if not is_later_part and (once := root.options.get("once")):
            target = pointers.choose_for_name(
                self._partitions[HOME].fail_fast, once["name"], target
            )
        # An earlier sender, or an earlier part, may have left a pointer.
        has_moved = self._receipt and place is not None and self._layout.has_moved(place, origin)
        if target != origin or has_moved or is_later_part:
            ids = list(dict.fromkeys((root.id, *(envelope.id for envelope in unit))))
            receipt = self._receipt.name if self._receipt else None
            target = pointers.choose_for_ids(self._partitions[origin], ids, target, receipt)
            if target == origin and _is_job(unit):
                self._recall_answer(unit, origin)
        if is_later_part and place is None and (late := _required_place(unit)) is not None:
            self._refuse_late_place(late, target)
        return target

    def _refuse_late_place(self, place: int, number: int) -> None:
        if place % self._layout.partitions != number:
            raise ConfigError(
                "This workflow is too large to be placed by a late member's partition_by. "
                "Put a job that has guards and partition_by among its first members."
            )

    def _recall_answer(self, unit: Unit, origin: int) -> None:
        """An earlier sender may have sent the job apart, and found it to be a duplicate."""
        if not self._receipt:
            return
        if (number := pointers.read(self._partitions[origin], "ids", unit[0].id)) is not None:
            # A call that is past its deadline stores nothing, but gets its receipt's answer.
            receipt = _receipt_of(unit[0], self._receipt)._replace(not_after=0)
            with suppress(TooLate):
                self._store(self._partition(number), unit, self._delivery._replace(receipt=receipt))

    def _send_apart(self, index: int, number: int) -> None:
        unit, delivery = self._unsent[index], self._delivery
        if self._receipt and _is_job(unit):
            delivery = delivery._replace(receipt=_receipt_of(unit[0], self._receipt))
        self._store(self._partition(number), unit, delivery)
        del self._unsent[index]

    def _send_share(self, number: int, indexes: list[int]) -> None:
        """A call that need not be whole is split, as it may have enough for every partition."""
        share = [envelope for index in indexes for envelope in self._unsent[index]]
        for chunk in chunks(share) if self._delivery.may_split else [share]:
            count = len(chunk) if self._delivery.may_split else len(indexes)
            sent, indexes = indexes[:count], indexes[count:]
            if self._receipt or not all(map(_may_go_anywhere, chunk)):
                self._store(self._partition(number), chunk, self._delivery)
            else:
                self._send_to_any(number, sent)
            for index in sent:
                del self._unsent[index]

    def _send_to_any(self, first: int, indexes: list[int]) -> None:
        """Passes over a partition that is down, which takes new ids."""
        count = self._layout.partitions
        for step in range(count + 1):
            partition = self._partitions[(first + step) % count]
            for index in indexes if step else ():
                job = self._renamed(self._unsent[index][0], new_id_in(partition.number))
                self._unsent[index] = [job]
            jobs = [self._unsent[index][0] for index in indexes]
            if step == count:
                self._store(partition, jobs, self._delivery)  # All are down, so it waits.
                return
            # Any other error may hide a job that was stored, which must not be stored twice.
            with suppress(NotSent):
                self._store(partition.fail_fast, jobs, self._delivery)
                return
            self._namespace.turns.pass_on()

    def _store(self, partition: Partition, envelopes: Unit, delivery: Delivery) -> None:
        self.duplicates |= dispatching.store_in(partition, envelopes, delivery)
        if self.duplicates.pop("first encrypted", None):
            self._spread_encryption(partition)
        if self._receipt and delivery.receipt:
            receipts = self._namespace.receipts
            if len(receipts) >= _MOST_RECEIPTS:
                receipts.clear()
            receipts.setdefault(self._receipt.name, set()).add(
                (partition.number, delivery.receipt.name)
            )

    def _spread_encryption(self, first: Partition) -> None:
        """A partition that is missed here starts with its own first encrypted job."""
        for partition in self._partitions:
            with suppress(JobQueueError):  # The jobs are stored, so their dispatch must not fail.
                partition.fail_fast.copy_encrypted_since(first)

    def _partition(self, number: int) -> Partition:
        partition = self._namespace.partition(number, self._layout)
        # An outbox has other rows to get on with.
        return (
            partition.fail_fast
            if self._receipt and number in self._namespace.missing
            else partition
        )

    def _inherited_place(self, unit: Unit) -> int:
        """The number by which format 1 placed it. That is all that places an id of its time."""
        whole = self._whole(unit)
        if (place := _required_place(whole)) is not None:
            return place
        if _is_job(unit):
            return crc32(self._receipt.name.encode()) if self._receipt else HOME
        is_large = self._part is not None and not (self._part.number == 1 and self._part.is_last)
        keys = (each.options["partition"] for each in whole if "partition" in each.options)
        return HOME if is_large else next(keys, HOME)

    def _inherited_shares(self) -> list[tuple[int, ...]]:
        """What format 1 stored under a former number: each is a partition and that number."""
        if not (self._receipt and self._layout.inherited):
            return []
        if any(address_of(self._whole(unit)[0].id) is not None for unit in self._unsent.values()):
            return []
        home = self._partition(HOME)
        shares = home.call("SMEMBERS", home.keys[f"inherited:{self._receipt.name}"])
        return [tuple(map(int, share.split(b"/"))) for share in shares]


def _receipt_of(job: Envelope, row: Receipt) -> Receipt:
    """Which of a row's jobs go apart depends on the number, so each has its own receipt."""
    return row._replace(name=f"{row.name}:{job.id}")


def _is_job(unit: Unit) -> bool:
    return unit[0].options.keys().isdisjoint(("kind", "flow"))


def _may_go_anywhere(envelope: Envelope) -> bool:
    return envelope.options.keys().isdisjoint(("kind", "flow", "partition", "once"))


def _required_place(unit: Unit) -> int | None:
    """A job's key, or that of a workflow's first member that shares state, such as a guard."""
    for envelope in unit:
        place: int | None = envelope.options.get("partition")
        if _is_job(unit) or place == HOME or "partition" in envelope.options.get("state", ()):
            return place
    return None


def tied(first_part: Sequence[Envelope], known: Unit) -> Unit:
    """With its first job saying where later members' guards are, which a growth must not move."""
    jobs = [i for i, envelope in enumerate(first_part) if "kind" not in envelope.options]
    if not (jobs and (place := _required_place(known))):
        return first_part
    part = list(first_part)
    options = part[jobs[0]].options
    state = options.get("state", {}) | {"partition": place}
    part[jobs[0]] = part[jobs[0]]._replace(options=options | {"state": state})
    return part
