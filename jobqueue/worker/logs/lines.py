"""The fields that a line holds."""

from jobqueue.jobs import context
from jobqueue.jobs.attempt import current_attempt
from jobqueue.model.log import Fields
from jobqueue.model.masking import masked_by_name

_PARTS_OF_A_LINE = ("event", "level", "timestamp", "exception", "exc_info", "self")


def job_fields() -> Fields:
    """What every line gains inside a job, whichever library writes it."""
    attempt = current_attempt.get()
    if attempt is None:
        return {}
    fields: Fields = {
        "job": attempt.job_name,
        "job_id": attempt.job_id,
        "attempt": attempt.number,
        "queue": attempt.queue,
    }
    values = context.in_force()
    for name, value in (masked_by_name(values) if values else values).items():
        if name not in _PARTS_OF_A_LINE:
            fields.setdefault(name, value)
    return fields


def with_defaults(line: Fields, defaults: Fields) -> Fields:
    """The line's own fields come first, and keep their values."""
    return line | {name: value for name, value in defaults.items() if name not in line}
