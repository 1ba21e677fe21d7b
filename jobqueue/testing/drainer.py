"""A worker for tests: the real scripts and executor, one job at a time, with no waiting."""

import asyncio
import math
import threading
from collections import Counter, deque
from collections.abc import Coroutine
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, TypedDict, Unpack

from jobqueue.engine.queries import due_queries, listing
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import leases
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Reply
from jobqueue.jobs import events
from jobqueue.jobs.job import Job
from jobqueue.model.checks import check_number
from jobqueue.model.durations import Duration, to_seconds
from jobqueue.model.errors import ConfigError, JobCancelled
from jobqueue.model.names import new_id, to_queue
from jobqueue.model.records import State
from jobqueue.testing.inline import Inline
from jobqueue.worker.execution import guarding, hooks
from jobqueue.worker.execution.executor import Executor, drive
from jobqueue.worker.execution.run import Run
from jobqueue.worker.loop.exchange import ExchangeLoop
from jobqueue.workflows import workflow_queries

MAX_RUNS = 1000
_LEASE = 3600
_LOOK_FOR_CANCELLATION_EVERY = 0.05


@dataclass(frozen=True)
class Try:
    id: str
    job: Job
    number: int
    error: BaseException | None
    elapsed: float
    """Seconds from the start of the drain, skipped waits included."""


@dataclass
class Drained:
    tries: list[Try] = field(default_factory=list)
    """Every call of a `handle`, in order."""
    failed: list[Try] = field(default_factory=list)
    """The jobs that failed for good, each with the error that its hooks got."""

    @property
    def succeeded(self) -> list[Job]:
        return [each.job for each in self.tries if each.error is None]


class Options(TypedDict, total=False):
    queue: str
    """Serve only these queues, in strict order, as in "high,default"."""
    within: Duration
    """Let exactly this much time pass, and leave what is due later."""
    allow_failures: bool
    max_runs: int
    stop_every: int
    """Act as if the worker were stopped at every so many checkpoints, so that jobs resume."""


class Drainer:
    """Works on any store. Skipping a wait moves that `Store` object's clock for good."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def drain(self, **options: Unpack[Options]) -> Drained:
        """Run jobs on this thread until none is left that could run.

        Raises `AssertionError` if a job has failed for good, unless `allow_failures`, and if the
        work has not ended after `max_runs` runs.
        """
        __tracebackhide__ = True
        if asyncio._get_running_loop():
            raise ConfigError("drain() would block this event loop. Use `await adrain()`.")
        # With a factory, the runner leaves the thread's current event loop as it is.
        with closing(asyncio.Runner(loop_factory=asyncio.new_event_loop)) as runner:

            def on_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
                return runner.run(coroutine, context=copy_context())

            return _Drain(self.store, on_loop, **options).run()

    async def adrain(self, **options: Unpack[Options]) -> Drained:
        """`drain` for async tests. Async jobs run on this loop, and sync jobs on a thread."""
        __tracebackhide__ = True
        loop = asyncio.get_running_loop()

        def on_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
            return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

        drain = _Drain(self.store, on_loop, **options)
        try:
            return await asyncio.to_thread(drain.run)
        finally:
            drain.abandoned.set()


class _Drain:
    """One worker's life, from `worker_started` to `worker_stopping`."""

    def __init__(
        self,
        store: Store,
        on_loop: events.OnLoop,
        queue: str | None = None,
        within: Duration | None = None,
        allow_failures: bool = False,
        max_runs: int = MAX_RUNS,
        stop_every: int | None = None,
    ) -> None:
        if stop_every is not None:
            check_number(stop_every, "stop_every", 1, 10**9, whole=True)
        self.abandoned = threading.Event()
        self._store, self._allow_failures, self._max_runs = store, allow_failures, max_runs
        served = [] if queue is None else [to_queue(name) for name in queue.split(",")]
        self._holder = Holder(store, new_id(), _LEASE, served)
        self._loop = ExchangeLoop(self._send_notes)
        self._executor = Executor(self._holder, self._loop, store.now)
        self._runner = Inline(on_loop)
        self._began = store.now()
        self._horizon = math.inf if within is None else self._began + to_seconds(within, "within")
        self._drained = Drained()
        self._skips = 0
        self._stop_every, self._checkpoints = stop_every, 0
        self._running: Run | None = None
        self._replies: deque[Reply] = deque()
        """Their events and probes wait until no job is running."""
        self._lock = threading.Lock()

    def run(self) -> Drained:
        __tracebackhide__ = True
        self._fire("worker_started")
        try:
            while not self.abandoned.is_set() and self._step():
                pass
        finally:
            leases.recover(self._store, leases.Death(self._holder.id, "its test ended"))
            self._fire("worker_stopping")
        if self._horizon < math.inf:
            self._skip_to(self._horizon)
        if (failed := self._drained.failed) and not self._allow_failures:
            raise AssertionError(
                f"{failed[0].job!r:.300} failed with {failed[0].error!r:.300} "
                f"({len(failed)} failed in all). If that is expected, pass allow_failures=True."
            ) from failed[0].error
        return self._drained

    def _step(self) -> bool:
        __tracebackhide__ = True
        reply = self._exchange()
        self._act_on_replies()
        if not self._loop.pending:
            return self._loop.has_news or reply.work_left or self._skip_wait(reply.next_due)
        run = self._loop.pending.popleft()
        if not run.is_hook_job and len(self._drained.tries) >= self._max_runs:
            raise self._endless()
        elapsed = self._store.now() - self._began
        self._executor.identify(run)
        self._running, self._loop.is_stopping = run, False
        if run.is_async:
            copy_context().run(self._runner.on_loop, self._perform_async(run))
        else:
            copy_context().run(drive, self._executor.perform(run, self._runner))
        self._running = None
        for each in run.members or [run]:
            if type(each.error) is KeyboardInterrupt:
                raise each.error
            self._record(each, elapsed)
        self._loop.finish(run)
        return True

    async def _perform_async(self, run: Run) -> None:
        async def watch(task: Any) -> None:
            while not self._has_just_been_cancelled(run):
                await asyncio.sleep(_LOOK_FOR_CANCELLATION_EVERY)
                self._exchange()
            task.cancel()

        watcher = asyncio.create_task(watch(asyncio.current_task()))
        try:
            await self._executor.perform(run, self._runner)
        finally:
            watcher.cancel()

    def _send_notes(self) -> None:
        """Called from within the job, which is also where a sync one learns of a cancellation."""
        if self._loop.notes.due_at < math.inf:
            self._exchange()
            if self._running and self._has_just_been_cancelled(self._running):
                raise JobCancelled

    def _has_just_been_cancelled(self, run: Run) -> bool:
        if run.is_cancelled or run.seconds is not None or not self._loop.cancelling >= {*run.ids}:
            return False
        run.is_cancelled = True
        return True

    def _exchange(self) -> Reply:
        with self._lock:
            report = self._loop.report()
            # A failure's hook job comes unasked, and runs before any other job is claimed.
            is_busy = self._loop.load or self._loop.current.errors
            self._replies.append(reply := self._holder.exchange(report, 0 if is_busy else 1))
            self._loop.receive(reply)
        if self._stop_every and any(note.kind == "checkpoint" for note in report.notes):
            self._checkpoints += 1
            self._loop.is_stopping = self._checkpoints % self._stop_every == 0
        return reply

    def _act_on_replies(self) -> None:
        while self._replies:
            reply = self._replies.popleft()
            for event, name in reply.events:
                self._fire(event, name)
            for probe in reply.probes:
                self._loop.answer_probe(probe, guarding.is_service_up(probe, self._runner))

    def _record(self, run: Run, elapsed: float) -> None:
        if (failure := run.record.notice) and not (run.decision or run.is_errand):
            error = hooks.announced_error(run, self._holder)
            last_try = Try(failure["id"], run.job, failure["attempts"], error, elapsed)
            self._drained.failed.append(last_try)
        elif run.seconds is not None:
            self._drained.tries.append(Try(run.job_id, run.job, run.number, run.error, elapsed))
            self._skips = 0

    def _skip_wait(self, due: float | None) -> bool:
        __tracebackhide__ = True
        if due is None or due > self._horizon:
            return False
        if self._horizon == math.inf and not self._time_helps():
            return False
        self._skips += 1
        if self._skips > max(MAX_RUNS, self._max_runs):
            raise AssertionError("The jobs that are left wait without end. Pass within= to stop.")
        self._skip_to(due)
        return True

    def _time_helps(self) -> bool:
        """Redis also has timers for tidying up, and skipping to those would erase summaries."""
        store = self._store
        if any(listing.all_ids(store, State.DELAYED)):
            return True
        if any(
            f.state is State.WAITING and not f.workflow for f in workflow_queries.workflows(store)
        ):
            return True
        return due_queries.has_guard_to_wait_for(store, self._holder.probes)

    def _skip_to(self, time: float) -> None:
        self._store.skew += max(0, time - self._store.now())

    def _fire(self, event: str, *arguments: str) -> None:
        events.fire(event, *arguments, on_loop=self._runner.on_loop)

    def _endless(self) -> AssertionError:
        tries = self._drained.tries
        [(kind, runs)] = Counter(type(each.job) for each in tries).most_common(1)
        error = next(each.error for each in reversed(tries) if type(each.job) is kind)
        ending = f"raised {error!r:.300}" if error else "succeeded"
        return AssertionError(
            f"The queue is not empty after {len(tries):,} runs. {kind.__name__} ran {runs:,} "
            f"times, and last {ending}. If it retries or dispatches itself without end, pass "
            'within="1h"; if there is just more to do, pass a higher max_runs.'
        )
