"""Durations and rates, as people write them."""

import math
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from jobqueue.model.errors import ConfigError

Duration = float | timedelta | str

MAX_SECONDS = 3653 * 86400.0
"""Ten years. Anything longer is most likely a timestamp given in place of a duration."""

# Months and years are left out: they have no fixed length.
_MILLISECONDS_PER_UNIT = {
    name: milliseconds
    for milliseconds, names in {
        1: "ms msec msecs milli millis millisecond milliseconds",
        1000: "s sec secs second seconds",
        60_000: "m min mins minute minutes",
        3_600_000: "h hr hrs hour hours",
        86_400_000: "d day days",
        604_800_000: "w wk wks week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_PARTS = re.compile(rf"(?:{_PART.pattern})+")
_RATE = re.compile(rf"({_NUMBER})\s*(?:/|per\b)\s*(.+)")
_HOW = 'Write seconds as a number, or text such as "500ms", "30s", "5 min", "1h30m" or "7d".'


def to_seconds(value: Duration, what: str = "duration") -> float:
    """Return `value` in seconds, or raise a `ConfigError` that names the option `what`."""
    try:
        seconds = _read(value)
    except ConfigError as problem:
        raise ConfigError(f"{what} {value!r:.80} {problem}") from None
    if seconds < 0:
        raise ConfigError(f"{what} {value!r:.80} is negative. Use 0 or more.")
    if seconds > MAX_SECONDS:
        raise ConfigError(f"{what} {value!r:.80} is over 10 years. Use a shorter length of time.")
    return float(seconds)


def to_positive_seconds(value: Any, what: str) -> float:
    """`to_seconds` for what cannot be zero."""
    if (seconds := to_seconds(value, what)) == 0:
        raise ConfigError(f"{what} is {value!r:.80}. Use a duration above zero, or None.")
    return seconds


def unambiguous(text: str, what: str = "duration") -> str:
    """For a duration that an operator types, where months are as likely as minutes."""
    if number := re.fullmatch(rf"\s*({_NUMBER})\s*M\s*", text):
        raise ConfigError(
            f"{what} {text!r:.80} could be minutes or months. Write {number[1]:.20}min for "
            "minutes, and months as days, such as 30d."
        )
    return text


def _read(value: object) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, str):
        text = value.strip().lower()
        return -_read_text(text[1:]) if text.startswith("-") else _read_text(text)
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if isinstance(value, float) and not math.isnan(value):
        return value
    raise ConfigError(f"is not a duration. {_HOW}")


def _read_text(text: str) -> float:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not _PARTS.fullmatch(text):
        raise ConfigError(f"is not a duration. {_HOW}")
    milliseconds, last_size = 0.0, math.inf
    for number, unit in _PART.findall(text):
        size = _MILLISECONDS_PER_UNIT.get(unit)
        if size is None:
            raise ConfigError(f"has the unknown unit {unit!r:.20}. Use ms, s, m, h, d or w.")
        if size >= last_size:
            raise ConfigError('is ambiguous. Give each unit once, largest first, as in "1h30m".')
        milliseconds, last_size = milliseconds + float(number) * size, size
    return milliseconds / 1000


def format_duration(seconds: float) -> str:
    """Round to two units at most, for tables and logs: "450ms", "4.5s", "1h30m", "3d"."""
    milliseconds = round(seconds * 1000)
    if milliseconds <= 0:
        return "0s"
    if milliseconds < 1000:
        return f"{milliseconds}ms"
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    units = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
    step = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 1
    left, text = round(seconds / step) * step, ""
    for unit, size in units:
        count, left = divmod(left, size)
        if count:
            text += f"{count}{unit}"
    return text


@dataclass(frozen=True)
class Rate:
    """`count` events in every `period` seconds."""

    count: float
    period: float

    def __post_init__(self) -> None:
        if not (0 < self.count < math.inf and 0 < self.period < math.inf):
            raise ConfigError(f"{self!r} needs a count and a period above 0.")

    @property
    def per_second(self) -> float:
        return self.count / self.period

    def __str__(self) -> str:
        """The rate as `to_rate` reads it back."""
        for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
            if self.period % size == 0:
                multiple = "" if self.period == size else f"{self.period / size:.0f}"
                return f"{self.count:.15g}/{multiple}{unit}"
        return f"{self.count:.15g}/{self.period * 1000:.15g}ms"


def to_rate(value: str | Rate, what: str = "rate") -> Rate:
    """Read "200/s", "10 per minute" or "5/10s", or raise a `ConfigError` that names `what`."""
    if isinstance(value, Rate):
        return value
    refusal = ConfigError(
        f"{what} {value!r:.80} is not a rate. "
        'Write a count above 0 and a period, such as "200/s", "1000/h" or "5/10s".'
    )
    match = _RATE.fullmatch(value.strip().lower()) if isinstance(value, str) else None
    if match is None:
        raise refusal
    count, period = match.groups()
    try:
        return Rate(float(count), to_seconds(f"1{period}" if period.isalpha() else period))
    except ConfigError:
        raise refusal from None
