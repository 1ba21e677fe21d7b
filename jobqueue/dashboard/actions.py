"""What the buttons on one thing do. The actions are the client's, as on the command line."""

from collections.abc import Callable
from functools import partial

from starlette.responses import Response

from jobqueue.client import Client
from jobqueue.dashboard import editing
from jobqueue.dashboard.visit import Visit
from jobqueue.dispatch.signalling import parse_value
from jobqueue.model.errors import NotFound, WrongState
from jobqueue.model.records import JobRecord
from jobqueue.model.wording import counted

# Actions that take only a target, each with what to say afterwards. The rest are in `_OTHERS`.
_PLAIN: dict[str, tuple[Callable[[Client, str], object], str]] = {
    "cancel": (Client.cancel, "{} was cancelled."),
    "run": (Client.run, "The job {} is ready to run."),
    "stop": (partial(Client.cancel, running=True), "{} is being stopped."),
    "pause": (Client.pause, "The queue {} is paused. Running jobs will finish."),
    "resume": (Client.resume, "The queue {} is running again."),
    "open": (Client.open_breaker, "The breaker {} is open until you reset it."),
    "reset": (Client.reset_breaker, "The breaker {} lets its jobs go again, gradually."),
    "pause-schedule": (Client.pause_schedule, "The schedule {} is paused."),
    "resume-schedule": (Client.resume_schedule, "The schedule {} goes on from its next tick."),
    "delete-schedule": (Client.delete_schedule, "The schedule {} was deleted."),
}


def apply(visit: Visit) -> Response:
    name, target = visit.request.path_params["action"], visit.text("target")
    if name in _PLAIN:
        action, message = _PLAIN[name]
        action(visit.client, target)
        return visit.say("Done", message.format(target))
    if name in _OTHERS:
        return visit.say("Done", _OTHERS[name](visit, target))
    raise NotFound(f"There is no action {name!r:.40}.")


def press(visit: Visit) -> Response:
    if not (button := visit.console.buttons.get(visit.request.path_params["name"])):
        raise NotFound("This dashboard has no such button.")
    return visit.say("Done", button.press())


def _retry(visit: Visit, id: str) -> str:
    job, seen, changes = visit.client.show(id), visit.text("failed_at"), {}
    if isinstance(job, JobRecord) and job.failed_at:
        if seen and job.failed_at.isoformat() != seen:
            raise WrongState(f"The job {job.id} has failed again meanwhile. Look at its new error.")
        changes = editing.changes_in(visit.form, job.payload)
    visit.client.retry(id, set=changes or None)
    edited = f", with a new {' and '.join(changes)}" if changes else ""
    return f"The job {job.id} is back in its queue{edited}."


def _run_schedule(visit: Visit, name: str) -> str:
    job = visit.client.run_schedule(name)
    if job.duplicate:
        raise WrongState(f"Nothing was queued: the job {job.id}, which is unique, has not ended.")
    return f"The schedule {name} has queued the job {job.id}."


def _set_schedule(visit: Visit, target: str) -> str:
    return f"The schedule {editing.save_schedule(visit.client, target, visit.form)} is set."


def _signal(visit: Visit, id: str) -> str:
    name, job = visit.form.get("name", ""), visit.client.job(id)
    job.signal(name, parse_value(visit.form.get("value", "")))
    return f"The job {job.id} has the signal {name!r}."


def _set_limit(visit: Visit, _: str) -> str:
    limit = visit.client.set_limit(visit.form.get("name", ""), visit.form.get("value", ""))
    return f"The limit {limit.name} is now {limit.value}."


def _reset_limit(visit: Visit, name: str) -> str:
    if not visit.client.reset_limit(name):
        raise WrongState(f"The limit {name} had not been set.")
    return f"The limit {name} was reset."


def _reload(visit: Visit, _: str) -> str:
    return f"Asked {counted(len(visit.client.reload()), 'worker')} to reload."


_OTHERS: dict[str, Callable[[Visit, str], str]] = {
    "retry": _retry,
    "run-schedule": _run_schedule,
    "set-schedule": _set_schedule,
    "signal": _signal,
    "set-limit": _set_limit,
    "reset-limit": _reset_limit,
    "reload": _reload,
}
