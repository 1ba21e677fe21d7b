"""Pointers, for the two things that an address cannot say.

- A job is not in the partition that its id names, if its id was made before a growth or its class
  has changed since. That partition then has a pointer from the id.
- A name, such as an idempotency key, is checked in one partition, where its job is stored. So that
  a repeat comes there too, the home has a pointer from the name.

A pointer is written before what it points to, and the first one stands. Workers review each about
once a day, and remove it when its target knows nothing of it any more.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

from jobqueue.engine.queries import job_queries
from jobqueue.engine.queries.reading import scan
from jobqueue.history import history_queries
from jobqueue.model.errors import Unavailable
from jobqueue.partitions.partition import Partition
from jobqueue.workflows import workflow_queries

Kind = Literal["ids", "names"]


def read(partition: Partition, kind: Kind, name: str) -> int | None:
    number = partition.call("HGET", partition.keys[f"pointers:{kind}"], name)
    return None if number is None else int(number)


def trail(partition: Partition, id: str) -> Iterator[Partition]:
    """The partition, and then each that a pointer leads to. It asks for one only when it is needed.

    A job may have come back, so the trail ends with the first partition that it meets again.
    """
    yield partition
    seen = set()
    while partition.number not in seen and (number := read(partition, "ids", id)) is not None:
        seen.add(partition.number)
        partition = partition.whole.partition(number)
        yield partition


def ids_in(partition: Partition) -> Iterator[str]:
    return (id.decode() for id, _ in scan(partition, "pointers:ids"))


def among(partition: Partition, ids: Sequence[str]) -> list[str]:
    numbers = partition.call("HMGET", partition.keys["pointers:ids"], *ids) if ids else []
    return [id for id, number in zip(ids, numbers, strict=True) if number is not None]


def choose_for_name(home: Partition, name: str, proposal: int) -> int:
    return int(_change(home, "choose_for_name", name=name, to=proposal))


def choose_for_ids(origin: Partition, ids: list[str], proposal: int, receipt: str | None) -> int:
    """With a `receipt` that the origin has already, the answer is the origin."""
    return int(_change(origin, "choose_for_ids", ids=ids, to=proposal, receipt=receipt or False))


def redirect_names(home: Partition, names: list[str], number: int) -> None:
    _change(home, "redirect_names", names=names, to=number)


def review(partition: Partition, kind: Kind) -> bool:
    """Takes one page of those that are due. Returns whether there were any."""
    due: dict[int, list[str]] = defaultdict(list)
    for name, number in partition.run("pointers", {"action": "take_due", "kind": kind}):
        due[number].append(name.decode())
    for number, names in due.items():
        with suppress(Unavailable):  # They come up again later.
            needed = _known_to(partition.whole.partition(number).fail_fast, kind, names)
            unneeded = sorted(set(names) - set(needed))
            _change(partition, "review", kind=kind, needed=needed, unneeded=unneeded)
    return bool(due)


def _known_to(target: Partition, kind: Kind, names: list[str]) -> list[str]:
    if kind == "ids":
        return [id for id in names if any(_knows(each, id) for each in trail(target, id))]
    found = target.link.pipeline([("EXISTS", target.keys.receipt(name)) for name in names])
    return [name for name, exists in zip(names, found, strict=True) if exists]


def _knows(partition: Partition, id: str) -> bool:
    return bool(
        job_queries.is_stored(partition, id)
        or workflow_queries.read_workflow(partition, id)
        or job_queries.has_result(partition, id)
        or history_queries.find(partition, id)
    )


def _change(partition: Partition, action: str, **request: Any) -> Any:
    request |= {"action": action, "here": partition.number}
    return partition.run("pointers", request, durable=True)
