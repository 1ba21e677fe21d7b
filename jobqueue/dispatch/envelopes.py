"""Making an envelope: the checks of a dispatch's arguments, and a job's stored form."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, TypedDict, TypeVar

from pydantic_core import to_json

from jobqueue.dispatch.idempotency import name_of
from jobqueue.engine import sealing
from jobqueue.engine.store import Store, milliseconds
from jobqueue.engine.transitions.dispatching import Delivery
from jobqueue.jobs import context, events
from jobqueue.jobs.attempt import CONTEXT_ENTRY
from jobqueue.jobs.definition import DefinedJob, Definition
from jobqueue.jobs.naming import NAME_EACH
from jobqueue.model import clock, names
from jobqueue.model.body import header_of
from jobqueue.model.checks import check_number
from jobqueue.model.durations import MAX_SECONDS, Duration, to_positive_seconds, to_seconds
from jobqueue.model.envelope import HOME, Envelope, to_priority
from jobqueue.model.errors import ConfigError
from jobqueue.model.names import to_queue
from jobqueue.payload.parts import SCALARS

_Job = TypeVar("_Job", bound=DefinedJob)

_MOST_TRIES = 10**9

NewId = Callable[[Mapping[str, Any]], str]
"""Makes the id of an envelope with these options; see `Store.new_id`."""


class DispatchOptions(TypedDict, total=False):
    """The keyword arguments that every kind of dispatch takes."""

    delay: Duration | None
    at: datetime | None
    queue: str | None
    priority: int | None
    """From -100 to 100. Higher goes first within a queue."""
    expires: Duration | None
    """A job that has not started this long after it was due fails as `expired`."""
    tries: int | None
    timeout: Duration | None
    """These two replace the class's options, for this job alone."""
    idempotency_key: str | None
    """It is stored at most once under this, while it exists and for 24 h after it has ended."""


class Placement(NamedTuple):
    """`DispatchOptions`, checked and in the form that envelopes have."""

    queue: str | None
    options: dict[str, Any]


def placement_of(given: DispatchOptions) -> Placement:
    if not given:
        return _AS_THE_CLASS_SAYS
    if not DispatchOptions.__optional_keys__.issuperset(given):
        unknown = given.keys() - DispatchOptions.__optional_keys__
        known = ", ".join(DispatchOptions.__annotations__)
        raise TypeError(f"A dispatch takes no argument {min(unknown)!r}. It takes {known}.")
    options = timing_of(given.get("delay"), given.get("at"))
    state = {}
    if (priority := given.get("priority")) is not None:
        state["priority"] = to_priority(priority)
    if (expires := given.get("expires")) is not None:
        state["start_within"] = milliseconds(to_positive_seconds(expires, "expires"))
    if (tries := given.get("tries")) is not None:
        check_number(tries, "tries", 1, _MOST_TRIES, whole=True)
        state["max_tries"] = int(tries)
    if (timeout := given.get("timeout")) is not None:
        state["timeout"] = milliseconds(to_positive_seconds(timeout, "timeout"))
    if state:
        options["state"] = state
    if (key := given.get("idempotency_key")) is not None:
        options["once"] = {"name": name_of(key)}
    queue = given.get("queue")
    return Placement(None if queue is None else to_queue(queue), options)


_AS_THE_CLASS_SAYS = Placement(None, {})


def timing_of(delay: Duration | None, at: datetime | None) -> dict[str, Any]:
    if at is None:
        return {} if delay is None else {"delay": milliseconds(to_seconds(delay, "delay"))}
    if delay is not None:
        raise ConfigError("Both delay and at were given. Use one of them.")
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise ConfigError(
            f"at is {at!r}, and must be a datetime with a time zone. "
            "Add one, as in datetime(2030, 1, 1, 9, tzinfo=UTC)."
        )
    if at.timestamp() - clock.time() > MAX_SECONDS:
        raise ConfigError(f"at is {at.isoformat()}. Use a time within the next 10 years.")
    return {"at": milliseconds(at.timestamp())}


def make_envelope(
    job: DefinedJob,
    placement: Placement,
    max_payload: int,
    store: Store | None,
    *,
    with_context: bool = True,
    new_id: NewId = lambda options: names.new_id(),
) -> Envelope:
    """Sealed if the store has keys. Envelopes may share one `options`, so never change that."""
    definition = getattr(type(job), "__definition__", None)
    if definition is None:
        raise ConfigError(
            f"{job!r:.80} is not a job. Pass an instance of a Job subclass, "
            "such as SendMail(to=address)."
        )
    if definition.has_lost_name:
        raise ConfigError(
            f"A later job has taken the name {definition.name!r}, and would run in place of this "
            f"one. {NAME_EACH}"
        )
    queue, options = placement
    queue, header = _destination(definition, queue)
    payload, secrets, as_stored = definition.codec.dump(job, max_payload)
    if options or not definition.is_plain:
        options = _with_class_options(job, as_stored, options)
    id, carried = new_id(options), b""
    if not with_context:
        carried = to_json({"secrets": secrets}) if secrets else b""
    elif secrets or events.context_sources or context.in_force():
        carried = _carried(id, definition.name, queue, secrets)
    envelope = Envelope(id, queue, b"\n".join((header, carried, payload)), options)
    if store and store.encryption_keys:
        definition.refuse_secrets_in_names(job)
        return sealing.sealed(store, envelope)
    return envelope


def copy_of(job: _Job) -> _Job:
    """For later use, by when the app may have changed the job, or a list or a dict in it."""
    copy = job.model_copy()
    for name, value in vars(job).items():
        if type(value) not in SCALARS:
            # One that cannot be copied is shared. If it cannot be stored either, the codec says so.
            with suppress(Exception):
                vars(copy)[name] = deepcopy(value)
    return copy


def direct() -> Delivery:
    """For jobs that go to Redis before their refs are returned.

    Unless a listener or a trace has seen their ids, Redis may store them under others.
    """
    is_watched = events.context_sources or events.listeners["dispatching"]
    return _WATCHED if is_watched else _UNWATCHED


_WATCHED, _UNWATCHED = Delivery(), Delivery(ids_are_unseen=True)


@lru_cache(maxsize=4096)
def _destination(definition: Definition, queue: str | None) -> tuple[str, bytes]:
    name = definition.job_class.__name__
    if not definition.is_runnable:
        raise ConfigError(f"{name} cannot be dispatched: it defines no handle() method.")
    if definition.name.startswith("__main__."):
        raise ConfigError(f"No worker could import {name}. Define it in a module, or set job_name.")
    queue = queue or definition.queue
    return queue, header_of(definition.name, queue, definition.option("history") is not False)


def _carried(id: str, name: str, queue: str, secrets: list[Any]) -> bytes:
    """The body's second line."""
    entries: dict[str, Any] = {}
    for source in events.context_sources:
        entries.update(source(id, name, queue))
    if values := context.in_force():
        entries[CONTEXT_ENTRY] = values
    if secrets:
        entries["secrets"] = secrets
    return to_json(entries) if entries else b""


def _with_class_options(
    job: DefinedJob, as_stored: object, given: dict[str, Any]
) -> dict[str, Any]:
    """Where both set something, the dispatch's argument beats the class's option."""
    definition = job.__definition__
    options = dict(given)
    state = definition.initial_state(job) | options.pop("state", {})
    if definition.is_unique:
        state["unique"], *former_keys = dict.fromkeys(definition.unique_keys(job, as_stored))
        if former_keys:
            options["former_keys"] = former_keys
        # It also holds the keys of its former names, so that old code still finds it.
        if of_former_names := former_keys[: len(definition.aliases)]:
            state["aliases"] = of_former_names
    if state.get("priority") == 0:
        del state["priority"]  # The default, which needs no state record.
    if (partition := definition.partitioning.number(job)) is not None:
        options["partition"] = partition
        if partition != HOME and (definition.is_unique or "order" in state):
            state["partition"] = partition  # `jobqueue partitions` must not move its key.
    if state:
        options["state"] = state
    if "once" in options:
        options["once"] = options["once"] | {"classes": [definition.name, *definition.aliases]}
    if definition.debounce:
        options["debounce"] = milliseconds(definition.debounce)
    return options
