"""How many jobs a child claims beyond its free slots, and when it asks for more.

Each call costs Redis as much as dozens of jobs do, so the aim is few calls, without hoarding jobs
that another worker could start.

- With a backlog, it claims what its slots will start before its next call is due anyway.
- With jobs so quick that this makes a large batch, it *streams*: Redis prepares the next batch
  while the slots run this one.
- With no backlog and jobs arriving all the time, it *polls* in place of waking for each.
"""

import math

from jobqueue.model import clock

CALL_EVERY = 0.01
"""For how long successes wait for a call, and so also how often a child polls."""

_HORIZON = 0.004
"""Extra jobs should all start within this many seconds."""
_PLAIN_HORIZON = 2 * CALL_EVERY
"""The same for plain jobs, which hold no key and no guard's room while they wait."""
_HORIZONS_PER_BATCH = 2
"""While streaming, a batch holds this many `_HORIZON`s of work: still under `CALL_EVERY`."""
_LARGE_BATCH = 64
_LARGE_BATCH_OF_OUR_WORK = 16
"""Replaces `_LARGE_BATCH` while the worker's own work, as on failures, outweighs the jobs'."""
_KEPT_WHILE_STREAMING = 0.8
"""How much of a measurement counts toward the next. With none, the two batches that are under way
would swing against each other, until one had all the jobs."""
_MOST = 1000
_GROWTH = 4


class Pace:
    def __init__(self, slots: int) -> None:
        self.extra = 0
        """How many jobs to claim beyond the free slots."""
        self.is_streaming = False
        self.is_polling = False
        self._slots = slots
        self._large_batch = _LARGE_BATCH
        self._measured_at = clock.monotonic()
        self._claimed_at = -math.inf
        self._jobs = 0.0
        self._seconds = 0.0

    def count(self, jobs: int, seconds: float, may_wait_longer: bool) -> None:
        """Takes the jobs dealt with since the last call, and the time that they ran in all.

        Run times say what the slots could do, and the recent rate says what the process does.
        A quiet or slow spell brings both down at once, so slow jobs are not hoarded.
        With `may_wait_longer`, `_PLAIN_HORIZON` applies.
        """
        now = clock.monotonic()
        self._jobs += jobs
        self._seconds += seconds
        elapsed = now - self._measured_at
        by_rate = self._jobs * min(_GROWTH, _HORIZON / elapsed)
        estimate = int(min(by_rate, self._jobs_by_run_time(_HORIZON), _MOST))
        are_slots_mostly_idle = self._seconds < elapsed
        self._large_batch = _LARGE_BATCH_OF_OUR_WORK if are_slots_mostly_idle else _LARGE_BATCH
        is_quick = estimate >= self._large_batch
        if may_wait_longer and not is_quick:
            # The rate of so few jobs varies too much to go by.
            most = min(self._jobs * _GROWTH, self._large_batch - 1)
            estimate = int(min(self._jobs_by_run_time(_PLAIN_HORIZON), most))
        elif is_quick and self.is_streaming:
            estimate = min(estimate * _HORIZONS_PER_BATCH, _MOST)
        if elapsed < (_HORIZON if self.is_streaming else CALL_EVERY):
            self.extra = max(self.extra, estimate)
        else:
            self.extra = estimate
            self._measure_anew(_KEPT_WHILE_STREAMING if self.is_streaming else 0)

    def start_over(self) -> None:
        """Call it when claimed jobs have had to go back, since no slot came free."""
        self.extra = 0
        self._measure_anew(kept=0)

    def note_reply(self, has_claimed: bool, is_work_left: bool, running: int) -> None:
        now = clock.monotonic()
        is_steady = has_claimed and now - self._claimed_at < 1.5 * CALL_EVERY
        self.is_polling = is_steady and running >= 2 and not is_work_left
        self.is_streaming = is_work_left and self.extra >= self._large_batch
        if has_claimed:
            self._claimed_at = now

    def want(self, load: int) -> int:
        """How many to claim, given how many are running or waiting for a slot."""
        batch = self._slots + self.extra
        capacity = batch + self.extra if self.is_streaming else batch
        return max(0, min(batch, capacity - load, _MOST))

    def most_to_report(self) -> int:
        """A call that took both batches would leave the slots idle, and then Redis."""
        return self._slots + self.extra if self.is_streaming else _MOST

    def _measure_anew(self, kept: float) -> None:
        now = clock.monotonic()
        self._measured_at = now - (now - self._measured_at) * kept
        self._jobs *= kept
        self._seconds *= kept

    def _jobs_by_run_time(self, horizon: float) -> float:
        return self._slots * horizon * self._jobs / (self._seconds or 1e-9)
