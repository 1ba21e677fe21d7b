"""When an entry of `beat_schedule` is due."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from jobqueue import ConfigError
from jobqueue.contrib.celery.utils.time import maybe_make_aware, maybe_timedelta

_WEEKDAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_TERM = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/(\d+))?")


class schedstate(NamedTuple):
    is_due: bool
    next: float


class BaseSchedule:
    """A subclass defines `is_due(last_run_at)`, which workers call."""

    def __init__(self, nowfun: Callable[[], datetime] | None = None, app: Any = None) -> None:
        self.nowfun = nowfun

    def now(self) -> datetime:
        return self.nowfun() if self.nowfun else datetime.now(UTC)

    maybe_make_aware = staticmethod(maybe_make_aware)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)


class schedule(BaseSchedule):
    def __init__(self, run_every: Any = None, relative: bool = False, **options: Any) -> None:
        if relative:
            raise ConfigError("A schedule cannot be relative. Use a crontab for round times.")
        super().__init__(**options)
        self.run_every = maybe_timedelta(run_every)


class crontab(BaseSchedule):
    """Unlike in cron, both the day of the month and the weekday must match."""

    def __init__(
        self,
        minute: Any = "*",
        hour: Any = "*",
        day_of_week: Any = "*",
        day_of_month: Any = "*",
        month_of_year: Any = "*",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.minute, self.hour = _expand(minute, range(60)), _expand(hour, range(24))
        self.day_of_week = _expand(day_of_week, range(7), _WEEKDAYS)
        self.day_of_month = _expand(day_of_month, range(1, 32))
        self.month_of_year = _expand(month_of_year, range(1, 13), _MONTHS)

    @classmethod
    def from_string(cls, text: str) -> "crontab":
        minute, hour, day, month, weekday = text.split()
        return cls(minute, hour, weekday, day, month)


def solar(*_: Any, **__: Any) -> None:
    raise ConfigError("There are no solar schedules. Subclass BaseSchedule, and define is_due().")


def _expand(spec: Any, allowed: range, names: list[str] | None = None) -> set[int]:
    def number(word: Any) -> int:
        name = str(word).lower()[:3]
        value = names.index(name) + allowed.start if names and name in names else word
        if not str(value).isdecimal() or int(value) not in allowed:
            raise ConfigError(f"A crontab has {spec!r}. Use {allowed.start} to {allowed[-1]}.")
        return int(value)

    if not isinstance(spec, str):
        return set(map(number, [spec] if isinstance(spec, int) else spec))
    found: set[int] = set()
    for term in spec.replace(" ", "").split(","):
        match = _TERM.fullmatch(term)
        first, last, step = match.groups() if match else (term, None, None)
        values = list(allowed)
        if first is not None:
            start, end = values.index(number(first)), values.index(number(last or first))
            # A range may wrap around, as in fri-mon.
            values = (values * 2)[start : start + (end - start) % len(values) + 1]
        found.update(values[:: int(step or 1)])
    return found
