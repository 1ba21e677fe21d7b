"""Ids and queue names: how they are made, and how they are read when a person types them."""

import os
import re

from jobqueue.model.errors import ConfigError, NotFound

ID_LENGTH = 14

# Crockford's base 32, which has no letters that look like digits. An id holds 70 random bits.
_ALPHABET = b"0123456789abcdefghjkmnpqrstvwxyz"
_BYTE_TO_DIGIT = _ALPHABET * 8
_LOOKALIKES = str.maketrans("oil", "011")
_ID = re.compile(f"[{_ALPHABET.decode()}]{{{ID_LENGTH}}}")
_QUEUE = re.compile(r"[a-z0-9_.:/-]{1,64}")


def new_id() -> str:
    return os.urandom(ID_LENGTH).translate(_BYTE_TO_DIGIT).decode()


def to_id(text: str) -> str:
    id = str(text).strip(" \t\r\n,'\"").lower().translate(_LOOKALIKES)
    if not _ID.fullmatch(id):
        raise NotFound(
            f"{str(text)[:60]!r} is not a job id: an id is {ID_LENGTH} letters and digits. "
            "Copy it whole from `jobqueue failed` or from the log."
        )
    return id


def to_queue(text: str) -> str:
    name = text.strip().lower() if isinstance(text, str) else ""
    if not _QUEUE.fullmatch(name):
        raise ConfigError(
            f"{text!r} is not a queue name. Use 1 to 64 letters, digits and _.:/- as in 'mail'."
        )
    return name
