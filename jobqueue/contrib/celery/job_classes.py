"""The job class of a task: Celery's options in jobqueue's terms, and jobqueue's own beside them."""

import inspect
import json
from functools import partial
from typing import Any

from pydantic import model_validator

import jobqueue
from jobqueue import ConfigError
from jobqueue.contrib.celery import running
from jobqueue.contrib.celery.config import check_setting
from jobqueue.contrib.celery.serialization import restored

_KEYED_OPTIONS = ("guards", "unique", "fair_by", "ordered_by", "partition_by")
OUR_OPTIONS = (
    *_KEYED_OPTIONS,
    *("debounce", "unique_until", "skip_failed", "retry_for", "idempotent", "thread_safe"),
    *("history", "middleware", "job_aliases"),
)
_REFUSED = {
    **dict.fromkeys(
        ("tries", "backoff", "retry_on", "fail_on", "redrive"),
        "Use autoretry_for, max_retries and retry_backoff, or make it a @jobqueue.task.",
    ),
    "pydantic": "Make it a @jobqueue.task, whose annotations are checked.",
    "Request": "Use on_failure, which is also called for a time limit or a lost worker.",
    "Strategy": "Remove it.",
    "backend": "Remove it: results are kept in jobqueue's Redis.",
}


def check_options(name: str, options: dict[str, Any]) -> None:
    for option, value in options.items():
        if value is not None:
            check_setting(f"task_{option}", value, f"In {name}, {option}")
        if option in _REFUSED and value:
            raise ConfigError(f"In {name}, {option} cannot be honoured. {_REFUSED[option]}")


def job_class_of(task: Any) -> Any:
    names = (*_REFUSED, "serializer", "acks_on_failure_or_timeout")
    check_options(task.name, {name: getattr(task, name, None) for name in names})
    own = {name: getattr(task, name) for name in OUR_OPTIONS if hasattr(task, name)}
    body = {
        "__module__": type(task).__module__,
        "__qualname__": type(task).__qualname__,
        "handle": running.handle,
        "task": task,
        "job_name": task.name,
        "queue": getattr(task.queue, "name", task.queue) or task.app.conf.task_default_queue,
        "timeout": task.time_limit or None,
        "idempotent": bool(task.acks_late),
        **own,
    }
    if own.get("unique") is True:
        body["unique"] = "{args} {kwargs}"
    if not own.keys().isdisjoint(_KEYED_OPTIONS):
        body |= _argument_fields(inspect.signature(task.run))
    if task.rate_limit:
        rate = str(task.rate_limit) if "/" in str(task.rate_limit) else f"{task.rate_limit}/s"
        body["guards"] = [*own.get("guards", ()), jobqueue.RateLimit(task.name, rate)]
    return type(type(task).__name__, (running.TaskJob,), body)


def _argument_fields(parameters: inspect.Signature) -> dict[str, Any]:
    """Each argument is also a field, so that a key such as "order:{order_id}" can name it."""
    taken = {*dir(running.TaskJob), *running.TaskJob.model_fields, "task"}
    names = [name for name in parameters.parameters if name not in taken and name[0] != "_"]
    fill = partial(_with_arguments, parameters, names)
    return {
        "__annotations__": dict.fromkeys(names, Any),
        "fill_in_arguments": model_validator(mode="before")(lambda payload: fill(payload)),
    }


def _with_arguments(parameters: inspect.Signature, names: list[str], payload: Any) -> Any:
    args, kwargs = restored([payload.get("args", []), payload.get("kwargs", {})])
    call = parameters.bind_partial(*args, **kwargs)
    call.apply_defaults()
    plain = json.loads(json.dumps(call.arguments, default=str))  # A default may be any object.
    return {**payload, **{name: plain.get(name) for name in names}}
