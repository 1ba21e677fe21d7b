"""The operator's transitions. Each call here takes one bounded batch."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from jobqueue.engine.bodies import LARGE, set_aside
from jobqueue.engine.store import Request, Store, milliseconds
from jobqueue.model.envelope import Envelope
from jobqueue.model.records import JobRecord
from jobqueue.model.wording import were
from jobqueue.partitions import fanout

BATCH = 200

Action = Literal["pause", "resume", "open", "reset", "restart", "reload", "remove", "run", "log"]
_SAID_ONCE = ("restart", "reload", "log")
"""Workers and the live log listen to every partition, so one is enough to hear these."""


class Edit(NamedTuple):
    """A job's new envelope, and the names of the fields that have changed."""

    envelope: Envelope
    fields: list[str]


def revive(
    store: Store,
    ids: Sequence[str],
    before: float | None = None,
    start: float | None = None,
    interval: float = 0,
    edit: Edit | None = None,
    named: bool = False,
) -> tuple[int, dict[str, str]]:
    """Returns how many failed jobs got a new round, and what blocks each of the others.

    That is `workflow`, `unique`, or `superseded` unless an operator has `named` these very jobs.
    """
    revived, blocked = 0, {}
    for partition in fanout.reachable(store):
        due = None if start is None else start + revived * interval
        request = _times(before=before, start=due) | {"ids": ids, "interval": interval * 1000}
        request["named"], bodies = named or edit is not None, []
        if edit:
            id, _, body, options = edit.envelope
            request["edit"] = {"id": id, "state": options.get("state", {}), "fields": edit.fields}
            bodies = [body if len(body) <= LARGE else set_aside(id, body, request)]
        reply = partition.once("revive", request, bodies)
        revived += reply["revived"]
        blocked.update(reply["blocked"])
    return revived, blocked


@fanout.from_all(any)
def run_now(store: Store, id: str) -> bool:
    return bool(store.once("control", {"action": "run", "name": id})["done"])


@fanout.from_all(sum)
def forget(store: Store, ids: Sequence[str], before: float | None = None) -> int:
    request = _times(before=before) | {"ids": ids, "failed": True}
    return int(store.once("cancel", request)["cancelled"])


class Cancellation(NamedTuple):
    deleted: int
    held: list[str]
    """The jobs that workers hold, and that have been marked."""


def cancel_jobs(
    store: Store,
    ids: Sequence[str],
    held: Literal["now", "afterwards"] | None = None,
    before: float | None = None,
    queue: str | None = None,
) -> Cancellation:
    """Deletes those that are ready, delayed or waiting, and were dispatched by `before`.

    With `held`, those that a worker holds are stopped `now`, or may finish and are cancelled
    `afterwards` should they come back.
    """
    options = {"held": held, "queue": queue}
    request = _times(before=before) | {name: value for name, value in options.items() if value}
    replies = [each.once("cancel", request | {"ids": ids}) for each in fanout.reachable(store)]
    deleted = sum(reply["cancelled"] for reply in replies)
    return Cancellation(deleted, [id for reply in replies for id in reply["held"]])


def cancel_job(store: Store, job: JobRecord, running: bool) -> Literal["deleted", "asked"] | None:
    """With `running`, a job that has started is asked to stop. None if nothing was done."""
    deleted, asked = cancel_jobs(store, [job.id], "now" if running else None)
    if deleted or asked:
        return "deleted" if deleted else "asked"
    fanout.require_all(store)
    return None


@fanout.from_all(any)
def cancel_workflow(store: Store, id: str) -> bool:
    """Stops the workflow, and removes its members even if no worker is up to do it."""
    first = reply = store.once("cancel", {"flow": id})
    while not reply["is_done"]:
        reply = store.once("cancel", {"flow": id})
    return bool(first["cancelled"])


def control(
    store: Store, action: Action, name: str = "", log: str | None = None, job: str = ""
) -> bool:
    """Returns whether the action applied. `log` goes to the live log if it did, linked to `job`."""
    first, *others = fanout.reachable(store)
    request: Request = {"action": action, "name": name}
    if action in _SAID_ONCE:
        others = []
    logged = dict(request)
    if log:
        logged["entry"] = {"text": log, "id": job} if job else {"text": log}
    # The home goes first, as `jobqueue partitions` copies its pauses to the others.
    done = [first.once("control", logged)["done"]]
    done += [partition.once("control", request)["done"] for partition in others]
    if action in ("pause", "resume") and len(fanout.reachable(store)) > len(done):
        done.append(control(store, action, name))  # Partitions have been added meanwhile.
    if action not in _SAID_ONCE:
        fanout.require_all(store)
    # A queue is in many partitions, and a breaker in one.
    return all(done) if action == "remove" else any(done)


def conclude(store: Store, jobs: int, noun: str, done: str) -> None:
    """Logs what a bulk action has done, and raises if it had to leave a partition out."""
    summary = were(jobs, noun, done)
    if jobs:
        control(store, "log", log=summary)
    fanout.require_all(store, summary)


def _times(**times: float | None) -> Request:
    return {name: milliseconds(at) for name, at in times.items() if at is not None}
