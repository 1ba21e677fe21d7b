"""A workflow's results and failed jobs, a page at a time. See workflows/lua/results.lua."""

from typing import NamedTuple

from jobqueue.engine import fanout
from jobqueue.engine.cipher import cipher_of
from jobqueue.engine.store import Store
from jobqueue.model.names import ID_LENGTH

_FAILURES_PER_PAGE = 50


class NestedBatch(NamedTuple):
    id: str
    total: int


@fanout.where_found
def read_page(
    store: Store, root: str, flow: str, first: int, last: int
) -> tuple[int, list[bytes | NestedBatch]] | None:
    """The position to go on from, and some results. None if the workflow has been removed."""
    reply = store.run("read_results", {"root": root, "flow": flow, "first": first, "last": last})
    if reply is None:
        return None
    following, page = reply
    return following, [
        NestedBatch(item[0].decode(), item[1])
        if isinstance(item, list)
        else cipher_of(store).open(item)
        for item in page
    ]


@fanout.where_found
def failed_members(store: Store, flow: str, after: int) -> list[tuple[int, str]] | None:
    """The positions and ids of some that come after a position. None if there are no more."""
    key = store.keys[f"members:{flow}:failed"]
    found = store.call("ZRANGEBYSCORE", key, f"({after}", "+inf", "LIMIT", 0, _FAILURES_PER_PAGE)
    members = []
    for position in map(int, found):
        if entry := store.call("LINDEX", store.keys[f"members:{flow}"], position - 1):
            members.append((position, entry[:ID_LENGTH].decode()))
    return members or None
