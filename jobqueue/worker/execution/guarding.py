"""The worker's side of guards: what it asks for a job, what it publishes, and probe functions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import isclose
from typing import Any, Literal

from jobqueue.engine.store import Request, milliseconds
from jobqueue.engine.transitions.messages import Note, Probe
from jobqueue.guards.kinds import CircuitBreaker, Guard, RateLimit, declarations, specs_for
from jobqueue.jobs.definition import Definition, all_guards
from jobqueue.model.errors import ConfigError
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.log import log
from jobqueue.model.outcomes import Errored, Policy, Record, Released, next_redrive
from jobqueue.model.signals import Fail, Throttled
from jobqueue.worker.execution.run import NO_RECORD, Caller, Run

PROBE_TIMEOUT = 10.0


def guard_request(run: Run) -> Request | None:
    """What the run has to ask, or None if it has passed just these guards on being claimed."""
    costs = costs_of(run) if run.plan.definition.costs else None
    if run.record is NO_RECORD and run.plan.first_guard_request:
        request = run.plan.first_guard_request
    else:
        specs, passed = _specs(run, run.plan.definition.guards), run.record.admitted_by
        if passed is not None and {spec["id"] for spec in specs} == set(passed) and has_paid(run):
            return None
        request = _request(specs, run.plan.policy, run.record)
    return request | {"costs": costs} if costs else request


def costs_of(run: Run) -> dict[str, float]:
    """By guard. They were checked at dispatch, unless the class has changed since."""
    guards = run.plan.definition.guards
    try:
        return {each.spec(run.job)["id"]: each.cost.of(run.job) for each in guards if each.cost}
    except ConfigError as error:
        raise Fail(str(error)) from None


def has_paid(run: Run) -> bool:
    """Whether its claim took what it costs now. Its payload or class may have changed in line."""
    try:
        due, paid = costs_of(run), run.record.costs or {}
    except Fail:
        return False
    if due.keys() != paid.keys():
        return False
    if due and run.plan.definition.varying_defaults - run.job.model_fields_set:
        return True  # Its cost may differ each time that it is read, so it would ask for ever.
    return all(isclose(due[id], paid[id]) for id in due)  # Redis keeps only 14 digits.


def note_for_limits(run: Run, kind: Literal["spent", "throttled"], **details: float) -> Note | None:
    """For guards/lua/kinds/feedback.lua. None if the job has no rate limit."""
    limits = [guard for guard in run.plan.definition.guards if isinstance(guard, RateLimit)]
    if not limits or run.job is None:
        return None
    return Note(run.id, kind, details={"guards": _specs(run, limits), **details})


def throttle(run: Run, error: Throttled, decision: Released | Errored) -> Released | Errored:
    """The job's rate limits do the waiting, and it keeps its place there."""
    if note := note_for_limits(run, "throttled", wait=milliseconds(error.after)):
        run.keep_note(note)
        if isinstance(decision, Released):
            return replace(decision, keeps_place=True)
    return decision


def _specs(run: Run, guards: Sequence[Guard]) -> list[Request]:
    try:
        specs = specs_for(run.job, guards)
    except Exception as error:
        raise Fail(f"A guard's name cannot be built from the payload: {error!r}") from None
    if run.plan.definition.partitioning.key:
        # It stays in the guard's record, where `jobqueue partitions` looks for it.
        partition = run.plan.definition.partitioning.number(run.job)
        specs = [spec | {"partition": partition} for spec in specs]
    return specs


def first_guard_request(definition: Definition, policy: Policy) -> Request | None:
    """What every new job of the class asks, unless that depends on its payload."""
    is_keyed = any(guard.name.fields for guard in definition.guards) or definition.partitioning.key
    if is_keyed or not definition.guards:
        return None
    return _request(specs_for(None, definition.guards), policy, NO_RECORD)


def _request(specs: list[Request], policy: Policy, record: Record) -> Request:
    request: Request = {"guards": specs}
    if policy.tries is not None:
        request["tries_left"] = max(1, policy.tries - record.tries)
    if (redrive := next_redrive(policy, record)) is not None:
        request["redrive"] = milliseconds(redrive)
    return request


def declared_guards() -> dict[str, dict[str, Any]]:
    return declarations(all_guards())


def is_service_up(probe: Probe, caller: Caller) -> bool:
    """Calls a breaker's probe function. Any error, and a timeout, mean that the service is down."""
    breaker = next(
        guard
        for guard in all_guards()
        if isinstance(guard, CircuitBreaker)
        and guard.has_probe
        and guard.template == probe.template
    )
    try:
        caller.call(partial(breaker.probe, probe.name), PROBE_TIMEOUT)
    except BaseException as error:
        log.info("the probe failed", breaker=probe.name, error=str(ErrorInfo.capture(error)))
        return False
    return True
