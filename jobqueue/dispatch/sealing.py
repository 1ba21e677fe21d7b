"""Encrypting an envelope. It happens as the job is encoded, so an outbox holds it sealed too."""

from jobqueue.model.body import SealedBody, open_body, seal_body
from jobqueue.model.encryption import Cipher, is_sealed
from jobqueue.model.envelope import Envelope


def seal_envelope(envelope: Envelope, cipher: Cipher) -> Envelope:
    """Needs a cipher with a key.

    A unique key is a hash of payload values, so whoever guessed those could confirm the guess.
    A keyed digest takes its place. Jobs that are queued already may hold the same unique key under
    an older encryption key, or under none, so those forms go along.
    """
    options = envelope.options
    if plain := options.get("state", {}).get("unique"):
        digest, *aliases = cipher.digests(plain)
        state = {**options["state"], "unique": digest}
        if aliases:
            state["aliases"] = aliases
        renamed = options.get("former_keys", [])
        former_keys = [cipher.seal_text(key) for key in (plain, *renamed)]
        former_keys += [form for key in renamed for form in cipher.digests(key)]
        options = {**options, "state": state, "former_keys": former_keys}
    return envelope._replace(body=seal_body(envelope.body, cipher), options=options)


def reseal_envelope(envelope: Envelope, cipher: Cipher) -> Envelope:
    """Under the cipher's first key. One that has that key, or cannot be opened, stays as it is."""
    if _key_id(envelope.body.rpartition(b"\n")[2]) == _key_id(cipher.seal(b"any text")):
        return envelope
    try:
        body = open_body(envelope.body, cipher)
    except SealedBody:
        return envelope
    options = envelope.options
    if body != envelope.body and "former_keys" in options:
        # Undoes `seal_envelope`, which keeps the plain forms of the unique key sealed in this list.
        sealed = (key for key in options["former_keys"] if is_sealed(key.encode()))
        plain, *renamed = map(cipher.show, sealed)
        state = {**options["state"], "unique": plain}
        state.pop("aliases", None)
        options = {**options, "state": state, "former_keys": renamed}
    return seal_envelope(envelope._replace(body=body, options=options), cipher)


def _key_id(data: bytes) -> bytes | None:
    return data.split(b":", 2)[1] if is_sealed(data) else None
