"""The stages of the migration. Each is done in every partition before the next begins.

1. Close: from then on old processes are refused, and new ones still are.
2. Convert, a bounded part in each call.
3. Settle what concerns two partitions.
4. Open, the home last.

Redis has all the progress. So a migration that was killed goes on where it was, and any number of
processes may run it at once.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from jobqueue.engine.store import Store
from jobqueue.migrate import partitions
from jobqueue.migrate.old_format import OldFormat, OldStore
from jobqueue.model.errors import IncompatibleFormat, WrongState
from jobqueue.model.wording import counted

_WORKERS_NAMED = 3


@dataclass(frozen=True)
class Survey:
    """What there is to migrate."""

    jobs: int
    workflows: int
    partitions: int
    has_begun: bool
    obstacle: str | None
    """Why it cannot begin."""


def survey(store: Store) -> Survey | None:
    """None if there is nothing to do. It writes nothing."""
    with _old_stores(store) as (stores, format):
        if format is None:
            return None

        def total(*names: str) -> int:
            return sum(each.call("HLEN", each.keys[name]) for each in stores for name in names)

        obstacle = None if format.is_closed else _obstacle(stores, store.skew)
        workflows = total("flows", "old:flows")
        return Survey(total("jobs"), workflows, format.partitions, format.is_closed, obstacle)


def migrate(store: Store, on_progress: Callable[[int], object] = lambda _: None) -> None:
    """`on_progress` gets how many more jobs are done. Raises `WrongState` at an old worker."""
    while True:
        # If another process overtakes this one, it looks again at what is left.
        with _old_stores(store) as (stores, format), suppress(IncompatibleFormat):
            if format is None:
                return
            if not format.is_closed and (obstacle := _obstacle(stores, store.skew)):
                raise WrongState(obstacle)
            _take_stages(stores, format._replace(is_closed=True), on_progress)


def _take_stages(
    stores: Sequence[OldStore], closed: OldFormat, on_progress: Callable[[int], object]
) -> None:
    formats = {each: each.format() for each in stores}
    at_home = formats[stores[0]]
    if at_home is None or (at_home.is_closed and at_home != closed):
        return
    for each, format in formats.items():
        if format and not format.is_closed:
            has_closed = each.run("close", format, to=str(closed), unless_in_use=not each.number)
            if not has_closed:
                raise WrongState("A worker of an earlier release has just started. Stop it first.")
    # Once any is open, only the last stage is left.
    if all(formats.values()):
        _convert(stores, closed, on_progress)
        partitions.drop_forwarded_originals(stores, closed)
        partitions.convert_receipts(stores, closed)
    for each in reversed(stores):
        if formats[each]:
            each.run("open", closed, to=str(closed.successor()))


def _convert(
    stores: Sequence[OldStore], closed: OldFormat, on_progress: Callable[[int], object]
) -> None:
    for each in stores:
        has_more, done = True, 0
        while has_more:
            done_before = done
            has_more, done = each.run("convert", closed)
            on_progress(done - done_before)


@contextmanager
def _old_stores(store: Store) -> Iterator[tuple[list[OldStore], OldFormat | None]]:
    """After a failover the home may lack the last change of partitions, so the latest counts."""
    stores = [OldStore(store, 0)]
    try:
        format = stores[0].format()
        while format and len(stores) < format.stores:
            stores.append(OldStore(store, len(stores)))
            if not format.is_closed:
                format = max(format, stores[-1].format() or format)
        yield stores, format
    finally:
        for each in stores:
            each.close()


def _obstacle(stores: Sequence[OldStore], skew: float) -> str | None:
    home = stores[0]
    seconds, microseconds = home.call("TIME")
    now = int(seconds) * 1000 + int(microseconds) // 1000 + round(skew * 1000)
    deadlines: dict[str, float] = {}
    for each in stores:
        leases = each.call("ZRANGEBYSCORE", each.keys["leases"], now, "+inf", "WITHSCORES")
        for holder, deadline in zip(leases[::2], leases[1::2], strict=True):
            deadlines[holder.decode()] = float(deadline)
    if not deadlines:
        return None
    # A child's lease is named after its worker.
    workers = sorted(name for name in deadlines if name.rpartition(".")[0] not in deadlines)
    named = ", ".join(workers[:_WORKERS_NAMED]) + (", …" if len(workers) > _WORKERS_NAMED else "")
    wait = math.ceil((max(deadlines.values()) - now) / 1000)
    return (
        f"The stored data needs migrating, but {counted(len(workers), 'worker')} of an earlier "
        f"release may still be using it: {named}. Stop all of those, and try again. One that was "
        f"killed counts as gone in {wait} s."
    )
