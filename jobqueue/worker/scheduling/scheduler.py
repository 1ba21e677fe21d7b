"""Finds the ticks that are due, and fires them. What is not due costs nothing.

1. `take` gives this worker some due schedules for a few seconds. Redis picks the stored ones.
   Those in code only their own workers can fire, so each worker names the ones that it awaits.
2. The worker makes their jobs.
3. `fire` stores the jobs and moves the schedules on, unless someone else has meanwhile.
"""

import heapq
import math
from collections.abc import Sequence
from functools import partial

from jobqueue.dispatch.sealing import reseal_envelope
from jobqueue.dispatch.ticks import Firing
from jobqueue.engine.store import Store, milliseconds
from jobqueue.jobs.schedules import Declaration
from jobqueue.model import clock
from jobqueue.model.errors import Unavailable
from jobqueue.model.log import log
from jobqueue.schedules import timetable as schedules
from jobqueue.schedules.timetable import BATCH, HOLD, Schedule, ScheduledJob, Sighting, Tick
from jobqueue.worker.scheduling.declared import DeclaredSchedules

POLL = 1.0
"""How soon a worker notices a schedule that has just been set or resumed."""
RECONCILE_EVERY = 30.0
RESEAL_EVERY = 600.0
_BETWEEN_PAGES = 0.05


class Scheduler:
    def __init__(
        self,
        store: Store,
        max_payload: int,
        declarations: Sequence[Declaration],
        app: str,
        worker: str,
    ) -> None:
        self._store, self._max_payload = store, max_payload
        self._declared = DeclaredSchedules(store, max_payload, declarations, app, worker)
        self._awaited: dict[str, int] = {}
        """When to look at each schedule in code next, in milliseconds."""
        self._agenda: list[tuple[int, str]] = []
        """The same as a heap."""
        self._reconcile_at = -math.inf
        self._clock_offset = 0.0
        self._unreadable: set[str] = set()
        self._reseal_at = -math.inf if store.cipher else math.inf
        self._reseal_cursor = 0

    def fire_due(self) -> float:
        """One pass. Returns the seconds until the next."""
        is_idle = not self._agenda and self._now() < min(self._reconcile_at, self._reseal_at)
        if is_idle and not schedules.has_stored(self._store):
            return POLL
        try:
            next_stored = self._round()
            # Redis's clock, which the round has read, may be ahead of where we thought it was.
            if self._next_in_code() <= self._now():
                next_stored = self._round()
        except BaseException:
            self._reconcile_at = -math.inf  # That restores the agenda.
            raise
        if self._reseal_at <= self._now():
            self._reseal_some()
        soonest = min(next_stored, self._next_in_code(), self._reseal_at)
        return max(0, min(POLL, soonest - self._now()))

    def _reseal_some(self) -> None:
        """Moves stored schedules to the first encryption key. Unlike jobs, they never end."""
        cipher = self._store.cipher
        self._reseal_at = self._now() + RESEAL_EVERY  # An error must not hold up the ticks.
        reseal = partial(reseal_envelope, cipher=cipher)
        self._reseal_cursor = schedules.reseal_page(self._store, self._reseal_cursor, reseal)
        if self._reseal_cursor:
            self._reseal_at = self._now() + _BETWEEN_PAGES
        elif len(cipher.digests("")) == 1:
            # Only while keys are being changed may a producer still store under an older one.
            self._reseal_at = math.inf

    def _now(self) -> float:
        return clock.monotonic() + self._clock_offset

    def _next_in_code(self) -> float:
        return min(self._reconcile_at, self._agenda[0][0] / 1000 if self._agenda else math.inf)

    def _round(self) -> float:
        """Returns when the next stored schedule is due."""
        if self._reconcile_at <= self._now():
            self._reconcile()
        due: list[str] = []
        while self._agenda and self._agenda[0][0] / 1000 <= self._now() and len(due) < BATCH:
            due.append(heapq.heappop(self._agenda)[1])
        now, next_stored, sightings = schedules.take(self._store, due)
        self._clock_offset = now - clock.monotonic()
        firing = Firing(self._store, self._max_payload)
        ticks = [tick for seen in sightings if (tick := self._tick(seen, firing, now))]
        if ticks:
            _log_the_jobs(ticks, firing.send(ticks))
        soonest = [tick.next / 1000 for tick in ticks if tick.next]
        return min([*soonest, next_stored or math.inf])

    def _reconcile(self) -> None:
        now = self._store.now()
        self._clock_offset = now - clock.monotonic()
        self._awaited |= self._declared.reconcile(now, self._awaited)
        self._agenda = sorted((at, key) for key, at in self._awaited.items())
        self._reconcile_at = now + RECONCILE_EVERY

    def _tick(self, seen: Sighting, firing: Firing, now: float) -> Tick | None:
        """A schedule that cannot be fired holds up no other, and stays due for other workers."""
        try:
            if seen.kind == "code":
                return self._tick_in_code(seen, firing, now)
            schedule = Schedule.read("stored", seen.key, seen.record)
            following = schedule.next_after(now)
            [stored] = schedules.unpacked(seen.envelopes)
            job = ScheduledJob(0, firing.renewed(stored, schedule.next))
            return Tick(schedule, [job], following)
        except Unavailable:
            raise
        except Exception:
            if seen.key not in self._unreadable:
                self._unreadable.add(seen.key)
                log.exception("could not fire a schedule", schedule=seen.key)
            return None

    def _tick_in_code(self, seen: Sighting, firing: Firing, now: float) -> Tick | None:
        if not seen.record:
            self._reconcile_at = -math.inf
            return None
        schedule = Schedule.read("code", seen.key, seen.record)
        following = schedule.next_after(now)
        if seen.is_taken or schedule.paused:
            self._await(schedule.key, following)
        elif schedule.next > now * 1000:
            self._await(schedule.key, schedule.next)
        else:
            # Another worker has taken it, and may die before it has fired it.
            self._await(schedule.key, min(following, milliseconds(now + HOLD)))
        if not seen.is_taken:
            return None
        jobs = []
        for position, member in enumerate(self._declared.by_key[schedule.key]):
            try:
                envelope = firing.envelope(member.job, member.queue, schedule.next)
            except Exception:
                log.exception("could not dispatch a scheduled job", job=schedule.job)
            else:
                jobs.append(ScheduledJob(position, envelope, member.mark(self._store.cipher)))
        firing.refuse_changed_keys([job.envelope for job in jobs])
        return Tick(schedule, jobs, following, self._declared.twins(schedule, now))

    def _await(self, key: str, at: int) -> None:
        self._awaited[key] = at
        heapq.heappush(self._agenda, (at, key))


def _log_the_jobs(ticks: list[Tick], not_stored: dict[str, str]) -> None:
    for tick in ticks:
        for job in tick.jobs:
            id, name = job.envelope.id, tick.schedule.job
            if id not in not_stored:
                log.info("scheduled", job=name, job_id=id)
            elif unfinished := not_stored[id]:
                log.info(
                    "skipped a tick, as its last job has not ended", job=name, job_id=unfinished
                )
