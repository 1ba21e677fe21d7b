"""A job's run, from its stored body to its outcome. `_pipeline` lists its stages in order.

A class's pipeline is put together when its first job arrives, from only the stages that the class
needs. Stages are coroutines, so that sync and async jobs share them. For a sync job none of them
ever suspends, and `drive` runs them on the job's own thread with no event loop.
"""

import math
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from jobqueue import settings
from jobqueue.engine.transitions.holder import Holder
from jobqueue.jobs import decoding, events, middleware
from jobqueue.jobs.attempt import current_attempt
from jobqueue.jobs.definition import Definition
from jobqueue.jobs.job import UnreadableJob
from jobqueue.model import clock
from jobqueue.model.body import CorruptBody, UnreadableBody
from jobqueue.model.log import log
from jobqueue.model.outcomes import Policy, Record
from jobqueue.worker import logs
from jobqueue.worker.execution import gathering, guarding, hooks, stages
from jobqueue.worker.execution.errors import end_with_error
from jobqueue.worker.execution.journals import RunningJournal
from jobqueue.worker.execution.run import HOOK_TIMEOUT, NO_RECORD, Pipeline, Plan, Run, Runner
from jobqueue.worker.execution.waits import errands
from jobqueue.worker.loop.exchange import ExchangeLoop

_SHORTEST_SIDE_TIMEOUT = 5.0
_ADDED_BY_THE_APP: list[list[Any]] = [
    events.listeners["started"],
    events.wrappers,
    middleware.everywhere,
    logs.binders,
]
"""What the app puts into every pipeline. It may change these at any time."""


def _pipeline(definition: Definition, policy: Policy, has_record: bool) -> Pipeline:
    """`has_record` is for a job of which Redis has more than the body, as after a failed try."""
    needed: list[tuple[stages.Stage, object]] = [
        (stages.bind_log_fields, logs.binders),
        (stages.resume, has_record),
        (stages.ask_guards, has_record or definition.guards),
        (stages.keep_defaults, definition.varying_defaults),
        (stages.tell_started_listeners, events.listeners["started"]),
        *((partial(stages.enter_wrapper, wrapper), True) for wrapper in events.wrappers),
        (stages.record_start, has_record or not policy.idempotent),
        (stages.keep_result, has_record or definition.keep_result),
    ]
    chosen = [stage for stage, is_needed in needed if is_needed]
    # With nothing in between and one time limit for both, `handle` does the decoding too.
    if chosen or policy.timeout != _side_timeout(policy):
        chosen.insert(0, stages.decode)
    return stages.chain(chosen, stages.handle)


class Executor:
    def __init__(
        self,
        holder: Holder,
        loop: ExchangeLoop,
        now: Callable[[], float],
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        """`now` reads Redis's clock. `defaults` are the worker's flags, such as `--tries`."""
        self._holder = holder
        self._loop = loop
        self._now = now
        self._defaults = defaults
        self.logs_successes = True
        """A worker clears it while they would not be shown, to spare each job the check."""
        self._plans: dict[bytes, Plan] = {}
        """By the first line of a body."""
        self._planned_with: list[list[Any]] = []
        self._success_listeners = events.listeners["succeeded"]
        holder.keep_history(settings.current().history, settings.current().history_size)
        holder.declare_guards(" ".join(sorted(settings.current().app)), guarding.declared_guards())

    def identify(self, run: Run) -> None:
        """Finds the job's class by the body's first line, and so whether the run is async.

        Call it before `perform`. It runs none of the app's code.
        """
        if self._planned_with != _ADDED_BY_THE_APP:
            self._plans, self._planned_with = {}, [list(each) for each in _ADDED_BY_THE_APP]
        header = run.body[: run.body.find(b"\n")]
        plan = self._plans.get(header) or self._plan_for(header)
        if run.record.max_tries or run.record.timeout:
            plan = _with_own_limits(plan, run.record)
        run.plan = plan
        run.job_name = plan.job_name
        run.is_last = run.number >= plan.last_try
        if run.record is NO_RECORD:
            run.pipeline, run.is_async = plan.without_record, plan.definition.is_async
        elif run.members:
            run.pipeline, run.is_async = partial(gathering.perform, self), plan.definition.is_async
        elif run.is_hook_job:
            perform = errands.perform if run.is_errand else hooks.announce
            run.pipeline = partial(perform, self._holder)
        else:
            run.pipeline, run.is_async = plan.with_record, plan.definition.is_async

    async def perform(self, run: Run, runner: Runner, began: float = 0) -> None:
        """Takes a run as far as it can go. Raises nothing, whatever the app's code does.

        Afterwards `run.decision` says how it ended, unless it has a `guard_request`. In that case
        it is performed again if its guards admit it. A gathered job `began` with its group.
        """
        current_attempt.set(run)
        if run.is_overrun and run.error is not None:
            for each in run.members or [run]:
                if each.is_overrun:
                    await end_with_error(run.error, each, runner)
            return
        began = began or clock.monotonic()
        try:
            await run.pipeline(run, runner)
        except BaseException as error:
            if run.started_at:
                run.seconds = clock.monotonic() - began
            await end_with_error(error, run, runner)
            return
        if run.started_at:
            run.seconds = clock.monotonic() - began
            if self.logs_successes:
                logs.succeeded(run.seconds)
            if self._success_listeners:
                await hooks.fire(run, runner, "succeeded")

    def _plan_for(self, header: bytes) -> Plan:
        try:
            plan = self._plans[header] = self._plan(decoding.definition_for(header))
            return plan
        except (UnreadableBody, CorruptBody):
            pass
        except Exception:
            log.exception("a job's class cannot be used")
        return self._plan(UnreadableJob.__definition__)

    def _plan(self, definition: Definition) -> Plan:
        policy, is_known = definition.policy(self._defaults), definition.is_runnable
        return Plan(
            definition=definition,
            job_name=definition.name if is_known else "?",
            policy=policy,
            last_try=(policy.tries or math.inf) if is_known else 0,
            side_timeout=_side_timeout(policy),
            without_record=_pipeline(definition, policy, has_record=False),
            with_record=_pipeline(definition, policy, has_record=True),
            load=definition.codec.load if is_known else _refuse_to_load,
            layers=middleware.layers_of(definition),
            first_guard_request=guarding.first_guard_request(definition, policy),
            open_journal=partial(RunningJournal, holder=self._holder, loop=self._loop),
            now=self._now,
            is_lease_in_doubt=lambda: clock.time() >= self._loop.start_before,
        )


def drive(steps: Coroutine[Any, Any, None]) -> None:
    """Runs a coroutine that never suspends."""
    for _ in steps.__await__():
        raise RuntimeError("a sync job's stages tried to suspend")


def _with_own_limits(plan: Plan, record: Record) -> Plan:
    """For a job that was dispatched with `tries` or `timeout`."""
    tries, timeout = record.max_tries or plan.policy.tries, record.timeout or plan.policy.timeout
    policy = replace(plan.policy, tries=tries, timeout=timeout)
    last_try = record.max_tries or plan.last_try
    return replace(plan, policy=policy, last_try=last_try, side_timeout=_side_timeout(policy))


def _side_timeout(policy: Policy) -> float:
    return max(_SHORTEST_SIDE_TIMEOUT, min(policy.timeout or HOOK_TIMEOUT, HOOK_TIMEOUT))


def _refuse_to_load(_payload: bytes) -> Any:
    raise UnreadableBody("this worker does not have its class")
