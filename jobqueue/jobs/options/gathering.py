"""The options that `gather` cannot be right with."""

from typing import Any

from jobqueue.gathering.option import Gather
from jobqueue.jobs.options.turns import key_template
from jobqueue.model.checks import check_arguments, is_generator
from jobqueue.model.durations import to_seconds
from jobqueue.model.errors import ConfigError
from jobqueue.payload.templates import Template


def check_gather(gather: object, job_class: Any, has_handle: bool) -> None:
    """Its own form, and the class's methods."""
    owner, fields = job_class.__name__, job_class.__pydantic_fields__
    method = getattr(job_class, "handle_many", None)
    if gather is None:
        if isinstance(vars(job_class).get("handle_many"), classmethod) and not has_handle:
            raise ConfigError('handle_many needs the option gather = Gather(100, within="2s").')
        return
    if not isinstance(gather, Gather):
        raise ConfigError(f'gather is {gather!r:.80}. Use one such as Gather(100, within="2s").')
    if has_handle or getattr(method, "__self__", None) is not job_class:
        raise ConfigError(
            "gather calls a `@classmethod def handle_many(cls, jobs)`, even for a job that comes "
            "alone. Define that, and no handle()."
        )
    check_arguments(method, ("jobs",), "handle_many")
    if is_generator(method):
        raise ConfigError("handle_many is a generator. Return a list, and remove the yield.")
    if gather.by:
        key_template(gather.by.text, "Gather's by", owner, fields)


def check_pairings(gather: Gather, definition: Any) -> None:
    policy = definition.policy()
    if policy.tries == 1:
        raise ConfigError(
            "tries is 1, and a last try runs alone, so nothing is gathered. Allow two or more."
        )
    if not policy.idempotent:
        raise ConfigError(
            "idempotent is False, so one crash or timeout would fail a whole group. "
            "Make handle_many safe to repeat, or remove gather."
        )
    for name in ("expires", "retry_for"):
        if (value := definition.option(name)) and to_seconds(value, name) <= gather.within:
            raise ConfigError(
                f"{name} is {value!r}, so jobs would expire while they wait for others. "
                "Make it longer than Gather's within."
            )
    for guard in definition.guards:
        if not _is_fixed_by(guard.name, gather.by):
            raise ConfigError(
                f"a call is one start at the guard {guard.name.text!r}, but its jobs could differ "
                "in that name. Put its fields in Gather's by."
            )
    if (order := definition.turns.ordered_by) and _is_fixed_by(order, gather.by):
        raise ConfigError(
            f"ordered_by lets one job of {order.text!r} run at a time, so no two would meet. "
            "Gather by something wider, or remove one of the two."
        )


def _is_fixed_by(name: Template, by: Template | None) -> bool:
    """Whether jobs that are alike in `by` always have the same name."""
    fixed = by.formats if by else []
    return all((field, "") in fixed or (field, spec) in fixed for field, spec in name.formats)
