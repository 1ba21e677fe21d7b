"""Reading a payload by its JSON Schema, in a process that does not have the job's class.

1. Each part is converted as pydantic would convert it, such as "7" to 7, and defaults are added.
2. `jsonschema` checks the result, which is the JSON to store.
3. Beside the JSON come plain values, of which keys are made just as from the class's own.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic import Secret
from pydantic_core import MISSING, to_json

from jobqueue.payload import plain_values
from jobqueue.payload.codec import UNKNOWN_FIELD, Misfit, Problem
from jobqueue.payload.hints import Hint, hint_at, zone_name
from jobqueue.payload.parts import SECRETS, SEQUENCES, SETS, Steps, parts_of
from jobqueue.payload.plain_values import Fields
from jobqueue.payload.schemas import FACTORIES, Schema


class Part(NamedTuple):
    json: Any
    value: Any
    hints: tuple[Hint, ...] = ()


def _within(validator: Any, schema: Schema, data: Any, _: Schema) -> Iterator[ValidationError]:
    yield from validator.descend(data, schema)


def _properties(
    validator: Any, fields: Schema, data: Any, schema: Schema
) -> Iterator[ValidationError]:
    """Other fields are refused unless the model keeps them. A misspelt one would be dropped."""
    yield from Draft202012Validator.VALIDATORS["properties"](validator, fields, data, schema)
    if "additionalProperties" not in schema:
        only_these = {"properties": dict.fromkeys(fields, True), "additionalProperties": False}
        yield from validator.descend(data, only_these)


_Validator: Any = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator, {"x-secret": _within, "x-root": _within, "properties": _properties}
)


class Reader:
    def __init__(self, schema: Schema, *, is_json: bool) -> None:
        """`is_json` says whether payloads have been parsed from JSON, or are Python's values."""
        self._schema, self._is_json = schema, is_json
        self._validator = _Validator(schema)
        self._unconverted: list[Problem] = []
        self._incomplete: set[str] = set()
        """The job's fields that hold a model with a default that only a worker can make."""

    def read(self, payload: Any) -> Part:
        part, problems = self._checked(payload, self._schema, ())
        if problems:
            raise Misfit(problems)
        if self._incomplete:  # They arrive as unset, so the worker keeps them for later tries.
            return part._replace(hints=(*part.hints, hint_at((), sorted(self._incomplete))))
        return part

    def _checked(self, data: Any, schema: Schema, at: Steps) -> tuple[Part, list[Problem]]:
        outer, self._unconverted = self._unconverted, []
        part = self._part(data, schema, at)
        problems, self._unconverted = self._unconverted, outer
        if not problems:
            errors = self._validator.evolve(schema=schema).iter_errors(part.json)
            problems = [problem for error in errors for problem in _problems(error, at)]
        return part, list(dict.fromkeys(problems))

    def _part(self, data: Any, schema: Schema | bool, at: Steps) -> Part:
        schema = {} if isinstance(schema, bool) else schema
        if "$ref" in schema:
            return self._part(data, self._schema["$defs"][schema["$ref"].rpartition("/")[2]], at)
        if "x-secret" in schema:
            plain = data.get_secret_value() if isinstance(data, SECRETS) else data
            inner = self._part(plain, schema["x-secret"], at)
            return Part(inner.json, Secret(inner.value))
        if "x-root" in schema:
            inner = self._part(getattr(data, "root", data), schema["x-root"], (*at, "root"))
            return inner._replace(value=Fields(root=inner.value))
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return self._choice(data, choices, at)
        if schema.get("type") == "array" and isinstance(data, SEQUENCES + SETS):
            return self._array(list(data), schema, at)
        given = None if isinstance(data, SEQUENCES + SETS) else parts_of(data)
        if schema.get("type") == "object" and given is not None:
            return (self._fields if "properties" in schema else self._dict)(given, schema, at)
        try:
            json, value = plain_values.convert(data, schema, is_json=self._is_json)
        except ValueError as error:
            self._unconverted.append((at, str(error)))
            return Part(None, None)
        return Part(json, value, (hint_at(at, [zone]),) if (zone := zone_name(value)) else ())

    def _choice(self, data: Any, choices: list[Schema], at: Steps) -> Part:
        """The first that takes the data as it is, or else the first that can convert it."""
        fitting, refusals = [], []
        for choice in choices:
            part, problems = self._checked(data, choice, at)
            if problems:
                refusals.append(problems)
            elif any(type(form) is type(data) and form == data for form in (part.json, part.value)):
                return part
            else:
                fitting.append(part)
        if fitting:
            return fitting[0]
        self._unconverted += refusals[0]
        return Part(None, None)

    def _array(self, items: list[Any], schema: Schema, at: Steps) -> Part:
        first = dict(enumerate(schema.get("prefixItems", ())))
        parts = [
            self._part(item, first.get(index) or schema.get("items", True), (*at, index))
            for index, item in enumerate(items)
        ]
        if schema.get("uniqueItems"):
            distinct = {plain_values.hashable(part.value): part.json for part in parts}
            return Part(list(distinct.values()), frozenset(distinct))
        values = [part.value for part in parts]
        hints = tuple(hint for part in parts for hint in part.hints)
        is_tuple = first and "items" not in schema
        return Part([part.json for part in parts], tuple(values) if is_tuple else values, hints)

    def _dict(self, given: Mapping[Any, Any], schema: Schema, at: Steps) -> Part:
        kinds = [*schema.get("patternProperties", {}).values(), schema.get("additionalProperties")]
        json, values, hints = {}, {}, list[Hint]()
        for name, item in given.items():
            key, problems = self._checked(name, schema.get("x-keys", {}), at)
            self._unconverted += problems
            part = self._part(item, kinds[0] or {}, (*at, key.value))
            json[key.json if isinstance(key.json, str) else to_json(key.json).decode()] = part.json
            values[plain_values.hashable(key.value)] = part.value
            hints += part.hints
        return Part(json, values, tuple(hints))

    def _fields(self, given: Mapping[str, Any], schema: Schema, at: Steps) -> Part:
        kinds, parts, defaulted = schema["properties"], {}, []
        for name in {**kinds, **given}:
            kind = kinds.get(name, schema.get("additionalProperties", True))
            if name in given:
                parts[name] = self._part(given[name], kind, (*at, name))
            elif "default" in kind or "x-factory" in kind:
                default = kind["default"] if "default" in kind else FACTORIES[kind["x-factory"]]()
                parts[name] = self._part(default, kind, (*at, name))
                defaulted.append(name)
            elif kind.get("x-worker-default") or not at:
                parts[name] = Part(MISSING, MISSING)
                self._incomplete.update(at[:1])
        hints = [hint for part in parts.values() for hint in part.hints]
        return Part(
            {name: part.json for name, part in parts.items() if part.json is not MISSING},
            Fields({name: part.value for name, part in parts.items()}),
            (*hints, hint_at(at, defaulted)) if at and defaulted else tuple(hints),
        )


def _problems(error: ValidationError, at: Steps) -> list[Problem]:
    """In the words that pydantic has for the same mistake."""
    place, rule, given = (*at, *error.path), error.validator_value, error.instance
    if error.validator == "required" and isinstance(rule, list) and isinstance(given, dict):
        return [((*place, name), "Field required") for name in rule if name not in given]
    if error.validator == "additionalProperties" and isinstance(given, dict):
        known = error.schema.get("properties", ()) if isinstance(error.schema, dict) else ()
        return [((*place, name), UNKNOWN_FIELD) for name in given if name not in known]
    return [(place, f"Input should meet the rule {error.validator} = {rule!r:.200}")]
