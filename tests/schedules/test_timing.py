import zoneinfo
from datetime import UTC, datetime

import pytest

from jobqueue import ConfigError
from jobqueue.schedules.timing import to_timing

FRIDAY = datetime(2027, 1, 1, 12, tzinfo=UTC)


def ticks(cron, count=4, tz=None):
    timing, now, found = to_timing(cron, tz, None), FRIDAY.timestamp(), []
    for _ in range(count):
        now = timing.next_after(now, now)
        found.append(f"{datetime.fromtimestamp(now, UTC):%m-%d %H}")
    return ", ".join(found)


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("0 9 * * sat-sun", "01-02 09, 01-03 09, 01-09 09, 01-10 09"),
        ("0 9 * * Saturday, SUNDAY", "01-02 09, 01-03 09, 01-09 09, 01-10 09"),
        ("0 9 ? * monday", "01-04 09, 01-11 09, 01-18 09, 01-25 09"),
        ("0 9 * * fri-tues/2", "01-03 09, 01-05 09, 01-08 09, 01-10 09"),
        ("0 9 1 nov-feb ?", "02-01 09, 11-01 09, 12-01 09, 01-01 09"),
        ("0 23-1 * * *", "01-01 23, 01-02 00, 01-02 01, 01-02 23"),
        ("*/60 * * * *", "01-01 13, 01-01 14, 01-01 15, 01-01 16"),
        ("0 9 L * *", "01-31 09, 02-28 09, 03-31 09, 04-30 09"),
        # A day and a weekday: either of them, but both if one begins with a star.
        ("0 9 5 * mon", "01-04 09, 01-05 09, 01-11 09, 01-18 09"),
        ("0 9 */2 * mon", "01-11 09, 01-25 09, 02-01 09, 02-15 09"),
    ],
)
def test_cron_is_read_as_people_write_it(cron, expected):
    assert ticks(cron) == expected


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({}, "either cron="),
        ({"every": 5, "tz": "UTC"}, "either cron="),
        ({"every": "1ms"}, "100ms or more"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "61-2 * * * *"}, "bad minute"),
        ({"cron": "0 0 * * mo"}, "bad day-of-week"),
        ({"cron": "0 0 30 2 *"}, "Use minute, hour"),
        ({"cron": "* * * * * *"}, "6 fields, not 5"),
        ({"cron": "*/90 * * * *"}, "after 60, not 90.*every="),
        ({"cron": "0 */36 * * *"}, "after 24, not 36"),
        ({"cron": "0 0 L * MON-fri", "tz": "Berlin"}, "IANA zone"),
    ],
)
def test_a_malformed_timing_is_refused_with_a_remedy(options, remedy):
    with pytest.raises(ConfigError, match=remedy):
        to_timing(**{"cron": None, "tz": None, "every": None} | options)


def test_utc_needs_no_time_zone_data(monkeypatch):
    def missing(*_):
        raise zoneinfo.ZoneInfoNotFoundError

    monkeypatch.setattr("jobqueue.schedules.timing.ZoneInfo", missing)
    monkeypatch.setattr("jobqueue.schedules.timing._zone_names", dict)
    assert ticks("@daily", 1) == ticks("@daily", 1, tz="utc") == "01-02 00"
