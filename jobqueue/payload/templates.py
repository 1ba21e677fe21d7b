"""Names made from a job's payload: templates such as "order:{order_id}", and digests."""

import hashlib
import string
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Context, Decimal
from enum import Enum
from typing import Any

from pydantic_core import to_json

from jobqueue.model.errors import ConfigError
from jobqueue.model.masking import MASK, is_secret_name
from jobqueue.model.text import printable
from jobqueue.payload.parts import SCALARS, SECRETS, SEQUENCES, SETS, parts_of
from jobqueue.payload.secrets import has_secrets

_LONGEST_NAME = 120
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Choice:
    """The member of an enum that this process has not imported."""

    value: Any
    name: str
    shown: str

    def __format__(self, spec: str) -> str:
        return format(self.shown, spec)


class Template:
    def __init__(self, text: str, what: str) -> None:
        if not isinstance(text, str) or not text.strip():
            raise ConfigError(f'{what} is {text!r}. Use text, such as "account:{{account_id}}".')
        self.text, self._what = text.strip(), what
        try:
            self._pieces = list(string.Formatter().parse(self.text))
        except ValueError as error:
            raise ConfigError(f"{what} {text!r} has unbalanced braces: {error}.") from None
        self.formats = [(field, spec) for _, field, spec, _ in self._pieces if field is not None]
        """Each field with its format, since "{at:%F}" says less than "{at}"."""
        self.fields = [field for field, _ in self.formats]
        self._secret_names = {f for f in self.fields if any(map(is_secret_name, f.split(".")))}

    def check(self, owner: str, fields: Collection[str]) -> None:
        for field in self.fields:
            if field.partition(".")[0] not in fields:
                raise ConfigError(
                    f"{self._what} {self.text!r} uses {{{field}}}, which is no field of {owner}. "
                    f"Its fields are: {', '.join(fields) or 'none'}."
                )

    def values(self, job: object) -> list[Any]:
        """The fields' values; as text where the template formats them, as in "{at:%F}"."""
        try:
            return [
                format(_value(job, field), spec) if spec else _value(job, field)
                for field, spec in self.formats
            ]
        except (AttributeError, TypeError, ValueError) as error:
            raise ConfigError(
                f"{self._what} {self.text!r} does not fit the payload: {error}. Correct either."
            ) from None

    def refuse_secrets(self, job: object) -> None:
        """Names are stored and listed in the clear, and a digest lets a reader test guesses."""
        for field, value in zip(self.fields, self.values(job), strict=True):
            if type(value) not in SCALARS and has_secrets(value):
                raise ConfigError(
                    f"{self._what} {self.text!r} uses the secret field {{{field}}} of "
                    f"{type(job).__name__}, and names are neither masked nor encrypted. "
                    "Use a field that is no secret, such as an account's id."
                )

    def render(self, job: object, *, is_shown: bool = True) -> str:
        """A short, printable name. Secrets and overlong values are replaced by a digest.

        Where the name `is_shown`, so is text under a name such as `api_key`.
        """
        values, name = iter(self.values(job)), ""
        for literal, field, _, _ in self._pieces:
            text = "" if field is None else _show(next(values))
            if is_shown and field in self._secret_names and _may_be_secret(_value(job, field)):
                text = digest(text)[:16]
            name += literal + text
        if len(name) > _LONGEST_NAME:
            name = f"{name[: _LONGEST_NAME - 17]}~{digest(printable(name))[:16]}"
        return printable(name)


def _value(job: object, field: str) -> Any:
    """Not by `getattr` alone, since a task's parameter may have the name of a job's method."""
    if "." not in field:
        return vars(job)[field]
    part: Any = vars(job)
    for name in field.split("."):
        part = part[name] if isinstance(part, Mapping) and name in part else getattr(part, name)
    return part


def digest(value: Any) -> str:
    """The same for equal values of one type, in every process. Part of the stored format."""
    return hashlib.sha256(_canonical(value)).hexdigest()[:32]


def _canonical(value: Any) -> bytes:
    """A container stands for its contents by their hash, so each byte is read once."""
    if type(value) in SCALARS:
        return to_json(value, bytes_mode="base64")
    if isinstance(value, SECRETS):
        return _canonical(value.get_secret_value())
    if isinstance(value, Choice):
        return to_json(value.value)
    if isinstance(value, Decimal) and value.is_finite():
        return to_json(value.normalize(Context(prec=len(value.as_tuple().digits))))
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return b"instant" + to_json(value - _EPOCH)
    if isinstance(value, SEQUENCES):
        kind, items = b"list", [_canonical(item) for item in value]
    elif isinstance(value, SETS):
        kind, items = b"set", sorted(map(_canonical, value))
    elif (parts := parts_of(value)) is not None:
        kind, items = b"map", sorted(_canonical(k) + b":" + _canonical(v) for k, v in parts.items())
    else:
        return to_json(value, bytes_mode="base64", fallback=repr)
    return kind + hashlib.sha256(b",".join(items)).hexdigest().encode()


def _may_be_secret(value: Any) -> bool:
    """Not a number or an enum's member, nor what `_show` has already made a digest of."""
    return not (isinstance(value, int | float | Enum | Choice | None) or has_secrets(value))


def _show(value: Any) -> str:
    """A model that holds a secret would print asterisks, and so be the same for every secret."""
    text = format(value)
    if hasattr(value, "get_secret_value") or (MASK in text and has_secrets(value)):
        return digest(value)[:16]
    return text
