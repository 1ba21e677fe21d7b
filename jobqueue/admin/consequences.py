"""What else goes when a job is deleted. A question has to say so before it is answered."""

from jobqueue.durable import mailbox
from jobqueue.engine.queries import fleet_queries, job_queries
from jobqueue.engine.store import Store
from jobqueue.model.records import JobRecord, State, WorkflowRecord
from jobqueue.model.wording import counted
from jobqueue.workflows import workflow_queries


def of_deleting(store: Store, record: JobRecord | WorkflowRecord) -> list[str]:
    """Sentences on the key that it holds up, its children, its parent and its workflows."""
    sentences = []
    if isinstance(record, JobRecord) and record.blocks_key:
        sentences.append(
            f"This releases the ordering key {record.ordering_key}, "
            "so its later jobs run without this one."
        )
    if any(wait.owns for wait in mailbox.read(store, record.id).waits):
        sentences.append("Its children that have not ended are cancelled too.")
    sentences += _for_waiters(store, record.id, "it")
    member = record
    while member.workflow and (flow := workflow_queries.read_workflow(store, member.workflow)):
        if flow.state is State.CANCELLED:
            break
        if flow.kind == "chain" and (later := flow.total - member.position) > 0:
            sentences.append(f"The chain {flow.id} loses its {counted(later, 'later link')} too.")
        if "then" in flow.callbacks:
            sentences.append(f"The {flow.kind} {flow.id} will not run its `then` job.")
        sentences += _for_waiters(store, flow.id, f"the {flow.kind} {flow.id}")
        member = flow
    return sentences


def _for_waiters(store: Store, id: str, child: str) -> list[str]:
    """It names the first, of what may be thousands."""
    for waiter in mailbox.waiters_of(store, id) or ():
        job = job_queries.read_job(store, waiter)
        if job and job.state is State.WAITING:
            return [f"The job {waiter} waits for {child}, and will get JobFailed."]
    return []


def of_deleting_many(store: Store, are_failed: bool) -> list[str]:
    """For more jobs than can be looked at one by one."""
    sentences = []
    if next(workflow_queries.workflows(store), None):
        sentences.append(
            "A job that is part of a chain takes the later links with it, whatever their queue, "
            "and one in a batch prevents the batch's `then` job."
        )
    if not are_failed and mailbox.is_any_child_awaited(store):
        sentences.append(
            "A job that waits for children takes them with it, whatever their queue, "
            "and a child's parent gets JobFailed."
        )
    if are_failed and any(q.blocked_keys for q in fleet_queries.overview(store).queues.values()):
        sentences.append(
            "A job that holds up an ordering key releases that key, so its later jobs run."
        )
    return sentences
