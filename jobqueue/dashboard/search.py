"""The jobs that a URL asks for.

A request takes one bounded step of the search. The address of the next step carries all that is
known so far, so a search needs no memory here, and stops when the browser stops asking.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

from jobqueue.admin import grammar
from jobqueue.admin.filters import Filters, to_states, unpacked
from jobqueue.admin.selection import Selection
from jobqueue.dashboard.visit import Visit
from jobqueue.model.findings import Page
from jobqueue.model.overview import COUNTED_STATES, Cause
from jobqueue.model.records import State

PAGE = 50
MOST_TICKED = 4 * PAGE


@dataclass(frozen=True)
class Search:
    visit: Visit
    selection: Selection
    state: State | None
    """That of its tab."""
    terms: dict[str, Any]
    """Its other filters."""

    @classmethod
    def of(cls, visit: Visit, tab: str = "") -> "Search":
        """`q` is the search box. Filters may also have parameters of their own, as in links."""
        filters: dict[str, Any] = {name: visit.text(name) or None for name in grammar.FILTERS}
        typed = f"{visit.text('payload')} {visit.text('q')}".strip()
        filters = {"state": tab} | dict(unpacked(cast(Filters, filters)))
        filters |= unpacked({"search": typed or None})
        if filters["state"].lower() in ("", "all"):
            del filters["state"]
        states = to_states(filters.get("state", ()))
        state = states[0] if len(states) == 1 else None
        terms = {name: text for name, text in filters.items() if name != "state" or not state}
        return cls(visit, visit.client.select(**filters), state, terms)

    def text(self, **changes: object) -> str:
        """What its box shows, with the changes."""
        return grammar.written(self.terms | changes)

    def address(self, **changes: object) -> str:
        """Of this search's first page, with the changes."""
        query = {"state": self.state, "q": self.text()} | changes
        if query["state"] == State.FAILED:
            return self.visit.url("/failed", **query | {"state": None})
        return self.visit.url("/jobs", **query)

    def step(self) -> Page:
        """With the jobs that earlier steps have found for the same page."""
        earlier = self.visit.text("found").split()[: PAGE - 1]
        step = self.selection.page(self.visit.text("cursor") or None, PAGE - len(earlier))
        jobs = [*self.visit.client.jobs(ids=earlier, state=self.state), *step.jobs]
        return replace(step, jobs=list({job.id: job for job in jobs}.values()))

    def count(self, step: Page) -> int | None:
        """Of all matches, if that is cheap to learn."""
        if not step.cursor:
            return step.count
        if self.selection.is_counted():
            return step.total
        if self.terms.keys() & {"search", "text", "error", "reason"}:
            return None
        step = self.selection.count_page()
        return None if step.cursor else step.count

    def causes(self, most: int) -> list[Cause]:
        """The largest, if the index of failures has the answer. Otherwise none."""
        is_timed = self.terms.keys() & {"since", "older_than"}
        is_cheap = self.state is State.FAILED and not is_timed and self.selection.is_counted()
        return self.selection.causes(most) if is_cheap else []

    def counts(self) -> dict[str, int]:
        """For the tabs. A count that would ignore one of the filters is left out."""
        if self.terms.keys() - {"queue"}:
            return {}
        chosen = self.terms.get("queue", "").lower()
        queues = [queue for name, queue in self.visit.status.queues.items() if chosen in ("", name)]
        counts = {state: sum(getattr(q, state) for q in queues) for state in COUNTED_STATES}
        ended = {} if chosen else self.visit.client.history_counts()
        return counts | {state.value: count for state, count in ended.items()}
