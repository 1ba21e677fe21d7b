"""Encryption of users' data on its way to Redis, and back. Without keys, data passes unchanged.

A sealed value is ASCII, so it fits wherever the plain one did: `encrypted:KEY_ID:DATA`. The data is
base64 of a 16-byte nonce and the output of AES-256-SIV. That mode, unlike GCM, stays safe when
a nonce repeats. So one key can seal any number of jobs, and a fixed nonce gives the equal outputs
that scripts need in order to compare values which they cannot read.

Only the modules that write to Redis and read from it import this one. Others use sealing.py.
"""

import base64
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from jobqueue.engine.store import Store
from jobqueue.model.encryption import key_id_of, lacks_key
from jobqueue.model.errors import Undecryptable

_NONCE_BYTES = 16
_FIXED_NONCE = bytes(_NONCE_BYTES)


class _Key:
    def __init__(self, text: str) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        secret = base64.urlsafe_b64decode(text.rstrip("=") + "=")
        self.id = HKDF(SHA256(), 4, None, b"jobqueue key id").derive(secret).hex()
        self._aes = AESSIV(HKDF(SHA256(), 64, None, b"jobqueue cipher").derive(secret))

    def seal(self, data: bytes, nonce: bytes, owner: bytes = b"") -> bytes:
        encrypted = nonce + self._aes.encrypt(data, [owner, nonce] if owner else [nonce])
        return b"encrypted:%s:%s" % (self.id.encode(), base64.b64encode(encrypted))

    def open(self, sealed: bytes, owner: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag

        # What 0.2.0 has sealed has no owner. What has one never opens without it.
        for bound_to in ([owner], []) if owner else ([],):
            with suppress(InvalidTag, ValueError):
                encrypted = base64.b64decode(sealed.split(b":", 2)[2])
                nonce, data = encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:]
                return self._aes.decrypt(data, [*bound_to, nonce])
        moved = " or moved to another class" if owner else ""
        raise Undecryptable(f"encrypted with the key {self.id}, and has been damaged{moved} since")

    def digest(self, data: bytes) -> str:
        # The output begins with 16 bytes that authenticate all of the input.
        return self._aes.encrypt(data, [b"digest"])[:16].hex()


class Cipher:
    """The first key seals, and any of them opens. It is false if it has no key."""

    def __init__(self, keys: Sequence[str] = ()) -> None:
        self._keys = list({key.id: key for key in map(_Key, keys)}.values())

    def __bool__(self) -> bool:
        return bool(self._keys)

    @property
    def first_key_id(self) -> str:
        return self._keys[0].id

    def seal(self, data: bytes, owner: bytes = b"") -> bytes:
        """With an `owner`, it opens only for the same one."""
        if not self._keys or not data:
            return data
        return self._keys[0].seal(data, os.urandom(_NONCE_BYTES), owner)

    def open(self, data: bytes, owner: bytes = b"") -> bytes:
        """What was stored without a key comes back as it is. Raises `Undecryptable`."""
        if (id := key_id_of(data)) is None:
            return data
        for key in self._keys:
            if key.id == id:
                return key.open(data, owner)
        raise Undecryptable(lacks_key(id, [key.id for key in self._keys]))

    def can_open(self, text: str) -> bool:
        return key_id_of(text.encode()) in (None, *(key.id for key in self._keys))

    def seal_text(self, text: str) -> str:
        return self.seal(text.encode()).decode() if self._keys else text

    def show(self, text: str) -> str:
        """Opens text that people read. Where it cannot, the reason takes its place."""
        try:
            return self.open(text.encode()).decode(errors="replace")
        except Undecryptable as error:
            return f"[{error.why}]"

    def labels(self, text: str) -> list[str]:
        """The text as each key seals it with the fixed nonce, so that equal texts stay equal."""
        if not self._keys or not text:
            return [text]
        return [key.seal(text.encode(), _FIXED_NONCE).decode() for key in self._keys]

    def digests(self, text: str) -> list[str]:
        """One for each key. Unlike a plain hash, they tell nobody whether a guess is right."""
        return [key.digest(text.encode()) for key in self._keys]


def cipher_of(store: Store) -> Cipher:
    return _cipher_with(store.encryption_keys)


_cipher_with = cache(Cipher)
