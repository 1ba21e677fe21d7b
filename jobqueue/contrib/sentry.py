"""Sentry: `sentry_sdk.init(..., integrations=[JobqueueIntegration()])` in an app module."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import sentry_sdk
from sentry_sdk.integrations import Integration
from sentry_sdk.utils import event_from_exception

from jobqueue.contrib.masking import masked
from jobqueue.jobs import events
from jobqueue.jobs.job import Job, UnreadableJob
from jobqueue.model.errors import JobFailed

_FREE_TEXT = ("exception", "message", "logentry", "breadcrumbs", "extra")


class JobqueueIntegration(Integration):
    """Reports each final failure, and tags whatever else a job reports with that job."""

    identifier = "jobqueue"

    def __init__(self, *, include_payload: bool = False) -> None:
        self.include_payload = include_payload

    @staticmethod
    def setup_once() -> None:
        events.wrappers.append(_scope)
        events.on("failed", _report)


def _integration() -> Any:
    """None once a later `init` has left it out."""
    return sentry_sdk.get_client().get_integration(JobqueueIntegration)


@contextmanager
def _scope(job: Job) -> Iterator[None]:
    """A scope for each try and hook, so that no job's tags or breadcrumbs reach another's event."""
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.add_event_processor(partial(_describe, job))
        yield


def _describe(job: Job, event: Any, _hint: object) -> Any:
    if not (integration := _integration()):
        return event
    attempt = job.attempt
    if attempt.reason and event.get("logger") == "django.tasks":
        return None  # Django logs a task's failure as an error, which would be a second event.
    facts: dict[str, Any] = {"id": attempt.job_id, "job": attempt.job_name, "queue": attempt.queue}
    if attempt.reason:
        facts["reason"] = attempt.reason.value
    event.setdefault("tags", {}).update({f"jobqueue.{name}": fact for name, fact in facts.items()})
    facts["attempt"] = attempt.number
    # Nobody can tell where the secrets are in a payload that could not be read.
    if integration.include_payload and not isinstance(job, UnreadableJob):
        facts["payload"] = masked(job.model_dump(warnings=False), job)
    event.setdefault("contexts", {})["jobqueue"] = facts
    event["transaction"] = attempt.job_name
    return event | {part: masked(event[part], job) for part in _FREE_TEXT if part in event}


def _report(job: Job, error: BaseException) -> None:
    if not _integration():
        return
    event, hint = event_from_exception(error, mechanism={"type": "jobqueue", "handled": False})
    exceptions = event["exception"]["values"]
    for exception in exceptions:
        for frame in (exception.get("stacktrace") or {}).get("frames", ()):
            frame.pop("vars", None)
    if isinstance(error, JobFailed):
        exceptions[-1].update(type=error.type, value=error.message, module=None)
        event["extra"] = {"traceback": error.traceback}
    if error.__traceback__ is None:
        # With no frames to go by, Sentry would put the crashes of all classes into one issue.
        event["fingerprint"] = ["{{ default }}", job.attempt.job_name]
    sentry_sdk.capture_event(event, hint)
    # A hook that has returned is not run again, so the event must not wait in this process.
    sentry_sdk.flush()
