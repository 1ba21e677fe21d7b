"""Limits that operators set, in place of those in the code.

They are in the hash `limits` of every store, under a guard's id or a template. A script that loads
the guard looks there, for the id first.
"""

import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

from jobqueue.engine.queries.reading import loads, scan
from jobqueue.engine.store import Request, Store, milliseconds
from jobqueue.engine.transitions import operating
from jobqueue.model.checks import check_number
from jobqueue.model.durations import Rate, to_rate
from jobqueue.model.errors import ConfigError, NotFound
from jobqueue.model.masking import is_secret_name
from jobqueue.model.text import printable
from jobqueue.model.wording import closest
from jobqueue.payload.templates import digest

Kind = Literal["rate", "concurrency"]
Declared = Mapping[str, Request]
"""Guards' declarations, by template."""

_ID = re.compile(r"(rate):(.*)( per \S+s)|(concurrency):(.*)()")


@dataclass(frozen=True)
class Limit:
    """A rate limit or a concurrency limit, for one name or a template."""

    kind: Kind
    name: str
    value: str
    """What applies, such as "200000/m" or "4"."""
    in_code: str | None
    """None if the code no longer has the guard, or if its classes disagree."""
    is_set: bool
    """Whether an operator has set the value."""


class _Target(NamedTuple):
    """What a name stands for under one declaration."""

    id: str
    template: str


def describe(limit: Mapping[str, Any]) -> str:
    if "limit" in limit:
        return str(limit["limit"])
    return str(Rate(limit["count"], limit["period"] / 1000))


def published(store: Store) -> dict[str, Request]:
    """What workers have declared."""
    stored = ((field.decode(), value) for field, value in scan(store.every()[0], "guard_settings"))
    declared = {template: loads(value) for template, value in stored if _ID.fullmatch(template)}
    return {template: each for template, each in declared.items() if "retired" not in each}


def listed(store: Store, declared: Declared) -> Iterator[Limit]:
    """Those of the code, and then those that are set for other names."""
    home, by_stored_id = store.every()[0], dict[str, Request]()
    for template in sorted(filter(_ID.fullmatch, declared)):
        ids = _stored_ids(_Target(template, template), declared)
        by_stored_id |= dict.fromkeys(ids, declared[template])
        stored = next(filter(None, home.call("HMGET", home.keys["limits"], *ids)), None)
        yield _limit(template, loads(stored) if stored else None, declared[template])
    for field, value in scan(home, "limits"):
        if field.decode() not in by_stored_id:
            limit = loads(value)
            yield _limit(field.decode(), limit, by_stored_id.get(limit["template"], {}))


def set_limit(store: Store, declared: Declared, name: str, value: str | int | Rate) -> Limit:
    limit = _read_value(value)
    kind = "concurrency" if "limit" in limit else "rate"
    named = _targets(declared, name)
    targets = [target for target in named if _parts(target.id)[0] == kind]
    if not targets:
        wanted = 'a rate such as "200/m"' if kind == "concurrency" else "a whole number"
        raise ConfigError(
            f"{name.strip()!r} is no {kind} limit, so {value!r} does not fit. Use {wanted}."
        )
    if len(targets) > 1:
        targets = [_with_same_period(targets, limit)]
    [(id, template)] = targets
    limit["template"] = template
    log = f"The limit {_parts(id)[1]} was set to {describe(limit)}"
    operating.control(store, "limit", id, log, limit=limit)
    for former in _stored_ids(targets[0], declared)[1:]:
        operating.control(store, "limit", former)
    return _limit(id, limit, declared[template])


def reset_limit(store: Store, declared: Declared, name: str) -> bool:
    try:
        targets = _targets(declared, name)
        if _reset(store, [id for target in targets for id in _stored_ids(target, declared)]):
            return True
        unknown = None
    except NotFound as error:
        unknown = error
    # Its guard may have left the code.
    ids = (field.decode() for field, _ in scan(store.every()[0], "limits"))
    was_set = _reset(store, [id for id in ids if _parts(id)[1] == name.strip()])
    if unknown and not was_set:
        raise unknown
    return was_set


def _reset(store: Store, ids: Iterable[str]) -> bool:
    logs = {id: f"The limit {_parts(id)[1]} was reset" for id in ids}
    return sum(operating.control(store, "limit", id, log) for id, log in logs.items()) > 0


def _stored_ids(target: _Target, declared: Declared) -> list[str]:
    """Its own id, and those that it had before its period changed. See lua/periods.lua."""
    kind, name, _ = _parts(target.id)
    endings = declared[target.template].get("formerly", ())
    return [target.id, *(f"{kind}:{name}{ending}" for ending in endings)]


def _parts(id: str) -> tuple[Kind, str, str]:
    """Its kind, its name, and what tells apart the rate limits of one name."""
    groups = cast(re.Match[str], _ID.fullmatch(id)).groups()
    return cast(tuple[Kind, str, str], groups[:3] if groups[0] else groups[3:])


def _limit(id: str, set_to: Request | None, declaration: Request) -> Limit:
    kind, name, _ = _parts(id)
    settings = declaration.get("settings")
    in_code = describe(settings) if settings else None
    value = describe(set_to) if set_to else in_code or "varies by class"
    return Limit(kind, name, value, in_code, is_set=set_to is not None)


def _read_value(value: str | int | Rate) -> Request:
    if isinstance(value, str) and re.fullmatch(r"\s*[+-]?\d{1,30}\s*", value):
        value = int(value)
    if isinstance(value, str | Rate):
        rate = to_rate(value, "The limit")
        return {"count": rate.count, "period": milliseconds(rate.period)}
    check_number(value, "The limit", 1, 10**9, whole=True)
    return {"limit": value}


def _targets(declared: Declared, typed: str) -> list[_Target]:
    """Of each kind only the closest: `api:all` fits `api:{tenant}`, but means its own guard."""
    typed, names = printable(str(typed).strip()), []
    fitting: dict[Kind, dict[_Target, tuple[int, bool]]] = defaultdict(dict)
    for template in filter(_ID.fullmatch, declared):
        kind, pattern, variant = _parts(template)
        names.append(pattern)
        if pattern.casefold() == typed.casefold():
            name, spelt_out = pattern, len(typed)
        elif "spec" not in declared[template] and (filled_in := _filled_in(pattern, typed)):
            name, spelt_out = filled_in, len(re.sub(r"{.*?}", "", pattern))
        else:
            continue
        fitting[kind][_Target(f"{kind}:{name}{variant}", template)] = spelt_out, name == typed
    if not fitting:
        nearest = closest(typed, names, cutoff=0)
        hint = f"The nearest is {nearest!r}." if nearest else "No worker has declared any yet."
        raise NotFound(f"No rate limit or concurrency limit is named {typed!r}. {hint}")
    by_id = {
        target.id: target
        for of_kind in fitting.values()
        for target, closeness in of_kind.items()
        if closeness == max(of_kind.values())
    }
    return list(by_id.values())


def _filled_in(pattern: str, typed: str) -> str | None:
    """The name that the pattern gives for the typed values, with its own upper and lower case."""
    pieces = [(text, field) for text, field, _, _ in string.Formatter().parse(pattern)]
    outline = "".join(re.escape(text) + ("([^{}]+)" if field else "") for text, field in pieces)
    if not (match := re.fullmatch(outline, typed, re.IGNORECASE)):
        return None
    values = iter(match.groups())
    return "".join(
        text + (_as_named(field, next(values)) if field else "") for text, field in pieces
    )


def _as_named(field: str, typed: str) -> str:
    """A guard's name has a digest for text under a secret name; see `Template.render`."""
    is_digest_or_number = re.fullmatch(r"[0-9a-f]{16}|[0-9]+", typed)
    is_secret = any(map(is_secret_name, field.split("."))) and not is_digest_or_number
    return digest(typed)[:16] if is_secret else typed


def _with_same_period(targets: list[_Target], limit: Request) -> _Target:
    periods = {_parts(target.id)[2]: target for target in targets}
    if target := periods.get(f" per {limit.get('period', 0) / 1000:g}s"):
        return target
    raise ConfigError(
        f"{_parts(targets[0].id)[1]!r} has a limit{' and one'.join(periods)}, so "
        f"{describe(limit)} could replace either. Write it with the period of the one to change."
    )
