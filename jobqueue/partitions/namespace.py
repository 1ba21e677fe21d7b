"""A whole namespace: a store that stands for all its partitions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from jobqueue.engine.store import Store
from jobqueue.engine.transitions import dispatching
from jobqueue.engine.transitions.dispatching import Delivery, SplitStore
from jobqueue.model.envelope import HOME, Envelope
from jobqueue.model.names import id_from, new_id
from jobqueue.partitions import moving, pointers, routing
from jobqueue.partitions.addresses import address_of, addressed, new_id_in
from jobqueue.partitions.partition import Home, Partition, Repartitioned


class Namespace(Home, SplitStore):
    """What producers, workers and operators open.

    Used as a plain `Store` it is the home partition, so whatever does not fan out lives there.
    """

    def new_id(self, options: Mapping[str, Any]) -> str:
        if not self.partitions:
            return new_id()
        count, place = self.layout.partitions, options.get("partition")
        return new_id_in(self.turns.next(count, self.missing) if place is None else place % count)

    def same_id(self, digest: bytes, options: Mapping[str, Any]) -> str:
        """A job that may go anywhere passes over the partitions that are down."""
        if not self.partitions:
            return id_from(digest)
        if (place := options.get("partition")) is None:
            up = self.every()
            place = up[digest[-1] % len(up)].number
        return addressed(id_from(digest), place % self.layout.partitions)

    def deliver(self, envelopes: Sequence[Envelope], delivery: Delivery) -> dict[str, str]:
        if delivery.part and delivery.part.number == 1:
            envelopes = routing.tied(envelopes, delivery.part.known)
        if delivery.receipt and not self.needs_routing:
            # Redis answers a repeat whatever its layout, though the row may have other shares.
            has_address = any(address_of(envelope.id) is not None for envelope in envelopes)
            if has_address or not self._has_checked_format:
                self.connect()
        if not self.needs_routing:
            try:
                return dispatching.store_in(self, envelopes, delivery)
            except Repartitioned:
                pass  # The namespace has gained partitions, and nothing was stored.
        return routing.deliver(self, envelopes, delivery)

    def take_receipts(self, names: Sequence[str]) -> Iterable[tuple[Store, Sequence[str]]]:
        known = [self.receipts.pop(name, None) for name in names]
        if not all(known):
            return [(each, names) for each in (self.every() if self.partitions else [self])]
        by_number = defaultdict(list)
        for number, name in chain.from_iterable(filter(None, known)):
            by_number[number].append(name)
        return [(self.partitions[number], own) for number, own in by_number.items()]

    def stores_of(self, id: str) -> Iterator[Store]:
        number = address_of(id)
        if (number or HOME) >= self.layout.partitions or (
            self.needs_routing and not self.partitions
        ):
            self.connect()
        if not self.partitions:
            yield self
            if self._is_stale():
                self.every()  # Unlike scripts, plain commands do not notice a new layout.
        if not self.partitions:
            return
        if number is not None and number < self.layout.partitions:
            yield from pointers.trail(self.partitions[number], id)
        elif self.layout.inherited > 1:
            yield from self._stores_of_inherited(id)
        else:
            yield from pointers.trail(self.partitions[HOME], id)

    def _stores_of_inherited(self, id: str) -> Iterator[Store]:
        """It never takes a partition that is down for one that lacks the id."""
        up = {each.number for each in self.every()}
        trails = [pointers.trail(self.partitions[n], id) for n in up if n < self.layout.inherited]
        yield from map(next, trails)
        for trail in trails:
            yield from trail
        self.require_all()

    def store_of_name(self, name: str) -> Store:
        self.connect()
        number = pointers.read(self, "names", name) if self.partitions else None
        return self.partitions[number] if number else self

    def moved_ids(self) -> Iterator[str]:
        return (id for each in self._up() for id in pointers.ids_in(each))

    def finish_moves(self, ids: Sequence[str]) -> list[str]:
        sources = self._up()
        if len(ids) == 1 and sources:
            sources = [self.partitions[each.number] for each in self.stores_of(ids[0])]
        moved = [(each, id) for each in sources for id in pointers.among(each, ids)]
        for partition, id in moved:
            moving.finish(partition, id)
        return list(dict.fromkeys(id for _, id in moved))

    def _up(self) -> list[Partition]:
        return [each for each in self.partitions if each.number not in self.missing]
