"""Sending a signal. It travels as an envelope, so it can wait for a commit and go by an outbox."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic_core import ValidationError, from_json, to_json

from jobqueue import settings
from jobqueue.durable import mailbox
from jobqueue.engine import sealing
from jobqueue.engine.queries import job_queries, note_queries
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import dispatching
from jobqueue.jobs import events
from jobqueue.model.body import header_of, split_unset, with_unset
from jobqueue.model.envelope import HOME, PLACE, Envelope, signals_key
from jobqueue.model.errors import ConfigError, Unavailable, WrongState
from jobqueue.payload.codec import ValueCodec
from jobqueue.payload.untyped import TAGGED_TYPES, Untyped

_HEADER = header_of("jobqueue.signal", "default", True)

Locate = Callable[[], tuple[str, bool]]
"""Gives the id of the job, or of one that stands for it, and whether it is still pending."""


def _codec(annotation: Any) -> ValueCodec:
    return ValueCodec("The signal's", annotation)


def _type_of(value: object) -> Any:
    """The sender does not know what the job expects, so it goes by the value's own type."""
    if isinstance(value, list) and value and len(set(map(type, value))) == 1:
        return Untyped if (item := _type_of(value[0])) is Untyped else list[item]  # type: ignore[valid-type]
    kind = type(value)
    return Untyped if kind.__module__ == "builtins" or kind in TAGGED_TYPES else kind


def load(data: bytes, returns: Any) -> Any:
    """A signal's value, as the type that its job expects."""
    if returns is None:
        return _codec(Untyped).load(data)
    if b'"$type"' in data:
        untagged = to_json({"value": _codec(Untyped).load(data)}, bytes_mode="base64")
        data = with_unset(untagged, hints) if (hints := split_unset(data)[1]) else untagged
    return _codec(returns).load(data)


def parse_value(text: str) -> Any:
    """As an operator has typed it."""
    try:
        return from_json(text.strip() or "null")
    except ValueError as error:
        raise ConfigError(
            f'The value is not JSON ({error}). Write it as in true, 7, "text" or {{"name": 7}}.'
        ) from None


class OutgoingSignal:
    """It has the methods of `Outgoing` that transactions call."""

    ref = None

    def __init__(self, store: Store, to: str, name: str, value: object, locate: Locate) -> None:
        self.store, self._to, self._locate = store, to, locate
        name = mailbox.to_name(name)
        data, secrets = _codec(_type_of(value)).dump_with_secrets(
            value, settings.current().max_payload
        )
        context = to_json({"name": name, "secrets": secrets})
        self._body = sealing.sealed_body(store, b"\n".join((_HEADER, context, data)))
        self._signal: dict[str, Any] = {"key": mailbox.key_of(name), "queue": "default"}
        self._place = HOME
        self.envelopes: list[Envelope] = []

    def submit(self) -> None:
        if any(defer(self) for defer in events.deferrers):
            return
        if self._named_partition() is not None or events.outbox_senders:
            self._require_job()
        events.send_earlier(self.store, [self._envelope()])
        self._signal["may_bounce"] = True
        self.stored([envelope := self._envelope()], dispatching.dispatch(self.store, [envelope]))

    def encode_all(self) -> None:
        """After the commit it is too late to refuse, so this looks now, if Redis is up."""
        self._signal["may_be_for_duplicate"] = True
        with suppress(Unavailable):
            self._place = self._named_partition() or HOME
            self._to, is_pending = self._locate()
            if not is_pending:  # Otherwise the outbox sends it after the job.
                self._require_job()
                del self._signal["may_be_for_duplicate"]
        self.envelopes = [self._envelope()]

    def hold(self) -> None:
        """This and the next two only update a ref, and a signal has none."""

    def drop(self) -> None:
        pass

    def leave_to_workers(self, _pending: Callable[[str], object]) -> None:
        pass

    def stored(self, envelopes: list[Envelope], duplicates: dict[str, str]) -> None:
        if refusal := duplicates.get(f"refusal of {envelopes[0].id}"):
            raise refused(self._to, refusal)

    def _envelope(self) -> Envelope:
        options = {"signal": {**self._signal, "to": self._to}, PLACE: self._place}
        return Envelope(self.store.new_id(options), "", self._body, options)

    def _named_partition(self) -> int | None:
        """None if there is only one. A process learns of others by looking past the first store."""
        stores = self.store.stores_of(self._to)
        return next((each.number for each in stores if each.count > 1), None)

    def _require_job(self) -> None:
        if self._find_job():
            return
        events.send_awaited(self.store, signals_key(self._to))
        self._to, is_pending = self._locate()
        if not self._find_job():
            raise refused(self._to, "pending" if is_pending else "absent")

    def _find_job(self) -> bool:
        for each in self.store.stores_of(self._to):
            if job := job_queries.read_job(each, self._to):
                self._place, self._signal["queue"] = each.number, job.queue
                if int(note_queries.read_note(each, job.id, "untaken") or 0) >= mailbox.CAPACITY:
                    raise refused(self._to, "full")
                return True
        return False


def refused(id: str, why: str) -> WrongState:
    if why == "full":
        return WrongState(
            f"The signal was not sent: the job {id} has {mailbox.CAPACITY:,} that it has not "
            "taken, which is all that its mailbox holds. Send it again once the job has taken some."
        )
    if why == "pending":
        return WrongState(
            f"The signal was not sent: the job {id} waits for a commit, or in the outbox. "
            "Send it in the job's own transaction, or once its status is no longer pending."
        )
    return WrongState(
        f"The signal was not sent: the job {id} has ended, or is not in Redis. "
        "Only a job that is still stored takes signals."
    )


def misfit(error: ValidationError) -> str:
    """Why a stored value does not fit its type. It quotes no part of it, as any may be a secret."""
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['type'].replace('_', ' ')}"
