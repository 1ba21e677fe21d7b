"""The end of a run that has raised: the job waits, is retried, fails or is cancelled."""

from dataclasses import replace
from functools import partial
from typing import cast

from jobqueue.engine.transitions.holder import LeaseLost
from jobqueue.model.backoff import exponential
from jobqueue.model.error_rules import ErrorRules
from jobqueue.model.errors import HandedBack, JobCancelled, JobTimeout
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.log import log
from jobqueue.model.outcomes import Cancelled, Errored, Released, decide
from jobqueue.model.signals import Fail, Throttled, unbundled
from jobqueue.worker import logs
from jobqueue.worker.execution import guarding, hooks, unreadable
from jobqueue.worker.execution.run import Run, Runner, apps_frames, describe_by_type

_DEBUGGER_REMEDY = (
    "The debugger has quit, as it does at once without a terminal. For breakpoint() to have one, "
    "run `jobqueue work --concurrency 1` in a terminal."
)
_SIGNAL_REMEDY = (
    "A job has that thread only if it is sync and its worker has `--concurrency 1`. To limit its "
    "time, set the option `timeout` instead."
)


async def end_with_error(error: BaseException, run: Run, runner: Runner) -> None:
    """Sets `run.decision`, and tells the log and the listeners."""
    if run.reporter:
        return
    if run.job is None and issubclass(type(error), Exception):
        if not run.record.cancelling:
            run.decision = unreadable.decide(run, runner)
            return
        error = JobCancelled()
    run.error = error = unbundled(_as_raised(error))
    if run.is_cancelled or type(error) is JobCancelled:
        run.decision = Cancelled(still_running=run.is_overrun)
        log.info("cancelled")
        await hooks.fire(run, runner, "cancelled")
    elif run.parked and _is_only(HandedBack, error):
        run.decision = run.parked
        if logs.shows_info():
            log.info("waiting")
    elif _is_only(HandedBack, error):
        run.decision = Released(0, keeps_place=True)
        log.info("put back at its checkpoint")
    elif type(error) is LeaseLost:
        run.decision = Released(0)
    else:
        await _end_failed_try(error, run, runner)


async def _end_failed_try(error: BaseException, run: Run, runner: Runner) -> None:
    info, decision = _decide(error, run, runner)
    if run.is_overrun and isinstance(decision, Errored):
        decision = replace(decision, still_running=True)
    if run.group and isinstance(decision, Errored):
        decision = run.group.revise(run, decision)
    if run._journal and isinstance(decision, Errored):
        decision = run._journal.blame_children(error, decision)
    if issubclass(type(error), Throttled):
        decision = guarding.throttle(run, cast(Throttled, error), decision)
    run.decision = decision
    if isinstance(decision, Released):
        log.info("released", wait=round(decision.wait, 3))
    elif decision.reason:
        log.warning("try failed", error=str(info), exception=info.traceback)
    else:
        log.warning("retrying", error=str(info), wait=round(decision.wait, 3))
        await hooks.fire(run, runner, "retrying", error)


def _decide(error: BaseException, run: Run, runner: Runner) -> tuple[ErrorInfo, Released | Errored]:
    """The exception's own methods and the job's rules are the app's code, and may break."""
    policy, timeout = run.plan.policy, run.plan.side_timeout
    try:
        info = _with_remedy(runner.call(partial(run.describe, error), timeout))
    except BaseException:
        info = describe_by_type(error)
    now = run.plan.now()
    try:
        return info, runner.call(partial(decide, error, info, policy, run.record, now), timeout)
    except BaseException as raised:
        trouble = run.describe(raised).traceback
    log.error("retry_on, fail_on or backoff raised; using the defaults", exception=trouble)
    policy = replace(policy, rules=ErrorRules(), backoff=exponential())
    kinds = [kind for kind in (JobTimeout, Fail) if issubclass(type(error), kind)]
    harmless = kinds[0]() if kinds else Exception()
    return info, decide(harmless, info, policy, run.record, now)


def _with_remedy(info: ErrorInfo) -> ErrorInfo:
    """For what works in a script, and fails in a worker with an error that does not say why."""
    if info.type in ("BdbQuit", "SystemExit") and '/bdb.py"' in info.traceback:
        return replace(info, message=_DEBUGGER_REMEDY)
    if "only works in main thread" in info.message:
        return replace(info, message=f"{info.message}. {_SIGNAL_REMEDY}")
    return info


def _as_raised(error: BaseException) -> BaseException:
    """Python turns a `StopIteration` that leaves a coroutine, such as a stage, into this."""
    is_converted = type(error) is RuntimeError and apps_frames(error) is None
    return error.__cause__ or error if is_converted else error


def _is_only(kind: type[BaseException], error: BaseException) -> bool:
    """Whether it is of this kind, or is a task group's bundle of nothing else."""
    if type(error) is BaseExceptionGroup:
        return all(_is_only(kind, each) for each in error.exceptions)
    return issubclass(type(error), kind)
