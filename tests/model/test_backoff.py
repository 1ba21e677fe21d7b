import random
from datetime import timedelta

import pytest

from jobqueue.model.backoff import exponential, ladder, to_backoff, to_steps
from jobqueue.model.errors import ConfigError


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr("jobqueue.model.clock.random", random.Random(1))


@pytest.mark.parametrize(
    ("spec", "waits"),
    [
        (5, [5, 5, 5, 5]),
        ([1, "2s", timedelta(minutes=1)], [1, 2, 60, 60]),
        ("1s,2s\n 4s", [1, 2, 4, 4]),
        (lambda number: f"{number}m", [60, 120, 180, 240]),
        (exponential(base="2s", factor=3, cap=30, jitter=0), [2, 6, 18, 30]),
    ],
)
def test_written_waits_are_exact(spec, waits):
    assert [to_backoff(spec).wait(number) for number in (1, 2, 3, 4)] == waits


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("5 min", (300,)),
        ("1 s 2 S", (1, 2)),
        ("1h30m", (5400,)),
        ("1m 30s", (60, 30)),
        ("1 2", (1, 2)),
    ],
)
def test_a_gap_separates_steps_unless_a_unit_follows(text, steps):
    assert to_steps(text, "redrive") == steps


@pytest.mark.parametrize(
    ("backoff", "number", "previous", "low", "high"),
    [
        (exponential(), 2, 0, 1.5, 2.5),
        (exponential(), 5000, 0, 22.5, 30),
        (exponential(jitter="Full"), 3, 0, 0, 4),
        (exponential(jitter="equal"), 3, 0, 2, 4),
        (exponential(jitter="decorrelated"), 1, 0, 1, 3),
        (exponential(jitter="decorrelated"), 3, 4, 1, 12),
        (exponential(jitter="decorrelated"), 5000, 30, 1, 30),
        (exponential(base=30, jitter="decorrelated"), 2, 30, 15, 30),
        (ladder("1s 10s", jitter=0.5), 5000, 0, 5, 15),
    ],
)
def test_jitter_fills_its_range_and_piles_up_nowhere(backoff, number, previous, low, high):
    waits = {backoff.wait(number, previous) for _ in range(500)}
    margin = (high - low) / 20
    assert len(waits) == 500
    assert low <= min(waits) < low + margin
    assert high - margin < max(waits) <= high


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: exponential(base=0), "never grows"),
        (lambda: exponential(base=60), "cap 30 is below base 60"),
        (lambda: exponential(factor=0.5), "factor 0.5"),
        (lambda: exponential(jitter=25), "jitter 25"),
        (lambda: exponential(jitter=True), "jitter True"),
        (lambda: ladder("1s", jitter="decorrelated"), "ignore the steps"),
        (lambda: to_backoff([]), "no steps"),
        (lambda: to_backoff(None), "backoff None"),
        (lambda: to_backoff("1s 2x", "--backoff"), "--backoff '2x'"),
        (lambda: to_backoff(exponential), "must be called"),
        (lambda: to_backoff(lambda self, number: 1), "try number alone"),
        (lambda: to_backoff(lambda number: -1).wait(1), "result -1 is negative"),
    ],
)
def test_a_bad_backoff_is_refused_with_its_cause(build, message):
    with pytest.raises(ConfigError, match=message):
        build()
