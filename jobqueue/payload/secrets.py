"""Finding a payload's secrets. The values say which they are, since a serializer may hide that."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from jobqueue.model.body import Path
from jobqueue.model.masking import MASK, is_secret_name, leaves
from jobqueue.payload.parts import SCALARS, SECRETS, SEQUENCES, SETS, parts_of


def secrets_of(job: object) -> list[str | bytes]:
    """The text and bytes that its secret fields hold, and those under a name such as `token`."""
    named = [
        part
        for container in _everything_in(job)
        for value in _under_secret_names(container)
        for part in _everything_in(value)
        if isinstance(part, str | bytes)
    ]
    return [*leaves(list(_secrets_in(job))), *named]


def secrets_under(names: Container[str], data: object) -> list[str | bytes]:
    """What the data holds under any of these names, at any depth."""
    return [
        leaf
        for container in _everything_in(data)
        for name, value in (parts_of(container) or {}).items()
        if name in names
        for leaf in leaves([part for part in _everything_in(value) if type(part) in SCALARS])
    ]


def _under_secret_names(container: Any) -> list[Any]:
    """A list of two counts as a name and its value, as headers often come."""
    if isinstance(container, SEQUENCES):
        return [container[1]] if len(container) == 2 and is_secret_name(container[0]) else []
    parts = None if type(container) in SCALARS else parts_of(container)
    return [part for name, part in (parts or {}).items() if is_secret_name(name)]


def _secrets_in(value: Any) -> Iterator[Any]:
    """What each secret within the value holds."""
    return (part.get_secret_value() for part in _everything_in(value) if isinstance(part, SECRETS))


def _everything_in(value: Any) -> Iterator[Any]:
    """The value and its parts at any depth. A job may have tied its payload into a loop."""
    unvisited, visited = [value], {}
    while unvisited:
        part = unvisited.pop()
        if type(part) in SCALARS:
            yield part
        elif id(part) not in visited:
            visited[id(part)] = part
            yield part
            if parts := parts_of(part):
                unvisited += [*(key for key in parts if type(key) not in SCALARS), *parts.values()]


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
