"""A function's parameters as the fields of a payload, and back."""

import inspect
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import PydanticSchemaGenerationError, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import MISSING

from jobqueue.jobs.job import DispatchOptions
from jobqueue.model.errors import PayloadError
from jobqueue.payload.codec import ValueCodec
from jobqueue.payload.hints import BY_KEYWORD, BY_POSITION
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
            if kwargs.keys() & DispatchOptions.__optional_keys__:
                remedy = " A dispatch's options go in .job(...).dispatch(delay=...)."
            raise TypeError(f"{self.function.__qualname__}(): {error}.{remedy}") from None

    def call(self, fields: Mapping[str, Any], shape: Collection[str]) -> Any:
        """`shape` says how each argument was given, which matters only to a decorator."""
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


class WrappedParameters(Parameters):
    """Those of a function under a decorator, which has to see the call as it was written.

    The decorator may look at `args`, or supply an argument that is missing.
    """

    def fields(self) -> dict[str, FieldInfo]:
        self.takes_keywords = False
        return super().fields()

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            return self.signature.bind_partial(*args, **kwargs).arguments
        except TypeError:
            return self.bind_strictly(args, kwargs)

    def shape(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
        """How each argument was given; see payload/hints.py."""
        by_position = self.signature.bind_partial(*args).arguments
        by_keyword = kwargs.keys() & self.signature.parameters.keys()
        return [BY_POSITION + name for name in by_position] + [BY_KEYWORD + n for n in by_keyword]

    def call(self, fields: Mapping[str, Any], shape: Collection[str]) -> Any:
        """An argument that `shape` lacks, as after an edit, goes by name or is left to default."""
        parameters = list(self.signature.parameters.values())
        given = {p.name: fields[p.name] for p in parameters if _is_given(p, fields[p.name], shape)}
        positional = [
            count
            for count, each in enumerate(parameters, 1)
            if each.name in given and _goes_by_position(each, shape)
        ]
        args: list[Any] = []
        for each in parameters[: max(positional, default=0)]:
            value = given.pop(each.name, each.default)
            args += value if each.kind is each.VAR_POSITIONAL else [value]
        if parameters and parameters[-1].kind is Parameter.VAR_KEYWORD:
            given |= given.pop(parameters[-1].name, {})
        return self.function(*args, **given)

    def _field(self, parameter: Parameter) -> FieldInfo:
        """One that has no type, or a type such as a session, may be the decorator's to supply."""
        kind = self._resolve(parameter.annotation)
        is_single = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        is_open = kind is Untyped and parameter.default is parameter.empty
        if is_single and (is_open or not _is_data(kind)):
            return FieldInfo.from_annotated_attribute(Untyped, MISSING)
        return super()._field(parameter)


def _is_given(parameter: Parameter, value: Any, shape: Collection[str]) -> bool:
    if value is MISSING or (parameter.kind is parameter.VAR_POSITIONAL and not value):
        return False
    is_default = type(value) is type(parameter.default) and value == parameter.default
    return not is_default or any(way + parameter.name in shape for way in (BY_POSITION, BY_KEYWORD))


def _goes_by_position(parameter: Parameter, shape: Collection[str]) -> bool:
    if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
        return BY_POSITION + parameter.name in shape
    return parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL)


def _is_data(kind: Any) -> bool:
    try:
        TypeAdapter(kind)
    except PydanticSchemaGenerationError:
        return False
    return True


def _is_storable(default: Any, kind: Any) -> bool:
    if type(default) is kind and kind in (str, int, float, bool):
        return True
    try:
        ValueCodec("A default", kind).dump(default, _LARGEST_DEFAULT)
    except (PayloadError, PydanticUserError):
        return False
    return True
