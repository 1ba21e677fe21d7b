"""What a task finds in `self.request`."""

import socket
from functools import cached_property
from typing import Any

from jobqueue.contrib.celery import backend
from jobqueue.contrib.celery.sending import REQUEST_NAMES


class Context:
    args: Any = None
    kwargs: Any = None
    attempt: Any = None
    running_job: Any = None
    """jobqueue's `Attempt` and `Job`, in a worker."""
    retries = 0
    called_directly = True
    is_eager = False
    is_entered = False
    """Whether the task has begun. If it calls itself from then on, that gets a new request."""
    next_try: Any = None
    """The `Retry` that `Task.retry` has made."""
    has_changed = False
    """Whether `next_try` has other arguments or options than this one."""
    queue_replacement: Any = None
    """Set by `Task.replace`, and called once the task has returned or raised."""
    returned: Any = None
    """The task's result, in case a middleware does not pass it on."""
    decision: Any = None
    """The `Ignore` or `Retry` that the task has raised, which no middleware can undo."""
    skip: Any = None
    """The `jobqueue.Skip` with which the task has succeeded."""
    timelimit: Any = (None, None)
    task = parent_id = group = group_index = eta = expires = headers = priority = shadow = None
    chain: Any = None
    callbacks: Any = None
    errbacks: Any = None
    chord = properties = ignore_result = origin = reply_to = None

    def __init__(self, values: Any = (), /, **more: Any) -> None:
        vars(self).update(values, **more)

    update = __init__

    def __getattr__(self, name: str) -> Any:
        """A header is also an attribute."""
        try:
            return vars(self)["headers"][name]
        except (KeyError, TypeError):
            raise AttributeError(f"The request has no attribute {name!r}.") from None

    @cached_property
    def id(self) -> Any:
        return self.attempt and backend.task_id_of(self.attempt.job_id)

    @cached_property
    def root_id(self) -> Any:
        return self.id

    @cached_property
    def hostname(self) -> str | None:
        return None if self.called_directly else f"celery@{socket.gethostname()}"

    @cached_property
    def delivery_info(self) -> dict[str, Any] | None:
        queue = self.attempt and self.attempt.queue
        info = {"exchange": "", "routing_key": queue, "priority": self.priority or 0}
        return None if self.called_directly else info

    correlation_id = property(lambda self: self.id)

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name, default)

    def cause(self, what: str) -> str | None:
        """A name for something that this job queues, which is the same if it runs again."""
        return self.attempt and f"{self.attempt.job_id}/{what}"

    def as_options(self) -> dict[str, Any]:
        """The options of a call that would have this request."""
        options = {option: getattr(self, name) for option, name in REQUEST_NAMES.items()}
        options["time_limit"], options["soft_time_limit"] = self.timelimit
        options.update(self.properties or {}, expires=self.expires)
        options["queue"] = self.attempt and self.attempt.queue
        return {key: value for key, value in options.items() if value is not None}
