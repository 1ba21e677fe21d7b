"""A worker on a clock that only the test moves, with a real Redis, scripts and executor."""

import asyncio
import heapq
import itertools
import math
from contextvars import copy_context
from types import SimpleNamespace

from jobqueue.engine.transitions import leases
from jobqueue.engine.transitions.holder import Holder
from jobqueue.model.names import new_id
from jobqueue.testing.inline import Inline
from jobqueue.worker.execution import guarding
from jobqueue.worker.execution.executor import Executor, drive
from jobqueue.worker.loop.exchange import ExchangeLoop

EPOCH = 2_000_000_000


class Fleet:
    """A job's `handle` runs as it starts, and its slot stays taken for its `takes` seconds."""

    def __init__(self, client):
        self.client, self.store = client, client.store
        self.slots = 16
        self.starts = []
        self.events = []
        self.claims = 0
        self.exchanges = 0
        self._declared = None
        self._order = itertools.count()
        self._boot()

    @property
    def now(self):
        return self.store.skew

    def run(self, seconds, beside=None):
        self._publish_guards()
        end = round(self.now + seconds, 3)
        # Each goes twice, since what one worker does can leave work for the other.
        workers = [self, beside] * 2 if beside else [self]
        while (moment := min([worker._work() for worker in workers][-2:])) <= end:
            self.store.skew = moment
        self.store.skew = end

    def drain(self, within=600):
        """Runs until no job is left unfinished."""
        end = self.now + within
        while self.unfinished():
            assert self.now < end, f"{self.unfinished()} jobs are left after {within} s"
            self.run(1)

    def crash(self, blame="crash"):
        blame = {run.job_id: blame for _, _, run in self._running if blame}
        leases.recover(self.store, leases.Death(self._holder.id, "it was killed", blame))
        self._boot()

    def lose(self):
        """Its whole worker falls silent, and another takes its jobs back."""
        self.store.skew += 3601
        leases.recover_expired(self.store, self._holder.id)
        self._boot()

    def heartbeat(self):
        """Of another worker, which then leaves."""
        leases.heartbeat(self.store, parent := new_id(), {}, [], 15)
        leases.recover(self.store, leases.Death(parent, "it stopped", {}))

    def claim(self):
        """One exchange. A guarded job that it brings has yet to ask."""
        self._exchange()

    def finish_without_starting_more(self):
        while self._running:
            self._loop.finish(heapq.heappop(self._running)[2])
        self._loop.receive(self._holder.exchange(self._loop.report(), 0))

    def hand_back_admitted(self):
        """Claims a job and gets it admitted, but gives it back as if no slot had come free."""
        self._exchange()
        self._loop.finish(heapq.heappop(self._running)[2])
        self._loop.receive(self._holder.exchange(self._loop.report(), 0))
        assert self._loop.pending
        self._loop.hand_back()

    def another(self, *queues, slots):
        """A second worker. Run it together with this one, by `run(seconds, beside=...)`."""
        other = Fleet(self.client)
        other.starts, other.slots = self.starts, slots
        other.serve(*queues)
        return other

    def serve(self, *queues):
        """From now on it claims from these queues only, or from all."""
        self._holder.served = queues

    def times(self, kind=object, **fields):
        """When jobs of this class, with these fields, started."""
        return [
            start.at
            for start in self.starts
            if isinstance(start.job, kind)
            and all(getattr(start.job, name) == value for name, value in fields.items())
        ]

    def counts(self):
        return self.client.status().queues["default"]

    def unfinished(self):
        queues = self.client.status().queues.values()
        return sum(q.ready + q.delayed + q.waiting + q.running for q in queues)

    def guard(self, kind):
        return next(guard for guard in self.client.status().guards if guard.kind == kind)

    def exists(self, *keys):
        return [key for key in keys if self.store.call("KEYS", self.store.keys[key])]

    def _boot(self):
        self._holder = Holder(self.store, new_id(), 3600)
        self._loop, self._running = ExchangeLoop(self._send_notes), []
        self._executor = Executor(self._holder, self._loop, self.store.now)

    def _send_notes(self):
        """Called from within a job, which may be waiting for the answer."""
        if self._loop.notes.due_at < math.inf:
            reply = self._holder.exchange(self._loop.report(), 0)
            self.events += reply.events
            self._loop.receive(reply)

    def _publish_guards(self):
        """Tests define classes as they go, which stands for a deploy."""
        if self._declared != (declared := guarding.declared_guards()):
            self._declared = declared
            self._executor = Executor(self._holder, self._loop, self.store.now)

    def _work(self):
        """Does all that is due now, and returns when there is more."""
        while True:
            while self._running and self._running[0][0] <= self.now:
                self._loop.finish(heapq.heappop(self._running)[2])
            reply = self._exchange()
            ends = self._running[0][0] if self._running else math.inf
            has_room = len(self._running) < self.slots
            if not (self._loop.has_news or ends <= self.now or (reply.work_left and has_room)):
                due = round(reply.next_due - EPOCH, 3) if reply.next_due else math.inf
                return max(min(ends, due), round(self.now + 0.001, 3))

    def _exchange(self):
        report = self._loop.report()
        reply = self._holder.exchange(report, max(0, self.slots - self._loop.load))
        self.exchanges += 1
        self.claims += len(reply.claims)
        self.events += reply.events
        self._loop.receive(reply)
        for probe in reply.probes:
            self._loop.answer_probe(probe, guarding.is_service_up(probe, Inline(None)))
        while self._loop.pending:
            self._start(self._loop.pending.popleft())
        return reply

    def _start(self, run):
        self._executor.identify(run)
        copy_context().run(drive, self._executor.perform(run, Inline(asyncio.run)))
        takes = 0
        if run.seconds is not None:
            self.starts.append(SimpleNamespace(at=self.now, job=run.job, error=run.error))
            takes = getattr(run.job, "takes", 0)
        heapq.heappush(self._running, (round(self.now + takes, 3), next(self._order), run))


def busiest(times, period):
    """The most starts in any period."""
    times = [round(time * 1000) for time in times]
    first, most = 0, 0
    for last, time in enumerate(times):
        while times[first] <= time - period * 1000:
            first += 1
        most = max(most, last - first + 1)
    return most
