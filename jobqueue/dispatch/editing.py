"""Changing fields of a stored job's payload."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any

from pydantic_core import from_json, to_json

from jobqueue.dispatch.by_name import job_named, key_uses, overlap
from jobqueue.dispatch.envelopes import make_envelope, placement_of
from jobqueue.engine import sealing
from jobqueue.engine.store import Store
from jobqueue.model.body import (
    Body,
    CorruptBody,
    Path,
    UnreadableBody,
    split_unset,
    with_context,
    with_unset,
)
from jobqueue.model.envelope import Envelope
from jobqueue.model.errors import PayloadError
from jobqueue.model.masking import MASK, Secrets
from jobqueue.payload.untyped import plain


def edited(store: Store, stored: bytes, changes: Mapping[str, Any], max_payload: int) -> Envelope:
    """The job with new values, checked against its class. It keeps its context.

    Dots reach nested fields, so that the secrets beside them need not be typed again.
    Text for a field that holds no text is tried as JSON first, since people type it, and as text
    if the class refuses that.
    """
    try:
        old = Body.read(stored)
        _, unset = split_unset(stored)
    except (CorruptBody, UnreadableBody) as error:
        raise PayloadError(f"The job cannot be edited here: {error}.") from None
    revealed = {name: _revealed(value) for name, value in changes.items()}
    if MASK in (given := to_json(revealed, fallback=str)).decode():
        raise PayloadError(f"A new value holds the mask {MASK}. Give the secret itself.")
    values = {_path_in(old.payload, name): value for name, value in from_json(given).items()}
    if any(path[:end] in values for path in values for end in range(1, len(path))):
        raise PayloadError("A field and a part of it were both given. Set one of the two.")
    unset = _still_unset(unset, values)

    def payload_with(parsed: Collection[str]) -> bytes:
        payload = deepcopy(old.payload)
        for name, ((*steps, last), value) in zip(changes, values.items(), strict=False):
            container = reduce(getitem, steps, payload)
            before = container.get(last) if isinstance(container, dict) else container[last]
            value = _with_type_of(before, value)
            container[last] = _parsed(value, before) if name in parsed else value
        return with_unset(to_json(payload), unset) if unset else to_json(payload)

    parsed, job = set(changes), None
    while job is None:
        try:
            job = job_named(store, old.name, payload_with(parsed))
        except PayloadError as error:
            # A refusal of the whole payload, as by a validator, may be due to any of the fields.
            refused = {n for n in parsed if any(not f or overlap(n, f) for f in error.fields)}
            if not refused:
                # A validator's own message may quote a secret that the operator has not seen.
                error.args = (Secrets(old.secrets()).mask(str(error)),)
                raise
            parsed -= refused
    for option in ("ordered_by", "partition_by"):
        key = job.__definition__.option(option)
        if used := [name for name, *_ in values if key and key_uses(key, name)]:
            raise PayloadError(
                f"{used[0]!r} is part of the job's {option} key, which has decided its place. "
                "Dispatch a new job, and forget this one."
            )

    placement = placement_of({"queue": old.queue})
    envelope = make_envelope(job, placement, max_payload, None, with_context=False)
    context = {name: value for name, value in old.context.items() if name != "secrets"}
    envelope = envelope._replace(body=with_context(envelope.body, context))
    return sealing.sealed(store, envelope)


def _path_in(payload: dict[str, Any], name: str) -> tuple[Any, ...]:
    """The keys and indexes of a name such as `items.0.sku`. Only a job's own field may be new."""
    path: list[str | int] = []
    part: Any = payload
    for word in name.split("."):
        if isinstance(part, list) and word.isdecimal() and int(word) < len(part):
            path.append(int(word))
            part = part[int(word)]
        elif isinstance(part, dict) and (word in part or not path):
            path.append(word)
            part = part.get(word)
        else:
            outer = ".".join(map(str, path))
            raise PayloadError(f"{outer!r:.200} has no {word!r:.80}. To add it, set the whole.")
    return tuple(path)


def _still_unset(
    unset: list[tuple[Path, list[str]]], changed: Collection[tuple[Any, ...]]
) -> list[tuple[Path, list[str]]]:
    """Of the fields that nested models left unset, those that the changes do not touch."""
    touched = {path[:end] for path in changed for end in range(1, len(path) + 1)}
    return [
        (model, [name for name in names if (*model, name) not in touched])
        for model, names in unset
        if not any(tuple(model[: len(path)]) == path for path in changed)
    ]


def _revealed(value: Any) -> Any:
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value


def _with_type_of(old: Any, value: Any) -> Any:
    """Where no annotation says that text stands for a UUID or a Decimal, the old value does."""
    is_tagged_text = plain(old) and isinstance(old.get("value"), str)
    is_bare_text = isinstance(value, str) and not value.lstrip().startswith(("{", '"', "null"))
    return old | {"value": value} if is_tagged_text and is_bare_text else value


def _parsed(value: Any, old: Any) -> Any:
    if isinstance(value, str) and not isinstance(old, str):
        with suppress(ValueError):
            return from_json(value)
    return value
