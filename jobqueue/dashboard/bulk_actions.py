"""Actions on many jobs: the question that counts them, and the answer.

The question pins the selection, and its address carries that time to the answer. So a job that
arrives or fails in between is left alone.
"""

from dataclasses import dataclass, replace
from functools import partial

from starlette.responses import Response

from jobqueue.admin.filters import to_moment
from jobqueue.admin.search import Progress
from jobqueue.admin.selection import Selection
from jobqueue.dashboard.bulk import BulkRun
from jobqueue.dashboard.rendering import bulk_path
from jobqueue.dashboard.search import MOST_TICKED, Search
from jobqueue.dashboard.visit import Visit
from jobqueue.model.durations import Rate, to_rate
from jobqueue.model.errors import ConfigError, NotFound
from jobqueue.model.wording import counted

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
        search, ticked = Search.of(visit, "" if action == "cancel" else "failed"), _ticked(visit)
        chosen = search.selection if ticked is None else visit.client.select(ids=ticked)
        chosen = chosen.pending() if action == "cancel" else chosen.failed()
        until = to_moment(visit.text("until")) if visit.text("until") else None
        return cls(action, search, ticked, replace(chosen, as_of=until).pinned())

    @property
    def noun(self) -> str:
        return f"{self.search.state or 'pending'} job" if self.action == "cancel" else "failed job"

    def address(self, **more: object) -> str:
        where = {"state": self.search.state, "id": self.ticked, "until": self.selection.as_of}
        return self.search.visit.url(bulk_path(self.action), q=self.search.text(), **where, **more)


def confirm(visit: Visit) -> Response:
    choice = _Choice.of(visit)
    step = choice.selection.count_page(visit.text("cursor") or None)
    if step.cursor:
        return visit.page("counting", choice=choice, step=step)
    causes = [] if choice.ticked else choice.search.causes(_EXAMPLES)
    jobs = [] if causes else choice.selection.page(most=len(choice.ticked or ()) or _EXAMPLES).jobs
    return visit.page(
        "confirm",
        choice=choice,
        count=step.count,
        unseen=step.unseen,
        causes=causes,
        jobs=jobs,
        consequences=[] if choice.action == "retry" else choice.selection.consequences(),
        rates={rate: step.count / to_rate(rate).per_second for rate in _RATES},
        target=choice.address(count=step.count),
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
        retried = choice.selection.retry(rate, progress)
        return " ".join([str(retried), *retried.refusals()])
    if choice.action == "delete":
        return f"Deleted {counted(choice.selection.delete(progress), 'failed job')}."
    return str(choice.selection.cancel(progress))


def _ticked(visit: Visit) -> list[str] | None:
    """Ticking nothing must never mean everything."""
    ids = visit.request.query_params.getlist("id")
    if not ids and not visit.text("ticked"):
        return None
    if not 0 < len(ids) <= MOST_TICKED:
        raise ConfigError(f"{len(ids)} jobs are selected. Tick 1 to {MOST_TICKED}, or search.")
    return ids
