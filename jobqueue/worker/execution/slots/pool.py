"""Gives pending jobs to slots: sync jobs on threads, async jobs on one loop, under one limit."""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NoReturn

import uvloop

from jobqueue.engine.transitions.messages import Report
from jobqueue.model import clock
from jobqueue.model.outcomes import Errored
from jobqueue.worker.execution import hooks
from jobqueue.worker.execution.executor import Executor
from jobqueue.worker.execution.run import Run, traceback_of
from jobqueue.worker.execution.slots import interrupting, tracking
from jobqueue.worker.execution.slots.slot import Slot
from jobqueue.worker.execution.slots.tracking import TrackingExecutor
from jobqueue.worker.loop.exchange import ExchangeLoop
from jobqueue.worker.protocol.shared_status import SharedStatus
from jobqueue.worker.threads import die_of, start_thread


class Pool:
    """A slot takes pending jobs until there are none, moving between its thread and the loop."""

    def __init__(
        self, size: int, status: SharedStatus, executor: Executor, exchanges: ExchangeLoop
    ) -> None:
        self.size = size
        self.loop = _TrackingLoop()
        self.loop.set_default_executor(TrackingExecutor(max(32, 2 * size)))
        self.slots = [Slot(index, status, self.loop) for index in range(2 * size)]
        self.wants_news_of_idle_slots = False
        """Set while an idle slot is a reason to call Redis, or to start listening to it."""
        self._executor = executor
        self.exchanges = exchanges
        self._pending = exchanges.pending
        self._idle = self.slots[:size][::-1]
        self.spares = self.slots[size:]
        """They take the place of slots whose jobs are stuck."""
        self._awaiting_hook_jobs: dict[Slot, bytes] = {}
        """Slots that are neither busy nor idle, each with the id of its failed job."""
        self._lock = threading.Lock()
        self._inboxes: dict[Slot, SimpleQueue[Run | None]] = {}
        # Each job gets a copy, so what one puts in a context variable never reaches the next.
        self._context = contextvars.copy_context()
        self._folder = ""
        self._pid = os.getpid()
        tracking.track_multiprocessing()
        self._loop_thread = start_thread(self._run_loop, "jobqueue-loop")
        self._native_loop_thread = self._loop_thread.native_id or 0
        os.register_at_fork(after_in_child=self._become_forked_copy)

    @property
    def has_room(self) -> bool:
        return bool(self._idle) and not self._pending

    def remember_folder(self) -> None:
        """Jobs start in the present working directory, wherever an earlier one has gone."""
        self._folder = os.getcwd()  # noqa: PTH109

    def serve_on_main_thread(self, exchanges: Callable[[], NoReturn]) -> NoReturn:
        """For a pool of one. There a job can set signal handlers, and a timeout ends any wait."""
        interrupting.let_signals_wake_the_main_thread()
        self._inboxes[self.slots[0]] = SimpleQueue()
        start_thread(exchanges, "jobqueue-exchange")
        self._serve(self.slots[0])

    def wake_slots(self) -> None:
        """Call it after jobs have become pending.

        Only one thread is woken, and it wakes the next as it takes its job. Waking a thread costs
        more than a quick job, and the first may well get through all of those by itself.
        """
        try:
            first = self._pending[0]
        except IndexError:
            return
        # The others are most likely of the same kind. A slot that finds otherwise moves.
        self._executor.identify(first)
        with self._lock:
            wanted = len(self._pending) if first.is_async else 1
            woken = [self._idle.pop() for _ in range(min(wanted, len(self._idle)))]
        if not woken:
            return
        if first.is_async:
            self.loop.call_soon_threadsafe(self._start_on_loop, woken)
        else:
            self._to_thread(woken[0], None)

    def note_answered(self, report: Report) -> None:
        """Call it once the jobs that came in the reply to this report are pending."""
        if self._awaiting_hook_jobs:
            decided = dict(report.decided)
            with self._lock:
                for slot, id in list(self._awaiting_hook_jobs.items()):
                    if id in decided:
                        del self._awaiting_hook_jobs[slot]
                        self._rest(slot)

    def replace(self, slot: Slot) -> None:
        """Has another slot record what became of a stuck job, and then go on with the work."""
        with slot.lock, self._lock:
            run, free = slot.run, self.spares or self._idle
            if run is None or slot.stuck_since is None or not free:
                return
            slot.is_replaced, successor = True, free.pop()
            interruption = slot.error().with_traceback(slot.traceback())
            reporter = run.make_reporter(interruption, clock.monotonic() - slot.began)
        if reporter and not reporter.is_overrun:
            self.exchanges.finish(reporter)
            reporter = None
        successor.run = reporter
        self._to_thread(successor, reporter)

    def run_on_loop(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def _take_next(self, slot: Slot) -> Run | None:
        """The slot's next job, or None once it has gone idle."""
        while True:
            if self._pending and clock.time() < self.exchanges.start_before:
                try:
                    run = self._pending.popleft()
                except IndexError:
                    continue
                self._executor.identify(run)
                slot.run = run
                return run
            slot.go_idle()
            with self._lock:
                if not self._pending or clock.time() >= self.exchanges.start_before:
                    self._rest(slot)
                    return None

    def _finish(self, slot: Slot, run: Run) -> Run | None:
        """Passes the outcome on, and returns the slot's next job."""
        if self.size == 1:
            self._return_to_folder()
        if slot.stuck_since is not None:
            return self._finish_late(slot, run)
        if run.error is not None:
            if _hooks_will_get_error(run):
                # The exception holds the job's local variables. So that they cannot pile up, the
                # slot takes nothing until Redis has answered, which brings the hook job.
                slot.go_idle()
                with self._lock:
                    self._awaiting_hook_jobs[slot] = run.id
                self.exchanges.finish(run)
                return None
            _free_locals(run.error)
            run.error = None
        self.exchanges.finish(run)
        return self._take_next(slot)

    def _finish_late(self, slot: Slot, run: Run) -> Run | None:
        with slot.lock:
            was_replaced = slot.is_replaced
            slot.recover()
        self.exchanges.finish(run)
        if not was_replaced:
            return self._take_next(slot)
        with self._lock:
            self.spares.append(slot)
        return None

    def _rest(self, slot: Slot) -> None:
        """Needs the lock."""
        self._idle.append(slot)
        if self._pending or self.wants_news_of_idle_slots:
            self.exchanges.wake()
        if len(self._idle) == self.size > 1:
            self._return_to_folder()

    def _return_to_folder(self) -> None:
        with suppress(OSError):
            os.chdir(self._folder)

    def _to_thread(self, slot: Slot, run: Run | None) -> None:
        if slot not in self._inboxes:
            self._inboxes[slot] = SimpleQueue()
            start_thread(lambda: self._serve(slot), f"jobqueue-slot-{slot.index}")
        self._inboxes[slot].put(run)

    def _serve(self, slot: Slot) -> NoReturn:
        perform, context, inbox = self._executor.perform, self._context, self._inboxes[slot]
        thread, native_thread = threading.current_thread(), threading.get_native_id()
        while True:
            try:
                run = inbox.get()
            except BaseException:
                continue  # From a signal handler that a job has left behind.
            slot.task, slot.thread, slot.native_thread = None, thread, native_thread
            if run is None and (run := self._take_next(slot)):
                self.wake_slots()
            while run and not run.is_async:
                # This is `drive`, without the cost of calling it.
                context.copy().run(next, perform(run, slot).__await__(), None)
                run = self._finish(slot, run)
            if run:
                slot.awaits_loop = True
                self.loop.call_soon_threadsafe(self._to_loop, slot, run)

    def _run_loop(self) -> NoReturn:
        asyncio.set_event_loop(self.loop)
        while os.getpid() == self._pid:
            # A task that a job started can stop the loop, by raising SystemExit.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()
        os._exit(1)

    def _start_on_loop(self, slots: list[Slot]) -> None:
        for slot in slots:
            self._to_loop(slot, self._take_next(slot))

    def _to_loop(self, slot: Slot, run: Run | None) -> None:
        if run is None:
            return
        slot.awaits_loop = False
        if run.is_async:
            slot.thread, slot.native_thread = self._loop_thread, self._native_loop_thread
            steps = self._run_task(slot, run)
            slot.task = self.loop.create_task(steps, context=self._context.copy())
        else:
            self._to_thread(slot, run)

    async def _run_task(self, slot: Slot, run: Run) -> None:
        try:
            await self._executor.perform(run, slot)
            self._to_loop(slot, self._finish(slot, run))
        except BaseException as error:
            die_of(error)

    def _become_forked_copy(self) -> None:
        """The copy ends when its job returns, and runs no other job meanwhile."""
        for slot in self.slots:
            slot.become_forked_copy()
        if threading.get_ident() == self._loop_thread.ident:
            self.loop.stop()


class _TrackingLoop(uvloop.Loop):
    """An event loop that notes which job starts each subprocess."""

    async def subprocess_exec(self, *args: Any, **kwargs: Any) -> Any:
        return _track(await super().subprocess_exec(*args, **kwargs))

    async def subprocess_shell(self, *args: Any, **kwargs: Any) -> Any:
        return _track(await super().subprocess_shell(*args, **kwargs))


def _track(started: Any) -> Any:
    transport, _ = started
    if of_this_job := tracking.of_current_job():
        of_this_job.add_process(transport.get_pid())
    return started


def _hooks_will_get_error(run: Run) -> bool:
    is_final = isinstance(run.decision, Errored) and run.decision.reason is not None
    return is_final and hooks.has_failure_hooks(run)


def _free_locals(error: BaseException) -> None:
    """A frame often refers to its own exception, and would then wait for the garbage collector."""
    suspendable = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    entry = traceback_of(error)
    while entry:
        # Clearing a coroutine that has caught the same exception would close it.
        if not entry.tb_frame.f_code.co_flags & suspendable:
            with suppress(RuntimeError):
                entry.tb_frame.clear()
        entry = entry.tb_next
