"""The search's shortcut for failed jobs, which Redis indexes by time and by cause.

Where the index answers a whole query, counts and bulk actions read no job. Otherwise it narrows
down the jobs that search.py reads.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from jobqueue.admin.query import Query
from jobqueue.engine.queries import failure_queries
from jobqueue.engine.queries.failure_queries import Span, stored_ids
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import operating
from jobqueue.model.overview import Cause

_CAUSES_READ, _CAUSES_MERGED = 2000, 100
"""Past these, reading each failure is cheaper than answering from the causes."""
_SMALLEST_PAGE = 25
_IN_THE_INDEX = {"state", "since", "older_than", "cause"}
_IN_A_CAUSE = {"queue", "job"}


@dataclass(frozen=True)
class FailureIndex:
    """The part of the index that holds the matches of a query."""

    span: Span
    query: Query = field(compare=False)
    cause_ids: tuple[str, ...] | None = None
    """A cause has one queue and one job, so listing causes answers those two filters."""

    @classmethod
    def of(cls, store: Store, query: Query) -> "FailureIndex":
        index = cls(Span(query.since, query.until, query.cause), query)
        return index._by_causes(store) if query.given & _IN_A_CAUSE else index

    @property
    def is_exact(self) -> bool:
        """Whether the index alone answers it, without reading each failure."""
        by_causes = set() if self.cause_ids is None else _IN_A_CAUSE
        return self.query.given <= _IN_THE_INDEX | by_causes

    def positions(
        self, store: Store, newest_first: bool, after: str | None = None
    ) -> Iterator[str]:
        """What the index has for it, all of which matches only if it `is_exact`."""
        spans = self._spans()
        # Merging reads a page of every span before it gives its first position.
        page_size = max(_SMALLEST_PAGE, operating.BATCH // max(1, len(spans)))
        each = (
            failure_queries.positions(store, span, newest_first, after, page_size) for span in spans
        )
        return heapq.merge(*each, reverse=newest_first)

    def count(self, store: Store) -> int:
        """How many `positions` there are."""
        return sum(failure_queries.count(store, span) for span in self._spans())

    def causes(self, store: Store, limit: int | None) -> list[Cause]:
        """The most common first."""
        if self.span.cause:
            # Any of its failures names the cause, however many other causes there are.
            ids = list(map(failure_queries.id_at, islice(self.positions(store, True), 1)))
            found = failure_queries.tally(store, [ids]) if ids else []
            named = [replace(cause, id=self.span.cause) for cause in found]
        else:
            known = filter(self._includes, failure_queries.causes(store))
            # Within a span of time, any cause may be the most common.
            is_timed = self.query.given & {"since", "older_than"}
            named = list(islice(known, None if is_timed else limit))
        counted = (
            replace(cause, count=failure_queries.count(store, self.span._replace(cause=cause.id)))
            for cause in {cause.id: cause for cause in named}.values()
        )
        found = sorted((cause for cause in counted if cause.count), key=lambda cause: -cause.count)
        return found[:limit]

    def _by_causes(self, store: Store) -> "FailureIndex":
        if (causes := failure_queries.all_causes(store, _CAUSES_READ)) is None:
            return self
        ids = {self.span.cause or cause.id for cause in causes if self._includes(cause)}
        return replace(self, cause_ids=tuple(sorted(ids))) if len(ids) <= _CAUSES_MERGED else self

    def _spans(self) -> list[Span]:
        if self.cause_ids is None:
            return [self.span]
        return [self.span._replace(cause=id) for id in self.cause_ids]

    def _includes(self, cause: Cause) -> bool:
        if self.span.cause and stored_ids(self.span.cause).isdisjoint(stored_ids(cause.id)):
            return False
        return self.query.includes(cause.queue, cause.job)
