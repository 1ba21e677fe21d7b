"""The job class of a task: Celery's options in jobqueue's terms, and jobqueue's own beside them."""

import inspect
from functools import partial
from typing import Any

from pydantic import model_validator

import jobqueue
from jobqueue import ConfigError
from jobqueue.contrib.celery import running
from jobqueue.contrib.celery.config import check_setting
from jobqueue.contrib.celery.parameters import completed, to_publish, type_of_args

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
        "__outermost_middleware__": [running.perform],
        "task": task,
        "job_name": task.name,
        "queue": getattr(task.queue, "name", task.queue) or task.app.conf.task_default_queue,
        "timeout": task.time_limit or None,
        "idempotent": bool(task.acks_late),
        **own,
    }
    if own.get("unique") is True:
        body["unique"] = "{args} {kwargs}"
    body |= _parameter_fields(task, has_keys=not own.keys().isdisjoint(_KEYED_OPTIONS))
    if task.rate_limit:
        rate = str(task.rate_limit) if "/" in str(task.rate_limit) else f"{task.rate_limit}/s"
        body["guards"] = [*own.get("guards", ()), jobqueue.RateLimit(task.name, rate)]
    return type(type(task).__name__, (running.TaskJob,), body)


def _parameter_fields(task: Any, has_keys: bool) -> dict[str, Any]:
    """The part of the class's body that parameters.py relies on."""
    parameters = inspect.signature(task.run)
    do_they_matter = has_keys or task.secret_parameters
    taken = {*dir(running.TaskJob), *running.TaskJob.model_fields, "task"}
    free = [name for name in parameters.parameters if name not in taken and name[0] != "_"]
    names = free if has_keys else []
    fill = partial(completed, parameters, names, task.secret_parameters)
    args = type_of_args(task.secret_parameters) if task.secret_parameters else list[Any]
    return {
        "__annotations__": {"args": args, "request": dict[str, Any]} | dict.fromkeys(names, Any),
        "args": [],
        "request": to_publish(parameters, with_defaults=has_keys) if do_they_matter else {},
        "fill_in_arguments": model_validator(mode="before")(lambda payload: fill(payload)),
    }
