"""Keeps a dispatch from overtaking committed rows of its ordering key, and a signal its job."""

from contextlib import suppress

from jobqueue.dispatch import producer
from jobqueue.engine.store import Store
from jobqueue.model import clock
from jobqueue.model.envelope import ordering_keys, signals_key
from jobqueue.model.errors import JobQueueError, Unavailable
from jobqueue.outbox import access
from jobqueue.outbox.delivery import BATCH_ROWS, Delivery, is_relayed
from jobqueue.outbox.table import Row, Table, is_read_only, unpack

_GIVE_UP_AFTER = 5.0


def send_earlier_rows(store: Store, keys: set[str], **equal: object) -> None:
    """Raises unless Redis now has every committed job with one of these keys.

    `equal` narrows down the rows that may hold one, as in `Table.read`.
    """
    if not access.sources or producer.is_replaced() or not is_relayed(store):
        return
    for table in access.shared():
        try:
            _send_from(store, keys, table, equal)
        except JobQueueError:
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise Unavailable(
                f"Nothing was queued: the outbox in {table.label} may hold jobs that have to go "
                f"first, and cannot be read ({cause}). Try again."
            ) from error


def _send_from(store: Store, keys: set[str], table: Table, equal: dict[str, object]) -> None:
    try:
        rows = table.read(store.namespace, BATCH_ROWS, **equal)
    except Exception:
        if table.is_missing():
            return
        raise
    may_have_more = len(rows) == BATCH_ROWS
    if not may_have_more and not any(keys & _keys_of(row) for row in rows):
        return
    delivery, deadline = Delivery(table, store), clock.monotonic() + _GIVE_UP_AFTER
    try:
        for _ in delivery.drain(**equal):
            if clock.monotonic() > deadline:
                raise Unavailable(
                    f"Nothing was queued: the outbox in {table.label} has a backlog that has to "
                    "go first. Try again, or dispatch in a transaction, which waits its turn."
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
        envelopes = [each for call in unpack(row.envelopes) for each in call]
        names = {each.options["once"]["name"] for each in envelopes if "once" in each.options}
        return ordering_keys(envelopes) | names | {signals_key(each.id) for each in envelopes}
    return set()  # A damaged row, which the relay reports.
