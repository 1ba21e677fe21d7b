"""The jobs that a URL asks for.

A request takes one bounded step of the search. The address of the next step carries all that is
known so far, so a search needs no memory here, and stops when the browser stops asking.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jobqueue.admin.filters import to_fields, to_state
from jobqueue.admin.selection import Selection
from jobqueue.dashboard.rendering import FILTER_LABELS
from jobqueue.dashboard.visit import Visit
from jobqueue.model.findings import Page
from jobqueue.model.overview import Cause
from jobqueue.model.records import JobRecord, State

PAGE = 50
STATES = (
    State.READY,
    State.RUNNING,
    State.DELAYED,
    State.WAITING,
    State.FAILED,
    State.SUCCEEDED,
    State.CANCELLED,
)
_KNOWN_OF_A_CAUSE = {"job", "queue", "cause"}


@dataclass(frozen=True)
class Unfinished:
    """How far a search has come, and the address of its next step."""

    examined: int
    total: int
    address: str


@dataclass(frozen=True)
class Listing:
    jobs: list[JobRecord]
    unfinished: Unfinished | None
    next_page: str | None
    count: int | None
    """Of all matches, if that was cheap to learn."""


@dataclass
class Search:
    visit: Visit
    state: State | None

    @classmethod
    def of(cls, visit: Visit) -> "Search":
        text = visit.text("state").lower()
        return cls(visit, None if text in ("", "all") else to_state(text))

    @cached_property
    def terms(self) -> dict[str, str]:
        """The filters as the operator typed them."""
        return {name: text for name in FILTER_LABELS if (text := self.visit.text(name))}

    @cached_property
    def selection(self) -> Selection:
        filters: dict[str, Any] = {**self.terms, "state": self.state}
        if "payload" in filters:
            filters["payload"] = to_fields([filters["payload"]])
        return self.visit.client.select(**filters)

    def address(self, **changes: object) -> str:
        """Of this search's first page, with the changes."""
        query = {"state": self.state, **self.terms, **changes}
        if query["state"] == State.FAILED:
            return self.visit.url("/failed", **query | {"state": None})
        return self.visit.url("/jobs", **query)

    def listing(self) -> Listing:
        visit = self.visit
        earlier = visit.text("found").split()[: PAGE - 1]
        step = self.selection.page(visit.text("cursor") or None, PAGE - len(earlier))
        found = [*visit.client.jobs(ids=earlier, state=self.state), *step.jobs]
        jobs = list({job.id: job for job in found}.values())
        page = visit.number("page") or 1
        if step.cursor is None:
            return Listing(jobs, None, None, len(jobs) if page == 1 else self._indexed_count)
        if len(jobs) >= PAGE:
            following = self.address(cursor=step.cursor, page=page + 1)
            return Listing(jobs, None, following, self._indexed_count)
        ids = " ".join(job.id for job in jobs)
        unfinished = unfinished_after(visit, step, self.address, found=ids, page=page)
        return Listing(jobs, unfinished, None, None)

    def causes(self, most: int) -> list[Cause]:
        """The largest, if the index of failures has the answer. Otherwise none."""
        if self.state is not State.FAILED or self.terms.keys() - _KNOWN_OF_A_CAUSE:
            return []
        if self._indexed_count is None:
            return []
        return self.selection.causes(most)

    @cached_property
    def _indexed_count(self) -> int | None:
        if self.terms.keys() & {"text", "payload", "error", "reason"}:
            return None
        step = self.selection.count_page()
        return step.count if step.cursor is None else None


def unfinished_after(
    visit: Visit, step: Page, address: Callable[..., str], **known: object
) -> Unfinished:
    examined = (visit.number("examined") or 0) + step.examined
    following = address(cursor=step.cursor, examined=examined, **known)
    return Unfinished(examined, max(examined, step.total), following)
