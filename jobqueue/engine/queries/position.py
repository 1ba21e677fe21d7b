"""What stands between a job and its start: the jobs ahead of it, or the holder of its lock."""

from dataclasses import replace

from jobqueue.engine.queries import fleet_queries, job_queries
from jobqueue.engine.store import Store
from jobqueue.history import statistics
from jobqueue.model.records import JobRecord, State

_POSITION = ("place", "held_up_by", "is_blocked", "keeps_last_try", "last_try_at")


def with_position(store: Store, job: JobRecord) -> JobRecord:
    """The record with its `place` and `starts_in`, or its `held_up_by`, where those apply."""
    if job.state not in (State.READY, State.WAITING):
        return job
    found = job_queries.read_job(store, job.id, with_position=True) or job
    job = replace(job, **{name: getattr(found, name) for name in _POSITION})
    queue = fleet_queries.overview(store).queues.get(job.queue) if job.place else None
    if not (job.place and queue and queue.running):
        return job
    stats = statistics.ClassStats.of("", statistics.queue_totals(store).get(job.queue, {}))
    if not stats.runs:
        return job
    # With jobs waiting, those that run show how many slots the queue gets.
    return replace(job, starts_in=round(job.place * stats.seconds / stats.runs / queue.running, 3))
