"""How many partitions a namespace has, and the hash tag of each."""

import re
from functools import cache
from itertools import count
from typing import NamedTuple

from jobqueue.engine.connection.topology import SLOTS, slot_of
from jobqueue.engine.store import FORMAT

MAX_PARTITIONS = 64

# The slots are cut into arcs whose ends fall where a Cluster of 2, 3, 4, 6, 8 or 12 nodes cuts.
_ARCS = 192
_BASES = (3, 2, 2, 2, 2, 2)


class Layout(NamedTuple):
    """Stored as part of each partition's format, which every script checks.

    So a call that was routed by an older layout is turned down before it has any effect, and
    releases that know no partitions refuse the namespace.

    Of two layouts the greater wins. Their versions are equal only if Redis has lost a write. Then
    the one with more partitions wins, which leaves no job out.
    """

    version: int = 0
    partitions: int = 1
    planned: int = 0
    """The number that `jobqueue partitions` is about to set, if any."""
    former: int = 1
    """The highest number before the last change, which was at `changed_at`, in Unix seconds."""
    changed_at: int = 0
    author: int = 0
    """A random number for the command that made the last plan, so that no two plans are equal."""

    def __str__(self) -> str:
        return "/".join(map(str, (FORMAT, *self))) if self.version else str(FORMAT)

    def next(self, **changes: int) -> "Layout":
        layout = self._replace(version=self.version + 1, **changes)
        # A plan that is given up leaves no trace in a namespace that has never had partitions.
        return layout if layout.planned or layout.changed_at else SINGLE


SINGLE = Layout()


def parse_layout(format: str) -> Layout | None:
    """None for a format of another release."""
    if re.fullmatch(rf"{FORMAT}((/[0-9]+){{{len(Layout._fields)}}})?", format):
        return Layout(*map(int, format.split("/")[1:]))
    return None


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
