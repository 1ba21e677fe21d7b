"""Values whose type no annotation gives, such as a function's bare parameter.

JSON data is stored as it is. Anything else is stored with its type's name, as in
`{"$type": "decimal", "value": "9.90"}`. Only the types listed here are ever built from a name.
"""

import base64
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin
from uuid import UUID

from pydantic_core import core_schema, from_json, to_json, to_jsonable_python

_TAG = "$type"
_TAG_IN_JSON = to_json(_TAG)
_AS_THEY_ARE = frozenset({int, float, str, bool, NoneType})
_CONTAINERS = frozenset({list, dict})


class _Form(NamedTuple):
    """How the values of one type are written as JSON data, and read back."""

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _tagged_items(items: abc.Iterable[Any]) -> list[Any]:
    return [item if type(item) in _AS_THEY_ARE else _tagged(item) for item in items]


_FORMS: dict[type, _Form] = {
    tuple: _Form(_tagged_items, tuple),
    set: _Form(_tagged_items, set),
    frozenset: _Form(_tagged_items, frozenset),
    dict: _Form(lambda value: [_tagged_items(pair) for pair in value.items()], dict),
    bytes: _Form(lambda value: base64.b64encode(value).decode(), base64.b64decode),
    UUID: _Form(str, UUID),
    Decimal: _Form(str, Decimal),
    date: _Form(date.isoformat, date.fromisoformat),
    time: _Form(time.isoformat, time.fromisoformat),
    datetime: _Form(datetime.isoformat, datetime.fromisoformat),
    timedelta: _Form(
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda parts: timedelta(*parts),
    ),
}
TAGGED_TYPES = frozenset(_FORMS)
_BY_NAME = {kind.__name__.lower(): form for kind, form in _FORMS.items()}


def _tagged(value: Any) -> Any:
    """A value of any other type is left for the codec to refuse."""
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is list:
        return _tagged_items(value)
    if kind is dict and _TAG not in value and {str}.issuperset(map(type, value)):
        return {key: _tagged(item) for key, item in value.items()}
    if form := _FORMS.get(kind):
        return {_TAG: kind.__name__.lower(), "value": form.write(value)}
    return value


def _untagged(data: Any) -> Any:
    """`data` has just been parsed, and is changed in place."""
    kind = type(data)
    if kind not in _CONTAINERS:
        return data
    for key, item in enumerate(data) if kind is list else data.items():
        if type(item) in _CONTAINERS:
            data[key] = _untagged(item)
    if kind is list or _TAG not in data:
        return data
    try:
        return _BY_NAME[data[_TAG]].read(data["value"])
    except (LookupError, TypeError, AttributeError, ArithmeticError):
        raise ValueError(f"{_TAG} must be one of {', '.join(_BY_NAME)}, with its value") from None


def _write(value: Any) -> Any:
    """Pydantic sees much sooner than `_tagged` could that a value is JSON data throughout.

    A type that needs a tag is never equal to what JSON makes of it.
    """
    if type(value) in _CONTAINERS:
        with suppress(ValueError, TypeError, ArithmeticError):
            if _TAG_IN_JSON not in (text := to_json(value)) and from_json(text) == value:
                return value
    return _tagged(value)


def _read(data: Any) -> Any:
    is_tagged = type(data) in _CONTAINERS and _TAG_IN_JSON in to_json(data)
    return _untagged(data) if is_tagged else data


def plain(data: Any) -> list[Any]:
    """A tagged value without its tag: as it is stored, and as an annotated field would store it.

    Any other data has none.
    """
    if not isinstance(data, dict) or _TAG not in data:
        return []
    forms = [data["value"]] if isinstance(data.get("value"), str) else []
    with suppress(ValueError):
        forms.append(to_jsonable_python(_untagged(deepcopy(data))))
    return forms


JSON_SCHEMA = {"format": "untyped"}


class Untyped:
    """Only an annotation: its values are of any of the types above."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        anything = core_schema.any_schema()
        return core_schema.json_or_python_schema(
            json_schema=core_schema.no_info_after_validator_function(_read, anything),
            python_schema=anything,
            serialization=core_schema.plain_serializer_function_ser_schema(
                _write, when_used="json"
            ),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, str]:
        return dict(JSON_SCHEMA)


def with_untyped(annotation: Any) -> Any:
    """The annotation with `Untyped` wherever it leaves a type open, as `dict[str, Any]` does."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (abc.Iterable, abc.Collection):
        origin = list  # Pydantic would read an iterable lazily, and so only once.
    if not arguments:
        is_open = origin in (Any, dict, list, tuple, set, frozenset, abc.Mapping, abc.Sequence)
        return Untyped if is_open else annotation
    if origin in (dict, abc.Mapping):
        return origin[arguments[0], with_untyped(arguments[1])]
    if origin in (list, tuple, set, frozenset, abc.Sequence):
        return origin[tuple(map(with_untyped, arguments))]
    if origin in (Union, UnionType) and len(arguments) == 2 and arguments[1] is NoneType:
        return with_untyped(arguments[0]) | None
    return annotation
