"""Which partition a class's jobs belong in, and the rule that keeps shared state in one piece.

All jobs that share a guard, a unique key or an ordering key must meet in one partition. Without
`partition_by` that is the home partition. With it, each such name has to fix the partition key.
"""

import re
import string
from typing import NamedTuple

from jobqueue.model.envelope import HOME
from jobqueue.model.errors import ConfigError
from jobqueue.payload.templates import Template, digest

_FIELD = "\0"


class SharedName(NamedTuple):
    """A name under which jobs share state. Only names of one `kind` can be the same."""

    kind: str
    template: Template


class Partitioning:
    def __init__(self, owner: str, key: Template | None, names: list[SharedName]) -> None:
        self.key = key
        self.shares_state = bool(names)
        self._owner = owner
        self._names = names
        for name in names:
            if not set(_fields(key)) <= set(_fields(name.template)):
                raise ConfigError(
                    f"partition_by is {_text(key)!r}, but the {name.kind} {name.template.text!r} "
                    "is not named from the same fields, so partitions would divide it. "
                    "Add those fields to its name, or remove partition_by."
                )

    def number(self, job: object) -> int | None:
        """Modulo the number of partitions, where the job belongs. None means anywhere."""
        if self.key:
            return int(digest(self.key.render(job, is_shown=False))[:8], 16)
        return HOME if self.shares_state else None

    def check_against(self, other: "Partitioning") -> None:
        """Refuses two classes that would keep one name's state in two partitions."""
        if self.key is None and other.key is None:
            return  # Both keep all their state in the home partition.
        for ours in self._names:
            for theirs in other._names:
                if _may_coincide(ours, theirs) and self._route(ours) != other._route(theirs):
                    raise ConfigError(
                        f"{self._owner} and {other._owner} share the {ours.kind} "
                        f"{ours.template.text!r}, but their partition_by is {_text(self.key)!r} "
                        f"and {_text(other.key)!r}. Give both the same name and partition_by."
                    )

    def _route(self, name: SharedName) -> object:
        """How the key follows from the name, whatever each class calls its fields."""
        if self.key is None:
            return None
        positions = [_fields(name.template).index(field) for field in _fields(self.key)]
        return _outline(name.template), _outline(self.key), positions


def _text(template: Template | None) -> str | None:
    return template.text if template else None


def _fields(template: Template | None) -> list[tuple[str, str | None]]:
    return template.formats if template else []


def _outline(template: Template) -> str:
    pieces = string.Formatter().parse(template.text)
    return "".join(text if field is None else text + _FIELD for text, field, _, _ in pieces)


def _may_coincide(one: SharedName, other: SharedName) -> bool:
    """As "api:{tenant}" does with "api:{customer}" and with "api:acme"."""
    first, second = _outline(one.template), _outline(other.template)
    return one.kind == other.kind and (_covers(first, second) or _covers(second, first))


def _covers(outline: str, other: str) -> bool:
    if not outline.strip(_FIELD):
        # A name that is only a field would cover every other.
        return outline == other
    return bool(re.fullmatch(".+".join(map(re.escape, outline.split(_FIELD))), other))
