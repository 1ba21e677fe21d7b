"""Pydantic's errors without the secrets that they quote.

Such an error shows the input that was refused. That input never became a job, so only the model's
types and the names can say which parts of it are secrets.
"""

from functools import lru_cache
from typing import Any

from pydantic import BaseModel
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError, ValidationError

from jobqueue.model.masking import MASK, Secrets, is_secret_name
from jobqueue.model.text import mask_urls
from jobqueue.model.tracebacks import text_of
from jobqueue.payload.secrets import secrets_of, secrets_under

_MAY_BE_MISSPELT = ("missing", "extra_forbidden")
"""With these errors, a secret may be in the input under a name that does not give it away."""


class Masked(str):
    """Takes the place of an input. Pydantic shows it as it is, with this class as its type."""

    def __repr__(self) -> str:
        return str(self)


def without_secrets(error: ValidationError, model: type[BaseModel]) -> ValidationError:
    """The error itself if it quotes none, and otherwise a copy."""
    problems = error.errors()
    masked = [_masked(problem, model) for problem in problems]
    if all(new is old for new, old in zip(masked, problems, strict=True)):
        return error
    return ValidationError.from_exception_data(
        error.title,
        [_for_a_new_error(problem) for problem in masked],
        hide_input=model.model_config.get("hide_input_in_errors", False),
    )


def _masked(problem: ErrorDetails, model: type[BaseModel]) -> ErrorDetails:
    typed, has_secret_fields = _secret_fields(model)
    in_place = problem["input"]
    for step in reversed(problem["loc"]):
        in_place = {step: in_place}
    secrets = Secrets(secrets_of(in_place) + secrets_under(typed, in_place))
    shown = text_of([problem["input"]])[1:-1]  # Its `repr`, which might raise.
    is_all_secret = (
        not typed.isdisjoint(problem["loc"])
        or (has_secret_fields and problem["type"] in _MAY_BE_MISSPELT)
        or problem["type"] == "json_invalid"
    )
    input = MASK if is_all_secret else mask_urls(secrets.mask(shown))
    if input != shown:
        problem = {**problem, "input": Masked(input)}
    if (message := secrets.mask(problem["msg"])) != problem["msg"]:
        problem = {**problem, "msg": message, "ctx": {}}  # A validator has quoted it.
    return problem


def _for_a_new_error(problem: ErrorDetails) -> InitErrorDetails:
    kind = PydanticCustomError(problem["type"], problem["msg"], problem.get("ctx"))
    return {"type": kind, "loc": problem["loc"], "input": problem["input"]}


@lru_cache(maxsize=256)
def _secret_fields(model: type[BaseModel]) -> tuple[frozenset[str], bool]:
    """The names of fields with a secret type, at any depth, and whether any field is a secret."""
    from jobqueue.payload.schemas import schema_of  # `pydantic.json_schema` is slow to import.

    typed, names = set[str](), set[str]()
    for by_alias in (False, True):
        schema = schema_of(model, with_defaults=False, by_alias=by_alias)
        definitions = schema.get("$defs", {})
        for owner in (schema, *definitions.values()):
            fields = owner.get("properties", {})
            names.update(fields)
            typed.update(name for name in fields if _holds_secret(fields[name], definitions))
    return frozenset(typed), bool(typed) or any(map(is_secret_name, names))


def _holds_secret(schema: Any, definitions: dict[str, Any]) -> bool:
    """Other than in a nested model, whose fields answer for themselves."""
    if isinstance(schema, list):
        return any(_holds_secret(part, definitions) for part in schema)
    if not isinstance(schema, dict) or "properties" in schema:
        return False
    if "$ref" in schema:
        others = dict(definitions)  # A type may refer to itself.
        return _holds_secret(others.pop(schema["$ref"].rpartition("/")[2], None), others)
    return "x-secret" in schema or _holds_secret(list(schema.values()), definitions)
