"""The throughput chart: stacked bars of how tries ended, as shares of the chart's height."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

OUTCOMES = ("failed", "retried", "succeeded")
"""From the bottom up, so that failures share a baseline."""

_BARS = 60
_THINNEST = 1.5
"""One failure among thousands of successes must still be seen."""


@dataclass(frozen=True)
class Bar:
    start: datetime
    counts: Counter[str]
    pieces: list[tuple[str, float, float]]
    """Each outcome with its top and height, out of 100."""


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    step: int
    """Seconds to a bar."""
    ceiling: int
    totals: Counter[str]

    @classmethod
    def of(
        cls, history: Mapping[datetime, Mapping[str, int]], now: datetime, whole_hour: bool
    ) -> "Chart":
        step = 60 if whole_hour else 10
        last = int(now.timestamp() // step)
        steps = {number: Counter[str]() for number in range(last - _BARS + 1, last + 1)}
        for start, outcomes in history.items():
            if (number := int(start.timestamp() // step)) in steps:
                steps[number].update(outcomes)
        ceiling = _round_up(max(counts.total() for counts in steps.values()))
        bars = [
            Bar(datetime.fromtimestamp(number * step, UTC), counts, _stack(counts, ceiling))
            for number, counts in steps.items()
        ]
        return cls(bars, step, ceiling, sum(steps.values(), Counter()))


def _round_up(peak: int) -> int:
    unit: int = 10 ** max(1, int(math.log10(max(peak, 1))))
    return max(1, math.ceil(peak / unit)) * unit


def _stack(counts: Counter[str], ceiling: int) -> list[tuple[str, float, float]]:
    pieces, top = [], 100.0
    for outcome in filter(counts.get, OUTCOMES):
        height = max(_THINNEST, 100 * counts[outcome] / ceiling)
        top -= height
        pieces.append((outcome, round(top, 2), round(height, 2)))
    return pieces
