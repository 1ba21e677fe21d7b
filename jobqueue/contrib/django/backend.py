"""A backend for `django.tasks`, which came with Django 6.

Each Django task is wrapped in a `jobqueue.task`. So a worker finds it in the registry of jobs, and
it has the retries, timeouts and records of any other job.
"""

import builtins
import json
import os
import re
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from inspect import iscoroutinefunction, signature
from types import ModuleType
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.tasks import (
    DEFAULT_TASK_BACKEND_ALIAS,
    Task,
    TaskContext,
    TaskResult,
    TaskResultStatus,
    task_backends,
)
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from pydantic import BaseModel

from jobqueue import settings
from jobqueue.dispatch import producer
from jobqueue.dispatch.results import class_of_result, load_result
from jobqueue.engine.queries import job_queries
from jobqueue.jobs.attempt import current
from jobqueue.jobs.decoding import decode
from jobqueue.jobs.job import Job
from jobqueue.jobs.task import task as job_task
from jobqueue.model.errors import ConfigError, JobFailed, NotFound, PayloadError, Unavailable
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.masking import is_secret_name
from jobqueue.model.names import to_id, to_queue
from jobqueue.model.records import JobRecord, State
from jobqueue.model.signals import Fail

_OPTIONS = (
    *("tries", "backoff", "timeout", "retry_on", "fail_on", "retry_for"),
    *("idempotent", "guards", "redrive", "keep_result", "expires", "history"),
)
_UNKNOWN_WORKER = "unknown"
_BY_POSITION = " (by position)"

_adapters: dict[str, "_Adapter"] = {}
"""By the name of their job."""


class TaskBackend(BaseTaskBackend):
    """OPTIONS are job options, and apply to each of this backend's tasks."""

    supports_defer = True
    supports_async_task = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        given = {key.strip().lower(): value for key, value in self.options.items()}
        for key in given:
            if key not in _OPTIONS:
                raise ImproperlyConfigured(
                    f"TASKS[{alias!r}] has no option {key!r}. Use {', '.join(_OPTIONS)}."
                )
        self.job_options: Any = {"keep_result": "1h"} | given
        self.supports_get_result = self.job_options["keep_result"] is not None

    def validate_task(self, task: Any) -> None:
        super().validate_task(task)
        try:
            to_queue(task.queue_name)
            self._adapter(task)
        except ConfigError as error:
            raise InvalidTask(str(error)) from None

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        call = _Call(
            args=_naming_secrets(task, _as_json(args)),
            kwargs=_as_json(kwargs),
            queue_name=task.queue_name,
            run_after=task.run_after and _in_utc(task.run_after),
            enqueued_at=timezone.now(),
            priority=int(task.priority),
        )
        adapter = self._adapter(task)
        job = adapter.runner.job(**call.model_dump())
        ref = job.dispatch(at=call.run_after, queue=call.queue_name, priority=call.priority)
        result = adapter.result(call, ref.id, TaskResultStatus.READY)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        if not self.supports_get_result:
            raise NotImplementedError(f"TASKS[{self.alias!r}] keeps no results. Set keep_result.")
        try:
            return _read_result(to_id(result_id))
        except NotFound as error:
            raise TaskResultDoesNotExist(str(error)) from None

    def _adapter(self, task: Any) -> "_Adapter":
        name = task.module_path
        if self.alias != DEFAULT_TASK_BACKEND_ALIAS:
            name += f"@{self.alias}"
        known = _adapters.get(name)
        if not (known and known.task.func is task.func and known.options == self.job_options):
            known = _adapters[name] = _Adapter(name, task, self)
        return known


def adopt_tasks(modules: Iterable[ModuleType]) -> None:
    """Any task may be sent here by `using(backend=...)`, whichever backend it was defined for."""
    tasks = [item for module in modules for item in vars(module).values() if type(item) is Task]
    for backend in task_backends.all():
        if isinstance(backend, TaskBackend):
            for task in tasks:
                backend._adapter(task)


class _Call(BaseModel):
    """A task's payload."""

    args: list[object]
    kwargs: dict[str, object]
    queue_name: str
    run_after: datetime | None
    enqueued_at: datetime
    priority: int = 0


class _Success(BaseModel):
    """What is kept of a task. It repeats the payload, which Redis drops when a job succeeds."""

    payload: str
    started_at: datetime
    finished_at: datetime
    worker_ids: list[str]
    value: Any


class _Adapter:
    """One Django task on one backend: runs it as a job, and speaks of it in Django's terms."""

    def __init__(self, name: str, task: Any, backend: TaskBackend) -> None:
        self.task = task
        self.options = backend.job_options
        self._alias, self._sender = backend.alias, type(backend)
        self.runner = job_task(self._function(), job_name=name, failed=self._failed, **self.options)

    def result(self, call: _Call, id: str, status: Any, value: Any = None, **known: Any) -> Any:
        result = TaskResult(
            task=replace(
                self.task,
                backend=self._alias,
                priority=call.priority,
                queue_name=call.queue_name,
                run_after=call.run_after,
            ),
            id=id,
            status=status,
            enqueued_at=call.enqueued_at,
            started_at=known.get("started_at"),
            last_attempted_at=known.get("last_attempted_at", known.get("started_at")),
            finished_at=known.get("finished_at"),
            args=list(map(_unnamed, call.args)),
            kwargs=call.kwargs,
            backend=self._alias,
            errors=known.get("errors", []),
            worker_ids=known.get("worker_ids", []),
        )
        object.__setattr__(result, "_return_value", value)
        return result

    def succeeded(self, id: str, success: _Success) -> Any:
        call = _Call.model_validate_json(success.payload)
        return self.result(call, id, TaskResultStatus.SUCCESSFUL, **dict(success))

    def _function(self) -> Callable[..., Any]:
        def run(**fields: Any) -> _Success:
            call = _Call(**fields)
            running = self._running(call)
            task_started.send_robust(self._sender, task_result=running)
            success = self._success(call, running, self._call(running))
            task_finished.send_robust(self._sender, task_result=self.succeeded(running.id, success))
            return success

        async def arun(**fields: Any) -> _Success:
            call = _Call(**fields)
            running = self._running(call)
            await task_started.asend_robust(self._sender, task_result=running)
            success = self._success(call, running, await self._call(running))
            finished = self.succeeded(running.id, success)
            await task_finished.asend_robust(self._sender, task_result=finished)
            return success

        function: Any = arun if iscoroutinefunction(self.task.func) else run
        for name in ("__module__", "__name__", "__qualname__"):
            setattr(function, name, getattr(self.task.func, name))
        function.__signature__ = signature(_Call).replace(return_annotation=_Success)
        return function  # type: ignore[no-any-return]

    def _running(self, call: _Call) -> Any:
        # Django counts attempts by the workers listed, and only the present one is known.
        attempt = current()
        workers = [_UNKNOWN_WORKER] * (attempt.number - 1)
        return self.result(
            call,
            attempt.job_id,
            TaskResultStatus.RUNNING,
            started_at=timezone.now(),
            worker_ids=[*workers, f"{socket.gethostname()}:{os.getpid()}"],
        )

    def _call(self, running: Any) -> Any:
        context = [TaskContext(task_result=running)] if self.task.takes_context else []
        return self.task.func(*context, *running.args, **running.kwargs)

    def _success(self, call: _Call, running: Any, value: object) -> _Success:
        """Checked here, so that `task_finished` never tells of a success that cannot be kept."""
        try:
            success = _Success(
                payload=call.model_dump_json(),
                started_at=running.started_at,
                finished_at=timezone.now(),
                worker_ids=running.worker_ids,
                value=_as_json(value),
            )
            if self.options["keep_result"]:
                codec = self.runner.job_class.__definition__.result_codec
                codec.dump(success, settings.current().max_payload)
        except (TypeError, ValueError) as error:
            # Another try would repeat the task's effects, and then fail in the same way.
            raise Fail(f"The task's result cannot be kept: {error}") from None
        return success

    def _failed(self, job: Job, error: BaseException) -> None:
        if isinstance(error, JobFailed):
            info = ErrorInfo(error.type, error.message, error.traceback)
        else:
            info = ErrorInfo.capture(error)
        record = None
        with suppress(Unavailable):
            record = job_queries.read_job(producer.default().store, job.attempt.job_id, detail=True)
        result = self.result(
            _Call(**job.model_dump()),
            job.attempt.job_id,
            TaskResultStatus.FAILED,
            finished_at=timezone.now(),
            errors=[_task_error(info)],
            worker_ids=[_UNKNOWN_WORKER] * job.attempt.number,
            **_starts(record),
        )
        # Django's own receiver logs the exception that is being handled, and mails it to ADMINS.
        try:
            raise error
        except BaseException:
            task_finished.send_robust(self._sender, task_result=result)


def _read_result(id: str) -> Any:
    # A result is stored before its job is dropped, so in this order one of the two is found.
    store = producer.default().store
    record = job_queries.read_job(store, id, detail=True)
    if record and (body := job_queries.read_body(store, id)):
        return _unfinished(record, body)
    if (kept := job_queries.read_result(store, id)) is None:
        raise NotFound(f"There is no task {id}: it is not queued yet, or its result has expired.")
    return _adapter_named(class_of_result(kept)).succeeded(id, load_result(kept))


def _unfinished(record: JobRecord, body: bytes) -> Any:
    status, workers = TaskResultStatus.READY, [_UNKNOWN_WORKER] * record.attempts
    if record.state is State.RUNNING:
        status, workers = TaskResultStatus.RUNNING, [*workers, str(record.worker)]
    # One that will be redriven is not finished.
    elif record.state is State.FAILED and record.due_at is None:
        status = TaskResultStatus.FAILED
    adapter = _adapter_named(record.job)
    if record.unreadable:
        raise ConfigError(f"The task {record.id} cannot be read: {record.unreadable}")
    return adapter.result(
        _Call(**decode(body).model_dump()),  # The record has the secrets masked.
        record.id,
        status,
        finished_at=record.failed_at if status == TaskResultStatus.FAILED else None,
        errors=[_task_error(record.error)] if record.error else [],
        worker_ids=workers,
        **_starts(record),
    )


def _starts(record: JobRecord | None) -> dict[str, datetime]:
    """When the first and the last of the tries that failed began."""
    if not (record and record.errors):
        return {}
    starts = [error.started_at or error.at for error in record.errors]
    return {"started_at": starts[0], "last_attempted_at": starts[-1]}


def _adapter_named(name: str) -> _Adapter:
    if name not in _adapters:
        raise NotFound(f"That id belongs to {name}, which is no task that this process knows.")
    return _adapters[name]


def _task_error(info: ErrorInfo) -> Any:
    """A record has the class's bare name. Its module, if not built in, is in the traceback."""
    modules = re.findall(rf"^([\w.]+\.)?{re.escape(info.type)}(?::|$)", info.traceback, re.M)
    if modules and (modules[-1] or hasattr(builtins, info.type)):
        path = (modules[-1] or "builtins.") + info.type
    else:
        path = "jobqueue.JobFailed"
    return TaskError(exception_class_path=path, traceback=info.traceback or str(info))


def _naming_secrets(task: Any, args: list[object]) -> list[object]:
    """Secrets are masked by their names, so one that is passed by position is stored with its."""
    names = list(signature(task.func).parameters)[1 if task.takes_context else 0 :]
    for position, name in enumerate(names[: len(args)]):
        if is_secret_name(name):
            args[position] = {name + _BY_POSITION: args[position]}
    return args


def _unnamed(argument: Any) -> Any:
    is_named = isinstance(argument, dict) and any(key.endswith(_BY_POSITION) for key in argument)
    return next(iter(argument.values())) if is_named else argument


def _as_json(value: object) -> Any:
    """Subclasses such as TextChoices, which Django lets through, become plain values."""
    normal = normalize_json(value)
    plain = json.loads(json.dumps(normal))
    if plain != normal:
        raise PayloadError("A task's data must survive JSON. Use text for keys, and no NaN.")
    return plain


def _in_utc(moment: datetime) -> datetime:
    aware: datetime = moment if timezone.is_aware(moment) else timezone.make_aware(moment)
    return aware.astimezone(UTC)
