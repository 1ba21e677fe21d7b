"""The operator's transitions. Each call here takes one bounded batch."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from jobqueue.engine import fanout
from jobqueue.engine.bodies import LARGE, set_aside
from jobqueue.engine.store import Request, Store, milliseconds
from jobqueue.model.envelope import Envelope
from jobqueue.model.records import JobRecord
from jobqueue.model.wording import were

BATCH = 200

Action = Literal[
    "allow_clear",
    "pause",
    "resume",
    "open",
    "reset",
    "restart",
    "reload",
    "remove",
    "run",
    "limit",
    "log",
]
_SAID_ONCE = ("restart", "reload", "log")
"""Workers and the live log listen to every store, so one is enough to hear these."""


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
    repeats: bool = False,
) -> tuple[int, dict[str, str]]:
    """Returns how many failed jobs got a new round, and what blocks each of the others.

    That is `workflow` or `unique`. Unless an operator has `named` these very jobs, it may also be
    `superseded`, or `outcome_unknown` if they do not accept `repeats`.
    """
    revived, blocked = 0, {}
    for each in store.every():
        due = None if start is None else start + revived * interval
        request = _times(before=before, start=due) | {"ids": ids, "interval": interval * 1000}
        request["named"], request["repeats"], bodies = named or edit is not None, repeats, []
        if edit:
            id, _, body, options = edit.envelope
            request["edit"] = {"id": id, "state": options.get("state", {}), "fields": edit.fields}
            bodies = [body if len(body) <= LARGE else set_aside(id, body, request)]
        reply = each.once("revive", request, bodies)
        revived += reply["revived"]
        blocked.update(reply["blocked"])
    return revived, blocked


@fanout.where_found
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
    replies = [each.once("cancel", request | {"ids": ids}) for each in store.every()]
    if moved := store.finish_moves(ids):  # They may have gone to a store that had been asked.
        replies += [each.once("cancel", request | {"ids": moved}) for each in store.every()]
    deleted = sum(reply["cancelled"] for reply in replies)
    return Cancellation(deleted, [*{id: None for reply in replies for id in reply["held"]}])


def cancel_job(store: Store, job: JobRecord, running: bool) -> Literal["deleted", "asked"] | None:
    """With `running`, a job that has started is asked to stop. None if nothing was done."""
    for each in store.stores_of(job.id):
        deleted, asked = cancel_jobs(each, [job.id], "now" if running else None)
        if deleted or asked:
            return "deleted" if deleted else "asked"
        if each.count > 1:
            store.finish_moves([job.id])
    return None


@fanout.where_found
def cancel_workflow(store: Store, id: str, unless_whole: bool = False) -> bool:
    """Stops the workflow, and removes its members even if no worker is up to do it."""
    request = {"flow": id, "unless_whole": unless_whole}
    first = reply = store.once("cancel", request)
    while not reply["is_done"]:
        reply = store.once("cancel", request)
    return bool(first["cancelled"])


def control(
    store: Store,
    action: Action,
    name: str = "",
    log: str | None = None,
    job: str = "",
    **details: object,
) -> bool:
    """Returns whether the action applied. `log` goes to the live log if it did, linked to `job`."""
    first, *others = store.every()
    request: Request = {"action": action, "name": name, **details}
    if action in _SAID_ONCE:
        others = []
    logged = dict(request)
    if log:
        logged["entry"] = {"text": log, "id": job} if job else {"text": log}
    # The home goes first, as new stores get their pauses from it.
    done = [first.once("control", logged)["done"]]
    done += [each.once("control", request)["done"] for each in others]
    if action in ("pause", "resume") and len(store.every()) > len(done):
        done.append(control(store, action, name))  # Stores have been added meanwhile.
    if action not in _SAID_ONCE:
        store.require_all()
    # A queue is in many stores, and a breaker in one.
    return all(done) if action == "remove" else any(done)


def conclude(store: Store, jobs: int, noun: str, done: str) -> None:
    """Logs what a bulk action has done, and raises if it had to leave a store out."""
    summary = were(jobs, noun, done)
    if jobs:
        control(store, "log", log=summary)
    store.require_all(summary)


def _times(**times: float | None) -> Request:
    return {name: milliseconds(at) for name, at in times.items() if at is not None}
