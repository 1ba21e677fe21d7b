"""OpenTelemetry: call `instrument()` in the processes that dispatch, and in an app module.

Names, kinds, attributes and links follow the semantic conventions for messaging spans.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider

from jobqueue.contrib.masking import secrets_in_reach_of
from jobqueue.jobs import events
from jobqueue.jobs.job import Job
from jobqueue.model.errors import HandedBack, JobCancelled, Suspended
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.signals import Release

_KEY = "trace"
_NO_FAILURES = {JobCancelled: "cancelled", HandedBack: "handed back", Suspended: "waiting"}

_provider: TracerProvider | None = None
_tracer = trace.get_tracer("jobqueue")


def instrument(tracer_provider: TracerProvider | None = None) -> None:
    """Trace each job from its dispatch through every try. Calling it again adds nothing."""
    global _provider, _tracer
    _provider = tracer_provider
    _tracer = trace.get_tracer("jobqueue", tracer_provider=tracer_provider)
    if _traced not in events.wrappers:
        events.context_sources.append(_dispatch_span)
        # Outermost, so that the other wrappers work inside the span.
        events.wrappers.insert(0, _traced)
        events.on("worker_stopping", _flush)


def _attributes(operation: str, kind: str, id: str, name: str, queue: str) -> dict[str, str | int]:
    return {
        "messaging.system": "jobqueue",
        "messaging.operation.name": operation,
        "messaging.operation.type": kind,
        "messaging.destination.name": queue,
        "messaging.message.id": id,
        "jobqueue.job": name,
    }


def _dispatch_span(id: str, name: str, queue: str) -> dict[str, dict[str, str]]:
    """The parent of every try, so that they share a trace even where none was under way."""
    carrier: dict[str, str] = {}
    with _tracer.start_as_current_span(
        f"send {queue}",
        kind=SpanKind.PRODUCER,
        attributes=_attributes("send", "send", id, name, queue),
    ):
        propagate.inject(carrier)
    return {_KEY: carrier} if carrier else {}


@contextmanager
def _traced(job: Job) -> Iterator[None]:
    attempt = job.attempt
    operation = "failed" if attempt.reason else "process"
    attributes = _attributes(operation, "process", attempt.job_id, attempt.job_name, attempt.queue)
    attributes["jobqueue.attempt"] = attempt.number
    if attempt.reason:
        attributes["jobqueue.reason"] = attempt.reason.value
    token = context.attach(propagate.extract((attempt.carried or {}).get(_KEY, {})))
    sender = trace.get_current_span().get_span_context()
    try:
        # The library's own record of an error would skip timeouts and show secrets.
        with _tracer.start_as_current_span(
            f"{operation} {attempt.queue}",
            kind=SpanKind.CONSUMER,
            links=[Link(sender)] if sender.is_valid else [],
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except BaseException as error:
                _record(span, job, error)
                raise
    finally:
        context.detach(token)


def _record(span: Span, job: Job, error: BaseException) -> None:
    if isinstance(error, Release):
        span.add_event("released", {"jobqueue.wait": error.after})
        return
    if event := _NO_FAILURES.get(type(error)):
        span.add_event(event)
        return
    info = ErrorInfo.capture(error, secrets_in_reach_of(job))
    span.set_status(StatusCode.ERROR, str(info))
    span.set_attribute("error.type", info.type)
    span.add_event(
        "exception",
        {
            "exception.type": info.type,
            "exception.message": info.message,
            "exception.stacktrace": info.traceback,
        },
    )


def _flush() -> None:
    # Flushing belongs to the SDK. The API's own provider records nothing.
    if flush := getattr(_provider or trace.get_tracer_provider(), "force_flush", None):
        flush()
