"""Handles on what has been dispatched."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, Generic, cast, overload

from typing_extensions import TypeVar

from jobqueue.dispatch import cancelling
from jobqueue.dispatch.results import WorkflowReader, load_result
from jobqueue.dispatch.signalling import OutgoingSignal
from jobqueue.engine.queries import job_queries, note_queries
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import backlogs
from jobqueue.history import history_queries
from jobqueue.model.durations import Duration
from jobqueue.model.errors import JobFailed, NotFound, WrongState
from jobqueue.model.names import ID_LENGTH
from jobqueue.model.on_demand import asyncio
from jobqueue.model.records import JobRecord, State, Update, WorkflowRecord
from jobqueue.watching.watch import Watch, kept_lines
from jobqueue.workflows import workflow_queries

_Result = TypeVar("_Result", covariant=True, default=Any)
_RETRIED = object()
"""In place of the result of a job that was retried just after it had failed."""

Pending = Callable[[str], str | None]
"""Given a job's id, returns None while it waits for its commit or in an outbox. After that it
returns the same id or, for a duplicate, that of the earlier job."""


class JobRef(Generic[_Result]):
    __slots__ = ("_store", "duplicate", "id", "on_duplicate", "pending")

    def __init__(self, id: str, store: Store, duplicate: bool = False) -> None:
        self.id = id
        self.duplicate = duplicate
        """Whether an earlier job had its unique or idempotency key. `id` is then that job's."""
        self.on_duplicate: Callable[[], object] | None = None
        """Called if it is the commit that finds it to be one."""
        self.pending: Pending | None = None
        self._store = store

    def status(self) -> State:
        pending, state = self.pending, self._stored_status()
        if pending and state is State.UNKNOWN:
            if (id := pending(self.id)) is None:
                return State.PENDING
            if id != self.id:
                self.id, self.duplicate = id, True
            state = self._stored_status()
        self.pending = None
        return state

    def final_id(self) -> str:
        """Its id or, if a worker has found it to be a duplicate in an outbox, the earlier job's."""
        return backlogs.earlier_job(self._store, self.id) or self.id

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
            return found == (State.FAILED, False)  # With a timer, it will be redriven.
        return state in (State.SUCCEEDED, State.CANCELLED, State.FAILED, State.UNKNOWN)

    def result(self, timeout: Duration | None = None) -> _Result:
        """Wait for what `handle` returned. The class needs `keep_result`.

        Raises `JobFailed` if the job has failed for good, and `ResultTimeout` after `timeout`.
        """
        watch = Watch(self._store, self._locate, timeout, only_the_end=True)
        for _ in watch.updates():
            pass
        result = self._outcome(watch)
        return self.result(timeout) if result is _RETRIED else cast(_Result, result)

    def watch(self, timeout: Duration | None = None) -> Iterator[Update]:
        """How the job stands now, and then after each change until it has ended.

        Raises `ResultTimeout` if it has not ended within `timeout`.
        """
        return Watch(self._store, self._locate, timeout).updates()

    def logs(self) -> list[str]:
        """The lines that it has written with `attempt.log`, as far as they are kept."""
        return [line.text for line in kept_lines(self._store, self._locate()[0])]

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
        OutgoingSignal(self._store, self.id, name, value, self._locate).submit()

    async def asignal(self, name: str, value: Any = None) -> None:
        await asyncio.to_thread(self.signal, name, value)

    async def astatus(self) -> State:
        return await asyncio.to_thread(self.status)

    async def adone(self) -> bool:
        return await asyncio.to_thread(self.done)

    async def aresult(self, timeout: Duration | None = None) -> _Result:
        watch = Watch(self._store, self._locate, timeout, only_the_end=True)
        async for _ in watch.aupdates():
            pass
        if watch.result:  # The last update brought it, so nothing more has to be read.
            return cast(_Result, self._outcome(watch))
        result = await asyncio.to_thread(self._outcome, watch)
        return await self.aresult(timeout) if result is _RETRIED else cast(_Result, result)

    def awatch(self, timeout: Duration | None = None) -> AsyncIterator[Update]:
        return Watch(self._store, self._locate, timeout).aupdates()

    async def alogs(self) -> list[str]:
        return await asyncio.to_thread(self.logs)

    async def acancel(self, *, running: bool = False) -> bool:
        return await asyncio.to_thread(self.cancel, running=running)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}{' duplicate' if self.duplicate else ''}>"

    def _locate(self) -> tuple[str, bool]:
        is_pending = self.pending is not None and self.status() is State.PENDING
        return self.id, is_pending

    def _outcome(self, watch: Watch) -> Any:
        """What `result` gives once the watch has ended."""
        if watch.result:
            return load_result(note_queries.result_in(self._store, watch.result))
        if watch.state is State.FAILED:
            _raise_error_of(job := job_queries.read_job(self._store, self.id, detail=True))
            if job and job.state is not State.FAILED:
                return _RETRIED
        if watch.state is State.CANCELLED:
            raise NotFound(f"The job {self.id} was cancelled, so it has no result.")
        if (kept := job_queries.read_result(self._store, self.id)) is not None:
            return load_result(kept)
        raise NotFound(
            f"No result is kept for the job {self.id}: it was deleted, its result has "
            'expired, or its class needs an option such as keep_result = "1h".'
        )


def _raise_error_of(job: JobRecord | None, note: str = "") -> None:
    """Unless it is no longer failed."""
    if job and job.error and job.reason:
        error = JobFailed(job.error.type, job.error.message, job.error.traceback, job.reason)
        error.add_note(f"It comes from the job {job.job} {job.id}. {note}".strip())
        raise error


class WorkflowRef(JobRef[WorkflowRecord]):
    """A chain or a batch. Its summary is kept for an hour after it has ended."""

    __slots__ = ()

    def progress(self) -> WorkflowRecord:
        if workflow := workflow_queries.read_workflow(self._store, self.id):
            return workflow
        raise workflow_queries.no_such_workflow(self.id)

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
        workflow = workflow_queries.read_workflow(self._store, self.id)
        return workflow.state if workflow else State.UNKNOWN

    def cancel(self, *, running: bool = False) -> bool:
        """Start no more of its jobs. Those that have started finish, unless `running`."""
        return cancelling.cancel_workflow(self._store, self.id, running)

    def _outcome(self, watch: Watch) -> Any:
        workflow = self.progress()
        if workflow.state in (State.FAILED, State.CANCELLED):
            counts = f"{workflow.failed} failed and {workflow.cancelled} were cancelled"
            summary = f"Of {workflow.total} members, {counts}."
            if workflow.state is State.FAILED:
                _raise_error_of(next(self.failures(), None), summary)
            raise JobFailed("WorkflowFailed", summary)
        return workflow if workflow.state is State.SUCCEEDED else _RETRIED


class JobRefs(Sequence[JobRef]):
    """The refs of a bulk dispatch, in order, at a few bytes each."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.pending: Pending | None = None
        self._ids = bytearray()
        self._duplicates: dict[str, str] = {}
        self._given_out: dict[int, JobRef] | None = None
        """While a transaction holds the jobs: the refs that the app has taken, by index."""

    def hold(self, ids: Sequence[str]) -> None:
        """A transaction has these jobs. The next `add` replaces them with what became of them."""
        self.add(ids, {})
        self._given_out = {}

    def add(self, ids: Sequence[str], duplicates: dict[str, str]) -> None:
        self._duplicates.update(duplicates)
        added = "".join(ids).encode()
        if self._given_out is None:
            self._ids += added
            return
        given_out, self._given_out, self._ids = self._given_out, None, bytearray(added)
        for index, ref in given_out.items():
            ref.pending = self.pending
            if ids:
                final = self[index]
                ref.id, ref.duplicate = final.id, final.duplicate

    def __len__(self) -> int:
        return len(self._ids) // ID_LENGTH

    @overload
    def __getitem__(self, index: int) -> JobRef: ...
    @overload
    def __getitem__(self, index: slice) -> list[JobRef]: ...
    def __getitem__(self, index: int | slice) -> JobRef | list[JobRef]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        index = range(len(self))[index]
        start = index * ID_LENGTH
        id = self._ids[start : start + ID_LENGTH].decode()
        ref = JobRef(self._duplicates.get(id, id), self._store, id in self._duplicates)
        ref.pending = self.pending
        return ref if self._given_out is None else self._given_out.setdefault(index, ref)


class QueuedRefs(JobRefs):
    """The `queued` of an error from a bulk dispatch."""

    def __init__(self, refs: JobRefs) -> None:
        vars(self).update(vars(refs))

    def __reduce__(self) -> tuple[Any, ...]:
        """A process pool pickles errors. A ref has a connection, so only its id goes along."""
        return list, ([ref.id for ref in self],)
