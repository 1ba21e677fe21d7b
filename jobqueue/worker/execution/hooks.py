"""Calls the app's listeners and failure hooks. One that raises or hangs is logged, and no more."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any, cast

from jobqueue.engine.queries.note_queries import read_traceback
from jobqueue.engine.transitions.holder import Holder
from jobqueue.jobs import events
from jobqueue.jobs.attempt import Attempt, current_attempt
from jobqueue.jobs.job import UnreadableJob
from jobqueue.model.errors import JobFailed, JobTimeout
from jobqueue.model.failure import Reason
from jobqueue.model.log import log
from jobqueue.model.outcomes import Released
from jobqueue.worker import logs
from jobqueue.worker.execution import unreadable
from jobqueue.worker.execution.journals import PastJournal
from jobqueue.worker.execution.run import HOOK_TIMEOUT, Run, Runner, set_attempt

_CRASHES_TO_SKIP_OWN_HOOK = 3
"""If `failed()` keeps killing its process, the listeners still get their turn."""


async def fire(run: Run, runner: Runner, event: str, *arguments: object) -> None:
    if run.job is None:
        return  # It could not be decoded.
    for listener in events.listeners[event]:
        try:
            run.stop_if_timed_out()
            call = events.prepared(listener, run.job, *arguments)
            if run.is_async:
                await runner.acall(call, run.plan.side_timeout)
            else:
                runner.call(call, run.plan.side_timeout)
        except BaseException as raised:
            _log_error(event, raised, run)


async def announce(holder: Holder, run: Run, runner: Runner) -> None:
    """A hook job's whole pipeline: calls the hooks for another job, which has failed for good."""
    _decode_for_hooks(run, runner)
    if run.decision is not None:
        return
    failure: Any = run.record.notice
    id, number = failure["id"].encode(), max(1, failure["attempts"])
    attempt = Attempt(id, run.job_name, run.queue, number, True, run.carried)
    attempt.reason = Reason(failure["reason"])
    attempt._journal = run._journal = PastJournal(id, run, holder)
    run._journal.received = failure["received"]
    set_attempt(run.job, attempt)
    current_attempt.set(attempt)
    logs.bind_job_fields()
    log.error("failed", reason=attempt.reason, error="{type}: {message}".format(**failure["error"]))
    for hook in _failure_hooks(run):
        try:
            call = partial(hook, announced_error(run, holder))
            with ExitStack() as stack:
                for wrapper in events.wrappers:
                    stack.enter_context(cast(AbstractContextManager[Any], wrapper(run.job)))
                runner.call(call, HOOK_TIMEOUT)
        except BaseException as raised:
            _log_error("failed", raised, run)


def announced_error(run: Run, holder: Holder) -> BaseException:
    """What a hook job's hooks get: the exception itself, if it was raised in this process."""
    if run.error is None:
        failure: Any = run.record.notice
        error, reason = failure["error"], Reason(failure["reason"])
        if reason is Reason.TIMEOUT:
            run.error = JobTimeout(error["message"])
        else:
            journal = cast(PastJournal, run.journal())
            traceback = journal.read(partial(read_traceback, holder.store, failure["id"]))
            run.error = JobFailed(error["type"], error["message"], traceback, reason)
    return run.error


def has_failure_hooks(run: Run) -> bool:
    return run.job is None or bool(_failure_hooks(run))


def _decode_for_hooks(run: Run, runner: Runner) -> None:
    """Unless another worker may yet read the payload, the listeners must hear of it without."""
    try:
        runner.call(run.decode, run.plan.side_timeout)
    except BaseException as error:
        is_unreadable = issubclass(type(error), Exception)
        if is_unreadable and isinstance(decision := unreadable.decide(run, runner), Released):
            run.decision = decision
            return
        run.job = UnreadableJob(name=run.job_name, payload=run.body.split(b"\n", 2)[-1])


def _failure_hooks(run: Run) -> list[Callable[[BaseException], Any]]:
    listeners = [partial(listener, run.job) for listener in events.listeners["failed"]]
    if run.job.__definition__.has_failure_hook and run.record.crashes < _CRASHES_TO_SKIP_OWN_HOOK:
        return [run.job.failed, *listeners]
    return [*listeners]


def _log_error(event: str, error: BaseException, run: Run) -> None:
    info = run.describe(error)
    log.error(f"a {event} hook raised", error=str(info), exception=info.traceback)
