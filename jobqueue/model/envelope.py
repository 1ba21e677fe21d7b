"""A job on its way to Redis, as plain data that can be stored or sent again."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from jobqueue.model.errors import ConfigError

MAX_PRIORITY = 100
PLACE = "partition"
"""The field of options, records and guards' specs that says where a job or a guard belongs."""
HOME = 0
"""The `partition` of jobs that share state and have no `partition_by`."""


class Envelope(NamedTuple):
    id: str
    queue: str
    body: bytes
    options: dict[str, Any]
    """JSON that tells Redis where to place the job. A plain job has none.

    `delay` or `at`, and `debounce`, are in milliseconds. `once` has a `name` under which it
    is stored at most once, and the names of its `classes`. `state` is what its record is made from,
    with its priority and its keys; docs/format.md defines those fields. `partition`, modulo
    the number of partitions, is where the job belongs; without it, any will do.

    A workflow is a series of envelopes. Its own has a `kind`, and no queue or body. Each member
    names it in `flow`, and a callback also has `callback`. The outermost has the `delay` or `at`.

    A signal has no queue, and `signal` says whom it is for; see dispatch/signalling.py.
    """


def ordering_keys(*groups: Iterable[Envelope]) -> set[str]:
    """The names under which envelopes have to reach Redis in the order of their dispatch.

    A debounced job's key counts as one, or a late envelope would replace a newer payload.
    """
    keys: set[str] = set()
    for options in (each.options for group in groups for each in group if each.options):
        state = options.get("state", {})
        if "order" in state:
            keys.add(state["order"])
        elif "signal" in options:
            keys.add(signals_key(options["signal"]["to"]))
        elif "debounce" in options:
            # While encryption keys are being changed, it has a form under each.
            keys.update(f"debounce:{form}" for form in (state["unique"], *state.get("aliases", ())))
    return keys


def signals_key(job_id: str) -> str:
    """The ordering key of a job's signals."""
    return f"signal:{job_id}"


def to_priority(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or abs(value) > MAX_PRIORITY:
        raise ConfigError(
            f"priority is {value!r:.80}. Use a whole number from -{MAX_PRIORITY} to "
            f"{MAX_PRIORITY}; higher goes first."
        )
    return int(value)
