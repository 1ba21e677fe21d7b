"""A selection: the jobs that match filters. It is listed, counted, retried, deleted or cancelled.

`Client`, the commands and the dashboard all go through it, so a filter means the same everywhere.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import islice

from jobqueue.admin import consequences, search
from jobqueue.admin.failure_index import FailureIndex
from jobqueue.admin.filters import PENDING, Filters, to_states
from jobqueue.admin.query import Query
from jobqueue.admin.search import Progress
from jobqueue.engine.queries import failure_queries, job_queries
from jobqueue.engine.queries.reading import server_now
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import operating
from jobqueue.history import history_queries
from jobqueue.model import clock
from jobqueue.model.durations import Rate, format_duration, to_rate
from jobqueue.model.errors import ConfigError
from jobqueue.model.failure import Reason
from jobqueue.model.findings import Page
from jobqueue.model.overview import COUNTED_STATES, Cause
from jobqueue.model.records import JobRecord, State
from jobqueue.model.wording import counted

_IDS_TOLD = 5
_WAIT_FOR_WORKERS, _LOOK_EVERY = 2.0, 0.02
"""In seconds."""

WHY_NOT_RETRIED = {
    "outcome_unknown": "the outcome is unknown, so the effect may have taken place. Find out, then "
    "retry by id, or name the reason outcome_unknown in a filter (--reason)",
    "superseded": "a later dispatch has superseded the payload, and a retry would undo that. "
    "Delete the job, or retry it by its id if the old payload is wanted",
    "unique": "an unfinished job has the same unique key. Retry when it has ended",
    "workflow": "the workflow has been cancelled. Dispatch the work anew if it is needed",
}


@dataclass
class Retried:
    count: int = 0
    blocked: dict[str, str] = field(default_factory=dict)
    """The ids of the jobs that stay failed, each with the reason."""
    seconds: float = 0
    """The time over which the jobs are spread."""

    def __str__(self) -> str:
        spread = f", spread over {format_duration(self.seconds)}" if self.seconds >= 1 else ""
        return f"Retried {counted(self.count, 'job')}{spread}."

    def refusals(self) -> Iterator[str]:
        """A sentence for each reason for which jobs have stayed failed."""
        for reason in dict.fromkeys(self.blocked.values()):
            ids = [id for id, why in self.blocked.items() if why == reason]
            some = ", ".join(ids[:_IDS_TOLD]) + (", …" if ids[_IDS_TOLD:] else "")
            yield f"{counted(len(ids), 'job')} stayed failed ({some}): {reason}."


@dataclass
class Cancelled:
    count: int
    running: int
    """How many more are still running. None of them will start again."""

    def __str__(self) -> str:
        return f"Cancelled {counted(self.count, 'job')}.{self.about_running}"

    @property
    def about_running(self) -> str:
        jobs = counted(self.running, "running job")
        return f" {jobs} may finish, and will not start again." if self.running else ""


@dataclass(frozen=True)
class Selection:
    store: Store
    filters: Filters
    as_of: datetime | None = None
    """Jobs that arrive or fail after this time are not in it, and durations count back from it."""
    _unseen: set[str] = field(default_factory=set, compare=False, repr=False)
    """Shared with the selections that are made from this one."""

    def pinned(self) -> "Selection":
        """As it is now, so that an action takes no more than was counted, and comes to an end."""
        if self.as_of:
            return self
        now = server_now(self.store)
        clock.sleep(0.001)  # Jobs may yet arrive in the present millisecond, so it has to be over.
        return replace(self, as_of=now)

    def failed(self) -> "Selection":
        """The part that can be retried or deleted."""
        return self._within([State.FAILED], "`jobqueue cancel all` deletes unfinished ones.")

    def pending(self) -> "Selection":
        """The part that can be cancelled."""
        return self._within(PENDING, "`jobqueue flush` deletes failed ones.")

    def jobs(
        self, limit: int | None = None, progress: Progress | None = None, detail: bool = True
    ) -> Iterator[JobRecord]:
        """Found as you iterate. Without `detail` they may lack payloads and tracebacks."""
        return islice(search.find(self.store, self._query, progress, detail), limit)

    def count(self, progress: Progress | None = None) -> int:
        if self.is_counted():
            return self.estimate()
        return sum(1 for _ in self.jobs(progress=progress, detail=False))

    def estimate(self) -> int:
        """About how many jobs a search examines."""
        return search.estimate(self.store, self._query)

    def page(self, cursor: str | None = None, most: int = 50) -> Page:
        """One bounded step of `jobs`. Pass the page's cursor to go on."""
        return search.step(self.store, self._query, cursor, most)

    def count_page(self, cursor: str | None = None) -> Page:
        """The same for `count`."""
        if cursor is None and self.is_counted():
            total = self.estimate()
            return Page([], total, None, total, total, self.unseen())
        return replace(search.step(self.store, self._query, cursor, detail=False), jobs=[])

    def unseen(self) -> list[str]:
        """What its searches so far could not look at, in sentences."""
        return search.unseen(self.store, self._query)

    def is_counted(self) -> bool:
        """Whether `count` and `causes` need not read each job."""
        query = self._query
        if query.states == [State.FAILED]:
            return FailureIndex.of(self.store, query).is_exact
        has_history = any(state not in COUNTED_STATES for state in query.states)
        return query.given <= ({"state"} if has_history else {"state", "queue"})

    def causes(self, limit: int | None = None) -> list[Cause]:
        """Its failed jobs grouped by cause, the most common first."""
        failed = self.failed()
        index = FailureIndex.of(self.store, failed._query)
        if index.is_exact:
            return index.causes(self.store, limit)
        return failure_queries.tally(self.store, _batches(failed._failed_ids()))[:limit]

    def consequences(self) -> list[str]:
        """What else goes if its jobs are deleted or cancelled, in sentences."""
        if self._query.ids is None:
            return consequences.of_deleting_many(self.store, State.FAILED in self._query.states)
        each = (line for job in self.jobs() for line in consequences.of_deleting(self.store, job))
        return list(dict.fromkeys(each))

    def retry(self, rate: str | Rate | None = "100/s", progress: Progress | None = None) -> Retried:
        """Its failed jobs, oldest first, spread at `rate`. None queues them at once.

        A job whose effect may have taken place stays failed, unless a filter names that reason.
        """
        failed = self.failed().pinned()
        before, repeats = failed._query.until, failed._query.reason is Reason.OUTCOME_UNKNOWN
        interval = 0 if rate is None else 1 / to_rate(rate).per_second
        blocked, due = dict[str, str](), 0.0

        def revive(ids: list[str]) -> int:
            nonlocal due
            # A slow search must not let the jobs that it finds late start all at once.
            due = max(due, self.store.now())
            revived, left = operating.revive(
                self.store, ids, before, due, interval, repeats=repeats
            )
            due += revived * interval
            blocked.update({id: WHY_NOT_RETRIED[why] for id, why in left.items()})
            return revived

        count = _apply(revive, failed._failed_ids(), progress)
        operating.conclude(self.store, count, "failed job", "retried")
        return Retried(count, blocked, max(0, count - 1) * interval)

    def delete(self, progress: Progress | None = None) -> int:
        """Deletes its failed jobs, and returns how many there were."""
        failed = self.failed().pinned()

        def forget(ids: list[str]) -> int:
            return operating.forget(self.store, ids, failed._query.until)

        count = _apply(forget, failed._failed_ids(), progress)
        operating.conclude(self.store, count, "failed job", "deleted")
        return count

    def cancel(self, progress: Progress | None = None) -> Cancelled:
        """Deletes its ready, delayed and waiting jobs, however they move meanwhile.

        One that a worker holds may finish its run, but is not started again.
        """
        query, held = self.pending().pinned()._query, set[str]()

        def cancel(ids: list[str]) -> int:
            done = operating.cancel_jobs(self.store, ids, "afterwards", query.now, query.queue)
            held.update(done.held)
            return done.deleted

        count = sum(_apply(cancel, ids, progress) for ids in search.passes(self.store, query))
        running = self._await_return(held)
        ended = (history_queries.find(self.store, id) for id in held - running)
        count += sum(found[0] is State.CANCELLED for found in ended if found)
        operating.conclude(self.store, count, "job", "cancelled")
        return Cancelled(count, len(running))

    @cached_property
    def _query(self) -> Query:
        return Query(self.store, self.filters, self.as_of, self._unseen)

    def _within(self, states: Sequence[State], remedy: str) -> "Selection":
        named = to_states(states if (given := self.filters.get("state")) is None else given)
        if not (left := [state for state in named if state in states]):
            raise ConfigError(
                f"state is {', '.join(named) or 'empty'}, and this takes only "
                f"{' or '.join(states)} jobs. {remedy}"
            )
        return replace(self, filters={**self.filters, "state": left})

    def _failed_ids(self) -> Iterator[str]:
        """The oldest first."""
        index = FailureIndex.of(self.store, self._query)
        if index.is_exact:
            return map(failure_queries.id_at, index.positions(self.store, newest_first=False))
        jobs = search.find(self.store, self._query, detail=False, newest_first=False)
        return (job.id for job in jobs)

    def _await_return(self, held: set[str]) -> set[str]:
        """Workers soon hand back most of what they hold. Returns the ids that they have not."""
        deadline = clock.monotonic() + _WAIT_FOR_WORKERS
        while held:
            jobs = job_queries.read_jobs(self.store, sorted(held))
            held = {job.id for job in jobs if job.state is State.RUNNING}
            if not held or clock.monotonic() >= deadline:
                break
            clock.sleep(_LOOK_EVERY)
        return held


def _apply(
    action: Callable[[list[str]], int], ids: Iterable[str], progress: Progress | None
) -> int:
    """Calls the action for one batch after another, and returns how many jobs it has taken."""
    count = 0
    for batch in _batches(ids):
        count += (taken := action(batch))
        if progress:
            progress(taken)
    return count


def _batches(ids: Iterable[str]) -> Iterator[list[str]]:
    ids = iter(ids)
    while batch := list(islice(ids, operating.BATCH)):
        yield batch
