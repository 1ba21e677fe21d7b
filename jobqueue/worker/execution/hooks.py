"""Calls the app's listeners and failure hooks. One that raises or hangs is logged, and no more."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from typing import Any, cast

from jobqueue.engine.transitions.holder import Holder
from jobqueue.jobs import events
from jobqueue.jobs.attempt import Attempt, current_attempt
from jobqueue.jobs.decoding import UnreadableJob
from jobqueue.jobs.job import Job
from jobqueue.model.errors import JobFailed, JobTimeout
from jobqueue.model.failure import Reason
from jobqueue.model.log import log
from jobqueue.worker.execution.journals import PastJournal
from jobqueue.worker.execution.run import HOOK_TIMEOUT, Run, Runner, set_attempt

_CRASHES_TO_SKIP_OWN_HOOK = 3
"""If `failed()` keeps killing its process, the listeners still get their turn."""


async def fire(run: Run, runner: Runner, event: str, *arguments: object) -> None:
    if run.job is None:
        return  # It could not be decoded.
    for listener in events.listeners[event]:
        try:
            await run.call(runner, events.prepared(listener, run.job, *arguments), run.side_timeout)
        except BaseException as raised:
            _log_error(event, raised, run)


async def announce(run: Run, runner: Runner, holder: Holder) -> None:
    """The work of a hook job: calls the hooks for another job, which has failed for good."""
    failure: Any = run.history.announces
    id, number = failure["id"].encode(), max(1, failure["attempts"])
    attempt = Attempt(id, run.job_name, run.queue, number, True, run.carried)
    attempt.reason = Reason(failure["reason"])
    attempt._journal = run._journal = PastJournal(id, run, holder)
    set_attempt(run.job, attempt)
    current_attempt.set(attempt)
    log.error("failed", reason=attempt.reason, error="{type}: {message}".format(**failure["error"]))
    for hook in _failure_hooks(run):
        try:
            call = partial(hook, announced_error(run, holder))
            async with AsyncExitStack() as stack:
                await enter_wrappers(stack, run.job)
                runner.call(call, HOOK_TIMEOUT)
        except BaseException as raised:
            _log_error("failed", raised, run)


def announced_error(run: Run, holder: Holder) -> BaseException:
    """What a hook job's hooks get: the exception itself, if it was raised in this process."""
    if run.error is None:
        failure: Any = run.history.announces
        error, reason = failure["error"], Reason(failure["reason"])
        if reason is Reason.TIMEOUT:
            run.error = JobTimeout(error["message"])
        else:
            journal = cast(PastJournal, run.journal())
            traceback = journal.read(partial(holder.traceback, failure["id"]))
            run.error = JobFailed(error["type"], error["message"], traceback, reason)
    return run.error


def has_failure_hooks(run: Run) -> bool:
    return run.job is None or bool(_failure_hooks(run))


def use_stand_in(run: Run) -> None:
    """For a hook job whose payload cannot be decoded. The listeners must still hear of it."""
    run.job = UnreadableJob(name=run.job_name, payload=run.body.split(b"\n", 2)[-1])


async def enter_wrappers(stack: AsyncExitStack, job: Job) -> None:
    for wrapper in events.wrappers:
        if isinstance(manager := wrapper(job), AbstractAsyncContextManager):
            await stack.enter_async_context(manager)
        else:
            stack.enter_context(manager)


def _failure_hooks(run: Run) -> list[Callable[[BaseException], Any]]:
    listeners = [partial(listener, run.job) for listener in events.listeners["failed"]]
    if run.job.__definition__.has_failure_hook and run.history.crashes < _CRASHES_TO_SKIP_OWN_HOOK:
        return [run.job.failed, *listeners]
    return [*listeners]


def _log_error(event: str, error: BaseException, run: Run) -> None:
    info = run.describe(error)
    log.error(f"a {event} hook raised", error=str(info), exception=info.traceback)
