"""A task's run, with its states, hooks and signals. `TaskJob` is the job that a worker sees.

From the outside in, a run is:

1. `perform`, which turns the task's end into the job's.
2. `trace`, which stores that end, queues what follows, and calls the hooks.
3. The app's middleware. So a failed commit is a failure, and a swallowed error a success.
4. `handle`, which calls the task.
"""

import ctypes
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from traceback import format_exception
from typing import Any, ClassVar

from pydantic import ConfigDict

import jobqueue
from jobqueue.contrib.celery import backend, continuing, signals, states
from jobqueue.contrib.celery._state import log_error, requests
from jobqueue.contrib.celery.backend import patiently
from jobqueue.contrib.celery.exceptions import (
    Ignore,
    Reject,
    Retry,
    SoftTimeLimitExceeded,
    TaskRevokedError,
    TimeLimitExceeded,
    WorkerLostError,
)
from jobqueue.contrib.celery.request import Context
from jobqueue.contrib.celery.sending import may_be_dropped
from jobqueue.contrib.celery.serialization import restored
from jobqueue.contrib.celery.utils.time import to_moment

_REPORTED = "_celery_reported"
"""On an error whose state is stored and whose hooks have run."""

_NO_RETRY_MADE = "Retry was raised, but not by this task's own retry(), so none was queued."

_note_runs_as = patiently(backend.note_runs_as)
_read = patiently(backend.read)
_store = patiently(backend.store)
_after_success = patiently(continuing.after_success)
_after_failure = patiently(continuing.after_failure)
_is_revoked = patiently(backend.is_revoked)
_success_of = patiently(backend.success_of)


class ExceptionInfo:
    """The `einfo` of hooks and signals."""

    def __init__(self, error: BaseException) -> None:
        self.exception, self.type, self.tb = error, type(error), error.__traceback__
        self.exc_info = self.type, error, self.tb
        self.traceback = "".join(format_exception(error))

    def __str__(self) -> str:
        return self.traceback


class TaskJob(jobqueue.Job):
    """Each task has a subclass. It is retried only when the task asks for that."""

    model_config = ConfigDict(defer_build=True)

    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    request: dict[str, Any] = {}

    task: ClassVar[Any]
    tries = None
    retry_on = ()
    fail_on = jobqueue.JobTimeout
    thread_safe = False

    def context(self) -> Context:
        request, attempt = Context(restored(self.request) if self.request else ()), self.attempt
        request.args, request.kwargs = restored(self.args), restored(self.kwargs)
        request.task, request.attempt, request.called_directly = self.task.name, attempt, False
        request.running_job = self
        request.retries += attempt.number - 1
        if "id" in self.request and may_be_dropped(self) and self.task.has_backend:
            _note_runs_as(attempt.job_id, request.id)
        return request

    def failed(self, error: BaseException) -> None:
        """Ends what follows the task. It also reports a crash or a time limit, as no run can."""
        request, reason = self.context(), self.attempt.reason
        if reason != "error" and _complete_success(self.task, request):
            return
        is_reported = reason == "error" and _has_reported(self.task, request, error)
        if isinstance(error, jobqueue.JobTimeout) or getattr(error, "type", "") == "JobTimeout":
            error = TimeLimitExceeded(request.timelimit[0] or self.task.time_limit)
        elif reason in ("crash", "outcome_unknown"):
            error = WorkerLostError(str(error))
        with _as_current(self.task, request):
            if is_reported:
                _after_failure(request, error, ExceptionInfo(error).traceback)
            else:
                _fail(self.task, request, error, is_final=True)


@contextmanager
def _as_current(task: Any, request: Context) -> Iterator[None]:
    task.push_request(vars(request))
    try:
        yield
    finally:
        task.pop_request()


def _complete_success(task: Any, request: Context) -> bool:
    """A success that was stored before its run was cut short stands, and its chain goes on."""
    if success := _success_of(request.id, request.attempt.job_id):
        with _as_current(task, request):
            _after_success(request, success["result"])
    return success is not None


def _has_reported(task: Any, request: Context, error: BaseException) -> bool:
    """Whether the run has reported its failure. In another process, only the state can tell."""
    if _REPORTED in vars(error) or not isinstance(error, jobqueue.JobFailed):
        return _REPORTED in vars(error)
    return not _keeps_state(task, request) or _read(request.id)["status"] == states.FAILURE


def perform(job: TaskJob, call_next: Callable[[], Any]) -> None:
    """The outermost middleware of each subclass."""
    request = job.context()
    if request.expires and to_moment(request.expires) < datetime.now(UTC):
        _discard(job.task, request, "expired")
        raise jobqueue.Skip("expired")
    if _is_revoked(request.id, is_plain=not (request.retries or "id" in job.request)):
        _discard(job.task, request, "revoked")
        raise jobqueue.Skip("revoked")
    state, value = trace(job.task, request, call_next)
    if retry := request.next_try:
        _try_again(retry, request)
    elif state == states.RETRY:
        raise jobqueue.Fail(_NO_RETRY_MADE) from value
    elif state == states.REJECTED and value.requeue:
        raise jobqueue.Release(0)
    elif state == states.REJECTED:
        raise value
    elif state == states.FAILURE:
        vars(value)[_REPORTED] = True
        raise value
    elif request.skip:
        raise request.skip


def _try_again(retry: Retry, request: Context) -> None:
    """The job itself is retried, unless the next try has other arguments or options."""
    if request.has_changed and getattr(request.running_job.task, "ordered_by", None):
        raise jobqueue.ConfigError(
            f"{request.task} has ordered_by, and a retry with other arguments or options would "
            "lose its turn. Give retry() only exc, countdown, eta or max_retries."
        )
    if request.has_changed:
        patiently(retry.sig.start)([], request.cause("retry"))
        return
    wait = (to_moment(retry.when) - datetime.now(UTC)).total_seconds()
    raise jobqueue.Retry(after=max(0, wait)) from retry.exc


@jobqueue.on("cancelled")
def _note_cancellation(job: jobqueue.Job) -> None:
    if isinstance(job, TaskJob):
        was_running = jobqueue.current() is job.attempt
        _discard(job.task, job.context(), "terminated" if was_running else "revoked")


def _discard(task: Any, request: Context, why: str) -> None:
    if _complete_success(task, request):
        return
    error = TaskRevokedError(why)
    _store(request.id, states.REVOKED, error)
    request.errbacks = None
    _after_failure(request, error, None)
    signals.task_revoked.send(
        task, request=request, terminated=why == "terminated", expired=why == "expired", signum=None
    )


def trace(
    task: Any, request: Context, call: Callable[[], Any], propagate: bool = False
) -> tuple[str, Any]:
    """Runs a task, in a worker or eagerly. Returns its state, and its result or exception."""
    token = requests.set((*requests.get(), (task, request)))
    # The state stays so if the run ends in one of jobqueue's own ways, such as a wait.
    state, value, args, kwargs = states.IGNORED, None, request.args, request.kwargs
    try:
        if signals.task_prerun.receivers:
            signals.task_prerun.send(task, task_id=request.id, task=task, args=args, kwargs=kwargs)
        try:
            state, value = states.SUCCESS, _run(task, request, call)
        except (jobqueue.Retry, jobqueue.Release):
            raise
        except jobqueue.JobTimeout:
            state = states.FAILURE
            raise
        except Ignore as error:
            state, value = states.IGNORED, error
        except Reject as error:
            state, value = states.REJECTED, error
        except (Exception, SystemExit) as error:
            state, value = states.RETRY if isinstance(error, Retry) else states.FAILURE, error
            if propagate:
                raise
        try:
            _report(task, request, state, value)
        except Exception:
            if request.is_eager:
                raise
            # The outcome stands: a task that has succeeded is not repeated, and a retry is made.
            log_error(f"A hook of {task.name}")
        return state, value
    finally:
        if signals.task_postrun.receivers:
            details = {"task_id": request.id, "task": task, "args": args, "kwargs": kwargs}
            signals.task_postrun.send(task, retval=value, state=state, **details)
        requests.reset(token)


def _run(task: Any, request: Context, call: Callable[[], Any]) -> Any:
    keeps_state = _keeps_state(task, request)
    if keeps_state and task.track_started:
        _store(request.id, states.STARTED, {"hostname": request.hostname})
    try:
        value = call()
    except jobqueue.Skip as skip:
        value, request.skip = None, skip
    if request.decision:
        raise request.decision
    if value is None:
        value = request.returned
    if keeps_state:
        _store(request.id, states.SUCCESS, value)
    if request.callbacks or request.chain:
        _after_success(request, value)
    return value


def handle(job: TaskJob) -> Any:
    """The `handle` of each subclass."""
    request = job.task.request
    if request.running_job is not job:  # A test has called it, and so no middleware has run.
        return perform(job, job.handle)
    return call_task(job.task, request)


def call_task(task: Any, request: Context) -> Any:
    # A middleware may call it again.
    request.is_entered = False
    request.returned = request.decision = request.next_try = None
    try:
        task.before_start(request.id, request.args, request.kwargs)
        if request.attempt and (limit := request.timelimit[1] or task.soft_time_limit):
            request.returned = _within(limit, partial(task, *request.args, **request.kwargs))
        else:
            request.returned = task(*request.args, **request.kwargs)
    except Ignore as ignore:
        request.decision = ignore  # Not raised, since a middleware would roll the work back.
    except Retry as retry:
        request.decision = retry
        raise
    finally:
        if request.queue_replacement:
            patiently(request.queue_replacement)()
    return request.returned


def _report(task: Any, request: Context, state: str, value: Any) -> None:
    call, einfo = (request.id, request.args, request.kwargs), None
    if state == states.SUCCESS:
        task.on_success(value, *call)
        if signals.task_success.receivers:
            signals.task_success.send(task, result=value)
    elif state == states.FAILURE:
        einfo = _fail(task, request, value, is_final=request.is_eager)
    elif state == states.RETRY:
        einfo = ExceptionInfo(value)
        if _keeps_state(task, request):
            _store(request.id, state, value.exc or value, einfo.traceback)
        task.on_retry(value.exc, *call, einfo)
        signals.task_retry.send(task, request=request, reason=value, einfo=einfo)
    if state in states.READY_STATES:
        task.after_return(state, value, *call, einfo)


def _fail(task: Any, request: Context, error: BaseException, *, is_final: bool) -> ExceptionInfo:
    """Unless it `is_final`, what follows the task is left to `TaskJob.failed`."""
    einfo = ExceptionInfo(error)
    if _keeps_state(task, request) or (request.attempt and task.store_errors_even_if_ignored):
        _store(request.id, states.FAILURE, error, einfo.traceback)
    if is_final:
        _after_failure(request, error, einfo.traceback)
    task.on_failure(error, request.id, request.args, request.kwargs, einfo)
    call = {"task_id": request.id, "args": request.args, "kwargs": request.kwargs}
    signals.task_failure.send(task, exception=error, traceback=einfo.tb, einfo=einfo, **call)
    return einfo


def _keeps_state(task: Any, request: Context) -> bool:
    is_ignored = task.ignore_result if request.ignore_result is None else request.ignore_result
    return not is_ignored and task.has_backend and (task.store_eager_result or not request.is_eager)


def _within(seconds: float, call: Callable[[], Any]) -> Any:
    """Raises `SoftTimeLimitExceeded` in the call. Only on the main thread can it end a sleep."""
    thread = threading.get_ident()
    interrupt: Callable[[], Any]
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGUSR1, _raise_soft_limit)
        interrupt = partial(signal.pthread_kill, thread, signal.SIGUSR1)
    else:
        target = ctypes.c_ulong(thread), ctypes.py_object(SoftTimeLimitExceeded)
        interrupt = partial(ctypes.pythonapi.PyThreadState_SetAsyncExc, *target)
    timer = threading.Timer(seconds, interrupt)
    timer.start()
    try:
        return call()
    finally:
        timer.cancel()
        timer.join()


def _raise_soft_limit(*_: object) -> None:
    raise SoftTimeLimitExceeded
