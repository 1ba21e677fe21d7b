"""The class that users subclass."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, Unpack, overload

from pydantic import BaseModel, ConfigDict, Field

from jobqueue.dispatch import producer
from jobqueue.dispatch.envelopes import DispatchOptions as DispatchOptions
from jobqueue.dispatch.refs import JobRef as JobRef
from jobqueue.gathering.option import handle_alone, not_shared
from jobqueue.guards.kinds import Guard
from jobqueue.jobs.attempt import AsyncHandler, Attempt, Handler, current
from jobqueue.jobs.classes import other_queues
from jobqueue.jobs.classes.metaclass import JobMeta, hiding_secrets
from jobqueue.jobs.definition import Definition
from jobqueue.jobs.guests import Guest
from jobqueue.model.backoff import BackoffSpec, StepsSpec, exponential
from jobqueue.model.durations import Duration
from jobqueue.model.error_rules import ErrorSpec
from jobqueue.model.errors import ConfigError
from jobqueue.model.names import new_id
from jobqueue.payload.codec import JSON_CONFIG

_T = TypeVar("_T")

if TYPE_CHECKING:
    _Model = BaseModel  # Type checkers derive the constructor only from pydantic's own metaclass.
else:

    class _Model(BaseModel, metaclass=JobMeta):
        model_validate = classmethod(hiding_secrets(BaseModel.model_validate.__func__))
        model_validate_json = classmethod(hiding_secrets(BaseModel.model_validate_json.__func__))
        model_validate_strings = classmethod(
            hiding_secrets(BaseModel.model_validate_strings.__func__)
        )

        def __getattr__(self, name: str) -> Any:
            try:
                return super().__getattr__(name)
            except AttributeError:
                if name in other_queues.METHODS:
                    raise other_queues.no_such_method(type(self), name) from None
                if name in self.__pydantic_fields__ and self.__definition__.gather:
                    raise not_shared(name) from None
                raise


class Job(_Model):
    """Annotated names are the payload, and plain assignments are options. Define `handle`."""

    __slots__ = ("__attempt__", "__dispatched__")
    # Unknown fields are refused, so that an old worker leaves a newer job to a newer worker.
    model_config = ConfigDict(extra="forbid", validate_default=True) | JSON_CONFIG

    __definition__: ClassVar[Definition]

    queue: ClassVar[str | None] = "default"
    tries: ClassVar[int | None] = 3
    backoff: ClassVar[BackoffSpec] = exponential(base=1, cap=30)
    timeout: ClassVar[Duration | None] = 60
    retry_on: ClassVar[ErrorSpec] = None
    fail_on: ClassVar[ErrorSpec] = None
    retry_for: ClassVar[Duration | None] = None
    idempotent: ClassVar[bool] = True
    guards: ClassVar[Sequence[Guard]] = ()
    unique: ClassVar[bool | str] = False
    debounce: ClassVar[Duration | None] = None
    redrive: ClassVar[StepsSpec | None] = None
    middleware: ClassVar[Sequence[Callable[..., Any]]] = ()
    keep_result: ClassVar[Duration | None] = None
    job_name: ClassVar[str | None] = None
    job_aliases: ClassVar[Sequence[str]] = ()

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        try:
            cls.__definition__ = Definition(cls, Job)
            if cls.__definition__.is_runnable:
                cls.__definition__.register()
        except ConfigError as error:
            raise ConfigError(f"In {cls.__qualname__}, {error}") from None

    def handle(self) -> Any:
        """Do the work. May be `async def`. A class with `gather` has `handle_many` instead."""
        if self.__definition__.gather:
            return handle_alone(self)
        raise NotImplementedError(f"{type(self).__name__} defines no handle()")

    def failed(self, error: BaseException) -> Any:
        """Called at least once when the job has failed for good. May be `async def`."""

    @overload
    def dispatch(self: AsyncHandler[_T], **options: Unpack[DispatchOptions]) -> JobRef[_T]: ...
    @overload
    def dispatch(self: Handler[_T], **options: Unpack[DispatchOptions]) -> JobRef[_T]: ...
    def dispatch(self: Any, **options: Unpack[DispatchOptions]) -> JobRef:
        """Queue the job. Once this returns, it is not lost."""
        return producer.default().dispatch(self, **options)

    @overload
    async def adispatch(
        self: AsyncHandler[_T], **options: Unpack[DispatchOptions]
    ) -> JobRef[_T]: ...
    @overload
    async def adispatch(self: Handler[_T], **options: Unpack[DispatchOptions]) -> JobRef[_T]: ...
    async def adispatch(self: Any, **options: Unpack[DispatchOptions]) -> JobRef:
        return await producer.default().adispatch(self, **options)

    @property
    def attempt(self) -> Attempt:
        """The try in progress. Outside a worker it is a first try, so tests can call `handle()`."""
        attempt: Attempt | None = getattr(self, "__attempt__", None)
        host = current()
        if attempt is None or (type(attempt) is Guest and host and host is not attempt.host):
            if host:
                attempt = Guest(host, self, self.__definition__.name)
            else:
                attempt = attempt_outside_a_worker(self.__definition__)
            object.__setattr__(self, "__attempt__", attempt)
        return attempt

    def progress(self, done: float, total: float, text: str | None = None) -> None:
        """See `Attempt.progress`."""
        self.attempt.progress(done, total, text)

    def step(self, name: str, function: Callable[[], _T], *, returns: Any = None) -> _T:
        """See `Attempt.step`."""
        return self.attempt.step(name, function, returns=returns)

    @overload
    async def astep(
        self, name: str, function: Callable[[], Awaitable[_T]], *, returns: Any = None
    ) -> _T: ...
    @overload
    async def astep(self, name: str, function: Callable[[], _T], *, returns: Any = None) -> _T: ...
    async def astep(self, name: str, function: Callable[[], Any], *, returns: Any = None) -> Any:
        """`step` for async jobs."""
        return await self.attempt.astep(name, function, returns=returns)


class UnreadableJob(Job):
    """What `failed` listeners get in place of a job that no worker could read."""

    name: str
    """The stored name of its class, or "?" if even that is unreadable."""
    payload: bytes = Field(repr=False)
    """As stored, and so with any secrets in the clear."""


def attempt_outside_a_worker(definition: Definition) -> Attempt:
    """A first try, for a job that is called outside a worker."""
    is_last = definition.option("tries") == 1
    return Attempt(new_id().encode(), definition.name, definition.queue, is_last=is_last)
