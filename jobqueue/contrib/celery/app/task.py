"""The base class of tasks."""

import inspect
import json
import random
from functools import cached_property, partial, wraps
from typing import Any

import jobqueue
from jobqueue.contrib.celery import backend, running, states
from jobqueue.contrib.celery._state import building, get_current_app, requests
from jobqueue.contrib.celery.canvas import ACCUMULATE, Signature, chain, group, send_checked
from jobqueue.contrib.celery.config import TASK_DEFAULTS
from jobqueue.contrib.celery.exceptions import Ignore, MaxRetriesExceededError, Retry
from jobqueue.contrib.celery.job_classes import job_class_of
from jobqueue.contrib.celery.parameters import secrets_among
from jobqueue.contrib.celery.request import Context
from jobqueue.contrib.celery.result import AsyncResult, EagerResult
from jobqueue.contrib.celery.sending import as_list
from jobqueue.contrib.celery.serialization import dumps, restored
from jobqueue.contrib.celery.utils import uuid

__all__ = ["Context", "Task"]

_DECISIONS = (Ignore, Retry, jobqueue.Retry, jobqueue.Release, jobqueue.Fail, jobqueue.Skip)
"""With these a task says what becomes of it, so `autoretry_for` lets them through."""


class Task:
    name: Any = None
    typing = True
    is_bound = False
    max_retries: int | None = 3
    default_retry_delay: float = 180
    autoretry_for: Any = ()
    dont_autoretry_for: Any = ()
    retry_kwargs: dict[str, Any] = {}
    retry_backoff: float = False
    retry_backoff_max: float = 600
    retry_jitter = True
    queue = routing_key = exchange = expires = priority = rate_limit = None
    acks_late = acks_on_failure_or_timeout = serializer = time_limit = soft_time_limit = None
    ignore_result = store_eager_result = store_errors_even_if_ignored = track_started = None
    MaxRetriesExceededError = MaxRetriesExceededError
    AsyncResult = AsyncResult

    app = property(lambda self: get_current_app())

    def run(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{self.name} defines no run()")

    def before_start(self, task_id: str, args: Any, kwargs: Any) -> None: ...
    def on_success(self, retval: Any, task_id: str, args: Any, kwargs: Any) -> None: ...
    def on_retry(self, exc: Any, task_id: str, args: Any, kwargs: Any, einfo: Any) -> None: ...
    def on_failure(self, exc: Any, task_id: str, args: Any, kwargs: Any, einfo: Any) -> None: ...
    def after_return(self, status: str, retval: Any, task_id: str, *call: Any) -> None: ...

    def bind(self, app: Any) -> None:
        """Fills in from the settings the options that the task leaves open."""
        conf = app.conf
        settings = {option: conf[f"task_{option}"] for option in TASK_DEFAULTS}
        settings.update(
            priority=conf.task_default_priority, rate_limit=conf.task_default_rate_limit
        )
        vars(self).update({key: settings[key] for key in settings if getattr(self, key) is None})
        for annotations in as_list(conf.task_annotations):
            vars(self).update(annotations.get(self.name, {}), **annotations.get("*", {}))
        self.parameters = inspect.signature(self.run, follow_wrapped=False)
        self.secret_parameters = secrets_among(inspect.signature(self.run))
        if self.autoretry_for:
            self.run = wraps(self.run)(partial(self._with_autoretry, self.run))  # type: ignore[method-assign]

    @cached_property
    def has_backend(self) -> bool:
        return bool(self.app.conf.has_backend)

    @property
    def job_class(self) -> Any:
        with building:
            return self._job_class

    @cached_property
    def _job_class(self) -> Any:
        return job_class_of(self)

    @property
    def request(self) -> Context:
        for task, request in reversed(requests.get()):
            if task is self:
                return request  # type: ignore[no-any-return]
        return vars(self).setdefault("_idle_request", Context())  # type: ignore[no-any-return]

    def push_request(self, *args: Any, **kwargs: Any) -> None:
        requests.set((*requests.get(), (self, Context(*args, **kwargs))))

    def pop_request(self) -> None:
        requests.set(requests.get()[:-1])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        request = self.request
        if (request.attempt or request.is_eager) and not request.is_entered:
            request.is_entered = True
            return self.run(*args, **kwargs)
        self.push_request(args=args, kwargs=kwargs)
        try:
            return self.run(*args, **kwargs)
        finally:
            self.pop_request()

    def delay(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.apply_async(args, kwargs)

    def apply_async(
        self, args: Any = None, kwargs: Any = None, task_id: Any = None, **options: Any
    ) -> Any:
        args, kwargs = args or (), kwargs or {}
        if self.typing:
            self.parameters.bind(*args, **kwargs)
        own = {key: getattr(self, key) for key in ("queue", "routing_key", "exchange", "expires")}
        options = own | {"priority": self.priority, "task_id": task_id} | options
        if self.app.conf["task_always_eager"]:
            args, kwargs = restored(json.loads(dumps([args, kwargs])))
            return self.apply(args, kwargs, **options)
        result = send_checked(self.name, args, kwargs, options)
        result.ignored = bool(options.get("ignore_result", self.ignore_result))
        return result

    def delay_on_commit(self, /, *args: Any, **kwargs: Any) -> None:
        self.apply_async_on_commit(args, kwargs)

    def apply_async_on_commit(self, *args: Any, **options: Any) -> None:
        """Where our Django app holds dispatches until the commit, it goes through the outbox."""
        from django.apps import apps
        from django.conf import settings
        from django.db import transaction

        ours = {key.upper(): value for key, value in getattr(settings, "JOBQUEUE", {}).items()}
        is_held = apps.is_installed("jobqueue.contrib.django") and ours.get("ON_COMMIT", True)
        if is_held and not self.app.conf["task_always_eager"]:
            self.apply_async(*args, **options)
        else:
            transaction.on_commit(partial(self.apply_async, *args, **options))

    def apply(
        self, args: Any = None, kwargs: Any = None, throw: bool | None = None, **options: Any
    ) -> Any:
        """Runs it here and now, and so too its retries."""
        request = Context(
            {key: options[key] for key in ("retries", "headers", "priority") if key in options},
            id=options.get("task_id") or uuid(),
            task=self.name,
            args=args or (),
            kwargs=kwargs or {},
            callbacks=as_list(options.get("link")),
            errbacks=as_list(options.get("link_error")),
            is_eager=True,
            called_directly=False,
        )
        propagate = self.app.conf["task_eager_propagates"] if throw is None else throw
        call = partial(running.call_task, self, request)
        state, value = running.trace(self, request, call, propagate)
        if state == states.RETRY and value.sig is not None:
            return value.sig.apply()
        traceback = running.ExceptionInfo(value).traceback if state == states.FAILURE else None
        return EagerResult(request.id, value, state, traceback)

    def signature(self, *args: Any, **options: Any) -> Signature:
        return Signature(self.name, *args, **options)

    subtask = signature

    def s(self, /, *args: Any, **kwargs: Any) -> Signature:
        return self.signature(args, kwargs)

    def si(self, /, *args: Any, **kwargs: Any) -> Signature:
        return self.signature(args, kwargs, immutable=True)

    def retry(
        self,
        args: Any = None,
        kwargs: Any = None,
        exc: BaseException | None = None,
        throw: bool = True,
        eta: Any = None,
        countdown: float | None = None,
        max_retries: int | None = None,
        **options: Any,
    ) -> Retry:
        request = self.request
        if request.called_directly:
            raise exc or Retry("Task can be retried")
        limit = self.max_retries if max_retries is None else max_retries
        if limit is not None and request.retries >= limit:
            raise exc or self.MaxRetriesExceededError(f"Can't retry {self.name}[{request.id}]")
        if eta is None and countdown is None:
            countdown = self.default_retry_delay
        call = self.signature(
            request.args if args is None else args,
            request.kwargs if kwargs is None else kwargs,
            request.as_options() | options,
        ).set(eta=eta, countdown=countdown, retries=request.retries + 1)
        request.next_try = Retry(exc=exc, when=eta or countdown, sig=call)
        request.has_changed = args is not None or kwargs is not None or bool(options)
        if throw:
            raise request.next_try
        return request.next_try  # type: ignore[no-any-return]

    def replace(self, sig: Any) -> Any:
        """Ends this task, and gives its id and all that follows it to `sig`."""
        request = self.request
        if request.is_eager:
            return sig.apply().get()
        end = [Signature(ACCUMULATE)] if isinstance(sig, group) else []
        successor = chain(sig, *end).set(link=request.callbacks, link_error=request.errbacks)
        successor.set(task_id=request.id)
        start = partial(successor.start, list(request.chain or ()), request.cause("replace"))
        if request.attempt:
            request.queue_replacement = start  # `Ignore` rolls back any transaction around us.
        else:
            start()
        raise Ignore("Replaced by new task")

    def update_state(self, task_id: Any = None, state: Any = None, meta: Any = None) -> None:
        if task_id or self.request.attempt or (self.request.is_eager and self.store_eager_result):
            backend.store(task_id or self.request.id, state, meta)

    def __repr__(self) -> str:
        return f"<@task: {self.name}>"

    def _with_autoretry(self, run: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return run(*args, **kwargs)
        except tuple(self.autoretry_for) as error:
            if isinstance(error, (*_DECISIONS, *self.dont_autoretry_for)):
                raise
            options = dict(self.retry_kwargs)
            if self.retry_backoff:
                wait = max(1, int(self.retry_backoff)) * 2**self.request.retries
                wait = int(min(wait, self.retry_backoff_max))
                options["countdown"] = random.randint(0, wait) if self.retry_jitter else wait
            raise self.retry(exc=error, **options) from error
