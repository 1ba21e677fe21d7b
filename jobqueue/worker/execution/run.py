"""One claimed job on its way through a worker."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Protocol

from pydantic import Secret
from pydantic_core import from_json

from jobqueue.engine.store import Request
from jobqueue.engine.transitions.messages import Note
from jobqueue.jobs import middleware
from jobqueue.jobs.attempt import Attempt
from jobqueue.jobs.definition import Definition
from jobqueue.jobs.events import OnLoop
from jobqueue.jobs.job import Job
from jobqueue.jobs.journal import Journal
from jobqueue.model.body import Body
from jobqueue.model.durations import format_duration
from jobqueue.model.errors import JobTimeout
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.masking import MASK, Secrets
from jobqueue.model.outcomes import Decision, Errored, Parked, Policy, Record
from jobqueue.model.tracebacks import name_of
from jobqueue.payload.secrets import secrets_of
from jobqueue.watching.lines import UnsentLines
from jobqueue.worker.execution.slots.spawned import Spawned

NO_RECORD = Record()
HOOK_TIMEOUT = 60.0
_OUR_PACKAGES = (__package__, f"{__package__}.slots", f"{__package__}.waits", "jobqueue.jobs")

set_attempt: Callable[[Job, Attempt], None] = vars(Job)["__attempt__"].__set__
# Past any property or `__setattr__` of an exception's own class.
_TRACEBACK = vars(BaseException)["__traceback__"]


class Caller(Protocol):
    def call(self, function: Callable[[], Any], timeout: float | None) -> Any:
        """Calls the app's code under a time limit, and also waits for an awaitable result."""


class Runner(Caller, Protocol):
    """Where a job runs: a worker's slot, or a test's own thread."""

    def acall(self, function: Callable[[], Any], timeout: float | None) -> Awaitable[Any]:
        """The same within the present task."""

    def on_loop(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """From within `call`: runs the coroutine on the event loop, and waits for its result."""


class _Group(Protocol):
    secrets: list[str | bytes] | None

    def known_secrets(self) -> list[str | bytes]: ...
    def revise(self, member: "Run", decision: Errored) -> Errored: ...


Pipeline = Callable[["Run", Runner], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class Plan:
    """How this worker runs the jobs of one class, or those of a class that it does not have."""

    definition: Definition
    job_name: str
    policy: Policy
    last_try: float
    side_timeout: float
    """The limit for each piece of the app's code beside `handle`, such as a listener."""
    without_record: Pipeline
    """For a job of which Redis has only the body."""
    with_record: Pipeline
    load: Callable[[bytes], Job]
    layers: middleware.Layers
    first_guard_request: Request | None
    open_journal: Callable[["Run"], Journal]
    now: Callable[[], float]
    """Reads Redis's clock."""
    is_lease_in_doubt: Callable[[], bool]


class Run(Attempt):
    """The attempt that a job sees, with what only the worker needs."""

    members: Sequence["Run"] = ()
    """Only a group of gathered jobs has any; see groups.py."""

    __slots__ = (
        "arrived_at",
        "body",
        "decision",
        "error",
        "group",
        "guard_request",
        "has_notes_due",
        "is_admitted",
        "is_async",
        "is_cancelled",
        "is_overrun",
        "job",
        "pipeline",
        "plan",
        "ready_at",
        "record",
        "reporter",
        "seconds",
        "spawned",
        "started_at",
        "unsent_notes",
        "waits_for_redis",
    )

    def __init__(
        self, id: bytes, body: bytes, record: Record | None, queue: str, ready_at: int
    ) -> None:
        self.ready_at = ready_at
        self.id = id
        self.body = body
        self.record = record = record or NO_RECORD
        self.queue = queue
        self.number = record.tries + 1
        self._journal = self.carried = self.reason = None

        self.arrived_at = 0.0
        """When it began to wait for a slot, on the monotonic clock."""
        self.plan: Plan
        self.pipeline: Pipeline
        """`Executor.identify` sets this, the plan and `is_async`."""
        self.is_async = False
        self.job: Any = None
        """The decoded `Job`."""

        self.guard_request: Request | None = None
        """Set while it waits for its guards' answer."""
        self.is_admitted = False
        self.group: _Group | None = None
        """The group whose call it has had a part in."""
        self.waits_for_redis: set[object] | None = None
        """The job's calls that are waiting for Redis. Its clock stands still meanwhile."""

        self.unsent_notes: dict[str, Note | UnsentLines] | None = None
        """The newest of each kind and name."""
        self.has_notes_due = False
        self.is_cancelled = False
        self.spawned: Spawned | None = None

        self.reporter: Run | None = None
        """If it has got stuck: a copy, with which another slot reports its outcome meanwhile."""
        self.is_overrun = False
        """Set on a `reporter` whose run got stuck with no outcome, which is then its timeout."""

        self.decision: Decision | None = None
        """How it ended; None for a success."""
        self.error: BaseException | None = None
        """What it raised. For a hook job, what the failed job raised."""
        self.started_at = 0.0
        """When `handle` was called, on Redis's clock."""
        self.seconds: float | None = None
        """How long its stages took, once they have ended, and if `handle` was called."""

    @property
    def ids(self) -> list[bytes]:
        return [member.id for member in self.members] or [self.id]

    @property
    def is_waiting_for_redis(self) -> bool:
        return any(run.waits_for_redis for run in self.members or [self])

    @property
    def is_hook_job(self) -> bool:
        """Whether this is the job that runs the hooks for another job's failure, or an errand."""
        return self.record.notice is not None

    @property
    def is_errand(self) -> bool:
        return "errand" in (self.record.notice or ())

    @property
    def parked(self) -> Parked | None:
        return self._journal.parked if self._journal else None

    def make_reporter(self, interruption: BaseException, seconds: float) -> "Run | None":
        """A hook job gets none: it has hooks left to call, and runs again if it is killed."""
        if self.is_hook_job or not self.plan.definition.is_runnable:
            return None
        reporter = copy(self)
        reporter.spawned = None
        has_succeeded = self.seconds is not None and self.error is None
        reporter.is_overrun = self.decision is None and not has_succeeded
        if reporter.is_overrun:
            reporter.error, reporter.seconds, reporter.is_async = interruption, seconds, False
        self.reporter = reporter
        return reporter

    def track_spawned(self) -> Spawned:
        if self.spawned is None:
            self.spawned = Spawned()
        return self.spawned

    def keep_note(self, note: Note | UnsentLines) -> None:
        if self.unsent_notes is None:
            self.unsent_notes = {}
        self.unsent_notes[note.kind + note.name] = note

    def take_notes(self) -> list[Note]:
        notes = []
        while self.unsent_notes:
            note = self.unsent_notes.popitem()[1]
            notes.append(note if isinstance(note, Note) else note.take())
        return notes

    def decode(self) -> None:
        _, carried, payload = self.body.split(b"\n", 2)
        if carried:
            self.carried = from_json(carried)
        self.job = self.plan.load(payload)
        set_attempt(self.job, self)

    def handle(self, on_loop: OnLoop | None = None) -> Any:
        """`on_loop` is given if there is middleware."""
        if self.job is None:
            self.decode()
        self.started_at = self.plan.now()
        if on_loop is None:
            return self.job.handle()
        return middleware.around(self.job, self.plan.layers, on_loop)()

    def stop_if_timed_out(self) -> None:
        """For a run that was stuck, and goes on after its reporter has reported a timeout."""
        if self.reporter and self.reporter.is_overrun:
            raise JobTimeout

    def describe(self, error: BaseException) -> ErrorInfo:
        """With the job's secrets masked, and a traceback that begins in the app's code."""
        _TRACEBACK.__set__(error, apps_frames(error))
        # Finding the secrets runs the app's code, and nothing may be stored without them.
        with suppress(BaseException):
            return ErrorInfo.capture(error, self.known_secrets())
        return describe_by_type(error)

    def masker(self) -> Callable[[str], str]:
        """Masks the secrets that the job has so far. If those cannot be found, it masks all."""
        with suppress(Exception):
            return Secrets(self.known_secrets()).mask
        return lambda _: MASK

    def known_secrets(self) -> list[str | bytes]:
        return self.group.known_secrets() if self.group else self.own_secrets()

    def own_secrets(self) -> list[str | bytes]:
        secrets = secrets_of(self.job) + super().known_secrets()
        if self.carried and "secrets" in self.carried:
            # A serializer may have stored them in another form than the job sees.
            secrets += Body.read(self.body).secrets()
        return secrets

    def values_from_others(self) -> list[object]:
        """What its error may quote beside its own payload, for its failure hooks to mask."""
        received = self._journal.received if self._journal else []
        return [*received, Secret(self.group.secrets)] if self.group else received

    def journal(self) -> Journal:
        if self._journal is None:
            self._journal = self.plan.open_journal(self)
        return self._journal


def traceback_of(error: BaseException | None) -> TracebackType | None:
    return None if error is None else _TRACEBACK.__get__(error)


def apps_frames(error: BaseException) -> TracebackType | None:
    """Its traceback, from where that leaves our own code."""
    frames = traceback_of(error)
    while frames and frames.tb_frame.f_globals.get("__package__") in _OUR_PACKAGES:
        frames = frames.tb_next
    return frames


def describe_by_type(error: BaseException) -> ErrorInfo:
    """Runs none of the exception's own code."""
    return ErrorInfo(name_of(error)[:200], "<the exception could not be read>")


def timeout_error(timeout: float | None, sequel: str = "") -> JobTimeout:
    return JobTimeout(f"ran longer than {format_duration(timeout or 0)}{sequel}")
