"""Values as Celery's JSON carries them: a tuple arrives as a list, and a key as text."""

import base64
import json
import sys
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from jobqueue import PayloadError
from jobqueue.contrib.celery._state import without_secrets

_READERS: dict[str, Any] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "decimal": Decimal,
    "uuid": lambda value: UUID(value["hex"]),
    "bytes": str.encode,
    "base64": base64.b64decode,
    "named": lambda value: restored(*value.values()),
}

NAMED_SCHEMA = {
    "type": "object",
    "required": ["__type__"],
    "allOf": [{"properties": {"__type__": {"const": "named"}}}],
}
"""The JSON Schema of what `named` returns."""


def named(name: str, value: Any) -> Any:
    """Stores a positional argument under its parameter's name, by which secrets are masked."""
    is_named = isinstance(value, dict) and value.get("__type__") == "named"
    return value if is_named else {"__type__": "named", "__value__": {name: value}}


def _tagged(value: Any) -> Any:
    if hasattr(value, "__json__"):
        return value.__json__()
    if isinstance(value, getattr(sys.modules.get("django.utils.functional"), "Promise", ())):
        return str(value)  # Django's lazy text.
    for name, kind in (("datetime", datetime), ("date", date), ("time", time)):
        if isinstance(value, kind):
            return {"__type__": name, "__value__": value.isoformat()}
    if isinstance(value, Decimal):
        return {"__type__": "decimal", "__value__": str(value)}
    if isinstance(value, UUID):
        return {"__type__": "uuid", "__value__": {"hex": value.hex}}
    if isinstance(value, bytes):
        return {"__type__": "base64", "__value__": base64.b64encode(value).decode()}
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


_encode = json.JSONEncoder(default=_tagged).encode


def dumps(value: Any) -> str:
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise PayloadError(f"{error}. Nothing is pickled: pass plain data, or an id.") from None


def restored(data: Any) -> Any:
    """A copy of parsed JSON, with the tagged values rebuilt."""
    if type(data) is list:
        return [restored(item) for item in data]
    if type(data) is not dict:
        return data
    if len(data) == 2 and "__value__" in data and "__type__" in data:
        if str(data["__type__"]) not in _READERS:
            raise PayloadError(f"A value has the type {data['__type__']!r:.80}. Pass plain data.")
        return _READERS[data["__type__"]](data["__value__"])
    return {key: restored(value) for key, value in data.items()}


def describe_error(error: BaseException) -> list[Any]:
    arguments = []
    for argument in error.args:
        try:
            dumps(argument)
        except PayloadError:
            argument = repr(argument)
        arguments.append(argument)
    return [type(error).__module__, type(error).__qualname__, without_secrets(arguments)]


def rebuilt_error(module: str, name: str, arguments: list[Any]) -> Exception:
    """Stored data never causes an import, nor a call of anything but an exception's class."""
    kind: Any = sys.modules.get(module)
    for part in name.split("."):
        kind = getattr(kind, part, None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        kind = type(name.rpartition(".")[2], (Exception,), {"__module__": module})
    try:
        return kind(*arguments)  # type: ignore[no-any-return]
    except Exception:
        return Exception(f"{kind}({arguments})")
