"""A payload's types as JSON Schema, for a process that cannot import the job's class.

Beyond what it takes to check a payload, the schema says what described.py needs in order to find
the same secrets and make the same keys as the class would.
"""

import re
from enum import Flag
from typing import Any
from uuid import uuid4

from pydantic import BaseModel, EncodedBytes, EncodedStr
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError, core_schema, from_json, to_json

from jobqueue.model.masking import masked_by_name
from jobqueue.payload.secrets import has_secrets
from jobqueue.payload.untyped import JSON_SCHEMA

Schema = dict[str, Any]

FACTORIES: dict[str, Any] = {f.__name__: f for f in (list, dict, set, frozenset, tuple, uuid4)}
"""The default factories that any process can call."""


def schema_of(
    model: type[BaseModel], *, with_defaults: bool = True, by_alias: bool = False
) -> Schema:
    model.model_rebuild()
    writer = _Writer(by_alias=by_alias)
    writer.with_defaults = with_defaults
    return writer.generate(model.__pydantic_core_schema__)


class _Writer(GenerateJsonSchema):
    """Adds what JSON Schema has no word for, under keys that begin with `x-`."""

    with_defaults = True

    def generate_inner(self, schema: Any) -> Schema:
        written = super().generate_inner(schema)
        # Nothing but its validator tells a `Secret[int]` from an `int`.
        validator = schema.get("python_schema", {}).get("function", {}).get("function")
        if getattr(validator, "__name__", "") == "validate_secret_value":
            return {"x-secret": written}
        if written.get("format") == "password":
            is_text = "'type': 'bytes'" not in repr(schema)
            inner = core_schema.str_schema() if is_text else core_schema.bytes_schema()
            return {"x-secret": self.generate_inner(inner)}
        if schema.get("type") == "function-after" and _decodes(schema["function"]["function"]):
            around = self.generate_inner(schema["schema"]).get("format", "text")
            return {"type": "string", "format": f"{written.get('format')} in {around}"}
        if "properties" in written:
            for name, field in written["properties"].items():
                if masked_by_name(default := {name: field.get("default")}) != default:
                    del field["default"]  # It has text under a name such as `api_key`.
                    field["x-worker-default"] = True
        return written

    def model_schema(self, schema: Any) -> Schema:
        written = super().model_schema(schema)
        return {"x-root": written} if schema.get("root_model") else written

    def dict_schema(self, schema: Any) -> Schema:
        keys = self.generate_inner(schema.get("keys_schema") or core_schema.any_schema())
        written = super().dict_schema(schema) | {"x-keys": keys}
        written.pop("propertyNames", None)  # It would check a key's text as if that were a number.
        return written

    def str_schema(self, schema: Any) -> Schema:
        written = super().str_schema(schema)
        try:
            re.compile(written.get("pattern", ""))
        except re.error:
            del written["pattern"]  # It is in the dialect of pydantic's own engine.
        return written

    def bytes_schema(self, schema: Any) -> Schema:
        """Without a limit on its length, which is not that of its text."""
        return super().bytes_schema(core_schema.bytes_schema())

    def decimal_schema(self, schema: Any) -> Schema:
        return {"type": "string", "format": "decimal"}

    def enum_schema(self, schema: Any) -> Schema:
        kind, members = schema["cls"], schema["members"]
        if issubclass(kind, Flag):  # Any combination of its members is a value too.
            bits = {} if issubclass(kind, int) else {each.name: each.value for each in kind}
            return {"type": "integer", "title": kind.__name__, "x-flags": bits}
        shown = {member.name: format(member) for member in members}
        return super().enum_schema(schema) | {"x-members": shown}

    def default_schema(self, schema: Any) -> Schema:
        """A default that JSON would change, or give away, is left to the worker."""
        factory, default = schema.get("default_factory"), schema.get("default")
        written = self.generate_inner(schema["schema"])
        if factory in FACTORIES.values():
            return written | {"x-factory": factory.__name__}
        is_changed = JSON_SCHEMA["format"] in repr(written) and not _is_json(default)
        if self.with_defaults and not is_changed and not has_secrets(default):
            written = super().default_schema(schema)
        return written if "default" in written else written | {"x-worker-default": True}

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        """An enum's names have to stay in the order of its values."""
        return value

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def emit_warning(self, kind: Any, detail: str) -> None:
        """Whatever cannot be described is simply left unchecked."""


def _decodes(validator: Any) -> bool:
    return isinstance(getattr(validator, "__self__", None), EncodedBytes | EncodedStr)


def _is_json(value: Any) -> bool:
    try:
        return bool(from_json(to_json(value)) == value)
    except PydanticSerializationError:
        return False
