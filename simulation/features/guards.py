"""Breakers and limits. A class's options name each by its class, with its arguments."""

from collections import defaultdict
from itertools import pairwise
from math import inf

import jobqueue
from jobqueue import NotFound
from simulation.feature import Feature
from simulation.features.retries import tries_of
from simulation.world.kernel import kernel

GUARDS = ("Concurrency", "RateLimit", "CircuitBreaker", "RetryBudget")
PERIOD = 1.0
_PATIENCE = 4
STARTS_WITHIN = 0.1
"""Of being admitted."""


def name_of(run, kind):
    return run.options[kind][0].format(key=run.job.key)


def _starts(runs):
    """Gathered runs are one start, which the first of them stands for."""
    first_of_call = {}
    for run in runs:
        first_of_call.setdefault(run.call or run, run)
    return list(first_of_call.values())


def settings_of(world, kind):
    classes = (each for release in world.releases for each in release.options.values())
    return [options[kind][1] for options in classes if kind in options]


class Guards(Feature):
    options = GUARDS
    actions = {"hold breaker": 1}
    traits = (*GUARDS, *actions, "probe")
    popularity = {"Concurrency": 1.5, "probe": 2, "hold breaker": 2}
    waits = ("concurrency", "rate", "breaker", "budget")

    def __init__(self, world=None):
        super().__init__(world)
        self._holds = []
        self._good_probes = []

    def draw_options(self, author, options):
        """Each is a name and one setting, which all classes share as the docs ask."""
        shared = author.story.seed
        settings = {
            "Concurrency": 1 + shared % 3 // 2,
            "RateLimit": (2, 4, 5)[shared % 3],
            "CircuitBreaker": author.has("probe"),
            "RetryBudget": 1,
        }
        for kind, setting in settings.items():
            if author.wants(kind, 0.7):
                options[kind] = (author.choice(("all", "each:{key}")), setting)

    def declare(self, body):
        makers = {
            "Concurrency": jobqueue.Concurrency,
            "RateLimit": lambda name, count: jobqueue.RateLimit(
                name, f"{count}/s", burst=count // 2 if count < 5 else None, cost=body.get("cost")
            ),
            "CircuitBreaker": self._breaker,
            "RetryBudget": lambda name, count: jobqueue.RetryBudget(name, 0.2, floor=f"{count}/s"),
        }
        body["guards"] = [make(*body.pop(kind)) for kind, make in makers.items() if kind in body]

    def _breaker(self, name, has_probe):
        probe = self._probe if has_probe else None
        waits = {"cooldown": 0.5, "max_cooldown": 1, "patience": _PATIENCE}
        return jobqueue.CircuitBreaker(name, window=2, min_calls=2, probe=probe, **waits)

    def _probe(self):
        kernel.compute(0.05)
        if kernel.chance.random() < 0.4:
            raise OSError
        self._good_probes.append(kernel.now)

    def draw_hold_breaker(self, author):
        names = [
            each["CircuitBreaker"][0]
            for each in author.story.classes.values()
            if "CircuitBreaker" in each
        ]
        if names:
            return {"name": author.choice(names).format(key="x"), "seconds": author.choice((1, 3))}
        return None

    def do_hold_breaker(self, name, seconds):
        self.world.operate(self._hold, name, seconds)

    def _hold(self, name, seconds):
        world = self.world
        with world.observing():
            try:
                world.client.open_breaker(name)
            except NotFound:
                return
        world.note(f"holds the breaker {name} open")
        began = kernel.now
        kernel.sleep(seconds)
        self._holds.append((name, began, kernel.now))
        with world.observing():
            world.client.reset_breaker(name)
        world.note(f"resets the breaker {name}")

    def ready_by(self, job):
        """Only behind one limit, where no other job can have the turn and wait elsewhere."""
        classes = self.world.release.options.values()
        kinds = {kind for kind in GUARDS for options in classes if kind in options}
        if job.options.keys().isdisjoint(GUARDS):
            return 0
        if (
            kinds not in ({"Concurrency"}, {"RateLimit"})
            or len({each.queue for each in self.world.ledger.jobs}) > 1
        ):
            return inf
        [kind], first = kinds, job.runs[0]
        earlier = [
            run
            for run in self.world.ledger.runs
            if kind in run.options
            and kind in first.options
            and name_of(run, kind) == name_of(first, kind)
            and run.began < first.began
        ]
        return max(
            (run.ended if kind == "Concurrency" else run.began + PERIOD for run in earlier),
            default=0,
        )

    def check(self):
        checks = self._check_concurrency, self._check_rate, self._check_breaker, self._check_budget
        for kind, check in zip(GUARDS, checks, strict=True):
            runs = defaultdict(list)
            for run in self.world.ledger.runs:
                if kind in run.options:
                    runs[name_of(run, kind)].append(run)
            for name, of_guard in runs.items():
                check(name, of_guard, max(settings_of(self.world, kind)))

    def _check_concurrency(self, name, runs, limit):
        runs = [run for run in _starts(runs) if not self.world.may_be_disowned(run)]
        for run in runs:
            beside = [str(other) for other in runs if other.began <= run.began < other.ended]
            self.world.expect(len(beside) <= limit, "No concurrency limit is exceeded", beside)

    def _check_rate(self, name, runs, count):
        runs = _starts(runs)
        for first, last in zip(runs, runs[count:], strict=False):
            self.world.expect(
                last.began - first.began > PERIOD - STARTS_WITHIN
                or self._is_disturbed(first.began, last.began),
                "No rate limit is exceeded",
                f"{count + 1} start from {first} to {last}",
            )

    def _check_budget(self, name, runs, floor):
        """Retries stay within a fifth of the first tries, plus the floor and what it has saved."""
        runs = _starts(runs)
        retries = [run for run in runs if run.number > 1]
        spare = 0.2 * (len(runs) - len(retries)) + floor + 1
        for position, first in enumerate(retries):
            for count, last in enumerate(retries[position:], 1):
                self.world.expect(
                    count <= spare + floor * (last.began - first.began)
                    or self._is_disturbed(first.began, last.began),
                    "No retry budget is exceeded",
                    f"{count} retries start from {first} to {last}",
                )

    def _check_breaker(self, name, runs, has_probe):
        world = self.world
        for held, began, ended in self._holds:
            for run in runs if held == name else ():
                is_held = began + STARTS_WITHIN < run.began < ended
                is_excused = self._is_disturbed(began, run.began)
                world.expect(not is_held or is_excused, "No job passes a breaker that is held", run)
        if self._holds or len(world.releases) > 1:
            return
        signs = [run.ended for run in runs if run.outcome == "returned"] + self._good_probes
        for job in {run.job: None for run in runs}:
            for failed, last in pairwise(job.runs):
                is_last_try = last.number == tries_of(last.options) > failed.number
                if is_last_try and not self._is_disturbed(failed.began, last.began):
                    patience = inf if has_probe else _PATIENCE
                    world.expect(
                        any(failed.began < sign < last.began for sign in signs)
                        or last.began > failed.began + patience
                        or world.ledger.acts_on(job, "hurry", failed.began, last.began),
                        "A job keeps its last try until its service is seen to work",
                        last,
                    )

    def _is_disturbed(self, since, until):
        return not self.world.is_calm(since, until) or self.world.was_rolled_back(since, until)
