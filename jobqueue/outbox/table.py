"""An outbox's rows, and what an adapter to a database must do with them."""

from abc import ABC, abstractmethod
from io import BytesIO
from typing import NamedTuple

from pydantic_core import from_json, to_json

from jobqueue.model.envelope import Envelope
from jobqueue.model.errors import IncompatibleFormat

TABLE_NAME = "jobqueue_outbox"
ROW_VERSION = 1

Calls = list[list[Envelope]]
"""A transaction's envelopes, split into the calls to Redis that carry them."""


class Row(NamedTuple):
    """One transaction's dispatches. The table has these columns, and an `id` that counts up."""

    name: str
    namespace: str
    has_order: bool
    """Whether any of its jobs has an ordering key, or is debounced."""
    written_at: int
    """In milliseconds since 1970."""
    envelopes: bytes


class Table(ABC):
    """An outbox as seen from outside the app's transactions. Each method commits by itself."""

    label: str
    """Names the database for operators, without its password."""

    @abstractmethod
    def measure(self, namespace: str) -> tuple[int, int | None]:
        """How many rows there are, and the earliest `written_at`."""

    @abstractmethod
    def read(self, namespace: str, limit: int, **equal: object) -> list[Row]:
        """The rows whose columns have the values in `equal`, in the order of their insertion."""

    @abstractmethod
    def delete(self, names: list[str]) -> int:
        """Returns how many of them were still there."""

    @abstractmethod
    def is_missing(self) -> bool:
        """Whether the database has yet to be migrated."""

    def has_idle_connection(self) -> bool:
        """Whether the calling thread is connected already, and is in no transaction."""
        return False

    @abstractmethod
    def close(self) -> None:
        """Drops this thread's connection. A later call opens another."""


def pack(calls: Calls) -> bytes:
    """A line of JSON that lists the envelopes, and then their bodies."""
    index = [[(id, queue, len(body), options) for id, queue, body, options in c] for c in calls]
    bodies = (envelope.body for call in calls for envelope in call)
    return b"".join((to_json([ROW_VERSION, index]), b"\n", *bodies))


def unpack(data: bytes) -> Calls:
    stream = BytesIO(data)
    version, index = from_json(stream.readline())
    if version > ROW_VERSION:
        raise IncompatibleFormat(f"The row is in format {version}. Upgrade jobqueue.")
    return [
        [Envelope(id, queue, stream.read(size), options) for id, queue, size, options in call]
        for call in index
    ]


def ordering_keys(calls: Calls) -> set[str]:
    """A debounced job's key counts as one, or a late row would replace a newer payload."""
    keys: set[str] = set()
    for options in (envelope.options for call in calls for envelope in call):
        state = options.get("state", {})
        if "order" in state:
            keys.add(state["order"])
        elif "debounce" in options:
            # While encryption keys are being changed, it has a form under each.
            keys.update(f"debounce:{form}" for form in (state["unique"], *state.get("aliases", ())))
    return keys
