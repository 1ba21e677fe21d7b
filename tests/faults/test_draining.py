"""`--stop-when-empty` and `--once`, which cron may be the only one to run."""

import pytest

import jobqueue
from jobqueue.engine.transitions import leases
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from tests.faults.common import (
    JOBS,
    SHORT_LEASE,
    assert_all_succeed,
    await_death,
    await_failures,
    once_each,
    runs,
)

LEADING = """
        class Leads(Gated):
            def handle(self):
                super().handle()
                Quick(n=1).dispatch()

        class Stuck(Job):
            tries = 1
            timeout = 0.1
            def handle(self):
                time.sleep(600)

        class Crashes(Job):
            def handle(self):
                record("crash")
                os._exit(3)

        on("worker_stopping", lambda: record("down"))
"""


@pytest.fixture
def app(project):
    return project.app(JOBS + LEADING)


def claim_and_vanish(project):
    holder = Holder(project.client.store, "vanished", lease=0.001)
    return holder.exchange(Report(), 1).ids[0].decode()


def make_a_suspect(project, job):
    job.dispatch()
    death = leases.Death("vanished", "its process froze", {claim_and_vanish(project): "suspect"})
    leases.recover(project.client.store, death)


@pytest.mark.parametrize("flag", ["--stop-when-empty", "--once"])
def test_the_job_of_a_dead_worker_is_recovered_and_run(project, app, flag):
    app.Quick().dispatch()
    claim_and_vanish(project)
    assert project.worker(flag, "--lease", "6s").wait() == 0
    assert runs(project) == once_each(1)


def test_once_recovers_a_dead_workers_job_although_it_has_another_to_run(project, app):
    jobqueue.dispatch_many(app.Quick(n=n) for n in range(2))
    claim_and_vanish(project)
    assert project.worker("--once", "--lease", "6s").wait() == 0
    queue = project.client.status().queues["default"]
    assert (runs(project).total(), queue.ready, queue.running) == (1, 1, 0)


def test_work_that_a_job_run_alone_leaves_is_done(project, app):
    make_a_suspect(project, app.Leads())
    worker = project.worker("--stop-when-empty")
    await_death(project.await_records("down")[0].pid)
    project.open_gate("go")
    assert worker.wait() == 0
    assert runs(project) == once_each(2)


def test_work_that_a_retiring_process_leaves_is_done(project, app):
    jobqueue.dispatch_many([app.Leads(), app.Quick(n=2)])
    worker = project.worker("--stop-when-empty", "--memory", "1MiB")
    await_death(project.await_records("down")[0].pid)
    project.open_gate("go")
    assert worker.wait() == 0
    assert runs(project) == once_each(3)
    assert_all_succeed(project)


def test_once_runs_nothing_after_a_stuck_job_and_the_next_worker_records_it(project, app):
    jobqueue.dispatch_many([app.Stuck(), app.Quick()])
    assert project.worker("--once").wait() == 0
    assert not runs(project)
    assert project.worker("--once").wait() == 0
    assert [job.reason for job in await_failures(project)] == ["timeout"]


def test_once_runs_nothing_after_a_crash(project, app):
    jobqueue.dispatch_many([app.Crashes(), app.Quick()])
    assert project.worker("--once").wait() == 0
    assert (len(project.records("crash")), runs(project).total()) == (1, 0)


def test_once_runs_a_suspect_and_nothing_beside_it(project, app):
    make_a_suspect(project, app.Quick(n=0))
    app.Quick(n=1).dispatch()
    assert project.worker("--once", *SHORT_LEASE).wait() == 0
    assert runs(project) == once_each(1)


def test_a_worker_does_not_stay_for_what_is_due_on_another_queue(project, app):
    app.Quick(n=0).dispatch(queue="mine", delay="1s")
    app.Quick(n=1).dispatch(queue="mine", delay="1h")
    for seconds in range(3, 200, 3):
        app.Quick(n=2).dispatch(queue="other", delay=seconds)
    project.drain("--queue", "mine")
    assert runs(project) == once_each(1)
