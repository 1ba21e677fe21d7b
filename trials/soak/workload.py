"""Dispatches the mix of jobs at an even pace, and keeps what each accepted job was promised."""

import itertools
import math
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace

import jobqueue
from trials.soak import app


@dataclass(frozen=True)
class Promise:
    """What must become of the job with one number `n`."""

    copies: int = 1
    """How many stored jobs carry the number."""
    not_before: float = 0
    after: tuple[int, ...] = ()
    fails: bool = False
    follows: int | None = None
    """The job before it under its ordering key."""
    guarded: bool = False
    rows: int = 0
    cancelled_at: float | None = None
    """When Redis had the request to cancel it."""


class Workload:
    def __init__(self, rng):
        self.promises = {}
        self._rng = rng
        self._numbers = itertools.count()
        self._to_cancel = deque()
        self._last_of_stream = {}

    def run(self, jobs, seconds):
        """Goes on until Redis has accepted that many. A dispatch that raises promises nothing."""
        weights = {
            self._sync: 14,
            self._async: 10,
            self._delayed: 6,
            self._retrying: 6,
            self._guarded: 6,
            self._partitioned: 6,
            self._slow: 12,
            self._doomed: 2,
            self._unique: 14,
            self._debounced: 10,
            self._ordered: 6,
            self._fair: 6,
            self._chain: 14,
            self._batch: 6,
            self._long: 1,
            self._overrunning: 2,
            self._resumable: 2,
            self._cancelled: 2,
            self._waiting: 10,
            self._gathered: 4,
            self._celery: 10,
        }
        began = time.monotonic()
        while len(self.promises) < jobs:
            time.sleep(max(0, began + seconds * len(self.promises) / jobs - time.monotonic()))
            (kind,) = self._rng.choices(list(weights), list(weights.values()))
            with suppress(jobqueue.Unavailable):
                self.promises |= kind()
                self._cancel_those_due()

    def _cancel_those_due(self):
        while self._to_cancel and self._to_cancel[0][0] <= time.monotonic():
            _, n, ref = self._to_cancel[0]
            # A call that raises may have taken effect, so from here on the job need not succeed.
            self.promises[n] = replace(self.promises[n], cancelled_at=math.inf)
            ref.cancel(running=True)
            self.promises[n] = replace(self.promises[n], cancelled_at=time.time())
            self._to_cancel.popleft()

    def _new(self, kind, count, **fields):
        return [
            kind(**{"n": next(self._numbers), "seconds": self._rng.uniform(0, 0.02)} | fields)
            for _ in range(count)
        ]

    def _send(self, jobs, delay=None, **promised):
        jobqueue.dispatch_many(jobs, delay=delay)
        return {job.n: Promise(**promised) for job in jobs}

    def _sync(self):
        return self._send(self._new(app.Sync, 25))

    def _async(self):
        return self._send(self._new(app.Async, 25))

    def _slow(self):
        """These make sure that a fault finds jobs in flight."""
        kind = self._rng.choice([app.Sync, app.Async])
        return self._send(self._new(kind, 1, seconds=self._rng.uniform(1, 3)))

    def _long(self):
        """These outlast a lease."""
        kind = self._rng.choice([app.Sync, app.Async])
        return self._send(self._new(kind, 1, seconds=self._rng.uniform(16, 20)))

    def _overrunning(self):
        return self._send(self._new(app.Overruns, 1, on_socket=self._rng.random() < 0.5))

    def _resumable(self):
        return self._send(self._new(app.Resumable, 1, rows=80, seconds=0.05), rows=80)

    def _cancelled(self):
        (job,) = self._new(app.Cancellable, 1, seconds=4)
        self._to_cancel.append((time.monotonic() + 0.5, job.n, job.dispatch()))
        return {job.n: Promise()}

    def _waiting(self):
        (job,) = self._new(app.Parent, 1, child=next(self._numbers))
        ref = job.dispatch()
        # They are promised even if the signal cannot be sent.
        self.promises |= {job.n: Promise(), job.child: Promise()}
        ref.signal("go", job.n)
        return {}

    def _gathered(self):
        return self._send(self._new(app.Gathered, 15), guarded=True)

    def _celery(self):
        app.celery_task.delay(n := next(self._numbers))
        return {n: Promise()}

    def _delayed(self):
        delay = self._rng.uniform(0.1, 20)
        return self._send(self._new(app.Sync, 20), delay, not_before=time.time() + delay)

    def _retrying(self):
        return self._send(self._new(app.Retrying, 10, failures=self._rng.randint(1, 2)))

    def _doomed(self):
        return self._send(self._new(app.Retrying, 1, failures=3), fails=True)

    def _guarded(self):
        account = self._rng.randrange(50)
        jobs = self._new(app.Guarded, 9, account=account)
        jobs += self._new(app.Guarded, 1, account=account, failures=1)
        return self._send(jobs, guarded=True)

    def _partitioned(self):
        jobs = self._new(app.Partitioned, 5, tenant=self._rng.randrange(50))
        return self._send(jobs, guarded=True)

    def _unique(self):
        (job,) = self._new(self._rng.choice([app.Unique, app.UntilStarted]), 1)
        ids = {job.dispatch(delay=0.1).id for _ in range(2)}
        return {job.n: Promise(copies=len(ids))}

    def _debounced(self):
        jobs = self._new(app.Debounced, 3, topic=next(self._numbers))
        for job in jobs:
            job.dispatch()
        return {jobs[-1].n: Promise()}

    def _ordered(self):
        stream, promises = self._rng.randrange(20), {}
        jobs = self._new(app.Ordered, 1, stream=stream, failures=self._rng.randint(0, 1))
        jobs += self._new(app.Ordered, 9, stream=stream)
        jobqueue.dispatch_many(jobs)
        for job in jobs:
            promises[job.n] = Promise(follows=self._last_of_stream.get(stream))
            self._last_of_stream[stream] = job.n
        return promises

    def _fair(self):
        jobs = self._new(app.Fair, 10, tenant=self._rng.randrange(20))
        jobqueue.dispatch_many(jobs, priority=self._rng.choice([0, 0, 5]))
        return {job.n: Promise() for job in jobs}

    def _chain(self):
        links = self._new(app.Sync, 2) + self._new(app.Async, 2)
        jobqueue.chain(*links).dispatch()
        later = {b.n: Promise(after=(a.n,)) for a, b in itertools.pairwise(links)}
        return {links[0].n: Promise()} | later

    def _batch(self):
        members = self._new(app.Async, 8) + self._new(app.Retrying, 2, failures=1)
        then, always, catch = self._new(app.Sync, 3)
        jobqueue.batch(members, then=then, always=always, catch=catch).dispatch()
        callback = Promise(after=tuple(job.n for job in members))
        return {job.n: Promise() for job in members} | {then.n: callback, always.n: callback}
