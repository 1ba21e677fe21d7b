"""The stages of a run, in their order. `_pipeline` in executor.py says who needs which.

Each is given `rest`, the stages after it, and returns what `handle` has returned. To end the run
early, a stage raises, or returns without calling `rest`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Any, cast

from pydantic import ValidationError
from pydantic_core import to_json

from jobqueue import settings
from jobqueue.engine.transitions.holder import LeaseLost
from jobqueue.engine.transitions.messages import Note
from jobqueue.jobs import events
from jobqueue.model.errors import JobCancelled, JobTimeout, PayloadError, Suspended
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.masking import may_have_secret_names
from jobqueue.model.outcomes import Expired, Skipped, out_of_time
from jobqueue.model.signals import Fail, Skip, unbundled
from jobqueue.worker import logs
from jobqueue.worker.execution import guarding, hooks
from jobqueue.worker.execution.journals import RunningJournal
from jobqueue.worker.execution.returned import refuse_undone_work
from jobqueue.worker.execution.run import Pipeline, Run, Runner, timeout_error

Stage = Callable[[Pipeline, Run, Runner], Awaitable[Any]]

_DEFAULTS_STEP = "(defaults)"
_SKIPPED_RESULT = b'\n{"value":null}'
"""It names no class, so it is read as plain JSON, whatever `handle` is declared to return."""


def chain(stages: Sequence[Stage], last: Pipeline) -> Pipeline:
    for stage in reversed(stages):
        last = partial(stage, last)
    return last


async def decode(rest: Pipeline, run: Run, runner: Runner) -> Any:
    """Validators are the app's code, so this has a time limit."""
    if run.job is None:  # A job that its guards have admitted has been here before.
        runner.call(run.decode, run.plan.side_timeout)
    return await rest(run, runner)


async def bind_log_fields(rest: Pipeline, run: Run, runner: Runner) -> Any:
    logs.bind_job_fields()
    return await rest(run, runner)


async def resume(rest: Pipeline, run: Run, runner: Runner) -> Any:
    """Acts on the job's record, which may say that it is over before it starts."""
    record, policy, now = run.record, run.plan.policy, run.plan.now()
    if record.cancelling:
        raise JobCancelled
    if record.timed_out:
        raise timeout_error(policy.timeout, ", and its process was killed")
    if record.start_by and now > record.start_by:
        run.decision = Expired()
        return None
    if record.has_run and record.retry_until and now > record.retry_until:
        info = ErrorInfo("Expired", "Its next try came later than retry_for allows.")
        run.decision = out_of_time(info, policy, record)
        return None
    if record.has_journal and run.is_async and not record.notes:
        await asyncio.to_thread(_journal(run).load)
    elif record.has_journal:
        _journal(run).load(record.notes)
    return await rest(run, runner)


async def ask_guards(rest: Pipeline, run: Run, runner: Runner) -> Any:
    """The question goes with the next exchange, and the slot is free meanwhile."""
    if (run.plan.definition.guards or run.record.admitted_by) and not run.is_admitted:
        run.guard_request = guarding.guard_request(run)
        if run.guard_request is not None:
            return None
    return await rest(run, runner)


async def keep_defaults(rest: Pipeline, run: Run, runner: Runner) -> Any:
    """A default that this worker has had to make, as for a job sent by name, holds on every try."""
    definition, job = run.plan.definition, run.job
    if made_here := definition.varying_defaults - job.model_fields_set:

        def dump() -> str:
            return definition.codec.dump(job, settings.current().max_payload)[0].decode()

        if run.is_async:
            stored = await run.astep(_DEFAULTS_STEP, dump)
        else:
            stored = run.step(_DEFAULTS_STEP, dump)
        with suppress(ValidationError):  # The class has changed since, and that fits it no more.
            first = definition.codec.load(stored.encode())
            vars(job).update({name: vars(first)[name] for name in made_here})
    return await rest(run, runner)


async def tell_started_listeners(rest: Pipeline, run: Run, runner: Runner) -> Any:
    await hooks.fire(run, runner, "started")
    return await rest(run, runner)


async def enter_wrapper(wrapper: events.Wrapper, rest: Pipeline, run: Run, runner: Runner) -> Any:
    """An integration's context manager, such as Django's care of its connections."""
    manager: Any = wrapper(run.job)
    if run.is_async and isinstance(manager, AbstractAsyncContextManager):
        async with manager:
            result = await rest(run, runner)
    else:
        with manager:
            result = await rest(run, runner)
    run.stop_if_timed_out()
    return result


async def record_start(rest: Pipeline, run: Run, runner: Runner) -> Any:
    """After a crash, Redis must know whether the job has started: if it may not be repeated, or
    if it is to expire unless it has. Redis is also asked if its last word is old, as after a
    freeze, since the job may have been taken from this worker meanwhile.
    """
    run.stop_if_timed_out()
    is_idempotent = run.plan.policy.idempotent
    must_tell = bool(run.record.start_by) or not is_idempotent
    while must_tell or run.plan.is_lease_in_doubt():
        note, must_tell = Note(run.id, "started" if is_idempotent else "unrepeatable"), False
        try:
            if run.is_async:
                await _journal(run).astore(note)
            else:
                _journal(run).store(note)
        except LeaseLost:
            if not run.record.start_by:
                raise
            run.decision = Expired()  # Redis also refuses a start that comes too late.
            return None
    return await rest(run, runner)


async def keep_result(rest: Pipeline, run: Run, runner: Runner) -> Any:
    """For `keep_result`, or for the job's parent or workflow. It goes to Redis with the outcome."""
    result, definition = await rest(run, runner), run.plan.definition
    if definition.keep_result or run.record.passes_result:
        kept = _SKIPPED_RESULT if run.decision else _dump_result(run, result)
        run.keep_note(Note(run.id, "result", kept, keep=definition.keep_result or 0))
    return result


async def handle(run: Run, runner: Runner) -> Any:
    """The last stage: the job's `handle` within its middleware, under the job's timeout."""
    if run.reporter:
        raise JobTimeout  # It got stuck in an earlier stage, and its timeout is recorded.
    plan = run.plan
    call = partial(run.handle, runner.on_loop) if plan.layers else run.handle
    try:
        if run.is_async:
            result = await runner.acall(call, plan.policy.timeout)
        else:
            result = runner.call(call, plan.policy.timeout)
    except (Skip, ExceptionGroup) as error:
        if run.job is None:
            raise  # From a validator.
        run.decision = skip_or_raise(error, run)
        return None
    if run._journal and run.parked:
        raise Suspended  # The job has caught the first one.
    if result is not None:
        refuse_undone_work(result, run)
    return result


def skip_or_raise(error: Exception, run: Run) -> Skipped:
    """A task group's bundle counts if it has nothing but `Skip`."""
    if not issubclass(type(skip := unbundled(error)), Skip):
        raise error
    return Skipped(run.describe(skip).message)


def _journal(run: Run) -> RunningJournal:
    return cast(RunningJournal, run.journal())


def _dump_result(run: Run, result: object) -> bytes:
    definition = run.plan.definition
    try:
        limit = settings.current().max_payload
        data, secrets = definition.result_codec.dump_with_secrets(result, limit)
    except PayloadError as error:
        raise Fail(str(error)) from None
    # The screens mask these paths. By then they could not tell what is a secret of the payload.
    if may_have_secret_names(run.body) and run.masker()(text := data.decode()) != text:
        secrets = [["value"]]
    return b"%s\t%s\n%s" % (definition.name.encode(), to_json(secrets), data)
