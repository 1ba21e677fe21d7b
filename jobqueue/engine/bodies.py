"""Large bodies, which go past the scripts by plain commands. See lua/core/bodies.lua."""

from collections.abc import Sequence
from functools import cache

from jobqueue.engine import sealing
from jobqueue.engine.store import Request, Store

LARGE = 8 * 1024
"""A body of more bytes than this has a key of its own."""
_LARGE_BLOCK = 8 * 1024 * 1024


def set_aside(id: str, body: bytes, request: Request) -> bytes:
    """Moves a large body to the request, and returns what the script gets in its place."""
    request.setdefault("large", {})[id] = body
    return first_line(body)


def first_line(body: bytes) -> bytes:
    """With its newline. No whole body ends in one, which is how `fetch` tells them apart."""
    return body[: body.find(b"\n") + 1]


def fetch(store: Store, ids: Sequence[bytes], bodies: list[bytes]) -> None:
    """Undoes `set_aside`. A body that is gone by now stays a first line."""
    positions = [position for position, body in enumerate(bodies) if body.endswith(b"\n")]
    if positions:
        _keep_freed_memory()
        keys = (store.keys.body(ids[position].decode()) for position in positions)
        for position, body in zip(positions, store.call("MGET", *keys), strict=True):
            bodies[position] = body or bodies[position]


def whole(store: Store, id: str, body: bytes) -> bytes:
    """`fetch` for one body, which is also decrypted."""
    fetch(store, [id.encode()], bodies := [body])
    return sealing.opened_body(store, bodies[0])


@cache
def _keep_freed_memory() -> None:
    """glibc gives freed memory back at once, and so pays page faults for each large body. Once it
    has freed a large block, it keeps up to twice as much; see M_MMAP_THRESHOLD in mallopt(3).
    """
    bytes(_LARGE_BLOCK)
