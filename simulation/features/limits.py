"""What changes a rate limit's count: costs, `spent`, `Throttled` and an operator's `set_limit`.

With the trait `cost`, every RateLimit of the story is weighted by the payload's `units`.
"""

from math import inf
from typing import NamedTuple

from pydantic import Field

import jobqueue
from jobqueue import NotFound
from simulation.feature import Feature
from simulation.features.guards import PERIOD, STARTS_WITHIN, name_of, settings_of
from simulation.world.kernel import kernel

_UNITS = (1, 2, 1.5, 1)
_LOWERED = {"RateLimit": 2, "Concurrency": 1}
_THROTTLED_FOR = 1.2
_TIME_TO_REPORT = 0.3


class Lowering(NamedTuple):
    kind: str
    name: str
    began: float
    ended: float


def _cost(run):
    return _UNITS[run.job.n % len(_UNITS)] if "cost" in run.options else 1


def _spent(run):
    """At least 1, so that the plain count of starts holds too."""
    return run.job.extras.get("spent", _cost(run))


class Limits(Feature):
    options = ("cost",)
    verbs = ("Throttled",)
    actions = {"lower limit": 1.5}
    traits = (*options, *verbs, *actions, "spent")
    popularity = {"cost": 2, "spent": 2, "Throttled": 1.5, "lower limit": 1.5}

    def __init__(self, world=None):
        super().__init__(world)
        self._lowerings = []

    def draw_options(self, author, options):
        if author.has("cost"):
            options["cost"] = "{units}"

    def draw_job(self, author, job):
        if author.has("cost") and author.wants("spent", 0.4):
            job["spent"] = author.choice((1, 3))

    def declare(self, body):
        if body.pop("cost", None):
            body["__annotations__"] = body["__annotations__"] | {"units": float}
            body["units"] = Field(default_factory=lambda job: float(_UNITS[job["n"] % len(_UNITS)]))

    async def during(self, run):
        if "spent" in run.job.extras:
            run.instance.attempt.spent(_spent(run))

    async def run_Throttled(self, run):
        run.wait = _THROTTLED_FOR
        raise jobqueue.Throttled(after=run.wait)

    def draw_lower_limit(self, author):
        classes = author.story.classes.values()
        found = [(kind, each[kind][0]) for each in classes for kind in _LOWERED if kind in each]
        if not found:
            return None
        kind, template = author.choice(found)
        name = author.choice((template, template.format(key="x")))
        return {"kind": kind, "name": name, "seconds": author.choice((2, 4))}

    def do_lower_limit(self, kind, name, seconds):
        self.world.operate(self._lower, kind, name, seconds)

    def _lower(self, kind, name, seconds):
        world, value = self.world, _LOWERED[kind]
        with world.observing():
            try:
                world.client.set_limit(name, f"{value}/s" if kind == "RateLimit" else value)
            except (NotFound, jobqueue.ConfigError):
                return  # A deploy has removed it.
        world.note(f"lowers the {kind} {name}")
        began = kernel.now
        kernel.sleep(seconds)
        self._lowerings.append(Lowering(kind, name, began, kernel.now))
        with world.observing():
            world.client.reset_limit(name)

    def tidy_up(self):
        """A failover may have brought one back, or an outage have kept it from being reset."""
        for limit in self.world.client.limits():
            if limit.is_set:
                self.world.client.reset_limit(limit.name)

    def ready_by(self, job):
        is_throttled = any(run.outcome == "Throttled" for run in self.world.ledger.runs)
        is_changed = is_throttled or self._lowerings or "cost" in job.options
        return inf if is_changed and not job.options.keys().isdisjoint(_LOWERED) else 0

    def check(self):
        world = self.world
        limited = [run for run in world.ledger.runs if "RateLimit" in run.options]
        for run in limited:
            alike = [o for o in limited if name_of(o, "RateLimit") == name_of(run, "RateLimit")]
            if "cost" in run.options:
                self._check_units(run, alike, max(settings_of(world, "RateLimit")))
            if run.outcome == "Throttled" and not world.is_in_doubt(run):
                self._check_throttle(run, alike)
        for lowering in self._lowerings:
            self._check_lowering(lowering)

    def _check_units(self, first, runs, limit):
        """What a job owes is known only later, so each counts with the lower of its two costs."""
        within = [run for run in runs if 0 <= run.began - first.began < PERIOD - STARTS_WITHIN]
        if "cost" not in first.options:
            within = {run.call or run: run for run in within}.values()
        units = sum(min(_cost(run), _spent(run)) for run in within)
        self.world.expect(
            units <= limit or self._is_disturbed(first.began, first.began + PERIOD),
            "No period admits more units than its limit",
            f"{units} units from {first} on",
        )

    def _check_throttle(self, throttled, runs):
        ends = throttled.ended + throttled.wait
        is_cancelled = self.world.ledger.acts_on(throttled.job, "delete", until=throttled.ended)
        for run in runs if not is_cancelled else ():
            is_early = throttled.ended + (0 if run.job is throttled.job else _TIME_TO_REPORT)
            self.world.expect(
                not is_early < run.began < ends or self._is_disturbed(throttled.began, ends),
                "A throttled limit starts nothing",
                f"{run} comes after {throttled}",
            )

    def _check_lowering(self, lowering):
        kind, name, began, ended = lowering
        if self._is_disturbed(began, ended) or len(self.world.releases) > 1:
            return
        runs = [
            run
            for run in self.world.ledger.runs
            if kind in run.options
            and name in (run.options[kind][0], name_of(run, kind))
            and began + STARTS_WITHIN < run.began < ended - PERIOD
        ]
        for run in runs:
            alike = [other for other in runs if name_of(other, kind) == name_of(run, kind)]
            if kind == "RateLimit":
                self._check_units(run, alike, _LOWERED[kind])
            else:
                calls = {o.call or o for o in alike if o.began <= run.began < o.ended}
                self.world.expect(len(calls) <= _LOWERED[kind], "A limit that is set holds", run)

    def _is_disturbed(self, since, until):
        return not self.world.is_calm(since, until) or self.world.was_rolled_back(since, until)
