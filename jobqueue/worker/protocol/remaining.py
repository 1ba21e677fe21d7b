"""What `--stop-when-empty` waits for. A child and its parent must agree on it."""

from collections.abc import Sequence

from jobqueue.engine import fanout
from jobqueue.engine.queries import due_queries, fleet_queries
from jobqueue.engine.store import Store

HORIZON = 5.0
"""Work that is due this soon counts."""


@fanout.from_all(any, complete=True)
def has_work(store: Store, served: Sequence[str]) -> bool:
    # Read in this order, a job that falls due meanwhile is seen in one place or the other.
    queues_with_timers, others_are_due = due_queries.due_within(store, HORIZON)
    for name, queue in fleet_queries.overview(store).queues.items():
        if queue.paused or (served and name not in served):
            continue
        if queue.ready or (queue.waiting and others_are_due):
            return True
        may_be_due = queues_with_timers is None or name in queues_with_timers
        if may_be_due and (queue.delayed or queue.waiting):
            return True
    return False
