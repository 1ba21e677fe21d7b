"""Looking inside a payload's values, whatever kind of container holds them."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from datetime import datetime, time
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

SCALARS = frozenset({int, float, str, bool, bytes, type(None)})
CLOCK_TIMES = (datetime, time)
"""The types that can have a time zone."""
SECRETS = (SecretStr, SecretBytes, Secret)
SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)

Steps = tuple[Any, ...]
"""The way to a value, as keys of `parts_of`."""


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """What a container holds, by field, key or index. A set's members are their own keys."""
    if isinstance(value, SEQUENCES):
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        fields = {name: value.__dict__.get(name) for name in type(value).__pydantic_fields__}
        return fields | (value.__pydantic_extra__ or {})
    if isinstance(value, Mapping):
        return value
    if isinstance(value, SETS):
        return {member: member for member in value}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None
