"""From a call of a task to a job.

A job's payload has the call's `args` and `kwargs`, and in `request` whatever else the task will
find in `self.request`. Only what is set is stored, so a plain call has an empty one.
"""

import json
from contextlib import suppress
from typing import Any

import jobqueue
from jobqueue import ConfigError, Job
from jobqueue.contrib.celery import backend, parameters, signals
from jobqueue.contrib.celery._state import get_current_app, tasks, worker_request
from jobqueue.contrib.celery.config import check_setting
from jobqueue.contrib.celery.result import AsyncResult
from jobqueue.contrib.celery.serialization import dumps
from jobqueue.contrib.celery.utils import uuid
from jobqueue.contrib.celery.utils.time import to_moment

REQUEST_NAMES = {
    "task_id": "id",
    "group_id": "group",
    "link": "callbacks",
    "link_error": "errbacks",
    **{name: name for name in ("root_id", "parent_id", "group_index", "retries", "headers")},
    **{name: name for name in ("chain", "priority", "ignore_result", "shadow")},
}
"""The options of a call that its request keeps, and their names there."""
_OTHER_OPTIONS = {
    *("queue", "countdown", "eta", "expires", "time_limit", "soft_time_limit", "idempotency_key"),
    "once",  # A name under which a task or a tick queues this call, and may queue it again.
    *("exchange", "routing_key", "serializer", "compression", "producer", "connection", "retry"),
    *("retry_policy", "reply_to", "add_to_parent", "delivery_mode", "chord_size"),
}
_HIGHEST_PRIORITY = 100


def as_list(signatures: Any) -> list[Any]:
    return [signatures] if isinstance(signatures, dict) else list(signatures or ())


def send(name: str, args: Any, kwargs: Any, options: dict[str, Any]) -> AsyncResult:
    app = get_current_app()
    app.check()
    if not isinstance(args, list | tuple) or not isinstance(kwargs, dict):
        raise TypeError("A task's args must be a list or a tuple, and its kwargs a dict.")
    given = {key: value for key, value in options.items() if value is not None}
    options = app.conf.route(name, args, kwargs, given, tasks.get(name)) | given
    if parent := worker_request():
        options = {"root_id": parent.root_id, "parent_id": parent.id} | options
    if not (signals.before_task_publish.receivers or signals.after_task_publish.receivers):
        return dispatch(*prepare(name, args, kwargs, options))
    options.setdefault("task_id", uuid())
    own = {"task": name, "id": options["task_id"], "retries": options.get("retries", 0)}
    own |= {key: options.get(key) for key in ("root_id", "parent_id", "eta", "expires")}
    headers = options.get("headers", {}) | own
    message = {"headers": headers, "body": (args, kwargs, {}), "exchange": ""}
    message["routing_key"] = queue_of(options)
    signals.before_task_publish.send(name, properties={}, declare=[], retry_policy=None, **message)
    options["headers"] = {key: value for key, value in headers.items() if key not in own}
    result = dispatch(*prepare(name, args, kwargs, options))
    signals.after_task_publish.send(name, **message)
    return result


def queue_of(options: dict[str, Any]) -> str:
    if not options.get("queue") and (options.get("routing_key") or options.get("exchange")):
        raise ConfigError("There are no exchanges or routing keys. Name the queue with queue=.")
    queue = options.get("queue") or get_current_app().conf["task_default_queue"]
    return str(getattr(queue, "name", queue))


def prepare(name: str, args: Any, kwargs: Any, options: dict[str, Any]) -> tuple[Job, Any]:
    """The job, and the arguments of its dispatch."""
    check_setting("task_serializer", options.get("serializer", "json"), f"{name}'s serializer")
    request = _request_of(options)
    payload = json.loads(dumps({"args": args, "kwargs": kwargs, "request": request}))
    parameters.name_secrets_in_signatures(payload["request"])
    if task := tasks.get(name):
        job = task.job_class(**payload)
    else:
        signature, fields = parameters.published(name)
        secrets = parameters.secrets_among(signature)
        payload = parameters.completed(signature, fields, secrets, payload)
        job = jobqueue.Client().build(name, payload)
        if job.job_name != name:  # `build` also takes the end of a name.
            raise jobqueue.NotFound(f"No task is named {name!r}. Did you mean {job.job_name!r}?")
    if may_be_dropped(job) and not request.keys().isdisjoint(("chain", "callbacks", "retries")):
        raise might_be_dropped(name, "unique" if job.unique else "idempotency_key")
    once = options.get("once") and f"celery:{options['once']}"
    placement = {
        "queue": queue_of(options),
        "priority": _priority_of(options.get("priority")),
        "timeout": options.get("time_limit") or None,
        "idempotency_key": options.get("idempotency_key", once),
    }
    if isinstance(countdown := options.get("countdown"), int | float) and countdown > 0:
        placement["delay"] = countdown
    elif "eta" in request:
        placement["at"] = to_moment(request["eta"])
    return job, placement


def may_be_dropped(job: Any) -> bool:
    """Whether one of the app's keys can make it a duplicate, or give it duplicates."""
    return bool(job.unique or "has_idempotency_key" in job.request)


def might_be_dropped(name: str, option: str) -> ConfigError:
    return ConfigError(
        f"{name} has {option}=, so this call might be dropped, and with it a retry or the "
        f"tasks that follow. Call it on its own, or remove {option}=."
    )


def is_unique(name: str) -> bool:
    if name in tasks:
        return bool(tasks[name].job_class.unique)
    try:
        return bool(parameters.blank_job(name).unique)
    except (jobqueue.NotFound, jobqueue.PayloadError):
        return False  # A worker that has it may yet start.


def dispatch(job: Any, placement: Any) -> AsyncResult:
    ref = job.dispatch(**placement)
    task_id = job.request.get("id") or backend.task_id_of(ref.id)

    def note_job() -> None:
        with suppress(jobqueue.Unavailable):  # The job is safe without the note.
            backend.note_job(task_id, ref.id, job.request.get("eta"))

    if "id" in job.request:
        note_job()
    if may_be_dropped(job):
        ref.on_duplicate = note_job
    return AsyncResult(task_id)


def _request_of(options: dict[str, Any]) -> dict[str, Any]:
    request = {REQUEST_NAMES[key]: options[key] for key in options.keys() & REQUEST_NAMES.keys()}
    for key in request.keys() & {"callbacks", "errbacks"}:
        request[key] = as_list(request[key])
    if "id" in request:
        request["id"] = str(request["id"])
    if eta := options.get("countdown") or options.get("eta"):
        request["eta"] = to_moment(eta).isoformat()
    if options.get("expires"):
        request["expires"] = to_moment(options["expires"]).isoformat()
    if options.get("time_limit") or options.get("soft_time_limit"):
        request["timelimit"] = options.get("time_limit"), options.get("soft_time_limit")
    if "idempotency_key" in options:
        request["has_idempotency_key"] = True
    others = options.keys() - REQUEST_NAMES.keys() - _OTHER_OPTIONS
    request["properties"] = {key: options[key] for key in others}
    return {key: value for key, value in request.items() if value not in (None, [], {})}


def _priority_of(priority: int | None) -> int | None:
    """On RabbitMQ a higher one goes first, as here. On Redis 0 does."""
    if priority is None:
        return None
    sign = 1 if get_current_app().conf.broker.startswith(("amqp", "pyamqp")) else -1
    return sign * min(int(priority), _HIGHEST_PRIORITY)
