"""Cancelling a job or a workflow by its id, for refs and for operators."""

from contextlib import suppress

from jobqueue.dispatch import idempotency
from jobqueue.durable import mailbox
from jobqueue.engine.queries import job_queries
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import operating
from jobqueue.jobs import context, events
from jobqueue.jobs.attempt import Attempt
from jobqueue.jobs.decoding import decode
from jobqueue.model.body import Body, CorruptBody, UnreadableBody
from jobqueue.model.errors import NotFound, Unavailable
from jobqueue.model.records import JobRecord
from jobqueue.workflows import workflow_queries


def cancel_job(store: Store, record: JobRecord, running: bool) -> bool:
    """Deletes a job that has not started. With `running`, it asks one that has to stop."""
    body = job_queries.read_body(store, record.id) if events.listeners["cancelled"] else None
    outcome = operating.cancel_job(store, record, running)
    # A worker announces the jobs that it stops.
    if outcome == "deleted" and body:
        _announce(record, body)
    if outcome == "deleted":
        # Redis also queues a job that does this, which may wait long for a worker.
        with suppress(Unavailable):
            let_children_go(store, record.id, cancel=True)
    return outcome is not None


def let_children_go(store: Store, parent: str, cancel: bool) -> None:
    """For a job that has ended. With `cancel`, the children that it dispatched are stopped."""
    for wait in mailbox.read(store, parent).waits:
        id = wait.child
        if wait.owns and not id:
            with suppress(NotFound):
                id, _ = idempotency.id_under(store, wait.idempotency_key(parent))
        if id and wait.kind == "workflow":
            if cancel and wait.owns:
                cancel_workflow(store, id, running=True)
            mailbox.remove_waiter(store, id, parent)
        elif id and cancel:
            child = job_queries.read_job(store, id)
            # An earlier job with the same unique key may stand for the child.
            if child and child.parent == parent:
                cancel_job(store, child, running=True)


def cancel_workflow(store: Store, id: str, running: bool) -> bool:
    """Starts no more of its jobs. With `running`, it also stops those that have started."""
    is_within = workflow_queries.within_workflow(store, id)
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
        attempt.carried = Body.read(body).context
        object.__setattr__(job, "__attempt__", attempt)
        with context.only(attempt.context):
            events.fire("cancelled", job)
