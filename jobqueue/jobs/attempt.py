"""What a job knows about the try it is on, and where it records its steps and progress."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from jobqueue.model.failure import Reason


class Journal:
    """A job's notes. This one keeps them in memory, for a `handle()` that is called directly."""

    def __init__(self) -> None:
        self._steps: dict[str, str] = {}

    def recall_step(self, name: str) -> str | None:
        return self._steps.get(name)

    def record_step(self, name: str, result: bytes) -> None:
        self._steps[name] = result.decode()

    def record_progress(self, done: float, total: float) -> None:
        """Nobody watches a job outside a worker."""


class Attempt:
    __slots__ = ("_id", "_journal", "context", "is_last", "job_name", "number", "queue", "reason")

    def __init__(
        self,
        id: bytes,
        job_name: str,
        queue: str,
        number: int = 1,
        is_last: bool = False,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        self._id = id
        self._journal: Journal | None = None
        self.job_name = job_name
        self.queue = queue
        self.number = number
        """Which try this is, from 1."""
        self.is_last = is_last
        self.context = context
        """What `on_dispatch` hooks sent along with the job, if anything."""
        self.reason: Reason | None = None
        """In a failure hook, why the job failed."""

    @property
    def job_id(self) -> str:
        """The same on every try, manual retries included, so it serves as an idempotency key."""
        return self._id.decode()

    def journal(self) -> Journal:
        self._journal = self._journal or Journal()
        return self._journal

    def __repr__(self) -> str:
        return f"<Attempt {self.number} of job {self.job_id} on {self.queue}>"


current_attempt: ContextVar[Attempt | None] = ContextVar("jobqueue_attempt", default=None)
