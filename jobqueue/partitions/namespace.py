"""A whole namespace, and its partitions."""

import copy
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from jobqueue.engine.connection.errors import Forbidden, Full
from jobqueue.engine.connection.link import Credentials, Durable, Link, NotSent
from jobqueue.engine.keys import Keys
from jobqueue.engine.store import FORMAT, Request, Store
from jobqueue.model import clock
from jobqueue.model.encryption import Cipher
from jobqueue.model.envelope import HOME
from jobqueue.model.errors import IncompatibleFormat, Unavailable
from jobqueue.partitions.layout import SINGLE, Layout, parse_layout, tag_of

_ROUTED_SCRIPTS = ("dispatch", "exchange", "mark_forward", "vacate")
"""Their caller has picked the partition by a layout, and must pick again if that has changed."""
TRUST_FOR = 1.0
"""Seconds for which the layout, and a partition's being up, are taken on trust by queries."""
_MOST_HINTS = 10_000
_PARTITIONS_ASKED = 3
"""For the layout. The first three lie far apart, and so on different nodes; see `tag_of`."""


class Repartitioned(Exception):
    """The call was routed by a layout that has changed, and had no effect. Route it again."""


class Partition(Store):
    """A store that follows changes of its namespace's layout."""

    number = 0
    routed_by = SINGLE
    """The layout that this object was made for."""
    whole: "Namespace"
    """The namespace that it is a part of."""

    @property
    def format(self) -> str:
        return str(self.whole.layout)

    def connect(self) -> None:
        self.whole.connect()
        self._has_checked_format = True

    def run(
        self, name: str, request: Request, bodies: Sequence[bytes] = (), durable: Durable = False
    ) -> Any:
        while True:
            layout = self.routed_by if name in _ROUTED_SCRIPTS else self.whole.layout
            stamped = {**request, "format": str(layout)} if layout.version else request
            try:
                return super().run(name, stamped, bodies, durable)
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
        # Before the first change, a cancelled plan sets the version back. So the home decides.
        home_decides = self.number == HOME and not ours.changed_at
        if theirs > ours or home_decides:
            is_unconfirmed = self.number == HOME and theirs.partitions != int(confirmed or 1)
            if is_unconfirmed and not self._confirm(theirs):
                self.catch_up()
            else:
                self.whole.adopt(theirs)
        elif theirs != ours:
            self.swap_layout(theirs, ours)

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

    @cached_property
    def hurried(self) -> "Partition":
        """The same partition, for a caller that has others to turn to. See `Link.hurried`."""
        twin = copy.copy(self)
        twin.link = self.link.hurried()
        return twin

    def _shed_history(self) -> bool:
        """Memory is the node's, so every partition there gives some up."""
        node, has_shed = self.link.node(), False
        for partition in self.whole.partitions or (self,):
            with suppress(Unavailable):
                if partition.link.node() == node:
                    has_shed |= Store._shed_history(partition.hurried)
        return has_shed


class Namespace(Partition):
    """What producers, workers and operators open.

    Used as a plain `Store` it is the home partition, so whatever does not fan out lives there.
    """

    partitions: Sequence[Partition] = ()
    """Empty if it has never been partitioned."""

    def __init__(
        self,
        url: str,
        name: str,
        credentials: Credentials | None = None,
        encryption_keys: Sequence[str] = (),
    ) -> None:
        super().__init__(url, name, credentials=credentials, cipher=Cipher(encryption_keys))
        self.whole = self
        self.layout = SINGLE
        # On a Cluster the home's node may be down, so the layout is read before it is relied on.
        self.needs_routing = self.link.is_cluster
        self._silent: list[int] = []
        self.hints: dict[str, set[int]] = {}
        """Where some ids and receipts were last seen, to save asking every partition."""
        self._links: dict[int, Link] = {}
        self._checked_at = -math.inf

    @property
    def missing(self) -> list[int]:
        """The partitions that did not answer the last query, and have not been removed since."""
        return [number for number in self._silent if number < self.layout.partitions]

    def connect(self) -> None:
        """Reads the layout. While the home's node is away, another partition can tell."""
        if self.link.is_cluster:
            for number in range(_PARTITIONS_ASKED):
                with suppress(NotSent):
                    self.partition(number).hurried.catch_up()
                    if number == HOME or self.partitions:
                        self._has_checked_format = True
                        return
        self.catch_up()
        self._has_checked_format = True

    def adopt(self, layout: Layout) -> None:
        self.needs_routing = layout != SINGLE
        if layout != self.layout:
            numbers = range(layout.partitions if layout.version else 0)
            self.partitions = [self.partition(number, layout) for number in numbers]
            self.layout, self._checked_at = layout, -math.inf

    def partition(self, number: int, layout: Layout | None = None) -> Partition:
        keys = Keys(tag_of(self.namespace, number))
        if number not in self._links:
            self._links[number] = self.link.sibling(keys.prefix.decode()) if number else self.link
        made = Partition("", self.namespace, self._links[number], cipher=self.cipher)
        made.keys, made.skew, made.overrides = keys, self.skew, self.overrides
        made.whole, made.number, made.routed_by = self, number, layout or self.layout
        made._has_checked_format = True
        return made

    def routes(self) -> Sequence[Partition]:
        """Every partition, all made for one layout."""
        if self.needs_routing and not self.partitions:
            self.connect()
        return self.partitions or (self,)

    def now(self) -> float:
        up = self.reachable() if self.needs_routing else ()
        return up[0].now() if up else super().now()

    def reachable(self) -> Sequence[Partition]:
        """The partitions that answer. It notes the others in `missing`."""
        if clock.monotonic() >= self._checked_at + TRUST_FOR:
            if not self.partitions:
                self.connect()
            self._silent = [each.number for each in self.partitions if not _answers(each)]
            self._checked_at = clock.monotonic()
        return [each for each in self.partitions if each.number not in self.missing]

    def incomplete(self) -> Unavailable:
        numbers = ", ".join(map(str, self.missing))
        return Unavailable(
            f"{len(self.missing)} of the {len(self.partitions)} partitions at {self.link.label} "
            f"cannot be reached: {numbers}. Check the Cluster's nodes."
        )

    def cancel_plan(self, layout: Layout) -> None:
        """Makes a pending `jobqueue partitions` fail, so that it splits no new state."""
        self.swap_layout(layout, layout.next(planned=0))
        self.catch_up()

    def add_hint(self, name: str, number: int) -> None:
        if len(self.hints) >= _MOST_HINTS:
            self.hints.clear()
        self.hints.setdefault(name, set()).add(number)

    def close(self) -> None:
        for link in (self.link, *self._links.values()):
            link.close()


def _answers(partition: Partition) -> bool:
    # The second try is for a slot that has just moved.
    for _ in range(2):
        with suppress(Unavailable):
            partition.hurried.catch_up()
            if partition.link.is_cluster:
                # While a slot migrates, only a key that does not exist is sure to show it.
                partition.hurried.call("EXISTS", partition.keys.prefix)
            return True
    return False
