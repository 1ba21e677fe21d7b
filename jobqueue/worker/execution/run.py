"""One claimed job on its way through a worker."""

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Any, Protocol

from pydantic_core import from_json

from jobqueue.engine.store import Request
from jobqueue.engine.transitions.holder import Note
from jobqueue.jobs.attempt import Attempt
from jobqueue.jobs.definition import Definition
from jobqueue.jobs.job import Job
from jobqueue.jobs.journal import Journal
from jobqueue.model.body import Body, open_body
from jobqueue.model.durations import format_duration
from jobqueue.model.encryption import Cipher
from jobqueue.model.errors import JobTimeout
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.outcomes import Decision, History, Policy
from jobqueue.model.tracebacks import name_of
from jobqueue.payload.secrets import secrets_of

if TYPE_CHECKING:
    from jobqueue.worker.execution.offshoots import Offshoots

NO_HISTORY = History()
HOOK_TIMEOUT = 60.0
_OUR_PACKAGES = (__package__, "jobqueue.jobs")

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


@dataclass(frozen=True, slots=True)
class Plan:
    """How this worker runs the jobs of one class."""

    definition: Definition
    policy: Policy
    load: Callable[[bytes], Job]
    last_try: float
    is_bare: bool
    """Whether a try is nothing but a call to `handle`."""
    is_plain: bool
    """Whether it is bare, has no guards, and has one time limit for decoding and `handle`."""
    side_timeout: float
    """The limit for each piece of the app's code beside `handle`, such as a listener."""
    first_guard_request: Request | None
    open_journal: Callable[["Run"], Journal]
    cipher: Cipher | None
    """None without encryption keys."""


class Run(Attempt):
    """The attempt that a job sees, with what only the worker needs."""

    __slots__ = (
        "arrived_at",
        "body",
        "decision",
        "error",
        "guard_request",
        "has_notes_due",
        "history",
        "is_admitted",
        "is_async",
        "is_cancelled",
        "is_overrun",
        "is_plain",
        "job",
        "offshoots",
        "plan",
        "ready_at",
        "seconds",
        "stand_in",
        "started_at",
        "unsent_notes",
        "waits_for_redis",
    )

    def __init__(
        self, id: bytes, body: bytes, history: History | None, queue: str, ready_at: int
    ) -> None:
        self.ready_at = ready_at
        self.id = id
        self.body = body
        self.history = history = history or NO_HISTORY
        self.queue = queue
        self.number = history.tries + 1
        self._journal = self.carried = self.reason = None

        self.arrived_at = 0.0
        """When it joined the line for a slot, on the monotonic clock."""
        self.plan: Plan
        """Missing only if this worker does not know the job's class."""
        self.is_async = False
        self.is_plain = False
        """Whether its class is plain, and Redis has no record of it."""
        self.job: Any = None
        """The decoded `Job`."""

        self.guard_request: Request | None = None
        """Set while it waits for its guards' answer."""
        self.is_admitted = False
        self.waits_for_redis: set[object] | None = None
        """The job's calls that are waiting for Redis. Its clock stands still meanwhile."""

        self.unsent_notes: dict[str, Note] | None = None
        """The newest of each kind."""
        self.has_notes_due = False
        self.is_cancelled = False
        self.offshoots: Offshoots | None = None

        self.stand_in: Run | None = None
        """If it has got stuck: the copy that reports its outcome for it."""
        self.is_overrun = False
        """Whether this is the stand-in for a run that is stuck before its outcome."""

        self.decision: Decision | None = None
        """How it ended; None for a success."""
        self.error: BaseException | None = None
        """What it raised. For a hook job, what the failed job raised."""
        self.started_at = 0.0
        """When `handle` was called, on Redis's clock."""
        self.seconds: float | None = None
        """How long `handle` took, if it was called."""

    @property
    def is_hook_job(self) -> bool:
        """Whether this is the job that runs the hooks for another job's failure."""
        return self.history.announces is not None

    @property
    def side_timeout(self) -> float:
        return self.plan.side_timeout if hasattr(self, "plan") else HOOK_TIMEOUT

    def make_stand_in(self, interruption: BaseException, seconds: float) -> "Run | None":
        """A hook job gets none: it has hooks left to call, and runs again if it is killed."""
        if self.is_hook_job or not hasattr(self, "plan"):
            return None
        stand_in = copy(self)
        stand_in.is_plain, stand_in.offshoots = False, None
        has_succeeded = self.seconds is not None and self.error is None
        stand_in.is_overrun = self.decision is None and not has_succeeded
        if stand_in.is_overrun:
            stand_in.error, stand_in.seconds, stand_in.is_async = interruption, seconds, False
        self.stand_in = stand_in
        return stand_in

    def keep_note(self, note: Note) -> None:
        if self.unsent_notes is None:
            self.unsent_notes = {}
        self.unsent_notes[note.kind] = note

    def take_notes(self) -> list[Note]:
        notes = []
        while self.unsent_notes:
            notes.append(self.unsent_notes.popitem()[1])
        return notes

    def decode(self) -> None:
        if self.plan.cipher is not None:
            self.body = open_body(self.body, self.plan.cipher)
        _, carried, payload = self.body.split(b"\n", 2)
        if carried:
            self.carried = from_json(carried)
        self.job = self.plan.load(payload)
        set_attempt(self.job, self)

    def decode_and_handle(self) -> Any:
        self.decode()
        return self.job.handle()

    async def call(self, runner: Runner, function: Callable[[], Any], timeout: float | None) -> Any:
        self.go_no_further_if_replaced()
        if self.is_async:
            return await runner.acall(function, timeout)
        return runner.call(function, timeout)

    def go_no_further_if_replaced(self) -> None:
        if self.stand_in and self.stand_in.is_overrun:
            raise JobTimeout

    def describe(self, error: BaseException) -> ErrorInfo:
        """With the job's secrets masked, and a traceback that begins in the app's code."""
        frames = traceback_of(error)
        while frames and frames.tb_frame.f_globals.get("__package__") in _OUR_PACKAGES:
            frames = frames.tb_next
        _TRACEBACK.__set__(error, frames)
        # Finding the secrets runs the app's code, and nothing may be stored without them.
        with suppress(BaseException):
            secrets = secrets_of(self.job)
            if self.carried and "secrets" in self.carried:
                # A serializer may have stored them in another form than the job sees.
                secrets += Body.read(self.body).secrets()
            return ErrorInfo.capture(error, secrets)
        return describe_by_type(error)

    def journal(self) -> Journal:
        if self._journal is None:
            self._journal = self.plan.open_journal(self)
        return self._journal


def traceback_of(error: BaseException | None) -> TracebackType | None:
    return None if error is None else _TRACEBACK.__get__(error)


def describe_by_type(error: BaseException) -> ErrorInfo:
    """Runs none of the exception's own code."""
    return ErrorInfo(name_of(error)[:200], "<the exception could not be read>")


def timeout_error(timeout: float | None, sequel: str = "") -> JobTimeout:
    return JobTimeout(f"ran longer than {format_duration(timeout or 0)}{sequel}")
