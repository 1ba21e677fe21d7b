"""The marks by which every process knows which of a Failover's targets are down."""

from collections.abc import Sequence

from pydantic_core import to_json

from jobqueue.engine import scripts
from jobqueue.engine.connection.link import Rejected
from jobqueue.engine.store import Store, milliseconds
from jobqueue.model.names import new_id

# The caller has a call of its own to make, and can make it without the marks.
_PATIENCE = 0.25


def exchange(
    store: Store, targets: Sequence[str], max_fails: int, down_for: float, **news: int
) -> list[tuple[int, float]]:
    """Each target's recent failures, and the seconds until they are forgotten.

    `news` is nothing, or the index of a target that has `failed` or `recovered`.
    """
    request = {"token": new_id(), "max_fails": max_fails, "down_for": milliseconds(down_for)}
    # Lua counts from 1.
    request |= {what: index + 1 for what, index in news.items()}
    arguments = [to_json(request | {"targets": targets, "format": store.format})]
    script = scripts.load("target_marks")
    try:
        marks = store.link.run(script, [store.keys.prefix], arguments, patience=_PATIENCE)
    except Rejected:
        store.connect()  # The namespace has gained stores, which the next call will know.
        raise
    return [(failures, left / 1000) for failures, left in marks]
