from datetime import timedelta

import pytest

from jobqueue.model.durations import Rate, format_duration, to_rate, to_seconds
from jobqueue.model.errors import ConfigError


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        (0, 0), (1.5, 1.5), (timedelta(minutes=2), 120), ("30", 30), (" 500MS ", 0.5),
        ("1h30m", 5400), ("1h 30m", 5400), ("1.5h", 5400), (".5s", 0.5), ("5 min", 300),
        ("7D", 604800), ("1 Week 2 days", 777600),
    ],
)  # fmt: skip
def test_durations_are_read_as_people_write_them(written, seconds):
    assert to_seconds(written) == seconds


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        *[(v, "not a duration") for v in (True, None, float("nan"))],
        *[(v, "not a duration") for v in ("", "inf", "1h30", "1,5s", "1:30")],
        *[(v, "negative") for v in (-1, "-5s", timedelta(seconds=-1))],
        *[(v, "10 years") for v in (float("inf"), 1_800_000_000, 10**400, "4000d")],
        *[(v, "ambiguous") for v in ("1s 2s", "30s1m")],
        ("1 month", "unknown unit 'month'"),
    ],
)  # fmt: skip
def test_a_bad_duration_is_refused_with_its_option_and_cause(written, cause):
    with pytest.raises(ConfigError, match=f"^timeout .*{cause}"):
        to_seconds(written, "timeout")


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (-1, "0s"), (0.45, "450ms"), (0.9999, "1s"), (4, "4s"), (4.52, "4.5s"), (59.7, "1m"),
        (90, "1m30s"), (5410, "1h30m"), (86399, "1d"), (3 * 86400 + 61, "3d"),
    ],
)  # fmt: skip
def test_formatted_durations_are_short_and_carry_when_rounded(seconds, text):
    assert format_duration(seconds) == text


@pytest.mark.parametrize(
    ("written", "per_second", "text"),
    [
        ("200/s", 200, "200/s"), (" 7200 / H ", 2, "7200/h"), ("30 Per Minute", 0.5, "30/m"),
        ("5/10s", 0.5, "5/10s"), ("1/250ms", 4, "1/250ms"), ("2000000/s", 2e6, "2000000/s"),
    ],
)  # fmt: skip
def test_rates_are_read_and_written_back(written, per_second, text):
    rate = to_rate(written)
    assert (rate.per_second, str(rate)) == (per_second, text)
    assert to_rate(text) == to_rate(rate) == Rate(rate.count, rate.period)


@pytest.mark.parametrize("written", [200, "200", "0/s", "-1/s", "5/0s", "5/fortnight", "/s"])
def test_a_bad_rate_is_refused(written):
    with pytest.raises(ConfigError, match=r"^--rate .* is not a rate"):
        to_rate(written, "--rate")
