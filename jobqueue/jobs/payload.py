"""The payload guarantee: a value arrives equal and of the same types, or is refused at once.

Each payload is written, read back and compared, which catches every way in which JSON, a
validator or a serializer could change it.
"""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Secret, SecretBytes, SecretStr, create_model
from pydantic_core import ValidationError, from_json, to_json, to_jsonable_python

from jobqueue.model.body import MASK, Path, container_of
from jobqueue.model.errors import PayloadError

MAX_NESTING = 100

JSON_CONFIG = ConfigDict(
    ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64"
)

_MASKED = MASK.encode()
_SECRETS = (SecretStr, SecretBytes, Secret)
_SCALARS = frozenset({int, str, bool, bytes, type(None)})
_DUMP: dict[str, Any] = {"by_alias": False, "round_trip": True, "warnings": False}


class Codec:
    """Writes and reads the values of one model."""

    def __init__(self, what: str, model: type[BaseModel]) -> None:
        model.model_rebuild()
        self._what = what
        self._serializer = model.__pydantic_serializer__
        self.load: Callable[[bytes | str], Any] = partial(
            model.__pydantic_validator__.validate_json, by_alias=False, by_name=True
        )

    def dump(self, value: Any, limit: int) -> tuple[bytes, list[Path]]:
        """The JSON, and the paths of the secrets in it."""
        secrets: list[Path] = []
        try:
            data: bytes = self._serializer.to_json(
                value, by_alias=False, round_trip=True, warnings=False
            )
            if _MASKED in data:
                data, secrets = self._with_secrets(value, data)
        except (ValueError, TypeError, RecursionError) as error:
            raise self._refusal(
                self._unwritable(value), f"cannot be written as JSON ({error})"
            ) from None
        if len(data) > limit:
            raise PayloadError(
                f"{self._what} takes {len(data):,} bytes, and the limit is {limit:,}. "
                "Store the data elsewhere and pass its key, or raise the max_payload setting."
            )
        try:
            back = self.load(data)
            difference = None if _same_scalars(value, back) else _difference(value, back, 0)
        except ValidationError as error:
            first = error.errors()[0]
            path = first["loc"] or self._unwritable(value)
            raise self._refusal(path, f"could not be read back ({first['msg']})") from None
        if difference:
            raise self._refusal(*difference)
        return data, secrets

    def _with_secrets(self, value: Any, masked: bytes) -> tuple[bytes, list[Path]]:
        """Pydantic writes secrets as asterisks; this puts the real values in their place."""
        data = from_json(masked)
        found = list(_secrets(self._serializer.to_python(value, **_DUMP), data, ()))
        for path, secret in found:
            plain = to_jsonable_python(secret.get_secret_value(), bytes_mode="base64")
            container_of(data, path)[path[-1]] = plain
        return to_json(data), [path for path, _ in found]

    def _unwritable(self, value: Any) -> Path:
        for name in _parts(value) or ():
            try:
                from_json(self._serializer.to_json(value, include={name}, **_DUMP))
            except (ValueError, TypeError, RecursionError):
                return (name,)
        return ()

    def _refusal(self, path: Path, problem: str) -> PayloadError:
        where = "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in path[:8])
        return PayloadError(
            f"{self._what}{where[:200]} {problem[:300]}. Declare its exact type, "
            "or pass plain data such as an id."
        )


class ValueCodec:
    """The same guarantee for what a function returns: a step's or a job's result."""

    def __init__(self, what: str, annotation: Any) -> None:
        config = JSON_CONFIG | ConfigDict(arbitrary_types_allowed=True)
        self._model = create_model("Returned", __config__=config, value=(annotation, ...))
        self._codec = Codec(what, self._model)

    def dump(self, value: Any, limit: int) -> bytes:
        return self._codec.dump(self._model.model_construct(value=value), limit)[0]

    def load(self, data: bytes | str) -> Any:
        return self._codec.load(data).value


def return_type(function: object) -> Any:
    try:
        return get_type_hints(function)["return"]
    except (KeyError, TypeError, NameError):
        return Any


def canonical(value: Any) -> Any:
    """A form whose JSON is the same in every process for equal values."""
    if isinstance(value, _SECRETS):
        return canonical(value.get_secret_value())
    if isinstance(value, set | frozenset):
        return sorted(to_json(canonical(item)).decode() for item in value)
    if isinstance(value, list | tuple | deque):
        return [canonical(item) for item in value]
    if (parts := _parts(value)) is not None:
        return canonical({to_json([canonical(k), canonical(v)]) for k, v in parts.items()})
    return to_jsonable_python(value, bytes_mode="base64", fallback=repr)


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """What a container holds, by field, key or index."""
    if isinstance(value, BaseModel):
        fields = {name: value.__dict__.get(name) for name in type(value).__pydantic_fields__}
        return fields | (value.__pydantic_extra__ or {})
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _same_scalars(sent: Any, got: Any) -> bool:
    """A quick yes for the usual job, whose fields are all plain."""
    if got.__pydantic_extra__:
        return False
    sent_fields, got_fields = sent.__dict__, got.__dict__
    for name, value in got_fields.items():
        if type(value) not in _SCALARS or type(value) is not type(sent_fields.get(name)):
            return False
    return bool(sent_fields == got_fields)


def _difference(sent: Any, got: Any, depth: int) -> tuple[Path, str] | None:
    """Where and how what came back differs from what was sent."""
    kind = type(sent)
    if kind is not type(got):
        # Only a field declared as float turns an int into one, and Python takes them as alike.
        if kind is int and type(got) is float and sent == got:
            return None
        return (), f"would arrive as {type(got).__name__}, not {kind.__name__}"
    if depth > MAX_NESTING:
        return (), f"is nested more than {MAX_NESTING} levels deep"
    sent_parts, got_parts = _parts(sent), _parts(got)
    if sent_parts is None or got_parts is None:
        both_nan = sent != sent and got != got
        same = both_nan or (sent == got and _member_types(sent) == _member_types(got))
        return None if same else ((), "would arrive with another value")
    if sent_parts.keys() != got_parts.keys() or set(map(type, sent_parts)) != set(
        map(type, got_parts)
    ):
        return (), "would arrive with other keys or items"
    for name, part in sent_parts.items():
        other = got_parts[name]
        if type(part) in _SCALARS and type(part) is type(other) and part == other:
            continue
        if found := _difference(part, other, depth + 1):
            return (name, *found[0]), found[1]
    return None


def _member_types(value: Any) -> set[type] | None:
    return set(map(type, value)) if isinstance(value, set | frozenset) else None


def _secrets(python: Any, json: Any, path: tuple[str | int, ...]) -> Iterator[tuple[Path, Any]]:
    """Walks a value's two dumps side by side; only the Python one still has the secrets."""
    if isinstance(python, _SECRETS):
        yield path, python
    elif isinstance(python, dict) and isinstance(json, dict):
        for part, (name, written) in zip(python.values(), json.items(), strict=False):
            yield from _secrets(part, written, (*path, name))
    elif isinstance(python, list | tuple | deque | set | frozenset) and isinstance(json, list):
        for index, (part, written) in enumerate(zip(python, json, strict=False)):
            yield from _secrets(part, written, (*path, index))
