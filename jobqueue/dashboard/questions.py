"""The questions that come before an action on one thing. Each names its target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from starlette.responses import Response

from jobqueue.client import Client
from jobqueue.dashboard import editing
from jobqueue.dashboard.visit import Visit
from jobqueue.model.durations import format_duration, to_seconds
from jobqueue.model.errors import NotFound, WrongState
from jobqueue.model.records import State, WorkflowRecord
from jobqueue.model.wording import counted, short_name


@dataclass(frozen=True)
class Field:
    name: str
    label: str
    value: str = ""
    example: str = ""


@dataclass(frozen=True)
class Question:
    title: str
    text: str
    yes: str
    consequences: Sequence[str] = ()
    fields: Sequence[Field] = ()
    is_destructive: bool = True


def ask(visit: Visit) -> Response:
    action, target = visit.request.path_params["action"], visit.text("target")
    if action not in _QUESTIONS:
        raise NotFound(f"There is no question about {action!r:.40}.")
    return visit.page(
        "question",
        question=_QUESTIONS[action](visit.client, target),
        target=visit.url(f"/do/{action}", target=target, failed_at=visit.text("failed_at")),
    )


def _cancel(client: Client, id: str) -> Question:
    record = client.show(id)
    others = client.consequences(record)
    if isinstance(record, WorkflowRecord):
        text = (
            f"Of its {counted(record.pending, 'unfinished member')}, those that have not started "
            "are deleted. Running jobs finish, and failed ones can no longer be retried."
        )
        return Question(
            f"Cancel the {record.kind} {record.id}?", text, f"Cancel {record.kind}", others
        )
    return Question(
        f"Cancel {short_name(record.job)} {record.id}?",
        f"It is deleted from the queue {record.queue} without being run.",
        "Cancel job",
        others,
    )


def _stop(client: Client, id: str) -> Question:
    record = client.show(id)
    if isinstance(record, WorkflowRecord):
        raise WrongState(f"{record.id} is a {record.kind}. Cancel it, or stop one of its jobs.")
    return Question(
        f"Stop {short_name(record.job)} {record.id}?",
        "It is stopped as at a timeout: its `finally` blocks run, and it is not retried.",
        "Stop job",
        client.consequences(record),
    )


def _edit_and_retry(client: Client, id: str) -> Question:
    job = client.show(id)
    if isinstance(job, WorkflowRecord) or job.state is not State.FAILED:
        raise WrongState(f"{job.id} is not a failed job: it is {job.state}.")
    fields = [Field(editing.PREFIX + n, n, editing.text_of(v)) for n, v in job.payload.items()]
    fields += [Field(editing.NEW_NAME, "Another field"), Field(editing.NEW_VALUE, "Its value")]
    return Question(
        f"Edit and retry {short_name(job.job)} {job.id}",
        "Only the fields that you change are written, after a check against the job's class. "
        "null clears a field.",
        "Retry",
        fields=fields,
        is_destructive=False,
    )


def _signal(client: Client, id: str) -> Question:
    job = client.show(id)
    if isinstance(job, WorkflowRecord):
        raise WrongState(f"{job.id} is a {job.kind}. Signal one of its jobs.")
    awaited = str(job.waiting_for).partition(":")[2] if job.own_wait == "signal" else ""
    return Question(
        f"Send a signal to {short_name(job.job)} {job.id}",
        "It stays in the job's mailbox until the job waits for that name.",
        "Send signal",
        fields=[Field("name", "Name", awaited), Field("value", "Value, as JSON", example="true")],
        is_destructive=False,
    )


def _open(_: Client, name: str) -> Question:
    text = "Every job behind it waits, with no probes, until you reset it."
    return Question(f"Hold the breaker {name} open?", text, "Hold open")


def _reset(_: Client, name: str) -> Question:
    text = "Its waiting jobs start again, gradually, whether or not the service has recovered."
    return Question(f"Reset the breaker {name}?", text, "Reset")


def _set_limit(_: Client, name: str) -> Question:
    fields = [
        Field("value", "A rate, or a number of jobs at a time", example="200000/m"),
        Field("name", "For this guard, or for all of this template", name, example="llm:acme"),
    ]
    text = "It applies at once, also to jobs that wait, and outlasts deploys until it is reset."
    return Question("Set a limit", text, "Set limit", fields=fields, is_destructive=False)


def _reset_limit(_: Client, name: str) -> Question:
    text = "What was set under this name no longer applies."
    return Question(f"Reset the limit {name}?", text, "Reset")


def _reload(client: Client, _: str) -> Question:
    return Question(
        f"Reload {counted(len(client.status().workers), 'worker')}?",
        "Each starts the code that is on its disk now, while its running jobs finish. "
        "If that code does not import, the old code goes on.",
        "Reload",
        is_destructive=False,
    )


def _run_schedule(client: Client, name: str) -> Question:
    text = f"It queues {short_name(client.schedule(name).job)} once. Its next tick stays as it is."
    return Question(f"Run the schedule {name} now?", text, "Run now", is_destructive=False)


def _delete_schedule(client: Client, name: str) -> Question:
    text = f"{short_name(client.schedule(name).job)} is no longer queued. Jobs queued so far stay."
    return Question(f"Delete the schedule {name}?", text, "Delete schedule")


def _set_schedule(client: Client, name: str) -> Question:
    now = schedule_form(client, name) if name else {}
    fields = [
        Field(key, label, now.get(key, ""), example)
        for key, label, example in (
            ("name", "Name", "digest:customer-42"),
            ("cron", "Cron", "30 2 * * mon-fri"),
            ("tz", "Time zone of the cron", "UTC"),
            ("every", "Or an interval", "15m"),
            ("job", "Job class", "SendDigest"),
            ("payload", "Payload, as JSON", '{"customer_id": 42}'),
            ("queue", "Queue", "that of the class"),
        )
        if key in now or not name
    ]
    title = f"Change the schedule {name}" if name else "New schedule"
    text = "The job is one of the classes that the workers run."
    return Question(title, text, "Save", fields=fields, is_destructive=False)


def schedule_form(client: Client, name: str) -> dict[str, str]:
    """A payload that cannot be read here is left out, and so stays as it is."""
    schedule, (payload, unreadable) = client.schedule(name), client.schedule_payload(name)
    every = _exactly(schedule.every) if schedule.every else ""
    form = {"cron": schedule.cron or "", "tz": schedule.tz or "", "every": every}
    job = {} if unreadable else {"job": schedule.job, "payload": editing.text_of(payload)}
    return form | job | {"queue": schedule.queue}


def _exactly(seconds: float) -> str:
    """Saving a form as it came must not round the interval."""
    text = format_duration(seconds)
    return text if to_seconds(text, "every") == seconds else f"{seconds}s"


_QUESTIONS: dict[str, Callable[[Client, str], Question]] = {
    "cancel": _cancel,
    "stop": _stop,
    "retry": _edit_and_retry,
    "signal": _signal,
    "open": _open,
    "reset": _reset,
    "set-limit": _set_limit,
    "reset-limit": _reset_limit,
    "reload": _reload,
    "run-schedule": _run_schedule,
    "delete-schedule": _delete_schedule,
    "set-schedule": _set_schedule,
}
