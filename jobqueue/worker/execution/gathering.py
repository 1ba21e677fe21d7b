"""A group's pipeline. Its jobs pass the usual stages one by one, before and after their one call.

1. Each is decoded. One that is cancelled, has expired or cannot be read ends there.
2. They ask their guards as one start. The group is performed again once it is admitted.
3. `handle_many` is called, within the integrations and the middleware, which get the first job
   with only the context that all of them share. Middleware gets only the fields that they share.
4. Each job ends with its own result or exception, or with the one that the call has raised.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol, cast

from jobqueue.gathering.option import Gather, as_result, outcomes_in
from jobqueue.jobs import events, middleware
from jobqueue.jobs.attempt import current_attempt
from jobqueue.jobs.definition import Definition
from jobqueue.model import clock
from jobqueue.model.outcomes import Separated
from jobqueue.model.signals import Skip
from jobqueue.worker import logs
from jobqueue.worker.execution import guarding, stages
from jobqueue.worker.execution.groups import Group
from jobqueue.worker.execution.returned import refuse_undone_work
from jobqueue.worker.execution.run import Pipeline, Run, Runner


class Performer(Protocol):
    def identify(self, run: Run) -> None: ...
    async def perform(self, run: Run, runner: Runner, began: float = 0) -> None: ...


_Each = Callable[[list[Run], Pipeline], Awaitable[list[Run]]]
"""Takes each run through a pipeline, and returns those that have not ended."""


async def perform(executor: Performer, run: Run, runner: Runner) -> None:
    group, began = cast(Group, run), clock.monotonic()

    async def each(members: list[Run], pipeline: Pipeline) -> list[Run]:
        for member in members:
            member.pipeline = pipeline
            await executor.perform(member, runner, began)
        return [member for member in members if member.decision is None]

    for member in group.members:
        executor.identify(member)
    definition = group.plan.definition
    first_stages = [stages.decode, *_logging(), stages.resume] if definition.gather else []
    keep_if_alike = partial(_keep_if_alike, definition.gather, [], len(group.members))
    members = await each(list(group.members), stages.chain(first_stages, keep_if_alike))
    members = await _ask_guards(members, each)
    if start := _start(definition, members):
        members = await each(members, stages.chain([*_logging(), *start], _go_on))
    if group.plan.is_lease_in_doubt():
        members = await each(members, stages.chain([*_logging(), stages.record_start], _go_on))
    if members and not group.reporter:
        outcomes = dict(zip(members, await _call(group, members, runner), strict=True))
        group.seconds = clock.monotonic() - began
        last_stages = [*_logging(), stages.keep_result]
        await each(members, stages.chain(last_stages, partial(_deliver, outcomes)))


async def _go_on(run: Run, runner: Runner) -> None:
    """The last stage of a pipeline that only leads up to the call."""


def _logging() -> list[stages.Stage]:
    return [stages.bind_log_fields] if logs.binders else []


def _start(definition: Definition, members: list[Run]) -> list[stages.Stage]:
    """Those that come just before the call, as far as any job needs them."""
    needed: list[tuple[stages.Stage, object]] = [
        (stages.keep_defaults, definition.varying_defaults),
        (stages.tell_started_listeners, events.listeners["started"]),
        (stages.record_start, any(member.record.start_by for member in members)),
    ]
    return [stage for stage, is_needed in needed if is_needed]


async def _keep_if_alike(
    gather: Gather | None, keys: list[str], count: int, run: Run, runner: Runner
) -> None:
    """Redis forms a group by what was true at dispatch. Since then the class may have changed, or
    the payload. `keys` has those of the jobs that are kept.
    """
    if gather and len(keys) < gather.size and (count == 1 or not run.is_last):
        key = gather.key(run.job)
        if not keys or key == keys[0]:
            keys.append(key)
            return
    run.decision = Separated()


async def _ask_guards(members: list[Run], each: _Each) -> list[Run]:
    """Returns those that may start now: all or none."""
    request = None
    # One asks for all. If any job's cost has changed while it waited, that one does.
    for asker in sorted(members, key=guarding.has_paid):
        if await each([asker], partial(stages.ask_guards, _go_on)):
            request = asker.guard_request
            break
        members = [run for run in members if run is not asker]
    if request is None:
        return members

    async def ask_alike(run: Run, runner: Runner) -> None:
        costs = {"costs": guarding.costs_of(run)} if "costs" in request else {}
        run.guard_request = request | costs | {"lead": run.record.lead}

    await each(members, ask_alike)
    return []


async def _call(group: Group, members: list[Run], runner: Runner) -> list[Any]:
    group.begin_call(members)
    current_attempt.set(group)
    wrappers = [partial(stages.enter_wrapper, wrapper) for wrapper in events.wrappers]
    try:
        returned = await stages.chain([*_logging(), *wrappers], _handle_many)(group, runner)
    except BaseException as error:
        group.raised = error
        return [error] * len(members)
    finally:
        group.secrets = None  # Steps may have brought more since a log line has needed them.
    return list(outcomes_in(returned, len(members)))


async def _handle_many(run: Run, runner: Runner) -> Any:
    plan, group = run.plan, cast(Group, run)
    call: middleware.Call = partial(run.job.handle_many, [member.job for member in group.in_call])
    if plan.layers:
        call = middleware.around(group.common_job(), plan.layers, runner.on_loop, call)
    # A dispatch may have given a job its own, and none may get less than that.
    timeouts = (member.plan.policy.timeout for member in group.in_call)
    timeout = max(timeouts, key=lambda seconds: seconds or float("inf"))
    if run.is_async:
        return await runner.acall(call, timeout)
    return runner.call(call, timeout)


async def _deliver(outcomes: dict[Run, Any], run: Run, runner: Runner) -> Any:
    try:
        result = as_result(outcomes[run])
    except (Skip, ExceptionGroup) as error:
        run.decision = stages.skip_or_raise(error, run)
        return None
    refuse_undone_work(result, run)
    return result
