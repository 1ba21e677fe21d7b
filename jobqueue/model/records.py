"""A job or a workflow as queries return it: read without the app's code, and secrets masked."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from jobqueue.model.durations import format_duration
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.wording import relative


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


class Progress(NamedTuple):
    done: float
    total: float
    text: str | None = None


class Update(NamedTuple):
    """How a job stands after a change."""

    state: State
    progress: Progress | None
    lines: list[str]
    """Those that it has logged since the last update."""


@dataclass(frozen=True)
class Line:
    """What a job has written with `attempt.log`."""

    at: datetime
    text: str


@dataclass(frozen=True)
class Pause:
    """The end of a run after which the job went on, with no try spent."""

    kind: Literal["released", "put back", "waited", "interrupted"]
    at: datetime
    started_at: datetime | None
    worker: str | None
    detail: str
    """What it waited for, or what interrupted it."""

    @property
    def title(self) -> str:
        return {
            "released": "Released itself",
            "put back": "Put back at the front of its queue",
            "waited": f"Stopped to wait ({self.detail})",
            "interrupted": f"Interrupted: {self.detail}",
        }[self.kind]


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
class Stage:
    """A step of a job, one of its waits, or a signal that it has yet to take."""

    kind: str
    """`step`, `sleep` or `signal`; or for a child, `job` or `workflow`."""
    name: str
    state: str
    """`waiting`, `done`, `ended early`, `received`, `timed out`, `in the mailbox`, `never taken`,
    `cancelled`, or how a child has ended."""
    at: datetime
    """When a step was stored, a wait began, or a signal came."""
    until: datetime | None = None
    child: str | None = None
    value: str | None = None
    """The start of a signal's JSON, with its secrets masked."""
    ended_at: datetime | None = None
    """When a wait was over."""

    @property
    def title(self) -> str:
        return (
            f"{'Child' if self.kind in ('job', 'workflow') else self.kind.capitalize()} {self.name}"
        )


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
    """When a delayed job runs, a failed one is redriven, or a waiting one stops waiting."""
    waiting_for: str | None
    """What a waiting job waits for, as `kind:name`."""
    worker: str | None
    workflow: str | None
    notice_of: str | None
    """For a job that runs failure hooks or an errand, the id of the job that it is for."""
    reason: Reason | None
    failed_at: datetime | None
    connection: str | None
    position: int = 0
    """Among the members of its `workflow`, from 1."""
    parent: str | None = None
    """The job that has dispatched it, or its workflow, with `attempt.run`."""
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
    pauses: list[Pause] = field(default_factory=list)
    """The last 20."""
    progress_text: str | None = None
    skipped: str | None = None
    """If it has ended by raising `Skip`, the reason, which may be empty."""
    priority: int = 0
    tenant: str | None = None
    ordering_key: str | None = None
    start_by: datetime | None = None
    """When it expires, unless it has started."""
    blocks_key: bool = False
    """It holds up its ordering key: it has failed, or a breaker keeps its last try."""
    held_up_by: str | None = None
    """The job that holds its key. Only `show` fills in this and what follows."""
    is_blocked: bool = False
    """That job has failed."""
    keeps_last_try: bool = False
    """Its breaker holds it until the service is seen to work, or until `last_try_at`."""
    last_try_at: datetime | None = None
    place: int | None = None
    """A ready job's place in line, from 1."""
    starts_in: float | None = None
    """An estimate in seconds, if its queue has jobs running."""
    put_back: str | None = None
    """Why the last worker to claim the job could not read it."""

    @property
    def own_wait(self) -> str | None:
        """The `Stage.kind` of the wait that the job itself has asked for, while it waits there."""
        kind = (self.waiting_for or "").partition(":")[0]
        return kind if kind in ("sleep", "signal", "job", "workflow") else None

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
            case State.SUCCEEDED if self.skipped is not None:
                return f"Skipped on try {self.attempts}: {self.skipped or 'it gave no reason'}."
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
            case State.WAITING if self.keeps_last_try:
                latest = f", or {relative(self.last_try_at, now)}" if self.last_try_at else ""
                return (
                    f"The breaker {str(self.waiting_for).partition(':')[2]} keeps its last try "
                    f"until the service is seen to work{latest}. While the breaker is not open, "
                    f"`jobqueue run {self.id}` sends it now."
                )
            case State.WAITING if self.is_blocked:
                return f"Blocked by the failed job {self.held_up_by}. Retry or forget that one."
            case State.WAITING if self.held_up_by:
                key = "ordering key" if self.ordering_key else "unique key"
                return f"Waiting for the job {self.held_up_by}, which holds its {key}."
            case State.WAITING if self.has_turn and hindrance:
                return hindrance
            case State.WAITING:
                kind, _, name = str(self.waiting_for).partition(":")
                name += f", for {wait} more" if wait and self.own_wait else ""
                return _WHY_WAITING.get(kind, f"Waiting for the {kind} {{}}.").format(name)
        return hindrance or "Ready for the next free worker."


_WHY_WAITING = {
    "sleep": "Asleep in {}.",
    "job": "Waiting for its child {}.",
    "workflow": "Waiting for its children in {}.",
    "breaker": "Waiting for the circuit breaker {}.",
    "budget": "Waiting for the retry budget {}.",
    "rate": "Waiting for the rate limit {}.",
    "concurrency": "Waiting for the concurrency limit {}.",
    "gather": "Waiting for more jobs of {}, to be handled together.",
    "flow": "Waiting for its turn in the workflow {}.",
    "callback": "Waiting for the batch {} to call for it.",
    "unique": "Waiting for an earlier job that has the same unique key.",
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
    position: int = 0
    """Among the members of its `workflow`, from 1."""
    results_under: str | None = None
    """The id of the workflow under which its results are kept, if they are."""

    @property
    def pending(self) -> int:
        return self.total - self.succeeded - self.failed - self.cancelled
