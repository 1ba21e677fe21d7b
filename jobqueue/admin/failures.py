"""Listing, retrying and deleting failed jobs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Unpack

from jobqueue.admin.filters import Filters, Query, pinned, to_states
from jobqueue.admin.search import Progress, SearchActions, find, pages_of
from jobqueue.admin.selection import Selection
from jobqueue.dispatch.mending import mended
from jobqueue.engine.queries import failure_queries, job_queries
from jobqueue.engine.transitions import operating
from jobqueue.history import history_queries
from jobqueue.model.durations import Rate, to_rate
from jobqueue.model.errors import ConfigError, NotFound, WrongState
from jobqueue.model.names import to_id
from jobqueue.model.overview import Cause
from jobqueue.model.records import JobRecord, State

_WHY_BLOCKED = {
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


class FailureActions(SearchActions):
    max_payload: int

    def failed(
        self, *, limit: int | None = None, detail: bool = True, **filters: Unpack[Filters]
    ) -> Iterator[JobRecord]:
        """Failed jobs, newest first. Without `detail` they may lack payloads and tracebacks."""
        query = Query(self.store, _only_failed(filters))
        return islice(find(self.store, query, detail=detail), limit)

    def count_failed(self, **filters: Unpack[Filters]) -> int:
        return self.count_jobs(**_only_failed(filters))

    def causes(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> list[Cause]:
        """Failed jobs grouped by cause, the most common first."""
        selection = self._select(filters)
        if not selection.is_indexed:
            return failure_queries.tally(self.store, self._pages(selection))[:limit]
        is_timed = any(filters.get(name) is not None for name in ("since", "older_than"))
        return selection.causes(self.store, None if is_timed else limit)[:limit]

    def retry(self, id: str, *, set: Mapping[str, Any] | None = None) -> None:
        """Give a failed job a new round of tries, now.

        `set` gives fields new values first. If its class refuses those, the job stays as it is.
        """
        id, edit = to_id(id), None
        if set and (body := job_queries.read_body(self.store, id)):
            edit = operating.Edit(mended(self.store, body, set, self.max_payload), list(set))
        revived, blocked = operating.revive(self.store, [id], edit=edit)
        if blocked:
            raise WrongState(f"The job {id} stays failed: {_WHY_BLOCKED[blocked[id]]}.")
        if not revived:
            raise self._not_failed(id)

    def retry_all(
        self,
        *,
        rate: str | Rate | None = "100/s",
        progress: Progress | None = None,
        **filters: Unpack[Filters],
    ) -> Retried:
        """Retry the matching jobs, oldest first, spread at `rate`. None queues them at once."""
        selection = self._select(pinned(self.store, filters))
        return self.retry_pages(self._pages(selection), rate, progress, selection.span.until)

    def retry_pages(
        self,
        pages: Iterator[list[str]],
        rate: str | Rate | None = "100/s",
        progress: Progress | None = None,
        before: float | None = None,
    ) -> Retried:
        """Retry ids given in pages of at most 200, spread at `rate`."""
        interval = 0 if rate is None else 1 / to_rate(rate).per_second
        retried, due = Retried(), 0.0
        for ids in pages:
            # A slow search must not let the jobs that it finds late start all at once.
            due = max(due, self.store.now())
            revived, blocked = operating.revive(self.store, ids, before, due, interval)
            due += revived * interval
            retried.count += revived
            retried.blocked |= {id: _WHY_BLOCKED[why] for id, why in blocked.items()}
            if progress:
                progress(len(ids))
        retried.seconds = max(0, retried.count - 1) * interval
        operating.conclude(self.store, retried.count, "failed job", "retried")
        return retried

    def forget(self, id: str) -> None:
        """Delete a failed job."""
        if not operating.forget(self.store, [id := to_id(id)]):
            raise self._not_failed(id)
        operating.control(self.store, "log", log=f"The failed job {id} was deleted", job=id)

    def flush(self, *, progress: Progress | None = None, **filters: Unpack[Filters]) -> int:
        """Delete the matching failed jobs, and return how many there were."""
        selection = self._select(pinned(self.store, filters))
        return self.forget_pages(self._pages(selection), progress, selection.span.until)

    def forget_pages(
        self,
        pages: Iterator[list[str]],
        progress: Progress | None = None,
        before: float | None = None,
    ) -> int:
        """Delete ids given in pages of at most 200, except those that failed after `before`."""
        deleted = 0
        for ids in pages:
            deleted += operating.forget(self.store, ids, before)
            if progress:
                progress(len(ids))
        operating.conclude(self.store, deleted, "failed job", "deleted")
        return deleted

    def _select(self, filters: Filters) -> Selection:
        return Selection.of(self.store, Query(self.store, _only_failed(filters)))

    def _pages(self, selection: Selection) -> Iterator[list[str]]:
        """The matching ids, the oldest first."""
        if selection.is_indexed:
            return pages_of(map(failure_queries.id_at, selection.positions(self.store, False)))
        jobs = find(self.store, selection.query, detail=False, newest_first=False)
        return pages_of(job.id for job in jobs)

    def _not_failed(self, id: str) -> Exception:
        if job := job_queries.read_job(self.store, id):
            return WrongState(f"The job {id} has not failed: it is {job.state}.")
        if (ended := history_queries.find(self.store, id)) and ended[0] is State.SUCCEEDED:
            return WrongState(f"The job {id} has not failed: it has succeeded.")
        return NotFound(
            f"There is no failed job {id} at {self.store.link.label}. "
            "`jobqueue failed` lists the ids."
        )


def _only_failed(filters: Filters) -> Filters:
    if (state := filters.get("state")) and State.FAILED not in to_states(state):
        raise ConfigError(f"state is {state!r:.80}, and this takes only failed jobs. Leave it out.")
    return {**filters, "state": State.FAILED}
