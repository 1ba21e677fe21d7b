"""What the queries share."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_core import from_json

from jobqueue.engine.store import Store

_EPOCH = datetime.fromtimestamp(0, UTC)


def moment(milliseconds: float | bytes) -> datetime:
    return _EPOCH + timedelta(milliseconds=float(milliseconds))


def moment_if_set(milliseconds: float | None) -> datetime | None:
    return moment(milliseconds) if milliseconds else None


def as_dict(reply: Sequence[bytes]) -> dict[bytes, bytes]:
    """For a reply that has fields and values in turn."""
    return dict(zip(reply[::2], reply[1::2], strict=True))


def server_now(store: Store) -> datetime:
    return moment(store.now() * 1000)


def loads(stored: bytes) -> Any:
    """JSON that a script wrote, which may hold a job name copied from a corrupt body."""
    return from_json(stored.decode(errors="replace"))


def scan(
    store: Store, name: str, page_size: int = 200, command: str = "HSCAN"
) -> Iterator[tuple[bytes, bytes]]:
    """The fields and values of a hash, read a page at a time. A field may come twice."""
    cursor = b"0"
    while True:
        cursor, page = store.call(command, store.keys[name], cursor, "COUNT", page_size)
        yield from zip(page[::2], page[1::2], strict=True)
        if cursor == b"0":
            return


def scan_sorted(store: Store, name: str) -> Iterator[str]:
    """The members of a sorted set, in no order, a page at a time. One may come twice."""
    return (member.decode() for member, _ in scan(store, name, command="ZSCAN"))
