"""What queries return about a namespace: its queues, workers, guards and log."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal


@dataclass(frozen=True)
class Cause:
    """Failed jobs of one class and queue whose errors differ only in their particulars."""

    id: str
    queue: str
    job: str
    type: str
    message: str
    count: int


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
    """The longest that a job has been ready, overdue, at a guard or looping on `Release`."""
    paused: bool
    totals: dict[str, int]
    """How many tries have ever ended as `succeeded`, `retried` and `failed`."""
    blocked_keys: int = 0
    """How many ordering keys are held up by a failed job, or a last try behind a breaker."""
    run_times: list[int] = field(default_factory=list)
    """How many runs took up to each of the metrics' bounds, and longer; not cumulative."""
    run_seconds: float = 0

    @property
    def pending(self) -> int:
        return self.ready + self.delayed + self.waiting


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
    """Further facts, such as how its last reload went."""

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
    is_held: bool = False
    """An operator has opened the breaker."""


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

    def unserved_queues(self) -> list[str]:
        """Those that hold jobs which no running worker would take."""
        return [
            name
            for name, queue in self.queues.items()
            if queue.pending and not any(worker.serves(name) for worker in self.workers)
        ]


@dataclass(frozen=True)
class LogEntry:
    """One event of the log that Redis keeps."""

    cursor: str
    at: datetime
    event: str
    job_id: str | None
    text: str


@dataclass(frozen=True)
class Stall:
    """A queue, an ordering key or a schedule that has been held up for long."""

    kind: Literal["queue", "key", "schedule"]
    name: str
    since: datetime

    def __str__(self) -> str:
        return f"The {self.kind} {self.name} has been held up since {self.since:%F %T %Z}."
