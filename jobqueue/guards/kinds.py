"""Guards: fleet-wide rules on when a job may start. Redis applies them; see guards/lua/."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from jobqueue.engine.store import milliseconds
from jobqueue.guards.costs import Cost
from jobqueue.model.checks import check_number, takes_arguments
from jobqueue.model.durations import Duration, Rate, to_rate, to_seconds
from jobqueue.model.errors import ConfigError
from jobqueue.payload.templates import Template


class Guard:
    """Guards of one kind and name share their state, whichever job classes use them."""

    kind: ClassVar[str]
    has_probe = False
    cost: Cost | None = None

    def __init__(self, name: str, variant: str = "", **settings: float) -> None:
        self.name = Template(name, f"{type(self).__name__}'s name")
        self.template = f"{self.kind}:{self.name.text}{variant}"
        """Names the declaration. One with payload fields makes a guard for each of their values."""
        self._variant = variant
        self._settings = settings
        self._fixed = None if self.name.fields else self._spec(self.name.render(None))
        if self._fixed:
            self.template = self._fixed["template"] = self._fixed["id"]

    def spec(self, job: object) -> dict[str, Any]:
        """What Redis needs to know of the guard that this job has to pass."""
        return self._fixed or self._spec(self.name.render(job))

    def declaration(self) -> dict[str, Any]:
        """What a worker publishes when it starts."""
        declaration = {"settings": self._settings, "has_probe": self.has_probe}
        return declaration | ({"spec": self._fixed} if self._fixed else {})

    def _spec(self, name: str) -> dict[str, Any]:
        return {
            "id": f"{self.kind}:{name}{self._variant}",
            "name": name,
            "template": self.template,
            "keyed": bool(self.name.fields),
            **self._settings,
        }


class CircuitBreaker(Guard):
    """Parks jobs while a service is down, probes it, and lets them back gradually.

    It opens when `failure_rate` of the last `window` calls failed, given at least `min_calls`.

    `probe`, sync or async, raises while the service is down. It may take the breaker's name.
    Without one, jobs are the probes, and when only last tries are left one goes every `patience`.
    """

    kind = "breaker"

    def __init__(
        self,
        name: str,
        *,
        failure_rate: float = 0.5,
        window: int = 20,
        min_calls: int | None = None,
        cooldown: Duration = 2,
        max_cooldown: Duration | None = None,
        probe: Callable[..., object] | None = None,
        patience: Duration = "10m",
    ) -> None:
        self._probe, self.has_probe = probe, probe is not None
        self._probe_takes_name = probe is not None and _takes_name(probe)
        check_number(waits := to_seconds(patience, "patience"), "patience in seconds", 0.001, 10**9)
        check_number(failure_rate, "failure_rate", 0.01, 1)
        check_number(window, "window", 1, 1000, whole=True)
        min_calls = min(10, window) if min_calls is None else min_calls
        check_number(min_calls, "min_calls", 1, window, whole=True)
        first = to_seconds(cooldown, "cooldown")
        longest = (
            max(30, first) if max_cooldown is None else to_seconds(max_cooldown, "max_cooldown")
        )
        check_number(first, "cooldown in seconds", 0.001, longest)
        super().__init__(
            name,
            failure_rate=failure_rate,
            window=window,
            min_calls=min_calls,
            cooldown=milliseconds(first),
            max_cooldown=milliseconds(longest),
            patience=milliseconds(waits),
            probe=self.has_probe,
        )

    def probe(self, name: str) -> object:
        """Calls the app's function for the breaker of this name. The result may be awaitable."""
        assert self._probe is not None
        return self._probe(name) if self._probe_takes_name else self._probe()


def _takes_name(probe: object) -> bool:
    """Whether a probe function needs the breaker's name, as one for each tenant's breaker does."""
    if takes_arguments(probe, 0):
        return False
    if takes_arguments(probe, 1):
        return True
    raise ConfigError(
        f"probe is {probe!r:.80}. Pass a function that raises while the service is down, and "
        "takes either nothing or the breaker's name."
    )


class RetryBudget(Guard):
    """Holds retries to `ratio` of recent first tries, plus `floor`. It never drops one."""

    kind = "budget"

    def __init__(self, name: str, ratio: float = 0.2, *, floor: str | Rate = "5/s") -> None:
        check_number(ratio, "ratio", 0, 100)
        rate = to_rate(floor, "floor")
        super().__init__(name, ratio=ratio, count=rate.count, period=milliseconds(rate.period))


class RateLimit(Guard):
    """Spaces starts evenly at `rate`. After a quiet spell, `burst` jobs may start at once.

    With `cost`, a number or a payload field such as "{tokens}", a start takes that many units. The
    rate and `burst` are then in units, and `burst` is by default the whole count.

    No period ever holds more than the rate's count, burst or not.
    """

    kind = "rate"

    def __init__(
        self,
        name: str,
        rate: str | Rate,
        *,
        burst: int | None = None,
        cost: str | float | None = None,
    ) -> None:
        rate = to_rate(rate)
        if burst is not None:
            check_number(burst, "burst", 1, math.ceil(rate.count), whole=True)
        self.cost = None if cost is None else Cost(cost)
        period = milliseconds(rate.period)
        # One service may have a limit per second and another per hour.
        super().__init__(
            name,
            f" per {rate.period:g}s",
            count=rate.count,
            period=period,
            burst=burst or 0,
            weighted=cost is not None,
        )


class Concurrency(Guard):
    """Lets at most `limit` jobs run at a time."""

    kind = "concurrency"

    def __init__(self, name: str, limit: int) -> None:
        check_number(limit, "limit", 1, 10**9, whole=True)
        super().__init__(name, limit=limit)


_ORDER = (CircuitBreaker.kind, RetryBudget.kind, RateLimit.kind, Concurrency.kind)


def in_asking_order(guards: Sequence[Guard]) -> tuple[Guard, ...]:
    """A job parks at the first guard that refuses it, where it should hold up the fewest others.

    So a tenant's guards come before shared ones, and long refusals before brief ones.
    """
    templates = [guard.template for guard in guards]
    for guard in guards:
        if templates.count(guard.template) > 1:
            raise ConfigError(
                f"guards has {type(guard).__name__}({guard.name.text!r}) twice. "
                "Remove one, or give it another name."
            )
    return tuple(sorted(guards, key=lambda g: (not g.name.fields, _ORDER.index(g.kind))))


def declarations(guards: Sequence[Guard]) -> dict[str, dict[str, Any]]:
    """By template, as a worker publishes them.

    Where two classes disagree on a guard's settings, none are published: each job brings its own.
    """
    declared: dict[str, dict[str, Any]] = {}
    weighted = {guard.template for guard in guards if guard.cost}
    for guard in guards:
        declaration = guard.declaration()
        if guard.template in weighted:  # Its classes that have no cost take one unit.
            declaration["settings"] = declaration["settings"] | {"weighted": True}
        first = declared.setdefault(guard.template, declaration)
        first["has_probe"] |= declaration["has_probe"]
        if first["settings"] != declaration["settings"]:
            first["settings"] = {}
    return declared


def specs_for(job: object, guards: Iterable[Guard]) -> list[dict[str, Any]]:
    """Each guard once, though two names that are built from the payload may come out the same."""
    specs = (guard.spec(job) for guard in guards)
    return list({spec["id"]: spec for spec in specs}.values())
