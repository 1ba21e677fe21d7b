"""The forms for a failed job's payload and for a schedule, and the changes that they bring back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from jobqueue.client import Client
from jobqueue.dispatch.by_name import job_named
from jobqueue.model.durations import format_duration, to_seconds
from jobqueue.model.errors import ConfigError
from jobqueue.model.text import printable

_PREFIX = "field:"
_MASK = "***"
_NULLS = {"null": None, '"null"': "null"}


class Field(NamedTuple):
    name: str
    label: str
    value: str = ""
    example: str = ""


def job_fields(payload: Mapping[str, Any]) -> list[Field]:
    fields = [Field(_PREFIX + name, name, _text_of(value)) for name, value in payload.items()]
    return [*fields, Field("new-name", "Another field"), Field("new-value", "Its value")]


def schedule_fields(client: Client, name: str) -> list[Field]:
    """Without a name, for a new one. A payload that cannot be read here is left out, and stays."""
    fields = [
        Field("name", "Name", example="digest:customer-42"),
        Field("cron", "Cron", example="30 2 * * mon-fri"),
        Field("tz", "Time zone of the cron", example="UTC"),
        Field("every", "Or an interval", example="15m"),
        Field("job", "Job class", example="SendDigest"),
        Field("payload", "Payload, as JSON", example='{"customer_id": 42}'),
        Field("queue", "Queue"),
    ]
    if not name:
        return fields
    schedule, (payload, unreadable) = client.schedule(name), client.schedule_payload(name)
    every = _exactly(schedule.every) if schedule.every else ""
    now = {"cron": schedule.cron, "tz": schedule.tz, "every": every, "queue": schedule.queue}
    if not unreadable:
        now |= {"job": schedule.job, "payload": _text_of(payload)}
    return [field._replace(value=now[field.name] or "") for field in fields if field.name in now]


def save_schedule(client: Client, target: str, form: Mapping[str, str]) -> str:
    """Returns its name."""
    shown = {field.name: field.value for field in schedule_fields(client, target)}
    typed = {key: form.get(key, text).strip() for key, text in shown.items()}
    changed = {key for key in shown if typed[key] != shown[key]}
    name, job = target or typed["name"], None
    if not target and any(each.name == name for each in client.schedules(text=name)):
        raise ConfigError(f"name is {name!r}, which a schedule has already. Edit that one.")
    if changed & {"job", "payload"} or not target:
        _refuse_mask("payload", typed["payload"], shown["payload"])
        job = job_named(client.store, typed["job"], (typed["payload"] or "{}").encode())
    cron, tz, every, queue = (typed[key] or None for key in ("cron", "tz", "every", "queue"))
    if every and not cron and "tz" not in changed:
        tz = None  # The form keeps the zone of the cron that the interval replaces.
    queue = queue if "queue" in changed else None
    client.set_schedule(name, job, cron=cron, tz=tz, every=every, queue=queue)
    return name


def _exactly(seconds: float) -> str:
    """Saving a form as it came must not round the interval."""
    text = format_duration(seconds)
    return text if to_seconds(text, "every") == seconds else f"{seconds}s"


def _text_of(value: object) -> str:
    """Plain text as it is, and anything else as JSON."""
    if isinstance(value, str) and value not in _NULLS and printable(value, multiline=True) == value:
        return value
    text = to_json(value).decode()
    return text if text.isprintable() else to_json(value, ensure_ascii=True).decode()


def _refuse_mask(name: str, typed: str, shown: str) -> None:
    if _MASK in shown and _MASK in typed:
        raise ConfigError(f"{name} still holds {_MASK}, which hides a secret. Type it in full.")


def changes_in(form: Mapping[str, str], payload: Mapping[str, Any]) -> dict[str, Any]:
    """Only what was changed, so that a masked value is never written back."""
    changes = {}
    for name, value in payload.items():
        shown = _text_of(value)
        if (typed := form.get(_PREFIX + name, shown)) != shown:
            _refuse_mask(name, typed, shown)
            is_quoted = isinstance(value, str) and shown != value and typed.startswith('"')
            try:
                changes[name] = from_json(typed) if is_quoted else _NULLS.get(typed.strip(), typed)
            except ValueError as error:
                raise ConfigError(f"{name} begins with a quote, and is no JSON: {error}.") from None
    if name := form.get("new-name", "").strip():
        changes[name] = form.get("new-value", "")
    return changes
