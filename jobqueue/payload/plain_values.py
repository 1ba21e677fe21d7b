"""The values that described.py reads in place of those of the app's own types.

Each gives the same digest as the real one, and reads the same in a name such as "plan:{plan}".
"""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any
from uuid import UUID

import pydantic
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from jobqueue.payload.codec import JSON_CONFIG
from jobqueue.payload.comparison import Comparison, Difference
from jobqueue.payload.schemas import Schema
from jobqueue.payload.templates import Choice, digest
from jobqueue.payload.untyped import JSON_SCHEMA, Untyped

_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "null": None}
_FORMATS = {
    **dict.fromkeys(("uuid", *(f"uuid{version}" for version in range(1, 9))), UUID),
    **dict.fromkeys(("base64url", "binary"), bytes),
    **dict.fromkeys(("base64 in base64url", "base64 in binary"), pydantic.Base64Bytes),
    **dict.fromkeys(("base64url in base64url", "base64url in binary"), pydantic.Base64UrlBytes),
    "base64 in text": pydantic.Base64Str,
    "base64url in text": pydantic.Base64UrlStr,
    "date-time": datetime,
    "date": date,
    "time": time,
    "duration": timedelta,
    "decimal": Decimal,
    "path": Path,
    "uri": pydantic.AnyUrl,
    JSON_SCHEMA["format"]: Untyped,
}


class Fields(dict[str, Any]):
    """A model, a dataclass or a `TypedDict`."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(digest(self))

    def __format__(self, spec: str) -> str:
        return " ".join(f"{name}={value!r}" for name, value in self.items())


def convert(data: Any, schema: Schema, *, is_json: bool) -> tuple[Any, Any]:
    """The JSON and the value of something that has no parts. Raises `ValueError`."""
    if isinstance(data, Enum) and ("x-members" in schema or "x-flags" in schema):
        data = data.value
    kind = _FORMATS.get(schema.get("format", ""), _TYPES.get(schema.get("type", ""), Any))
    adapter = _adapter(kind, is_utf8=schema.get("format", "").endswith("binary"))
    try:
        value = adapter.validate_json(to_json(data)) if is_json else adapter.validate_python(data)
        json = value if kind is float else adapter.dump_python(value, mode="json")
        if kind in (Any, Untyped) and not is_json:
            Comparison().check(value, adapter.validate_json(to_json(json)))
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"]) from None
    except Difference as difference:
        raise ValueError(f"It {difference.problem}") from None
    if "x-members" in schema and json in schema["enum"]:
        value = Choice(json, *list(schema["x-members"].items())[schema["enum"].index(json)])
    elif flags := schema.get("x-flags"):
        name = "|".join(name for name, bit in flags.items() if value & bit)
        value = Choice(value, name, schema["title"] + (f".{name}" if name else "(0)"))
    return json, value


def hashable(value: Any) -> Any:
    """For a set's member or a dict's key, where an array can only have been a tuple."""
    return tuple(map(hashable, value)) if isinstance(value, list | tuple) else value


@cache
def _adapter(kind: Any, *, is_utf8: bool) -> TypeAdapter[Any]:
    """Bytes are base64 in a job's own fields, and by default text in a nested model's."""
    return TypeAdapter(kind, config=None if is_utf8 else JSON_CONFIG)
