"""An outbox's rows, and what an adapter to a database must do with them."""

import re
from abc import ABC, abstractmethod
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

from pydantic_core import from_json, to_json

from jobqueue.model.envelope import Envelope
from jobqueue.model.errors import ConfigError, IncompatibleFormat, JobQueueError, PayloadError

TABLE_NAME = "jobqueue_outbox"
ROW_VERSION = 1

CHECK_DEFERRED_CONSTRAINTS = "SET CONSTRAINTS ALL IMMEDIATE"
"""For PostgreSQL, before a row with ordering keys is inserted. Rows are sent in the order of their
ids, so a commit that is going to wait for another must do so before its row gets an id."""
READ_PACKET_LIMIT = "SELECT @@max_allowed_packet"
_MYSQL_DEADLOCK = 1213
_STATEMENT_BYTES = 1024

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
    """An outbox. Outside the app's transactions, each method commits by itself.

    Each thread has a connection of its own.
    """

    label: str
    """Names the database for operators, without its password."""
    how_to_migrate: str

    @abstractmethod
    def insert(self, row: Row) -> None: ...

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

    def keep_out_of_pool(self) -> None:  # noqa: B027
        """Called on a thread of ours, whose connection must not be one that the app needs."""

    def has_idle_connection(self) -> bool:
        """Whether the calling thread is connected already, and is in no transaction."""
        return False

    def close(self) -> None:  # noqa: B027
        """Drops this thread's connection, unless that is the app's. A later call opens another."""

    def packet_limit(self) -> int | None:
        """The most bytes in a statement, on MySQL and MariaDB."""
        return None

    def explain_refusal(self, row: Row) -> JobQueueError | None:
        """After an insert has failed, an error with the remedy, if the cause is a known one."""
        with suppress(Exception):
            if self.is_missing():
                return ConfigError(
                    f"The database {self.label} lacks the table {TABLE_NAME}, so nothing was "
                    f"committed. {self.how_to_migrate}"
                )
            size, limit = len(row.envelopes), self.packet_limit()
            if limit and 2 * size + _STATEMENT_BYTES > limit:
                return PayloadError(
                    f"This transaction's jobs take {size:,} bytes, or up to twice that as SQL, and "
                    f"max_allowed_packet in {self.label} is {limit:,}, so nothing was committed. "
                    "Raise that setting, or dispatch fewer jobs in each transaction."
                )
        return None


def is_mysql_deadlock(error: BaseException) -> bool:
    """InnoDB then undoes the whole transaction, and lets the connection carry on in a new one."""
    return error.args[:1] == (_MYSQL_DEADLOCK,)


def is_read_only(error: BaseException) -> bool:
    """Whether a write has failed because the database is a replica."""
    return re.search("read.?only", str(error), re.IGNORECASE) is not None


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
