from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from jobqueue.model.errors import ConfigError
from jobqueue.model.signals import Fail, Release, Retry


@pytest.mark.parametrize(
    ("after", "seconds"),
    [
        (None, None),
        ("120", 120),
        ("1h 30m", 5400),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 0),
        ("Sun Nov  6 08:49:37 1994", 0),
    ],
)
def test_retry_takes_a_duration_or_a_retry_after_header(after, seconds):
    assert Retry(after).after == seconds


def test_a_future_http_date_is_counted_from_now():
    header = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert Retry(header).after == pytest.approx(3600, abs=60)


@pytest.mark.parametrize("signal", [Retry, Release])
def test_a_bad_wait_is_refused(signal):
    with pytest.raises(ConfigError, match="after 'soon'"):
        signal("soon")


def test_signals_read_well_as_error_messages():
    assert str(Retry(90)) == "asked for another try after 1m30s"
    assert str(Release()) == "asked to wait 1s"
    assert str(Fail("card declined")) == "card declined"
