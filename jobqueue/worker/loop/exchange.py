"""The exchange loop: what a holder tells Redis next, and what it makes of the answer.

It does no I/O and starts no threads, so a worker's child, the `jobs` fixture and the tests all
drive this one class:

    report = loop.report()
    loop.receive(holder.exchange(report, want))
    while loop.pending:
        run = loop.pending.popleft()
        drive(executor.perform(run, runner))
        loop.finish(run)

Any thread may take from `pending`, add to `notes` and call `finish`. One thread does all the rest.
"""

import math
import os
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import starmap
from operator import attrgetter, itemgetter
from typing import NamedTuple, cast

from jobqueue.engine.transitions.messages import Probe, Reply, Report
from jobqueue.model import clock
from jobqueue.model.outcomes import Cancelled, Decision, Errored, Skipped
from jobqueue.worker.execution.groups import grouped
from jobqueue.worker.execution.run import NO_RECORD, Run
from jobqueue.worker.loop.notes import Notes
from jobqueue.worker.loop.statistics import Statistics

MOST_PER_CALL = 1000
_MOST_DECISIONS = 200
_MOST_HANDED_BACK = 4000
"""A script reads them with one command, and Lua cannot unpack 8,000."""
_MOST_WAITING = 100
_KEPT_AT_SUCCESS = ("result", "lines", "progress", "spent", "wait")
_MOST_BYTES = 4 * 1024 * 1024
_RECORD_OF_CLAIM = itemgetter(2)
_LEAD_OF_RUN = attrgetter("record.lead")


class Delays(NamedTuple):
    """For how many seconds things may wait, so that they share a call."""

    success: float = 0
    notes: float = 0
    statistics: float = 0
    cancellations: float = 0
    """The time between two looks at which jobs are to be stopped."""


NO_DELAYS = Delays()

_Failure = tuple[BaseException, list[object]]
"""For a job's failure hooks: its error, and the values of other jobs that the error may quote."""


@dataclass(slots=True)
class Exchange:
    """One call to Redis: its report, and what is needed to make sense of the reply."""

    report: Report = field(default_factory=Report)
    leaving: list[bytes] = field(default_factory=list)
    """The jobs that are no longer held once Redis has the report."""
    asking: dict[bytes, Run] = field(default_factory=dict)
    errors: dict[str, _Failure] = field(default_factory=dict)
    """The exceptions of the jobs that fail for good, by id. Their hook jobs come in the reply."""
    size: int = 0
    """About how many bytes Redis has to handle."""
    runs: int = 0
    """How many calls of `handle` it reports, which took `seconds` in all."""
    seconds: float = 0

    @property
    def is_full(self) -> bool:
        return len(self.report.decided) >= _MOST_DECISIONS or self.size >= _MOST_BYTES


class ExchangeLoop:
    def __init__(self, wake: Callable[[], None] = lambda: None, delays: Delays = NO_DELAYS) -> None:
        """`wake` is called, on any thread, whenever there is something new to report."""
        self.pending: deque[Run] = deque()
        """Claimed, and waiting for a slot."""
        self.held: set[bytes] = set()
        """Every job that is this holder's, until Redis has heard otherwise."""
        self.current = Exchange()
        """The exchange whose reply is awaited."""
        self.notes = Notes(wake, delays.notes)
        self.cancelling: set[bytes] = set()
        """The held jobs that are to be stopped."""
        self.start_before = math.inf
        """After this time, on the wall clock, the lease may have ended. No job starts then."""
        self.is_stopping = False
        """Once set, jobs hand themselves back at their checkpoints, and statistics go at once."""
        self.has_plain_jobs = True
        """Whether Redis has no record of any job that came last, and so nothing waits for them."""
        self.save_success: Callable[[bytes], None] | None = None
        """Keeps a success safe from a crash. While it is set, plain successes wait for a call."""
        self.sleeps_until = math.inf
        """When the driver will next look by itself, and so needs no waking."""
        self.wake = wake
        self.pid = os.getpid()
        self._delays = delays
        self._statistics = Statistics(delays.statistics)
        self._list_cancelling_at = 0.0
        self._outcomes_due_at = math.inf
        self._has_priorities = False
        self._overrunning: set[bytes] = set()
        """Runs that go on, and have no slot, although their outcome has been reported."""
        self._stopped: set[bytes] = set()
        """Such runs that have ended. One may do so before its reporter has reported."""
        self._sharing_a_slot: set[bytes] = set()
        """The jobs of groups, but for the first of each. They need no slot of their own."""
        self._finished: deque[Run] = deque()
        self._unwanted: list[bytes] = []
        self._probed: deque[tuple[str, bool]] = deque()

    def finish(self, run: Run) -> None:
        """Takes a run that `Executor.perform` is done with."""
        if run.members:
            self._sharing_a_slot.difference_update(run.ids)
            self._finished.extend(run.members)
        else:
            self._finished.append(run)
        save = self.save_success
        if save and len(self._finished) <= _MOST_WAITING and _is_plain_success(run):
            save(run.id)
            if self._outcomes_due_at == math.inf:
                self._outcomes_due_at = due_at = clock.monotonic() + self._delays.success
                if due_at < self.sleeps_until:
                    self.wake()
        elif self._outcomes_due_at:
            self._outcomes_due_at = 0
            self.wake()

    def answer_probe(self, probe: Probe, is_up: bool) -> None:
        """Takes what a breaker's probe function has found. Any thread may call it."""
        self._probed.append((probe.guard, is_up))
        self.wake()

    @property
    def has_news(self) -> bool:
        """Whether something other than notes and statistics waits to be reported."""
        return bool(self._finished) or self._has_urgent_news

    @property
    def _has_urgent_news(self) -> bool:
        return bool(self._unwanted or self._probed or self._stopped & self._overrunning)

    @property
    def due_at(self) -> float:
        """When the next call is due, on the monotonic clock."""
        if self._has_urgent_news:
            return 0
        if self.notes.are_awaited:
            return self.notes.due_at  # That is within a millisecond, so the rest can go along.
        due_at = min(self._outcomes_due_at, self.notes.due_at, self._statistics.due_at)
        return min(due_at, self._list_cancelling_at) if self.held else due_at

    @property
    def load(self) -> int:
        """How many jobs will have or need a slot, once Redis has the current report."""
        without_slot = (
            len(self.current.leaving) + len(self._overrunning) + len(self._sharing_a_slot)
        )
        return len(self.held) - without_slot

    @property
    def waiting_since(self) -> float:
        """When the job that is next in line arrived, on the monotonic clock."""
        try:
            return self.pending[0].arrived_at
        except IndexError:
            return math.inf

    def hand_back(self, keep_hook_jobs: bool = False) -> None:
        """Has the next report give the pending jobs back, for another worker to run.

        A hook job is best run here, where the exception that it announces was raised.
        """
        for run in self._take_pending():
            if keep_hook_jobs and run.is_hook_job:
                run.arrived_at = clock.monotonic()
                self.pending.append(run)
            else:
                self._sharing_a_slot.difference_update(run.ids)
                self._unwanted += run.ids

    def report(self, most_runs: int = MOST_PER_CALL) -> Report:
        """As much of the news as one call may carry. Send it until Redis has answered."""
        exchange = self.current = Exchange()
        report = exchange.report
        if stopped := self._stopped & self._overrunning:
            self._stopped -= stopped
            self._overrunning -= stopped
            report.stopped = list(stopped)
            # Redis ignores this, unless it has been rolled back and takes them to be running here.
            self._unwanted += stopped
        self._outcomes_due_at = math.inf
        self._add_finished(min(most_runs, MOST_PER_CALL))
        if self._finished:
            self._outcomes_due_at = 0
        # The last go first, since each call puts its jobs at the front of their queues.
        report.handed_back = self._unwanted[-_MOST_HANDED_BACK:]
        del self._unwanted[-_MOST_HANDED_BACK:]
        exchange.leaving += report.succeeded + report.handed_back
        while self._probed:
            report.probed.update([self._probed.popleft()])
        now = clock.monotonic()
        if self.notes.due_at < math.inf:
            report.notes += self.notes.take()
        if self._statistics.due_at <= now or self.is_stopping:
            self._statistics.move_to(report)
        if self._list_cancelling_at <= now:
            report.lists_cancelling = len(self.held) > len(exchange.leaving)
        return report

    def receive(self, reply: Reply) -> None:
        """Takes the answer to the last report. The jobs that may start are then in `pending`."""
        exchange, self.current = self.current, Exchange()
        self.held.difference_update(exchange.leaving)
        admitted = [exchange.asking.pop(id) for id in reply.admitted]
        self.held.difference_update(exchange.asking)  # These now wait at a guard.
        self.notes.answer(reply.refused_notes, reply.unsent_notes)
        if exchange.report.notes:
            self.notes.watched = {*reply.watched, *self.held.intersection(self.notes.watched)}
        now = clock.monotonic()
        if exchange.report.lists_cancelling or not self.held:
            self.cancelling = self.held.intersection(reply.cancelling)
            self._list_cancelling_at = now + self._delays.cancellations
        claimed = list(starmap(Run, reply.claims))
        if not self.held.isdisjoint(reply.ids):
            # Redis was rolled back and forgot these claims. The run under way answers both.
            claimed = [run for run in claimed if run.id not in self.held]
        self.held.update(reply.ids)
        for run in admitted:
            run.guard_request, run.is_admitted, run.arrived_at = None, True, now
        if admitted:
            self.pending.extendleft(reversed(self._in_groups(admitted)))
        for run in claimed:
            run.arrived_at = now
        if claimed or exchange.report.asking:
            has_records = any(map(_RECORD_OF_CLAIM, reply.claims))
            self.has_plain_jobs = not has_records and not exchange.report.asking
        if self.has_plain_jobs and not self._has_priorities:
            self.pending.extend(claimed)
        else:
            self._add_in_order(self._in_groups(claimed), exchange.errors)

    def reconcile(self, according_to_redis: set[bytes]) -> None:
        """After a reply that is not in step: gives back the jobs that never arrived here."""
        unknown = according_to_redis - self.held
        self.held |= unknown
        self._unwanted += unknown

    def _in_groups(self, runs: list[Run]) -> list[Run]:
        if not any(map(_LEAD_OF_RUN, runs)):
            return runs
        runs = grouped(runs)
        self._sharing_a_slot.update(member.id for run in runs for member in run.members[1:])
        return runs

    def _add_in_order(self, claimed: list[Run], errors: dict[str, _Failure]) -> None:
        """Hook jobs go first, and an urgent job goes ahead of the others of its queue."""
        for run in claimed:
            self._has_priorities |= run.record.priority != 0
            if failure := run.record.notice:
                run.error, failure["received"] = errors.get(failure["id"], (None, []))
                self.pending.appendleft(run)
            else:
                self.pending.append(run)
        if self._has_priorities and len(self.pending) > 1:
            runs = self._take_pending()
            by_queue: defaultdict[str, deque[Run]] = defaultdict(deque)
            for run in sorted(runs, key=lambda run: -run.record.priority):
                by_queue[run.queue].append(run)
            self.pending.extend([by_queue[run.queue].popleft() for run in runs])

    def _take_pending(self) -> deque[Run]:
        """From the back, as slots go on taking from the front."""
        taken: deque[Run] = deque()
        with suppress(IndexError):
            while True:
                taken.appendleft(self.pending.pop())
        return taken

    def _add_finished(self, most: int) -> None:
        exchange, report = self.current, self.current.report
        for _ in range(min(len(self._finished), most)):
            run = self._finished.popleft()
            if run.reporter:
                if run.reporter.is_overrun:
                    self._stopped.add(run.id)
                continue
            if run.seconds is not None:
                report.runs.append(run)
            if run.guard_request is not None:
                exchange.asking[run.id] = run
                report.asking.append((run.id, run.guard_request))
                continue
            if run.decision is None:
                report.succeeded.append(run.id)
            else:
                self._add_decision(run, run.decision)
            if run.unsent_notes:
                self._add_last_notes(run)
            # These refer back to the run, and would keep the payload in memory.
            run.job = run.error = run._journal = run.group = None
            if exchange.size and exchange.is_full:
                break
        if report.runs:
            exchange.runs = len(report.runs)
            exchange.seconds = self._statistics.add(cast(list[Run], report.runs))

    def _add_decision(self, run: Run, decision: Decision) -> None:
        exchange = self.current
        exchange.report.decided.append((run.id, decision))
        exchange.size += len(run.body)
        if isinstance(decision, Errored | Cancelled) and decision.still_running:
            self._overrunning.add(run.id)
        else:
            exchange.leaving.append(run.id)
        if isinstance(decision, Skipped):
            self._statistics.count(run, "succeeded")
        if isinstance(decision, Errored):
            self._statistics.count(run, "failed" if decision.reason else "retried")
            exchange.size += len(decision.error.traceback)
            if decision.reason and run.error is not None:
                exchange.errors[run.job_id] = run.error, run.values_from_others()

    def _add_last_notes(self, run: Run) -> None:
        for note in run.take_notes():
            if run.decision is None and note.kind == "progress":
                note = note._replace(name="last")
            # A job that has succeeded will not be resumed.
            if run.decision is not None or note.kind in _KEPT_AT_SUCCESS:
                self.current.report.notes.append(note)
                self.current.size += len(note.value)


def _is_plain_success(run: Run) -> bool:
    """A job with no record in Redis holds no key and no guard's room, and is in no workflow."""
    if run.record is not NO_RECORD or run.is_admitted or run.guard_request is not None:
        return False
    return run.decision is None and not run.unsent_notes and not run.reporter
