"""Cancelling a job or a workflow by its id, for refs and for operators."""

from contextlib import suppress

from jobqueue.engine.queries import job_queries
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import operating
from jobqueue.jobs import events
from jobqueue.jobs.attempt import Attempt
from jobqueue.jobs.decoding import decode
from jobqueue.model.body import CorruptBody, UnreadableBody
from jobqueue.model.records import JobRecord


def cancel_job(store: Store, record: JobRecord, running: bool) -> bool:
    """Deletes a job that has not started. With `running`, it asks one that has to stop."""
    body = job_queries.read_body(store, record.id) if events.listeners["cancelled"] else None
    outcome = operating.cancel_job(store, record, running)
    # A worker announces the jobs that it stops.
    if outcome == "deleted" and body:
        _announce(record, body)
    return outcome is not None


def cancel_workflow(store: Store, id: str, running: bool) -> bool:
    """Starts no more of its jobs. With `running`, it also stops those that have started."""
    is_within = job_queries.within_workflow(store, id)
    is_cancelled = operating.cancel_workflow(store, id)
    if running:
        for job in job_queries.running_jobs(store):
            if is_within(job.workflow):
                is_cancelled |= cancel_job(store, job, running=True)
    return is_cancelled


def _announce(record: JobRecord, body: bytes) -> None:
    with suppress(UnreadableBody, CorruptBody):
        job = decode(body)
        attempt = Attempt(record.id.encode(), record.job, record.queue, record.attempts + 1)
        object.__setattr__(job, "__attempt__", attempt)
        events.fire("cancelled", job)
