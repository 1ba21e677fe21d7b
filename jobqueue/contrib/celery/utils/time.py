"""Times and durations, in the forms that Celery accepts."""

from datetime import UTC, datetime, timedelta
from typing import Any


def maybe_timedelta(delta: Any) -> Any:
    return timedelta(seconds=delta) if isinstance(delta, int | float) else delta


def maybe_make_aware(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def remaining(start: datetime, ends_in: timedelta, now: datetime | None = None) -> timedelta:
    return start + ends_in - (now or datetime.now(UTC))


def to_moment(when: Any) -> datetime:
    """From a datetime, its ISO text, or the time from now."""
    when = datetime.fromisoformat(when) if isinstance(when, str) else maybe_timedelta(when)
    return datetime.now(UTC) + when if isinstance(when, timedelta) else maybe_make_aware(when)
