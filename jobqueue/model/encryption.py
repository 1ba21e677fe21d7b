"""Encryption keys as users give them, and the look of a sealed value. See engine/cipher.py."""

import base64
import os
import re
from collections.abc import Sequence
from importlib.util import find_spec

from jobqueue.model.errors import ConfigError

KEY_BYTES = 32

_KEY = re.compile(r"[A-Za-z0-9_+/-]{43}=?")
_SEALED = re.compile(rb"encrypted:([0-9a-f]{8}):")


def new_key() -> str:
    return base64.urlsafe_b64encode(os.urandom(KEY_BYTES)).decode()


def check_keys(value: object, what: str) -> tuple[str, ...]:
    """Keys in a list, or separated by commas. No error quotes one."""
    remedy = "Use what `jobqueue keygen` prints, and commas between several keys."
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        value = value.replace(",", " ").split()
        if not value:
            raise ConfigError(f"{what} is empty. {remedy}")
    if not isinstance(value, Sequence):
        raise ConfigError(f"{what} is of the type {type(value).__name__}. {remedy}")
    for number, key in enumerate(value, 1):
        if not (isinstance(key, str) and _KEY.fullmatch(key.strip())):
            raise ConfigError(
                f"{what}: key {number} is not {KEY_BYTES} bytes in URL-safe base64. {remedy}"
            )
    if value and not find_spec("cryptography"):
        raise ConfigError(f'{what} needs cryptography. Run: pip install "jobqueue[encryption]"')
    return tuple(key.strip() for key in value)


def key_id_of(data: bytes, start: int = 0) -> str | None:
    """Of the key that has sealed the data from `start` on. None if it is in the clear."""
    sealed = _SEALED.match(data, start)
    return sealed[1].decode() if sealed else None


def lacks_key(id: str, own_ids: Sequence[str] = ()) -> str:
    return (
        f"encrypted with the key {id}, which is not among this process's encryption_keys "
        f"({', '.join(own_ids) or 'none'}); add it to JOBQUEUE_ENCRYPTION_KEYS"
    )
