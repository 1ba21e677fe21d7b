"""The work that is due now or soon. Only workers act on timers, so this reads the timers."""

from collections.abc import Collection, Sequence

from jobqueue.engine import fanout
from jobqueue.engine.queries import fleet_queries
from jobqueue.engine.queries.reading import loads, scan, scan_sorted
from jobqueue.engine.store import Store, milliseconds

_TIMERS_READ = 2000
_TIMERS_AHEAD = 1000
"""How many `due_within` reads."""


@fanout.from_all(fanout.added)
def due_work(store: Store) -> dict[tuple[str, str], int]:
    """By kind and queue; see `Client.due_work`."""
    keys, now = store.keys, milliseconds(store.now())

    def due_in(name: str) -> int:
        return int(store.call("ZCOUNT", keys[name], "-inf", now))

    # Read before the queues, a job that a worker moves on meanwhile is counted at least once.
    timers = store.call("ZRANGEBYSCORE", keys["timers"], "-inf", now, "LIMIT", 0, _TIMERS_READ)
    names = {timer.decode() for timer in timers}
    delayed = {name: due_in(name) for name in names if name.startswith("delayed:")}
    offering = _queues_with_offers(store, names)
    owners = store.call("SMEMBERS", keys["schedule_owners"])
    guards = _count_due_guards(store, names - delayed.keys(), now)
    due = {
        ("guard", ""): guards + _count_lost_overruns(store, now),
        ("workflow", ""): sum(name.startswith("flow:") for name in names),
        ("schedule", ""): sum(due_in(f"ticks:{owner.decode()}") for owner in owners),
    }
    for name, queue in fleet_queries.overview(store).queues.items():
        counts = {
            "ready": queue.ready,
            "delayed": delayed.get(f"delayed:{name}", 0),
            "guard": int(name in offering),
        }
        due |= {(kind, name): 0 if queue.paused else count for kind, count in counts.items()}
    return due


def _queues_with_offers(store: Store, due_timers: Collection[str]) -> set[str]:
    """Those with a line that a worker could take from, such as one that has done gathering."""
    indexes = (store.keys["offering"], store.keys["offering_alone"])
    offering = {queue.decode() for key in indexes for queue in store.call("ZRANGE", key, 0, -1)}
    lines = (name.removeprefix("parked:") for name in due_timers if name.startswith("parked:"))
    return offering | {line.partition("\t")[0] for line in lines}


def _count_due_guards(store: Store, due_timers: Collection[str], now: int) -> int:
    """Those whose timer or probe is due. A timer of one that is in no trouble only tidies up."""
    names, troubled = set(due_timers), store.keys["troubled_guards"]
    for template, stored in scan(store, "guard_settings"):
        if template.startswith(b"breaker:") and loads(stored).get("has_probe"):
            probes = store.keys[f"probes:{template.decode()}"]
            due = store.call("ZRANGEBYSCORE", probes, "-inf", now, "LIMIT", 0, _TIMERS_READ)
            names.update(map(bytes.decode, due))
    trouble = store.call("ZMSCORE", troubled, *names) if names else []
    # The review brings a changed limit to the jobs that wait.
    needs_review = "review" in names and bool(store.call("EXISTS", troubled))
    return sum(score is not None for score in trouble) or int(needs_review)


def _count_lost_overruns(store: Store, now: int) -> int:
    """Those that jobs wait for, and whose holder has died. Only another worker can end them."""
    keys, count = store.keys, 0
    for _, stored in scan(store, "overruns"):
        run = loads(stored)
        if float(store.call("ZSCORE", keys["leases"], run["holder"]) or 0) > now:
            continue
        gates = filter(None, (f"overrun:{run['id']}", run.get("lock")))
        # See `bounds` in lua/core/waits.lua.
        count += any(
            store.call("ZLEXCOUNT", keys["waiting"], f"[{gate}\n", f"({gate}\v") for gate in gates
        ) or any(store.call("ZSCORE", keys["troubled_guards"], name) for name in run["guards"])
    return count


def due_within(store: Store, seconds: float) -> tuple[set[str] | None, bool]:
    """The queues with a timer this soon, and whether a guard or a workflow lets jobs go by then.

    In place of the queues there is None if there are too many to read.
    """
    end = milliseconds(store.now() + seconds)
    due = store.call("ZRANGEBYSCORE", store.keys["timers"], "-inf", end, "LIMIT", 0, _TIMERS_AHEAD)
    names = [name.decode() for name in due]
    queues = {name.removeprefix("delayed:") for name in names if name.startswith("delayed:")}
    offers = store.call("ZRANGE", store.keys["offering"], 0, -1)
    has_other_timers = len(names) > len(queues)
    if len(names) == _TIMERS_AHEAD:
        return None, has_other_timers
    return queues | {queue.decode() for queue in offers}, has_other_timers


def has_guard_to_wait_for(store: Store, probes: Sequence[str]) -> bool:
    """Whether jobs wait at a guard that has a timer, or a probe of these templates to come.

    Jobs that wait for others to gather with count too.
    """
    if any(name.startswith("parked:") for name in scan_sorted(store, "timers")):
        return True
    timers = ["timers", *(f"probes:{template}" for template in probes)]
    return any(
        loads(store.call("HGET", store.keys["guards"], name))["parked"]
        and any(store.call("ZSCORE", store.keys[key], name) for key in timers)
        for name in scan_sorted(store, "troubled_guards")
    )
