"""Sentry: `sentry_sdk.init(..., integrations=[JobqueueIntegration()])` in an app module."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from typing import Any, cast
from weakref import WeakValueDictionary

import sentry_sdk
from sentry_sdk.crons import capture_checkin
from sentry_sdk.integrations import Integration
from sentry_sdk.utils import current_stacktrace, event_from_exception

from jobqueue.contrib.masking import masked
from jobqueue.jobs import events
from jobqueue.jobs.job import Job, UnreadableJob
from jobqueue.model.errors import HandedBack, JobCancelled, JobFailed
from jobqueue.model.signals import Release
from jobqueue.schedules.ticks import SCHEDULE_ENTRY

_FREE_TEXT = ("exception", "threads", "message", "logentry", "breadcrumbs", "extra")
_FREE_TEXT_OF_A_SPAN = ("name", "description", "attributes", "data", "tags", "body")
"""A log has the same parts. Ids are left out, since a short secret may occur in one by chance."""
_JOB_ATTRIBUTE = "jobqueue.id"
_TRACE_ENTRY = "sentry"
_LONGEST_SLUG = 50

_running = WeakValueDictionary[str, Job]()
"""By id. A thread that a job starts has its Sentry scope, but not its context variables."""


class JobqueueIntegration(Integration):
    """Reports final failures, traces each job from its dispatch, and checks in for schedules."""

    identifier = "jobqueue"

    def __init__(
        self, *, include_payload: bool = False, check_ins: bool | Callable[[str], bool] = True
    ) -> None:
        """`check_ins` may be a function, which is given a schedule's name."""
        self.include_payload = include_payload
        self.checks_in = check_ins if callable(check_ins) else lambda _: check_ins

    @staticmethod
    def setup_once() -> None:
        events.context_sources.append(_publish)
        events.wrappers.append(_scope)
        events.on("failed", _report)
        events.on("succeeded", partial(_check_in, "ok"))
        events.on("cancelled", partial(_check_in, "error"))


def mask_secrets(span_or_log: Any, _hint: object = None) -> Any:
    """For `before_send_span` and `before_send_log`. An integration has no hook that sees these."""
    job = _running.get(span_or_log["attributes"].get(_JOB_ATTRIBUTE))
    return span_or_log if job is None else _masked_spans([span_or_log], job)[0]


def _masked_spans(spans: list[Any], job: Job) -> list[Any]:
    texts = [{part: span[part] for part in _FREE_TEXT_OF_A_SPAN if part in span} for span in spans]
    return [span | text for span, text in zip(spans, masked(texts, job), strict=True)]


def _integration() -> Any:
    """None once a later `init` has left it out."""
    return sentry_sdk.get_client().get_integration(JobqueueIntegration)


@contextmanager
def _span(op: str, name: str, facts: dict[str, Any], trace: Any = None) -> Iterator[None]:
    """`trace` is what `continue_trace` has returned. Spans are started differently since 3.0."""
    sdk: Any = sentry_sdk
    if sentry_sdk.VERSION.startswith("2."):
        if trace:
            trace.op, trace.name, trace.source = op, name, "task"
        with sdk.start_transaction(trace) if trace else sdk.start_span(op=op, name=name) as span:
            for key, value in facts.items():
                span.set_data(key, value)
            yield
    else:
        with sdk.start_span(name=name, attributes={"sentry.op": op, **facts}):
            yield


def _message(id: str, queue: str) -> dict[str, Any]:
    return {"messaging.message.id": id, "messaging.destination.name": queue}


def _publish(id: str, name: str, queue: str) -> dict[str, Any]:
    if not _integration():
        return {}
    with _span("queue.publish", name, _message(id, queue)):
        headers = dict(sentry_sdk.get_current_scope().iter_trace_propagation_headers())
    return {_TRACE_ENTRY: headers}


@contextmanager
def _scope(job: Job) -> Iterator[None]:
    """A scope for each try and hook, so that no job's tags or breadcrumbs reach another's event."""
    run: Any = job.attempt  # In a try it is the worker's `Run`.
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.add_event_processor(partial(_describe, job))
        if hasattr(scope, "set_attribute"):  # Before it came, spans were parts of an event.
            _running[run.job_id] = job
            scope.set_attribute(_JOB_ATTRIBUTE, run.job_id)
        trace = cast(Any, sentry_sdk).continue_trace((run.carried or {}).get(_TRACE_ENTRY, {}))
        if run.reason or not _integration():
            yield  # A failure hook joins the trace, and has no span of its own.
            return
        _check_in("in_progress", job)
        facts = _message(run.job_id, run.queue) | {
            "messaging.message.retry.count": run.number - 1,
            "messaging.message.receive.latency": max(0, run.plan.now() * 1000 - run.ready_at),
            "messaging.message.body.size": len(run.body),
        }
        no_error = None
        with _span("queue.process", run.job_name, facts, trace):
            try:
                yield
            except (Release, HandedBack, JobCancelled) as ending:
                no_error = ending  # Within the span, it would mark that as failed.
        if no_error:
            raise no_error


def _check_in(status: str, job: Job) -> None:
    """All tries of a scheduled job share one check-in. The first creates Sentry's monitor."""
    schedule, integration = (job.attempt.carried or {}).get(SCHEDULE_ENTRY), _integration()
    if not (schedule and integration and integration.checks_in(schedule["name"])):
        return
    timing = schedule["timing"]
    config: Any
    if "seconds" in timing:
        minutes = math.ceil(timing["seconds"] / 60)
        config = {"schedule": {"type": "interval", "value": minutes, "unit": "minute"}}
    else:
        cron = {"type": "crontab", "value": timing["expression"]}
        config = {"schedule": cron, "timezone": timing["zone"]}
    id = sha256(job.attempt.id).hexdigest()[:32]
    capture_checkin(_slug(schedule["name"]), id, status, monitor_config=config)


def _slug(name: str) -> str:
    """A name that Sentry cannot take as it is gets a digest, so that no two share a monitor."""
    slug = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")
    if slug == name and len(slug) <= _LONGEST_SLUG:
        return slug
    digest = sha256(name.encode()).hexdigest()[:6]
    return f"{slug[: _LONGEST_SLUG - len(digest) - 1]}-{digest}".strip("-")


def _describe(job: Job, event: Any, _hint: object) -> Any:
    if not (integration := _integration()):
        return event
    attempt = job.attempt
    if attempt.reason and event.get("logger") == "django.tasks":
        return None  # Django logs a task's failure as an error, which would be a second event.
    _attach_stack(event)
    event = _masked_event(event, job)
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
    return event


def _attach_stack(event: Any) -> None:
    """The SDK would give a message its stack only after the masking, and with local variables."""
    is_message = not event.keys() & {"type", "exception", "stacktrace", "threads"}
    if is_message and sentry_sdk.get_client().options["attach_stacktrace"]:
        frames = [frame for frame in current_stacktrace()["frames"] if frame["module"] != __name__]
        for frame in frames:
            frame.pop("vars", None)
        thread = {"stacktrace": {"frames": frames}, "crashed": False, "current": True}
        event["threads"] = {"values": [thread]}


def _masked_event(event: Any, job: Job) -> Any:
    """An error, a message, or in sentry-sdk 2 a transaction with its spans."""
    parts = (*_FREE_TEXT, "tags", "contexts")
    copy = event | masked({part: event[part] for part in parts if part in event}, job)
    if trace := event.get("contexts", {}).get("trace"):
        copy["contexts"]["trace"] = _masked_spans([trace], job)[0]
    if "spans" in event:
        copy["spans"] = _masked_spans(event["spans"], job)
    return copy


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
    _check_in("error", job)
    # A hook that has returned is not run again, so the event must not wait in this process.
    sentry_sdk.flush()
