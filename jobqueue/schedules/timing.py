"""When a schedule ticks: by a cron expression in a time zone, or at an interval."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from jobqueue.model import clock
from jobqueue.model.durations import Duration, format_duration, to_seconds
from jobqueue.model.errors import ConfigError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_SHORTEST_INTERVAL = 0.1
_SHORTEST_ABBREVIATION = 3


class _Field(NamedTuple):
    unit: str
    values: range
    names: str = ""


_MONTHS = "january february march april may june july august september october november december"
_FIELDS = (
    _Field("minute", range(60)),
    _Field("hour", range(24)),
    _Field("day", range(1, 32)),
    _Field("month", range(1, 13), _MONTHS),
    _Field("weekday", range(7), "sunday monday tuesday wednesday thursday friday saturday"),
)


@dataclass(frozen=True)
class Cron:
    expression: str
    """As it was written, in lower case."""
    zone: str

    def next_after(self, now: float, due: float) -> float:
        # UTC must work on a system that has no time zone data.
        start = datetime.fromtimestamp(now, UTC if self.zone == "UTC" else ZoneInfo(self.zone))
        ticks = CronSim(_for_cronsim(self.expression), start)
        # Within the hour that repeats in autumn, cronsim can return a time that has passed.
        return next(time for tick in ticks if (time := tick.timestamp()) > now)

    def __str__(self) -> str:
        return f"{self.expression} {self.zone}"


@dataclass(frozen=True)
class Interval:
    seconds: float

    def next_after(self, now: float, due: float) -> float:
        """Keeps to the rhythm of the last tick, however late that fired."""
        present, last, step = (round(time * 1000) for time in (now, due, self.seconds))
        return (present + step - (present - last) % step) / 1000

    def __str__(self) -> str:
        return f"every {format_duration(self.seconds)}"


Timing = Cron | Interval


def to_timing(cron: str | None, tz: str | ZoneInfo | None, every: Duration | None) -> Timing:
    if cron is not None and every is None:
        return Cron(_to_expression(cron), _to_zone(tz or "UTC"))
    if every is None or cron is not None or tz is not None:
        raise ConfigError("A schedule takes either cron= (with an optional tz=) or every=.")
    if (seconds := to_seconds(every, "every")) < _SHORTEST_INTERVAL:
        raise ConfigError(f"every is {every!r}. Use 100ms or more.")
    return Interval(seconds)


def changed_timing(
    earlier: Timing | None, cron: str | None, tz: str | ZoneInfo | None, every: Duration | None
) -> Timing:
    """What is not given stays as in `earlier`."""
    if every is None and isinstance(earlier, Cron):
        return to_timing(earlier.expression if cron is None else cron, tz or earlier.zone, None)
    if earlier and cron is None and tz is None and every is None:
        return earlier
    return to_timing(cron, tz, every)


def timing_from(fields: dict[str, Any]) -> Timing:
    """The reverse of `dataclasses.asdict`."""
    if "seconds" in fields:
        return Interval(fields["seconds"])
    return Cron(fields["expression"], fields["zone"])


def _to_expression(text: str) -> str:
    expression = re.sub(r" ?, ?", ",", " ".join(str(text).lower().split()))
    expression = _SHORTHANDS.get(expression, expression)
    try:
        next(CronSim(_for_cronsim(expression), datetime.fromtimestamp(clock.time(), UTC)))
    except (CronSimError, StopIteration) as error:
        raise ConfigError(
            f"cron is {text!r}: {str(error).lower() or 'it never comes'}. Use minute, hour, day, "
            'month and weekday, as in "30 2 * * mon-fri", or every= for an interval such as "90m".'
        ) from None
    return expression


def _for_cronsim(expression: str) -> str:
    """Spells out what people write and cronsim refuses, and refuses what it would misread."""
    parts = expression.split()
    # Dialects disagree on whether a sixth field is the second or the year.
    if len(parts) != len(_FIELDS):
        raise CronSimError(f"it has {len(parts)} fields, not {len(_FIELDS)}")
    return " ".join(
        ",".join(_plain_term(term, field) for term in part.split(","))
        for part, field in zip(parts, _FIELDS, strict=True)
    )


def _plain_term(term: str, field: _Field) -> str:
    if term == "?" and field.unit in ("day", "weekday"):
        return "*"
    term = re.sub(r"[a-z]+", lambda word: _number_of(word[0], field), term)
    step = term.partition("/")[2]
    if re.fullmatch(r"\d{1,9}", step) and int(step) > len(field.values):
        raise CronSimError(f"the {field.unit} starts again after {len(field.values)}, not {step}")
    ends = re.fullmatch(r"(\d\d?)-(\d\d?)(?:/(0?[1-9]\d?))?", term)
    if ends is None or not field.values.start <= int(ends[2]) < int(ends[1]) <= field.values[-1]:
        return term
    # A range that wraps around, such as nov-feb.
    values = [*range(int(ends[1]), field.values.stop), *range(field.values.start, int(ends[2]) + 1)]
    return ",".join(map(str, values[:: int(ends[3] or 1)]))


def _number_of(word: str, field: _Field) -> str:
    for number, name in enumerate(field.names.split(), field.values.start):
        if len(word) >= _SHORTEST_ABBREVIATION and name.startswith(word):
            return str(number)
    return word


def _to_zone(tz: str | ZoneInfo) -> str:
    text = str(tz).strip().lower().replace(" ", "_")
    if (name := "UTC" if text == "utc" else _zone_names().get(text)) is None:
        raise ConfigError(f'tz is {tz!r}. Use an IANA zone name, such as "Europe/Berlin".')
    return name


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
