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
_SCHEDULERS_STEP = 1.2
_MOST_BULK_ACTS = 6
"""Some jobs fail again however often they are retried."""
_ACTS_BEFORE_ONE_AT_A_TIME = 100
"""Jobs that are retried together can crowd each other out of a limit, and so expire, for ever."""
_LIMITS_REFILL_IN = 2
_DAY = 24 * 3600
_STORED = ("ready", "delayed", "waiting", "running", "failed")
_KEPT_FOR_GOOD = re.compile(
    r"meta|paused|queue_names|counts|classes|class_marks|log|wake(:.*)?"
    r"|guard_settings|stats:total"
)
"""What describes the namespace, and does not grow with its jobs."""


def finish_all_jobs(world):
    """Returns a description of the jobs that would not."""
    events, moved_at, pause = None, kernel.now, 0.3
    while kernel.now < moved_at + _LONGEST_STANDSTILL:
        kernel.sleep(pause)
        is_running = any(run.ended == inf for run in world.ledger.runs)
        if not (is_running or _is_on_its_way(world) or world.client.count_jobs(state=_STORED)):
            return ""
        _deal_with_failures(world)
        pause = min(2 * pause, 3)
        if events != (events := len(world.ledger.runs) + len(world.ledger.acts)):
            moved_at, pause = kernel.now, 0.6
        if kernel.now > moved_at + _LONGEST_STANDSTILL / 2:
            moved_at += sum(feature.outwait() for feature in world.features)
    left = world.client.jobs(state=_STORED)
    reasons = [f"job {job.payload.get('n')}: {world.client.explain(job)}" for job in left]
    return "; ".join(reasons) or f"the counts are {world.client.status().queues}"


def _is_on_its_way(world):
    return any(feature.is_busy() for feature in world.features)


def _deal_with_failures(world):
    client = world.client
    failed = [(record, _note_failure(world, record)) for record in client.failed()]
    if world.setup.get("retries_in_bulk") and _retry_all(world):
        return
    if len(world.ledger.acts) >= _ACTS_BEFORE_ONE_AT_A_TIME:
        is_quiet = all(run.ended < kernel.now - _LIMITS_REFILL_IN for run in world.ledger.runs)
        failed = failed[-1:] if is_quiet else []  # The oldest.
    for record, job in failed:
        if record.due_at:
            continue  # It will be redriven.
        # A retry by id would apply an old payload after a newer one.
        is_wanted = not world.setup.get("gives_up") and "debounce" not in job.options
        is_wanted &= record.error.type != "WrongPartition"
        effect = "retry" if is_wanted and _retry(client, record) else "delete"
        if effect == "delete":
            with suppress(NotFound):
                client.forget(record.id)
        world.note(f"{effect} the failed {job} ({record.reason})")
        covers = lambda job, id=record.id: job.id in (id, None)  # noqa: E731
        world.ledger.acts.append(Act(effect, covers, kernel.now, kernel.monotonic()))


def _note_failure(world, record):
    """Returns its job. No hook has told of one that is to be redriven, or that no worker reads."""
    n = record.payload["n"]  # The ticks of a schedule share theirs.
    ran = (job for job in world.ledger.jobs if (job.id, job.n) == (record.id, n) and job.runs)
    job = next(ran, None) or world.ledger.job(n)
    if not job.is_refused:
        job.failures.append(Failure(kernel.now, str(record.reason), is_announced=False))
    return job


def _retry_all(world):
    began = kernel.now
    if sum(act.is_bulk for act in world.ledger.acts) >= _MOST_BULK_ACTS:
        return 0
    if count := world.client.retry_all().count:
        world.note(f"retry_all() counts {count}")
        world.ledger.acts.append(Act("retry", lambda _: True, began, kernel.now, is_bulk=True))
    return count


def _retry(client, record):
    try:
        client.retry(record.id)
    except WrongState:
        return False
    return True


def check_nothing_is_left(world):
    _let_workers_tidy_up(world, _SCHEDULERS_STEP if world.needs_scheduler else 0.2, rounds=1)
    if _leftovers(world):
        # Some things take longer, such as a lost machine's lease. A leak stays all the same.
        world.needs_scheduler = False
        world.start_worker(concurrency=1)
        kernel.sleep(1)
        _let_workers_tidy_up(world, _TIME_TO_RECOVER, rounds=2)
    left = [f"{key} = {world.redis.show(key)}" for key in _leftovers(world)]
    world.expect(not left, "Nothing is left in Redis", "; ".join(left))


def _let_workers_tidy_up(world, seconds, rounds):
    """They work for so long every other day, and then stop for weeks."""
    for _ in range(rounds):
        world.pass_time(2 * _DAY)
        kernel.sleep(seconds)
    for worker in world.workers:
        worker.stop()
    began = kernel.now
    while any(worker.is_running for worker in world.workers):
        world.expect(kernel.now < began + 10, "An idle worker stops when it is told to", "")
        kernel.sleep(0.1)
    stored = world.client.count_jobs(state=_STORED)
    world.expect(not stored, "No job appears once all have ended", f"{stored} are counted")
    for feature in world.features:
        feature.tidy_up()
    world.pass_time(40 * _DAY)


def _leftovers(world):
    keys = world.redis.all_keys()
    return [key for key in keys if not _KEPT_FOR_GOOD.fullmatch(key.partition("}:")[2])]
