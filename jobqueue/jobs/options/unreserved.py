"""The options whose names a job class may also use for something of its own.

`priority` or `history` is a natural name for a field, a constant or a method. So these options
are no attributes of `Job`, and only a plain assignment such as `priority = 10` sets one.
"""

import inspect
import sys
from collections.abc import Collection, Sequence
from typing import Any

from pydantic import BaseModel

UNRESERVED: dict[str, Any] = {
    "priority": 0,
    "fair_by": None,
    "ordered_by": None,
    "skip_failed": False,
    "expires": None,
    "unique_until": "finished",
    "history": True,
    "partition_by": None,
    "gather": None,
    "thread_safe": True,
}
"""With their defaults."""


def assigned_in(body: dict[str, Any], bases: Sequence[type]) -> dict[str, Any]:
    """The unreserved options that a class body sets. The class keeps them as `__options__`."""
    return {
        name: body[name]
        for name in UNRESERVED
        if name in body and not _is_method(body[name]) and not _is_annotated(name, body, bases)
    }


def value_of(job_class: type, name: str) -> Any:
    """An unreserved option, as the nearest class sets it."""
    for cls in job_class.__mro__:
        if issubclass(cls, BaseModel):
            options = vars(cls).get("__options__", {})
        else:
            options = assigned_in(dict(vars(cls)), cls.__mro__)  # A plain mixin.
        if name in options:
            return options[name]
    return UNRESERVED[name]


def _is_method(value: Any) -> bool:
    """Or a property or a nested class. `lambda job: ...` was meant as an option, if a wrong one."""
    if inspect.isfunction(value) and value.__name__ == "<lambda>":
        return value.__code__.co_varnames[:1] == ("self",)
    return inspect.isclass(value) or hasattr(value, "__get__")


def _is_annotated(name: str, body: dict[str, Any], bases: Sequence[type]) -> bool:
    """Whether it is a field or a `ClassVar`, in this class or in one above it."""
    if name in _annotations_in(body):
        return True
    return any(name in _annotations_of(cls) for base in bases for cls in base.__mro__)


def _annotations_in(body: dict[str, Any]) -> Collection[str]:
    if sys.version_info >= (3, 14):
        import annotationlib

        if annotate := annotationlib.get_annotate_from_class_namespace(body):
            return annotationlib.call_annotate_function(annotate, annotationlib.Format.FORWARDREF)
    return body.get("__annotations__", {})  # type: ignore[no-any-return]


def _annotations_of(cls: type) -> Collection[str]:
    if issubclass(cls, BaseModel):
        return {*getattr(cls, "__pydantic_fields__", ()), *getattr(cls, "__class_vars__", ())}
    return inspect.get_annotations(cls)
