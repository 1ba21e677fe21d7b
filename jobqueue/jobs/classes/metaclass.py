"""Turns the usual slips in a job's class body into errors that say what was meant."""

import functools
import inspect
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel, PydanticUserError, ValidationError

from jobqueue.jobs.classes import other_queues
from jobqueue.jobs.options.unreserved import UNRESERVED, assigned_in
from jobqueue.model.errors import ConfigError
from jobqueue.model.wording import closest
from jobqueue.payload.validation_errors import without_secrets

_ModelMeta: Any = type(BaseModel)


def hiding_secrets(build: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps one of pydantic's ways to make a job of a class, so that its errors quote no secret."""

    @functools.wraps(build)
    def wrapper(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not cls.__pydantic_complete__:
            # Pydantic would look for local types in its caller's frame, which is now this one.
            cls.model_rebuild(raise_errors=False, _types_namespace=sys._getframe(1).f_locals)
        try:
            return build(cls, *args, **kwargs)
        except ValidationError as error:
            raise without_secrets(error, cls) from None

    return wrapper


class JobMeta(_ModelMeta):  # type: ignore[misc]
    # Not `Job.__init__`, which pydantic would then call for each stored payload too.
    __call__ = hiding_secrets(type.__call__)

    def __new__(mcs, name: str, bases: tuple[Any, ...], body: dict[str, Any], **kwargs: Any) -> Any:
        options = {option for base in bases for option in getattr(base, "__class_vars__", ())}
        assigned = assigned_in(body, bases)
        # Pydantic would refuse these, as fields that lack a type.
        body = {"__options__": assigned} | {k: v for k, v in body.items() if k not in assigned}
        _check_functions(name, body, options)
        try:
            with warnings.catch_warnings():
                # `Definition` refuses such a field, with a remedy.
                warnings.filterwarnings("ignore", '.* shadows an attribute in parent "Job"')
                cls = super().__new__(mcs, name, bases, body, **kwargs)
            # Pydantic looks for local types in its caller's frame, which is now this one.
            cls.model_rebuild(raise_errors=False, _types_namespace=sys._getframe(1).f_locals)
        except PydanticUserError as error:
            if error.code == "schema-for-unknown-type":
                raise _not_data(name, error) from None
            unknown = re.search(r"`(\w+) = ", error.message)
            if error.code != "model-field-missing-annotation" or not unknown:
                raise
            raise unknown_option(name, unknown[1], {*options, *UNRESERVED}) from None
        for option, value in assigned.items():
            setattr(cls, option, value)
        for problem in _without_effect(cls, body):
            warnings.warn(f"In {name}, {problem}", stacklevel=2)
        return cls

    def __getattr__(cls, name: str) -> Any:
        if name in other_queues.METHODS:
            raise other_queues.no_such_method(cls, name)
        return super().__getattr__(name)


def _check_functions(job: str, body: dict[str, Any], options: set[str]) -> None:
    """Pydantic takes any function for a method, so it lets these pass."""
    for key, value in body.items():
        if not inspect.isfunction(value):
            continue
        if key in options and value.__code__.co_varnames[:1] == ("self",):
            raise ConfigError(
                f"In {job}, {key} is a method, but an option belongs to the class and gets no "
                f"self. Write `{key} = ...`."
            )
        if value.__name__ == "<lambda>" and key not in options and _closest(key, options):
            raise unknown_option(job, key, options)


def _without_effect(cls: Any, body: dict[str, Any]) -> Iterator[str]:
    """What is valid, but was probably meant to steer the job."""
    for key, remedy in other_queues.OPTIONS.items():
        if key in cls.__pydantic_fields__ and isinstance(body.get(key), int | float | str | tuple):
            yield (
                f"{key!r} is a payload field, and no option. {remedy} "
                f"If a field is meant, write `= Field(default={body[key]!r})`."
            )
    if "on_failure" in body and not cls.__definition__.has_failure_hook:
        yield "no worker calls on_failure. The hook is `def failed(self, error)`."


def _not_data(job: str, error: PydanticUserError) -> ConfigError:
    kind = re.search(r"schema for (.+?)\. Set", error.message)
    return ConfigError(
        f"In {job}, a field has the type {kind[1] if kind else 'of an object'}, which cannot be "
        "stored as JSON. Pass plain data, such as a record's id, and load the object in handle()."
    )


def _closest(key: str, options: set[str]) -> str | None:
    return closest(key.lower(), options, cutoff=0.65)


def unknown_option(job: str, key: str, options: set[str], remedy: str = "") -> ConfigError:
    if key in other_queues.OPTIONS:
        return ConfigError(f"In {job}, {key!r} is not an option. {other_queues.OPTIONS[key]}")
    close = _closest(key, options)
    guess = f"Did you mean {close!r}? " if close else ""
    remedy = remedy or (
        f"For a payload field write `{key}: type`, and for a constant `{key}: ClassVar = ...`."
    )
    return ConfigError(f"In {job}, {key!r} is not an option. {guess}{remedy}")
