"""Statistics: what a record holds, and reading the periods that lua/statistics.lua keeps.

A record counts the tries that `succeeded`, were `retried` and `failed`. For each kind of time,
`run` and `wait`, it has the sum in seconds as `KIND`, and the buckets as `KIND:POSITION`.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate

from jobqueue.engine import fanout
from jobqueue.engine.queries.reading import loads, moment
from jobqueue.engine.store import Store

Counts = dict[str, float]

_STEPS = (1, 1.2, 1.5, 2, 2.5, 3, 3.6, 4.2, 5, 6, 7, 8.5)
TIME_BOUNDS = tuple(float(f"{step}e{power}") for power in range(-6, 8) for step in _STEPS)
"""The upper ends of a histogram's buckets, in seconds. The last bucket takes all that is longer."""
COARSE_BOUNDS = (0.001, 0.01, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 3600.0)
"""Some of those, for the metrics and `status`."""

_PERIODS = {"hour": (3600, 24), "step": (10, 360)}
"""The length of each in seconds, and how many are read before the present one."""


@dataclass(frozen=True)
class Percentiles:
    """In seconds. Each lies in the right bucket, and so within a third of the true value."""

    p50: float
    p95: float
    p99: float

    @classmethod
    def of(cls, buckets: list[int]) -> "Percentiles | None":
        below = list(accumulate(buckets, initial=0))

        def at(share: float) -> float:
            rank = share * below[-1]
            bucket = bisect_left(below, rank) - 1
            low, high = TIME_BOUNDS[bucket - 1] if bucket else 0, TIME_BOUNDS[bucket]
            return round(low + (high - low) * (rank - below[bucket]) / buckets[bucket], 6)

        return cls(at(0.5), at(0.95), at(0.99)) if below[-1] else None


@dataclass(frozen=True)
class ClassStats:
    job: str
    runs: int
    """Calls of `handle`, however they ended. They took `seconds` in all."""
    succeeded: int
    retried: int
    failures: int
    """Jobs that ran out of tries, or failed in another way."""
    wait: Percentiles | None
    """From when a try was ready, or was parked at a guard, to its start."""
    run: Percentiles | None
    seconds: float

    @classmethod
    def of(cls, job: str, counts: Mapping[str, float]) -> "ClassStats":
        runs, waits = _buckets(counts, "run"), _buckets(counts, "wait")
        succeeded, retried, failed = (
            int(counts.get(name, 0)) for name in ("succeeded", "retried", "failed")
        )
        wait, run = Percentiles.of(waits), Percentiles.of(runs)
        return cls(job, sum(runs), succeeded, retried, failed, wait, run, counts.get("run", 0))


def histogram(kind: str, times: list[float]) -> Counts:
    """What a record holds of these times. It sorts them."""
    times.sort()
    # Two clocks are compared for a wait, so a short one can come out below zero.
    counts, start, last = {kind: sum(times[bisect_left(times, 0) :])}, 0, len(TIME_BOUNDS) - 1
    while start < len(times):
        bucket = bisect_left(TIME_BOUNDS, times[start], hi=last)
        end = bisect_right(times, TIME_BOUNDS[bucket], start) if bucket < last else len(times)
        counts[f"{kind}:{bucket}"], start = end - start, end
    return counts


def coarse_histogram(counts: Mapping[str, float], kind: str) -> list[int]:
    """How many times were up to each of `COARSE_BOUNDS`, and longer; not cumulative."""
    coarse = [0] * (len(COARSE_BOUNDS) + 1)
    for bound, count in zip(TIME_BOUNDS, _buckets(counts, kind), strict=True):
        coarse[bisect_left(COARSE_BOUNDS, bound)] += count
    return coarse


@fanout.from_all(fanout.added)
def totals(store: Store) -> dict[str, dict[str, Counts]]:
    """By queue and class."""
    by_queue: dict[str, dict[str, Counts]] = {}
    for name, counts in _records(store.call("HGETALL", store.keys["stats:total"])).items():
        queue, job = name.split(" ", 1)
        by_queue.setdefault(queue, {})[job] = counts
    return by_queue


def queue_totals(store: Store) -> dict[str, Counts]:
    return {queue: fanout.added(by_class.values()) for queue, by_class in totals(store).items()}


@fanout.from_all(fanout.added)
def recent(store: Store, period: str, now: float) -> dict[datetime, dict[str, Counts]]:
    """The records of each `hour` of the last day, or `step` of the last hour, the oldest first."""
    seconds, earlier = _PERIODS[period]
    numbers = range(int(now // seconds) - earlier, int(now // seconds) + 1)
    reads = [("HGETALL", store.keys[f"stats:{period}:{number}"]) for number in numbers]
    hashes = zip(numbers, store.link.pipeline(reads), strict=True)
    return {moment(number * seconds * 1000): _records(flat) for number, flat in hashes}


def _records(flat: Sequence[bytes]) -> dict[str, Counts]:
    pairs = zip(flat[::2], flat[1::2], strict=True)
    return {field.decode(errors="replace"): loads(stored) for field, stored in pairs}


def _buckets(counts: Mapping[str, float], kind: str) -> list[int]:
    return [int(counts.get(f"{kind}:{bucket}", 0)) for bucket in range(len(TIME_BOUNDS))]
