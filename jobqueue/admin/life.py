"""A job's life, from its dispatch through each try, step and wait to where it is now.

`jobqueue show` and the dashboard both draw it.
"""

from dataclasses import dataclass
from datetime import datetime
from heapq import merge

from jobqueue.model.records import JobEvent, JobRecord, PastError, Pause, Stage, State
from jobqueue.model.wording import counted, format_time

STAGES_SHOWN = 100
"""The last so many are drawn."""
_ICONS = {
    "waiting": "delayed",
    "in the mailbox": "ready",
    "timed out": "warning",
    "never taken": "warning",
    "ended early": "operator",
    "failed": "failed",
    "cancelled": "cancelled",
}


@dataclass(frozen=True)
class Entry:
    icon: str
    """The name of one of the dashboard's."""
    title: str
    at: datetime | None = None
    detail: str = ""
    error: PastError | None = None
    begins_round: bool = False
    stage: Stage | None = None


def of(job: JobRecord, stages: list[Stage]) -> list[Entry]:
    past = [*map(_failed_try, job.errors), *map(_event, job.events), *map(_pause, job.pauses)]
    past = list(merge(sorted(past, key=_time), map(_stage, stages[-STAGES_SHOWN:]), key=_time))
    entries = [Entry("ready", f"Dispatched to {job.queue}", job.dispatched_at)]
    if job.errors_dropped:
        entries.append(Entry("more", f"{counted(job.errors_dropped, 'earlier failure')} not kept"))
    if (more := len(stages) - STAGES_SHOWN) > 0:
        entries.append(Entry("more", f"{counted(more, 'earlier step')} not shown"))
    return [*entries, *past] if job.own_wait else [*entries, *past, _present(job)]


def _time(entry: Entry) -> float:
    return entry.at.timestamp() if entry.at else 0


def _stage(stage: Stage) -> Entry:
    icon = _ICONS.get(stage.state, "succeeded")
    return Entry(icon, stage.title, stage.ended_at or stage.at, stage.state, stage=stage)


def _failed_try(error: PastError) -> Entry:
    # A job can fail without a try, such as one that has expired.
    title = f"Failed on try {error.attempt}" if error.attempt else "Failed"
    return Entry("failed", title, error.at, _run(error.started_at, error.at, error.worker), error)


def _pause(pause: Pause) -> Entry:
    icon = "warning" if pause.kind == "interrupted" else "delayed"
    return Entry(icon, pause.title, pause.at, _run(pause.started_at, pause.at, pause.worker))


def _event(event: JobEvent) -> Entry:
    if event.kind == "edited":
        return Entry("operator", "Payload edited", event.at, ", ".join(event.fields))
    if event.kind == "hurried":
        return Entry("operator", "Made ready early, by hand", event.at)
    title = "Retried by hand" if event.kind == "retried" else event.kind.capitalize()
    return Entry("retried", title, event.at, "A new round of tries begins.", begins_round=True)


def _present(job: JobRecord) -> Entry:
    run = _run(job.started_at, job.ended_at, job.worker)
    match job.state:
        case State.SUCCEEDED:
            if job.ready_at and job.started_at:
                waited = (job.started_at - job.ready_at).total_seconds()
                run += f", having waited {format_time(waited)}"
            how = "Succeeded" if job.skipped is None else "Skipped"
            return Entry(job.state, f"{how} on try {job.attempts}", job.ended_at, run)
        case State.CANCELLED:
            return Entry(job.state, "Deleted" if job.deleted else "Cancelled", job.ended_at)
        case State.FAILED if job.due_at:
            return Entry("delayed", "Will be redriven", job.due_at)
        case State.FAILED:
            return Entry(job.state, "Failed for good", job.failed_at, f"Reason: {job.reason}")
        case State.DELAYED:
            return Entry(job.state, f"Try {job.attempts + 1} is due", job.due_at)
        case State.RUNNING:
            return Entry(job.state, f"Running try {job.attempts + 1}", job.since, run)
    return Entry(job.state, f"{job.state.capitalize()} for try {job.attempts + 1}", job.since)


def _run(start: datetime | None, end: datetime | None, worker: str | None) -> str:
    length = f"after {format_time((end - start).total_seconds())}" if start and end else ""
    return f"{length} on {worker}".strip() if worker else length
