"""Reading workflows, and the lists of them and of their members. See workflows/lua/roster.lua."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from jobqueue.engine import fanout
from jobqueue.engine.queries import job_queries
from jobqueue.engine.queries.reading import loads, moment, scan
from jobqueue.engine.store import Store
from jobqueue.model.errors import NotFound
from jobqueue.model.findings import Member
from jobqueue.model.records import State, WorkflowRecord


@fanout.where_found
def read_workflow(store: Store, id: str) -> WorkflowRecord | None:
    return next(iter(read_workflows(store, [id])), None)


def no_such_workflow(id: str) -> NotFound:
    return NotFound(f"There is no workflow {id}; one that has ended is kept for an hour.")


def within_workflow(store: Store, outer: str) -> Callable[[str | None], bool]:
    """A test of whether a workflow is `outer` or is nested in it. It reads each workflow once."""

    @cache
    def is_within(id: str | None) -> bool:
        if id is None or id == outer:
            return id == outer
        workflow = read_workflow(store, id)
        return workflow is not None and is_within(workflow.workflow)

    return is_within


def read_workflows(store: Store, ids: Sequence[str]) -> list[WorkflowRecord]:
    """Those that exist in one store."""
    stored = store.call("HMGET", store.keys["flows"], *ids) if ids else []
    return [_workflow(loads(each)) for each in stored if each]


@fanout.from_all(fanout.joined)
def workflows(store: Store) -> Iterator[WorkflowRecord]:
    return (_workflow(loads(stored)) for _, stored in scan(store, "flows"))


@fanout.from_all(
    lambda lists: sorted(fanout.joined(lists), key=lambda flow: flow.created_at, reverse=True)
)
def newest(store: Store, state: State | None, most: int) -> list[WorkflowRecord]:
    ids = store.call("ZREVRANGE", store.keys[f"workflows:{state or 'all'}"], 0, most - 1)
    found = read_workflows(store, [id.decode() for id in ids])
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
    flows = {flow.id: flow for flow in read_workflows(store, ids)}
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


def _workflow(flow: dict[str, Any]) -> WorkflowRecord:
    unfinished = State.RUNNING if flow.get("open") else State.WAITING
    return WorkflowRecord(
        id=flow["id"],
        kind=flow["kind"],
        state=State.CANCELLED if flow.get("stopped") else State(flow.get("outcome", unfinished)),
        total=flow["total"],
        succeeded=flow["succeeded"],
        failed=flow["failed"],
        cancelled=flow["cancelled"],
        created_at=moment(flow["created_at"]),
        workflow=flow.get("flow"),
        callbacks=dict(flow["callbacks"]),
        name=flow.get("name", ""),
        position=flow.get("position", 0),
        results_under=flow.get("results"),
    )
