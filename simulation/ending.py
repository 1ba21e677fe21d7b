"""The end of every story: all jobs finish, and then all that is stored about them expires."""

import re
from contextlib import suppress
from math import inf

from jobqueue import NotFound, WrongState
from simulation.ledger import Act, Failure
from simulation.world.kernel import kernel

_LONGEST_STANDSTILL = 60
"""Seconds. Longer than any wait in a story, and than the recovery of a lost machine's jobs."""
_TIME_TO_RECOVER = 8
_DAY = 24 * 3600
_PENDING = ("ready", "delayed", "waiting", "running")
_KEPT_FOR_GOOD = re.compile(
    r"meta|queue_names|counts|classes|class_marks|log|wake(:.*)?"
    r"|guard_settings|stats:total"
)
"""What describes the namespace, and does not grow with its jobs."""


def finish_all_jobs(world):
    """Returns a description of the jobs that would not."""
    events, moved_at, pause = None, kernel.now, 0.3
    while kernel.now < moved_at + _LONGEST_STANDSTILL:
        kernel.sleep(pause)
        stored = world.client.count_jobs(state=[*_PENDING, "failed"])
        is_running = any(run.ended == inf for run in world.ledger.runs)
        if not (stored or is_running or _is_on_its_way(world)):
            return ""
        _deal_with_failures(world)
        pause = min(2 * pause, 3)
        if events != (events := len(world.ledger.runs) + len(world.ledger.acts)):
            moved_at, pause = kernel.now, 0.6
        if kernel.now > moved_at + _LONGEST_STANDSTILL / 2:
            moved_at += sum(feature.outwait() for feature in world.features)
    left = world.client.jobs(state=[*_PENDING, "failed"])
    reasons = [f"job {job.payload.get('n')}: {world.client.explain(job)}" for job in left]
    return "; ".join(reasons) or f"the counts are {world.client.status().queues}"


def _is_on_its_way(world):
    return any(feature.is_busy() for feature in world.features)


def _deal_with_failures(world):
    client = world.client
    for record in list(client.failed()):
        job = next((job for job in world.ledger.jobs if job.id == record.id and job.runs), None)
        job = job or world.ledger.job(record.payload["n"])
        if not job.is_refused:
            job.failures.append(Failure(kernel.now, str(record.reason), is_announced=False))
        if record.due_at:
            continue  # It will be redriven.
        # A retry by id would apply an old payload after a newer one.
        is_wanted = not world.setup.get("gives_up") and "debounce" not in job.options
        effect = "retry" if is_wanted and _retry(client, record) else "delete"
        if effect == "delete":
            with suppress(NotFound):
                client.forget(record.id)
        world.note(f"{effect} the failed {job} ({record.reason})")
        covers = lambda job, id=record.id: job.id in (id, None)  # noqa: E731
        world.ledger.acts.append(Act(effect, covers, kernel.now, kernel.monotonic()))


def _retry(client, record):
    try:
        client.retry(record.id)
    except WrongState:
        return False
    return True


def check_nothing_is_left(world):
    """Workers tidy up for some days, and then only time does."""
    is_partitioned = len(world.network.prefixes) > 1
    has_much_to_tidy = len(world.releases) > 1 or any(worker.is_lost for worker in world.workers)
    has_much_to_tidy |= bool(world.ledger.rollbacks)  # It may have brought a lease back.
    # A pointer to another partition is dropped in the round after what it points to.
    for _ in range(2 if is_partitioned else 1):
        world.pass_time(2 * _DAY)
        kernel.sleep(_TIME_TO_RECOVER if has_much_to_tidy else 0.2)
    for worker in world.workers:
        worker.stop()
    began = kernel.now
    while any(worker.is_running for worker in world.workers):
        world.expect(kernel.now < began + 10, "An idle worker stops when it is told to", "")
        kernel.sleep(0.1)
    queues = world.client.status().queues
    counts = {(name, state): getattr(queues[name], state) for name in queues for state in _PENDING}
    world.expect(not any(counts.values()), "No job appears once all have ended", counts)
    for feature in world.features:
        feature.tidy_up()
    world.pass_time(40 * _DAY)
    left = [
        f"{key} = {world.redis.show(key)}"
        for key in world.redis.all_keys()
        if not _KEPT_FOR_GOOD.fullmatch(key.partition("}:")[2])
    ]
    world.expect(not left, "Nothing is left in Redis", "; ".join(left))
