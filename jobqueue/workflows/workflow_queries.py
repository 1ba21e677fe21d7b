"""Reading the lists of workflows and of their members. See workflows/lua/roster.lua."""

from typing import Any

from jobqueue.engine import fanout
from jobqueue.engine.queries import job_queries
from jobqueue.engine.store import Store
from jobqueue.model.findings import Member
from jobqueue.model.records import State, WorkflowRecord


@fanout.from_all(
    lambda lists: sorted(fanout.joined(lists), key=lambda flow: flow.created_at, reverse=True)
)
def newest(store: Store, state: State | None, most: int) -> list[WorkflowRecord]:
    ids = store.call("ZREVRANGE", store.keys[f"workflows:{state or 'all'}"], 0, most - 1)
    found = job_queries.read_workflows(store, [id.decode() for id in ids])
    return [flow for flow in found if state in (None, flow.state)]


@fanout.where_found
def members(
    store: Store, id: str, offset: int, most: int, state: State | None
) -> list[Member] | None:
    roster = store.keys[f"members:{id}"]
    if not store.call("HEXISTS", store.keys["flows"], id):
        return None
    if state:
        key = store.keys[f"members:{id}:{state}"]
        positions = list(map(int, store.call("ZRANGE", key, offset, offset + most - 1)))
        entries = [store.call("LINDEX", roster, position - 1) for position in positions]
    else:
        positions = list(range(offset + 1, offset + most + 1))
        entries = store.call("LRANGE", roster, offset, offset + most - 1)
    listed: list[Any] = [
        (position, *entry.decode(errors="replace").split(" ", 1))
        for position, entry in zip(positions[:most], entries, strict=False)
        if entry
    ]
    if not listed:
        return []
    ids = [member for _, member, _ in listed]
    jobs = {job.id: job for job in job_queries.read_jobs(store, ids)}
    flows = {flow.id: flow for flow in job_queries.read_workflows(store, ids)}
    key = store.keys[f"members:{id}:cancelled"]
    cancelled = store.call("ZMSCORE", key, *(position for position, _, _ in listed))
    found = []
    for (position, member, name), is_cancelled in zip(listed, cancelled, strict=True):
        job, flow = jobs.get(member), flows.get(member)
        ended_as = State.CANCELLED if is_cancelled else State.SUCCEEDED
        record = job or flow
        found.append(
            Member(position, member, name, record.state if record else ended_as, job, flow)
        )
    return found
