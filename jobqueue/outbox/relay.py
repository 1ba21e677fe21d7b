"""The thread, in each of a worker's processes, that sends the rows left in the outboxes."""

import math
import threading
from collections.abc import Callable, Iterable

from jobqueue.dispatch import producer
from jobqueue.engine import keyless
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import backlogs
from jobqueue.engine.transitions.backlogs import Backlog
from jobqueue.engine.transitions.dispatching import TooLate
from jobqueue.jobs import events
from jobqueue.model import clock
from jobqueue.model.errors import Unavailable
from jobqueue.model.log import log
from jobqueue.outbox import access, encryption
from jobqueue.outbox.delivery import Delivery
from jobqueue.outbox.ordering import send_earlier_rows
from jobqueue.outbox.table import Table

INTERVAL = 2.0
_WAIT_AT_START = 3.0
_COPY_ENCRYPTION_EVERY = 60.0
"""Well within the hour for which a producer with no key is let through."""

_running: list["Relay"] = []


def register(source: Callable[[], Iterable[Table]]) -> None:
    if source not in access.sources:
        access.sources.append(source)
    access.shared.cache_clear()
    if send_earlier_rows not in events.outbox_senders:
        events.outbox_senders.append(send_earlier_rows)
    events.on("worker_started", _start)
    events.on("worker_stopping", _stop)


def _start() -> None:
    if producer.is_replaced():
        return  # A user's test is draining its in-memory queue.
    first_steps = []
    for table in access.shared():
        _running.append(relay := Relay(table, producer.default().store))
        first_steps.append(stepped := threading.Event())
        arguments = (relay, stepped)
        threading.Thread(target=_run, args=arguments, name="jobqueue-relay", daemon=True).start()
    # A worker that stops when its queues are empty should find the outbox's jobs in them.
    deadline = clock.monotonic() + _WAIT_AT_START
    for stepped in first_steps:
        stepped.wait(deadline - clock.monotonic())


def _run(relay: "Relay", first_step: threading.Event) -> None:
    relay.step()
    first_step.set()
    while not relay.stopping.wait(INTERVAL):
        relay.step()


def _stop() -> None:
    while _running:
        _running.pop().stopping.set()


class Relay:
    """Steps in when the oldest row is the same at two looks in a row.

    So it leaves new rows to their writers and a backlog to a relay that is making progress, and
    needs no lock or clock for that. Two that step in at once only repeat some work.
    """

    def __init__(self, table: Table, store: Store) -> None:
        self.stopping = threading.Event()
        self._table, self._store = table, store
        self._oldest: int | None = None
        self._is_new = True
        """Its first step sends whatever it finds."""
        self._refusals: dict[str, Exception] = {}
        self._logged_error = ""
        self._encrypted_since: float | None = math.nan
        """What it has last copied to the table. At first it equals nothing."""
        self._copy_at = -math.inf

    def step(self) -> None:
        """Looks at the table, and sends what has stayed."""
        try:
            previous, oldest = self._oldest, self._look()
            if oldest is not None and (oldest == previous or self._is_new):
                self._drain()
            self._copy_encryption()
            if self._logged_error:
                log.info("reconnected to the outbox", database=self._table.label)
            self._logged_error = ""
        except (Unavailable, TooLate):
            pass  # The worker reports an outage of Redis, and the next step reads afresh.
        except Exception as error:
            if str(error) != self._logged_error:
                text = "could not relay the outbox, and will reconnect"
                log.error(text, database=self._table.label, error=str(error))
            self._logged_error = str(error)
        self._is_new = False

    def _look(self) -> int | None:
        """An idle relay's one query at each step. Tells Redis of a backlog, and of its end."""
        had_rows = self._oldest is not None
        rows, oldest = self._table.measure(self._store.namespace)
        if rows or had_rows:
            backlogs.report(self._store, Backlog(self._table.label, rows, oldest or 0))
        self._oldest = oldest
        return oldest

    def _copy_encryption(self) -> None:
        if clock.monotonic() < self._copy_at:
            return
        self._copy_at = clock.monotonic() + _COPY_ENCRYPTION_EVERY
        since = keyless.encrypted_since(self._store, patience=INTERVAL)
        if since != self._encrypted_since:
            encryption.write_since(self._table, self._store.namespace, since)
            self._encrypted_since = since

    def _drain(self) -> None:
        delivery, looked_at = Delivery(self._table, self._store), clock.monotonic()
        for is_ahead_of_others in delivery.drain():
            if self.stopping.is_set() or not is_ahead_of_others:
                break
            if clock.monotonic() > looked_at + INTERVAL:
                self._look()
                looked_at = clock.monotonic()
        if delivery.deleted:
            log.info("relayed from the outbox", database=self._table.label, rows=delivery.deleted)
        for name, error in delivery.refusals.items():
            if name not in self._refusals:
                log.error("could not send an outbox row", row=name, error=str(error))
        self._refusals = delivery.refusals
        self._look()
