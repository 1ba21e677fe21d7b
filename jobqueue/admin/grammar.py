"""What is typed into a search. A job must match every term.

    order_id=7 email="a@b.c"    a payload field, as rows show it
    queue:mail since:2h         a filter, by its name
    refused "no such table"     text anywhere in the job

Pasted text is never a syntax error: whatever is neither a field nor a filter is text.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, Literal, NamedTuple

from pydantic_core import to_json

from jobqueue.model.on_demand import json

FILTERS = (
    *("state", "queue", "job", "since", "older_than", "error", "text", "cause", "reason"),
    *("waiting_for", "workflow", "worker"),
)

_FIELDS_SHOWN, _LONGEST_SHOWN = 12, 60

_QUOTED = r""""(?:\\"|[^"])*"|'[^']*'(?!\w)|“[^”]*”"""
_FILTER = re.compile(rf"([\w-]+):(\s*)({_QUOTED}|\S+)")
_FIELD = re.compile(r'([\w.-]+)\s*=\s*(?=\S)|(?:\{\s*)?"([\w.-]+)":\s*(?=\S)')
_VALUE = re.compile(rf'{_QUOTED}|"[^"]*…|[\[{{].*?…[\]}}]?|\S+')
"""One that is no JSON. Rows end a long value with an ellipsis, and that stands for any rest."""
_TEXT = re.compile(rf"{_QUOTED}|[^\s…]+")
_GAP = re.compile(r"[\s,;}…]*")


class Term(NamedTuple):
    kind: Literal["filter", "field", "text"]
    name: str
    value: Any
    typed: str
    """The whole term as it was written."""


def terms_in(search: str) -> Iterator[Term]:
    rest, is_in_prose = search.strip().lstrip("… "), False
    while rest:
        term = _filter(rest, is_in_prose) or _field(rest) or _text(rest)
        yield term
        is_in_prose |= term.kind == "text"
        rest = _GAP.sub("", rest.removeprefix(term.typed), count=1)


def written(filters: Mapping[str, Any]) -> str:
    """The search that means the same as those filters."""
    values = {name: str(filters[name]) for name in FILTERS if filters.get(name)}
    terms = [f"{name}:{_quoted(value)}" for name, value in values.items()]
    return " ".join(filter(None, [*terms, filters.get("search")]))


def preview(payload: Mapping[str, Any]) -> str:
    """A payload as the terms that find it. Each value is cut, so that none hides the others."""
    terms = []
    for name, value in islice(payload.items(), _FIELDS_SHOWN):
        text = to_json(value).decode()
        if isinstance(value, str) and len(value) > _LONGEST_SHOWN:
            text = to_json(f"{value[:_LONGEST_SHOWN]}…").decode()
        elif isinstance(value, list | dict) and len(text) > _LONGEST_SHOWN:
            text = f"{text[:_LONGEST_SHOWN]}…{text[-1]}"
        terms.append(f"{name}={text}")
    return " ".join(terms)


def _filter(rest: str, is_in_prose: bool) -> Term | None:
    """After text, a colon with a space belongs to a pasted sentence, as in "bad state: closed"."""
    if not (found := _FILTER.match(rest)) or (is_in_prose and found[2]):
        return None
    name = found[1].lower().replace("-", "_").replace("class", "job")
    return Term("filter", name, _unquoted(found[3]), found[0]) if name in FILTERS else None


def _field(rest: str) -> Term | None:
    if not (found := _FIELD.match(rest)) or not (typed := _VALUE.match(rest, found.end())):
        return None
    value, end = _unquoted(typed[0]), typed.end()
    if typed[0].startswith(('"', "[", "{")):
        with suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(rest, found.end())
    return Term("field", found[1] or found[2], value, rest[:end])


def _text(rest: str) -> Term:
    typed = found[0] if (found := _TEXT.match(rest)) else rest
    return Term("text", "", _unquoted(typed) or typed, typed)


def _unquoted(typed: str) -> str:
    if re.fullmatch(_QUOTED, typed):
        return typed[1:-1].replace('\\"', '"')
    return re.sub(r'^"|(?<=…)[\]}]$|[,;}]+$', "", typed)


def _quoted(value: str) -> str:
    is_bare = re.fullmatch(r"[\w.:/,+-]*\w", value)
    return value if is_bare else '"{}"'.format(value.replace('"', '\\"'))
