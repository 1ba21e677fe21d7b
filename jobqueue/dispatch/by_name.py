"""Making a job from its name and its payload, in a process that may not have its class."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import MISSING

from jobqueue.engine.store import Store
from jobqueue.engine.transitions import classes
from jobqueue.jobs.classes.descriptions import proxy_class_for
from jobqueue.jobs.definition import registry
from jobqueue.jobs.job import Job
from jobqueue.model.errors import ConfigError, NotFound, PayloadError
from jobqueue.model.wording import closest
from jobqueue.payload.codec import UNKNOWN_FIELD, Misfit, Problem
from jobqueue.payload.parts import parts_of
from jobqueue.payload.templates import Template

_KEY_OPTIONS = ("unique", "ordered_by", "fair_by", "partition_by")
_MOST_PROBLEMS = 5


def job_named(store: Store, name: str, payload: Mapping[str, Any] | bytes) -> Job:
    """`payload` is the fields, or their JSON. Raises `NotFound` or `PayloadError`."""
    job_class = class_named(store, name)
    if not isinstance(payload, Mapping | bytes):
        raise ConfigError(f'The payload is {payload!r:.80}. Pass fields, as in {{"order_id": 7}}.')
    codec = job_class.__definition__.codec
    try:
        job: Job = codec.load(payload) if isinstance(payload, bytes) else codec.build(payload)
    except ValidationError as error:
        raise _refusal(job_class, [(each["loc"], each["msg"]) for each in error.errors()]) from None
    except Misfit as error:
        raise _refusal(job_class, error.problems) from None
    _check_keys(job)
    return job


def class_named(store: Store, name: str) -> type[Job]:
    """The class itself if this process has it, or else a proxy from what workers published."""
    name = str(name).strip()
    if found := _class_under(store, name):
        return found
    # People leave out the module, and do not mind the letter case.
    published = classes.names(store)
    known = {*published, *registry}
    endings = (each for each in known if f".{each}".lower().endswith(f".{name.lower()}"))
    # By each class's own name, since one that has moved is also known by its former one.
    matches = {c.__definition__.name: c for each in endings if (c := _class_under(store, each))}
    if len(matches) == 1:
        return matches.popitem()[1]
    if matches:
        choices = " or ".join(sorted(matches)[:5])
        raise NotFound(f"{name!r} could mean {choices}. Give the whole name.")
    if not published:
        raise NotFound(
            f"No worker has published its jobs in this namespace, so {name!r:.200} is unknown. "
            "Start one, or check the URL and the namespace."
        )
    spellings = {each.rpartition(".")[2]: each for each in known} | {each: each for each in known}
    close = closest(name, spellings)
    remedy = f"Did you mean {spellings[close]!r}?" if close else "Start one that defines it."
    raise NotFound(f"No worker has published a job named {name!r:.200}. {remedy}")


def _class_under(store: Store, name: str) -> type[Job] | None:
    if name in registry:
        return registry[name].job_class  # type: ignore[no-any-return]
    description = classes.description_of(store, name)
    return proxy_class_for(description) if description else None


def _refusal(job_class: type[Job], found: list[Problem]) -> PayloadError:
    """It quotes no value, since any may be a secret."""
    fields, problems = job_class.__pydantic_fields__, []
    for steps, message in found[:_MOST_PROBLEMS]:
        place = ".".join(map(str, steps)) or "the payload"
        if message == UNKNOWN_FIELD:
            close = closest(place, fields)
            guess = f" (did you mean {close!r}?)" if close else ""
            problems.append(f"there is no field {place!r:.200}{guess}")
        else:
            problems.append(f"{place:.200}: {message}")
    error = PayloadError(
        f"The payload does not fit {job_class.__definition__.name}: {'; '.join(problems)}. "
        f"Its fields are: {', '.join(fields) or 'none'}."
    )
    error.fields = tuple(".".join(map(str, steps)) for steps, _ in found)
    return error


def _check_keys(job: Job) -> None:
    """A proxy class lacks the defaults that only the real class can make."""
    definition = job.__definition__
    if definition.name in registry:
        return
    keys = [key for option in _KEY_OPTIONS if (key := definition.option(option))]
    used = [field for key in keys if key is not True for field in Template(key, "A key").fields]
    for place in _left_to_the_worker(vars(job)):
        if True in keys or any(overlap(place, field) for field in used):
            raise PayloadError(
                f"A key of {definition.name} is made from {place!r}, whose default only a "
                "worker knows. Give that field a value."
            )


def _left_to_the_worker(value: Any, within: str = "") -> Iterator[str]:
    for name, part in (parts_of(value) or {}).items():
        if part is MISSING:
            yield f"{within}{name}"
        yield from _left_to_the_worker(part, f"{within}{name}.")


def overlap(one: str, other: str) -> bool:
    """Whether they name the same field, or a field and a part of it."""
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def key_uses(key: str, field: str) -> bool:
    return any(used.partition(".")[0] == field for used in Template(key, "A key").fields)
