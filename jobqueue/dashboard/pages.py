"""The pages. Each does a bounded amount of reading, since browsers ask again every second."""

from collections.abc import Callable
from contextlib import suppress

from starlette.responses import RedirectResponse, Response

from jobqueue.admin.filters import PENDING
from jobqueue.dashboard import chart, drawing, timeline
from jobqueue.dashboard.search import PAGE, STATES, Search
from jobqueue.dashboard.visit import Visit
from jobqueue.history.statistics import ClassStats
from jobqueue.model.errors import ConfigError, NotFound
from jobqueue.model.failure import Reason
from jobqueue.model.overview import COUNTED_STATES
from jobqueue.model.records import JobRecord, State, WorkflowRecord

_SCHEDULES_SHOWN = 100
_NEWEST_FAILURES = 8
_TOP_ROWS = range(6, 11)
"""The overview's top cards are as tall as the table of queues, within these bounds."""
_WORKFLOW_STATES = (State.RUNNING, State.WAITING, State.FAILED, State.SUCCEEDED, State.CANCELLED)
_CLASS_ORDERS: dict[str, Callable[[ClassStats], float]] = {
    "busy": lambda stats: stats.seconds,
    "runs": lambda stats: stats.runs,
    "failures": lambda stats: stats.failures,
    "wait": lambda stats: stats.wait.p95 if stats.wait else 0,
    "run": lambda stats: stats.run.p95 if stats.run else 0,
}


def overview(visit: Visit) -> Response:
    client, status = visit.client, visit.status
    unserved = (name for name in status.queues if not any(w.serves(name) for w in status.workers))
    return visit.page(
        "overview",
        stranded=[name for name in unserved if status.queues[name].ready],
        paused=[name for name, queue in status.queues.items() if queue.paused],
        chart=chart.of_outcomes(
            client.throughput(), status.now, step=60 if visit.text("chart") == "1h" else 10, bars=60
        ),
        in_progress=_in_progress(visit),
        causes=client.causes(limit=3),
        jobs=client.search(None, _NEWEST_FAILURES, state=State.FAILED).jobs,
        log=client.log(40),
    )


def failed(visit: Visit) -> Response:
    return _job_list(visit, Search(visit, State.FAILED))


def jobs(visit: Visit) -> Response:
    return _job_list(visit, Search.of(visit))


def _job_list(visit: Visit, search: Search) -> Response:
    return visit.page(
        "jobs",
        search=search,
        listing=search.listing(),
        causes=search.causes(20 if visit.text("causes") else 5),
        all_causes=bool(visit.text("causes")),
        counts=_counts(visit, search),
        pending=PENDING,
        reasons=list(Reason),
        page=visit.number("page") or 1,
        is_continued=bool(visit.text("cursor")),
    )


def _counts(visit: Visit, search: Search) -> dict[State, int | None]:
    """For the tabs. A count that would ignore one of the filters is left out."""
    counts: dict[State, int | None] = dict.fromkeys(STATES)
    if search.terms.keys() - {"queue"}:
        return counts
    chosen = search.terms.get("queue", "").lower()
    queues = [queue for name, queue in visit.status.queues.items() if chosen in ("", name)]
    for state in COUNTED_STATES:
        counts[State(state)] = sum(getattr(queue, state) for queue in queues)
    return counts if chosen else {**counts, **visit.client.history_counts()}


def find(visit: Visit) -> Response:
    """The field in the top bar takes an id or any text."""
    address = visit.url("/jobs", text=visit.text("text"))
    with suppress(NotFound):
        address = visit.url("/show", id=visit.client.show(visit.text("text")).id)
    return RedirectResponse(address, 303)


def show(visit: Visit) -> Response:
    record = visit.client.show(visit.text("id"))
    if isinstance(record, WorkflowRecord):
        only_failed, page = bool(visit.text("failed")), visit.number("page")
        picture = drawing.draw(visit.client, record, page, only_failed)
        return visit.page("workflow", flow=record, drawing=picture, only_failed=only_failed)
    reason, checkpoint = visit.client.explain(record), visit.client.checkpoint(record.id)
    entries = timeline.of(record, visit.client.timeline(record.id))
    told = {"result": visit.client.shown_result(record.id), "lines": visit.client.lines(record.id)}
    return visit.page(
        "job", job=record, timeline=entries, reason=reason, checkpoint=checkpoint, **told
    )


def workflows(visit: Visit) -> Response:
    text, page = visit.text("state").lower(), visit.number("page") or 1
    if text and text not in _WORKFLOW_STATES:
        raise ConfigError(f"state is {text!r:.40}. Use {', '.join(_WORKFLOW_STATES)}.")
    state = State(text) if text else None
    flows = visit.client.workflows(state=state, offset=(page - 1) * PAGE, limit=PAGE + 1)
    return visit.page(
        "workflows",
        flows=flows[:PAGE],
        states=_WORKFLOW_STATES,
        state=state,
        page=page,
        has_more=len(flows) > PAGE,
    )


def classes(visit: Visit) -> Response:
    order, job, page = visit.text("order") or "busy", visit.text("job"), visit.number("page") or 1
    if order not in _CLASS_ORDERS:
        raise ConfigError(f"order is {order!r:.40}. Use {', '.join(_CLASS_ORDERS)}.")
    every = sorted(visit.client.stats(), key=_CLASS_ORDERS[order], reverse=True)
    hours, now = visit.client.stats_by_hour(job or None), visit.status.now
    outcomes = {
        hour: {"succeeded": stats.succeeded, "retried": stats.retried, "failed": stats.failures}
        for hour, stats in hours.items()
    }
    return visit.page(
        "classes",
        classes=every[(page - 1) * PAGE : page * PAGE],
        page=page,
        has_more=len(every) > page * PAGE,
        seconds=sum(stats.seconds for stats in every),
        job=job,
        order=order,
        outcomes=chart.of_outcomes(outcomes, now, step=chart.HOUR, bars=chart.HOURS),
        waits=chart.of_times({hour: stats.wait for hour, stats in hours.items()}, now),
        run_times=chart.of_times({hour: stats.run for hour, stats in hours.items()}, now),
    )


def schedules(visit: Visit) -> Response:
    text = visit.text("text")
    found = visit.client.schedules(text=text, limit=_SCHEDULES_SHOWN + 1)
    return visit.page(
        "schedules",
        schedules=found[:_SCHEDULES_SHOWN],
        has_more=len(found) > _SCHEDULES_SHOWN,
        total=visit.client.count_schedules(),
        text=text,
    )


def workers(visit: Visit) -> Response:
    return visit.page("workers")


def guards(visit: Visit) -> Response:
    return visit.page("guards", limits=visit.client.limits(most=200))


def _in_progress(visit: Visit) -> list[JobRecord]:
    """Running jobs, then those next in line, so that a retried job is seen whatever befalls it."""
    rows = min(max(len(visit.status.queues), _TOP_ROWS[0]), _TOP_ROWS[-1])
    found: dict[str, JobRecord] = {}
    for state in (State.RUNNING, State.READY, State.DELAYED):
        if room := rows - len(found):
            found |= {job.id: job for job in visit.client.search(None, room, state=state).jobs}
    return list(found.values())
