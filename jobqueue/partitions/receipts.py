"""What earlier senders have stored of an outbox's row, when the partitions may have changed since.

A row's jobs go to their partitions one share at a time, and each partition keeps a receipt. That
lists the numbers of partitions by which it got its shares. A 12 in the receipt of partition 7 says
that every job of the row that belongs in partition 7 of 12 has been stored. A later sender leaves
those jobs out, and sends the others where they belong now.
"""

from typing import Any, NamedTuple

from jobqueue.engine.queries.reading import loads
from jobqueue.partitions.layout import Layout
from jobqueue.partitions.namespace import Namespace

_CLOCKS_MAY_DIFFER = 600
"""Seconds between Redis's clock and the one that has stamped a receipt's `written_at`."""


class Stored(NamedTuple):
    """What one partition's receipt says."""

    counts: tuple[int, ...]
    """For each share that it has stored, how many partitions there were."""
    duplicates: dict[str, str]

    @classmethod
    def from_reply(cls, reply: dict[str, Any]) -> "Stored":
        duplicates = {id: holder for id, holder in reply.items() if id != "partitions"}
        return cls(tuple(map(int, reply.get("partitions", [1]))), duplicates)


NOTHING = Stored((), {})


def may_predate(layout: Layout, written_at: float) -> bool:
    """Whether a row of that time may have been sent before the last change."""
    return bool(layout.changed_at) and written_at <= layout.changed_at + _CLOCKS_MAY_DIFFER


def find(namespace: Namespace, layout: Layout, name: str) -> dict[int, Stored]:
    """By partition number. Those that a lower number has removed keep their receipts."""
    found = {}
    for number in range(layout.former):
        partition = namespace.partition(number)
        if number in namespace.missing:
            partition = partition.hurried  # An outbox has other rows to get on with.
        partition.catch_up()  # From now on it refuses a sender that goes by a former number.
        if receipt := partition.call("GET", partition.keys.receipt(name)):
            _call, _, reply = receipt.partition(b" ")
            found[number] = Stored.from_reply(loads(reply))
    return found
