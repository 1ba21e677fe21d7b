"""Finding, retrying and deleting failed jobs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from typing import TypedDict, Unpack

from jobqueue.model.durations import Duration, Rate, to_rate, to_seconds
from jobqueue.model.errors import ConfigError, NotFound, WrongState
from jobqueue.model.names import to_id, to_queue
from jobqueue.model.records import Cause, JobRecord, State
from jobqueue.store import failure_queries, job_queries, operating
from jobqueue.store.failure_queries import Span
from jobqueue.store.store import Store

Progress = Callable[[int], object]
"""Called with the number of jobs dealt with since the last call."""


class Filters(TypedDict, total=False):
    queue: str | None
    job: str | None
    """A class name, with or without its module, in any letter case."""
    error: str | None
    """Text in the error's type or message, in any letter case."""
    cause: str | None
    """The id of a `Cause`."""
    since: Duration | datetime | None
    older_than: Duration | datetime | None


@dataclass(frozen=True)
class Selection:
    """The failures that match filters. Later failures are not in it, so a pass over it ends."""

    span: Span
    queue: str | None
    job: str
    error: str

    @classmethod
    def of(cls, store: Store, filters: Filters) -> "Selection":
        if unknown := filters.keys() - Filters.__annotations__.keys():
            raise ConfigError(
                f"There is no filter {min(unknown)!r}. Use {', '.join(Filters.__annotations__)}."
            )
        for name in ("job", "error", "cause"):
            if isinstance(value := filters.get(name), str) and not value.strip():
                raise ConfigError(
                    f"The {name} filter is empty. Give it some text, or leave it out."
                )
        now, queue, cause = store.now(), filters.get("queue"), filters.get("cause")
        until = _moment(filters.get("older_than"), now, "older_than")
        return cls(
            Span(
                _moment(filters.get("since"), now, "since"),
                now if until is None else min(now, until),
                cause and cause.strip().lower(),
            ),
            None if queue is None else to_queue(queue),
            (filters.get("job") or "").strip().casefold(),
            (filters.get("error") or "").strip().casefold(),
        )

    @property
    def is_indexed(self) -> bool:
        """Whether the index alone answers it, without reading each failure."""
        return not (self.queue or self.job or self.error)

    def accepts(self, queue: str, job: str, error: str) -> bool:
        return (
            self.queue in (None, queue)
            and (not self.job or f".{job.casefold()}".endswith(f".{self.job}"))
            and self.error in error.casefold()
        )

    def among(self, store: Store, positions: list[str]) -> list[str]:
        ids = [failure_queries.id_at(position) for position in positions]
        if self.is_indexed:
            return ids
        found = failure_queries.summaries(store, ids)
        return [job.id for job in found if self.accepts(job.queue, job.job, job.error)]

    def pages(self, store: Store, newest_first: bool = False) -> Iterator[list[str]]:
        for positions in failure_queries.positions(store, self.span, newest_first):
            if ids := self.among(store, positions):
                yield ids


@dataclass
class Retried:
    count: int = 0
    blocked: list[str] = field(default_factory=list)
    """Jobs left as failed, because an unfinished job has their unique key."""
    seconds: float = 0
    """The time over which the jobs are spread."""


class FailureActions:
    store: Store

    def failed(
        self, *, limit: int | None = None, detail: bool = True, **filters: Unpack[Filters]
    ) -> Iterator[JobRecord]:
        """Failed jobs, newest first. Without `detail` they lack payloads and tracebacks."""
        pages = Selection.of(self.store, filters).pages(self.store, newest_first=True)
        jobs = (job for ids in pages for job in job_queries.read_jobs(self.store, ids, detail))
        return islice((job for job in jobs if job.state is State.FAILED), limit)

    def count_failed(self, **filters: Unpack[Filters]) -> int:
        selection = Selection.of(self.store, filters)
        if selection.is_indexed:
            return failure_queries.count(self.store, selection.span)
        return sum(map(len, selection.pages(self.store)))

    def causes(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> list[Cause]:
        """Failed jobs grouped by cause, the most common first."""
        selection, causes = Selection.of(self.store, filters), failure_queries.causes(self.store)
        matching = (
            cause
            for cause in causes
            if selection.span.cause in (None, cause.id)
            and replace(selection, error="").accepts(cause.queue, cause.job, "")
        )
        if all(filters.get(name) is None for name in ("error", "since", "older_than")):
            return list(islice(matching, limit))
        narrow: Filters = {**filters, "queue": None, "job": None}
        counted = (
            replace(c, count=self.count_failed(**narrow | {"cause": c.id})) for c in matching
        )
        return sorted((c for c in counted if c.count), key=lambda c: -c.count)[:limit]

    def retry(self, id: str) -> None:
        """Give a failed job a new round of tries, now."""
        revived, blocked = operating.revive(self.store, [id := to_id(id)])
        if blocked:
            raise WrongState(
                f"The job {id} stays failed: an unfinished job has the same unique key. "
                "Retry it when that one has ended, or forget it."
            )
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
        selection = Selection.of(self.store, filters)
        return self.retry_pages(selection.pages(self.store), rate, progress, selection.span.until)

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
            retried.blocked += blocked
            if progress:
                progress(len(ids))
        retried.seconds = max(0, retried.count - 1) * interval
        if retried.count:
            operating.control(self.store, "log", log=f"{retried.count:,} failed jobs were retried")
        return retried

    def forget(self, id: str) -> None:
        """Delete a failed job."""
        if not operating.forget(self.store, [id := to_id(id)]):
            raise self._not_failed(id)
        operating.control(self.store, "log", log=f"The failed job {id} was deleted")

    def flush(self, *, progress: Progress | None = None, **filters: Unpack[Filters]) -> int:
        """Delete the matching failed jobs, and return how many there were."""
        selection, deleted = Selection.of(self.store, filters), 0
        for ids in selection.pages(self.store):
            deleted += operating.forget(self.store, ids, selection.span.until)
            if progress:
                progress(len(ids))
        if deleted:
            operating.control(self.store, "log", log=f"{deleted:,} failed jobs were deleted")
        return deleted

    def _not_failed(self, id: str) -> Exception:
        if job := job_queries.read_job(self.store, id):
            return WrongState(f"The job {id} has not failed: it is {job.state}.")
        return NotFound(
            f"There is no failed job {id} at {self.store.link.label}. "
            "`jobqueue failed` lists the ids."
        )


def _moment(value: Duration | datetime | None, now: float, what: str) -> float | None:
    if not isinstance(value, datetime):
        return None if value is None else now - to_seconds(value, what)
    if value.utcoffset() is None:
        raise ConfigError(f"{what} is {value.isoformat()}, with no time zone. Add one, such as Z.")
    return value.timestamp()
