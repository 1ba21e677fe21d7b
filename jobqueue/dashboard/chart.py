"""Bar charts over time, as shares of the chart's height."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from jobqueue.history.statistics import Percentiles
from jobqueue.model.durations import format_duration
from jobqueue.model.wording import format_time

HOUR, HOURS = 3600, 24

_OUTCOMES = ("failed", "retried", "succeeded")
"""From the bottom up, so that failures share a baseline."""
_PERCENTILES = ("p99", "p95", "p50")
"""From the back to the front."""
_THINNEST = 1.5
"""One failure among thousands of successes must still be seen."""


@dataclass(frozen=True)
class Bar:
    start: datetime
    caption: str
    pieces: list[tuple[str, float, float]]
    """Each with its name, its top and its height, out of 100."""


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    step: int
    """Seconds to a bar."""
    ceiling: str
    figures: dict[str, str]
    """The legend: each kind of piece, with a figure that sums it up."""


def of_outcomes(
    history: Mapping[datetime, Mapping[str, float]], now: datetime, step: int, bars: int
) -> Chart:
    """How tries ended, stacked."""
    steps = {start: Counter[str]() for start in _starts(now, step, bars)}
    for moment, outcomes in history.items():
        steps.get(_start_of(moment, step), Counter()).update(
            {name: int(n) for name, n in outcomes.items()}
        )
    ceiling = _round_up(max(counts.total() for counts in steps.values()))
    totals = sum(steps.values(), Counter())
    drawn = []
    for start, counts in steps.items():
        caption = ", ".join(f"{counts[name]:,} {name}" for name in reversed(_OUTCOMES))
        drawn.append(Bar(start, caption, _stack(counts, ceiling)))
    figures = {name: f"{totals[name]:,}" for name in reversed(_OUTCOMES)}
    return Chart(drawn, step, f"{ceiling:,} per {format_duration(step)}", figures)


def of_times(hours: Mapping[datetime, Percentiles | None], now: datetime) -> Chart:
    """Each hour's percentiles, one in front of the other. The figures are the latest hour's."""
    known = {
        hour: {name: float(getattr(times, name)) for name in _PERCENTILES}
        for hour, times in sorted(hours.items())
        if times
    }
    ceiling = max((times["p99"] for times in known.values()), default=0) or 1
    drawn, figures = [], dict.fromkeys(reversed(_PERCENTILES), "\N{EN DASH}")
    for start in _starts(now, HOUR, HOURS):
        times = known.get(start, {})
        heights = {name: max(_THINNEST, round(100 * t / ceiling, 2)) for name, t in times.items()}
        texts = {name: format_time(times[name]) for name in reversed(times)}
        caption = ", ".join(f"{name} {text}" for name, text in texts.items()) or "no runs"
        drawn.append(Bar(start, caption, [(name, 100 - h, h) for name, h in heights.items()]))
        figures |= texts
    return Chart(drawn, HOUR, format_time(ceiling), figures)


def _start_of(moment: datetime, step: int) -> datetime:
    return datetime.fromtimestamp(moment.timestamp() // step * step, UTC)


def _starts(now: datetime, step: int, bars: int) -> list[datetime]:
    last = _start_of(now, step).timestamp()
    return [datetime.fromtimestamp(last - back * step, UTC) for back in reversed(range(bars))]


def _round_up(peak: int) -> int:
    unit: int = 10 ** max(1, int(math.log10(max(peak, 1))))
    return max(1, math.ceil(peak / unit)) * unit


def _stack(counts: Counter[str], ceiling: int) -> list[tuple[str, float, float]]:
    pieces, top = [], 100.0
    for outcome in filter(counts.get, _OUTCOMES):
        height = max(_THINNEST, 100 * counts[outcome] / ceiling)
        top -= height
        pieces.append((outcome, round(top, 2), round(height, 2)))
    return pieces
