"""The queue that users' tests dispatch to, and the assertions on it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from jobqueue import settings
from jobqueue.client import Client
from jobqueue.dispatch import producer
from jobqueue.dispatch.envelopes import DispatchOptions, placement_of
from jobqueue.jobs.job import Job
from jobqueue.jobs.task import Task
from jobqueue.model.errors import ConfigError
from jobqueue.model.wording import did_you_mean
from jobqueue.payload.parts import parts_of
from jobqueue.testing.drainer import Drainer
from jobqueue.testing.recording import Dispatch, RecordingStore, fields_from, in_words

if TYPE_CHECKING:
    from jobqueue.jobs.task import Call

_J = TypeVar("_J", bound=Job)
_R = TypeVar("_R")
Kind = type[Job] | Task[..., Any]
_MOST_LISTED = 20
_WHERE = [name for name in DispatchOptions.__annotations__ if name != "idempotency_key"]


class FakeQueue(Drainer):
    """Takes the place of the default connection within a `with` block. Nothing runs unasked."""

    store: RecordingStore

    def __init__(self) -> None:
        current = settings.current()
        super().__init__(RecordingStore(current.namespace))
        self._producer = producer.Producer(self.store, current.max_payload)
        self._exits = ExitStack()
        with producer.replaced_by(self._producer):
            self.client = Client()
            """Operator actions on this queue, such as `retry` and `status`."""

    def __enter__(self) -> Self:
        self._exits.callback(self.store.close)
        self._exits.enter_context(producer.replaced_by(self._producer))
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    @property
    def dispatches(self) -> list[Dispatch]:
        """Every job that has been accepted, in order, whether or not it has run."""
        return list(self.store.dispatches.values())

    @overload
    def dispatched(self, kind: type[_J]) -> list[_J]: ...
    @overload
    def dispatched(self, kind: Task[..., _R]) -> "list[Call[_R]]": ...
    def dispatched(self, kind: Kind) -> list[Any]:
        """The accepted jobs of a task, or of a class or its subclasses."""
        return [each.job for each in self.dispatches if isinstance(each.job, _class_of(kind))]

    def assert_dispatched(
        self,
        job: Job | Kind,
        fields: Mapping[str, Any] | None = None,
        /,
        *,
        times: int = 1,
        **where: Unpack[DispatchOptions],
    ) -> list[Dispatch]:
        """Exactly `times` dispatches equal this job, or are of this class with these fields."""
        __tracebackhide__ = True
        wanted = _Wanted(job, fields or {}, where)
        matches = [each for each in self.dispatches if wanted.matches(each)]
        if len(matches) != times:
            found = f"Expected {times} of {wanted}, and found {len(matches)}."
            raise AssertionError(f"{found}\n{_listing(matches or self.dispatches, wanted)}")
        return matches

    def assert_not_dispatched(
        self,
        job: Job | Kind,
        fields: Mapping[str, Any] | None = None,
        /,
        **where: Unpack[DispatchOptions],
    ) -> None:
        __tracebackhide__ = True
        self.assert_dispatched(job, fields, times=0, **where)

    def assert_nothing_dispatched(self) -> None:
        __tracebackhide__ = True
        if self.dispatches:
            anything = _Wanted(Job, {}, {})
            raise AssertionError(f"Expected no dispatch.\n{_listing(self.dispatches, anything)}")


class _Wanted:
    """A misspelt name is an error here, or `assert_not_dispatched` would pass in vain."""

    def __init__(self, job: Job | Kind, fields: Mapping[str, Any], where: DispatchOptions) -> None:
        self.kind = _class_of(job)
        self._fields = {**(_fields_of(job) if isinstance(job, Job) else {}), **fields}
        for name in fields.keys() - self.kind.model_fields.keys():
            guess = did_you_mean(name, self.kind.model_fields)
            raise ConfigError(f"{self.kind.__name__} has no field {name!r}. {guess}".rstrip())
        for name in where.keys() - _WHERE:
            raise ConfigError(
                f"{name}= is none of {'=, '.join(_WHERE)}=. "
                f'Give fields in a dict, as in ({self.kind.__name__}, {{"{name}": ...}}).'
            )
        queue, options = placement_of(where)
        expected = fields_from(options) | {"queue": queue}
        self._where = {name: expected[name] for name, value in where.items() if value is not None}

    def matches(self, dispatch: Dispatch) -> bool:
        return isinstance(dispatch.job, self.kind) and not any(self.differences(dispatch))

    def differences(self, dispatch: Dispatch) -> Iterator[str]:
        """The names in which a job of the right class differs."""
        fields = _fields_of(dispatch.job)
        yield from (name for name, value in self._fields.items() if value != fields[name])
        yield from (k for k, v in self._where.items() if v != getattr(dispatch, k))

    def __str__(self) -> str:
        fields = ", ".join(f"{name}={value!r:.200}" for name, value in self._fields.items())
        return self.kind.__name__ + (f"({fields})" if fields else "") + in_words(self._where)


def _class_of(job: Job | Kind) -> type[Job]:
    if hasattr(job, "job_class"):  # A task, ours or Celery's.
        return job.job_class
    kind = type(job) if isinstance(job, Job) else job
    if not (isinstance(kind, type) and issubclass(kind, Job)):
        raise ConfigError(f"{job!r:.80} is not a job. Pass a task, a Job subclass or an instance.")
    return kind


def _fields_of(job: Job) -> Mapping[str, Any]:
    return parts_of(job) or {}


def _listing(dispatches: list[Dispatch], wanted: _Wanted) -> str:
    """Those of the wanted class come first, each with what is different about it."""
    if not dispatches:
        return "Nothing was dispatched."
    alike, others = [], []
    for each in dispatches:
        if not isinstance(each.job, wanted.kind):
            others.append(f"  {each}")
        elif differences := ", ".join(wanted.differences(each)):
            alike.append(f"  {each}  <- differs in {differences}")
        else:
            alike.append(f"  {each}")
    more = len(dispatches) - _MOST_LISTED
    rest = [f"  and {more:,} more"] if more > 0 else []
    return "\n".join(["Dispatched:", *(alike + others)[:_MOST_LISTED], *rest])
