"""The operator's transitions. Each call here takes one bounded batch."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from jobqueue.engine.queries import listing
from jobqueue.engine.queries.reading import lane_length
from jobqueue.engine.store import Request, Store, milliseconds
from jobqueue.model import clock
from jobqueue.model.envelope import Envelope
from jobqueue.model.errors import Unavailable
from jobqueue.model.records import JobRecord
from jobqueue.model.wording import were
from jobqueue.partitions import fanout

BATCH = 200
_LONGEST_MOVE, _BETWEEN_LOOKS = 4.0, 0.005
"""In seconds, for a cancellation that finds its job being forwarded."""

Action = Literal["pause", "resume", "open", "reset", "restart", "reload", "remove", "log"]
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
) -> tuple[int, dict[str, str]]:
    """Returns how many failed jobs got a new round, and what blocks each of the others."""
    revived, blocked = 0, {}
    for partition in fanout.reachable(store):
        due = None if start is None else start + revived * interval
        request = _times(before=before, start=due) | {"ids": ids, "interval": interval * 1000}
        if edit:
            request["edit"] = {**edit.envelope.options.get("state", {}), "fields": edit.fields}
        reply = partition.once("revive", request, [edit.envelope.body] if edit else ())
        revived += reply["revived"]
        blocked.update(reply["blocked"])
    return revived, blocked


@fanout.from_all(any)
def run_now(store: Store, id: str) -> bool:
    return bool(store.once("run_now", {"id": id})["done"])


@fanout.from_all(sum)
def forget(store: Store, ids: Sequence[str], before: float | None = None) -> int:
    return int(store.once("forget", _times(before=before) | {"ids": ids})["deleted"])


@fanout.from_all(sum)
def cancel_jobs(store: Store, jobs: Sequence[JobRecord]) -> int:
    targets = [{"id": job.id, "queue": job.queue} for job in jobs]
    return int(store.once("cancel", {"targets": targets})["cancelled"])


def cancel_job(store: Store, job: JobRecord, running: bool) -> Literal["deleted", "asked"] | None:
    """With `running`, a job that has started is asked to stop. None if nothing was done."""
    request = {"targets": [{"id": job.id, "queue": job.queue}], "running": running}
    deadline, has_missed = clock.monotonic() + _LONGEST_MOVE, False
    while clock.monotonic() < deadline:
        partitions = fanout.reachable(store)
        reply = fanout.added(partition.once("cancel", request) for partition in partitions)
        if reply["asked"] or reply["cancelled"]:
            return "asked" if reply["asked"] else "deleted"
        fanout.require_all(store)
        if reply["moving"]:
            clock.sleep(_BETWEEN_LOOKS)
        elif has_missed or len(partitions) == 1:
            return None
        # A job may have moved to a partition that this pass had been to already.
        has_missed = not reply["moving"]
    raise Unavailable(f"The job {job.id} is on its way to another partition. Try again.")


@fanout.from_all(any)
def cancel_workflow(store: Store, id: str) -> bool:
    """Stops the workflow, and removes its waiting members even if no worker is up to do it."""
    request: Request = {"targets": [{"id": id}]}
    cancelled = bool(store.once("cancel", request)["cancelled"])
    while lane_length(store, f"flow:{id}"):
        store.once("cancel", request)
    return cancelled


@fanout.from_all(fanout.joined)
def clear_ready(store: Store, queue: str, before: float) -> Iterator[int]:
    """Deletes the jobs that were ready by that time, and yields how many each call has deleted."""
    for name in listing.ready_lists(store, queue):
        request: Request = {"queue": queue, "most": BATCH, "before": milliseconds(before)}
        if name.startswith("line:"):
            request["line"] = name
        while True:
            reply = store.once("clear", request)
            yield reply["deleted"]
            if reply["is_done"]:
                break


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
