"""What has happened, as the app and its operator saw it. The rules are checked against this.

Times are the kernel's, and infinite for what has not happened.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

SUCCESSES = ("returned", "Skip")


class Failure(NamedTuple):
    """A sign that a job had failed by then: a call of its hook, or its place in a listing."""

    seen_at: float
    reason: str
    is_announced: bool


@dataclass(eq=False)
class Job:
    """One dispatch of one job. Its payload has `n`, so each run shows whose payload it got."""

    n: int
    of: str
    key: str = "x"
    takes: float = 0
    does: list[str] = field(default_factory=list)
    """The verb of each run. After the last, it succeeds."""
    extras: dict = field(default_factory=dict)
    """What else features have drawn for it."""
    options: dict = field(default_factory=dict)
    """Those of its class when it was dispatched, and of the dispatch."""

    sent_at: float = inf
    accepted_at: float = inf
    """From then on it must not be lost. It stays infinite if the dispatch has raised."""
    stored_at: float = inf
    """By then Redis had it. That can be later, if it went by an outbox."""
    left_at: float = inf
    """When its producer was done with it."""
    is_refused: bool = False
    """Whether it must never run, as after a rollback."""
    call: object = None
    """Jobs that share this were dispatched together, in the order of their numbers."""
    ref: Any = None
    id: str | None = None
    is_duplicate: bool = False
    tick: float | None = None
    workflow: Any = None
    is_in_batch_of_children: bool = False
    waited_for: tuple["Job", ...] = ()
    """Its children, and the jobs whose refs it has given to `run`."""

    runs: list["Run"] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    def __str__(self):
        return f"job {self.n}" + ("" if self.tick is None else f" of the tick at {self.tick:.3f}")

    @property
    def queue(self):
        return self.options.get("queue", "default")

    @property
    def is_owed(self):
        """Whether something has to become of it."""
        return self.accepted_at < inf or bool(self.runs or self.failures)

    @property
    def succeeded_at(self):
        return min((run.ended for run in self.runs if run.outcome in SUCCESSES), default=inf)

    @property
    def started_at(self):
        return self.runs[0].began if self.runs else inf

    def came_before(self, other):
        if self.call is not None and self.call is other.call:
            return self.n < other.n
        return self.accepted_at < other.sent_at


@dataclass(eq=False)
class Run:
    """One call of `handle`."""

    job: Job
    instance: Any
    process: Any
    options: dict
    """Those of the class in the code that runs it."""
    number: int
    began: float
    left_at: float = inf
    outcome: str | None = None
    """`returned`, or the class name of what it raised. None if its process has died first."""
    wait: float | None = None
    """What it has asked for with `Retry` or `Release`."""
    call: object = None
    """Gathered runs that share this were one call of `handle_many`."""

    def __str__(self):
        return f"{self.job}'s run at {self.began:.3f}"

    @property
    def ended(self):
        return min(self.left_at, self.process.died_at)

    def overlaps(self, other):
        return self.began < other.ended and other.began < self.ended


@dataclass(eq=False)
class Act:
    """Something that the operator has done, which took effect, if at all, between two times."""

    effect: str
    """`delete`, `retry` or `hurry`."""
    covers: Callable[[Job], bool]
    began: float
    ended: float = inf
    is_bulk: bool = False


@dataclass
class Ledger:
    jobs: list[Job] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    acts: list[Act] = field(default_factory=list)
    processes: list[Any] = field(default_factory=list)
    rollbacks: list[tuple[float, float]] = field(default_factory=list)
    """The times whose writes a failover has lost."""

    def add(self, spec, options):
        known = {name: spec[name] for name in ("n", "of", "key", "takes", "does") if name in spec}
        extras = {name: value for name, value in spec.items() if name not in known}
        self.jobs.append(job := Job(**known, extras=extras, options=options))
        return job

    def job(self, n):
        return next((job for job in self.jobs if job.n == n), None)

    def acts_on(self, job, effect, since=0, until=inf):
        """Those that may have had that effect on the job in that time."""
        return [
            act
            for act in self.acts
            if act.effect == effect
            and act.ended > max(since, job.sent_at)
            and act.began < until
            and act.covers(job)
        ]
