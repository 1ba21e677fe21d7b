"""Reading jobs and workflows."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from pydantic_core import to_json

from jobqueue.engine.queries.reading import loads, moment, scan
from jobqueue.engine.store import Store
from jobqueue.model.body import Body, CorruptBody, UnreadableBody, read_header
from jobqueue.model.encryption import Cipher
from jobqueue.model.errors import NotFound, Undecryptable
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.masking import Secrets
from jobqueue.model.records import JobEvent, JobRecord, PastError, State, WorkflowRecord
from jobqueue.model.text import mask_urls
from jobqueue.partitions import fanout

UNKNOWN = "?"
"""The name and queue of a job whose header cannot be read."""

_PAGE = 200


def read_jobs(store: Store, ids: Sequence[str], detail: bool = False) -> Iterator[JobRecord]:
    """The jobs that exist, in the order asked for."""
    partitions = fanout.reachable(store)
    if len(partitions) == 1:
        return _read_jobs(partitions[0], ids, detail)
    positions = {id: position for position, id in enumerate(ids)}
    each = (_read_jobs(partition, ids, detail) for partition in partitions)
    return heapq.merge(*each, key=lambda job: positions[job.id])


def _read_jobs(store: Store, ids: Sequence[str], detail: bool) -> Iterator[JobRecord]:
    position = 0
    while page := ids[position : position + _PAGE]:
        rows = store.run("inspect", {"ids": page, "body": "whole" if detail else "header"})
        position += len(rows)
        for id, row in zip(page, rows, strict=False):
            if row[0] is not None or row[4] is not None:
                yield _job(store.cipher, id, detail, *row)


@fanout.where_found
def read_job(store: Store, id: str, detail: bool = False) -> JobRecord | None:
    return next(_read_jobs(store, [id], detail), None)


@fanout.where_found
def read_state(store: Store, id: str) -> tuple[State, bool] | None:
    """Where a job is, and whether it has an alarm. It costs the same however large the job is."""
    [[body, state, running, due, failure, *_]] = store.run("inspect", {"ids": [id], "body": "none"})
    if body is None and failure is None:
        return None
    is_parked = "parked" in loads(state or b"{}")
    return _state(bool(failure), bool(running), is_parked, due is not None), due is not None


@fanout.where_found
def is_stored(store: Store, id: str) -> bool | None:
    """True until the job has succeeded or been deleted."""
    return bool(store.call("HEXISTS", store.keys["jobs"], id)) or None


@fanout.where_found
def read_body(store: Store, id: str) -> bytes | None:
    body: bytes | None = store.call("HGET", store.keys["jobs"], id)
    return body


@fanout.where_found
def read_note(store: Store, id: str, name: str) -> bytes | None:
    """One of the notes that lua/core/notes.lua lists."""
    note: bytes | None = store.call("HGET", store.keys["notes"], f"{id}:{name}")
    return note


def read_checkpoint(store: Store, id: str) -> str | None:
    """As JSON for people to read, with the job's secrets masked, or else why it cannot be shown."""
    if (stored := read_note(store, id, "checkpoint")) is None:
        return None
    try:
        secrets = Secrets(Body.read(read_body(store, id) or b"", store.cipher).secrets())
        value = loads(store.cipher.open(stored))["value"]
    except (CorruptBody, UnreadableBody, Undecryptable) as error:
        return f"Not shown: {str(error).rstrip('.')}."
    return secrets.mask(to_json(_without_passwords(value)).decode())


@fanout.from_all(fanout.joined)
def running_jobs(store: Store) -> Iterator[JobRecord]:
    return read_jobs(store, [id.decode() for id, _ in scan(store, "running")])


@fanout.where_found
def read_result(store: Store, id: str) -> bytes | None:
    stored = store.call("GET", store.keys.result(id))
    return None if stored is None else store.cipher.open(stored)


@fanout.from_all(any)
def has_result(store: Store, id: str) -> bool:
    """Needs no encryption key."""
    return bool(store.call("EXISTS", store.keys.result(id)))


@fanout.where_found
def read_workflow(store: Store, id: str) -> WorkflowRecord | None:
    stored = store.call("HGET", store.keys["flows"], id)
    return _workflow(loads(stored)) if stored else None


def no_such_workflow(id: str) -> NotFound:
    return NotFound(f"There is no workflow {id}; one that has ended is kept for an hour.")


def within_workflow(store: Store, outer: str) -> Callable[[str | None], bool]:
    """A test of whether a workflow is `outer` or is nested in it. It reads each workflow once."""

    @cache
    def is_within(id: str | None) -> bool:
        if id is None or id == outer:
            return id == outer
        workflow = read_workflow(store, id)
        return workflow is not None and is_within(workflow.workflow)

    return is_within


def read_workflows(store: Store, ids: Sequence[str]) -> list[WorkflowRecord]:
    """Those that exist in one partition."""
    stored = store.call("HMGET", store.keys["flows"], *ids) if ids else []
    return [_workflow(loads(each)) for each in stored if each]


@fanout.from_all(fanout.joined)
def workflows(store: Store) -> Iterator[WorkflowRecord]:
    return (_workflow(loads(stored)) for _, stored in scan(store, "flows"))


@fanout.from_all(fanout.joined)
def bodies(store: Store) -> Iterator[tuple[str, bytes]]:
    """Every stored body. Pages are small, since a body may be large."""
    return ((id.decode(), body) for id, body in scan(store, "jobs", page_size=10))


def record_of(cipher: Cipher, id: str, body: bytes, state: bytes, errors: bytes) -> JobRecord:
    """The record of a job of which only this much is known."""
    return _job(cipher, id, True, body, state, stored_errors=errors)


def _job(
    cipher: Cipher,
    id: str,
    detail: bool,
    body: bytes | None,
    stored_state: bytes | None,
    running: bytes | None = None,
    due: bytes | None = None,
    stored_failure: bytes | None = None,
    parked_line: bytes | None = None,
    stored_errors: bytes | None = None,
    traceback: bytes | None = None,
    steps: bytes | None = None,
    progress: bytes | None = None,
) -> JobRecord:
    state = loads(stored_state or b"{}")
    failure = loads(stored_failure or b"{}")
    errors = loads(stored_errors or b"[]")
    last_error = failure.get("error") or (errors[-1] if errors else None)
    name, queue = _name_and_queue(body or b"")
    payload, unreadable = shown_payload(body or b"", cipher) if detail else ({}, None)
    return JobRecord(
        id=id,
        job=failure.get("job", name),
        queue=state.get("queue", queue),
        state=_state(bool(failure), bool(running), "parked" in state, due is not None),
        attempts=state.get("tries", 0),
        payload=payload,
        error=_error(last_error, traceback or b"", cipher) if last_error else None,
        errors=[_past_error(error, cipher) for error in errors],
        steps=[cipher.show(step) for step in loads(steps or b"[]")],
        progress=tuple(loads(progress)) if progress else None,
        due_at=None if due is None else moment(due),
        waiting_for=_waiting_for(state, loads(parked_line or b"{}")),
        worker=running.split()[0].decode() if running else None,
        workflow=state.get("flow"),
        notice_of=state.get("notice", {}).get("id"),
        reason=Reason(failure["reason"]) if failure else None,
        failed_at=moment(failure["failed_at"]) if failure else None,
        connection=failure.get("connection"),
        unreadable=unreadable,
        put_back=_put_back(state, cipher),
        cancelling=state.get("cancelling", False),
        priority=state.get("priority", 0),
        tenant=state.get("tenant"),
        ordering_key=state.get("order"),
        start_by=moment(state["start_by"]) if "start_by" in state else None,
        blocks_key=state.get("blocks_key", False),
        has_turn=bool(parked_line and loads(parked_line).get("offered")),
        since=None if running else _time(failure.get("failed_at") or state.get("moved_at")),
        dispatched_at=_time(state.get("dispatched_at")),
        errors_dropped=state.get("errors_dropped", 0),
        events=[
            JobEvent(moment(event["at"]), event["kind"], event.get("fields", []))
            for event in state.get("events", ())
        ],
    )


def _waiting_for(state: dict[str, Any], line: dict[str, Any]) -> str | None:
    """A job in a guards' line waits for whatever holds that line up."""
    if "parked" not in state:
        return None
    return str(line.get("guard") or line.get("reason") or state["parked"].partition("\n")[0])


def _put_back(state: dict[str, Any], cipher: Cipher) -> str | None:
    if "unreadable_since" not in state:
        return None
    return cipher.show(state.get("unreadable", "its class or its payload is unknown here"))


def _error(error: dict[str, str], traceback: bytes, cipher: Cipher) -> ErrorInfo:
    return ErrorInfo(error["type"], cipher.show(error["message"]), cipher.show(traceback.decode()))


def _past_error(error: dict[str, Any], cipher: Cipher) -> PastError:
    message = cipher.show(error["message"])
    at, started_at = moment(error["at"]), _time(error.get("started_at"))
    return PastError(error["attempt"], at, error["type"], message, started_at, error.get("worker"))


def _time(milliseconds: float | None) -> datetime | None:
    return moment(milliseconds) if milliseconds else None


def _state(failed: bool, running: bool, parked: bool, has_alarm: bool) -> State:
    if failed:
        return State.FAILED
    if running:
        return State.RUNNING
    if parked:
        return State.WAITING
    return State.DELAYED if has_alarm else State.READY


def _name_and_queue(body: bytes) -> tuple[str, str]:
    try:
        return read_header(body.partition(b"\n")[0])
    except (CorruptBody, UnreadableBody):
        return UNKNOWN, UNKNOWN


def shown_payload(body: bytes, cipher: Cipher) -> tuple[dict[str, Any], str | None]:
    """The payload, or else why there is none. Raw bytes are never shown: they may hold secrets."""
    try:
        return _without_passwords(Body.read(body, cipher).masked_payload()), None
    except (CorruptBody, UnreadableBody) as error:
        return {}, str(error)


def _without_passwords(value: Any) -> Any:
    if isinstance(value, dict):
        return {mask_urls(key): _without_passwords(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_passwords(item) for item in value]
    return mask_urls(value) if isinstance(value, str) else value


def _workflow(flow: dict[str, Any]) -> WorkflowRecord:
    unfinished = State.RUNNING if flow.get("open") else State.WAITING
    return WorkflowRecord(
        id=flow["id"],
        kind=flow["kind"],
        state=State.CANCELLED if flow.get("stopped") else State(flow.get("outcome", unfinished)),
        total=flow["total"],
        succeeded=flow["succeeded"],
        failed=flow["failed"],
        cancelled=flow["cancelled"],
        created_at=moment(flow["created_at"]),
        workflow=flow.get("flow"),
        callbacks=dict(flow["callbacks"]),
        name=flow.get("name", ""),
    )
