"""One claimed job on its way through a worker."""

import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from jobqueue.jobs.attempt import Attempt, Journal
from jobqueue.jobs.definition import Definition
from jobqueue.jobs.job import Job
from jobqueue.jobs.secret_fields import secrets_of
from jobqueue.model.body import Body
from jobqueue.model.durations import format_duration
from jobqueue.model.errors import JobTimeout, Unavailable
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.outcomes import Decision, History, Policy
from jobqueue.store.holder import Holder

_T = TypeVar("_T")
OffTheClock = Callable[[bytes], AbstractContextManager[object]]
"""Suspends the timeout of the running job with this id."""

set_attempt: Callable[[Job, Attempt], None] = vars(Job)["__attempt__"].__set__


class Place(Protocol):
    """Where a job runs."""

    def call(self, function: Callable[[], Any], timeout: float | None) -> Any:
        """Calls on this thread, waits for the result if it is awaitable, and may time out."""

    def acall(self, function: Callable[[], Any], timeout: float | None) -> Awaitable[Any]:
        """The same within the present task."""


@dataclass(frozen=True, slots=True)
class Plan:
    """How this worker runs the jobs of one class."""

    definition: Definition
    policy: Policy
    load: Callable[[bytes], Job]
    is_bare: bool
    """Whether a run is nothing but a call to `handle`."""
    holder: Holder
    report_progress: Callable[[bytes, float, float], None]
    off_the_clock: OffTheClock


class Run(Attempt):
    """The attempt that a job sees, with what only the worker needs."""

    __slots__ = ("body", "decision", "error", "history", "is_async", "job", "plan", "seconds")

    def __init__(self, id: bytes, body: bytes, history: History, queue: str) -> None:
        self._id = id
        self._journal = None
        self.queue = queue
        self.number = history.tries + 1
        self.context = None
        self.reason = None
        self.body = body
        self.history = history
        self.is_async = False
        self.decision: Decision | None = None
        """How it ended; None for a success."""
        self.error: BaseException | None = None
        self.seconds: float | None = None
        """How long `handle` took, if it was called."""
        self.job: Job
        self.plan: Plan

    async def call(self, place: Place, function: Callable[[], Any], timeout: float | None) -> Any:
        if self.is_async:
            return await place.acall(function, timeout)
        return place.call(function, timeout)

    def describe(self, error: BaseException) -> ErrorInfo:
        """With the job's secrets masked, and a traceback that begins in the user's code."""
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next
        secrets: list[str | bytes] = []
        if self.context and "secrets" in self.context:
            # A serializer may have stored them in another form than the job sees.
            secrets += [*Body.read(self.body).secrets(), *secrets_of(getattr(self, "job", None))]
        return ErrorInfo.capture(error.with_traceback(frames), secrets)

    def journal(self) -> Journal:
        # A failure hook runs when the job itself is no longer held, so its notes are not kept.
        if self._journal is None and self.reason is None:
            self._journal = _StoredJournal(self._id, self.plan, self.history.steps > 0)
        return super().journal()


class _StoredJournal(Journal):
    def __init__(self, id: bytes, plan: Plan, has_steps: bool) -> None:
        super().__init__()
        self._id = id
        self._plan = plan
        self._earlier: list[str] | None = None if has_steps else []

    def record_step(self, name: str, result: bytes) -> None:
        self._patiently(lambda: self._plan.holder.note_step(self._id, name, result))
        super().record_step(name, result)

    def record_progress(self, done: float, total: float) -> None:
        self._plan.report_progress(self._id, done, total)

    def _step_names(self) -> Collection[str]:
        return {*self._earlier_steps(), *self._results}

    def _step_result(self, name: str) -> str:
        if name in self._results:
            return self._results[name]
        index = self._earlier_steps().index(name)
        return self._patiently(lambda: self._plan.holder.step_result(self._id, index))

    def _earlier_steps(self) -> list[str]:
        """The names that earlier tries stored. Each result is read only when it is needed."""
        if self._earlier is None:
            self._earlier = self._patiently(lambda: self._plan.holder.step_names(self._id))
        return self._earlier

    def _patiently(self, call: Callable[[], _T]) -> _T:
        with self._plan.off_the_clock(self._id):
            return patiently(call)


def timeout_error(timeout: float | None, sequel: str = "") -> JobTimeout:
    return JobTimeout(f"ran longer than {format_duration(timeout or 0)}{sequel}")


def patiently(call: Callable[[], _T]) -> _T:
    """Waits out an outage of Redis, which is no failure of the job's."""
    while True:
        try:
            return call()
        except Unavailable:
            time.sleep(0.2)
