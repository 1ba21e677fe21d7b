"""What each release stored, as record.py left it, is whole once it is migrated."""

import json
import time
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

from jobqueue.dispatch.refs import JobRef
from jobqueue.migrate.migration import migrate
from tests.faults.common import SHORT_LEASE, assert_all_succeed
from tests.format import keys
from tests.support.waiting import wait_until

NAME = "tests.format.app"

# Each job's label, its state, and the try on which it now succeeds.
FIRST_JOBS = {
    "ready": ("ready", 1),
    "ready, with many types": ("ready", 1),
    "ready with a unique key": ("ready", 1),
    "delayed": ("delayed", 1),
    "debounced": ("delayed", 1),
    "released": ("delayed", 1),
    "retrying after a step": ("delayed", 2),
    "retrying behind a breaker": ("delayed", 1),
    "retrying with a deadline": ("delayed", 1),
    "waiting for a slot": ("waiting", 1),
    "waiting at a rate limit": ("waiting", 1),
    "waiting at a breaker": ("waiting", 1),
    "waiting for its key": ("waiting", 1),
    "first of a batch": ("waiting", 1),
    "second of a batch": ("waiting", 1),
    "then": ("waiting", 1),
    "running": ("running", 1),
    "running, not idempotent": ("running", 1),
    "running in a guard's slot": ("running", 1),
    "running with a unique key": ("running", 1),
    "suspect": ("running", 1),
    "failed": ("failed", 1),
    "failed, unannounced": ("failed", 1),
    "failed, to be redriven": ("failed", 1),
    "failed in a chain": ("failed", 1),
}
SECOND_JOBS = FIRST_JOBS | {
    "retrying behind a breaker": ("delayed", 2),
    "ready with a priority": ("ready", 1),
    "ready for a tenant": ("ready", 1),
    "waiting for its turn": ("waiting", 1),
    "running after a checkpoint": ("running", 1),
    "failed with an ordering key": ("failed", 1),
    "failed after a result": ("failed", 1),
}


class Release:
    def __init__(self, file, jobs, **counts):
        self.fixture = Path(__file__).with_name(file)
        dumped = json.loads(self.fixture.read_bytes())
        self.stored = {key.partition(":")[2]: value for key, (_, value) in dumped.items()}
        self.schedules = {*self.stored["schedules"], *self.stored.get("timetable:stored", ())}
        self.jobs, self.counts = jobs, counts
        self.failed = sum(state == "failed" for state, _ in jobs.values())


RELEASES = {
    "0.1.0": Release("v1.json", FIRST_JOBS, default=(0, 6, 7, 6), mail=(3, 0, 0, 0)),
    "0.2.0": Release("0.2.0.json", SECOND_JOBS, default=(0, 6, 8, 7), mail=(5, 0, 0, 0)),
}


@pytest.fixture(params=RELEASES)
def release(request):
    return RELEASES[request.param]


@pytest.fixture
def app(server, project, release):
    with server.client() as client:
        keys.load(client, release.fixture)
    migrate(project.client.store)
    return project.app(Path(__file__).with_name("app.py").read_text(), NAME)


@pytest.fixture
def jobs(project, app, release):
    records = [project.client.show(id) for id in release.stored["jobs"]]
    return {job.payload["label"]: job for job in records if not job.notice_of}


def test_every_job_is_shown_as_it_was_left(project, jobs, release):
    assert {label: job.state for label, job in jobs.items()} == {
        label: state for label, (state, _) in release.jobs.items()
    }
    assert jobs["running"].progress == (1, 4)
    assert jobs["retrying after a step"].steps == ["charge"]
    assert jobs["waiting at a breaker"].waiting_for == "breaker:gateway"
    assert "hunter2" not in repr(jobs["ready, with many types"])
    failed = jobs["failed"]
    assert (failed.reason, failed.attempts, len(failed.errors)) == ("error", 1, 1)
    assert failed.error.traceback.endswith("ConnectionError: failed could not connect\n")
    assert project.client.show(jobs["failed in a chain"].workflow).succeeded == 1


def test_the_counts_listings_and_results_are_whole(project, app, release):
    status = project.client.status()
    counts = {name: (q.ready, q.delayed, q.waiting, q.running) for name, q in status.queues.items()}
    assert counts == release.counts
    assert status.queues["mail"].paused
    assert status.failed == len(list(project.client.failed())) == release.failed
    assert sum(cause.count for cause in project.client.causes()) == release.failed
    assert {guard.kind for guard in status.guards} == {"breaker", "budget", "rate", "concurrency"}
    timings = {schedule.name: schedule.when for schedule in project.client.schedules()}
    assert timings == dict.fromkeys(release.schedules, "every 1m")
    kept = [key.removeprefix("result:") for key in release.stored if key.startswith("result:")]
    assert {JobRef(id, project.client.store).result(0) for id in kept} == {Decimal("4.20")}


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_history_is_whole(project, app, release):
    recorded_at = int(release.stored["ended"].split()[0]) / 1000
    project.client.store.skew = recorded_at - time.time() + 300
    assert {job.payload["label"] for job in project.client.jobs(state="succeeded")} == {
        "succeeded",
        "succeeded within a rate limit",
        "succeeded in a chain",
        "succeeded with a result",
        "succeeded on its queue",
        "scheduled",
    }
    assert [job.payload["label"] for job in project.client.jobs(state="cancelled")] == ["cancelled"]


def test_unique_keys_are_still_held(app, jobs):
    again = app.Unique(label="again", key="c").dispatch()
    assert (again.duplicate, again.id) == (True, jobs["ready with a unique key"].id)


def test_a_worker_runs_every_job_once(project, app, release):
    project.client.resume("mail")
    project.worker(*SHORT_LEASE, app=NAME)
    project.await_records("announced", 3)
    assert {entry.label for entry in project.records("announced")} == {
        "failed, unannounced",
        "running, not idempotent",
        "retrying with a deadline",
    }
    wait_until(lambda: project.client.count_failed() == release.failed + 1, what="the redrive")
    project.client.retry_all()
    project.client.retry_all(reason="outcome_unknown")
    assert_all_succeed(project)
    project.await_records("done", label="scheduled")
    if "stored" in release.schedules:
        project.await_records("done", label="scheduled, stored")
    assert {schedule.name for schedule in project.client.schedules()} == release.schedules
    runs = [run for run in project.records("done") if not run.label.startswith("scheduled")]
    done = Counter((run.label, run.number) for run in runs)
    assert done == Counter((label, number) for label, (_, number) in release.jobs.items())
