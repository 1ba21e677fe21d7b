"""Celery's exceptions."""

from typing import Any

from jobqueue import PayloadError, Unavailable

EncodeError = PayloadError
OperationalError = Unavailable


class CeleryError(Exception): ...


class TaskError(CeleryError): ...


class TaskPredicate(CeleryError):
    """What a task raises to say what becomes of it."""


class Retry(TaskPredicate):
    def __init__(
        self, message: Any = None, exc: Any = None, when: Any = None, sig: Any = None, **_: Any
    ) -> None:
        super().__init__(message, exc, when)
        self.message, self.exc, self.when, self.sig = message, exc, when, sig

    def __str__(self) -> str:
        when = f"in {self.when}s" if isinstance(self.when, int | float) else f"at {self.when}"
        return self.message or f"Retry {when}" + (f": {self.exc!r}" if self.exc else "")


class Ignore(TaskPredicate):
    """End without storing a state, and without going on to what follows."""


class Reject(TaskPredicate):
    def __init__(self, reason: Any = None, requeue: bool = False) -> None:
        super().__init__(reason, requeue)
        self.reason, self.requeue = reason, requeue


class MaxRetriesExceededError(TaskError): ...


class ChordError(TaskError): ...


class TaskRevokedError(TaskError): ...


class TimeoutError(TaskError):
    """A wait for a result has run out."""


class NotRegistered(KeyError, TaskError): ...


class ImproperlyConfigured(CeleryError): ...


class SoftTimeLimitExceeded(Exception): ...


class TimeLimitExceeded(Exception): ...


class WorkerLostError(Exception): ...
