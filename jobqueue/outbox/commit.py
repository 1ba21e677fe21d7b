"""What a commit does with the dispatches, steps and checkpoints that have waited for it."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby, takewhile
from weakref import WeakKeyDictionary

from jobqueue.dispatch.refs import WorkflowRef
from jobqueue.dispatch.sending import Outgoing
from jobqueue.dispatch.signalling import OutgoingSignal
from jobqueue.engine import keyless
from jobqueue.engine.store import Store, milliseconds
from jobqueue.engine.transitions import backlogs, dispatching
from jobqueue.engine.transitions.dispatching import TooLate
from jobqueue.jobs.uncommitted import Entry
from jobqueue.model import clock
from jobqueue.model.envelope import Envelope, ordering_keys
from jobqueue.model.errors import JobQueueError, Unavailable
from jobqueue.model.log import log
from jobqueue.model.names import new_id
from jobqueue.outbox import access, encryption
from jobqueue.outbox.delivery import Blocking, Delivery, is_relayed
from jobqueue.outbox.table import Calls, Row, Table, pack

Sent = Outgoing | OutgoingSignal
"""What goes to Redis as envelopes."""
Held = Sent | Entry
"""What can wait for a commit. After a rollback, the adapter calls its `drop`."""

REST_AFTER_OUTAGE = 5.0
_PATIENCE = 0.25
"""With Redis, before the commit, while the app's transaction may hold locks."""


@dataclass
class _Contact:
    """What this process last saw of a Redis."""

    time: float = 0.0
    """Its clock's latest reading."""
    clock_offset: float = 0.0
    failed_at: float = -math.inf


_contacts: WeakKeyDictionary[Store, _Contact] = WeakKeyDictionary()


class Commit:
    """Made just before a commit. The adapter calls `save`, commits, and calls `finish`."""

    def __init__(
        self, held: list[Held], table: Table | None, blocking: Blocking = operator.call
    ) -> None:
        self.held, self._blocking = held, blocking
        self._entries = [each for each in held if not isinstance(each, Sent)]
        self._outboxed: list[Sent] = []
        self._direct: dict[Store, list[Sent]] = defaultdict(list)
        for outgoing in held:
            if not isinstance(outgoing, Sent) or not outgoing.envelopes:
                continue
            if table and is_relayed(outgoing.store):
                self._outboxed.append(outgoing)
            else:
                self._direct[outgoing.store].append(outgoing)
        self._sender = (
            _Sender(self._outboxed, table, blocking) if table and self._outboxed else None
        )
        self.row = self._sender.row if self._sender else None

    def save(self, table: Table) -> None:
        """Inserts the row, if there is one. `table` is the outbox within the open transaction."""
        if not self.row:
            return
        # Redis would refuse a row in the clear too, but only once the database has it.
        for store in filter(keyless.needs_check, {each.store for each in self._outboxed}):
            try:
                self._blocking(partial(keyless.check_allowed, store, _PATIENCE))
            except Unavailable:
                since = encryption.read_since(table, store.namespace)
                keyless.check_during_outage(store, since, now=self.row.written_at / 1000)
        table.insert(self.row)

    def finish(self) -> None:
        """Raises only for a dispatch that is in no outbox, or whose key another class has taken."""
        duplicates = self._sender.send() if self._sender else None
        self._blocking(lambda: self._complete(duplicates))

    def _complete(self, duplicates: dict[str, str] | None) -> None:
        steps: list[Callable[[], None]] = []
        for outgoing in self._outboxed:
            if duplicates is not None:
                steps.append(partial(_complete_ref, outgoing, duplicates))
            elif self._sender:
                outgoing.leave_to_workers(self._sender.outcome)
        steps += [entry.store for entry in self._entries]
        steps += [partial(_send_all_or_none, *each) for each in self._direct.items()]
        _run_all(steps)


def _run_all(steps: Iterable[Callable[[], None]]) -> None:
    """The commit stands, so one that fails must not keep the others from happening."""
    failures = []
    for step in steps:
        try:
            step()
        except JobQueueError as error:
            failures.append(error)
    if failures:
        raise failures[0]


def _complete_ref(outgoing: Sent, duplicates: dict[str, str]) -> None:
    try:
        outgoing.stored(list(outgoing.envelopes), duplicates)
    except JobQueueError as error:
        error.add_note("The commit stands, and so do its other dispatches.")
        raise


def _outcome_of(store: Store, database: str, name: str, id: str) -> str | None:
    """For a ref: None while its row is in the outbox, and then the id that its job goes by."""
    try:
        table = next(table for table in access.shared() if table.label == database)
        if table.read(store.namespace, 1, name=name):
            return None
    except Exception:
        return None  # As far as anyone can tell, it is still there.
    return backlogs.earlier_job(store, id) or id


def _send_all_or_none(store: Store, dispatches: list[Sent]) -> None:
    try:
        duplicates = dispatching.dispatch(store, list(_envelopes_of(dispatches)))
    except JobQueueError as error:
        for outgoing in dispatches:
            outgoing.drop()
        error.add_note("The commit stands, and no outbox has kept its dispatches.")
        raise
    _run_all(partial(_complete_ref, outgoing, duplicates) for outgoing in dispatches)


class _Sender:
    """Sends a row from the process that wrote it."""

    def __init__(self, dispatches: list[Sent], table: Table, blocking: Blocking) -> None:
        self._table, self._store, self._blocking = table, dispatches[0].store, blocking
        self._contact = _contacts.setdefault(self._store, _Contact())
        self._uncommitted_at = self._contact.time
        """A reading of Redis's clock from before the commit, when nobody had deleted the row."""
        self._calls: Calls = list(_calls_of(dispatches))
        self.row = Row(
            new_id(),
            self._store.namespace,
            has_order=bool(ordering_keys(*self._calls)),
            written_at=milliseconds(clock.time() + self._contact.clock_offset),
            envelopes=pack(self._calls),
        )
        self.outcome = partial(_outcome_of, self._store, table.label, self.row.name)

    def send(self) -> dict[str, str] | None:
        """Returns the duplicates, or None if the row is left to the workers. It never raises."""
        if clock.monotonic() < self._contact.failed_at + REST_AFTER_OUTAGE:
            return None  # Not every request has to wait to learn that Redis is down.
        delivery, duplicates = Delivery(self._table, self._store, self._blocking), None
        try:
            duplicates = self._deliver(delivery)
            delivery.delete_sent()
        except Exception as error:
            if isinstance(error, Unavailable) and not delivery.is_partly_up():
                self._contact.failed_at = clock.monotonic()
            log.warning("left an outbox row to the workers", row=self.row.name, error=str(error))
        return duplicates

    def _deliver(self, delivery: Delivery) -> dict[str, str] | None:
        name = self.row.name
        if self._uncommitted_at and not self.row.has_order:
            # The usual way, with no query: a recent reading of the clock gives the deadline.
            delivery.seen_at = self._uncommitted_at
            with suppress(TooLate):
                return delivery.send(self.row, self._calls)
        rows = delivery.read(has_order=True) if self.row.has_order else delivery.read(name=name)
        self._contact.time = delivery.seen_at
        self._contact.clock_offset = delivery.seen_at - clock.time()
        earlier = list(takewhile(lambda row: row.name != name, rows))
        if len(earlier) < len(rows):
            # Rows with ordering keys go in turn, or this one could overtake one left behind.
            delivery.relay(earlier)
            return delivery.send(self.row, self._calls)
        # Another process has sent the row, or it is far back in line. A send that is past its
        # deadline stores nothing, but gets the answer that the other process got.
        delivery.seen_at = 0.0
        with suppress(TooLate):
            return delivery.send(self.row, self._calls)
        return None


def _calls_of(dispatches: list[Sent]) -> Iterator[list[Envelope]]:
    """Jobs share calls. A workflow has one to itself, which is uploaded in parts if it is large."""
    for is_workflow, group in groupby(dispatches, lambda each: isinstance(each.ref, WorkflowRef)):
        if is_workflow:
            yield from (list(outgoing.envelopes) for outgoing in group)
        else:
            yield from dispatching.chunks(_envelopes_of(group))


def _envelopes_of(dispatches: Iterable[Sent]) -> Iterator[Envelope]:
    return (envelope for outgoing in dispatches for envelope in outgoing.envelopes)
