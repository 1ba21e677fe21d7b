"""Reading jobs."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic_core import to_json

from jobqueue.engine import fanout
from jobqueue.engine.bodies import fetch, whole
from jobqueue.engine.cipher import Cipher, cipher_of
from jobqueue.engine.queries.note_queries import progress_in, read_note, steps_in_order
from jobqueue.engine.queries.reading import as_dict, loads, moment, moment_if_set, scan
from jobqueue.engine.store import Store
from jobqueue.model.body import Body, CorruptBody, UnreadableBody, read_header
from jobqueue.model.errors import Undecryptable
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.masking import Secrets, masked_by_name
from jobqueue.model.records import JobEvent, JobRecord, PastError, Pause, State
from jobqueue.model.text import mask_urls

UNKNOWN = "?"
"""The name and queue of a job whose header cannot be read."""

_PAGE = 200


def read_jobs(store: Store, ids: Sequence[str], detail: bool = False) -> Iterator[JobRecord]:
    """The jobs that exist, in the order asked for."""
    stores = store.every()
    if len(stores) == 1:
        return _read_jobs(stores[0], ids, detail)
    positions = {id: position for position, id in enumerate(ids)}
    found = (_read_jobs(each, ids, detail) for each in stores)
    return heapq.merge(*found, key=lambda job: positions[job.id])


def _read_jobs(
    store: Store, ids: Sequence[str], detail: bool, with_position: bool = False
) -> Iterator[JobRecord]:
    request = {"depth": "whole" if detail else "summary", "position": with_position}
    start = 0
    while page := ids[start : start + _PAGE]:
        rows = store.run("inspect", request | {"ids": page})
        start += len(rows)
        for id, row in zip(page, rows, strict=False):
            if row:
                record, body, *rest = row
                body = whole(store, id, body) if detail else body
                yield _job(store, id, detail, _Stored(record, body, *rest))


@fanout.where_found
def read_job(
    store: Store, id: str, detail: bool = False, with_position: bool = False
) -> JobRecord | None:
    """`with_position` also finds its place in line, or the job that holds it up."""
    return next(_read_jobs(store, [id], detail, with_position), None)


@fanout.where_found
def read_state(store: Store, id: str) -> tuple[State, bool] | None:
    """Where a job is, and whether it has a timer. It costs the same however large the job is."""
    [row] = store.run("inspect", {"ids": [id], "depth": "state"})
    if not row:
        return None
    record = loads(row[0])
    return State(record["state"]), "timer" in record


@fanout.where_found
def is_stored(store: Store, id: str) -> bool:
    """True until the job has succeeded or been deleted."""
    return bool(store.call("HEXISTS", store.keys["jobs"], id))


@fanout.where_found
def read_body(store: Store, id: str) -> bytes | None:
    body: bytes | None = store.call("HGET", store.keys["jobs"], id)
    return body and whole(store, id, body)


def read_checkpoint(store: Store, id: str) -> str | None:
    """As JSON for people to read, with the job's secrets masked, or else why it cannot be shown."""
    if (stored := read_note(store, id, "checkpoint")) is None:
        return None
    try:
        secrets = Secrets(Body.read(read_body(store, id) or b"").secrets())
        value = loads(cipher_of(store).open(stored))["value"]
    except (CorruptBody, UnreadableBody, Undecryptable) as error:
        return f"Not shown: {str(error).rstrip('.')}."
    return secrets.mask(to_json(_without_passwords(masked_by_name(value))).decode())


@fanout.from_all(fanout.joined)
def running_jobs(store: Store) -> Iterator[JobRecord]:
    return read_jobs(store, [id.decode() for id, _ in scan(store, "running")])


@fanout.where_found
def read_result(store: Store, id: str) -> bytes | None:
    stored = store.call("GET", store.keys.result(id))
    return None if stored is None else cipher_of(store).open(stored)


def shown_result(store: Store, id: str) -> str | None:
    """As JSON for people to read, with its secrets masked, or else why it cannot be shown."""
    try:
        if (stored := read_result(store, id)) is None:
            return None
    except Undecryptable as error:
        return f"Not shown: it is {error.why}."
    header, _, data = stored.partition(b"\n")
    name, _, secrets = header.partition(b"\t")
    if name and not secrets:
        return "Not shown: an earlier release has stored it, and did not mark its secrets."
    body = b'[1,"result","result"]\n{"secrets":%s}\n%s' % (secrets or b"[]", data)
    return to_json(shown_payload(body)[0].get("value"), indent=2).decode()


@fanout.where_found
def has_result(store: Store, id: str) -> bool:
    """Needs no encryption key."""
    return bool(store.call("EXISTS", store.keys.result(id)))


@fanout.from_all(fanout.joined)
def bodies(store: Store) -> Iterator[tuple[str, bytes]]:
    """Every stored body, not decrypted."""
    for id, body in scan(store, "jobs"):
        fetch(store, [id], found := [body])
        yield id.decode(), found[0]


@fanout.from_all(fanout.joined)
def ids_with_journals(store: Store) -> Iterator[str]:
    """Of the jobs that have stored steps or waits, or have been sent signals."""
    return (id.decode() for id, record in scan(store, "records") if b'"has_journal"' in record)


def record_of(store: Store, id: str, body: bytes, past: dict[str, Any]) -> JobRecord:
    """The record of a job that has ended, from what history has kept of it."""
    kept = (name for name in ("errors", "errors_dropped", "pauses", "progress") if name in past)
    notes = [str(part).encode() for name in kept for part in (name, past[name])]
    notes += [part.encode() for item in past.get("timeline", {}).items() for part in item]
    record = to_json(past | {"state": State.UNKNOWN})
    return _job(store, id, True, _Stored(record, body, notes=notes))


class _Stored(NamedTuple):
    """A row of lua/scripts/inspect.lua."""

    record: bytes
    body: bytes
    running: bytes | None = None
    failure: bytes | None = None
    line: bytes | None = None
    notes: Sequence[bytes] = ()
    position: bytes | None = None


def _job(store: Store, id: str, detail: bool, stored: _Stored) -> JobRecord:
    cipher = cipher_of(store)
    record, failure, line, position = (
        loads(part or b"{}")
        for part in (stored.record, stored.failure, stored.line, stored.position)
    )
    notes = as_dict(stored.notes)
    errors = loads(notes.get(b"errors", b"[]"))
    last_error = failure.get("error") or (errors[-1] if errors else None)
    name, queue = name_and_queue(stored.body)
    payload, unreadable = shown_payload(stored.body) if detail else ({}, None)
    lock_kind, _, lock_key = record.get("lock", "").partition(":")
    is_ordered = lock_kind == "order"
    keeps_key = is_ordered and bool(failure) and "skip_failed" not in record
    progress = progress_in(store, notes[b"progress"]) if b"progress" in notes else None
    return JobRecord(
        id=id,
        job=failure.get("job", name),
        queue=record.get("queue", queue),
        state=State(record["state"]),
        attempts=record.get("tries", 0),
        payload=payload,
        error=_error(last_error, notes.get(b"traceback", b""), cipher) if last_error else None,
        errors=[_past_error(error, cipher) for error in errors],
        errors_dropped=int(notes.get(b"errors_dropped", 0)),
        steps=[name for name, _ in steps_in_order(store, notes)],
        progress=progress[:2] if progress else None,
        progress_text=progress.text if progress else None,
        pauses=sorted(_pauses(notes, cipher), key=lambda pause: pause.at),
        skipped=cipher.show(record["skipped"]) if "skipped" in record else None,
        due_at=moment_if_set(record.get("timer")),
        # A job in a line waits for whatever holds that line up.
        waiting_for=line.get("guard") or line.get("reason") or _gate(record, cipher),
        has_turn=line.get("offered", False),
        worker=stored.running.split()[0].decode() if stored.running else None,
        workflow=record.get("flow"),
        position=record.get("position", 0),
        parent=record.get("parent"),
        notice_of=record.get("notice", {}).get("id"),
        reason=Reason(failure["reason"]) if failure else None,
        failed_at=moment_if_set(failure.get("failed_at")),
        connection=failure.get("connection"),
        unreadable=unreadable,
        put_back=cipher.show(record["unreadable"]["why"]) if "unreadable" in record else None,
        cancelling=record.get("cancelling") == "now",
        priority=record.get("priority", 0),
        tenant=record.get("tenant"),
        ordering_key=lock_key if is_ordered else None,
        start_by=moment_if_set(record.get("start_by")),
        blocks_key=keeps_key or "is_blocking" in record,
        since=moment_if_set(record.get("since")),
        dispatched_at=moment_if_set(record.get("dispatched_at")),
        events=[
            JobEvent(moment(event["at"]), event["kind"], event.get("fields", []))
            for event in record.get("events", ())
        ],
        place=position["ahead"] + 1 if "ahead" in position else None,
        keeps_last_try=position.get("keeps_last_try", False),
        last_try_at=moment_if_set(position.get("last_try_at")),
        held_up_by=position.get("held_up_by"),
        is_blocked=position.get("is_blocked", False),
    )


def _gate(record: dict[str, Any], cipher: Cipher) -> str | None:
    """The name of a job's own wait may be sealed."""
    kind, colon, name = record.get("gate", "").partition(":")
    return kind + colon + cipher.show(name) or None


def _error(error: dict[str, str], traceback: bytes, cipher: Cipher) -> ErrorInfo:
    return ErrorInfo(error["type"], cipher.show(error["message"]), cipher.show(traceback.decode()))


def _past_error(error: dict[str, Any], cipher: Cipher) -> PastError:
    message = cipher.show(error["message"])
    at, started_at = moment(error["at"]), moment_if_set(error.get("started_at"))
    return PastError(error["attempt"], at, error["type"], message, started_at, error.get("worker"))


def _pauses(notes: dict[bytes, bytes], cipher: Cipher) -> Iterator[Pause]:
    for pause in loads(notes.get(b"pauses", b"[]")):
        at, started_at = moment(pause["at"]), moment_if_set(pause.get("started_at"))
        yield Pause(pause["kind"], at, started_at, pause.get("worker"), pause.get("detail", ""))
    for field in (each for each in notes if each.startswith(b"stop:") and each[5:].isdigit()):
        started_at, at = map(moment, notes[field].split())
        kind, _, name = notes[field + b":at"].decode().partition(":")
        worker = notes[field + b":on"].decode()
        yield Pause("waited", at, started_at, worker, f"{kind} {cipher.show(name)}")


def name_and_queue(body: bytes) -> tuple[str, str]:
    try:
        return read_header(body.partition(b"\n")[0])
    except (CorruptBody, UnreadableBody):
        return UNKNOWN, UNKNOWN


def shown_payload(body: bytes) -> tuple[dict[str, Any], str | None]:
    """The payload, or else why there is none. Raw bytes are never shown: they may hold secrets."""
    try:
        return _without_passwords(Body.read(body).masked_payload()), None
    except (CorruptBody, UnreadableBody) as error:
        return {}, str(error)


def _without_passwords(value: Any) -> Any:
    if isinstance(value, dict):
        return {mask_urls(key): _without_passwords(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_passwords(item) for item in value]
    return mask_urls(value) if isinstance(value, str) else value
