"""`beat_schedule` as jobqueue's schedules. Each tick is a small job that calls the entry's task."""

from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import jobqueue
from jobqueue import ConfigError
from jobqueue.contrib.celery._state import get_current_app, tasks
from jobqueue.contrib.celery.canvas import Signature
from jobqueue.contrib.celery.schedules import crontab
from jobqueue.contrib.celery.sending import queue_of
from jobqueue.contrib.celery.utils.time import maybe_timedelta

_ASK_EVERY = 5
"""Seconds between two looks at a schedule that has its own `is_due`."""


class Tick(jobqueue.Job):
    entry: str

    job_name = "celery.beat"
    unique = "{entry}"
    priority = 100
    tries = 10  # Minutes' worth, since a deploy's old workers lack its new entries.
    history = False

    def handle(self) -> None:
        app, tick = get_current_app(), self.attempt.scheduled_for or datetime.now(UTC)
        entry = app.conf.beat_schedule.get(self.entry)
        if not entry and self._is_still_declared():
            raise ConfigError(
                f"This worker's beat_schedule has no {self.entry!r}. Give the same one to every "
                f"worker of the queue {self.attempt.queue}."
            )
        if entry and self.step("is due", lambda: self._is_due(entry["schedule"], tick)):
            Signature.from_dict(entry).start([], f"{self.attempt.job_id}/tick")

    def _is_still_declared(self) -> bool:
        return any(each.name == self.entry for each in jobqueue.Client().schedules(text=self.entry))

    def _is_due(self, timing: Any, tick: datetime) -> bool:
        if hasattr(timing, "is_due"):
            return _ask(timing, jobqueue.Memo(f"celery beat {self.entry}"))
        if isinstance(timing, crontab) and self.attempt.scheduled_for:
            weekday = tick.astimezone(ZoneInfo(_zone_of(timing))).isoweekday() % 7
            return weekday in timing.day_of_week
        return True


def declare(app: Any) -> None:
    for name, entry in app.conf.beat_schedule.items():
        if entry.get("relative"):
            raise ConfigError(f"{name} cannot be relative. Use a crontab for round times.")
        queue, timing = _queue_for(app, Signature.from_dict(entry)), _timing_of(entry["schedule"])
        jobqueue.schedule(Tick(entry=name), name=name, queue=queue, **timing)


def _queue_for(app: Any, call: Signature) -> str:
    """A tick takes its task's queue, unless the task is another app's, which lacks the entry."""
    if any(leaf.task not in tasks for leaf in call.leaves()):
        return queue_of({})
    task = tasks.get(call.task)
    if queue := call.options.get("queue") or getattr(task, "queue", None):
        return queue_of({"queue": queue})
    return queue_of(app.conf.route(call.task, call.args, call.kwargs, call.options, task))


def _timing_of(timing: Any) -> dict[str, Any]:
    if hasattr(timing, "is_due"):
        return {"every": _ASK_EVERY}
    if not isinstance(timing, crontab):
        return {"every": maybe_timedelta(getattr(timing, "run_every", timing))}
    day = _field(timing.day_of_month, 31)
    # Cron would take either of the two days, so with both it is `Tick` that checks the weekday.
    weekday = _field(timing.day_of_week, 7) if day == "*" else "*"
    time = f"{_field(timing.minute, 60)} {_field(timing.hour, 24)}"
    month = _field(timing.month_of_year, 12)
    return {"cron": f"{time} {day} {month} {weekday}", "tz": _zone_of(timing)}


def _zone_of(timing: crontab) -> str:
    """Apps give one entry its own time zone by a `nowfun` that tells the time there."""
    if not timing.nowfun:
        return str(get_current_app().zone)
    if (zone := timing.now().tzinfo) is None:
        raise ConfigError("A crontab's nowfun gives no time zone. Use datetime.now(ZoneInfo(...)).")
    return str(zone)


def _field(values: set[int], possible: int) -> str:
    return "*" if len(values) == possible else ",".join(map(str, sorted(values)))


def _ask(timing: Any, memo: jobqueue.Memo) -> bool:
    """Calls `is_due`, unless its last answer has asked for a longer wait."""
    now = datetime.now(UTC)
    times = {name: datetime.fromisoformat(text) for name, text in memo.read().items()}
    if now < times.get("ask_at", now):
        return False
    is_due, wait = timing.is_due(times.get("last_run_at", now))
    keep = timedelta(days=30, seconds=wait)
    if is_due or "last_run_at" not in times:
        memo.put("last_run_at", now.isoformat(), keep=keep)
    memo.put("ask_at", (now + timedelta(seconds=wait)).isoformat(), keep=keep)
    return bool(is_due)
