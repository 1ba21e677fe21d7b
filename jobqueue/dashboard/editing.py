"""A failed job's payload as the fields of a form, and the changes that the form brings back."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json, to_json

from jobqueue.model.errors import ConfigError
from jobqueue.model.text import printable

PREFIX = "field:"
NEW_NAME, NEW_VALUE = "new-name", "new-value"

_MASK = "***"
_NULLS = {"null": None, '"null"': "null"}


def text_of(value: object) -> str:
    """Plain text as it is, and anything else as JSON."""
    if isinstance(value, str) and value not in _NULLS and printable(value, multiline=True) == value:
        return value
    text = to_json(value).decode()
    return text if text.isprintable() else to_json(value, ensure_ascii=True).decode()


def refuse_mask(name: str, typed: str, shown: str) -> None:
    if _MASK in shown and _MASK in typed:
        raise ConfigError(f"{name} still holds {_MASK}, which hides a secret. Type it in full.")


def changes_in(form: Mapping[str, str], payload: Mapping[str, Any]) -> dict[str, Any]:
    """Only what was changed, so that a masked value is never written back."""
    changes = {}
    for name, value in payload.items():
        shown = text_of(value)
        if (typed := form.get(PREFIX + name, shown)) != shown:
            refuse_mask(name, typed, shown)
            is_quoted = isinstance(value, str) and shown != value and typed.startswith('"')
            try:
                changes[name] = from_json(typed) if is_quoted else _NULLS.get(typed.strip(), typed)
            except ValueError as error:
                raise ConfigError(f"{name} begins with a quote, and is no JSON: {error}.") from None
    if name := form.get(NEW_NAME, "").strip():
        changes[name] = form.get(NEW_VALUE, "")
    return changes
