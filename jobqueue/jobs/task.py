"""`@task`: a function as a job. It becomes a `Job` class, and is an ordinary job from there on."""

import functools
import inspect
import sys
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    ParamSpec,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from pydantic import ValidationError

from jobqueue.guards.kinds import Guard
from jobqueue.jobs import context
from jobqueue.jobs.attempt import CONTEXT_ENTRY, current_attempt
from jobqueue.jobs.classes import generated, other_queues
from jobqueue.jobs.classes.metaclass import unknown_option
from jobqueue.jobs.classes.parameters import Parameters, WrappedParameters
from jobqueue.jobs.job import Job, JobRef, attempt_outside_a_worker
from jobqueue.model.backoff import BackoffSpec, StepsSpec
from jobqueue.model.checks import check_arguments, is_generator
from jobqueue.model.durations import Duration
from jobqueue.model.error_rules import ErrorSpec
from jobqueue.model.errors import ConfigError
from jobqueue.payload.validation_errors import without_secrets

_P = ParamSpec("_P")
_R = TypeVar("_R", covariant=True)
_T = TypeVar("_T")
_Hook = TypeVar("_Hook", bound=Callable[[Any, Any], object])


class TaskOptions(TypedDict, total=False):
    """What a job's class body may set."""

    queue: str | None
    tries: int | None
    backoff: BackoffSpec
    timeout: Duration | None
    retry_on: ErrorSpec
    fail_on: ErrorSpec
    retry_for: Duration | None
    idempotent: bool
    guards: Sequence[Guard]
    unique: bool | str
    debounce: Duration | None
    redrive: StepsSpec | None
    middleware: Sequence[Callable[..., Any]]
    keep_result: Duration | None
    job_name: str | None
    job_aliases: Sequence[str]
    priority: int
    fair_by: str | None
    ordered_by: str | None
    skip_failed: bool
    expires: Duration | None
    unique_until: str
    history: bool
    partition_by: str | None
    thread_safe: bool
    failed: Callable[[Any, Any], object]
    """The failure hook, of `(job, error)`."""
    base: type[Job]
    """A job class to inherit options and `failed` from."""


class Task(Generic[_P, _R]):
    """A function that can also be dispatched."""

    def __init__(
        self, function: Callable[_P, _R], options: TaskOptions, local_names: Mapping[str, Any]
    ) -> None:
        _check(function, options)
        kind = WrappedParameters if hasattr(function, "__wrapped__") else Parameters
        self._parameters = kind(function, local_names)
        self.job_class = _job_class(self._parameters, options)
        if "failed" in options:
            self.failed(options["failed"])
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        """A plain call. Outside a job it counts as a first try, so `current()` works in tests."""
        call = functools.partial(self._parameters.function, *args, **kwargs)
        if self.job_class.__definition__.is_async:
            return self._acall(call)  # type: ignore[return-value]
        with self._within_a_try():
            return call()  # type: ignore[no-any-return]

    @overload
    def dispatch(
        self: "Task[_P, Coroutine[Any, Any, _T]]", /, *args: _P.args, **kwargs: _P.kwargs
    ) -> "JobRef[_T]": ...
    @overload
    def dispatch(self, /, *args: _P.args, **kwargs: _P.kwargs) -> "JobRef[_R]": ...
    def dispatch(self, /, *args: Any, **kwargs: Any) -> "JobRef[Any]":
        """Queue a call with these arguments. For `delay` and the like, use `job`."""
        return self.job(*args, **kwargs).dispatch()

    @overload
    async def adispatch(
        self: "Task[_P, Coroutine[Any, Any, _T]]", /, *args: _P.args, **kwargs: _P.kwargs
    ) -> "JobRef[_T]": ...
    @overload
    async def adispatch(self, /, *args: _P.args, **kwargs: _P.kwargs) -> "JobRef[_R]": ...
    async def adispatch(self, /, *args: Any, **kwargs: Any) -> "JobRef[Any]":
        return await self.job(*args, **kwargs).adispatch()

    def job(self, /, *args: _P.args, **kwargs: _P.kwargs) -> "Call[_R]":
        """The call as a `Job`: to dispatch with options, or for a workflow or a schedule."""
        try:
            job: Call[_R] = self._validate(self._parameters.bind(args, kwargs))
        except ValidationError as error:
            self._parameters.bind_strictly(args, kwargs)  # A wrong call is a TypeError.
            raise without_secrets(error, self.job_class) from None
        if type(self._parameters) is WrappedParameters:
            job.model_fields_set.update(self._parameters.shape(args, kwargs))
        return job

    def failed(self, hook: _Hook) -> _Hook:
        """Decorates the function of `(job, error)` that is called when a job fails for good."""
        check_arguments(hook, ("job", "error"), "A failure hook")
        generated.set_method(self.job_class, "failed", lambda job, error: hook(job, error))
        self.job_class.__definition__.has_failure_hook = True
        return hook

    def __repr__(self) -> str:
        return f"<task {self.job_class.__definition__.name}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise other_queues.no_such_task_method(self.job_class.__name__, name)

    @functools.cached_property
    def _validate(self) -> Callable[[dict[str, Any]], Any]:
        self.job_class.model_rebuild()
        return self.job_class.__pydantic_validator__.validate_python

    async def _acall(self, call: Callable[[], Any]) -> Any:
        with self._within_a_try():
            return await call()

    @contextmanager
    def _within_a_try(self) -> Iterator[None]:
        attempt = current_attempt.get()
        if attempt is None:
            attempt = attempt_outside_a_worker(self.job_class.__definition__)
            attempt.carried = {CONTEXT_ENTRY: context.in_force()}
        token = current_attempt.set(attempt)
        try:
            yield
        finally:
            current_attempt.reset(token)


@overload
def task(function: Callable[_P, _R], /, **options: Unpack[TaskOptions]) -> Task[_P, _R]: ...
@overload
def task(**options: Unpack[TaskOptions]) -> Callable[[Callable[_P, _R]], Task[_P, _R]]: ...
def task(function: Any = None, /, **options: Unpack[TaskOptions]) -> Any:
    """Make a function, sync or async, a job. Takes any option of a job class but `gather`."""
    # Annotations that are text may name a type that is local to the caller.
    caller = sys._getframe(1)
    local_names = {} if caller.f_locals is caller.f_globals else dict(caller.f_locals)
    if function is None:
        return lambda function: Task(function, options, local_names)
    return Task(function, options, local_names)


if TYPE_CHECKING:

    class Call(Job, Generic[_R]):
        """A task's job, as type checkers see it. The arguments are its attributes."""

        def handle(self) -> _R: ...
        def __getattr__(self, name: str) -> Any: ...


def _check(function: Any, options: Mapping[str, Any]) -> None:
    if isinstance(function, Task) or not inspect.isfunction(inner := inspect.unwrap(function)):
        raise ConfigError(
            f"@task got {function!r:.80}. Put it on a function, and give options by name, "
            'as in @task(job_name="shop.send_receipt").'
        )
    name, known = function.__qualname__, set(TaskOptions.__annotations__)
    if is_generator(inner):
        raise ConfigError(f"{name} is a generator, so its body would never run. Remove the yield.")
    for option in options.keys() - known:
        remedy = other_queues.TASK_OPTIONS.get(option, f"Use one of {', '.join(sorted(known))}.")
        raise unknown_option(name, option, known, remedy)
    base = options.get("base", Job)
    if not (isinstance(base, type) and issubclass(base, Job)) or base.__pydantic_fields__:
        raise ConfigError(f"In {name}, base is {base!r:.80}. Use a Job subclass with no fields.")


def _job_class(parameters: Parameters, options: TaskOptions) -> type[Job]:
    function, handle = parameters.function, _handle_for(parameters)

    def fields() -> generated.Fields:
        parameters.has_unknown_names = False
        handle.__annotations__["return"] = parameters.return_type()
        return parameters.fields(), not parameters.has_unknown_names

    body = {name: value for name, value in options.items() if name not in ("base", "failed")}
    body |= {name: getattr(function, name) for name in ("__module__", "__qualname__", "__doc__")}
    body["__has_wrapper__"] = isinstance(parameters, WrappedParameters)
    body["__function__"] = staticmethod(function)  # For the doctor, which reads its source.
    base = options.get("base", Job)
    return generated.generate(function.__name__, {**body, "handle": handle}, fields, base)


def _handle_for(parameters: Parameters) -> Callable[[Job], Any]:
    function = parameters.function

    def handle(job: Job) -> Any:
        if parameters.takes_keywords:
            return function(**job.__dict__)
        return parameters.call(job.__dict__, job.model_fields_set)

    async def ahandle(job: Job) -> Any:
        return await handle(job)

    return ahandle if inspect.iscoroutinefunction(function) else handle
