"""The ids of the jobs that are yet to end, read a page at a time from any position.

Jobs move while they are listed, so read each job before relying on its state or queue. One that
stays where it is does not get missed.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from jobqueue.engine import bodies, fanout
from jobqueue.engine.queries.reading import scan, scan_sorted
from jobqueue.engine.store import Store
from jobqueue.model.names import ID_LENGTH
from jobqueue.model.records import State

Listed = tuple[Any, str]
"""A position, and the id there."""

_PAGE, _SMALLEST_PAGE = 500, 20


@fanout.from_all(fanout.joined)
def all_ids(store: Store, state: State, queue: str = "") -> Iterator[str]:
    return (id for name in keys_of(store, state, queue) for _, id in walk(store, state, name))


def keys_of(store: Store, state: State, queue: str = "") -> list[str]:
    """The names of the keys that list a state's jobs. Some list those of every queue."""
    if state in (State.RUNNING, State.WAITING):
        return [state.value]
    queues = (
        [queue] if queue else map(bytes.decode, store.call("SMEMBERS", store.keys["queue_names"]))
    )
    if state is State.DELAYED:
        return sorted(f"delayed:{name}" for name in queues)
    return sorted({name for queue in queues for name in ready_lists(store, queue)})


def ready_lists(store: Store, queue: str) -> Iterator[str]:
    """The names of the keys that have the queue's plain ready jobs, and those of each line."""
    yield f"ready:{queue}"
    lines = scan_sorted(store, f"oldest:{queue}")
    yield from (f"ready:{line}" for line in lines if line.startswith("line:"))


def every_id(store: Store) -> Iterator[list[str]]:
    """Pages that miss no job that stays stored, however it moves. An id may come twice."""
    for each in store.every():
        yield from _stored_ids(each)
    moved = store.moved_ids()
    while page := list(islice(moved, _PAGE)):
        yield page


def _stored_ids(store: Store) -> Iterator[list[str]]:
    cursor = b"0"
    while True:
        cursor, ids = store.run("listing", {"action": "ids", "cursor": cursor})
        yield [id.decode() for id in ids]
        if cursor == b"0":
            return


def walk(store: Store, state: State, name: str, after: Any = None) -> Iterator[Listed]:
    walkers = {State.READY: _ready, State.DELAYED: _delayed, State.WAITING: _waiting}
    return walkers.get(state, _running)(store, name, after)


def soonest_first(store: Store, queue: str = "", after: Any = None) -> Iterator[Listed]:
    """Delayed jobs, merged over the queues and the stores."""
    keys = [(each, name) for each in store.every() for name in keys_of(each, State.DELAYED, queue)]
    # Merging reads a page of every key before it gives its first job.
    most = max(_SMALLEST_PAGE, _PAGE // max(1, len(keys)))
    walks = (_delayed(each, name, after, most) for each, name in keys)
    return heapq.merge(*walks, key=lambda listed: (float(listed[0][0]), listed[1]))


def texts(store: Store, ids: Sequence[str]) -> Iterator[tuple[str, bytes, bytes]]:
    """Each id with its job's body and other stored text, unparsed."""
    while ids:
        flat = store.run("listing", {"action": "texts", "ids": ids})
        for id, body, rest in zip(ids, flat[::2], flat[1::2], strict=False):
            yield id, bodies.whole(store, id, body), rest
        ids = ids[len(flat) // 2 :]


def _ready(store: Store, name: str, after: Any) -> Iterator[Listed]:
    """The newest first. A position is a score, and no two are the same."""
    key, page_options = store.keys[name], ("WITHSCORES", "LIMIT", 0, _PAGE)
    while page := store.call("ZREVRANGEBYSCORE", key, f"({after or '+inf'}", 0, *page_options):
        for id, score in zip(page[::2], page[1::2], strict=True):
            after = int(float(score))
            yield after, id.decode()


def _delayed(store: Store, name: str, after: Any, most: int = _PAGE) -> Iterator[Listed]:
    """The soonest first. Waiting and failed jobs have timers here too."""
    request = {"action": "timers", "name": name, "most": most}
    while page := store.run("listing", request | ({"after": after} if after else {})):
        for id, due in zip(page[::2], page[1::2], strict=True):
            after = (due.decode(), id.decode())
            yield after, after[1]


def _waiting(store: Store, name: str, after: Any) -> Iterator[Listed]:
    """Grouped by what they wait for. Nested workflows wait here too."""
    key = store.keys[name]
    while page := store.call("ZRANGEBYLEX", key, f"({after or ''}", "+", "LIMIT", 0, _PAGE):
        for after in map(bytes.decode, page):
            yield after, after[-ID_LENGTH:]


def _running(store: Store, name: str, after: Any) -> Iterator[Listed]:
    ids = sorted({id.decode() for id, _ in scan(store, name)})
    return ((id, id) for id in ids if id > (after or ""))
