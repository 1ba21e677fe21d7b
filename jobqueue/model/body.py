"""A job's stored body: three lines of JSON, which are the header, the context and the payload.

The header is `[version, job name, queue]`. The context line is usually empty; it carries trace
ids, and says where the payload has secrets, so that they can be masked without the app's code.
The payload's last key may be `_unset`, which lists what JSON leaves out. See payload/hints.py.

In a sealed body the third line holds the context and the payload, encrypted. engine/sealing.py
opens a body as it comes from Redis. Where its keys will not do, it says why in the second line.
"""

import base64
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json, to_json

from jobqueue.model.encryption import key_id_of, lacks_key
from jobqueue.model.masking import MASK, leaves, masked_by_name

BODY_VERSION = 1
NEWEST_VERSION = 2
"""Bodies of versions 1 and 2 are alike. A later version is left to a newer worker."""

TAB = ord("\t")
"""Compact JSON has none. One stands before `_unset`, which is so found without any parsing."""
_UNSET = b',\t"_unset":'

NO_HISTORY_SUFFIX = b"]\t\n"
"""A tab after the header says that history is to keep nothing of the job. Parsers skip it."""

UNOPENED = "unopened"

Path = Sequence[str | int]


class CorruptBody(Exception):
    """No release could read these bytes."""


class UnreadableBody(Exception):
    """This process cannot read the body, though one with other code might."""


class SealedBody(UnreadableBody):
    """This process cannot decrypt the body."""


def header_of(name: str, queue: str, history: bool = True) -> bytes:
    return to_json([BODY_VERSION, name, queue]) + (b"" if history else b"\t")


def key_id_in(body: bytes) -> str | None:
    """Of the key that has sealed it. None if it is in the clear."""
    return key_id_of(body, body.find(b"\n", body.find(b"\n") + 1) + 1)


def read_header(line: bytes) -> tuple[str, str]:
    """The job's name and queue."""
    match _parse(line):
        case [int(version), *_] if version > NEWEST_VERSION:
            raise UnreadableBody(f"its format is version {version}; upgrade jobqueue")
        case [int(), str(name), str(queue)]:
            return name, queue
    raise CorruptBody("its header is not [version, name, queue]")


def with_context(opened: bytes, entries: dict[str, Any]) -> bytes:
    """A body in the clear, with those of the entries that its second line lacks."""
    header, line, payload = opened.split(b"\n", 2)
    context = entries | from_json(line or b"{}")
    return b"\n".join((header, to_json(context) if context else b"", payload))


def with_unset(payload: bytes, unset: list[tuple[Path, list[str]]]) -> bytes:
    return payload[:-1] + _UNSET + to_json(unset) + b"}"


def split_unset(payload: bytes) -> tuple[bytes, list[tuple[Path, list[str]]]]:
    fields, found, unset = payload.partition(_UNSET)
    return (fields + b"}", _parse(unset[:-1])) if found else (payload, [])


@dataclass(frozen=True)
class Body:
    name: str
    queue: str
    context: dict[str, Any]
    payload: dict[str, Any]

    @classmethod
    def read(cls, raw: bytes) -> "Body":
        header, context, payload, *_ = *raw.split(b"\n", 2), b"", b""
        name, queue = read_header(header)
        if key_id := key_id_of(payload):
            why = _parse(context or b"{}").get(UNOPENED) or lacks_key(key_id)
            raise SealedBody(f"its payload is {why}")
        match _parse(context or b"{}"), _parse(split_unset(payload)[0]):
            case dict(entries), dict(fields):
                return cls(name, queue, entries, fields)
        raise CorruptBody("its payload is not a JSON object")

    def secrets(self) -> Iterator[str | bytes]:
        """JSON does not say which text is base64, so any that could be also comes decoded."""
        masked_by_name(self.payload, named := list[str]())
        yield from named
        for path in self.context.get("secrets", ()):
            for secret in leaves(_container_of(self.payload, path)[path[-1]]):
                yield secret
                with suppress(ValueError):
                    yield base64.b64decode(secret, b"-_", validate=True)

    def masked_payload(self) -> dict[str, Any]:
        payload: dict[str, Any] = masked_by_name(self.payload)
        for path in self.context.get("secrets", ()):
            _container_of(payload, path)[path[-1]] = MASK
        return payload


def _container_of(data: Any, path: Path) -> Any:
    """The list or dict that holds the value at `path`."""
    for step in path[:-1]:
        data = data[step]
    return data


def _parse(line: bytes) -> Any:
    try:
        return from_json(line)
    except ValueError as error:
        raise CorruptBody(f"it is not valid JSON ({error})") from None
