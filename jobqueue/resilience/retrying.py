"""Retries for plain functions, in the caller's own thread or task."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from jobqueue.model import clock
from jobqueue.model.backoff import Backoff, BackoffSpec, exponential, to_backoff
from jobqueue.model.checks import is_async_callable, is_generator
from jobqueue.model.durations import Duration, to_seconds
from jobqueue.model.error_rules import ErrorRules, ErrorSpec
from jobqueue.model.errors import ConfigError
from jobqueue.model.on_demand import asyncio
from jobqueue.model.signals import Release, Retry, Skip, unbundled

P = ParamSpec("P")
R = TypeVar("R")

_Function = Callable[..., Any]
_NewCall = Callable[[], "_Call"]

_DEFAULT_BACKOFF = exponential()


@overload
def retrying(function: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def retrying(
    *,
    tries: int = ...,
    backoff: BackoffSpec = ...,
    retry_on: ErrorSpec = ...,
    fail_on: ErrorSpec = ...,
    retry_for: Duration | None = ...,
    recover: _Function | None = ...,
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def retrying(
    function: _Function | None = None,
    /,
    *,
    tries: int = 3,
    backoff: BackoffSpec = _DEFAULT_BACKOFF,
    retry_on: ErrorSpec = None,
    fail_on: ErrorSpec = None,
    retry_for: Duration | None = None,
    recover: _Function | None = None,
) -> _Function:
    """Call a sync or async function again when it raises, on the same rules as a job.

    When no try follows, for whatever reason, the last error is raised; or, with `recover`, the
    caller gets the result of `recover(error, *args, **kwargs)`. `Release`, `Skip`,
    `JobTimeout`, cancellation and `KeyboardInterrupt` pass straight through.
    """
    if isinstance(tries, bool) or not isinstance(tries, int) or tries < 1:
        raise ConfigError(f"tries {tries!r} must be a whole number of 1 or more, such as 3.")
    if recover is not None and not callable(recover):
        raise ConfigError(f"recover {recover!r} must be a function of the error and the arguments.")
    seconds = math.inf if retry_for is None else to_seconds(retry_for, "retry_for")
    new_call = functools.partial(
        _Call, tries, to_backoff(backoff), ErrorRules(retry_on, fail_on), seconds
    )

    def decorate(function: _Function) -> _Function:
        _check(function, recover)
        wrap = _wrap_async if is_async_callable(function) else _wrap_sync
        return functools.wraps(function)(wrap(function, new_call, recover))

    return decorate if function is None else decorate(function)


class _Call:
    """The tries of one call."""

    def __init__(self, tries: int, backoff: Backoff, rules: ErrorRules, retry_for: float) -> None:
        self._tries, self._backoff, self._rules = tries, backoff, rules
        self._deadline = clock.monotonic() + retry_for
        self._failures = 0
        self._wait = 0.0

    def wait_after(self, error: BaseException) -> float | None:
        """Seconds until the next try, or None when there is none."""
        self._failures += 1
        if self._failures >= self._tries or not self._rules.retries(error):
            return None
        if isinstance(error, Retry) and error.after is not None:
            self._wait = error.after
        else:
            self._wait = self._backoff.wait(self._failures, self._wait)
        return self._wait if clock.monotonic() + self._wait <= self._deadline else None


def _wrap_sync(function: _Function, new_call: _NewCall, recover: _Function | None) -> _Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = new_call()
        while True:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                if isinstance(raised := unbundled(error), Release | Skip):
                    raise
                wait = call.wait_after(raised)
                if wait is None:
                    if recover is None:
                        raise
                    return recover(error, *args, **kwargs)
            _sleep(wait)

    return wrapper


def _wrap_async(function: _Function, new_call: _NewCall, recover: _Function | None) -> _Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = new_call()
        while True:
            try:
                return await function(*args, **kwargs)
            except Exception as error:
                if isinstance(raised := unbundled(error), Release | Skip):
                    raise
                wait = call.wait_after(raised)
                if wait is None:
                    if recover is None:
                        raise
                    result = recover(error, *args, **kwargs)
                    return await result if inspect.isawaitable(result) else result
            await asyncio.sleep(wait)

    return wrapper


def _sleep(seconds: float) -> None:
    """Sleep in slices, since a `JobTimeout` reaches a thread only between two calls."""
    while seconds > 0:
        clock.sleep(min(seconds, 0.1))
        seconds -= 0.1


def _check(function: object, recover: _Function | None) -> None:
    if isinstance(function, staticmethod | classmethod | property):
        raise ConfigError(f"@retrying goes below @{type(function).__name__}. Swap the two lines.")
    if isinstance(function, type) or not callable(function):
        raise ConfigError(
            f"@retrying takes a function, not {function!r}. "
            "Give options by name, as in @retrying(tries=5, retry_on=OSError)."
        )
    name = getattr(function, "__qualname__", repr(function))
    if is_generator(function):
        raise ConfigError(
            f"{name} is a generator, and what it has yielded cannot be taken back. "
            "Put @retrying on the function that fetches one item or page."
        )
    if is_async_callable(recover) and not is_async_callable(function):
        raise ConfigError(f"recover is async but {name} is not. Define recover with a plain def.")
