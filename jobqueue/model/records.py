"""What queries return. They need none of the app's code, and secrets in them are masked."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from jobqueue.model.durations import format_duration
from jobqueue.model.failure import ErrorInfo, Reason


class State(StrEnum):
    """Where a job is. docs/architecture.md draws the moves between these."""

    PENDING = "pending"
    """It waits for a commit, or in an outbox. Only the ref from its dispatch knows that."""
    READY = "ready"
    DELAYED = "delayed"
    WAITING = "waiting"
    RUNNING = "running"
    FAILED = "failed"
    SUCCEEDED = "succeeded"
    CANCELLED = "cancelled"
    """Also a failed job that has been deleted."""
    UNKNOWN = "unknown"
    """Nothing is stored under the id: there was no such job, or history no longer has it."""


@dataclass(frozen=True)
class PastError:
    """An earlier try that has failed."""

    attempt: int
    at: datetime
    type: str
    message: str
    started_at: datetime | None = None
    worker: str | None = None


@dataclass(frozen=True)
class JobEvent:
    """`retried` and `redriven` begin a new round of tries. `hurried` is `jobqueue run`."""

    at: datetime
    kind: Literal["retried", "redriven", "edited", "hurried"]
    fields: list[str]
    """The names of the fields that were edited."""


@dataclass(frozen=True)
class JobRecord:
    """A job in any state. A listing leaves `payload`, `errors` and the traceback empty."""

    id: str
    job: str
    queue: str
    state: State
    attempts: int
    """Tries spent so far."""
    payload: dict[str, Any]
    error: ErrorInfo | None
    errors: list[PastError]
    steps: list[str]
    progress: tuple[float, float] | None
    due_at: datetime | None
    """When a delayed job runs, a failed one is redriven, or a waiting one expires."""
    waiting_for: str | None
    """The lane of a waiting job, as `kind:name`."""
    worker: str | None
    workflow: str | None
    notice_of: str | None
    """For the job that runs failure hooks, the id of the job that failed."""
    reason: Reason | None
    failed_at: datetime | None
    connection: str | None
    unreadable: str | None = None
    """Why `payload` is empty though it was asked for, such as a missing encryption key."""
    cancelling: bool = False
    """It has been cancelled while running, and a worker has yet to end it."""
    has_turn: bool = False
    """It is parked, and nothing is known to hold it back any more."""
    since: datetime | None = None
    """When it entered its state. Like the other times, it is None where Redis does not keep it."""
    dispatched_at: datetime | None = None
    ready_at: datetime | None = None
    """This and the next two are of the run that has ended the job."""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    deleted: bool = False
    """It had failed when it was cancelled."""
    errors_dropped: int = 0
    """How many errors came before those in `errors`."""
    events: list[JobEvent] = field(default_factory=list)
    priority: int = 0
    tenant: str | None = None
    ordering_key: str | None = None
    start_by: datetime | None = None
    """When it expires, unless it has started."""
    blocks_key: bool = False
    """It has failed, and holds up its ordering key."""
    held_up_by: str | None = None
    """The job that holds its ordering key. Only `show` fills in this and what follows."""
    is_blocked: bool = False
    """That job has failed."""
    place: int | None = None
    """A ready job's place in line, from 1."""
    starts_in: float | None = None
    """An estimate in seconds, if its queue has jobs running."""
    put_back: str | None = None
    """Why the last worker to claim the job could not read it."""

    def explain(
        self, now: datetime, *, paused: bool = False, served: bool = True, abandoned: bool = False
    ) -> str:
        """Why the job is where it is. `abandoned` says that its workflow has been cancelled."""
        wait = format_duration(max(0, (self.due_at - now).total_seconds())) if self.due_at else ""
        if self.cancelling:
            return f"Cancelled; waiting for {self.worker or 'a worker'} to stop it."
        hindrance = "" if served else f"No worker serves {self.queue}."
        if paused:
            hindrance = f"The queue {self.queue} is paused."
        match self.state:
            case State.SUCCEEDED:
                return f"Succeeded on try {self.attempts}."
            case State.CANCELLED:
                return "It failed, and was deleted." if self.deleted else "It was cancelled."
            case State.FAILED if abandoned:
                return f"Failed ({self.reason}); its workflow is cancelled, so it is not retried."
            case State.DELAYED | State.WAITING | State.READY if abandoned:
                return "Its workflow has been cancelled, so it will not run."
            case State.DELAYED | State.READY if self.put_back and not hindrance:
                return f"Waiting for a worker that can read it. The last one said: {self.put_back}."
            case State.DELAYED if self.due_at and self.due_at <= now:
                return f"Try {self.attempts + 1} is due. {hindrance}".strip()
            case State.RUNNING:
                return f"Running try {self.attempts + 1} on {self.worker}."
            case State.FAILED if wait:
                return f"Failed ({self.reason}); it will be redriven in {wait}."
            case State.FAILED if self.blocks_key:
                return f"Failed ({self.reason}); it holds up its key until retried or deleted."
            case State.FAILED:
                return f"Failed ({self.reason}); it stays until it is retried or deleted."
            case State.DELAYED:
                return f"Try {self.attempts + 1} is due in {wait}."
            case State.WAITING if self.is_blocked:
                return f"Blocked by the failed job {self.held_up_by}. Retry or forget that one."
            case State.WAITING if self.held_up_by:
                return f"Waiting for the job {self.held_up_by}, which holds its ordering key."
            case State.WAITING if self.has_turn and hindrance:
                return hindrance
            case State.WAITING:
                kind, _, name = str(self.waiting_for).partition(":")
                return _WHY_WAITING.get(kind, f"Waiting for the {kind} {{}}.").format(name)
        return hindrance or "Ready for the next free worker."


_WHY_WAITING = {
    "breaker": "Waiting for the circuit breaker {}.",
    "budget": "Waiting for the retry budget {}.",
    "rate": "Waiting for the rate limit {}.",
    "concurrency": "Waiting for the concurrency limit {}.",
    "flow": "Waiting for its turn in the workflow {}.",
    "callback": "Waiting for the batch {} to call for it.",
    "unique": "Waiting for the job {}, which has the same unique key.",
    "order": "Waiting for its turn at the ordering key {}.",
    "overrun": "Its last try has timed out, and the next waits until that run has stopped.",
    "alone": "It was running when its process died or froze, and waits to run alone.",
}


@dataclass(frozen=True)
class WorkflowRecord:
    """A chain or a batch. The counts are of direct members; a nested workflow is one member."""

    id: str
    kind: Literal["chain", "batch"]
    state: State
    total: int
    succeeded: int
    failed: int
    cancelled: int
    created_at: datetime
    workflow: str | None
    """The workflow that this one is a member of."""
    callbacks: dict[str, str]
    """The ids of the callbacks that have yet to be queued."""
    name: str = ""
    """The class of its first job."""

    @property
    def pending(self) -> int:
        return self.total - self.succeeded - self.failed - self.cancelled


@dataclass(frozen=True)
class Cause:
    """Failed jobs of one class and queue whose errors differ only in their particulars."""

    id: str
    queue: str
    job: str
    type: str
    message: str
    count: int


RUN_TIME_BOUNDS = (0.001, 0.01, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 3600.0)
COUNTED_STATES = ("ready", "delayed", "waiting", "running", "failed")
"""The fields of `QueueStatus` that count jobs."""


@dataclass(frozen=True)
class QueueStatus:
    """One queue's jobs by state, and its totals."""

    ready: int
    delayed: int
    waiting: int
    running: int
    failed: int
    oldest_wait: float | None
    """The longest that any job has been ready, overdue or parked at a guard, in seconds."""
    paused: bool
    totals: dict[str, int]
    """How many tries have ever ended as `succeeded`, `retried` and `failed`."""
    run_times: list[int]
    """How many runs took up to each of RUN_TIME_BOUNDS, and longer; not cumulative."""
    run_seconds: float
    blocked_keys: int = 0
    """How many ordering keys are held up by a failed job of this queue."""


@dataclass(frozen=True)
class WorkerStatus:
    """What a worker said of itself in its last heartbeat."""

    id: str
    host: str
    pid: int
    queues: list[str] | None
    """None when it serves every queue."""
    processes: int
    concurrency: int
    running: int
    stopping: bool
    schedules: list[str]
    started_at: datetime
    seen_at: datetime
    details: dict[str, Any]
    """Further facts, of which a 0.1.0 worker gives none."""

    def serves(self, queue: str) -> bool:
        return not self.stopping and (self.queues is None or queue in self.queues)


GuardKind = Literal["breaker", "budget", "rate", "concurrency"]


@dataclass(frozen=True)
class GuardStatus:
    """One guard, and how many jobs wait at it."""

    kind: GuardKind
    name: str
    state: str
    """For a breaker `closed`, `open` or `recovering`; for the others `free` or `limiting`."""
    detail: str
    waiting: int
    template: str | None = None
    """For a guard that is named from a payload, the declaration that it comes from."""


@dataclass(frozen=True)
class Status:
    """A whole namespace, as `jobqueue status` shows it."""

    connection: str
    namespace: str
    now: datetime
    failed: int
    queues: dict[str, QueueStatus]
    workers: list[WorkerStatus]
    guards: list[GuardStatus]
    """Those with most jobs waiting come first. Of very many, the healthy are only sampled."""
    missing_partitions: list[int]
    """Those that could not be reached, and whose jobs and guards are not counted."""


@dataclass(frozen=True)
class ScheduleStatus:
    """One schedule, with its last and its next tick."""

    name: str
    job: str
    queue: str
    when: str
    app: str
    next_at: datetime
    """It means nothing while the schedule is paused."""
    last_at: datetime | None
    """When its job was last queued."""
    skipped_at: datetime | None = None
    """The latest tick, if that queued nothing since the unique job before it had not ended."""
    paused: bool = False
    in_code: bool = True
    """False for one that `set_schedule` has stored."""


@dataclass(frozen=True)
class LogEntry:
    """One event of the log that Redis keeps."""

    cursor: str
    at: datetime
    event: str
    job_id: str | None
    text: str
