"""Finding a payload's secrets. The values say which they are, since a serializer may hide that."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from jobqueue.model.body import Path
from jobqueue.model.masking import MASK, leaves
from jobqueue.payload.parts import SCALARS, SECRETS, SEQUENCES, SETS, parts_of


def secrets_of(job: object) -> list[str | bytes]:
    """The text and bytes that its secret fields hold."""
    return list(leaves(list(_secrets_in(job))))


def _secrets_in(value: Any) -> Iterator[Any]:
    """What each secret within the value holds. A job may have tied its payload into a loop."""
    unvisited, visited = [value], {}
    while unvisited:
        part = unvisited.pop()
        if type(part) in SCALARS or id(part) in visited:
            continue
        visited[id(part)] = part
        if isinstance(part, SECRETS):
            yield part.get_secret_value()
        elif parts := parts_of(part):
            unvisited += [*parts.keys(), *parts.values()]


def revealed(python: Any, json: Any) -> Any:
    """A value's JSON dump, with what its Python dump has where pydantic wrote asterisks."""
    if isinstance(python, SECRETS) and json == MASK:
        return to_jsonable_python(python.get_secret_value(), bytes_mode="base64")
    if isinstance(python, dict) and isinstance(json, dict) and len(python) == len(json):
        return dict(zip(json, map(revealed, python.values(), json.values()), strict=True))
    if isinstance(python, SEQUENCES + SETS) and isinstance(json, list) and len(python) == len(json):
        return list(map(revealed, python, json))
    return json


def secret_paths(value: Any, json: Any, path: Path = ()) -> Iterator[Path]:
    """Where the JSON that `value` was read from has secrets.

    Where a serializer has given a container another shape, all of that container counts.
    """
    if getattr(type(value), "__pydantic_root_model__", False):  # `RootModel` is slow to import.
        yield from secret_paths(value.root, json, path)
    elif (parts := _as_written(value, json)) is not None:
        for step, part in parts.items():
            if type(part) not in SCALARS:
                yield from secret_paths(part, json[step], (*path, step))
    elif has_secrets(value):
        yield from [path] if path else ([name] for name in json)


def has_secrets(value: Any) -> bool:
    return any(True for _ in _secrets_in(value))


def _as_written(value: Any, json: Any) -> Mapping[Any, Any] | None:
    """The value's parts by their places in the JSON, if the two have one shape."""
    parts = parts_of(value)
    if parts is None or not isinstance(json, list | dict):
        return None
    if isinstance(json, list):
        return parts if isinstance(value, SEQUENCES) and len(parts) == len(json) else None
    if json.keys() <= parts.keys():
        left_out = {step: part for step, part in parts.items() if step not in json}
        return None if left_out and has_secrets(left_out) else {step: parts[step] for step in json}
    is_whole = isinstance(value, Mapping) and len(parts) == len(json)
    if is_whole and not any(isinstance(key, (str, *SECRETS)) for key in parts):
        # JSON has made text of the keys. Reading it kept their order.
        return dict(zip(json, parts.values(), strict=True))
    return None
