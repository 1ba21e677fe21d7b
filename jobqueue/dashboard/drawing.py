"""Which of a workflow's members its page draws. It may have 100,000, and so may each of those."""

from dataclasses import dataclass
from itertools import chain

from jobqueue.client import Client
from jobqueue.dashboard.search import PAGE
from jobqueue.model.findings import Member
from jobqueue.model.records import JobRecord, State, WorkflowRecord

_NESTED_OPENED, _NESTED_MEMBERS = 6, 6
_MOST_INTERESTING_FIRST = (State.FAILED, State.RUNNING)


@dataclass(frozen=True)
class Drawing:
    members: list[Member]
    inner: dict[str, list[Member]]
    """Some members of some of the nested workflows, by those workflows' ids."""
    jobs: dict[str, JobRecord]
    """The unfinished ones among all of those, and the callbacks, with their payloads."""
    failure: JobRecord | None
    """The first job that has failed, however deep it is."""
    page: int
    has_more: bool


def draw(client: Client, flow: WorkflowRecord, page: int | None, only_failed: bool) -> Drawing:
    """Without a `page`, it opens on the first failure, or on a chain's present link."""
    failed = _first_failed(client, flow)
    if page is None:
        page = 1 if only_failed else _opening_page(flow, failed)
    state = State.FAILED if only_failed else None
    members = client.members(flow.id, max(0, page - 1) * PAGE, PAGE + 1, state)
    nested = [member.workflow for member in members[:PAGE] if member.workflow]
    nested.sort(key=lambda inner: inner.state not in _MOST_INTERESTING_FIRST)
    inner = {each.id: _sample(client, each) for each in nested[:_NESTED_OPENED]}
    while failed and failed.workflow:
        failed = _first_failed(client, failed.workflow)
    drawn = [*members[:PAGE], *chain.from_iterable(inner.values()), *filter(None, [failed])]
    ids = [*(member.id for member in drawn if member.job), *flow.callbacks.values()]
    jobs = {job.id: job for job in client.jobs(ids=ids)}
    failure = jobs.get(failed.id) if failed else None
    return Drawing(members[:PAGE], inner, jobs, failure, page, has_more=len(members) > PAGE)


def _opening_page(flow: WorkflowRecord, failed: Member | None) -> int:
    position = 1
    if failed:
        position = failed.position
    elif flow.kind == "chain":
        position = min(flow.succeeded + 1, flow.total)
    return max(0, position - 1) // PAGE + 1


def _first_failed(client: Client, flow: WorkflowRecord) -> Member | None:
    return next(iter(client.members(flow.id, 0, 1, State.FAILED)), None) if flow.failed else None


def _sample(client: Client, flow: WorkflowRecord) -> list[Member]:
    """Its first members, or if it has more than fit, those around its first failure."""
    failed = _first_failed(client, flow) if flow.total > _NESTED_MEMBERS else None
    offset = max(0, failed.position - _NESTED_MEMBERS) if failed else 0
    return client.members(flow.id, offset, _NESTED_MEMBERS)
