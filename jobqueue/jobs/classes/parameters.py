"""A function's parameters as the fields of a payload, and back."""

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import PydanticUserError
from pydantic.fields import FieldInfo
from pydantic_core import MISSING

from jobqueue.model.errors import PayloadError
from jobqueue.payload.codec import ValueCodec
from jobqueue.payload.untyped import Untyped, with_untyped

_LARGEST_DEFAULT = 64 * 1024


class Parameters:
    """Each is a field of its own name. `*args` is one tuple, and `**kwargs` one dict."""

    def __init__(self, function: Callable[..., Any], local_names: Mapping[str, Any]) -> None:
        self.function = function
        self.signature = inspect.signature(function)
        self.has_unknown_names = False
        """Whether an annotation names something that its module has not defined, so far."""
        self._local_names = local_names
        parameters = self.signature.parameters.values()
        self._positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        self.takes_keywords = all(
            p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters
        )
        """Whether `function(**fields)` is the whole call."""

    def fields(self) -> dict[str, FieldInfo]:
        fields = {name: self._field(each) for name, each in self.signature.parameters.items()}
        if any(field.default is MISSING for field in fields.values()):
            self.takes_keywords = False
        return fields

    def return_type(self) -> Any:
        return self._resolve(self.signature.return_annotation)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The fields for a call. `Signature.bind` would take as long as encoding the job."""
        if self.takes_keywords and not args:
            return kwargs
        if self.takes_keywords and len(args) <= len(self._positional):
            fields = {**kwargs}
            for position, value in enumerate(args):
                fields[self._positional[position]] = value
            if len(fields) == len(args) + len(kwargs):
                return fields
        return self.bind_strictly(args, kwargs)

    def bind_strictly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            return self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            remedy = ""
            if kwargs.keys() & {"delay", "at", "queue", "priority", "expires"}:
                remedy = " A dispatch's options go in .job(...).dispatch(delay=...)."
            raise TypeError(f"{self.function.__qualname__}(): {error}.{remedy}") from None

    def call(self, fields: Mapping[str, Any]) -> Any:
        given = {name: value for name, value in fields.items() if value is not MISSING}
        bound = inspect.BoundArguments(self.signature, given)
        bound.apply_defaults()
        return self.function(*bound.args, **bound.kwargs)

    def _field(self, parameter: Parameter) -> FieldInfo:
        kind, default = self._resolve(parameter.annotation), parameter.default
        if parameter.kind is parameter.VAR_POSITIONAL:
            kind, default = tuple[kind, ...], ()  # type: ignore[valid-type]
        elif parameter.kind is parameter.VAR_KEYWORD:
            kind, default = dict[str, kind], {}  # type: ignore[valid-type]
        elif default is parameter.empty:
            return FieldInfo.from_annotation(kind)
        elif default is None:
            kind = kind | None  # As in `note: str = None`, which older code often has.
        elif not _is_storable(default, kind):
            default = MISSING  # Such as a sentinel. It is left out, and the worker has its own.
        return FieldInfo.from_annotated_attribute(kind, default)

    def _resolve(self, annotation: Any) -> Any:
        """A name that only type checkers import counts as no annotation."""
        if annotation is Parameter.empty:
            return Untyped
        owner = SimpleNamespace(__annotations__={"value": annotation})
        global_names = getattr(inspect.unwrap(self.function), "__globals__", {})
        try:
            hints = get_type_hints(owner, global_names, self._local_names, include_extras=True)
        except NameError:
            self.has_unknown_names = True
            return Untyped
        return with_untyped(hints["value"])


def _is_storable(default: Any, kind: Any) -> bool:
    if type(default) is kind and kind in (str, int, float, bool):
        return True
    try:
        ValueCodec("A default", kind).dump(default, _LARGEST_DEFAULT)
    except (PayloadError, PydanticUserError):
        return False
    return True
