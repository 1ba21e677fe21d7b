"""A selection: the jobs that match filters. It is listed, counted, retried, deleted or cancelled.

`Client`, the commands and the dashboard all go through it, so a filter means the same everywhere.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import TypeVar

from jobqueue.admin import consequences, search
from jobqueue.admin.failure_index import FailureIndex
from jobqueue.admin.filters import PENDING, Filters, Query, to_states
from jobqueue.admin.search import Progress
from jobqueue.engine.queries import failure_queries
from jobqueue.engine.queries.reading import server_now
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import operating
from jobqueue.model import clock
from jobqueue.model.durations import Rate, to_rate
from jobqueue.model.errors import ConfigError
from jobqueue.model.findings import Page
from jobqueue.model.overview import Cause
from jobqueue.model.records import JobRecord, State

_T = TypeVar("_T")

WHY_NOT_RETRIED = {
    "superseded": "a later dispatch has replaced its payload. Retry it by its id if it is wanted",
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


@dataclass(frozen=True)
class Selection:
    store: Store
    filters: Filters
    as_of: datetime | None = None
    """Jobs that arrive or fail after this time are not in it, and durations count back from it."""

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
        if search.is_counted(self.store, self._query):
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
        if cursor is None and search.is_counted(self.store, self._query):
            total = self.estimate()
            return Page([], total, None, total, total)
        return replace(search.step(self.store, self._query, cursor, detail=False), jobs=[])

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
        """Its failed jobs, oldest first, spread at `rate`. None queues them at once."""
        failed = self.failed().pinned()
        interval = 0 if rate is None else 1 / to_rate(rate).per_second
        blocked, due = dict[str, str](), 0.0

        def revive(ids: list[str]) -> int:
            nonlocal due
            # A slow search must not let the jobs that it finds late start all at once.
            due = max(due, self.store.now())
            revived, left = operating.revive(self.store, ids, failed._query.until, due, interval)
            due += revived * interval
            blocked.update({id: WHY_NOT_RETRIED[why] for id, why in left.items()})
            return revived

        count = self._apply(revive, failed._failed_ids(), progress, "failed job", "retried")
        return Retried(count, blocked, max(0, count - 1) * interval)

    def delete(self, progress: Progress | None = None) -> int:
        """Deletes its failed jobs, and returns how many there were."""
        failed = self.failed().pinned()

        def forget(ids: list[str]) -> int:
            return operating.forget(self.store, ids, failed._query.until)

        return self._apply(forget, failed._failed_ids(), progress, "failed job", "deleted")

    def cancel(self, progress: Progress | None = None) -> int:
        """Deletes its ready, delayed and waiting jobs, and returns how many there were."""
        jobs = [job for job in self.pending().pinned().jobs(detail=False) if job.queue != "?"]

        def cancel(jobs: list[JobRecord]) -> int:
            return operating.cancel_jobs(self.store, [job.id for job in jobs]).deleted

        return self._apply(cancel, jobs, progress, "job", "cancelled")

    @cached_property
    def _query(self) -> Query:
        return Query(self.store, self.filters, self.as_of)

    def _within(self, states: Sequence[State], remedy: str) -> "Selection":
        named = to_states(self.filters.get("state") or states)
        if not (left := [state for state in named if state in states]):
            raise ConfigError(
                f"state is {', '.join(named)}, and this takes only {' or '.join(states)} jobs. "
                + remedy
            )
        return replace(self, filters={**self.filters, "state": left})

    def _failed_ids(self) -> Iterator[str]:
        """The oldest first."""
        index = FailureIndex.of(self.store, self._query)
        if index.is_exact:
            return map(failure_queries.id_at, index.positions(self.store, newest_first=False))
        jobs = search.find(self.store, self._query, detail=False, newest_first=False)
        return (job.id for job in jobs)

    def _apply(
        self,
        action: Callable[[list[_T]], int],
        jobs: Iterable[_T],
        progress: Progress | None,
        noun: str,
        done: str,
    ) -> int:
        """Calls the action for one batch after another, and logs how many jobs it has taken."""
        count = 0
        for batch in _batches(jobs):
            count += action(batch)
            if progress:
                progress(len(batch))
        operating.conclude(self.store, count, noun, done)
        return count


def _batches(jobs: Iterable[_T]) -> Iterator[list[_T]]:
    jobs = iter(jobs)
    while batch := list(islice(jobs, operating.BATCH)):
        yield batch
