"""Keeps a change of a class's `partition_by` from splitting its keys and guards.

What workers have published is the one in force. A worker may change it only while the class has no
state, and a producer may dispatch only by it.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from jobqueue.engine.queries.job_queries import name_and_queue
from jobqueue.engine.queries.reading import loads, scan
from jobqueue.engine.store import Store, milliseconds
from jobqueue.engine.transitions import classes
from jobqueue.model import clock
from jobqueue.model.envelope import HOME, Envelope
from jobqueue.model.errors import ConfigError, Unavailable
from jobqueue.partitions.layout import TRUST_FOR
from jobqueue.partitions.partition import Home

_Options = dict[str, Any]
_last_read: WeakKeyDictionary[Home, dict[str, tuple[float, _Options | None]]]
_last_read = WeakKeyDictionary()
"""By class, when its published options were read, and what they were."""


class ChangedKeys(ConfigError):
    """A worker's class has another `partition_by` than the one in force, and may not replace it."""


def refuse_change(
    namespace: Home, name: str, partition_by: str | None, guards: Collection[str]
) -> None:
    """Compares a class that has keys or guards with the one that workers have last published.

    `guards` are its guards' templates.
    """
    if namespace.layout.partitions == 1:
        return
    partitions = namespace.every()
    # Workers publish to every partition, so any that has been in use knows what the home does.
    first = partitions[0]
    if first.number != HOME and not first.call("EXISTS", first.keys["classes"]):
        namespace.require_all()
    if not (stored := classes.description_of(first, name)):
        return
    published = loads(stored)
    options = published["options"]
    had_state = published["guards"] or _has_keys(options)
    if not had_state or options["partition_by"] == partition_by:
        return
    former = options["partition_by"]
    change = f"{name} has changed its partition_by from {former!r} to {partition_by!r}"
    try:
        namespace.require_all()
    except Unavailable as error:
        raise ChangedKeys(f"{change}, which cannot be checked now. {error}") from None
    for partition in partitions:
        if state := _state_of(partition, name, guards):
            raise ChangedKeys(
                f"{change} while {state} is stored, which would split a key or a guard "
                "over two partitions. Keep the former code running, and stop dispatching the class "
                "until its jobs have ended and its rate limits have run out. Retry or flush its "
                "failed jobs, and then deploy the change."
            )


def refuse_dispatch(namespace: Home, envelopes: Sequence[Envelope]) -> None:
    """Only keys matter here. A job's guards come from the worker, which sends it on to them."""
    for envelope in envelopes:
        state = envelope.options.get("state", {})
        if "unique" not in state and "order" not in state:
            continue
        name = name_and_queue(envelope.body)[0]
        options = _published_options(namespace, name)
        if not options or not _has_keys(options):
            continue
        ours, theirs = state.get("partition_by"), (options["partition_by"] or "").strip() or None
        if ours != theirs:
            raise ConfigError(
                f"{name} is dispatched with partition_by {ours!r}, but its workers have "
                f"{theirs!r}, which would split its keys over two partitions. Deploy the workers "
                "first, and dispatch it only from code that agrees with them."
            )


def _published_options(namespace: Home, name: str) -> _Options | None:
    """While the home is down, the last that were read."""
    known = _last_read.setdefault(namespace, {})
    read_at, options = known.get(name, (-math.inf, None))
    if clock.monotonic() >= read_at + TRUST_FOR:
        with suppress(Unavailable):
            stored = classes.description_of(namespace.partition(HOME).fail_fast, name)
            options = loads(stored)["options"] if stored else None
        known[name] = clock.monotonic(), options
    return options


def _has_keys(options: _Options) -> bool:
    return bool(options["ordered_by"]) or options["unique"] is not False


def classes_with_a_key(store: Store) -> list[str]:
    """The published ones that have `partition_by`."""
    return [
        name.decode()
        for name, stored in scan(store, "classes")
        if loads(stored.partition(b"\n")[0])["options"]["partition_by"]
    ]


def class_of(partition: Store, id: str) -> str:
    return name_and_queue(partition.call("HGET", partition.keys["jobs"], id) or b"")[0]


def guards_with_state(partition: Store) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the spec of each guard that would act otherwise if it started afresh."""
    now = milliseconds(partition.now())
    for name, stored in scan(partition, "guards"):
        guard = loads(stored)
        if guard.get("parked") or guard.get("running"):
            is_idle = False
        elif name.startswith(b"breaker:"):
            is_idle = guard.get("state", "closed") == "closed"
        else:
            # Its timer is for forgetting it, which no worker may have been up to do.
            forget_at = partition.call("ZSCORE", partition.keys["timers"], name)
            is_idle = forget_at is not None and float(forget_at) <= now
        if not is_idle:
            yield name.decode(), guard["spec"]


def _state_of(partition: Store, name: str, guards: Collection[str]) -> str | None:
    for id, body in scan(partition, "jobs"):
        if name_and_queue(body)[0] == name:
            return f"its job {id.decode()}"
    for guard, spec in guards_with_state(partition):
        if spec.get("template") in guards:
            return f"the state of its guard {guard!r}"
    return None
