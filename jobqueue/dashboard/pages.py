"""The pages. Each does a bounded amount of reading, since browsers ask again every second."""

from collections.abc import Callable
from contextlib import suppress

from starlette.responses import RedirectResponse, Response

from jobqueue.admin import life
from jobqueue.dashboard import chart, drawing
from jobqueue.dashboard.search import MOST_TICKED, PAGE, Search
from jobqueue.dashboard.visit import Visit
from jobqueue.guards.status import GUARDS_SHOWN
from jobqueue.history.statistics import ClassStats
from jobqueue.model.errors import ConfigError, NotFound, Unavailable
from jobqueue.model.records import JobRecord, State, WorkflowRecord

_SCHEDULES_SHOWN = 100
_NEWEST_FAILURES = 8
_TOP_ROWS = range(6, 11)
"""The overview's top cards are as tall as the table of queues, within these bounds."""
_CLASS_ORDERS: dict[str, Callable[[ClassStats], float]] = {
    "busy": lambda stats: stats.seconds,
    "runs": lambda stats: stats.runs,
    "failures": lambda stats: stats.failures,
    "wait": lambda stats: stats.wait.p95 if stats.wait else 0,
    "run": lambda stats: stats.run.p95 if stats.run else 0,
}


def overview(visit: Visit) -> Response:
    client, status = visit.client, visit.status
    return visit.page(
        "overview",
        stranded=status.unserved_queues(),
        chart=chart.of_outcomes(
            client.throughput(), status.now, step=60 if visit.text("chart") == "1h" else 10, bars=60
        ),
        in_progress=_in_progress(visit),
        causes=client.causes(limit=3),
        jobs=client.search(None, _NEWEST_FAILURES, state=State.FAILED).jobs,
        log=client.log(40),
    )


def jobs(visit: Visit, tab: str = "") -> Response:
    """A search for nothing but an id leads to its job or workflow."""
    with suppress(NotFound, Unavailable):
        return RedirectResponse(visit.url("/show", id=visit.client.show(visit.text("q")).id), 303)
    search = Search.of(visit, tab)
    step = search.step()
    # Ticked rows stay, even if new ones have pushed them off the page.
    on_page = {job.id for job in step.jobs}
    ticked = [id for id in visit.text("ticked").split()[:MOST_TICKED] if id not in on_page]
    return visit.page(
        "jobs",
        search=search,
        step=step,
        jobs=[*step.jobs, *visit.client.jobs(ids=ticked, state=search.state)],
        is_unfinished=step.cursor and len(step.jobs) < PAGE,
        count=search.count(step),
        causes=search.causes(20 if visit.text("causes") else 5),
    )


def show(visit: Visit) -> Response:
    record = visit.client.show(visit.text("id"))
    if isinstance(record, WorkflowRecord):
        only_failed, page = bool(visit.text("failed")), visit.number("page")
        picture = drawing.draw(visit.client, record, page, only_failed)
        return visit.page("workflow", flow=record, drawing=picture, only_failed=only_failed)
    details = visit.client.details(record)
    return visit.page("job", job=record, life=life.of(record, details["timeline"]), **details)


def workflows(visit: Visit) -> Response:
    state, page = visit.text("state").lower() or None, visit.number("page") or 1
    flows = visit.client.workflows(state=state, offset=(page - 1) * PAGE, limit=PAGE + 1)
    has_more = len(flows) > PAGE
    return visit.page("workflows", flows=flows[:PAGE], state=state, page=page, has_more=has_more)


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
    return visit.page("guards", limits=visit.client.limits(most=GUARDS_SHOWN), most=GUARDS_SHOWN)


def _in_progress(visit: Visit) -> list[JobRecord]:
    """Running jobs, then those next in line, so that a retried job is seen whatever befalls it."""
    rows = min(max(len(visit.status.queues), _TOP_ROWS[0]), _TOP_ROWS[-1])
    found: dict[str, JobRecord] = {}
    for state in (State.RUNNING, State.READY, State.DELAYED):
        if room := rows - len(found):
            found |= {job.id: job for job in visit.client.search(None, room, state=state).jobs}
    return list(found.values())
