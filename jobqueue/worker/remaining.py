"""What `--stop-when-empty` waits for. A child and its parent must agree on it."""

from collections.abc import Sequence

from jobqueue.store import fleet_queries
from jobqueue.store.store import Store

HORIZON = 5.0
"""Work that is due this soon counts."""


def has_work(store: Store, served: Sequence[str]) -> bool:
    overview = fleet_queries.overview(store)
    due_soon = overview.next_due and (overview.next_due - overview.now).total_seconds() <= HORIZON
    return any(
        queue.ready or (due_soon and queue.delayed + queue.waiting)
        for name, queue in overview.queues.items()
        if not queue.paused and name in (served or (name,))
    )
