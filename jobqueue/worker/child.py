"""A child's main loop: one call to Redis reports what has finished and claims what is next."""

import math
import os
import signal
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from inspect import isawaitable
from time import monotonic

import psutil
import structlog

from jobqueue.jobs import events
from jobqueue.model.errors import ConfigError, JobQueueError, Unavailable
from jobqueue.store import fleet_queries
from jobqueue.store.holder import Claim, Holder, LeaseLost, Reply
from jobqueue.worker.board import Board, Phase
from jobqueue.worker.executor import Executor
from jobqueue.worker.options import WorkerOptions
from jobqueue.worker.outbox import MOST_PER_CALL, Outbox, Parcel
from jobqueue.worker.pacing import Pace
from jobqueue.worker.pool import Pool
from jobqueue.worker.run import Run
from jobqueue.worker.threads import start_thread
from jobqueue.worker.watchdog import TICK, Watchdog

POLL = 3.0
"""Behind the wake-up signal, in case one is lost."""
HAND_BACK_AFTER = 0.25
PROGRESS_EVERY = 0.2
EMPTY_HORIZON = 5.0
"""`--stop-when-empty` waits for work that is due this soon."""

log = structlog.get_logger()


class Child:
    def __init__(self, holder: Holder, options: WorkerOptions, board: Board, alone: bool) -> None:
        self._holder, self._options, self._board, self._alone = holder, options, board, alone
        self._outbox = Outbox()
        executor = Executor(holder, self._now, self._report_progress, options.defaults)
        self._pool = Pool(options.concurrency, board, executor, self._outbox)
        self._watchdog = Watchdog(self._pool, board)
        self._pace = Pace(options.concurrency)
        self._parent = os.getppid()
        self._held: set[bytes] = set()
        self._strays: list[bytes] = []
        """Jobs that Redis gave to this child in a reply that was lost."""
        self._arrivals: deque[tuple[float, int]] = deque()
        """When each batch of the pending jobs came, and the count of all that had come by then."""
        self._arrived = 0
        self._jobs_left: float = options.max_jobs or math.inf
        self._clock_offset = time.time() - monotonic()
        self._work_left = True
        self._signalled = False
        self._listen = threading.Event()
        self._call_at = 0.0
        self._progress_at = 0.0
        self._retiring = False
        self._announcer = ThreadPoolExecutor(1)

    def run(self) -> Phase:
        """Works until it is stopped, retires or runs out of work, and says which."""
        start_thread(self._watch, "jobqueue-watchdog")
        start_thread(self._await_signals, "jobqueue-signals")
        self._fire("worker_started")
        self._board.phase = Phase.WORKING
        while not self._is_over():
            if self._has_reason_to_call():
                self._exchange()
                if not self._held and not self._work_left and self._is_out_of_work():
                    return Phase.EMPTY
            else:
                self._outbox.wait(self._wake_at() - monotonic())
        return Phase.DONE

    def wind_up(self) -> None:
        self._announcer.shutdown()
        self._fire("worker_stopping")

    def _fire(self, event: str, *arguments: str) -> None:
        for listener in events.listeners[event]:
            try:
                if isawaitable(result := listener(*arguments)):
                    self._pool.run_on_loop(events.wait_for(result))
            except (Exception, SystemExit):
                log.exception(f"a {event} hook raised")

    @property
    def has_stuck_jobs(self) -> bool:
        return self._watchdog.has_stuck_jobs

    @property
    def _is_leaving(self) -> bool:
        return self._retiring or self._board.stop_asked

    def _is_over(self) -> bool:
        if not self._is_leaving:
            return False
        if not self.has_stuck_jobs:
            return not self._held
        # Checked in this order, a job that ends meanwhile is seen in one place or the other.
        return not (self._watchdog.healthy_jobs() or self._outbox)

    def _has_reason_to_call(self) -> bool:
        if self._outbox or self._strays or self._signalled or monotonic() >= self._wake_at():
            return True
        return self._work_left and self._room(0) > 0

    def _wake_at(self) -> float:
        at = self._call_at
        if self._pool.pending and self._arrivals:
            at = min(at, self._arrivals[0][0] + (0 if self._is_leaving else HAND_BACK_AFTER))
        return min(at, self._progress_at) if self._outbox.progress else at

    def _room(self, extra: int) -> int:
        if self._is_leaving:
            return 0
        capacity = min(self._options.concurrency + (0 if self._alone else extra), self._jobs_left)
        return int(max(0, min(capacity - len(self._held), MOST_PER_CALL)))

    def _exchange(self) -> None:
        self._signalled = False
        self._send_progress()
        parcel = self._outbox.collect()
        self._jobs_left -= parcel.runs
        if self._jobs_left <= 0 or (parcel.runs and self._uses_too_much_memory()):
            self._retire("it has reached its limit of jobs or memory")
        handed_back = parcel.report.handed_back = self._strays + self._take_back_unstarted()
        extra = self._pace.extra(len(parcel.settled) + len(parcel.asking), parcel.seconds)
        self._held.difference_update(parcel.settled, handed_back)
        self._strays = []
        if reply := self._send(parcel, self._room(0 if handed_back else extra)):
            self._receive(parcel, reply)

    def _send(self, parcel: Parcel, want: int) -> Reply | None:
        """Waits through any outage. Gives up only to leave, and only with nothing to report."""
        complained = False
        while True:
            try:
                reply = self._holder.exchange(parcel.report, 0 if self._is_leaving else want)
                if not reply.in_step:
                    known = self._held - parcel.asking.keys()
                    self._strays = list(self._holder.held() - known)
            except (Unavailable, ConfigError) as error:
                if self._is_leaving and not parcel.report and not self._held:
                    return None
                if not complained:
                    log.warning("waiting for Redis", error=str(error))
                complained = True
                time.sleep(0.1)
                continue
            if complained:
                log.info("Redis is back")
            return reply

    def _receive(self, parcel: Parcel, reply: Reply) -> None:
        now = monotonic()
        self._clock_offset = reply.now - now
        admitted = [parcel.asking.pop(id) for id in reply.admitted]
        self._held.difference_update(parcel.asking)
        self._held.update(reply.ids, self._strays)
        if parcel.errors:
            for _, _, history, _ in reply.claims:
                if history and history.notice:
                    history.error = parcel.errors.get(history.notice["id"])
        if admitted or reply.claims:
            self._arrived += len(admitted) + len(reply.claims)
            self._arrivals.append((now, self._arrived))
            self._pool.feed(admitted, reply.claims)

        self._work_left = reply.work_left
        self._call_at = now + min(
            POLL, math.inf if reply.next_due is None else reply.next_due - reply.now
        )
        if not reply.work_left and self._room(0):
            self._listen.set()
        for id in reply.bodiless:
            log.warning("skipped a job whose body is gone from Redis", job_id=id.decode())
        for event, name in reply.events:
            log.warning(event.replace("_", " "), breaker=name)
            self._announcer.submit(self._fire, event, name)

    def _take_back_unstarted(self) -> list[bytes]:
        """Jobs that have waited too long for a slot go back, for another worker to take."""
        started = self._arrived - len(self._pool.pending)
        while self._arrivals and self._arrivals[0][1] <= started:
            self._arrivals.popleft()
        if not self._arrivals or monotonic() < self._arrivals[0][0] + (
            0 if self._is_leaving else HAND_BACK_AFTER
        ):
            return []
        self._arrivals.clear()
        return self._pool.take_back(keep=_is_notice)

    def _send_progress(self) -> None:
        if self._outbox.progress and monotonic() >= self._progress_at:
            self._progress_at = monotonic() + PROGRESS_EVERY
            reports = [(id, self._outbox.progress.pop(id)) for id in list(self._outbox.progress)]
            with suppress(Unavailable):
                for id, progress in reports:
                    with suppress(LeaseLost):
                        self._holder.note_progress(id, *progress)

    def _report_progress(self, id: bytes, done: float, total: float) -> None:
        is_first = not self._outbox.progress
        self._outbox.progress[id] = done, total
        if is_first:
            self._outbox.ring()

    def _now(self) -> float:
        """Redis's clock."""
        return monotonic() + self._clock_offset

    def _is_out_of_work(self) -> bool:
        if self._alone or not self._options.stop_when_empty or self._is_leaving:
            return self._alone
        try:
            overview = fleet_queries.overview(self._holder.store)
        except Unavailable:
            return False
        due_soon = (
            overview.next_due
            and (overview.next_due - overview.now).total_seconds() <= EMPTY_HORIZON
        )
        return not any(
            queue.ready or (due_soon and queue.delayed + queue.waiting)
            for name, queue in overview.queues.items()
            if not queue.paused and name in (self._options.queues or (name,))
        )

    def _uses_too_much_memory(self) -> bool:
        limit = self._options.memory
        return limit is not None and psutil.Process().memory_info().rss > limit

    def _retire(self, why: str) -> None:
        if not self._retiring:
            self._retiring, self._board.phase = True, Phase.RETIRING
            if not self._options.once:
                log.info(f"this process is being replaced: {why}", pid=os.getpid())

    def _watch(self) -> None:
        while os.getppid() == self._parent:
            self._watchdog.check()
            if self.has_stuck_jobs:
                self._retire("a job has not stopped at its timeout")
            if self._is_leaving:
                self._outbox.ring()
            time.sleep(TICK)
        os.killpg(0, signal.SIGKILL)

    def _await_signals(self) -> None:
        while self._listen.wait():
            try:
                if self._holder.wait_for_signal(POLL - 1):
                    self._listen.clear()
                    self._signalled = True
                    self._outbox.ring()
            except JobQueueError:
                time.sleep(0.1)


def _is_notice(item: Claim | Run) -> bool:
    """A notice stays with the process in which the error was raised."""
    history = item.history if isinstance(item, Run) else item[2]
    return history is not None and history.notice is not None
