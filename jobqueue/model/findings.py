"""What searches return."""

from dataclasses import dataclass

from jobqueue.model.records import JobRecord, State, WorkflowRecord


@dataclass(frozen=True)
class Page:
    """One step of a search. It may have found nothing, and yet have more to look at."""

    jobs: list[JobRecord]
    count: int
    """How many jobs the search has found, in this step and those before it."""
    cursor: str | None
    """Where the next step begins. None once the search has looked at everything."""
    examined: int
    total: int
    """About how many jobs the whole search examines."""
    unseen: list[str]
    """What it could not look at, in sentences."""


@dataclass(frozen=True)
class Member:
    """A job or a nested workflow in a workflow. One that has ended has only its name and state."""

    position: int
    id: str
    name: str
    """A job's class, `chain` or `batch`."""
    state: State
    job: JobRecord | None
    workflow: WorkflowRecord | None
