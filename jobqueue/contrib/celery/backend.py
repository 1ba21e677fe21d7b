"""What is known of a task by its id: its state, its job, and whether it is revoked."""

import json
import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import jobqueue
from jobqueue import Memo, State
from jobqueue.contrib.celery import states
from jobqueue.contrib.celery._state import get_current_app, without_secrets
from jobqueue.contrib.celery.exceptions import TaskRevokedError
from jobqueue.contrib.celery.serialization import describe_error, dumps, rebuilt_error, restored

_LONGEST_KEEP = timedelta(days=3650)
_NOTES_LAST = timedelta(days=1)
_LOOK_FOR_REVOCATIONS_EVERY = 0.25
_ANY_REVOKED = Memo("celery revoked")
_ENDED = (State.SUCCEEDED, State.FAILED, State.CANCELLED)
_MADE_FROM_A_JOB = re.compile(r"([0-9a-f]{8})-(\w{4})-8(\w{3})-8(\w{3})-(\w{10})00")

patiently = jobqueue.retrying(tries=60, backoff=1, retry_on=jobqueue.Unavailable)
"""For a worker's writes after a task has run, which a short outage must not turn into a failure."""


def task_id_of(job_id: str) -> str:
    """A UUID that spells the job's id, so that a plain task needs nothing to link the two."""
    digits = job_id.encode().hex()
    return f"{digits[:8]}-{digits[8:12]}-8{digits[12:15]}-8{digits[15:18]}-{digits[18:]}00"


def note_job(task_id: str, job_id: str, eta: str | None) -> None:
    """For a task whose id was handed out before its job was known."""
    wait = max(datetime.fromisoformat(eta) - datetime.now(UTC), timedelta()) if eta else timedelta()
    _notes_on(task_id).put("id", job_id, keep=min(wait + _NOTES_LAST, _LONGEST_KEEP))


def note_awaited(task_id: str, earlier_ids: list[str]) -> None:
    """For a task or a group that gets no job until those have ended."""
    _notes_on(task_id).put("after", dumps(earlier_ids), keep=_NOTES_LAST)


def job_id_of(task_id: str) -> str | None:
    """For a duplicate, that of the earlier job."""
    job_id = _notes_on(task_id).read().get("id")
    if not job_id and (parts := _MADE_FROM_A_JOB.fullmatch(task_id)):
        job_id = bytes.fromhex("".join(parts.groups())).decode()
    return jobqueue.Client().job(job_id).final_id() if job_id else None


def _notes_on(task_id: str) -> Memo:
    return Memo(f"celery job {task_id}")


def store(task_id: str, state: str, result: Any, traceback: str | None = None) -> None:
    """As in Celery, nothing is kept unless the app names a result backend."""
    if get_current_app().conf.has_backend:
        is_error = isinstance(result, BaseException)
        meta = {
            "status": state,
            "error" if is_error else "result": describe_error(result) if is_error else result,
            "traceback": traceback and without_secrets(traceback),
            "date_done": datetime.now(UTC) if state in states.READY_STATES else None,
            "job_id": getattr(jobqueue.current(), "job_id", None),
        }
        _keep(task_id, "meta", dumps(meta))


def success_of(task_id: str, job_id: str) -> dict[str, Any] | None:
    """The success that this job has stored, if any. An earlier call may have had the same id."""
    meta = json.loads(_state_of(task_id).read().get("meta", "{}"))
    is_success = meta.get("status") == states.SUCCESS and meta["job_id"] == job_id
    return restored(meta) if is_success else None


def note_runs_as(job_id: str, task_id: str) -> None:
    """So that the job's duplicates find the id under which it keeps its state."""
    _keep(task_id_of(job_id), "runs as", task_id)


def _keep(task_id: str, field: str, text: str) -> None:
    keep = get_current_app().conf["result_expires"] or _LONGEST_KEEP
    _state_of(task_id).put(field, text, keep=keep)


def _state_of(task_id: str) -> Memo:
    return Memo(f"celery state {task_id}")


def read(task_id: str) -> dict[str, Any]:
    if not get_current_app().conf.has_backend:
        raise NotImplementedError("No result backend is configured. Set result_backend.")
    fields = _state_of(task_id).read()
    if not fields and (job_id := job_id_of(task_id)) and task_id_of(job_id) != task_id:
        fields = _state_of(task_id_of(job_id)).read()  # It may be a duplicate.
    if "runs as" in fields:
        fields = _state_of(fields["runs as"]).read()
    meta = restored(json.loads(fields.get("meta", "{}")))
    if "error" in meta:
        meta["result"] = rebuilt_error(*meta["error"])
    if meta.get("status") not in states.READY_STATES:
        meta |= _unreported_end(task_id)
    return {"status": states.PENDING, "result": None, "traceback": None, "date_done": None, **meta}


def _unreported_end(task_id: str) -> dict[str, Any]:
    """The state of a task whose job, or a job that it waits for, has ended without its code.

    That is so after `cancel all` and `clear`, and if no worker could read the job.
    """
    unasked = [task_id]
    while unasked:
        if not (job_id := job_id_of(asked := unasked.pop())):
            unasked += json.loads(_notes_on(asked).read().get("after", "[]"))
        elif (status := jobqueue.Client().job(job_id).status()) is State.CANCELLED:
            state = states.REVOKED if asked == task_id else states.FAILURE
            return {"status": state, "result": TaskRevokedError("revoked")}
        elif status is State.FAILED and (error := _why_unreadable(job_id)):
            return {"status": states.FAILURE, "result": error}
        elif status not in (*_ENDED, State.UNKNOWN):
            break  # It is still under way, and a chord waits for all its members in any case.
    return {}


def _why_unreadable(job_id: str) -> jobqueue.JobFailed | None:
    with suppress(jobqueue.NotFound):
        job: Any = jobqueue.Client().show(job_id)
        if job.reason == "unreadable":
            return jobqueue.JobFailed(job.error.type, job.error.message, reason=job.reason)
    return None


def forget(task_id: str) -> None:
    _state_of(task_id).delete()


def revoke(task_id: str, terminate: bool) -> None:
    """Notes the id too, which stops a task that has no job yet, such as a chain's later link."""
    _notes_on(task_id).put("revoked", "yes", keep=_NOTES_LAST)
    if not (job_id := job_id_of(task_id)):
        return
    job = jobqueue.Client().job(job_id)
    if job.cancel():
        if not success_of(task_id, job_id):
            store(task_id, states.REVOKED, TaskRevokedError("revoked"))
    elif job.status() not in _ENDED:
        if terminate:
            job.cancel(running=True)  # Its worker stores the state, unless a success comes first.
        # It may have been waiting for a commit, or a worker may have fetched it ahead.
        _make_workers_ask()


def _make_workers_ask() -> None:
    """Sets the flag that `is_revoked` reads, and returns once no worker can have missed it."""
    _ANY_REVOKED.put("revoked", "yes", keep=_NOTES_LAST)
    _is_any_revoked.cache_clear()
    if "seen" not in _ANY_REVOKED.read():
        time.sleep(_LOOK_FOR_REVOCATIONS_EVERY)
        _ANY_REVOKED.put("seen", "yes", keep=_NOTES_LAST)


def is_revoked(task_id: str, is_plain: bool) -> bool:
    """Revoking a plain first try usually deletes its job, so it asks only after one has not."""
    if is_plain and not _is_any_revoked(time.monotonic() // _LOOK_FOR_REVOCATIONS_EVERY):
        return False
    return "revoked" in _notes_on(task_id).read()


@lru_cache(maxsize=1)
def _is_any_revoked(period: float) -> bool:
    return bool(_ANY_REVOKED.read())
