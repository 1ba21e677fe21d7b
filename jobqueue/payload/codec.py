"""The payload guarantee: a value arrives equal and of the same types, or is refused at once.

Each payload is written, read back and compared, which catches every way in which JSON, a
validator or a serializer could change it.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, SecretBytes, create_model
from pydantic_core import ValidationError, from_json, to_json

from jobqueue.model.body import TAB, Path, split_unset, with_unset
from jobqueue.model.errors import PayloadError
from jobqueue.model.masking import MASK
from jobqueue.payload.comparison import Comparison, Difference, same_simple_fields
from jobqueue.payload.hints import Restorer, call_shape
from jobqueue.payload.parts import Steps, parts_of
from jobqueue.payload.secrets import revealed, secret_paths
from jobqueue.payload.validation_errors import without_secrets

JSON_CONFIG = ConfigDict(
    ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64"
)

_T = TypeVar("_T")
_MASKED = MASK.encode()
_STAR = _MASKED[0]  # Searching for one byte is several times quicker.
_BITS_ALWAYS_READ = 64
_DUMP: dict[str, Any] = {"by_alias": False, "round_trip": True, "warnings": False}


UNKNOWN_FIELD = "Extra inputs are not permitted"
"""Pydantic's message."""

Problem = tuple[Steps, str]


class Misfit(Exception):
    """A payload does not fit its schema. No problem quotes a value, since any may be a secret."""

    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems


def check_size(what: str, data: bytes, limit: int) -> None:
    if len(data) > limit:
        raise PayloadError(
            f"{what} takes {len(data):,} bytes, and the limit is {limit:,}. "
            "Store the data elsewhere and pass its key, or raise the max_payload setting."
        )


class Codec:
    """Writes and reads the values of one model."""

    def __init__(self, what: str, model: type[BaseModel]) -> None:
        model.model_rebuild()
        self._what = what
        self._model = model
        self._serializer = model.__pydantic_serializer__
        self._validate = model.__pydantic_validator__.validate_json
        self._has_wrapper = getattr(model, "__has_wrapper__", False)

    def load(self, data: bytes) -> Any:
        hints = None
        if data.endswith(b"]}") and TAB in data:  # Hints come last, so most need no search.
            data, hints = split_unset(data)
        try:
            value = self._validate(data, by_alias=False, by_name=True)
        except ValidationError as error:
            try:
                value = self._load_with_defaults(data, error)
            except ValidationError as refusal:
                raise without_secrets(refusal, self._model) from None
        return Restorer(hints).restore(value) if hints else value

    def build(self, fields: Mapping[str, Any]) -> Any:
        """From Python's values, which are converted where the types call for it."""
        validate = self._model.__pydantic_validator__.validate_python
        try:
            return validate(dict(fields), strict=False, by_alias=False, by_name=True)
        except ValidationError as error:
            raise without_secrets(error, self._model) from None

    def dump(self, value: Any, limit: int) -> tuple[bytes, list[Path], Any]:
        """The JSON, the paths of the secrets in it, and the value as that JSON gives it."""
        try:
            data: bytes = self._serializer.to_json(
                value, by_alias=False, round_trip=True, warnings=False
            )
            if _STAR in data and _MASKED in data:
                python = self._serializer.to_python(value, **_DUMP)
                data = to_json(revealed(python, from_json(data)))
        except (ValueError, TypeError, RecursionError) as error:
            problem = f"cannot be written as JSON ({error})"
            raise self._refusal(value, Difference(self._unwritable(value), problem)) from None
        check_size(self._what, data, limit)
        try:
            back = self._validate(data, by_alias=False, by_name=True)
            if same_simple_fields(value, back) and not self._has_wrapper:
                return data, [], value
            comparison = Comparison()
            comparison.check(value, back)
        except ValidationError as error:
            first = error.errors()[0]
            steps = first["loc"] or self._unwritable(value)
            problem = f"could not be read back ({first['msg']})"
            raise self._refusal(value, Difference(steps, problem)) from None
        except Difference as difference:
            raise self._refusal(value, difference) from None
        except Exception as error:
            problem = f"could not be read back, as a validator raised {error!r}"
            remedy = "Let each validator accept the value that it returns"
            raise self._refusal(value, Difference((), problem, remedy)) from error
        secrets = list(secret_paths(back, from_json(data))) if comparison.has_secrets else []
        if self._has_wrapper and (shape := call_shape(value.model_fields_set)):
            comparison.hints.append(([], shape))
        if comparison.hints:
            data = with_unset(data, comparison.hints)
            check_size(self._what, data, limit)
        return data, secrets, back if comparison.has_widened else value

    def _load_with_defaults(self, data: bytes, error: ValidationError) -> Any:
        """Pydantic checks a default as if it were JSON, which a `SecretStr` or a path is not."""
        blamed = {str(problem["loc"][0]) for problem in error.errors() if problem["loc"]}
        if not blamed or not isinstance(given := from_json(data), dict):
            raise error
        blank = self._model.model_construct()
        names = (blamed & vars(blank).keys()).difference(given)
        if not names:
            raise error
        python = self._serializer.to_python(blank, include=names, **_DUMP)
        defaults = revealed(
            python, from_json(self._serializer.to_json(blank, include=names, **_DUMP))
        )
        return self._validate(to_json(defaults | given), by_alias=False, by_name=True)

    def _unwritable(self, value: Any) -> Steps:
        for name in parts_of(value) or ():
            try:
                from_json(self._serializer.to_json(value, include={name}, **_DUMP))
            except (ValueError, TypeError, RecursionError):
                return (name,)
        return ()

    def _refusal(self, value: Any, found: Difference) -> PayloadError:
        with suppress(RecursionError):
            # Pydantic's errors do not say exactly where, so only the job's own field is compared.
            causes = _lacking_config(value, (), type(value))
            found = next((cause for cause in causes if cause.steps[:1] == found.steps[:1]), found)
        where = "".join(f".{s}" if isinstance(s, str) else f"[{s}]" for s in found.steps[:8])
        return PayloadError(f"{self._what}{where[:200]} {found.problem[:300]}. {found.remedy}.")


class ValueCodec:
    """The same guarantee for what a function returns: a step's or a job's result."""

    def __init__(self, what: str, annotation: Any) -> None:
        self._model = _model_holding(annotation)
        self._codec = Codec(what, self._model)
        self._annotation = annotation

    def dump(self, value: Any, limit: int) -> bytes:
        return self.dump_with_secrets(value, limit)[0]

    def dump_with_secrets(self, value: Any, limit: int) -> tuple[bytes, list[Path]]:
        fits = self._annotation is Any or self._annotation is type(value)
        if fits and _is_kept_as_it_is(value) and len(data := to_json({"value": value})) <= limit:
            return data, []
        return self._codec.dump(self._model.model_construct(value=value), limit)[:2]

    def load(self, data: bytes | str) -> Any:
        return self._codec.load(data.encode() if isinstance(data, str) else data).value


def _is_kept_as_it_is(value: object) -> bool:
    """Most steps return nothing, an id or a count, which need not be read back."""
    if type(value) is int:
        return value.bit_length() <= _BITS_ALWAYS_READ
    return value is None or type(value) is bool or (type(value) is str and value.isascii())


def cached_by_annotation(make: Callable[..., _T]) -> Callable[..., _T]:
    """Like `lru_cache`, but takes an annotation that cannot be hashed, as `Annotated[int, []]`."""
    cached = lru_cache(maxsize=256)(make)

    def get(*arguments: Any) -> _T:
        try:
            return cached(*arguments)
        except TypeError:
            return make(*arguments)

    return get


@cached_by_annotation
def _model_holding(annotation: Any) -> type[BaseModel]:
    """Making one takes as long as dozens of steps, each of which may have a name of its own."""
    config = JSON_CONFIG | ConfigDict(arbitrary_types_allowed=True)
    return create_model("Returned", __config__=config, value=(annotation, ...))


def return_type(function: object) -> Any:
    try:
        # A step is often a lambda, and `get_type_hints` is slow to find nothing.
        return get_type_hints(function)["return"] if function.__annotations__ else Any
    except (AttributeError, KeyError, TypeError, NameError):
        return Any


def _lacking_config(value: Any, steps: Steps, owner: type) -> Iterator[Difference]:
    """Values that need JSON_CONFIG, which pydantic does not hand down to a nested model."""
    if hasattr(type(value), "__pydantic_validator__"):
        owner = type(value)
    for step, part in (parts_of(value) or {}).items():
        yield from _lacking_config(part, (*steps, step), owner)
    if isinstance(value, float) and not math.isfinite(value):
        what, settings = str(value), ["ser_json_inf_nan"]
    elif isinstance(value, SecretBytes) or (isinstance(value, bytes) and not _is_utf8(value)):
        what, settings = "binary", ["ser_json_bytes", "val_json_bytes"]
    else:
        return
    config = getattr(owner, "model_config", None) or getattr(owner, "__pydantic_config__", {})
    needed = {name: setting for name, setting in JSON_CONFIG.items() if name in settings}
    if not needed.items() <= config.items():
        arguments = ", ".join(f'{name}="{setting}"' for name, setting in needed.items())
        yield Difference(
            steps,
            f"is {what}, which {owner.__name__} is not set up to keep in JSON",
            f"Give {owner.__name__} the config ConfigDict({arguments})",
        )


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
