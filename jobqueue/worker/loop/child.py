"""A child process at work: when it calls Redis, how many jobs it asks for, and when it leaves."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NoReturn, TypeVar

import psutil

from jobqueue import settings
from jobqueue.admin import stalls
from jobqueue.engine.connection.wire import while_waiting
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Reply, Report
from jobqueue.jobs import events
from jobqueue.model import clock
from jobqueue.model.errors import ConfigError, JobQueueError, Unavailable
from jobqueue.model.log import log
from jobqueue.model.outcomes import Released
from jobqueue.worker import logs
from jobqueue.worker.execution.executor import Executor
from jobqueue.worker.execution.slots.pool import Pool
from jobqueue.worker.execution.slots.probing import Prober
from jobqueue.worker.execution.slots.watchdog import TICK, Watchdog
from jobqueue.worker.loop.exchange import Delays, ExchangeLoop
from jobqueue.worker.loop.pacing import CALL_EVERY, Pace
from jobqueue.worker.loop.wakeups import POLL, AutoResetEvent, Wakeups
from jobqueue.worker.protocol.options import WorkerOptions
from jobqueue.worker.protocol.remaining import has_work
from jobqueue.worker.protocol.shared_status import Phase, SharedStatus
from jobqueue.worker.threads import Chore, start_thread

ALONE_LINGER, ALONE_POLL = 0.5, 0.02
"""A child for suspects waits this long for another, since a guard lets them out one by one."""
HAND_BACK_AFTER = 0.05
"""How long a claimed job may wait for a slot, and so keep a more urgent one from being claimed."""
CLAIM_NOTHING_FOR = 0.15
"""After putting back a job that it cannot read, so that an idle worker with newer code gets it."""
LOOK_FOR_STALLS_EVERY = 10.0
DELAYS = Delays(success=CALL_EVERY, notes=0.5, statistics=1, cancellations=0.4)

_T = TypeVar("_T")


class Child:
    def __init__(
        self, holder: Holder, options: WorkerOptions, status: SharedStatus, alone: bool
    ) -> None:
        self._holder, self._options, self._status, self._alone = holder, options, status, alone
        self._news = AutoResetEvent()
        self._loop = ExchangeLoop(self._news.set, DELAYS)
        executor = self._executor = Executor(holder, self._loop, self._now, options.defaults)
        pool = self._pool = Pool(options.concurrency, status, executor, self._loop)
        self._watchdog = Watchdog(pool, status)
        self._prober, self._probes = Prober(self._loop, pool.loop), holder.probes
        self._background = ThreadPoolExecutor(1)
        """Fires breakers' events in order, so that a slow listener holds up no job."""
        self._wakeups = Wakeups(holder, self._news)
        self._pace = Pace(options.concurrency)
        self._jobs_left: float = options.max_jobs or math.inf
        self._clock_offset = clock.time() - clock.monotonic()
        self._work_left = True
        self._call_at = 0.0
        self._busy_at = self._claims_again_at = -math.inf
        self._retiring = False

    def start(self) -> None:
        start_thread(self._watch, "jobqueue-watchdog")
        start_thread(self._wakeups.run, "jobqueue-wakeups")
        self._fire("worker_started")
        if events.listeners["stalled"]:
            Chore(self._announce_stalls, "jobqueue-stalls").start()
        self._pool.remember_folder()
        self._status.phase = Phase.WORKING

    def run(self, life: Callable[[], NoReturn]) -> NoReturn:
        """Calls `life`, which calls `work` and ends the process. A lone slot gets this thread."""
        if self._options.concurrency > 1:
            life()
        self._pool.serve_on_main_thread(life)

    def work(self) -> Phase:
        """Goes on until it is stopped, retires or runs out of work, and says which."""
        phase = Phase.DONE
        while not self._is_over() or self._loop.has_news:
            if not self._has_reason_to_call():
                self._sleep()
            elif not self._exchange():
                return phase
            elif not self._work_left and not self._loop.held and self._is_out_of_work():
                phase, self._loop.is_stopping = Phase.EMPTY, True
        if self._loop.due_at < math.inf:
            self._exchange()  # For the last statistics.
        return phase

    def through_outages(self, call: Callable[[], _T]) -> _T | None:
        """Waits through any outage. Gives up only to leave, and only with nothing to lose."""
        complained = False
        while True:
            try:
                result = call()
            except (Unavailable, ConfigError) as error:
                if self._is_over():
                    return None
                if not complained:
                    log.warning("waiting for Redis", error=str(error))
                complained = True
                clock.sleep(0.1)
                continue
            if complained:
                log.info("Redis is back")
            return result

    def wind_up(self) -> None:
        self._background.submit(int).result()  # The earlier events come first.
        self._fire("worker_stopping")

    @property
    def has_stuck_jobs(self) -> bool:
        return self._watchdog.has_stuck_jobs

    @property
    def _is_leaving(self) -> bool:
        return self._loop.is_stopping or self._status.stop_asked

    def _is_over(self) -> bool:
        if not self._is_leaving or self._holder.has_unsent_reports:
            return False
        return self._loop.held <= self._watchdog.hopeless_jobs()

    def _has_reason_to_call(self) -> bool:
        if self._wakeups.has_come or clock.monotonic() >= self._wake_at():
            return True
        if self._loop.pending and clock.time() >= self._loop.start_before:
            return True  # They start only once the lease is known to hold.
        if not self._work_left or self._is_leaving:
            return False
        if self._pace.is_streaming:
            return self._want() > self._pace.extra / 2
        return self._pool.has_room and (self._loop.has_news or self._want() > 0)

    def _sleep(self) -> None:
        """A wake-up reaches one worker only, so it listens only while it has room for a job."""
        loop, pool = self._loop, self._pool
        polls = self._pace.is_polling or self._alone or clock.monotonic() < self._claims_again_at
        awaits_wakeup = not (self._work_left or polls or self._is_leaving)
        pool.wants_news_of_idle_slots = self._work_left or awaits_wakeup
        if pool.has_room and self._jobs_left > loop.load:
            if awaits_wakeup:
                pool.wants_news_of_idle_slots = False
                self._wakeups.listen()
            elif self._has_reason_to_call():
                return  # A slot has gone idle just now, and told nobody.
        # In this order, a job that ends meanwhile is either seen here or wakes this thread.
        loop.sleeps_until = math.inf
        loop.sleeps_until = self._wake_at()
        self._news.wait(loop.sleeps_until - clock.monotonic())

    def _wake_at(self) -> float:
        return min(self._call_at, self._loop.waiting_since + HAND_BACK_AFTER, self._loop.due_at)

    def _want(self) -> int:
        if self._is_leaving or clock.monotonic() < self._claims_again_at:
            return 0
        load = self._loop.load
        want = 1 - load if self._alone else self._pace.want(load)
        return int(max(0, min(want, self._jobs_left - load)))

    def _exchange(self) -> bool:
        """False if it has given up on Redis, in order to leave."""
        loop = self._loop
        self._wakeups.has_come = False
        if self._is_leaving:
            loop.is_stopping = True
        takes_probes = self._prober.has_room and not loop.is_stopping
        self._holder.probes = self._probes if takes_probes else ()
        if clock.monotonic() >= loop.waiting_since + HAND_BACK_AFTER:
            # With a job stuck, no slot may ever come free for a hook job.
            loop.hand_back(keep_hook_jobs=not self._watchdog.needs_new_process)
        report, exchange = loop.report(self._pace.most_to_report()), loop.current
        logs.flush()
        self._executor.logs_successes = logs.shows_info()
        self._count_runs(exchange.runs)
        jobs = exchange.runs + len(exchange.asking)
        # A job that is claimed ahead starts before the memory is next checked.
        may_wait_longer = loop.has_plain_jobs and self._options.memory is None
        self._pace.count(jobs, exchange.seconds, may_wait_longer)
        if report.handed_back:
            self._pace.start_over()
        if report.decided and not self._work_left and not exchange.runs and _puts_back(report):
            self._claims_again_at = clock.monotonic() + CLAIM_NOTHING_FOR
        reply = self.through_outages(lambda: self._call(report, self._want()))
        if reply is None:
            return False
        loop.receive(reply)
        self._pool.note_answered(report)
        self._take_note_of(reply)
        # Busy slots would keep this thread from sending the next call, which then starts them.
        if not (self._pace.is_streaming and self._has_reason_to_call()):
            self._pool.wake_slots()
        if not reply.in_step:
            loop.reconcile(self.through_outages(self._holder.held) or set())
        return True

    def _call(self, report: Report, want: int) -> Reply:
        # The wall clock, unlike the monotonic one, goes on while a machine is suspended.
        sent_at = clock.time()
        with while_waiting(self._pool.wake_slots if self._pace.is_streaming else None):
            reply = self._holder.exchange(report, want)
        self._loop.start_before = sent_at + self._options.lease / 2
        self._clock_offset = reply.now - clock.monotonic()
        return reply

    def _count_runs(self, runs: int) -> None:
        self._jobs_left -= runs
        if self._jobs_left <= 0 or (runs and self._uses_too_much_memory()):
            self._retire("it has reached its limit of jobs or memory")

    def _take_note_of(self, reply: Reply) -> None:
        self._work_left = reply.work_left
        self._pace.note_reply(bool(reply.ids), reply.work_left, self._loop.load)
        self._loop.save_success = None if self._pace.is_streaming else self._status.add_success
        self._loop.notes.gathers = self._options.concurrency if reply.work_left else 1
        poll = CALL_EVERY if self._pace.is_polling else POLL
        due_in = math.inf if reply.next_due is None else reply.next_due - reply.now
        self._call_at = clock.monotonic() + min(ALONE_POLL if self._alone else poll, due_in)
        if clock.monotonic() < self._claims_again_at:
            self._call_at = min(self._call_at, self._claims_again_at)
        if self._loop.held:
            self._busy_at = clock.monotonic()
        for probe in reply.probes:
            self._prober.start(probe)
        for id in reply.bodiless:
            log.warning("skipped a job whose body is gone from Redis", job_id=id.decode())
        for event, name in reply.events:
            log.warning(event.replace("_", " "), breaker=name)
            self._background.submit(self._fire, event, name)

    def _announce_stalls(self) -> float:
        """Returns the seconds until it should look again."""
        stall_after = settings.current().stall_after
        if self._status.fires_schedules:  # One child does so for its worker.
            with suppress(JobQueueError):
                for stall in stalls.take_unannounced(self._holder.store, stall_after):
                    log.warning("stalled", kind=stall.kind, name=stall.name)
                    self._fire("stalled", stall)
        return min(stall_after / 10, LOOK_FOR_STALLS_EVERY)

    def _fire(self, event: str, *arguments: object) -> None:
        events.fire(event, *arguments, on_loop=self._pool.run_on_loop)

    def _now(self) -> float:
        """Redis's clock."""
        return clock.monotonic() + self._clock_offset

    def _is_out_of_work(self) -> bool:
        if self._is_leaving:
            return False
        if self._alone:
            return clock.monotonic() >= self._busy_at + ALONE_LINGER
        if not self._options.stop_when_empty or self._prober.is_busy:
            return False
        try:
            return not has_work(self._holder.store, self._options.queues)
        except (Unavailable, ConfigError):
            return False

    def _uses_too_much_memory(self) -> bool:
        limit = self._options.memory
        return limit is not None and psutil.Process().memory_info().rss > limit

    def _retire(self, why: str) -> None:
        if not self._retiring:
            self._retiring = self._loop.is_stopping = True
            self._status.phase = Phase.RETIRING
            if not self._options.once:
                log.info(f"this process is being replaced: {why}", pid=os.getpid())

    def _watch(self) -> None:
        while True:
            self._watchdog.check()
            if self._watchdog.needs_new_process:
                self._retire("a job has not stopped at its timeout")
            elif self._prober.is_clogged():
                self._retire("probe functions keep hanging")
            if self._is_leaving:
                self._loop.is_stopping = True
                self._news.set()
            clock.sleep(TICK)


def _puts_back(report: Report) -> bool:
    return any(isinstance(each, Released) and each.unreadable for _, each in report.decided)
