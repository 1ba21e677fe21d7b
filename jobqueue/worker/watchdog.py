"""Enforces timeouts from inside a child, and tells stuck jobs from their healthy neighbours."""

import asyncio
import math
from time import monotonic

from jobqueue.worker.board import Board, Mark
from jobqueue.worker.pool import Pool
from jobqueue.worker.slot import Slot

TICK = 0.05
_TIME_TO_STOP = 1.0
"""How long a job may take to wind up after its timeout."""
_STALL = 0.5
_UNEXPLAINED_STALL = 5.0


class Watchdog:
    def __init__(self, pool: Pool, board: Board) -> None:
        self.has_stuck_jobs = False
        self._pool = pool
        self._board = board
        self._last_tick = monotonic()
        self._pinged_at: float | None = None
        self._compensated: dict[Slot, bytes] = {}

    def check(self) -> None:
        now = monotonic()
        self._board.beat()
        busy = [slot for slot in self._pool.slots if slot.job_id]
        if now - self._last_tick > _STALL:
            self._compensate(busy, now - self._last_tick)
        self._last_tick = now
        on_loop = [slot for slot in busy if slot.task]
        if on_loop and self._pinged_at is None:
            self._pinged_at = now
            self._pool.loop.call_soon_threadsafe(self._pong)
        for slot in busy:
            if slot.deadline <= now:
                self._overdue(slot, on_loop)
            if self._is_stuck(slot):
                self.has_stuck_jobs = True

    def healthy_jobs(self) -> int:
        """How many running jobs can be expected to end by themselves."""
        blocked = self.has_stuck_jobs and self._loop_stall() > _TIME_TO_STOP
        blocker = asyncio.current_task(self._pool.loop)
        # A job that blocks the loop within its own timeout may yet let the others go on.
        if any(s.task is blocker and monotonic() < s.deadline < math.inf for s in self._pool.slots):
            blocked = False
        return sum(
            1
            for slot in self._pool.slots
            if slot.job_id and not self._is_stuck(slot) and not (blocked and slot.task)
        )

    def _overdue(self, slot: Slot, on_loop: list[Slot]) -> None:
        """A coroutine that is late only because another blocks the loop has not timed out."""
        stall, blocker = self._loop_stall(), asyncio.current_task(self._pool.loop)
        if slot.task is None or slot.task is blocker or len(on_loop) == 1 or stall < _STALL:
            slot.time_out()
        elif stall > _UNEXPLAINED_STALL and not any(other.task is blocker for other in on_loop):
            for other in on_loop:
                self._board.mark(other.index, Mark.SUSPECT)
            self.has_stuck_jobs = True

    def _is_stuck(self, slot: Slot) -> bool:
        since = slot.timed_out_at
        return since is not None and monotonic() - since > _TIME_TO_STOP

    def _loop_stall(self) -> float:
        since = self._pinged_at
        return 0 if since is None else monotonic() - since

    def _pong(self) -> None:
        if (stall := self._loop_stall()) > _STALL:
            self._compensate(
                [slot for slot in self._pool.slots if slot.job_id and slot.task], stall
            )
        self._pinged_at = None

    def _compensate(self, slots: list[Slot], seconds: float) -> None:
        """Gives back time that a neighbour took. Once a run, as the culprit gets it too."""
        for slot in slots if len(slots) > 1 else ():
            if self._compensated.get(slot) != slot.job_id:
                self._compensated[slot] = slot.job_id
                slot.extend(seconds)
