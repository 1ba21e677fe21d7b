"""What JSON leaves out of a payload. It is stored as hints, and put back after reading.

A hint is an address within the payload, and some names. At a nested model they are the fields that
nobody set, and that JSON would make look set. At a datetime or a time, the one name is its zone's.
At the root of a wrapped function's payload they are the arguments of the call, each after a sign
that says how it was given. A job in memory has those among its `model_fields_set`.
A plain name at the root is a field that was sent by name, and lacks a nested default.
"""

from collections.abc import Iterable, MutableMapping, MutableSequence
from dataclasses import is_dataclass
from datetime import datetime, time
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel

from jobqueue.model.body import Path
from jobqueue.payload.parts import CLOCK_TIMES, SCALARS, SETS, Steps, parts_of
from jobqueue.payload.templates import digest

Hint = tuple[Path, list[str]]

BY_POSITION, BY_KEYWORD = "*", "="


def call_shape(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name.startswith((BY_POSITION, BY_KEYWORD)))


def hint_at(steps: Steps, names: list[str]) -> Hint:
    return [_as_stored(step) for step in steps], names


def _as_stored(step: Any) -> str | int:
    return step if type(step) in (str, int) else digest(step)


def step_to_key(key: object) -> tuple[str, object]:
    """The step to a dict's key itself, as opposed to its value."""
    return "key", key


def zone_name(value: object) -> str | None:
    """The name by which another process can find the value's zone, if it has one."""
    if not (isinstance(value, CLOCK_TIMES) and isinstance(value.tzinfo, ZoneInfo)):
        return None
    try:
        return ZoneInfo(value.tzinfo.key).key
    except (TypeError, ValueError, ZoneInfoNotFoundError):
        return None  # It was read from a file, and has no name or a made-up one.


class Restorer:
    def __init__(self, hints: Iterable[Hint]) -> None:
        self._names = {tuple(path): names for path, names in hints}
        self._ways = {path[:end] for path in self._names for end in range(len(path) + 1)}
        """The addresses that lead to a hint."""

    def restore(self, value: Any, path: Steps = ()) -> Any:
        """Changes the value in place where it can, and else returns a new one."""
        if path not in self._ways:
            return value
        names = self._names.get(path, ())
        if isinstance(value, CLOCK_TIMES):
            return _in_zone(value, ZoneInfo(names[0])) if names else value
        if isinstance(value, BaseModel):
            value.model_fields_set.difference_update(names)
            value.model_fields_set.update(call_shape(names))
        changes = {}
        for step, part in (parts_of(value) or {}).items():
            if type(part) not in SCALARS:
                restored = self.restore(part, (*path, _as_stored(step)))
                if restored is not part:
                    changes[step] = restored
        if changes:
            value = _with_changes(value, changes)
        if isinstance(value, dict) and any(isinstance(key, CLOCK_TIMES) for key in value):
            self._restore_keys(value, path)
        return value

    def _restore_keys(self, value: dict[Any, Any], path: Steps) -> None:
        items = list(value.items())
        value.clear()
        for key, item in items:
            value[self.restore(key, (*path, _as_stored(step_to_key(key))))] = item


def _in_zone(value: datetime | time, zone: ZoneInfo) -> datetime | time:
    if isinstance(value, time):
        return value.replace(tzinfo=zone)
    if value.tzinfo is None:
        return value  # A validator that the sender did not have has made it so.
    # `astimezone` would move a time that the clocks skip, so it is only for when this machine has
    # other rules for the zone than the sender had.
    for fold in (0, 1):
        if (local := value.replace(tzinfo=zone, fold=fold)).utcoffset() == value.utcoffset():
            return local
    return value.astimezone(zone)


def _with_changes(container: Any, changes: dict[Any, Any]) -> Any:
    """`changes` has new parts, by the keys of `parts_of`."""
    kind = type(container)
    if isinstance(container, tuple):
        # The constructor of a named tuple would want an argument for each field.
        return tuple.__new__(kind, (dict(enumerate(container)) | changes).values())
    if kind in SETS:
        return kind(changes.get(member, member) for member in container)
    for step, part in changes.items():
        if isinstance(container, MutableSequence | MutableMapping):
            container[step] = part
        elif isinstance(container, BaseModel):
            extras = container.model_extra or {}
            (extras if step in extras else vars(container))[step] = part
        elif is_dataclass(container):
            object.__setattr__(container, step, part)  # It may be frozen.
    return container
