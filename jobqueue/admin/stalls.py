"""Finding the queues, ordering keys and schedules that are held up, and announcing each once."""

from collections.abc import Iterator
from datetime import timedelta

from jobqueue.engine.queries import fleet_queries
from jobqueue.engine.queries.reading import moment
from jobqueue.engine.store import Store, milliseconds
from jobqueue.model.overview import Stall
from jobqueue.schedules import outcomes


def find(store: Store, seconds: float) -> list[Stall]:
    """Those that have been held up for so long, the longest first."""
    overview = fleet_queries.overview(store)
    found = [
        Stall("queue", name, overview.now - timedelta(seconds=queue.oldest_wait))
        for name, queue in overview.queues.items()
        if queue.oldest_wait and queue.oldest_wait >= seconds
    ]
    found += _keys_and_schedules(store, milliseconds(overview.now.timestamp() - seconds))
    return sorted(found, key=lambda stall: stall.since)


def _keys_and_schedules(store: Store, before: int) -> Iterator[Stall]:
    skipping = {}
    for each in store.every():
        for kind, name, since in each.run("stalls", {"before": before}):
            if kind == b"skipping":
                skipping[name.decode()] = int(since)
            else:
                yield Stall(kind.decode(), name.decode(), moment(since))
    # The job that was in the way may have succeeded since, and the next tick be far off.
    for name, outcome in outcomes.read(store, list(skipping)).items():
        if outcome.succeeded_at < skipping[name]:
            yield Stall("schedule", name, moment(skipping[name]))


def take_unannounced(store: Store, seconds: float) -> list[Stall]:
    """No other caller gets the same. A stall ends at half the wait, so that it does not flap."""
    lasting = {f"{stall.kind}:{stall.name}": stall for stall in reversed(find(store, seconds / 2))}
    is_complete, before = not store.missing, moment((store.now() - seconds) * 1000)
    request: dict[str, object] = {
        "stalled": [name for name, stall in lasting.items() if stall.since <= before],
        "lasting": is_complete and dict.fromkeys(lasting, True),
    }
    return [lasting[name] for name in sorted(store.once("stalls", request))]
