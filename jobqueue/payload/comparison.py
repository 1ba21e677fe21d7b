"""Comparing a payload with what reading it back gave."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from jobqueue.payload.hints import Hint, hint_at, step_to_key, zone_name
from jobqueue.payload.parts import CLOCK_TIMES, SCALARS, SECRETS, Steps, parts_of

MAX_NESTING = 100

_MODEL_CLASS = type(BaseModel)

_SIMPLE = SCALARS | {date, timedelta, Decimal, UUID}
"""Common types that hold nothing else, so that `==` says all."""
_PLAIN = _SIMPLE | {list, dict}
_MANY_ITEMS = 8


class Difference(Exception):
    def __init__(
        self,
        steps: Steps,
        problem: str,
        remedy: str = "Declare its exact type, or pass plain data such as an id",
    ) -> None:
        self.steps, self.problem, self.remedy = steps, problem, remedy


def same_simple_fields(sent: Any, got: Any) -> bool:
    """A quick yes for the usual job, whose fields are all of simple types."""
    sent_fields, got_fields = sent.__dict__, got.__dict__
    for name in got_fields:
        part = sent_fields.get(name)
        kind = type(part)
        if kind is not type(got_fields[name]):
            return False
        if kind not in _SIMPLE and (kind not in CLOCK_TIMES or isinstance(part.tzinfo, ZoneInfo)):
            return False
    return sent_fields == got_fields and not got.__pydantic_extra__


def _same_plain_data(sent: Any, got: Any, levels: int) -> bool:
    """A quick yes for lists and dicts of simple values.

    `==` takes 1, 1.0 and True as alike, so the types are compared first, a whole level at a time.
    """
    sent_parts, got_parts = [sent], [got]
    for _ in range(levels):
        kinds = list(map(type, sent_parts))
        found = set(kinds)
        if not found <= _PLAIN or kinds != list(map(type, got_parts)):
            return False
        if found <= _SIMPLE:
            return bool(sent == got)
        sent_keys, sent_parts = _one_level_down(sent_parts, found)
        got_keys, got_parts = _one_level_down(got_parts, found)
        key_types = set(map(type, sent_keys))
        is_one_kind = len(key_types) <= 1 and key_types <= _SIMPLE
        if not is_one_kind or key_types != set(map(type, got_keys)) or sent_keys != got_keys:
            return False
    return False


def _one_level_down(values: list[Any], kinds: set[type]) -> tuple[list[Any], list[Any]]:
    """The keys of the dicts among the values, and what those and the lists hold."""
    lists = [value for value in values if type(value) is list] if list in kinds else []
    dicts = [value for value in values if type(value) is dict] if dict in kinds else []
    parts = chain.from_iterable(chain(lists, map(dict.values, dicts)))
    return list(chain.from_iterable(dicts)), list(parts)


def _same_without_a_zone(sent: Any, got: Any) -> bool:
    """A quick yes for two datetimes, or two times."""
    if sent.tzinfo is UTC and type(sent) is datetime:
        # Pydantic reads UTC as a `tzinfo` of its own, with which `==` would take twice as long.
        return bool(got.tzinfo == UTC and sent.time() == got.time() and sent.date() == got.date())
    return not isinstance(sent.tzinfo, ZoneInfo) and sent == got


def _is_same(sent: Any, got: Any) -> bool:
    """Python calls NaN unequal to itself, and so it does a time within a change of the clocks."""
    if sent == got or (sent != sent and got != got):
        return True
    return isinstance(sent, datetime) and sent.isoformat() == got.isoformat()


class Comparison:
    """One pass, which also collects what has to be stored beside the values."""

    has_secrets = False
    has_widened = False
    """Whether an int has arrived as a float."""

    def __init__(self) -> None:
        self.hints: list[Hint] = []

    def check(self, sent: Any, got: Any, steps: Steps = ()) -> None:
        """Raises the first `Difference`."""
        kind = type(sent)
        if kind is not type(got):
            # Only a field declared as float turns an int into one, and Python takes them as alike.
            if kind is int and type(got) is float and sent == got:
                self.has_widened = True
                return
            raise Difference(steps, f"would arrive as {type(got).__name__}, not {kind.__name__}")
        if len(steps) > MAX_NESTING:
            raise Difference(steps, f"is nested more than {MAX_NESTING} levels deep")
        is_long = (kind is list or kind is dict) and len(sent) >= _MANY_ITEMS
        if is_long and _same_plain_data(sent, got, MAX_NESTING - len(steps)):
            return
        # Much quicker than `isinstance(sent, BaseModel)`, which pydantic answers in Python.
        if isinstance(kind, _MODEL_CLASS):
            self._check_model(sent, got, steps)
        elif kind is list and len(sent) == len(got):
            self._check_parts(sent, got, range(len(sent)), steps)
        elif isinstance(sent, dict):
            self._check_dict(sent, got, steps)
        elif (parts := parts_of(sent)) is not None:
            got_parts = parts_of(got)
            self._check_keys(parts, got_parts, steps)
            self._check_parts(parts, got_parts, parts, steps)
        elif _is_same(sent, got):
            self.has_secrets |= isinstance(sent, SECRETS)
            if (name := zone_name(sent)) and name != zone_name(got):
                self.hints.append(hint_at(steps, [name]))
        else:
            _check_offsets(sent, steps)
            raise Difference(steps, "would arrive with another value")

    def _check_keys(self, sent: Any, got: Any, steps: Steps) -> set[type]:
        """Returns their types."""
        key_types = set(map(type, sent))
        if sent.keys() != got.keys() or key_types != set(map(type, got)):
            if key_types == set(map(type, got)):
                _check_offsets(list(sent), steps)
            raise Difference(steps, "would arrive with other keys or items")
        if not key_types <= SCALARS:
            self.has_secrets |= any(issubclass(kind, SECRETS) for kind in key_types)
        return key_types

    def _check_dict(self, sent: Any, got: Any, steps: Steps) -> None:
        if not self._check_keys(sent, got, steps).isdisjoint(CLOCK_TIMES):
            for key in sent:
                if name := zone_name(key):
                    self.hints.append(hint_at((*steps, step_to_key(key)), [name]))
        self._check_parts(sent, got, sent, steps)

    def _check_parts(self, sent: Any, got: Any, keys: Iterable[Any], steps: Steps) -> None:
        for key in keys:
            part, other = sent[key], got[key]
            kind = type(part)
            if kind is type(other):
                if kind in _SIMPLE and part == other:
                    continue
                if kind in CLOCK_TIMES and _same_without_a_zone(part, other):
                    continue
            self.check(part, other, (*steps, key))

    def _check_model(self, sent: Any, got: Any, steps: Steps) -> None:
        self._check_parts(sent.__dict__, got.__dict__, sent.__pydantic_fields__, steps)
        if sent.__pydantic_extra__ or got.__pydantic_extra__:
            self.check(sent.__pydantic_extra__ or {}, got.__pydantic_extra__ or {}, steps)
        if not steps:
            return
        if sent.__pydantic_private__ or got.__pydantic_private__:
            _check_private(sent, got, steps)
        sent_set, got_set = sent.__pydantic_fields_set__, got.__pydantic_fields_set__
        if sent_set != got_set:
            if left_out := sent_set - got_set:
                remedy = "Do not exclude it from the JSON"
                raise Difference((*steps, min(left_out)), "would arrive as unset", remedy)
            self.hints.append(hint_at(steps, sorted(got_set - sent_set)))


def _check_offsets(value: Any, steps: Steps) -> None:
    """Explains one way in which a value changes: pydantic writes UTC offsets in whole minutes."""
    if isinstance(value, CLOCK_TIMES) and (value.utcoffset() or timedelta()) % timedelta(minutes=1):
        raise Difference(
            steps,
            f"has the UTC offset {value:%z}, of which only hours and minutes can be stored",
            "Convert it to UTC" + (" with astimezone(UTC)" if isinstance(value, datetime) else ""),
        )
    for part in (parts_of(value) or {}).values():
        _check_offsets(part, steps)


def _check_private(sent: BaseModel, got: BaseModel, steps: Steps) -> None:
    sent_private, got_private = sent.__pydantic_private__ or {}, got.__pydantic_private__ or {}
    for name in sorted(sent_private.keys() | got_private.keys()):
        try:
            Comparison().check(sent_private.get(name), got_private.get(name), (*steps, name))
        except Difference:
            raise Difference(
                (*steps, name),
                "is a private attribute, and its value would be lost",
                "Make it a field, or a cached_property if the job can work it out",
            ) from None
