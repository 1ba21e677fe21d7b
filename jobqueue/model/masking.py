"""Keeping secrets out of what is shown or kept: those of secret fields, and those known by name."""

import re
import string
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from jobqueue.model.on_demand import json

MASK = "**********"

_SHORT = 2
"""A secret of up to so many characters is also part of most words, so it counts only alone."""
_EDGE = r"\s'\"`=:,;()\[\]{}<>"
_SHORTENED_INPUT = re.compile(r"(?<=input_value=)(.{1,25})\.\.\.(.{1,25}?)(?=, input_type=)")
"""In an error of any pydantic model, a long value is cut down to its beginning and its end."""

SECRET_WORDS = (
    *("password", "passwd", "passphrase", "secret", "token", "authorization", "credential"),
    *("cookie", "apikey", "accesskey", "privatekey"),
)
"""history/lua/entries.lua looks for the same words."""
_HARMLESS_ENDINGS = ("id", "ids", "name", "type", "at")
"""As in `token_id` or `password_changed_at`, which only tell of a secret."""
_LONGEST_NAME = 100
_LONGEST_ESCAPED_NAME = _LONGEST_NAME * len(r"\u0000")
_SECRET_NAME = "(?:{})s?(?![a-z])".format("|".join(SECRET_WORDS).replace("key", "_?key"))

_WORDS = [word.encode() for word in SECRET_WORDS]
_TO_LOWER = bytes(range(256)).lower()
_NO_LETTERS = bytes(range(256)).translate(None, string.ascii_letters.encode())
_FEW_QUOTES = 64


def is_secret_name(name: object) -> bool:
    """Such as `password`, `reset_token`, `apiKey` or `X-Api-Key`, but not `tokenizer`."""
    return isinstance(name, str) and len(name) <= _LONGEST_NAME and _is_secret_name(name)


@lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return bool(re.search(_SECRET_NAME, "_".join(words))) and words[-1] not in _HARMLESS_ENDINGS


def may_have_secret_names(json_text: bytes) -> bool:
    """A quick look, without parsing. A no is certain."""
    letters = _without_long_texts(json_text).translate(_TO_LOWER, _NO_LETTERS)
    # `rfind` has a simpler algorithm than `in`, which is several times quicker for short words.
    return max(map(letters.rfind, _WORDS)) >= 0


def _without_long_texts(json_text: bytes) -> bytes:
    """Many large payloads are a few long texts. Those are no names, and are quick to skip."""
    pieces, start = list[bytes](), 0
    if len(json_text) > _FEW_QUOTES * _LONGEST_NAME:
        while len(pieces) < _FEW_QUOTES and (end := json_text.find(b'"', start)) >= 0:
            pieces.append(json_text[start:end] if end - start <= _LONGEST_ESCAPED_NAME else b"")
            start = end + 1
    return b"".join(pieces) + json_text[start:]


def masked_by_name(data: Any, found: list[str] | None = None, *, is_secret: bool = False) -> Any:
    """A copy of JSON data with all text under a secret name masked, which is added to `found`."""
    if isinstance(data, dict):
        return {
            name: masked_by_name(part, found, is_secret=is_secret or is_secret_name(name))
            for name, part in data.items()
        }
    if isinstance(data, list):
        if len(data) == 2 and not is_secret and is_secret_name(data[0]):  # As headers often come.
            return [data[0], masked_by_name(data[1], found, is_secret=True)]
        return [masked_by_name(part, found, is_secret=is_secret) for part in data]
    if is_secret and isinstance(data, str) and data:
        if found is not None:
            found.append(data)
        return MASK
    return data


class Secrets:
    """Masks values as they are, and as `repr`, JSON or a URL would quote them."""

    def __init__(self, values: Iterable[str | bytes]) -> None:
        self._forms: set[str] = set()
        self.add(values)

    def add(self, values: Iterable[str | bytes]) -> None:
        self._forms |= {form for value in values for form in _forms(value) if form.strip()}

    def mask(self, text: str) -> str:
        if "input_value=" in text:
            text = _SHORTENED_INPUT.sub(self._mask_at_the_cut, text)
        found = [form for form in list(self._forms) if form in text]  # A thread may add to it.
        # Longest first, since one may contain another.
        for form in sorted(found, key=lambda form: (-len(form), form)):
            if len(form) > _SHORT:
                text = text.replace(form, MASK)
            else:
                alone = rf"(?<![^{_EDGE}]){re.escape(form)}(?=[.!?]?(?:[{_EDGE}]|$))"
                text = re.sub(alone, MASK, text)
        return text

    def _mask_at_the_cut(self, shortened: re.Match[str]) -> str:
        """The head may end with a secret's beginning, and the tail begin with a secret's end."""
        head, tail = shortened.groups()
        forms = list(self._forms)
        for start in range(len(head) - _SHORT):
            if any(form.startswith(head[start:]) for form in forms):
                head = head[:start] + MASK
                break
        for end in range(len(tail), _SHORT, -1):
            if any(form.endswith(tail[:end]) for form in forms):
                tail = MASK + tail[end:]
                break
        return f"{head}...{tail}"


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
