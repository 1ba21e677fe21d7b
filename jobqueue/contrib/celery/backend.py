"""What is known of a task by its id: its state, its job, and whether it is revoked."""

import json
import re
from datetime import UTC, datetime, timedelta
from typing import Any

import jobqueue
from jobqueue import Memo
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
    Memo(f"celery job {task_id}").put("id", job_id, keep=min(wait + _NOTES_LAST, _LONGEST_KEEP))


def job_id_of(task_id: str) -> str | None:
    if noted := Memo(f"celery job {task_id}").read():
        return noted["id"]
    parts = _MADE_FROM_A_JOB.fullmatch(task_id)
    return bytes.fromhex("".join(parts.groups())).decode() if parts else None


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
        fields = _state_of(fields["same as"]).read()
    meta = restored(json.loads(fields.get("meta", "{}")))
    if "error" in meta:
        meta["result"] = rebuilt_error(*meta["error"])
    return {"status": states.PENDING, "result": None, "traceback": None, "date_done": None, **meta}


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
