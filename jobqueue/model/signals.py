"""The exceptions that a job raises to choose what happens to it next."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from jobqueue.model import clock
from jobqueue.model.durations import Duration, format_duration, to_seconds


class Retry(Exception):
    """Spend a try and wait `after`, or the job's backoff when it is None.

    `after` may be the value of an HTTP Retry-After header: digits or a date.
    """

    def __init__(self, after: Duration | None = None) -> None:
        self.after = None if after is None else _seconds_from_now(after, "Retry's after")
        super().__init__(self.after)

    def __str__(self) -> str:
        wait = "" if self.after is None else f" after {format_duration(self.after)}"
        return f"asked for another try{wait}"


class Release(Exception):
    """Wait `after` without spending a try. Like `Retry`, it takes a Retry-After value."""

    def __init__(self, after: Duration = 1) -> None:
        self.after = _seconds_from_now(after, "Release's after")
        super().__init__(self.after)

    def __str__(self) -> str:
        return f"asked to wait {format_duration(self.after)}"


class Throttled(Release):
    """The provider has said "too many". The job's rate limits start nothing for `after`.

    It spends no try, and takes a Retry-After value. Without one it waits a second.
    """

    def __init__(self, after: Duration | None = None) -> None:
        super().__init__(_seconds_from_now(1 if after is None else after, "Throttled's after"))

    def __str__(self) -> str:
        return f"was throttled for {format_duration(self.after)}"


class Fail(Exception):
    """Fail now, whatever tries are left."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


class Skip(Exception):
    """Succeed without having called the service, so that a circuit breaker learns nothing."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


def errors_in(error: BaseException) -> list[BaseException]:
    """Those that a task group has bundled, or else the error itself."""
    if type(error) is not ExceptionGroup:
        return [error]
    return [each for part in error.exceptions for each in errors_in(part)]


def is_request(error: BaseException) -> bool:
    """Whether it only asks to wait or to skip."""
    return issubclass(type(error), Retry | Release | Skip)


def unbundled(error: BaseException) -> BaseException:
    """Of a bundle of nothing but requests, the strongest. Anything else stays as it is."""
    errors = errors_in(error)
    if errors[0] is error or not all(map(is_request, errors)):
        return error
    waits = [each for each in errors if not isinstance(each, Skip)]
    if not waits:
        return errors[0]
    return max(waits, key=_strength)


def _strength(wait: BaseException) -> tuple[bool, bool, float]:
    """The app's own subclass may never have set `after`."""
    return isinstance(wait, Retry), isinstance(wait, Throttled), vars(wait).get("after") or 0


def _seconds_from_now(after: Duration, what: str) -> float:
    if isinstance(after, str) and (date := _http_date(after)):
        after = max(0.0, date.timestamp() - clock.time())
    return to_seconds(after, what)


def _http_date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    # HTTP's asctime form names no zone, and means GMT.
    return date if date.tzinfo else date.replace(tzinfo=UTC)
