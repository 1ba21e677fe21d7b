"""Reading what jobs have returned, and what a workflow's jobs may know of one another."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import from_json

from jobqueue.engine.queries import job_queries
from jobqueue.engine.store import Store
from jobqueue.jobs.definition import registry
from jobqueue.model.errors import ConfigError
from jobqueue.model.records import JobRecord, State, WorkflowRecord
from jobqueue.workflows import workflow_queries, workflow_results
from jobqueue.workflows.workflow_results import NestedBatch

AskRedis = Callable[[Callable[[], Any]], Any]
"""Makes a call to Redis. In a job, it waits out an outage."""


def class_of_result(stored: bytes) -> str:
    """A result's first line has the class's name, a tab, and where the value has secrets."""
    return stored.partition(b"\n")[0].partition(b"\t")[0].decode()


def load_result(stored: bytes) -> Any:
    """As the type that the job returns, or as plain JSON data if its class is not imported."""
    definition, data = registry.get(class_of_result(stored)), stored.partition(b"\n")[2]
    return definition.result_codec.load(data) if definition else from_json(data)["value"]


class _Span(NamedTuple):
    """Some members of one workflow, by their positions from 1."""

    root: str
    flow: str
    first: int
    last: int


class WorkflowReader:
    """A workflow as one of its members sees it, or with no `position`, as a callback does."""

    def __init__(
        self,
        store: Store,
        id: str,
        position: int | None = None,
        ask: AskRedis = lambda call: call(),
    ) -> None:
        self._store, self._id, self._position, self._ask = store, id, position, ask

    def previous(self) -> Any:
        flow, end = self._preceding()
        if flow.kind == "batch" and self._position is None:
            return list(self._values(self._span(flow, 1, end)))
        return next(self._values(self._span(flow, end, end)), None)

    def results(self) -> Iterator[Any]:
        flow, end = self._preceding()
        if self._position is not None:
            last = next(self._stored(self._span(flow, end, end)), None)
            if isinstance(last, NestedBatch):
                return self._values(self._span(flow, 1, last.total)._replace(flow=last.id))
        return self._values(self._span(flow, 1, end))

    def failures(self) -> Iterator[JobRecord]:
        return self._failures_in(self._id)

    def _failures_in(self, flow: str) -> Iterator[JobRecord]:
        position = 0
        while page := self._ask(
            partial(workflow_results.failed_members, self._store, flow, position)
        ):
            for _, id in page:
                job = self._ask(partial(job_queries.read_job, self._store, id, detail=True))
                if job is None:
                    yield from self._failures_in(id)  # The member is a workflow.
                elif job.state is State.FAILED:
                    yield job
            position = page[-1][0]

    def _preceding(self) -> tuple[WorkflowRecord, int]:
        """The workflow that holds what comes before the reader, and the last such position."""
        flow, position = self._flow(self._id), self._position
        if position is None:
            return flow, flow.total
        while flow.kind == "batch" or position == 1:
            if not (flow.workflow and (outer := self._flow(flow.workflow)).results_under):
                return flow, 0
            flow, position = outer, flow.position
        return flow, position - 1

    def _flow(self, id: str) -> WorkflowRecord:
        flow: WorkflowRecord | None = self._ask(
            partial(workflow_queries.read_workflow, self._store, id)
        )
        if flow is None:
            raise workflow_queries.no_such_workflow(id)
        return flow

    def _span(self, flow: WorkflowRecord, first: int, last: int) -> _Span:
        if flow.results_under is None:
            raise ConfigError(f"This {flow.kind} keeps no results. Make it with results=True.")
        return _Span(flow.results_under, flow.id, first, last)

    def _values(self, span: _Span) -> Iterator[Any]:
        for stored in self._stored(span):
            if isinstance(stored, NestedBatch):
                yield list(self._values(_Span(span.root, stored.id, 1, stored.total)))
            else:
                yield load_result(stored) if stored else None

    def _stored(self, span: _Span) -> Iterator[bytes | NestedBatch]:
        while span.first <= span.last:
            reply = self._ask(partial(workflow_results.read_page, self._store, *span))
            if reply is None:
                raise workflow_queries.no_such_workflow(span.root)
            following, page = reply
            yield from page
            span = span._replace(first=following)
