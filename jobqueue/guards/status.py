"""Reading the guards' states, and putting them into words."""

from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from typing import Any

from jobqueue.engine import fanout
from jobqueue.engine.queries.reading import loads, scan
from jobqueue.engine.store import Store
from jobqueue.guards import limits
from jobqueue.model.durations import format_duration
from jobqueue.model.overview import GuardStatus

GUARDS_SHOWN, _FIXED_GUARDS_SHOWN = 200, 1000


def _most_troubled_first(guards: Iterable[GuardStatus]) -> list[GuardStatus]:
    return sorted(guards, key=lambda guard: (guard.state != "open", -guard.waiting, guard.name))


def _merge_guards(lists: list[list[GuardStatus]]) -> list[GuardStatus]:
    """An operator's switch leaves a copy of a breaker in stores where it has no jobs."""
    merged: list[GuardStatus] = []
    breakers: set[str] = set()
    for guard in _most_troubled_first(fanout.joined(lists)):
        if guard.kind == "breaker":
            if guard.name in breakers:
                continue
            breakers.add(guard.name)
        merged.append(guard)
    return merged[: 2 * GUARDS_SHOWN + _FIXED_GUARDS_SHOWN]


@fanout.from_all(_merge_guards)
def guards(store: Store, now: datetime) -> list[GuardStatus]:
    """The guards in most trouble, those with fixed names, and a sample of the rest."""
    keys = store.keys
    names = store.call("ZREVRANGE", keys["troubled_guards"], 0, GUARDS_SHOWN - 1)
    names += store.call("SRANDMEMBER", keys["fixed_guards"], _FIXED_GUARDS_SHOWN)
    stored = dict(islice(scan(store, "guards"), GUARDS_SHOWN))
    if names:
        stored.update(zip(names, store.call("HMGET", keys["guards"], *names), strict=True))
    found = []
    # One that has gone idle between the two reads has no record any more.
    for guard in map(loads, filter(None, stored.values())):
        kind, spec = guard["id"].partition(":")[0], guard["spec"]
        waiting = guard["parked"]
        if kind == "breaker":
            state = guard.get("state", "closed")
        else:
            state = "limiting" if waiting else "free"
        detail = _describe(kind, state, guard, now)
        template = spec.get("template", kind) if spec["keyed"] else None
        is_held = bool(guard.get("forced"))
        found.append(GuardStatus(kind, spec["name"], state, detail, waiting, template, is_held))
    return _most_troubled_first(found)


def _describe_limit(guard: dict[str, Any], now: datetime) -> str:
    text = limits.describe(guard.get("override") or guard["spec"])
    if "limit" in guard["spec"]:
        text = f"{guard.get('running', 0)} of {text} running"
    if "override" in guard:
        text += f" ({limits.describe(guard['spec'])} in code)"
    if (wait := guard.get("throttled_until", 0) / 1000 - now.timestamp()) > 0:
        text += f", throttled for {format_duration(wait)}"
    return text


def _describe(kind: str, state: str, guard: dict[str, Any], now: datetime) -> str:
    spec = guard["spec"]
    if kind == "budget":
        return f"{spec['ratio']:.0%} of first tries + {limits.describe(spec)}"
    if kind != "breaker":
        return _describe_limit(guard, now)
    if state == "recovering":
        return f"ramping up, {guard['rate']:.0f} calls/s"
    if state == "closed":
        outcomes = guard.get("outcomes", "")
        return f"{outcomes.count('x')} of the last {len(outcomes)} calls failed"
    if guard.get("forced"):
        return "opened by an operator"
    if "probing" in guard or "probed_at" in guard:
        return "probing"
    wait = guard["probe_at"] / 1000 - now.timestamp()
    if wait > 0:
        return f"next probe in {format_duration(wait)}"
    return "a probe is due" if spec.get("probe") else "the next job with a spare try is the probe"
