"""A slot runs one job at a time, on its own thread or on the event loop, and can be interrupted.

Each call of the app's code has a deadline. When the watchdog finds it passed:

1. `interrupt` raises `JobTimeout` in the job's thread, or cancels its task, and kills the job's
   subprocesses.
2. If the job is still blocked a moment later, `unblock` shuts the socket that it waits on.
3. The call ends, with `JobTimeout`, once the job's threads and subprocesses have ended too.
4. If that takes over a second, the job is stuck, and the pool replaces the slot.

A job that is cancelled is stopped in the same way, with `JobCancelled`.
"""

import asyncio
import math
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from inspect import isawaitable
from types import CoroutineType, TracebackType
from typing import Any, cast

from jobqueue.model import clock
from jobqueue.model.errors import JobCancelled, JobTimeout
from jobqueue.worker.ending import end_copy
from jobqueue.worker.execution.run import Run, timeout_error, traceback_of
from jobqueue.worker.execution.slots import interrupting, tracking
from jobqueue.worker.execution.slots.leaked_locks import release_lock_left_by
from jobqueue.worker.execution.slots.spawned import Spawned, processes_started_by
from jobqueue.worker.protocol.shared_status import Mark, SharedStatus

_POLL = 0.05


class Slot:
    def __init__(self, index: int, status: SharedStatus, loop: asyncio.AbstractEventLoop) -> None:
        self.index = index
        self.run: Run | None = None
        self.thread = threading.main_thread()
        """Where its job is running: the slot's own thread, or the event loop's."""
        self.native_thread = 0
        self.task: asyncio.Task[None] | None = None
        """Set while its job is on the event loop."""
        self.awaits_loop = False
        """Set while its job cannot go on until the event loop gets to it."""
        self.began = 0.0
        """When the latest call began."""
        self.timeout: float | None = None
        self.deadline = math.inf
        self.is_in_call = False
        """False between calls, and once a call has been interrupted."""
        self._is_targeted = False
        """The watchdog sets this before it reads `is_in_call`, and a call reads it after it has
        cleared that. So one of them sees the other, and most calls need no lock."""
        self.interrupted_at: float | None = None
        self.stuck_since: float | None = None
        self.is_replaced = False
        self.lock = threading.RLock()
        self._interruption: type[BaseException] = JobTimeout
        self._is_awaiting = False
        self._is_forked_copy = False
        self._blocked_at: object = None
        self._interrupted_in: TracebackType | None = None
        self._show = status.writer(index)
        self._status = status
        self._loop = loop

    @property
    def spawned(self) -> Spawned | None:
        run = self.run
        return run.spawned if run else None

    # On the job's own thread

    def call(self, function: Callable[[], Any], timeout: float | None) -> Any:
        raised = None
        try:
            try:
                self._start_clock(timeout, False)
                result = function()
                if result is not None and isawaitable(result):
                    result = self.on_loop(result)
            finally:
                self.is_in_call = False
                if self._is_targeted:
                    self._take_interruption()
        except BaseException as error:
            if self.interrupted_at is None:
                raise
            raised = error
        if self.interrupted_at is not None:
            for pause in self._wind_up(raised):
                clock.sleep(pause)
        return result

    async def acall(self, function: Callable[[], Any], timeout: float | None) -> Any:
        """It shares no `with` block with `call`: an interruption could land as that is left."""
        raised = None
        try:
            try:
                self._start_clock(timeout, True)
                result = function()
                if type(result) is CoroutineType or isawaitable(result):
                    result = await result
            finally:
                self.is_in_call = False
                if self._is_targeted:
                    self._take_interruption()
        except BaseException as error:
            if self.interrupted_at is None:
                raise
            raised = error
        if self.interrupted_at is not None:
            for pause in self._wind_up(raised):
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(pause)
        return result

    def on_loop(self, awaitable: Awaitable[Any]) -> Any:
        """Waits in steps, since an interruption can reach a thread only between calls."""
        waiting = cast(Run, self.run)
        ended: Future[tuple[Any, BaseException | None]] = Future()

        async def run() -> None:
            tracking.waiting_run.set(waiting)
            outcome: tuple[Any, BaseException | None]
            try:
                outcome = await awaitable, None
            except BaseException as error:
                outcome = None, error
            if self._is_forked_copy:
                end_copy(outcome[1])
            ended.set_result(outcome)

        waiting.track_spawned().add_future(ended)
        running = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            self.awaits_loop = True
            while not ended.done():
                with suppress(TimeoutError):
                    ended.result(_POLL)
        finally:
            self.awaits_loop = False
            running.cancel()
        result, raised = ended.result()
        if raised is not None:
            raise raised
        return result

    def go_idle(self) -> None:
        self.run = self.task = None
        self._show(math.inf, 0, b"")

    def recover(self) -> None:
        """Its stuck job has ended after all."""
        with self.lock:
            self.go_idle()
            self.stuck_since, self.is_replaced = None, False
            self._status.mark(self.index, Mark.NONE)

    def _start_clock(self, timeout: float | None, is_awaiting: bool) -> None:
        self.timeout, self._is_awaiting = timeout, is_awaiting
        self.began = now = clock.monotonic()
        self.deadline = deadline = now + (timeout or math.inf)
        self.is_in_call = True
        self._show(deadline, self.native_thread, self.run.id)  # type: ignore[union-attr]

    def _take_interruption(self) -> None:
        """Waits for the watchdog to finish. If it has raised an exception, that lands here."""
        with self.lock:
            self._is_targeted = False
        _landing_place()

    def _wind_up(self, raised: BaseException | None) -> Iterator[float]:
        """Ends an interrupted call. It yields pauses until what the job has started has ended too,
        readies the slot for its next call, and raises the error that this one ends with.
        """
        if self._is_forked_copy:
            end_copy(raised)
        release_lock_left_by(raised)
        while self.spawned and self.spawned.are_running():
            yield _POLL
        with self.lock:
            traceback = self._interrupted_in or traceback_of(raised)
            self.interrupted_at = self._blocked_at = self._interrupted_in = None
            self._status.mark(self.index, Mark.NONE)
        run = cast(Run, self.run)
        run.spawned = None
        for each in run.members or [run]:
            if each.waits_for_redis:
                each.waits_for_redis.clear()  # The exception may have landed before a removal.
        raise self.error().with_traceback(traceback) from None

    def error(self) -> BaseException:
        """What an interrupted call ends with."""
        if self._interruption is JobCancelled:
            return JobCancelled()
        return timeout_error(self.timeout)

    # On the watchdog's thread

    def interrupt(
        self, began: float, kind: type[BaseException], owns_process: Callable[[Any, float], bool]
    ) -> None:
        """Stops the call that `began` then, unless it has ended meanwhile.

        `owns_process` judges the subprocesses of the event loop's thread, which jobs share.
        """
        with self.lock:
            self._is_targeted = True
            if not self.is_in_call or self.began != began:
                return
            started = cast(Run, self.run).track_spawned()
            for process, start in processes_started_by(self.thread, self.began).items():
                if self.task is None or owns_process(process, start):
                    started.processes.add(process)
            if self.task is None:
                self._adopt_awaited_work(started)
            started.find_processes()
            self.is_in_call, self.interrupted_at = False, clock.monotonic()
            self._interruption, self._interrupted_in = kind, self.traceback()
            self._status.mark(self.index, Mark.TIMED_OUT)
            if self._is_awaiting:
                self._loop.call_soon_threadsafe(self._cancel, self.interrupted_at)
            else:
                interrupting.raise_in(self.thread, kind)
            self._blocked_at = interrupting.position_of(self.thread)
            started.kill_processes()

    def unblock(self, has_its_thread: bool) -> None:
        """Acts once for each interruption. A job that has moved on is left to tidy up."""
        with self.lock:
            if self._blocked_at is None or self.spawned is None:
                return
            threads = list(self.spawned.threads)
            if has_its_thread and interrupting.position_of(self.thread) == self._blocked_at:
                threads.append(self.thread)
                if interrupting.is_running(self.thread):
                    return  # Its call cannot be seen now. The watchdog asks again.
            self._blocked_at = None
            for thread in threads:
                interrupting.unblock(thread)

    def declare_stuck(self, run: Run, interrupted_at: float | None) -> None:
        """Does nothing if the job has moved on since the watchdog looked."""
        with self.lock:
            if self.run is run and not self.is_in_call and self.interrupted_at == interrupted_at:
                self.stuck_since = clock.monotonic()
                self._status.mark(self.index, Mark.TIMED_OUT)
                if self.interrupted_at is None:
                    self._interruption, self.timeout = JobTimeout, run.plan.side_timeout

    def extend(self, seconds: float) -> None:
        with self.lock:
            self._is_targeted = True
            if self.is_in_call and self.run:
                self.deadline += seconds
                self._show(self.deadline, self.native_thread, self.run.id)

    def traceback(self) -> TracebackType | None:
        """Where the job is now, if it is on a thread's stack."""
        traceback = None
        for frame in interrupting.stack_of(self.thread):
            if frame.f_code in (Slot.call.__code__, Slot.acall.__code__):
                return traceback if frame.f_locals["self"] is self else None
            traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno or 0)
        return None

    def _adopt_awaited_work(self, started: Spawned) -> None:
        """The job will stop waiting for it, and its retry must not run beside it."""
        for work in interrupting.awaited_by(self.thread):
            if isinstance(work, Future):
                started.add_future(work)
            else:
                started.threads[work] = self.began

    def _cancel(self, interrupted_at: float) -> None:
        if self.task and self.interrupted_at == interrupted_at:
            self.task.cancel()

    # In a process that a job has forked

    def become_forked_copy(self) -> None:
        """Makes the job's return look like an interruption, so that no call has to check."""
        self.lock = threading.RLock()  # A thread that the copy lacks may have held it.
        self.interrupted_at, self._is_forked_copy = 0, True


def _landing_place() -> None:
    """Python delivers an exception from another thread when a function is entered."""
