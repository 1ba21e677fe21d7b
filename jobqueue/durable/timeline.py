"""A job's steps, waits and children in order, and then its unread signals, for people to read."""

from collections.abc import Iterator
from datetime import datetime

from pydantic_core import to_json

from jobqueue.durable import mailbox
from jobqueue.durable.mailbox import Mailbox, Wait
from jobqueue.engine.queries import job_queries
from jobqueue.engine.queries.reading import moment
from jobqueue.engine.store import Store
from jobqueue.model.body import Body, CorruptBody, UnreadableBody
from jobqueue.model.masking import Secrets
from jobqueue.model.records import Stage

_LONGEST_VALUE = 200


def read(store: Store, id: str) -> list[Stage]:
    box = mailbox.read(store, id)
    if not box.notes:
        return []
    secrets = Secrets(_secrets_in(job_queries.read_body(store, id) or b""))
    taken = {wait.took for wait in box.waits}
    stages = list(_steps(box))
    for earlier_waits, wait in enumerate(box.waits):
        stages.insert(wait.steps + earlier_waits, _stage_of(wait, box, secrets))
    for signal in box.signals:
        if not signal.outcome and signal.number not in taken:
            name, value = _shown(box.body(signal.number), secrets)
            stages.append(Stage("signal", name, "in the mailbox", moment(signal.at), value=value))
    return stages


def _steps(box: Mailbox) -> Iterator[Stage]:
    steps = (item for item in box.notes.items() if item[0].startswith(b"at:"))
    for field, stored in sorted(steps, key=lambda item: int(item[1].split()[0])):
        yield Stage("step", box.show(field[3:].decode()), "done", moment(stored.split()[1]))


def _stage_of(wait: Wait, box: Mailbox, secrets: Secrets) -> Stage:
    state, value, child = "waiting", None, wait.child or None
    if wait.took:
        state, (_, value) = "received", _shown(box.body(wait.took), secrets)
    elif wait.kind == "signal":
        state = "timed out" if wait.ended else state
    elif signals := box.by_key[wait.key]:
        outcome = signals[-1].outcome or {}
        state, child = outcome["state"], outcome.get("child")
    elif wait.ended:
        state = "done"
    return Stage(wait.kind, wait.name, state, moment(wait.began), _time(wait.due), child, value)


def _shown(body: bytes, secrets: Secrets) -> tuple[str, str]:
    """A signal's name, and its value as JSON with any secrets masked."""
    payload, unreadable = job_queries.shown_payload(body)
    if unreadable:
        return "?", f"Not shown: {unreadable}."
    text = secrets.mask(to_json(payload["value"]).decode())
    return Body.read(body).context["name"], text[:_LONGEST_VALUE] + "…" * (
        len(text) > _LONGEST_VALUE
    )


def _secrets_in(body: bytes) -> list[str | bytes]:
    try:
        return list(Body.read(body).secrets())
    except (CorruptBody, UnreadableBody):
        return []


def _time(milliseconds: int) -> datetime | None:
    return moment(milliseconds) if milliseconds else None
