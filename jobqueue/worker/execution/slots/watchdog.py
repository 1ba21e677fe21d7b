"""Enforces time limits from inside a child, and tells stuck jobs from their healthy neighbours."""

import asyncio
from functools import partial

import psutil

from jobqueue.model import clock
from jobqueue.model.errors import JobCancelled, JobTimeout
from jobqueue.worker.execution.run import Run
from jobqueue.worker.execution.slots import interrupting
from jobqueue.worker.execution.slots.pool import Pool
from jobqueue.worker.execution.slots.slot import Slot
from jobqueue.worker.protocol.shared_status import Mark, SharedStatus

TICK = 0.05
_TIME_TO_NOTICE = 0.1
"""How long an interrupted job may stay in a call before its socket is shut."""
_TIME_TO_STOP = 1.0
"""How long it may take to wind up before it counts as stuck."""
_STUCK_FOR = 2.0
"""How long a stuck job may go on before its process is replaced, which ends it."""
_STUCK_AND_CANCELLED_FOR = 10.0
"""No retry waits for such a job, and its `finally` should get to run."""
_STUCK_BESIDE_LONG_JOB_FOR = 30.0
"""A new process would not help: the old one has to stay for the long job."""
_STALL = 0.5
_UNEXPLAINED_STALL = 5.0


class Watchdog:
    """Time that a neighbour takes, by blocking the loop or holding the GIL, is given back.

    So is time that a job waits for Redis, or spends in the debugger.
    """

    def __init__(self, pool: Pool, status: SharedStatus) -> None:
        self.needs_new_process = False
        """Whether only the end of this process will stop a job."""
        self._pool = pool
        self._status = status
        self._last_tick = clock.monotonic()
        self._pinged_at: float | None = None
        """When the event loop was asked to answer, until it has."""
        self._unexplained = 0.0
        """How much of the loop's present stall no job is known to have caused."""
        self._compensated: dict[Slot, bytes] = {}
        self._between_calls: dict[Slot, tuple[float, float]] = {}
        """For a slot that is in no call: when its last one began, and for how long it is out."""

    def check(self) -> None:
        now = clock.monotonic()
        elapsed, self._last_tick = now - self._last_tick, now
        self._status.beat()
        busy = self._busy_slots()
        if elapsed > _STALL:
            self._compensate(list(busy), elapsed)
        on_loop = [slot for slot in busy if slot.task]
        blocker = self._on_the_loop_now() if on_loop else None
        if self._pinged_at is not None:
            self._account_for_stall(on_loop, blocker, elapsed)
        elif on_loop:
            self._pinged_at, self._unexplained = now, 0
            self._pool.loop.call_soon_threadsafe(self._pong)
        for slot, run in busy.items():
            if self._pool.exchanges.cancelling.issuperset(run.ids):
                run.is_cancelled = True
            if run.is_waiting_for_redis:
                slot.extend(elapsed)
            if slot.stuck_since is not None:
                self._handle_stuck(slot, run, now - slot.stuck_since, busy, blocker)
            elif slot.is_in_call:
                self._watch_call(slot, run, on_loop, blocker)
            elif (interrupted_at := slot.interrupted_at) is None:
                self._watch_between_calls(slot, run, elapsed, blocker)
            elif now - interrupted_at >= _TIME_TO_NOTICE:
                # Also when it is late, since this process may have been paused meanwhile.
                slot.unblock(has_its_thread=slot.task is None or slot is blocker)
                if now - interrupted_at >= _TIME_TO_STOP:
                    slot.declare_stuck(run, interrupted_at)
                    self._pool.replace(slot)

    @property
    def has_stuck_jobs(self) -> bool:
        return self.needs_new_process or any(slot.stuck_since for slot in self._pool.slots)

    def hopeless_jobs(self) -> set[bytes]:
        """The running jobs that cannot be expected to end by themselves."""
        is_blocked = False
        if self.needs_new_process and self._loop_stall() > _TIME_TO_STOP:
            # A job that blocks the loop within its own timeout may yet let the others go on.
            blocker = self._on_the_loop_now()
            is_blocked = blocker is None or blocker.stuck_since is not None
        hopeless, healthy = set(), set()
        for slot, run in self._busy_slots().items():
            if slot.stuck_since is not None or (is_blocked and (slot.task or slot.awaits_loop)):
                hopeless.update(run.ids)
            else:
                healthy.update(run.ids)
        return hopeless - healthy

    def _busy_slots(self) -> dict[Slot, Run]:
        return {slot: run for slot in self._pool.slots if (run := slot.run)}

    def _on_the_loop_now(self) -> Slot | None:
        task = asyncio.current_task(self._pool.loop)
        return next((slot for slot in self._pool.slots if task and slot.task is task), None)

    def _watch_call(self, slot: Slot, run: Run, on_loop: list[Slot], blocker: Slot | None) -> None:
        began, deadline = slot.began, slot.deadline
        kind: type[BaseException] = JobTimeout
        if run.is_cancelled and run.seconds is None and run.error is None:
            kind = JobCancelled
        elif clock.monotonic() < deadline:
            return
        elif interrupting.is_in_debugger(slot.thread):
            slot.extend(slot.timeout or 0)
            return
        # A coroutine that is late only because another blocks the loop has not timed out.
        if not self._is_held_up(slot, blocker) or len(on_loop) == 1:
            neighbours = [other for other in on_loop if other is not slot]
            slot.interrupt(began, kind, partial(_is_not_a_neighbours, neighbours, slot is blocker))
        elif self._unexplained > _UNEXPLAINED_STALL and kind is JobTimeout:
            for other in on_loop:
                self._status.mark(other.index, Mark.SUSPECT)
            self.needs_new_process = True

    def _watch_between_calls(
        self, slot: Slot, run: Run, elapsed: float, blocker: Slot | None
    ) -> None:
        """A log handler or an integration can hang too, where no exception may be raised."""
        began, seconds = self._between_calls.get(slot, (0, 0))
        is_excused = run.is_waiting_for_redis or slot.awaits_loop or self._is_held_up(slot, blocker)
        # Counting starts at the second look, and a frozen process adds two ticks at most.
        seconds = 0 if began != slot.began or is_excused else seconds + min(elapsed, 2 * TICK)
        self._between_calls[slot] = slot.began, seconds
        if seconds > run.plan.side_timeout:
            slot.declare_stuck(run, None)

    def _handle_stuck(
        self, slot: Slot, run: Run, seconds: float, busy: dict[Slot, Run], blocker: Slot | None
    ) -> None:
        slot.unblock(has_its_thread=slot.task is None or slot is blocker)
        if not slot.is_replaced:
            self._pool.replace(slot)
        patience = _STUCK_AND_CANCELLED_FOR if run.is_cancelled else _STUCK_FOR
        long_ago = clock.monotonic() - seconds - _TIME_TO_STOP
        if slot is blocker:
            patience = _STUCK_FOR
        elif any(other.stuck_since is None and other.began < long_ago for other in busy):
            patience = _STUCK_BESIDE_LONG_JOB_FOR
        # A lone slot has one spare, so no job ever runs beside its stuck one.
        if seconds >= patience or not self._pool.spares:
            self.needs_new_process = True

    def _is_held_up(self, slot: Slot, blocker: Slot | None) -> bool:
        """Whether its job is on the event loop, which something else is blocking."""
        return slot.task is not None and slot is not blocker and self._loop_stall() >= _STALL

    def _account_for_stall(self, on_loop: list[Slot], blocker: Slot | None, seconds: float) -> None:
        if blocker is None:
            self._unexplained += seconds
            return
        for slot in on_loop:
            if slot is not blocker:
                slot.extend(seconds)

    def _loop_stall(self) -> float:
        since = self._pinged_at
        return 0 if since is None else clock.monotonic() - since

    def _pong(self) -> None:
        if self._unexplained > _STALL:
            self._compensate([slot for slot in self._busy_slots() if slot.task], self._unexplained)
        self._pinged_at = None

    def _compensate(self, slots: list[Slot], seconds: float) -> None:
        """For a stall whose cause is unknown. Once a run, as the culprit gets the time too."""
        for slot in slots if len(slots) > 1 else ():
            if (run := slot.run) and self._compensated.get(slot) != run.id:
                self._compensated[slot] = run.id
                slot.extend(seconds)


def _is_not_a_neighbours(
    neighbours: list[Slot], blocks_loop: bool, process: psutil.Process, started_at: float
) -> bool:
    """Whether a subprocess of the event loop's thread can only be the interrupted job's."""
    if any(each.spawned and process in each.spawned.processes for each in neighbours):
        return False
    return blocks_loop or all(each.began > started_at for each in neighbours)
