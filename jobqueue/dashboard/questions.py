"""The questions that come before an action on one thing. question.html has their words."""

from starlette.responses import Response

from jobqueue.dashboard import editing
from jobqueue.dashboard.visit import Visit
from jobqueue.model.errors import NotFound, WrongState
from jobqueue.model.records import JobRecord, State

_ABOUT_A_JOB = ("cancel", "stop", "retry", "signal")
_OTHERS = (
    *("open", "reset", "set-limit", "reset-limit", "reload"),
    *("run-schedule", "delete-schedule", "set-schedule"),
)


def ask(visit: Visit) -> Response:
    client, action, target = visit.client, visit.request.path_params["action"], visit.text("target")
    if action not in _ABOUT_A_JOB + _OTHERS:
        raise NotFound(f"There is no question about {action!r:.40}.")
    record = client.show(target) if action in _ABOUT_A_JOB else None
    fields = editing.schedule_fields(client, target) if action == "set-schedule" else []
    if isinstance(record, JobRecord) and action == "retry":
        if record.state is not State.FAILED:
            raise WrongState(f"{record.id} is not a failed job: it is {record.state}.")
        fields = editing.job_fields(record.payload)
    elif record and not isinstance(record, JobRecord) and action != "cancel":
        raise WrongState(f"{record.id} is a {record.kind}. Cancel it, or {action} one of its jobs.")
    return visit.page(
        "question",
        action=action,
        target=target,
        record=record,
        fields=fields,
        consequences=client.consequences(record) if record and action in ("cancel", "stop") else [],
    )
