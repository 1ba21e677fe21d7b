"""What workers publish of their classes, and the proxy classes that others make from that."""

from collections.abc import Mapping
from datetime import timedelta
from functools import lru_cache
from typing import Any

from pydantic.fields import FieldInfo
from pydantic_core import from_json, to_json

from jobqueue.gathering.option import Gather
from jobqueue.guards.costs import Cost
from jobqueue.guards.kinds import CircuitBreaker
from jobqueue.jobs.classes.generated import generate
from jobqueue.jobs.definition import Definition
from jobqueue.jobs.job import Job
from jobqueue.jobs.options.unreserved import UNRESERVED
from jobqueue.model.body import CorruptBody, Path, split_unset, with_unset
from jobqueue.payload import schemas
from jobqueue.payload.codec import Codec, Misfit, check_size
from jobqueue.payload.hints import Hint
from jobqueue.payload.secrets import secret_paths

_DISPATCH_OPTIONS = (
    "unique",
    "debounce",
    "retry_for",
    *(name for name in UNRESERVED if name != "gather"),
)


def describe(definition: Definition, *, with_defaults: bool = True) -> bytes:
    """JSON with all that a dispatch needs to know of a class."""
    options = {name: _as_json(definition.option(name)) for name in _DISPATCH_OPTIONS}
    gather = definition.gather
    return to_json(
        {
            "name": definition.name,
            "options": options | {"queue": definition.queue},
            "aliases": definition.aliases,
            "guards": [guard.name.text for guard in definition.guards],
            "costs": [cost.given for cost in definition.costs],
            "gather": gather and [gather.size, gather.within, gather.by and gather.by.text],
            "schema": schemas.schema_of(definition.job_class, with_defaults=with_defaults),
        }
    )


@lru_cache(maxsize=256)
def proxy_class_for(description: bytes) -> type[Job]:
    """A class with the real one's options and the names of its fields. It is in no registry.

    It has none of their types: its jobs are made by its codec, from the schema.
    """
    described = from_json(description)
    known = {*_DISPATCH_OPTIONS, "queue"}  # A later release may publish more.
    body = {
        **{name: value for name, value in described["options"].items() if name in known},
        "__module__": __name__,
        "job_name": described["name"],
        "job_aliases": described.get("aliases", ()),
        # Of a guard, a dispatch uses only the name.
        "guards": [CircuitBreaker(name) for name in dict.fromkeys(described["guards"])],
    }
    schema = described["schema"]
    root = schema["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    fields = {name: FieldInfo.from_annotation(object) for name in root["properties"]}
    proxy = generate(described["name"].rpartition(".")[2], body, lambda: (fields, True))
    # Having no `handle` has kept it out of the registry. It is the workers that have one.
    proxy.__definition__.is_runnable = True
    proxy.__definition__.codec = _SchemaCodec(proxy, schema)
    proxy.__definition__.costs = [Cost(cost) for cost in described.get("costs", ())]
    if described.get("gather"):
        size, within, by = described["gather"]
        proxy.__definition__.set_gather(Gather(size, within=within, by=by))
    return proxy


class _SchemaCodec(Codec):
    """Each job keeps the JSON that it was read from, and where that has secrets."""

    def __init__(self, proxy: type[Job], schema: schemas.Schema) -> None:
        super().__init__(proxy.__name__, proxy)
        self._schema = schema

    def load(self, data: bytes) -> Any:
        try:
            data, hints = split_unset(data)
            fields = from_json(data)
        except (ValueError, CorruptBody) as error:
            raise Misfit([((), f"Invalid JSON: {error}")]) from None
        return self._job(fields, hints, is_json=True)

    def build(self, fields: Mapping[str, Any]) -> Any:
        return self._job(fields, [], is_json=False)

    def dump(self, value: Any, limit: int) -> tuple[bytes, list[Path], Any]:
        data, secrets = value.__pydantic_private__["_stored"]
        check_size(self._what, data, limit)
        return data, secrets, value

    def _job(self, fields: Any, hints: list[Hint], *, is_json: bool) -> Any:
        from jobqueue.payload.described import Reader  # `jsonschema` is slow to import.

        read = Reader(self._schema, is_json=is_json).read(fields)
        data, hints = to_json(read.json), [*read.hints, *hints]
        job = self._model.model_construct()
        vars(job).update(read.value)
        secrets = list(secret_paths(read.value, read.json))
        job.__pydantic_private__ = {
            "_stored": (with_unset(data, hints) if hints else data, secrets)
        }
        return job


def _as_json(value: Any) -> Any:
    return value.total_seconds() if isinstance(value, timedelta) else value
