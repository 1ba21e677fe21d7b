"""The current app, the tasks by name, and the task that is running."""

import logging
import threading
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from jobqueue.contrib.celery.exceptions import NotRegistered
from jobqueue.contrib.masking import masked

apps: list[Any] = []
"""The last is the current one. Until the user has made one, that is one with no settings."""

requests: ContextVar[tuple[tuple[Any, Any], ...]] = ContextVar("celery_requests", default=())
"""Each task that is being called here, with its request. The innermost is last."""

building = threading.RLock()
"""Held while a task or its job class is made, which happens at its first use."""


class _Registry(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise NotRegistered(name)

    def register(self, task: Any) -> Any:
        return get_current_app().register_task(task)


tasks = _Registry()


def get_current_app() -> Any:
    return apps[-1]


def get_current_task() -> Any:
    stack = requests.get()
    return stack[-1][0] if stack else None


def worker_request() -> Any:
    """That of the task that a worker is running here, if any."""
    stack = requests.get()
    return stack[0][1] if stack and stack[0][1].attempt else None


def without_secrets(data: Any) -> Any:
    """With those of the task that a worker is running here masked."""
    request = worker_request()
    return masked(data, request.running_job) if request else data


def log_error(culprit: str) -> None:
    """For the exception that is being handled."""
    details = without_secrets(traceback.format_exc())
    logging.getLogger("celery").error("%s raised\n%s", culprit, details)


class _Proxy:
    def __init__(self, find: Callable[[], Any]) -> None:
        vars(self)["_find"] = find

    def __getattr__(self, name: str) -> Any:
        return getattr(self._find(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._find(), name, value)

    def __bool__(self) -> bool:
        return self._find() is not None


current_app: Any = _Proxy(get_current_app)
current_task: Any = _Proxy(get_current_task)
