"""What a job knows about the try it is on, and where it records its steps, waits and progress."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache, partial
from itertools import islice
from typing import Any, Protocol, TypeVar, overload

from jobqueue import settings
from jobqueue.guards.costs import MOST_UNITS
from jobqueue.jobs.journal import Journal
from jobqueue.jobs.uncommitted import Entry, store_checkpoint, watching_step
from jobqueue.model.checks import check_number
from jobqueue.model.durations import Duration
from jobqueue.model.errors import HandedBack, PayloadError
from jobqueue.model.failure import Reason
from jobqueue.model.on_demand import asyncio
from jobqueue.model.records import JobRecord
from jobqueue.model.signals import Fail
from jobqueue.payload.codec import ValueCodec, cached_by_annotation, return_type
from jobqueue.payload.secrets import secrets_of
from jobqueue.payload.untyped import Untyped

_T = TypeVar("_T")
_Result = TypeVar("_Result", covariant=True)

_ITEMS_PER_THREAD_CALL = 50
CONTEXT_ENTRY = "context"
"""The key of the user's values among those that a job's body carries."""
SCHEDULED_ENTRY = "scheduled_for"
"""The same for the tick of a scheduled job, in milliseconds."""
MAX_CURSOR = 64 * 1024


class Handler(Protocol[_Result]):
    """Through this, type checkers know what a job's result is."""

    def handle(self) -> _Result: ...


AsyncHandler = Handler[Coroutine[Any, Any, _T]]


class _Ref(Protocol[_Result]):
    def result(self) -> _Result: ...


class _Workflow(Protocol):
    def take_members(self) -> object: ...


class _WorkflowRef(Protocol):
    def results(self) -> object: ...


class Attempt:
    __slots__ = ("_journal", "carried", "id", "is_last", "job_name", "number", "queue", "reason")

    def __init__(
        self,
        id: bytes,
        job_name: str,
        queue: str,
        number: int = 1,
        is_last: bool = False,
        carried: Mapping[str, Any] | None = None,
    ) -> None:
        self.id = id
        self._journal: Journal | None = None
        self.job_name = job_name
        self.queue = queue
        self.number = number
        """Which try this is, from 1."""
        self.is_last = is_last
        self.carried = carried
        """What integrations sent along with the job through `events.context_sources`, if any."""
        self.reason: Reason | None = None
        """In a failure hook, why the job failed."""

    @property
    def job_id(self) -> str:
        """The same on every try, manual retries included, so it serves as an idempotency key."""
        return self.id.decode()

    @property
    def context(self) -> dict[str, Any]:
        """The values of `jobqueue.context` that were in force at the job's dispatch."""
        return dict((self.carried or {}).get(CONTEXT_ENTRY, {}))

    @property
    def scheduled_for(self) -> datetime | None:
        """For a scheduled job, the time of its tick in UTC. Of several missed ticks, the first."""
        tick = (self.carried or {}).get(SCHEDULED_ENTRY)
        return None if tick is None else datetime.fromtimestamp(tick / 1000, UTC)

    @property
    def workflow(self) -> Any:
        """The `WorkflowRef` of the workflow that the job is a member or callback of, or None."""
        return self.journal().workflow_ref()

    @property
    def previous(self) -> Any:
        """The result of the link before, or in a callback that of the workflow. None if none is."""
        reader = self.journal().workflow_reader()
        return self.journal().receive(reader.previous()) if reader else None

    def results(self) -> Iterator[Any]:
        """The results of a callback's workflow, or of the batch or links before a member."""
        reader = self.journal().workflow_reader()
        return map(self.journal().receive_secrets, reader.results()) if reader else iter(())

    def failures(self) -> Iterator[JobRecord]:
        """The workflow's jobs that have failed for good, in order."""
        reader = self.journal().workflow_reader()
        return reader.failures() if reader else iter(())

    async def aprevious(self) -> Any:
        return await asyncio.to_thread(lambda: self.previous)

    def aresults(self) -> AsyncIterator[Any]:
        return _off_the_loop(self.results)

    def afailures(self) -> AsyncIterator[JobRecord]:
        return _off_the_loop(self.failures)

    def progress(self, done: float, total: float, text: str | None = None) -> None:
        """Report how far the job has come. It never blocks, so call it as often as you like."""
        text = None if text is None else str(text)
        self.journal().record_progress(float(done), float(total), text)

    def log(self, text: object) -> None:
        """Add a line to those kept with the job, for `ref.watch` and its page. It never blocks."""
        self.journal().record_line(str(text))

    def spent(self, units: float) -> None:
        """Report the true cost. Limits with a `cost` get back the difference, or are owed it."""
        check_number(units, "What the job has spent", 0, MOST_UNITS)
        self.journal().record_spent(units)

    def checkpoint(self, value: Any) -> None:
        """Note how far the job has come, for a later run to find in `cursor`.

        It never blocks, so call it for every row, once that row's work is committed. If the worker
        is stopping, the run ends here and the job is put back, with no try spent.
        """
        try:
            cursor = _cursor_codec().dump(value, MAX_CURSOR)
        except PayloadError as error:
            raise Fail(str(error)) from None
        journal = self.journal()
        journal.check_checkpoint(cursor)
        store_checkpoint(Entry(partial(journal.record_checkpoint, cursor)))
        if journal.stopping and journal.is_safe_to_stop():
            raise HandedBack

    async def acheckpoint(self, value: Any) -> None:
        """`checkpoint` for async jobs. It also lets other tasks run, and a cancellation land."""
        self.checkpoint(value)
        await asyncio.sleep(0)

    @property
    def cursor(self) -> Any:
        """The value of the last checkpoint, in this run or an earlier one. At first, None."""
        stored = self.journal().read_cursor()
        return None if stored is None else _cursor_codec().load(stored)

    @property
    def stopping(self) -> bool:
        """Whether the job's process has been asked to stop, or is being replaced."""
        return self.journal().stopping

    def step(self, name: str, function: Callable[[], _T], *, returns: Any = None) -> _T:
        """Run `function` and store its result; later tries get the stored result instead.

        The result must be plain JSON data, or of the type that `returns` or the function's
        annotation gives. A name that comes twice in one run fails the job.
        """
        name = str(name)
        journal, codec = self.journal(), _step_codec(name, returns or return_type(function))
        if (stored := journal.recall_step(name)) is not None:
            return journal.receive(codec.load(stored))  # type: ignore[no-any-return]
        with watching_step() as waits_for_commit:
            try:
                result = function()
            except BaseException:
                journal.forget_step(name)
                raise
            if inspect.iscoroutine(result):
                result.close()
                raise Fail(f"The step {name!r} is async. Use `await` and `astep`.")
            dumped = _dump_step(codec, result)
            if not (waits_for_commit and waits_for_commit(_step_entry(journal, name, dumped))):
                journal.record_step(name, dumped)
        return journal.receive(result)

    @overload
    async def astep(
        self, name: str, function: Callable[[], Awaitable[_T]], *, returns: Any = None
    ) -> _T: ...
    @overload
    async def astep(self, name: str, function: Callable[[], _T], *, returns: Any = None) -> _T: ...
    async def astep(self, name: str, function: Callable[[], Any], *, returns: Any = None) -> Any:
        """`step` for async jobs."""
        name = str(name)
        journal, codec = self.journal(), _step_codec(name, returns or return_type(function))
        if (stored := await journal.arecall_step(name)) is not None:
            return journal.receive(codec.load(stored))
        with watching_step() as waits_for_commit:
            try:
                if inspect.isawaitable(result := function()):
                    result = await result
            except BaseException:
                journal.forget_step(name)
                raise
            dumped = _dump_step(codec, result)
            if not (waits_for_commit and waits_for_commit(_step_entry(journal, name, dumped))):
                await journal.arecord_step(name, dumped)
        return journal.receive(result)

    def sleep(
        self, name: str, duration: Duration | None = None, *, until: datetime | None = None
    ) -> None:
        """Go on after `duration`, counted from the first call, or at `until`.

        Like every wait it ends the run and frees the slot. `handle` later runs from the top, so
        whatever must not be repeated belongs in a step.
        """
        self.journal().waits().sleep(name, duration, until)

    async def asleep(
        self, name: str, duration: Duration | None = None, *, until: datetime | None = None
    ) -> None:
        self.sleep(name, duration, until=until)

    @overload
    def wait_for(self, name: str, timeout: Duration | None = None, *, returns: type[_T]) -> _T: ...
    @overload
    def wait_for(self, name: str, timeout: Duration | None = None, returns: Any = None) -> Any: ...
    def wait_for(self, name: str, timeout: Duration | None = None, returns: Any = None) -> Any:
        """Take the value of the oldest signal of this name, and wait for one if there is none.

        Raises `WaitTimeout` if none has come within `timeout`, and does so again on later runs.
        """
        return self.journal().waits().wait_for(name, timeout, returns)

    @overload
    async def await_for(
        self, name: str, timeout: Duration | None = None, *, returns: type[_T]
    ) -> _T: ...
    @overload
    async def await_for(
        self, name: str, timeout: Duration | None = None, returns: Any = None
    ) -> Any: ...
    async def await_for(
        self, name: str, timeout: Duration | None = None, returns: Any = None
    ) -> Any:
        return self.wait_for(name, timeout, returns)

    @overload
    def run(self, name: str, child: AsyncHandler[_T], **options: Any) -> _T: ...
    @overload
    def run(self, name: str, child: Handler[_T], **options: Any) -> _T: ...
    @overload
    def run(self, name: str, child: _Workflow | _WorkflowRef, **options: Any) -> Any: ...
    @overload
    def run(self, name: str, child: _Ref[_T], **options: Any) -> _T: ...
    def run(self, name: str, child: Any, **options: Any) -> Any:
        """Dispatch a job or a workflow once, with `options` such as `queue`, and return its result.

        Given a ref, it waits for what is queued already. Raises `JobFailed` if the child fails or
        is cancelled.
        """
        return self.journal().children().run(name, child, options)

    @overload
    async def arun(self, name: str, child: AsyncHandler[_T], **options: Any) -> _T: ...
    @overload
    async def arun(self, name: str, child: Handler[_T], **options: Any) -> _T: ...
    @overload
    async def arun(self, name: str, child: _Workflow | _WorkflowRef, **options: Any) -> Any: ...
    @overload
    async def arun(self, name: str, child: _Ref[_T], **options: Any) -> _T: ...
    async def arun(self, name: str, child: Any, **options: Any) -> Any:
        return await asyncio.to_thread(self.journal().children().run, name, child, options)

    def known_secrets(self) -> list[str | bytes]:
        """Those of its context, and of what it has received. A `Run` adds the payload's."""
        return secrets_of([self.context, self._journal and self._journal.received])

    def journal(self) -> Journal:
        self._journal = self._journal or Journal()
        return self._journal

    def __repr__(self) -> str:
        return f"<Attempt {self.number} of job {self.job_id} on {self.queue}>"


current_attempt: ContextVar[Attempt | None] = ContextVar("jobqueue_attempt", default=None)


def current() -> Attempt | Any:
    """The try in progress, for a function or for code deep in a call. None outside a job."""
    return current_attempt.get()


@cache
def _cursor_codec() -> ValueCodec:
    return ValueCodec("The checkpoint", Untyped)


async def _off_the_loop(read: Callable[[], Iterator[_T]]) -> AsyncIterator[_T]:
    items = await asyncio.to_thread(read)
    while some := await asyncio.to_thread(list, islice(items, _ITEMS_PER_THREAD_CALL)):
        for item in some:
            yield item


@cached_by_annotation
def _step_codec(name: str, annotation: Any) -> ValueCodec:
    """Making one for each call would add a tenth to the cost of an async step."""
    return ValueCodec(f"The step {name!r}: its return", annotation)


def _dump_step(codec: ValueCodec, result: object) -> bytes:
    try:
        return codec.dump(result, settings.current().max_payload)
    except PayloadError as error:
        # Another try would repeat the step's effect, and then fail in the same way.
        raise Fail(str(error)) from None


def _step_entry(journal: Journal, name: str, result: bytes) -> Entry:
    """A step that waits for its transaction, and counts only if that commits."""
    return Entry(
        store=partial(journal.record_step, name, result),
        hold=partial(journal.remember_step, name, result),
        drop=partial(journal.forget_step, name),
    )
