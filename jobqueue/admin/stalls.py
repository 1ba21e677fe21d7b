"""Finding the queues, ordering keys and schedules that are held up, and announcing each once."""

from collections.abc import Iterator
from datetime import timedelta

from jobqueue.engine.queries import fleet_queries
from jobqueue.engine.queries.reading import moment
from jobqueue.engine.store import Store, milliseconds
from jobqueue.model.overview import Stall
from jobqueue.schedules import outcomes

_TIME_TO_LOOK = 1.0


def find(store: Store, seconds: float, ready_keys: list[str] | None = None) -> list[Stall]:
    """Those that have been held up for so long, the longest first.

    A key whose first job only waits for a worker is left out, and is added to `ready_keys`.
    """
    overview = fleet_queries.overview(store)
    found = [
        Stall("queue", name, overview.now - timedelta(seconds=queue.oldest_wait))
        for name, queue in overview.queues.items()
        if queue.oldest_wait and queue.oldest_wait >= seconds
    ]
    before = milliseconds(overview.now.timestamp() - seconds)
    found += _keys_and_schedules(store, before, [] if ready_keys is None else ready_keys)
    return sorted(found, key=lambda stall: stall.since)


def _keys_and_schedules(store: Store, before: int, ready_keys: list[str]) -> Iterator[Stall]:
    skipping = {}
    for each in store.every():
        for kind, name, since in each.run("stalls", {"before": before}):
            if kind == b"skipping":
                skipping[name.decode()] = int(since)
            elif kind == b"ready key":
                ready_keys.append(name.decode())
            else:
                yield Stall(kind.decode(), name.decode(), moment(since))
    # The job that was in the way may have succeeded since, and the next tick be far off.
    for name, outcome in outcomes.read(store, list(skipping)).items():
        if outcome.succeeded_at < skipping[name]:
            yield Stall("schedule", name, moment(skipping[name]))


def take_unannounced(store: Store, seconds: float) -> list[Stall]:
    """No other caller gets the same.

    So that a stall does not flap, it ends only at half the wait, and once no look has found it for
    a while. A single look can miss a job that a worker has claimed ahead and will hand back.
    """
    ready_keys: list[str] = []
    now = store.now()
    found = find(store, seconds / 2, ready_keys)
    lasting = {f"{stall.kind}:{stall.name}": stall for stall in reversed(found)}
    before = moment((now - seconds) * 1000)
    request: dict[str, object] = {
        "stalled": [name for name, stall in lasting.items() if stall.since <= before],
        "lasting": [*lasting, *(f"key:{name}" for name in ready_keys)],
        "over_before": 0 if store.missing else milliseconds(now - seconds / 4),
        "not_after": milliseconds(now + max(seconds / 2, _TIME_TO_LOOK)),
    }
    return [lasting[name] for name in sorted(store.once("stalls", request))]
