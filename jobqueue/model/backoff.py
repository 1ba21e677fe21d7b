"""How long to wait after a failed try."""

import inspect
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from jobqueue.model import clock
from jobqueue.model.checks import is_number_within, takes_arguments
from jobqueue.model.durations import MAX_SECONDS, Duration, to_seconds
from jobqueue.model.errors import ConfigError

Jitter = float | Literal["full", "equal", "decorrelated"]
StepsSpec = Duration | Sequence[Duration]


class Backoff(ABC):
    """A rule for the waits between tries."""

    @abstractmethod
    def wait(self, try_number: int, previous: float = 0.0) -> float:
        """Seconds to wait after failed try `try_number` (from 1). `previous` is the last wait."""


BackoffSpec = Backoff | StepsSpec | Callable[[int], Duration]


@dataclass(frozen=True)
class Exponential(Backoff):
    """What `exponential` returns."""

    base: float
    factor: float
    cap: float
    jitter: Jitter

    def wait(self, try_number: int, previous: float = 0.0) -> float:
        if self.jitter == "decorrelated":
            shortest = self.base if self.base < self.cap else self.cap / 2
            return clock.random.uniform(shortest, min(self.cap, 3 * max(previous, self.base)))
        try:
            nominal = min(self.cap, self.base * self.factor ** (try_number - 1))
        except OverflowError:
            nominal = self.cap
        return _spread(nominal, self.jitter, self.cap)


@dataclass(frozen=True)
class Ladder(Backoff):
    """What `ladder` returns, and what a list of durations means."""

    steps: tuple[float, ...]
    jitter: Jitter = 0

    def wait(self, try_number: int, previous: float = 0.0) -> float:
        return _spread(self.steps[min(try_number, len(self.steps)) - 1], self.jitter, MAX_SECONDS)


@dataclass(frozen=True)
class Computed(Backoff):
    """The user's own function of the try's number."""

    function: Callable[[int], Duration]

    def wait(self, try_number: int, previous: float = 0.0) -> float:
        return to_seconds(self.function(try_number), "the backoff function's result")


def exponential(
    base: Duration = 1, factor: float = 2, cap: Duration = 30, jitter: Jitter = 0.25
) -> Backoff:
    """Wait `base` first, then `factor` times longer after each try, and never more than `cap`.

    `jitter=0.25` turns 2 s into 1.5 to 2.5 s, "full" into 0 to 2 s and "equal" into 1 to 2 s.
    "decorrelated" draws between `base` and three times the last wait.
    """
    first, longest = to_seconds(base, "base"), to_seconds(cap, "cap")
    if first == 0:
        raise ConfigError(f"base {base!r} never grows. Use more than 0, or backoff = 0.")
    if longest < first:
        raise ConfigError(f"cap {cap!r} is below base {base!r}. Pass a cap of at least the base.")
    if not is_number_within(factor, 1, math.inf):
        raise ConfigError(f"factor {factor!r} must be a number of 1 or more, such as 2.")
    return Exponential(first, float(factor), longest, _check_jitter(jitter))


def ladder(steps: StepsSpec, jitter: Jitter = 0) -> Backoff:
    """Wait each of `steps` in turn, such as "1s 5s 1m". The last step repeats."""
    jitter = _check_jitter(jitter)
    if jitter == "decorrelated":
        raise ConfigError(
            'jitter "decorrelated" would ignore the steps of a ladder. '
            'Use exponential(), or a jitter of 0 to 1, "full" or "equal".'
        )
    return Ladder(to_steps(steps, "ladder"), jitter)


def to_backoff(spec: BackoffSpec, what: str = "backoff") -> Backoff:
    """Turn whatever a user may write into a `Backoff`, or raise a `ConfigError` naming `what`."""
    if isinstance(spec, Backoff):
        return spec
    if not callable(spec):
        return Ladder(to_steps(spec, what))
    factories: tuple[object, ...] = (exponential, ladder)
    if spec in factories:
        raise ConfigError(f"{what} must be called, as in {spec.__name__}(...).")
    if inspect.iscoroutinefunction(spec) or not takes_arguments(spec, 1):
        raise ConfigError(
            f"{what} {spec!r} must be a plain function of the try number alone, "
            "such as lambda number: 5 * number."
        )
    return Computed(spec)


def to_steps(spec: StepsSpec, what: str) -> tuple[float, ...]:
    """Read a duration, a list of them or a ladder such as "1s 5 min, 1h30m" as seconds."""
    steps: Sequence[Any]
    if isinstance(spec, str):
        # A unit belongs to the number before it; every other gap separates two steps.
        steps = re.sub(r"(?<=\d)\s+(?=[A-Za-z])", "", spec).replace(",", " ").split()
    elif isinstance(spec, Sequence) and not isinstance(spec, bytes):
        steps = spec
    else:
        steps = [spec]
    if not steps:
        raise ConfigError(f'{what} {spec!r} has no steps. Give at least one, as in "1s 10s 1m".')
    return tuple(to_seconds(step, what) for step in steps)


def _spread(nominal: float, jitter: Jitter, cap: float) -> float:
    """Draw from a range that ends at the cap. Clipping afterwards would pile waits up there."""
    if isinstance(jitter, str):
        return clock.random.uniform(0 if jitter == "full" else nominal / 2, nominal)
    return clock.random.uniform(nominal * (1 - jitter), min(cap, nominal * (1 + jitter)))


def _check_jitter(jitter: Jitter) -> Jitter:
    names: tuple[Jitter, ...] = ("full", "equal", "decorrelated")
    if isinstance(jitter, str) and (name := jitter.strip().lower()) in names:
        return names[names.index(name)]
    if is_number_within(jitter, 0, 1):
        return jitter
    raise ConfigError(
        f'jitter {jitter!r} must be a share from 0 to 1, "full", "equal" or "decorrelated".'
    )
