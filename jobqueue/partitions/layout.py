"""How many partitions a namespace has, and the hash tag of each."""

import re
from functools import cache
from itertools import count, pairwise
from typing import NamedTuple

from jobqueue.engine.connection.topology import SLOTS, slot_of
from jobqueue.engine.store import FORMAT

MAX_PARTITIONS = 64
TRUST_FOR = 1.0
"""Seconds for which the layout, and a partition's being up, are taken on trust by queries."""

# The slots are cut into arcs whose ends fall where a Cluster of 2, 3, 4, 6, 8 or 12 nodes cuts.
_ARCS = 192
_BASES = (3, 2, 2, 2, 2, 2)


class Layout(NamedTuple):
    """Stored as part of each partition's format, which every script checks.

    So a call that was routed by an older layout is turned down before it has any effect.

    Of two layouts the greater wins. Their versions are equal only if Redis has lost a write. Then
    the one that has grown wins, which leaves no job out.
    """

    version: int = 0
    counts: tuple[int, ...] = (1,)
    """Each number of partitions that there has been, and so the present one last."""
    planned: int = 0
    """The number that `jobqueue partitions` is about to set, if any."""
    inherited: int = 0
    """How many partitions format 1 had, if it had any. Its ids do not say which they are in."""

    @property
    def partitions(self) -> int:
        return self.counts[-1]

    def __str__(self) -> str:
        numbers = (FORMAT, self.version, self.planned, self.inherited, *self.counts)
        return "/".join(map(str, numbers)) if self.version else str(FORMAT)

    def planning(self, count: int) -> "Layout":
        """With 0, the plan is given up."""
        return self._replace(version=self.version + 1, planned=count)

    def grown(self) -> "Layout":
        return self.planning(0)._replace(counts=(*self.counts, self.planned))

    def plans_to_move(self, place: int) -> bool:
        return bool(self.planned) and place % self.planned != place % self.partitions

    def has_moved(self, place: int, number: int) -> bool:
        """Whether a growth has ever taken the place away from that partition."""
        numbers = (place % count for count in self.counts)
        return any(before == number != after for before, after in pairwise(numbers))


SINGLE = Layout()


def parse_layout(format: str) -> Layout | None:
    """None for a format of another release."""
    if format == str(FORMAT):
        return SINGLE
    if not re.fullmatch(rf"{FORMAT}(/[0-9]+){{3}}(/[1-9][0-9]*)+", format):
        return None
    _, version, planned, inherited, *counts = map(int, format.split("/"))
    return Layout(version, tuple(counts), planned, inherited)


@cache
def tag_of(namespace: str, number: int) -> str:
    """Part of the stored format. It does not depend on how many partitions there are.

    The first three partitions lie a third of the slots apart, and each further round halves the
    gaps. So 3, 6, 12, 24 and 48 partitions are evenly spaced.
    """
    if number == 0:
        return namespace
    arc, gap, rest = slot_of(namespace) * _ARCS // SLOTS, _ARCS, number
    for base in _BASES:
        gap //= base
        rest, digit = divmod(rest, base)
        arc += digit * gap
    middle = (arc % _ARCS + 0.5) * SLOTS / _ARCS
    tags = (f"{namespace}#{number}.{attempt}" for attempt in count())
    return next(tag for tag in tags if abs(slot_of(tag) - middle) < SLOTS / _ARCS / 3)
