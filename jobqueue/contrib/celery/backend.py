"""What is known of a task by its id: its state, its job, and whether it is revoked."""

import json
import re
from datetime import UTC, datetime, timedelta
from typing import Any

import jobqueue
from jobqueue import Memo, State
from jobqueue.contrib.celery import states
from jobqueue.contrib.celery._state import get_current_app
from jobqueue.contrib.celery.exceptions import TaskRevokedError
from jobqueue.contrib.celery.serialization import describe_error, dumps, rebuilt_error, restored

_LONGEST_KEEP = timedelta(days=3650)
_NOTES_LAST = timedelta(days=1)
_MADE_FROM_A_JOB = re.compile(r"([0-9a-f]{8})-(\w{4})-8(\w{3})-8(\w{3})-(\w{10})00")

patiently = jobqueue.retrying(tries=60, backoff=1, retry_on=jobqueue.Unavailable)
"""For a worker's writes after a task has run, which a short outage must not turn into a failure."""


def task_id_of(job_id: str) -> str:
    """A UUID that spells the job's id, so that a plain task needs nothing to link the two."""
    digits = job_id.encode().hex()
    return f"{digits[:8]}-{digits[8:12]}-8{digits[12:15]}-8{digits[15:18]}-{digits[18:]}00"


def note_job(task_id: str, job_id: str, eta: datetime | None) -> None:
    """For a task whose id was chosen before it had a job."""
    wait = max(eta - datetime.now(UTC), timedelta()) if eta else timedelta()
    _notes_on(task_id).put("id", job_id, keep=min(wait + _NOTES_LAST, _LONGEST_KEEP))


def note_awaited(task_id: str, earlier_ids: list[str]) -> None:
    """For a task or a group that gets no job until those have ended."""
    _notes_on(task_id).put("after", dumps(earlier_ids), keep=_NOTES_LAST)


def job_id_of(task_id: str) -> str | None:
    if noted := _notes_on(task_id).read().get("id"):
        return noted
    parts = _MADE_FROM_A_JOB.fullmatch(task_id)
    return bytes.fromhex("".join(parts.groups())).decode() if parts else None


def _notes_on(task_id: str) -> Memo:
    return Memo(f"celery job {task_id}")


def store(task_id: str, state: str, result: Any, traceback: str | None = None) -> None:
    """As in Celery, nothing is kept unless the app names a result backend."""
    if get_current_app().conf.has_backend:
        is_error = isinstance(result, BaseException)
        meta = {
            "status": state,
            "error" if is_error else "result": describe_error(result) if is_error else result,
            "traceback": traceback,
            "date_done": datetime.now(UTC) if state in states.READY_STATES else None,
        }
        _keep(task_id, "meta", dumps(meta))


def note_duplicate(task_id: str, earlier_id: str) -> None:
    """For a call that was dropped for an earlier one with its unique key, whose state it shares."""
    if get_current_app().conf.has_backend:
        _keep(task_id, "same as", earlier_id)


def _keep(task_id: str, field: str, text: str) -> None:
    keep = get_current_app().conf["result_expires"] or _LONGEST_KEEP
    _state_of(task_id).put(field, text, keep=keep)


def _state_of(task_id: str) -> Memo:
    return Memo(f"celery state {task_id}")


def read(task_id: str) -> dict[str, Any]:
    if not get_current_app().conf.has_backend:
        raise NotImplementedError("No result backend is configured. Set result_backend.")
    fields = _state_of(task_id).read()
    if fields.keys() == {"same as"}:
        fields = _state_of(task_id := fields["same as"]).read()
    meta = restored(json.loads(fields.get("meta", "{}")))
    if "error" in meta:
        meta["result"] = rebuilt_error(*meta["error"])
    if meta.get("status") not in states.READY_STATES:
        meta |= _after_cancellation(task_id)
    return {"status": states.PENDING, "result": None, "traceback": None, "date_done": None, **meta}


def _after_cancellation(task_id: str) -> dict[str, Any]:
    """The state of a task whose job, or a job that it waits for, has been cancelled.

    `cancel all` and `clear` run none of the app's code, so only history can tell.
    """
    unasked = [task_id]
    while unasked:
        if not (job_id := job_id_of(asked := unasked.pop())):
            unasked += json.loads(_notes_on(asked).read().get("after", "[]"))
        elif (status := jobqueue.Client().job(job_id).status()) is State.CANCELLED:
            state = states.REVOKED if asked == task_id else states.FAILURE
            return {"status": state, "result": TaskRevokedError("revoked")}
        elif status not in (State.SUCCEEDED, State.FAILED, State.UNKNOWN):
            break  # It is still under way, and a chord waits for all its members in any case.
    return {}


def forget(task_id: str) -> None:
    _state_of(task_id).delete()


def revoke(task_id: str, terminate: bool) -> None:
    """Notes the id too, which stops a task that has no job yet, such as a chain's later link."""
    Memo(f"celery revoked {task_id}").put("is", "revoked", keep=_NOTES_LAST)
    job_id = job_id_of(task_id)
    if job_id and jobqueue.Client().job(job_id).cancel(running=terminate):
        store(task_id, states.REVOKED, TaskRevokedError("revoked"))


def is_revoked(task_id: str) -> bool:
    return bool(Memo(f"celery revoked {task_id}").read())
