"""What each earlier release leaves, in every state, is whole once migrated, and then runs."""

import json
from collections import Counter
from pathlib import Path

from pydantic_core import to_json

from jobqueue.migrate.migration import migrate
from tests.faults.common import SHORT_LEASE, assert_all_succeed
from tests.support.snapshot import Snapshot
from tests.support.waiting import wait_until

HERE = Path(__file__).parent

APP = """
    from tests.format.app import *

    if RECORDING:
        # It works an hour in the past, so that every wait is over when today's code starts.
        from jobqueue.store.store import Store

        def start_in_the_past(store, *arguments, start=Store.__init__, **keywords):
            start(store, *arguments, **keywords)
            store.skew = -3600

        Store.__init__ = start_in_the_past

    class Forced(Plain):
        guards = [CircuitBreaker("forced")]

    class Ramped(Plain):
        guards = [CircuitBreaker("ramped")]

    class Budgeted(Plain):
        guards = [RetryBudget("tight", ratio=0, floor="1/m")]
        backoff = 0
        tries = 5

    class PerTenant(Plain):
        tenant: int
        guards = [RateLimit("tenant:{tenant}", "1/m"), Concurrency("tenants", 5)]

    class Ticketed(Plain):
        guards = [Concurrency("tickets", 1)]

        def misbehave(self):
            record("at the gate")
            gate("tickets")
"""

COUNTS = ("ready", "delayed", "waiting", "running", "failed", "paused", "totals")
FORCED = "waiting at a forced breaker"
# Their hooks had not run, or they fail now: one was cut short, and one is past its deadline.
ANNOUNCED_LATE = {
    "failed, unannounced",
    "failed, with its hook job ready",
    "running, not idempotent",
    "retrying with a deadline",
}
NEWLY_KNOWN = {"since", "dispatched_at", "held_up_by"}
"""Fields that 0.2.0 left empty for some jobs."""


def as_json(value):
    return json.loads(to_json(value))


def assert_same(old, new, field=None):
    """Today's records may have more fields than the old ones."""
    if isinstance(old, dict):
        for name, value in old.items():
            assert_same(value, new[name], name)
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_same(*pair, field)
    elif str(old).startswith("unique:"):
        assert new.startswith("unique:")  # It waited for a job, and now for that job's lock.
    elif field == "place" and old:
        assert 0 < new <= old  # Cancelled jobs no longer keep their places.
    elif old is not None or field not in NEWLY_KNOWN:
        assert new == old, field


def check_that_it_reads_the_same(client, left):
    for record in left["records"]:
        assert_same(record, as_json(client.show(record["id"])))
    status = client.status()
    for name, queue in left["queues"].items():
        assert_same({count: queue[count] for count in COUNTS}, as_json(status.queues[name]))
    assert {(guard.kind, guard.name, guard.waiting) for guard in status.guards} >= {
        (guard["kind"], guard["name"], guard["waiting"]) for guard in left["guards"]
    }
    assert_same(left["causes"], as_json(client.causes()))
    assert_same(left["schedules"], as_json(client.schedules()))


def test_every_state_reads_as_it_did_and_every_job_then_runs_once(project, server, old):
    project.app((old.tree / "tests/format/app.py").read_text(), "tests.format.app")
    app, client = project.app(APP), project.client
    left = old.run(HERE / "old_states.py", RECORDING="1")
    (project.folder / "ledger.jsonl").unlink()
    jobs = {
        job["payload"]["label"]: job
        for job in left["records"]
        if "payload" in job and not job["notice_of"]
    }
    gates = {job["waiting_for"].partition(":")[0] for job in jobs.values() if job["waiting_for"]}
    assert gates > {"alone", "breaker", "budget", "concurrency", "rate"}
    assert gates > {"callback", "flow", "unique"}

    with server.client(decode_responses=True) as redis:
        # The worker was killed. This saves waiting for its lease to run out.
        leases = client.store.keys["leases"]
        redis.zadd(leases, dict.fromkeys(redis.zrange(leases, 0, -1), 0))
        migrate(client.store)
        Snapshot(redis, client.store.keys).check()
    check_that_it_reads_the_same(client, left)
    again = app.Unique(label="again", key="c").dispatch()
    assert (again.duplicate, again.id) == (True, jobs["ready with a unique key"]["id"])

    project.worker(*SHORT_LEASE)
    project.await_records("announced", len(ANNOUNCED_LATE))
    project.await_records("done", label="failed, to be redriven")
    client.retry_all()
    client.retry_all(reason="outcome_unknown")
    paused = left["queues"]["mail"]["ready"]
    wait_until(lambda: project.unfinished() == paused + 1, 60, "all that nothing holds back")
    assert client.show(jobs[FORCED]["id"]).waiting_for == "breaker:forced"
    assert client.status().queues["mail"].ready == paused

    client.resume("mail")
    client.reset_breaker("forced")
    assert_all_succeed(project)
    project.await_records("done", label="scheduled")
    assert len(client.schedules()) == len(left["schedules"])
    assert Counter(entry.label for entry in project.records("announced")) == Counter(ANNOUNCED_LATE)
    runs = [run for run in project.records("done") if not run.label.startswith("scheduled")]
    done = Counter((run.label, run.number) for run in runs)
    assert done == Counter(
        (label, 1 if job["state"] == "failed" or label in ANNOUNCED_LATE else job["attempts"] + 1)
        for label, job in jobs.items()
    )
