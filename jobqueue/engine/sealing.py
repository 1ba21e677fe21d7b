"""Encrypting jobs on their way to a store, and opening them on their way back.

An envelope is sealed as it is made, so an outbox and a schedule hold it sealed too. A body is
opened as it is read; see bodies.py. Without keys, everything here returns what it was given.
"""

import re

from pydantic_core import from_json, to_json

from jobqueue.engine.cipher import cipher_of
from jobqueue.engine.store import Store
from jobqueue.model.body import (
    UNOPENED,
    CorruptBody,
    UnreadableBody,
    key_id_in,
    read_header,
    with_context,
)
from jobqueue.model.encryption import key_id_of
from jobqueue.model.envelope import Envelope
from jobqueue.model.errors import Undecryptable

_TICK_IN_THE_CLEAR = re.compile(rb'{"scheduled_for":\d+}')
"""The only context that counts outside the sealed part. A process with no key can fire a tick."""


def sealed_body(store: Store, body: bytes) -> bytes:
    """The header stays in the clear, so that jobs can be placed and listed without a key.

    The rest is bound to the class's name, so no other class can be made to run with this payload.
    """
    if not (store.encryption_keys and body) or key_id_in(body):
        return body
    header, _, rest = body.partition(b"\n")
    name, _ = read_header(header)
    return b"%s\n\n%s" % (header, cipher_of(store).seal(rest, name.encode()))


def opened_body(store: Store, body: bytes) -> bytes:
    """One that cannot be opened stays sealed, and `Body.read` then says why."""
    if not (store.encryption_keys and key_id_in(body)):
        return body
    header, line, rest = body.split(b"\n", 2)
    try:
        name, _ = read_header(header)
        opened = b"%s\n%s" % (header, cipher_of(store).open(rest, name.encode()))
    except Undecryptable as error:
        return b"\n".join((header, to_json({UNOPENED: error.why}), rest))
    except (CorruptBody, UnreadableBody):
        return body
    tick = line and _TICK_IN_THE_CLEAR.fullmatch(line)
    return with_context(opened, from_json(line)) if tick else opened


def sealed(store: Store, envelope: Envelope) -> Envelope:
    """One that is sealed already stays as it is.

    A unique key is a hash of payload values, so whoever guessed those could confirm the guess.
    A keyed digest takes its place. Jobs that are queued already may hold the same unique key under
    an older encryption key, or under none, so those forms go along.
    """
    if (body := sealed_body(store, envelope.body)) is envelope.body:
        return envelope
    cipher, options = cipher_of(store), envelope.options
    if plain := options.get("state", {}).get("unique"):
        keys = [plain, *options.get("former_keys", [])]
        digest, *aliases = (form for key in keys for form in cipher.digests(key))
        state = {**options["state"], "unique": digest}
        if aliases:
            state["aliases"] = aliases
        former_keys = [cipher.seal_text(key) for key in keys]
        options = {**options, "state": state, "former_keys": former_keys}
    return envelope._replace(body=body, options=options)


def resealed(store: Store, envelope: Envelope) -> Envelope:
    """Under the first key. One that has that key, or cannot be opened, stays as it is."""
    cipher, body = cipher_of(store), opened_body(store, envelope.body)
    if key_id_in(envelope.body) == cipher.first_key_id or key_id_in(body):
        return envelope
    options = envelope.options
    if body != envelope.body and "former_keys" in options:
        # Undoes `sealed`, which keeps the plain forms of the unique key sealed in this list.
        forms = (key for key in options["former_keys"] if key_id_of(key.encode()))
        plain, *renamed = map(cipher.show, forms)
        state = {**options["state"], "unique": plain}
        state.pop("aliases", None)
        options = {**options, "state": state, "former_keys": renamed}
    return sealed(store, envelope._replace(body=body, options=options))


def digests(store: Store, digest: str) -> list[str]:
    """A hash of users' data as it is stored under each key, and last as it is under none."""
    return [*cipher_of(store).digests(digest), digest]
