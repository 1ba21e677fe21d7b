"""A job's steps, waits and children in order, and then its unread signals, for people to read."""

from dataclasses import replace

from pydantic_core import to_json

from jobqueue.durable import mailbox
from jobqueue.durable.mailbox import Mailbox, Wait
from jobqueue.engine.queries import job_queries
from jobqueue.engine.queries.note_queries import steps_in_order
from jobqueue.engine.queries.reading import moment, moment_if_set
from jobqueue.engine.store import Store
from jobqueue.history import history_queries
from jobqueue.model.body import Body, CorruptBody, UnreadableBody
from jobqueue.model.masking import Secrets
from jobqueue.model.records import Stage

_LONGEST_VALUE = 200
_ONCE_ENDED = {"waiting": "cancelled", "in the mailbox": "never taken"}


def read(store: Store, id: str) -> list[Stage]:
    box = mailbox.read(store, id)
    if not box.notes:
        kept = history_queries.past_of(store, id)[1].get("timeline", {})
        box = Mailbox(store, {field.encode(): text.encode() for field, text in kept.items()})
    secrets = Secrets(_secrets_in(job_queries.read_body(store, id) or b""))
    taken = {wait.took for wait in box.waits}
    stages = [Stage("step", name, "done", at) for name, at in steps_in_order(store, box.notes)]
    for earlier_waits, wait in enumerate(box.waits):
        stages.insert(wait.steps + earlier_waits, _stage_of(wait, box, secrets))
    for signal in box.signals:
        if not signal.outcome and signal.number not in taken:
            name, value = _shown(box, signal.number, secrets)
            stages.append(Stage("signal", name, "in the mailbox", moment(signal.at), value=value))
    if job_queries.is_stored(store, id):
        return stages
    return [replace(each, state=_ONCE_ENDED.get(each.state, each.state)) for each in stages]


def _stage_of(wait: Wait, box: Mailbox, secrets: Secrets) -> Stage:
    state, value, child, ended = "waiting", None, wait.child or None, wait.ended
    if wait.took:
        state, (_, value) = "received", _shown(box, wait.took, secrets)
    elif wait.kind == "signal":
        state = "timed out" if wait.ended else state
    elif signals := box.by_key[wait.key]:
        outcome = signals[-1].outcome or {}
        state, child, ended = outcome["state"], outcome.get("child"), signals[-1].at
    elif wait.ended:
        state = "done"
    began, until = moment(wait.began), moment_if_set(wait.due)
    return Stage(wait.kind, wait.name, state, began, until, child, value, moment_if_set(ended))


def _shown(box: Mailbox, number: int, secrets: Secrets) -> tuple[str, str | None]:
    """A signal's name, and its value as JSON with any secrets masked. History keeps neither."""
    if b"value:%d" % number not in box.notes:
        return "?", None
    payload, unreadable = job_queries.shown_payload(body := box.body(number))
    if unreadable:
        return "?", f"Not shown: {unreadable}."
    text = secrets.mask(to_json(payload["value"]).decode())
    if len(text) > _LONGEST_VALUE:
        text = text[:_LONGEST_VALUE] + "…"
    return Body.read(body).context["name"], text


def _secrets_in(body: bytes) -> list[str | bytes]:
    try:
        return list(Body.read(body).secrets())
    except (CorruptBody, UnreadableBody):
        return []
