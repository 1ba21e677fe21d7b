"""Actions on many jobs: the question that counts them, and the answer.

The question pins the selection, and its address carries that time to the answer. So a job that
arrives or fails in between is left alone.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from starlette.responses import Response

from jobqueue.admin.search import Progress
from jobqueue.admin.selection import Retried, Selection
from jobqueue.dashboard.bulk import BulkRun
from jobqueue.dashboard.rendering import bulk_path
from jobqueue.dashboard.search import PAGE, Search, unfinished_after
from jobqueue.dashboard.visit import Visit
from jobqueue.model.durations import Rate, format_duration, to_rate
from jobqueue.model.errors import ConfigError, NotFound
from jobqueue.model.records import State
from jobqueue.model.wording import counted, describe_running

_DOING = {"retry": "Retrying", "delete": "Deleting", "cancel": "Cancelling"}
_RATES = ("10/s", "100/s", "1000/s")
_EXAMPLES = 3


@dataclass(frozen=True)
class _Choice:
    """What the operator has chosen: an action, and the jobs that it is for."""

    action: str
    search: Search
    ticked: list[str] | None
    """None when the action is on a filter."""
    selection: Selection

    @classmethod
    def of(cls, visit: Visit) -> "_Choice":
        if (action := visit.request.path_params["action"]) not in _DOING:
            raise NotFound(f"There is no action {action!r:.40}. Use retry, delete or cancel.")
        search, ticked = Search.of(visit), _ticked(visit)
        chosen = search.selection if ticked is None else visit.client.select(ids=ticked)
        chosen = chosen.pending() if action == "cancel" else chosen.failed()
        chosen = replace(chosen, as_of=visit.time("until")).pinned()
        if action != "cancel":
            search = Search(visit, State.FAILED)
        return cls(action, search, ticked, chosen)

    @property
    def noun(self) -> str:
        return f"{self.search.state or 'pending'} job"

    def address(self, **more: object) -> str:
        where = {"state": self.search.state, "id": self.ticked, "until": self.selection.as_of}
        return self.search.visit.url(bulk_path(self.action), **self.search.terms, **where, **more)


def confirm(visit: Visit) -> Response:
    choice = _Choice.of(visit)
    step = choice.selection.count_page(visit.text("cursor") or None)
    count = (visit.number("count") or 0) + step.count
    if step.cursor:
        unfinished = unfinished_after(visit, step, choice.address, count=count)
        return visit.page("counting", choice=choice, count=count, unfinished=unfinished)
    causes = [] if choice.ticked else choice.search.causes(_EXAMPLES)
    jobs = [] if causes else choice.selection.page(most=PAGE if choice.ticked else _EXAMPLES).jobs
    return visit.page(
        "confirm",
        choice=choice,
        count=count,
        causes=causes,
        jobs=jobs,
        consequences=[] if choice.action == "retry" else choice.selection.consequences(),
        rates={rate: count / to_rate(rate).per_second for rate in _RATES},
        target=choice.address(count=count),
    )


def apply(visit: Visit) -> Response:
    if not (count := visit.number("count")) or not visit.text("until"):
        raise ConfigError("A bulk action must be confirmed with its count. Start from Jobs.")
    choice, pace = _Choice.of(visit), visit.form.get("rate", "100/s")
    work = partial(_perform, choice, None if pace == "now" else to_rate(pace))
    title = f"{_DOING[choice.action]} {counted(count, choice.noun)}"
    key = f"{choice.action} {visit.request.url.query}"
    run = visit.console.runs.start(key, BulkRun(title, count), work)
    if not run.ended.is_set():
        return visit.say("Under way", f"{title}. You may leave this page.", 202)
    return visit.say(title, run.result, 200 if run.is_complete else 503)


def _perform(choice: _Choice, rate: Rate | None, progress: Progress) -> str:
    if choice.action == "retry":
        return _tell(choice.selection.retry(rate, progress))
    if choice.action == "delete":
        return f"Deleted {counted(choice.selection.delete(progress), 'failed job')}."
    done = choice.selection.cancel(progress)
    return f"Cancelled {counted(done.count, 'job')}.{describe_running(done.running)}"


def _ticked(visit: Visit) -> list[str] | None:
    """Ticking nothing must never mean everything."""
    ids = visit.request.query_params.getlist("id")
    if not ids and not visit.text("ticked"):
        return None
    if not 0 < len(ids) <= PAGE:
        raise ConfigError(f"{len(ids)} jobs are selected. Tick from 1 to {PAGE}, or use a filter.")
    return ids


def _tell(retried: Retried) -> str:
    spread = f", spread over {format_duration(retried.seconds)}" if retried.seconds >= 1 else ""
    told = f"Retried {counted(retried.count, 'job')}{spread}."
    for reason, jobs in Counter(retried.blocked.values()).items():
        told += f" {jobs:,} stayed failed: {reason}."
    return told
