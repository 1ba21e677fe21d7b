"""Outcomes and times, added up in the worker so that Redis need hear of them only now and then."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from jobqueue.engine.transitions.messages import Report
from jobqueue.history.statistics import histogram
from jobqueue.model import clock
from jobqueue.worker.execution.run import Run

_queue_and_class = attrgetter("queue", "job_name")
_MOST_RUNS = 10_000
"""With so many, they are due at once: a second's worth of quick jobs would take megabytes."""


@dataclass(slots=True)
class _Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    runs: list[float] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)


class Statistics:
    def __init__(self, delay: float) -> None:
        self.due_at = math.inf
        self._delay = delay
        self._runs = 0
        self._tallies: defaultdict[tuple[str, str], _Tally] = defaultdict(_Tally)

    def add(self, runs: list[Run]) -> float:
        """Takes runs that have called `handle`, and returns the seconds that they took."""
        self._runs += len(runs)
        delay = self._delay if self._runs < _MOST_RUNS else 0
        self.due_at = min(self.due_at, clock.monotonic() + delay)
        seconds = 0.0
        for key, group in groupby(runs, _queue_and_class):
            tally, alike = self._tallies[key], list(group)
            durations = [run.seconds or 0 for run in alike]
            tally.runs += durations
            tally.waits += [run.started_at - run.ready_at / 1000 for run in alike]
            tally.outcomes["succeeded"] += [run.decision for run in alike].count(None)
            seconds += sum(durations)
        return seconds

    def count(self, run: Run, outcome: str) -> None:
        """For any outcome but a plain success."""
        self.due_at = min(self.due_at, clock.monotonic() + self._delay)
        self._tallies[_queue_and_class(run)].outcomes[outcome] += 1

    def move_to(self, report: Report) -> None:
        for (queue, name), tally in self._tallies.items():
            counts: dict[str, float] = dict(+tally.outcomes)
            counts |= histogram("run", tally.runs) | histogram("wait", tally.waits)
            report.statistics.append((queue, name, counts))
        self._tallies.clear()
        self._runs, self.due_at = 0, math.inf
