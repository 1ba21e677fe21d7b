"""The worker's side of guards: what it asks for a job, what it publishes, and probe functions."""

from functools import partial
from typing import Any

from jobqueue.engine.store import Request, milliseconds
from jobqueue.engine.transitions.holder import Probe
from jobqueue.guards.kinds import CircuitBreaker, Guard, specs_for
from jobqueue.jobs.definition import Definition, registry
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.log import log
from jobqueue.model.outcomes import History, Policy, next_redrive
from jobqueue.model.signals import Fail
from jobqueue.worker.execution.run import NO_HISTORY, Caller, Run

PROBE_TIMEOUT = 10.0


def guard_request(run: Run) -> Request | None:
    """What the run has to ask, or None if it has passed just these guards on being claimed."""
    if run.history is NO_HISTORY and run.plan.first_guard_request:
        return run.plan.first_guard_request
    try:
        specs = specs_for(run.job, run.plan.definition.guards)
    except Exception as error:
        raise Fail(f"A guard's name cannot be built from the payload: {error!r}") from None
    passed = run.history.admitted_by
    if passed is not None and {spec["id"] for spec in specs} == set(passed):
        return None
    if run.plan.definition.partitioning.key:
        # It stays in the guard's record, where `jobqueue partitions` looks for it.
        partition = run.plan.definition.partitioning.number(run.job)
        specs = [spec | {"partition": partition} for spec in specs]
    return _request(specs, run.plan.policy, run.history)


def first_guard_request(definition: Definition, policy: Policy) -> Request | None:
    """What every new job of the class asks, unless that depends on its payload."""
    is_keyed = any(guard.name.fields for guard in definition.guards) or definition.partitioning.key
    if is_keyed or not definition.guards:
        return None
    return _request(specs_for(None, definition.guards), policy, NO_HISTORY)


def _request(specs: list[Request], policy: Policy, history: History) -> Request:
    request: Request = {"guards": specs}
    if policy.tries is not None:
        request["tries_left"] = max(1, policy.tries - history.tries)
    if (redrive := next_redrive(policy, history)) is not None:
        request["redrive"] = milliseconds(redrive)
    return request


def declared_guards() -> dict[str, dict[str, Any]]:
    """The app's guards by template, as a holder publishes them.

    Where two classes disagree on a guard's settings, none are published: each job brings its own.
    """
    declared: dict[str, dict[str, Any]] = {}
    for guard in _all_guards():
        declaration = guard.declaration()
        first = declared.setdefault(guard.template, declaration)
        first["has_probe"] |= declaration["has_probe"]
        if first["settings"] != declaration["settings"]:
            first["settings"] = {}
    return declared


def is_service_up(probe: Probe, caller: Caller) -> bool:
    """Calls a breaker's probe function. Any error, and a timeout, mean that the service is down."""
    breaker = next(
        guard
        for guard in _all_guards()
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


def _all_guards() -> list[Guard]:
    return [guard for definition in list(registry.values()) for guard in definition.guards]
