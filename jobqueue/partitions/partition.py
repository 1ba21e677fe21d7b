"""The partitions: whole stores, which agree on the namespace's layout."""

import copy
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from jobqueue.engine.connection.errors import Forbidden, Full
from jobqueue.engine.connection.link import Credentials, Link, NotSent
from jobqueue.engine.keys import Keys
from jobqueue.engine.store import FORMAT, Request, Store
from jobqueue.model import clock
from jobqueue.model.envelope import HOME
from jobqueue.model.errors import IncompatibleFormat, Unavailable
from jobqueue.partitions.addresses import POSITIONS, Turns
from jobqueue.partitions.layout import SINGLE, TRUST_FOR, Layout, parse_layout, tag_of

_PARTITIONS_ASKED = 3
"""For the layout. The first three lie far apart, and so on different nodes; see `tag_of`."""
_ROUTED_SCRIPTS = ("dispatch", "exchange", "pointers")
"""Their caller has picked the partition by a layout, and must pick again if that has changed."""
_WORKERS_SCRIPTS = ("exchange", "heartbeat")


class Repartitioned(Exception):
    """The call was routed by a layout that has changed, and had no effect. Route it again."""


class Partition(Store):
    routed_by = SINGLE
    """The layout that this object was made for."""
    whole: "Home"

    @property
    def format(self) -> str:
        return str(self.whole.layout)

    def connect(self) -> None:
        self.whole.connect()

    def run(self, name: str, request: Request, *arguments: Any, **options: Any) -> Any:
        while True:
            if self.whole.layout.planned and name in _WORKERS_SCRIPTS:
                self.whole.cancel_plan(self.whole.layout)
            layout = self.routed_by if name in _ROUTED_SCRIPTS else self.whole.layout
            stamped = request
            if layout.version:
                stamped = {**request, "format": str(layout), "address": POSITIONS[self.number]}
            try:
                return super().run(name, stamped, *arguments, **options)
            except IncompatibleFormat:
                self.catch_up()
                if name in _ROUTED_SCRIPTS:
                    raise Repartitioned from None

    def catch_up(self) -> None:
        """Of this process and this partition, gives the one that is behind the other's layout."""
        stored, confirmed = self.link.call("HMGET", self.keys["meta"], "format", "confirmed")
        format = (stored or b"%d" % FORMAT).decode(errors="replace")
        theirs, ours = parse_layout(format), self.whole.layout
        if theirs is None:
            raise self._incompatible(format)
        if theirs < ours:
            self.swap_layout(theirs, ours)
        elif theirs > ours:
            is_unconfirmed = self.number == HOME and theirs.partitions != int(confirmed or 1)
            if is_unconfirmed and not self._confirm(theirs):
                self.catch_up()
            else:
                self.whole.adopt(theirs)

    def _confirm(self, layout: Layout) -> bool:
        """Makes sure that no failover takes a new number back. False if it has changed meanwhile.

        Writing it once more waits for the replicas. `confirmed` then spares the others that.
        """
        # Whoever may not write cannot act on the number either.
        with suppress(Forbidden, Full):
            if not self.swap_layout(layout, layout):
                return False
            self.link.call("HSET", self.keys["meta"], "confirmed", layout.partitions)
        return True

    def swap_layout(self, expected: Layout, new: Layout) -> bool:
        request = {"expected": str(expected), "new": str(new)}
        return bool(super().run("swap_format", request, durable=True))

    def copy_encrypted_since(self, source: "Partition") -> None:
        """So that it refuses jobs in the clear from the same time as `source` does."""
        if since := source.call("HGET", source.keys["meta"], "encrypted_since"):
            self.call("HSETNX", self.keys["meta"], "encrypted_since", since)

    def answers(self) -> bool:
        # The second try is for a slot that has just moved.
        for _ in range(2):
            with suppress(Unavailable):
                self.fail_fast.catch_up()
                if self.link.is_cluster:
                    # While a slot migrates, only a key that does not exist is sure to show it.
                    self.fail_fast.call("EXISTS", self.keys.prefix)
                return True
        return False

    @cached_property
    def fail_fast(self) -> "Partition":
        """The same partition, for a caller that has others to turn to. See `Link.fail_fast`."""
        other = copy.copy(self)
        other.link = self.link.fail_fast()
        return other

    def _drop_oldest_history(self) -> bool:
        """Memory is the node's, so every partition there gives some up."""
        node, has_dropped = self.link.node(), False
        for partition in self.whole.partitions or (self,):
            with suppress(Unavailable):
                if partition.link.node() == node:
                    has_dropped |= Store._drop_oldest_history(partition.fail_fast)
        return has_dropped


class Home(Partition):
    """Partition 0, which keeps the layout and the way to each of the others."""

    partitions: Sequence[Partition] = ()
    """Empty if it has never been partitioned."""

    def __init__(
        self,
        url: str,
        name: str,
        credentials: Credentials | None = None,
        encryption_keys: Sequence[str] = (),
    ) -> None:
        super().__init__(url, name, credentials=credentials, encryption_keys=encryption_keys)
        self.whole = self
        self.layout = SINGLE
        self.turns = Turns()
        self.receipts: dict[str, set[tuple[int, str]]] = {}
        """For a call's name, each partition that has been sent a share, and its receipt there."""
        # On a Cluster the home's node may be down, so the layout is read before it is relied on.
        self.needs_routing = self.link.is_cluster
        self._links: dict[int, Link] = {}
        self._checked_at = -math.inf

    def connect(self) -> None:
        """Reads the layout. While the home's node is away, another partition can tell."""
        if self.link.is_cluster:
            for number in range(_PARTITIONS_ASKED):
                with suppress(NotSent):
                    self.partition(number).fail_fast.catch_up()
                    if number == HOME or self.partitions:
                        break
            else:
                self.catch_up()
        else:
            self.catch_up()
        self._has_checked_format, self.needs_routing = True, self.layout != SINGLE

    def adopt(self, layout: Layout) -> None:
        self.partitions = [self.partition(number, layout) for number in range(layout.partitions)]
        self.count = layout.partitions
        self.layout, self.needs_routing, self._checked_at = layout, True, -math.inf

    def cancel_plan(self, layout: Layout) -> None:
        """Makes a pending `jobqueue partitions` fail, so that it splits no new state."""
        self.swap_layout(layout, layout.planning(0))
        self.catch_up()

    def partition(self, number: int, layout: Layout | None = None) -> Partition:
        keys = Keys(tag_of(self.namespace, number))
        if number not in self._links:
            self._links[number] = self.link.sibling(keys.prefix.decode()) if number else self.link
        made = Partition(
            "", self.namespace, self._links[number], encryption_keys=self.encryption_keys
        )
        made.keys, made.skew, made.overrides = keys, self.skew, self.overrides
        made.whole, made.number, made.routed_by = self, number, layout or self.layout
        made.count, made._has_checked_format = made.routed_by.partitions, True
        return made

    def routes(self) -> Sequence[Partition]:
        """Every partition, all made for one layout."""
        if self.needs_routing and not self.partitions:
            self.connect()
        return self.partitions or (self,)

    def every(self) -> Sequence[Store]:
        if self._is_stale():
            if not self.partitions:
                self.connect()
            self.missing = [each.number for each in self.partitions if not each.answers()]
            self._checked_at = clock.monotonic()
        found = [each for each in self.partitions if each.number not in self.missing]
        if not found:
            self.require_all()
        return found or [self]

    def require_all(self, done: str = "") -> None:
        if self.missing:
            numbers = ", ".join(map(str, self.missing))
            sequel = f" In the others, {done}. Repeat this later." if done else ""
            raise Unavailable(
                f"{len(self.missing)} of the {len(self.partitions)} partitions at "
                f"{self.link.label} cannot be reached: {numbers}. Check the Cluster's nodes."
                + sequel
            )

    def now(self) -> float:
        first = self.every()[0] if self.needs_routing else self
        return super().now() if first is self else first.now()

    def close(self) -> None:
        for link in (self.link, *self._links.values()):
            link.close()

    def _is_stale(self) -> bool:
        return bool(self.layout.planned) or clock.monotonic() >= self._checked_at + TRUST_FOR
