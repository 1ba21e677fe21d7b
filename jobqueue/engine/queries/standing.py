"""What stands between a job and its start: the jobs ahead of it, or the holder of its key."""

from dataclasses import replace
from typing import Any

from jobqueue.engine.queries.reading import loads
from jobqueue.engine.store import Store
from jobqueue.model.overview import RUN_TIME_BOUNDS
from jobqueue.model.records import JobRecord, State
from jobqueue.partitions import fanout


def with_standing(store: Store, job: JobRecord) -> JobRecord:
    """The record with its `place` and `starts_in`, or its `held_up_by`, where those apply."""
    if job.state not in (State.READY, State.WAITING):
        return job
    found = _read(store, job.id, job.queue) or {}
    if "ahead" not in found:
        is_blocked = bool(found.get("is_blocked"))
        return replace(job, held_up_by=found.get("held_up_by"), is_blocked=is_blocked)
    place, starts_in = found["ahead"] + 1, None
    # With jobs waiting, those that run show how many slots the queue gets.
    if found["running"] and found["runs"]:
        mean_run_time = found["microseconds"] / 1e6 / found["runs"]
        starts_in = round(place * mean_run_time / found["running"], 3)
    return replace(job, place=place, starts_in=starts_in)


@fanout.where_found
def _read(store: Store, id: str, queue: str) -> Any:
    reply = store.run("standing", {"id": id, "queue": queue, "buckets": len(RUN_TIME_BOUNDS) + 1})
    return loads(reply) if reply else None
