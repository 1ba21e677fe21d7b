"""Sending rows to Redis, so that each takes effect once however many processes send it.

Redis keeps a receipt under the row's name, and ignores a row that has one. The receipt goes two
minutes after the row is deleted. A sender might read a row and then stall for longer than that,
so each send has a deadline: one minute after a moment, on Redis's own clock, at which the row had
not yet been deleted. No process therefore needs a lock on a row.

A sender can die between deleting a row and telling Redis, so a receipt also expires by itself after
31 days. No deadline is therefore later than 30 days after the row was written.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from jobqueue.dispatch import idempotency, producer
from jobqueue.engine.queries import job_queries
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import backlogs, dispatching
from jobqueue.engine.transitions.dispatching import Receipt, TooLate, forget_receipts, send_once
from jobqueue.model.envelope import Envelope, ordering_keys, signals_key
from jobqueue.model.errors import Unavailable
from jobqueue.model.log import log
from jobqueue.outbox.table import Calls, Row, Table, unpack

SEND_WITHIN = 60.0
_ROW_LASTS_DAYS = 30
BATCH_ROWS = 100

Blocking = Callable[[Callable[[], Any]], Any]
"""Makes a call that waits for Redis. An async adapter moves it off the event loop."""


class Delivery:
    """One sender's way through some of a table's rows, oldest first."""

    def __init__(self, table: Table, store: Store, blocking: Blocking = operator.call) -> None:
        self.seen_at = 0.0
        """Redis's time at a moment when the rows in hand had not been deleted."""
        self.refusals: dict[str, Exception] = {}
        """By the row's name. Such a row stays, and holds up only its own ordering keys."""
        self.kept: set[str] = set()
        """The rows that were refused, or wait for a store or for an earlier row."""
        self.blocked_keys: set[str] = set()
        """The ordering keys of those rows, and of the signals to their jobs."""
        self.deleted = 0
        self._table, self._store, self._blocking = table, store, blocking
        self._duplicates: dict[str, str] = {}
        """Those that it has relayed, until it deletes their rows."""
        self._receipts: dict[str, list[str]] = {}
        self._stands_for: dict[str, str] = {}
        """For each duplicate that it knows of, the id of the earlier job."""
        self._skips_rows = False

    def read(self, limit: int = BATCH_ROWS, **equal: object) -> list[Row]:
        self.seen_at, self._skips_rows = self._blocking(self._store.now), bool(equal)
        return self._table.read(self._store.namespace, limit, **equal)

    def send(self, row: Row, calls: Calls) -> dict[str, str] | None:
        """Returns the duplicates, or None if the row must wait for an earlier one."""
        not_after = min(self.seen_at + SEND_WITHIN, _last_chance(row))
        names = [f"{row.name}.{number}" for number in range(len(calls))]
        duplicates: dict[str, str] = {}
        try:
            self._look_up_duplicates(calls)
            if self._keys_of(calls) & self.blocked_keys or self._may_overtake_a_job(calls):
                self._block(calls)
                return None
            for call, name in zip(calls, names, strict=True):
                envelopes, receipt = self._readdressed(call), Receipt(name, not_after)
                found = self._blocking(partial(send_once, self._store, envelopes, receipt))
                duplicates |= found
                self._stands_for |= found
        except Exception:
            self._block(calls)
            raise
        self._receipts[row.name] = names
        return duplicates

    def _look_up_duplicates(self, calls: Calls) -> None:
        """A signal may be for a duplicate whose row has been relayed, and deleted, before now."""
        signals = (each.options.get("signal", {}) for call in calls for each in call)
        for id in dict.fromkeys(each["to"] for each in signals if "may_be_for_duplicate" in each):
            if earlier := self._blocking(partial(backlogs.earlier_job, self._store, id)):
                self._stands_for[id] = earlier

    def _readdressed(self, call: list[Envelope]) -> list[Envelope]:
        """A signal to a job that has turned out to be a duplicate goes to the earlier job."""
        envelopes = []
        for each in call:
            signal = each.options.get("signal")
            if signal and signal["to"] in self._stands_for:
                signal = signal | {"to": self._stands_for[signal["to"]]}
                envelopes.append(each._replace(options=each.options | {"signal": signal}))
            else:
                envelopes.append(each)
        return envelopes

    def _keys_of(self, calls: Calls) -> set[str]:
        return ordering_keys(*calls, *map(self._readdressed, calls))

    def _may_overtake_a_job(self, calls: Calls) -> bool:
        """Whether a signal is for a job that Redis lacks, and that may be in a skipped row."""
        if not self._skips_rows:
            return False
        envelopes = [each for call in calls for each in self._readdressed(call)]
        ids = {each.options["signal"]["to"] for each in envelopes if "signal" in each.options}
        ids -= {each.id for each in envelopes}
        read = partial(job_queries.read_state, self._store)
        return not all(self._blocking(partial(read, id)) for id in ids)

    def _block(self, calls: Calls) -> None:
        self.blocked_keys |= self._keys_of(calls)
        self.blocked_keys |= {signals_key(each.id) for call in calls for each in call}

    def drain(self, **equal: object) -> Iterator[bool]:
        """Relays and deletes all such rows, a batch at a time.

        Between batches it yields whether it is ahead of any other process that does the same.
        """
        # Fails on a read-only replica, which may still show rows that were deleted long ago.
        self._table.delete([""])
        while True:
            # Always from the start: a row with a low id may have been committed since.
            limit = BATCH_ROWS + 2 * len(self.kept)
            rows = self.read(limit, **equal)
            try:
                self.relay([row for row in rows if row.name not in self.kept])
            finally:
                is_ahead = self.delete_sent()
            if len(rows) < limit:
                return
            yield is_ahead

    def relay(self, rows: list[Row]) -> None:
        """Sends rows that their writers have not."""
        for row in rows:
            try:
                calls = [[_as_of(row, each) for each in call] for call in unpack(row.envelopes)]
                if duplicates := self.send(row, calls):
                    ids = (each.id for call in calls for each in call)
                    self._duplicates |= {id: duplicates[id] for id in ids if id in duplicates}
                    _log_refusals(duplicates)
            except Unavailable:
                if not self.is_partly_up():
                    raise
            except TooLate:
                if self.seen_at < _last_chance(row):
                    raise
                self.refusals[row.name] = _too_old(row)
            except Exception as error:
                self.refusals[row.name] = error
            if row.name not in self._receipts:
                self.kept.add(row.name)

    def is_partly_up(self) -> bool:
        """After an `Unavailable`, whether Redis has other stores that do answer."""
        store = self._store
        with suppress(Unavailable):
            return store.count > 1 and bool(self._blocking(store.every) and store.missing)
        return False

    def delete_sent(self) -> bool:
        """Returns False if another process had deleted them all first."""
        sent, self._receipts = self._receipts, {}
        if not sent:
            return True
        if self._duplicates:
            # First, since refs and signals look for these once their row has gone.
            self._blocking(partial(backlogs.keep_duplicates, self._store, self._duplicates))
            self._duplicates = {}
        deleted = self._table.delete(list(sent))
        self.deleted += deleted
        receipts = [receipt for of_row in sent.values() for receipt in of_row]
        with suppress(Unavailable):  # A receipt that stays behind costs only its few bytes.
            self._blocking(partial(forget_receipts, self._store, receipts))
        return deleted > 0


def is_relayed(store: Store) -> bool:
    """Workers relay to the default connection, so a row can hold only what is meant for that."""
    default = producer.default().store
    return (store.link.label, store.namespace) == (default.link.label, default.namespace)


def _log_refusals(duplicates: dict[str, str]) -> None:
    """The writer would have got this error. A job is stored as a failure instead."""
    for id, holder in duplicates.items():
        if id.startswith("refusal of "):
            log.warning("a signal from the outbox came after its job had ended")
        if other_class := dispatching.other_class(duplicates, id):
            error = idempotency.taken_by(other_class, holder)
            log.error("a workflow from the outbox was not queued", id=id, error=str(error))


def _last_chance(row: Row) -> float:
    return row.written_at / 1000 + _ROW_LASTS_DAYS * 24 * 3600


def _too_old(row: Row) -> TooLate:
    return TooLate(
        f"It has waited over {_ROW_LASTS_DAYS} days, so Redis no longer knows whether its jobs "
        f"were queued. To send it all the same, set written_at to the present, in milliseconds "
        f"since 1970, in the row named {row.name!r}. To give it up, delete it."
    )


def _as_of(row: Row, envelope: Envelope) -> Envelope:
    """A delay and an expiry count from the commit, however long the row has waited since."""
    options = envelope.options
    is_timed = "delay" in options or "start_within" in options.get("state", {})
    if not is_timed or "at" in options or "flow" in options:
        return envelope
    options = dict(options)
    options["at"] = row.written_at + options.pop("delay", 0)
    return envelope._replace(options=options)
