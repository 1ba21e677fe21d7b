"""Which errors deserve another try."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from jobqueue.model.errors import ConfigError, JobTimeout

ErrorSpec = type[BaseException] | Sequence[type[BaseException]] | Callable[[Any], object] | None

_Matcher = Callable[[BaseException], object]


class ErrorRules:
    """`retry_on` and `fail_on`, each an exception class, a list of them or a predicate."""

    def __init__(self, retry_on: ErrorSpec = None, fail_on: ErrorSpec = None) -> None:
        self._retry_on = _matcher(BaseException if retry_on is None else retry_on, "retry_on")
        self._fail_on = _matcher(() if fail_on is None else fail_on, "fail_on")

    def retries(self, error: BaseException) -> bool:
        """`fail_on` wins, and it alone can make a timeout final. A predicate's error propagates."""
        if self._fail_on(error):
            return False
        return isinstance(error, JobTimeout) or bool(self._retry_on(error))


def _matcher(spec: object, what: str) -> _Matcher:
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
    return lambda error: isinstance(error, classes)
