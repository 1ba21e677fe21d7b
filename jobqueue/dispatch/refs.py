"""Handles on what has been dispatched."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Generic, cast, overload

from typing_extensions import TypeVar

from jobqueue.dispatch import cancelling
from jobqueue.dispatch.results import WorkflowReader, load_result
from jobqueue.dispatch.signalling import OutgoingSignal
from jobqueue.engine.queries import job_queries
from jobqueue.engine.store import Store
from jobqueue.history import history_queries
from jobqueue.model import clock
from jobqueue.model.durations import Duration, format_duration, to_seconds
from jobqueue.model.errors import JobFailed, NotFound, ResultTimeout, Unavailable, WrongState
from jobqueue.model.names import ID_LENGTH
from jobqueue.model.on_demand import asyncio
from jobqueue.model.records import JobRecord, State, WorkflowRecord

_Result = TypeVar("_Result", covariant=True, default=Any)
_PENDING = object()
# A wait for a result looks again after a share of the time that it has waited, within limits.
_PAUSE_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 0.0001, 0.2
_QUICK_JOB = 0.01
"""For this many seconds after its first look, a wait skips the costlier check for a failure."""

Pending = Callable[[], dict[str, str] | None]
"""Returns None while a dispatch waits for its commit or in an outbox, and then its duplicates."""


class _Wait:
    """The clock of one wait for a result."""

    def __init__(self, id: str, timeout: Duration | None) -> None:
        self._id, self._began = id, clock.monotonic()
        self._seconds = math.inf if timeout is None else to_seconds(timeout, "timeout")
        self.expects_success = False

    def next_pause(self) -> float:
        waited = clock.monotonic() - self._began
        if waited >= self._seconds:
            limit = format_duration(self._seconds)
            raise ResultTimeout(f"{self._id} has not finished after {limit}.")
        self.expects_success = waited < _QUICK_JOB
        pause = max(_SHORTEST_PAUSE, waited * _PAUSE_SHARE)
        return min(pause, _LONGEST_PAUSE, self._seconds - waited)


class JobRef(Generic[_Result]):
    __slots__ = ("_store", "duplicate", "id", "pending")

    def __init__(self, id: str, store: Store, duplicate: bool = False) -> None:
        self.id = id
        self.duplicate = duplicate
        """Whether an earlier job had its unique or idempotency key. `id` is then that job's."""
        self.pending: Pending | None = None
        self._store = store

    def status(self) -> State:
        pending, state = self.pending, self._stored_status()
        if pending and state is State.UNKNOWN:
            if (duplicates := pending()) is None:
                return State.PENDING
            if self.id in duplicates:
                self.id, self.duplicate = duplicates[self.id], True
            state = self._stored_status()
        self.pending = None
        return state

    def _stored_status(self) -> State:
        if found := job_queries.read_state(self._store, self.id):
            return found[0]
        if ended := history_queries.find(self._store, self.id):
            return ended[0]
        return State.SUCCEEDED if job_queries.has_result(self._store, self.id) else State.UNKNOWN

    def done(self) -> bool:
        """Whether nothing more will happen to it by itself. That holds for an unknown id too."""
        state = self.status()
        if state is State.FAILED and (found := job_queries.read_state(self._store, self.id)):
            return found == (State.FAILED, False)  # With an alarm, it will be redriven.
        return state in (State.SUCCEEDED, State.CANCELLED, State.FAILED, State.UNKNOWN)

    def result(self, timeout: Duration | None = None) -> _Result:
        """Wait for what `handle` returned. The class needs `keep_result`.

        Raises `JobFailed` if the job has failed for good, and `ResultTimeout` after `timeout`.
        """
        wait = _Wait(self.id, timeout)
        while (result := self._poll(wait)) is _PENDING:
            clock.sleep(wait.next_pause())
        return cast(_Result, result)

    def cancel(self, *, running: bool = False) -> bool:
        """Delete the job unless it has started, and say whether it was.

        With `running`, a job that has started is stopped too, within a second. It is not retried,
        though a success that comes first stands.
        """
        job = job_queries.read_job(self._store, self.id)
        return job is not None and cancelling.cancel_job(self._store, job, running)

    def signal(self, name: str, value: Any = None) -> None:
        """Put a value into the job's mailbox, for its `attempt.wait_for` of that name.

        In a transaction it goes with the commit. Raises `WrongState` if the job has ended or its
        mailbox is full.
        """
        if self.pending:
            with suppress(Unavailable):
                self.status()  # Another job may have turned out to stand for this one.
        OutgoingSignal(self._store, self.id, name, value, self.pending is not None).submit()

    async def asignal(self, name: str, value: Any = None) -> None:
        await asyncio.to_thread(self.signal, name, value)

    async def astatus(self) -> State:
        return await asyncio.to_thread(self.status)

    async def adone(self) -> bool:
        return await asyncio.to_thread(self.done)

    async def aresult(self, timeout: Duration | None = None) -> _Result:
        wait = _Wait(self.id, timeout)
        while (result := await asyncio.to_thread(self._poll, wait)) is _PENDING:
            await asyncio.sleep(wait.next_pause())
        return cast(_Result, result)

    async def acancel(self, *, running: bool = False) -> bool:
        return await asyncio.to_thread(self.cancel, running=running)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}{' duplicate' if self.duplicate else ''}>"

    def _poll(self, wait: _Wait) -> Any:
        if self.pending and self.status() is State.PENDING:
            return _PENDING
        return self._look(wait)

    def _look(self, wait: _Wait) -> Any:
        if job_queries.is_stored(self._store, self.id):
            if not wait.expects_success:
                self._raise_if_failed()
            return _PENDING
        if (kept := job_queries.read_result(self._store, self.id)) is not None:
            return load_result(kept)
        self._raise_if_failed()  # Redis may have lost its body.
        raise NotFound(
            f"No result is kept for the job {self.id}: it was deleted, its result has "
            'expired, or its class needs an option such as keep_result = "1h".'
        )

    def _raise_if_failed(self) -> None:
        # With an alarm, it will be redriven.
        if job_queries.read_state(self._store, self.id) == (State.FAILED, False):
            job = job_queries.read_job(self._store, self.id, detail=True)
            if job and job.error and job.reason:
                raise JobFailed(job.error.type, job.error.message, job.error.traceback, job.reason)


class WorkflowRef(JobRef[WorkflowRecord]):
    """A chain or a batch. Its summary is kept for an hour after it has ended."""

    __slots__ = ()

    def progress(self) -> WorkflowRecord:
        if workflow := job_queries.read_workflow(self._store, self.id):
            return workflow
        raise job_queries.no_such_workflow(self.id)

    def results(self) -> Iterator[Any]:
        """What the members that have succeeded so far returned, in order. Needs `results=True`."""
        return WorkflowReader(self._store, self.id).results()

    def failures(self) -> Iterator[JobRecord]:
        """The members that have failed for good, in order. For a workflow, its failed jobs."""
        return WorkflowReader(self._store, self.id).failures()

    def signal(self, name: str, value: Any = None) -> None:
        raise WrongState(f"{self.id} is a workflow, which has no mailbox. Signal one of its jobs.")

    async def aprogress(self) -> WorkflowRecord:
        return await asyncio.to_thread(self.progress)

    def _stored_status(self) -> State:
        workflow = job_queries.read_workflow(self._store, self.id)
        return workflow.state if workflow else State.UNKNOWN

    def cancel(self, *, running: bool = False) -> bool:
        """Start no more of its jobs. Those that have started finish, unless `running`."""
        return cancelling.cancel_workflow(self._store, self.id, running)

    def _look(self, wait: _Wait) -> Any:
        workflow = self.progress()
        if workflow.state in (State.FAILED, State.CANCELLED):
            counts = f"{workflow.failed} failed and {workflow.cancelled} were cancelled"
            raise JobFailed("WorkflowFailed", f"Of {workflow.total} members, {counts}.")
        return workflow if workflow.state is State.SUCCEEDED else _PENDING


class JobRefs(Sequence[JobRef]):
    """The refs of a bulk dispatch, in order, at a few bytes each."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.pending: Pending | None = None
        self._ids = bytearray()
        self._duplicates: dict[str, str] = {}

    def add(self, ids: Sequence[str], duplicates: dict[str, str]) -> None:
        self._ids += "".join(ids).encode()
        self._duplicates.update(duplicates)

    def __len__(self) -> int:
        return len(self._ids) // ID_LENGTH

    @overload
    def __getitem__(self, index: int) -> JobRef: ...
    @overload
    def __getitem__(self, index: slice) -> list[JobRef]: ...
    def __getitem__(self, index: int | slice) -> JobRef | list[JobRef]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        start = range(len(self))[index] * ID_LENGTH
        id = self._ids[start : start + ID_LENGTH].decode()
        ref = JobRef(self._duplicates.get(id, id), self._store, id in self._duplicates)
        ref.pending = self.pending
        return ref


class QueuedRefs(JobRefs):
    """The `queued` of an error from a bulk dispatch."""

    def __init__(self, refs: JobRefs) -> None:
        vars(self).update(vars(refs))

    def __reduce__(self) -> tuple[Any, ...]:
        """A process pool pickles errors. A ref has a connection, so only its id goes along."""
        return list, ([ref.id for ref in self],)
