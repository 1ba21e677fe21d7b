"""Keeping the values of secret fields out of text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus

from jobqueue.model.on_demand import json

MASK = "**********"

_SHORT = 2
"""A secret of up to so many characters is also part of most words, so it counts only alone."""
_EDGE = r"\s'\"`=:,;()\[\]{}<>"


class Secrets:
    """Masks values as they are, and as `repr`, JSON or a URL would quote them."""

    def __init__(self, values: Iterable[str | bytes]) -> None:
        forms = {form for value in values for form in _forms(value) if form.strip()}
        # Longest first, since one may contain another.
        self._forms = sorted(forms, key=lambda form: (-len(form), form))

    def mask(self, text: str) -> str:
        for form in self._forms:
            if len(form) > _SHORT:
                text = text.replace(form, MASK)
            else:
                alone = rf"(?<![^{_EDGE}]){re.escape(form)}(?=[.!?]?(?:[{_EDGE}]|$))"
                text = re.sub(alone, MASK, text)
        return text


def leaves(value: object) -> Iterator[str | bytes]:
    """The texts that give a secret away. A `Secret[...]` may hold a number or a container."""
    if isinstance(value, str | bytes):
        yield value
    elif isinstance(value, Mapping | list | tuple | set | frozenset):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(part)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _forms(value: str | bytes) -> set[str]:
    if isinstance(value, str):
        text, data = value, value.encode(errors="backslashreplace")
    else:
        text, data = value.decode(errors="replace"), value
    once = _escaped(text) | _escaped(data)
    # The repr of an error escapes what its message has escaped already.
    return {text, quote(data), quote(data, safe=""), quote_plus(data)}.union(
        once, *map(_escaped, once)
    )


def _escaped(value: str | bytes) -> set[str]:
    """`repr` escapes a single quote only if a double one is in the same string, so both count."""
    if isinstance(value, bytes):
        return {repr(value)[2:-1], repr(value + b'"')[2:-2]}
    quoted = repr(value), ascii(value), json.dumps(value), json.dumps(value, ensure_ascii=False)
    return {repr(value + '"')[1:-2], *(text[1:-1] for text in quoted)}
