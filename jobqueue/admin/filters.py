"""The filters that every search and bulk action takes, and reading their values as typed."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypedDict, cast

from jobqueue.admin.grammar import terms_in
from jobqueue.model.durations import Duration, to_seconds, unambiguous
from jobqueue.model.errors import ConfigError
from jobqueue.model.failure import Reason
from jobqueue.model.records import State

SEARCHED = (
    *(State.WAITING, State.DELAYED, State.READY, State.RUNNING),
    *(State.FAILED, State.SUCCEEDED, State.CANCELLED),
)
"""In the order in which jobs move on, so that a search meets one that does further along."""

PENDING = (State.WAITING, State.DELAYED, State.READY)
UNFINISHED = (*PENDING, State.RUNNING)


class Filters(TypedDict, total=False):
    """Text is compared in any letter case and Unicode form."""

    search: str | None
    """Terms as in the search box, such as `order_id=7 queue:mail refused`."""
    state: State | str | Sequence[State | str] | None
    ids: Sequence[str] | None
    """Only these jobs. An empty list selects none."""
    queue: str | None
    job: str | None
    """A class name, with or without its module."""
    text: str | None
    """Part of a payload value, the id, the class or an error."""
    payload: Mapping[str, Any] | None
    """Whole values by field, with dots for nested ones. A list matches if any item does."""
    error: str | None
    """Part of the last error's type or message."""
    cause: str | None
    """The id of a `Cause`."""
    reason: Reason | str | None
    """Why it has failed."""
    since: Duration | datetime | None
    """This and `older_than` go by when a job entered its present state."""
    older_than: Duration | datetime | None
    waiting_for: str | None
    workflow: str | None
    worker: str | None


def to_moment(text: str) -> datetime:
    """A time without a zone is local."""
    try:
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ConfigError(f"{text!r:.40} is not a time. Write it like 2027-01-31T09:00Z.") from None


def to_age_or_time(text: str) -> float | datetime:
    """Reads `since` or `older_than` as typed. It refuses what could be meant in two ways."""
    text = text.strip()
    # The time comes first, since 20270131 is a date.
    with suppress(ConfigError):
        return to_moment(text)
    age = re.sub(r"\s*ago$", "", text, flags=re.IGNORECASE)
    if re.fullmatch(r"[\d.]+", age) and age.strip("0."):
        raise ConfigError(
            f"{text!r:.80} has no unit. Write {age:.20}d for days, {age:.20}h for hours "
            f"or {age:.20}s for seconds, or a date such as 2027-01-31."
        )
    unambiguous(age)
    try:
        return to_seconds(age)
    except ConfigError:
        raise ConfigError(
            f"{text!r:.80} is neither a duration nor a time. "
            "Write it like 30m, 7d, 2027-01-31 or 2027-01-31T09:00Z."
        ) from None


def to_state(text: str) -> State:
    name = str(text).strip().lower().replace("canceled", "cancelled")
    if name not in SEARCHED:
        raise ConfigError(f"{text!r:.80} is not a state. Use one of {', '.join(SEARCHED)}.")
    return State(name)


def to_states(given: str | Sequence[str]) -> list[State]:
    named = set(map(to_state, given.split(",") if isinstance(given, str) else given))
    return [state for state in SEARCHED if state in named]


def to_reason(text: str) -> Reason:
    try:
        return Reason(re.sub(r"[ -]", "_", str(text).strip().lower()))
    except ValueError:
        raise ConfigError(f"{text!r:.80} is not a reason. Use {', '.join(Reason)}.") from None


def unpacked(filters: Filters) -> Filters:
    """Those that are set, with the filters that `search` names taken out of it."""
    _check(filters)
    given = {name: value for name, value in filters.items() if value not in (None, {})}
    terms = list(terms_in(str(given.pop("search", ""))))
    if filters.get("search") and not terms:
        raise ConfigError("The search is empty. Give it some text, or leave it out.")
    for term in terms:
        if term.kind == "filter" and not term.value.strip():
            raise ConfigError(f"{term.name} is empty. Give it a value, or leave it out.")
        if term.kind == "filter" and given.setdefault(term.name, term.value) != term.value:
            raise ConfigError(f"{term.name} is given twice. Give it once.")
    rest = " ".join(term.typed for term in terms if term.kind != "filter")
    return cast(Filters, given | ({"search": rest} if rest else {}))


def _check(filters: Filters) -> None:
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise ConfigError(
            f"There is no filter {min(unknown)!r}. Use {', '.join(Filters.__annotations__)}."
        )
    for name in ("search", "job", "text", "error", "cause", "waiting_for", "worker"):
        value = filters.get(name)
        if value is not None and not isinstance(value, str):
            raise ConfigError(f"The {name} filter is {value!r:.80}. Give it as text.")
        if value is not None and not value.strip():
            raise ConfigError(f"The {name} filter is empty. Give it some text, or leave it out.")
    if isinstance(ids := filters.get("ids"), str):
        raise ConfigError(f"ids is {ids!r:.80}. Pass a list of ids.")
    if not isinstance(payload := filters.get("payload") or {}, Mapping):
        raise ConfigError(f'payload is {payload!r:.80}. Pass fields, as in {{"order_id": 7}}.')
