"""Finds the ticks that are due, and fires them. What is not due costs nothing.

1. `take` gives this worker some due schedules for a few seconds.
2. It dispatches their jobs like any others, each once under the name of its tick.
3. `finish` moves the schedules on.

If it dies on the way, another worker takes the same ticks, and their names keep it from storing a
job twice.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from jobqueue.engine import sealing
from jobqueue.engine.store import Store
from jobqueue.model import clock
from jobqueue.model.errors import JobQueueError, Unavailable
from jobqueue.model.log import log
from jobqueue.schedules import outcomes, timetable
from jobqueue.schedules.declaring import Declaration
from jobqueue.schedules.reconciling import Reconciler
from jobqueue.schedules.ticks import Firing, Tick
from jobqueue.schedules.timetable import NOBODY, Change, Schedule

POLL = 1.0
"""How soon a worker notices a schedule that has just been set or resumed."""
RECONCILE_EVERY = 10.0
RESEAL_EVERY = 600.0
_BETWEEN_PAGES = 0.05
_WHILE_UNAVAILABLE = 0.25
_AFTER_AN_ERROR = 5.0
_SKIPPED = {
    "unfinished": "skipped a tick, as its last job has not ended",
    "expired": "skipped a tick, as it has expired",
}


class Scheduler:
    """It runs in a worker's child, so a scheduled job's listeners and context sources do too."""

    def __init__(
        self,
        store: Store,
        max_payload: int,
        declarations: Sequence[Declaration],
        app: str,
        worker: str,
    ) -> None:
        app = app or "-"  # A worker that imports nothing must not own the stored schedules.
        self._store, self._max_payload, self._owners = store, max_payload, [app, NOBODY]
        self._reconciler = Reconciler(store, max_payload, declarations, app, worker)
        self._sweeper = outcomes.Sweeper(store)
        self._clock_offset = 0.0
        self._reconciled_at = -math.inf
        self._reseal_at = -math.inf if store.encryption_keys else math.inf
        self._reseal_cursor = 0
        self._logged: set[bytes] = set()

    def step(self) -> float:
        """`fire_due` for a thread that must go on."""
        try:
            return self.fire_due()
        except Unavailable as error:
            log.debug("could not fire the schedules", error=str(error))
            return _WHILE_UNAVAILABLE
        except Exception:
            log.exception("could not fire the schedules")
            return _AFTER_AN_ERROR

    def fire_due(self) -> float:
        """One step. Returns the seconds until it wants the next."""
        now = self._store.now()
        self._clock_offset = now - clock.monotonic()
        if not 0 <= now - self._reconciled_at < RECONCILE_EVERY:
            self._reconcile(now)
            self._sweeper.sweep_a_page()
        soonest = self._fire_some() if timetable.count(self._store) else math.inf
        if self._reseal_at <= now:
            self._reseal_some()
        return max(0, min(POLL, min(soonest, self._reseal_at) - self._now()))

    def _now(self) -> float:
        return clock.monotonic() + self._clock_offset

    def _reconcile(self, now: float) -> set[str]:
        touched = self._reconciler.reconcile(now)
        self._reconciled_at = now
        return touched

    def _fire_some(self) -> float:
        """Returns when the next schedule is due."""
        now, soonest, taken = timetable.take(self._store, self._owners)
        firing = Firing(self._store, self._max_payload, now)
        ticks: list[Tick] = []
        touched: set[str] | None = None
        for record, job in taken:
            with self._logging_errors(record):
                schedule = Schedule.read(record)
                if schedule.owner != NOBODY and schedule.name not in self._reconciler.declared:
                    # It is from other code of this app, whose last worker may just have stopped.
                    touched = self._reconcile(now) if touched is None else touched
                    if schedule.name in touched:
                        soonest = now
                        continue
                ticks.append(firing.due(schedule, job))
        if ticks:
            self._send(firing, ticks)
        return min([soonest or math.inf, *(tick.next / 1000 for tick in ticks if tick.next)])

    def _send(self, firing: Firing, ticks: list[Tick]) -> None:
        self._store.every()  # It notes which stores are down. Their ticks stay due.
        if down := self._store.missing:
            stores = (next(self._store.stores_of(tick.envelope.id)) for tick in ticks)
            ticks = [t for t, store in zip(ticks, stores, strict=True) if store.number not in down]
        try:
            firing.send(ticks)
        except JobQueueError as error:
            if isinstance(error, Unavailable) and not down:
                raise
            for tick in ticks:
                with suppress(Unavailable), self._logging_errors(tick.schedule.name.encode()):
                    firing.send([tick])
        for tick in ticks:
            about = {"job": tick.schedule.job, "job_id": tick.job_id}
            if tick.skipped:
                log.info(_SKIPPED[tick.skipped], **about)
            elif tick.job_id:
                log.info("scheduled", **about)

    @contextmanager
    def _logging_errors(self, schedule: bytes) -> Iterator[None]:
        """A schedule that cannot be fired holds up no other, and stays due for other workers."""
        try:
            yield
        except Unavailable:
            raise
        except Exception:
            if schedule not in self._logged:
                self._logged.add(schedule)
                log.exception("could not fire a schedule", schedule=schedule.decode())

    def _reseal_some(self) -> None:
        """Moves schedules to the first encryption key. Unlike jobs, they never end."""
        self._reseal_at = self._now() + RESEAL_EVERY  # An error must not hold up the ticks.
        self._reseal_cursor, jobs = timetable.jobs_page(self._store, self._reseal_cursor)
        for name, job in jobs.items():
            stored = timetable.unpacked(job)
            if (resealed := sealing.resealed(self._store, stored)) != stored:
                change = Change(name, {}, timetable.packed(resealed), job_was=job)
                timetable.change(self._store, [change])
        if self._reseal_cursor:
            self._reseal_at = self._now() + _BETWEEN_PAGES
        elif len(set(self._store.encryption_keys)) == 1:
            # Only while keys are being changed may a producer still store under an older one.
            self._reseal_at = math.inf
