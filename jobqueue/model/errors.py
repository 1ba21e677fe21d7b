"""The errors that jobqueue raises, and those that it hands to failure hooks."""

from collections.abc import Sequence
from typing import Any


class JobQueueError(Exception):
    """The base of every error that jobqueue raises to its caller."""

    queued: Sequence[Any] = ()
    """From `dispatch_many`, the refs of the jobs that were queued before the error."""


class ConfigError(JobQueueError, ValueError):
    """A setting, option or argument breaks a rule."""


class PayloadError(JobQueueError, ValueError):
    """A value is too large, or would not come back from Redis as it was sent."""

    fields: tuple[str, ...] = ()
    """The dotted names of those that do not fit the job's class, if that is what is wrong."""


class Unavailable(JobQueueError):
    """Redis is out of reach, or cannot take the request now."""

    ref: Any = None
    """From a dispatch whose reply was lost, the ref of the job, which may have been stored."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A process pool pickles errors, and a ref has a connection."""
        return type(self), self.args, {**vars(self), "ref": None}


class IncompatibleFormat(JobQueueError):
    """The namespace was written in a format that this release does not know."""


class Undecryptable(JobQueueError):
    """Stored data needs an encryption key that this process lacks, or is damaged."""

    def __init__(self, why: str) -> None:
        super().__init__(why)
        self.why = why

    def __str__(self) -> str:
        return f"The stored data is {self.why}."


class NotFound(JobQueueError, LookupError):
    """No job, queue, guard or result goes by that name."""


class WrongState(JobQueueError):
    """The job exists, but the action does not apply to it now."""


class JobFailed(JobQueueError):
    """A failure known from its record alone, because it happened in another process."""

    def __init__(self, type: str, message: str, traceback: str = "", reason: str = "error") -> None:
        super().__init__(type, message, traceback, reason)
        self.type = type
        self.message = message
        self.traceback = traceback
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


class ChildFailed(JobFailed):
    """From `attempt.run`. If it is not caught, it fails the parent at once."""


class WaitTimeout(JobQueueError, TimeoutError):
    """From `attempt.wait_for`: the signal did not come in time."""


class ResultTimeout(JobQueueError, TimeoutError):
    """The job did not finish while its caller waited."""


class JobTimeout(BaseException):
    """Raised inside a job that has run past its timeout.

    Like `asyncio.CancelledError` it is no `Exception`, so `except Exception` lets it through.
    """


class JobCancelled(BaseException):
    """Raised inside a sync job that is cancelled while it runs. It is no `Exception` either."""


class HandedBack(BaseException):
    """Ends a run at a checkpoint, because its worker is stopping."""


class Suspended(HandedBack):
    """Ends a run at a wait that is not over. It is no `Exception`, so that it gets through."""
