"""Which errors deserve another try."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jobqueue.model.errors import ConfigError, JobTimeout
from jobqueue.model.signals import Fail, Retry, errors_in, is_request

ErrorSpec = type[BaseException] | Sequence[type[BaseException]] | Callable[[Any], object] | None

_Matcher = Callable[[BaseException], object]


class ErrorRules:
    """`retry_on` and `fail_on`, each an exception class, a list of them or a predicate."""

    def __init__(self, retry_on: ErrorSpec = None, fail_on: ErrorSpec = None) -> None:
        self._retry_on = _matcher(BaseException if retry_on is None else retry_on, "retry_on", all)
        self._fail_on = _matcher(() if fail_on is None else fail_on, "fail_on", any)

    def retries(self, error: BaseException) -> bool:
        """`Fail` and `Retry` win, then `fail_on`, which alone can make a timeout final.

        A predicate's error propagates.
        """
        if any(isinstance(each, Fail) for each in errors_in(error)):
            return False
        if isinstance(error, Retry):
            return True
        if self._fail_on(error):
            return False
        return isinstance(error, JobTimeout) or bool(self._retry_on(error))


def _matcher(spec: object, what: str, enough: Callable[[Iterable[bool]], bool]) -> _Matcher:
    """Classes match a task group's bundle too, if they match `enough` of the errors in it."""
    if callable(spec) and not isinstance(spec, type):
        if inspect.iscoroutinefunction(spec):
            raise ConfigError(f"{what} {spec!r} is async. Define the predicate with a plain def.")
        return spec
    classes = tuple(spec) if isinstance(spec, Sequence) and not isinstance(spec, str) else (spec,)
    for item in classes:
        if not (isinstance(item, type) and issubclass(item, BaseException)):
            raise ConfigError(
                f"{what} has {item!r}, which is not an exception class. "
                "Give a class such as OSError, a list of classes, or a function of the error."
            )

    def matches(error: BaseException) -> bool:
        errors = [each for each in errors_in(error) if not is_request(each)] or [error]
        return isinstance(error, classes) or enough(isinstance(each, classes) for each in errors)

    return matches
