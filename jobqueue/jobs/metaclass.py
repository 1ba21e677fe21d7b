"""Turns the usual slips in a job's class body into errors that say what was meant."""

import difflib
import re
import sys
import warnings
from typing import Any

from pydantic import BaseModel, PydanticUserError

from jobqueue.model.errors import ConfigError

_ModelMeta: Any = type(BaseModel)


class JobMeta(_ModelMeta):  # type: ignore[misc]
    def __new__(mcs, name: str, bases: tuple[Any, ...], body: dict[str, Any], **kwargs: Any) -> Any:
        options = {option for base in bases for option in getattr(base, "__class_vars__", ())}
        try:
            with warnings.catch_warnings():
                # `Definition` refuses such a field, with a remedy.
                warnings.filterwarnings("ignore", '.* shadows an attribute in parent "Job"')
                cls = super().__new__(mcs, name, bases, body, **kwargs)
        except PydanticUserError as error:
            assigned = re.search(r"`(\w+) = ", error.message)
            if error.code != "model-field-missing-annotation" or not assigned:
                raise
            raise _unknown_option(name, assigned[1], options) from None
        for key, value in body.items():
            is_lambda = getattr(value, "__name__", None) == "<lambda>"
            if is_lambda and key not in options and _closest(key, options):
                raise _unknown_option(name, key, options)
        # Pydantic looks for local types in its caller's frame, which is now this one.
        cls.model_rebuild(raise_errors=False, _types_namespace=sys._getframe(1).f_locals)
        return cls


def _closest(key: str, options: set[str]) -> list[str]:
    return difflib.get_close_matches(key.lower(), options, n=1, cutoff=0.65)


def _unknown_option(job: str, key: str, options: set[str]) -> ConfigError:
    close = _closest(key, options)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return ConfigError(
        f"In {job}, {key!r} is not an option. {guess}"
        f"For a payload field write `{key}: type`, and for a constant `{key}: ClassVar = ...`."
    )
