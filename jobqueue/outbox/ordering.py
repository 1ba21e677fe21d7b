"""Keeps a dispatch outside any transaction from overtaking committed rows of its ordering key."""

from contextlib import suppress

from jobqueue.dispatch import producer
from jobqueue.engine.store import Store
from jobqueue.model import clock
from jobqueue.model.envelope import ordering_keys
from jobqueue.model.errors import JobQueueError, Unavailable
from jobqueue.outbox import access
from jobqueue.outbox.delivery import BATCH_ROWS, Delivery, is_relayed
from jobqueue.outbox.table import Row, Table, is_read_only, unpack

_GIVE_UP_AFTER = 5.0


def send_earlier_rows(store: Store, keys: set[str]) -> None:
    """Raises unless Redis now has every committed job with one of these ordering keys."""
    if not access.sources or producer.is_replaced() or not is_relayed(store):
        return
    for table in access.shared():
        try:
            _send_from(store, keys, table)
        except JobQueueError:
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise Unavailable(
                f"Nothing was queued: the outbox in {table.label} may hold earlier jobs of the "
                f"same ordering key, and cannot be read ({cause}). Try again."
            ) from error


def _send_from(store: Store, keys: set[str], table: Table) -> None:
    try:
        rows = table.read(store.namespace, BATCH_ROWS, has_order=True)
    except Exception:
        if table.is_missing():
            return
        raise
    may_have_more = len(rows) == BATCH_ROWS
    if not may_have_more and not any(keys & _keys_of(row) for row in rows):
        return
    delivery, deadline = Delivery(table, store), clock.monotonic() + _GIVE_UP_AFTER
    try:
        for _ in delivery.drain(has_order=True):
            if clock.monotonic() > deadline:
                raise Unavailable(
                    f"Nothing was queued: the outbox in {table.label} has a backlog of jobs with "
                    "ordering keys. Try again, or dispatch in a transaction, which waits its turn."
                )
    except Exception as error:
        if isinstance(error, JobQueueError) or not is_read_only(error):
            raise
        return  # A replica. Its primary has the same rows, and is asked too.
    if blocked := keys & delivery.blocked_keys:
        raise Unavailable(
            f"Nothing was queued: an earlier job of the ordering key {min(blocked)!r} waits in the "
            f"outbox in {table.label}, and cannot be sent yet. See the workers' log, or dispatch "
            "in a transaction, which waits its turn."
        )


def _keys_of(row: Row) -> set[str]:
    with suppress(ValueError):
        return ordering_keys(*unpack(row.envelopes))
    return set()  # A damaged row, which the relay reports.
