"""Checks of the numbers and functions that users give as options."""

import inspect
from typing import Any

from jobqueue.model.errors import ConfigError


def is_number_within(value: object, low: float, high: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and low <= value <= high


def check_number(value: object, what: str, low: float, high: float, whole: bool = False) -> None:
    if not is_number_within(value, low, high) or (whole and not isinstance(value, int)):
        kind = "a whole number" if whole else "a number"
        raise ConfigError(f"{what} is {value!r}. Use {kind} from {low:,g} to {high:,}.")


def check_switch(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{what} is {value!r:.80}. Use True or False.")
    return value


def takes_arguments(function: Any, count: int) -> bool:
    """Whether it can be called with so many positional arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # Some built-ins publish no signature.
        return True
    return True


def check_arguments(function: Any, arguments: tuple[str, ...], what: str) -> None:
    if not takes_arguments(function, len(arguments)):
        name = getattr(function, "__qualname__", repr(function))
        raise ConfigError(f"{what} must take ({', '.join(arguments)}); {name} does not.")


def is_async_callable(function: object) -> bool:
    """True also of an object whose `__call__` is async."""
    if not callable(function):
        return False
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
