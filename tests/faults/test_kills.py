"""Workers and their children are killed or frozen, and jobs kill their own process."""

import os
import random
import signal
import time

import jobqueue
from tests.faults.common import (
    CLAIMS_AHEAD,
    JOBS,
    SHORT_LEASE,
    assert_all_succeed,
    await_death,
    await_failures,
    await_log,
    once_each,
    runs,
)
from tests.support.waiting import wait_until


def dispatch_half_delayed(app, count):
    jobqueue.dispatch_many(app.Quick(n=n, seconds=0.01) for n in range(0, count, 2))
    jobqueue.dispatch_many((app.Quick(n=n, seconds=0.01) for n in range(1, count, 2)), delay=1)


def test_four_workers_run_each_of_thousands_of_jobs_exactly_once(project, app):
    for _ in range(4):
        project.worker("--log-level", "warning")
    project.await_records("up", 4)
    dispatch_half_delayed(app, 3000)
    assert_all_succeed(project)
    assert runs(project) == once_each(3000)


def test_no_job_is_lost_when_workers_are_killed_at_random(project, app):
    rng, flags = random.Random(1), (*SHORT_LEASE, "--log-level", "warning")
    workers = [project.worker(*flags) for _ in range(4)]
    project.await_records("up", 4)
    dispatch_half_delayed(app, 4000)
    for done, worker in zip(sorted(rng.sample(range(1, 2000), 4)), workers, strict=True):
        project.await_records("done", done)
        worker.kill()
    assert project.unfinished() > 0
    project.worker(*flags)
    assert_all_succeed(project)
    assert runs(project).keys() == set(range(4000))
    assert runs(project).total() < 4000 + 4 * 50, "only jobs in flight may run again"


def test_a_job_with_a_long_timeout_is_recovered_when_its_lease_ends(project, app):
    app.Gated().dispatch()
    doomed = project.worker(*SHORT_LEASE)
    project.await_records("began")
    doomed.kill()
    project.worker(*SHORT_LEASE)
    assert [run.number for run in project.await_records("began", 2)] == [1, 1]
    project.open_gate("go")
    assert_all_succeed(project)


def test_a_dead_childs_jobs_are_recovered_without_waiting_for_the_lease(project, app):
    app.Gated().dispatch()
    project.worker("--lease", "1h")
    os.kill(project.await_records("began")[0].pid, signal.SIGKILL)
    project.open_gate("go")
    assert_all_succeed(project)
    assert runs(project) == once_each(1)


def test_jobs_that_outlast_leases_run_once_whatever_they_block(project):
    app = project.app("""
        import ctypes

        class Sleeps(Job):
            def handle(self):
                record("began", n=0)
                time.sleep(5)

        class HoldsTheGil(Job):
            queue = "gil"
            def handle(self):
                record("began", n=1)
                ctypes.PyDLL(None).sleep(5)

        class BlocksTheLoop(Job):
            async def handle(self):
                record("began", n=2)
                time.sleep(5)

        class Delayed(Job):
            def handle(self):
                record("began", n=3)
    """)
    dispatched = time.time()
    app.Delayed().dispatch(delay=5)
    jobqueue.dispatch_many([app.Sleeps(), app.HoldsTheGil(), app.BlocksTheLoop()])
    for queue in ("default", "gil"):
        project.worker(*SHORT_LEASE, "--queue", queue)
    assert_all_succeed(project)
    assert runs(project, "began") == once_each(4)
    assert project.records("began", n=3)[0].time >= dispatched + 5


def test_a_thawed_worker_cannot_settle_a_job_that_another_has_taken(project):
    app = project.app("""
        class Contested(Job):
            tries = 1
            def handle(self):
                record("began")
                gate(os.environ["WHO"])
                if os.environ["WHO"] == "stale":
                    raise RuntimeError("too late")
                record("done")
    """)
    ref = app.Contested().dispatch()
    stale = project.worker(*SHORT_LEASE, WHO="stale")
    (first,) = project.await_records("began")
    stale.signal_all(signal.SIGSTOP)
    project.worker(*SHORT_LEASE, WHO="new")
    project.await_records("began", 2)
    holder = project.client.show(ref.id).worker

    # The child alone, so that its outcome reaches Redis before its parent can stop it.
    project.open_gate("stale")
    os.kill(first.pid, signal.SIGCONT)
    await_death(first.pid)
    stale.signal_all(signal.SIGCONT)
    job = project.client.show(ref.id)
    assert (job.state, job.worker, job.errors) == ("running", holder, [])
    project.open_gate("new")
    assert_all_succeed(project)
    assert (len(project.records("began")), len(project.records("done"))) == (2, 1)
    assert stale.stop() == 0


def test_a_child_that_freezes_between_jobs_is_replaced(project, app):
    worker = project.worker(*SHORT_LEASE)
    app.Quick(n=0).dispatch()
    project.await_idle()
    frozen = project.records("up")[0].pid
    os.kill(frozen, signal.SIGSTOP)
    app.Quick(n=1).dispatch()
    assert_all_succeed(project)
    await_log(worker, "its process froze")
    await_death(frozen)


def test_jobs_that_kill_their_process_fail_alone_within_four_runs(project):
    app = project.app(
        JOBS
        + """
        import ctypes, resource

        class Lethal(Job):
            how: str
            def handle(self):
                record("struck", how=self.how)
                gate("strike")
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                os._exit(3) if self.how == "exit" else ctypes.string_at(0)

            def failed(self, error):
                record("told", who="hook", how=self.how, reason=error.reason)

        on("failed", lambda job, error: record("told", who="listener", how=job.how))
        """
    )
    jobqueue.dispatch_many([app.Lethal(how="exit"), app.Lethal(how="segfault")])
    jobqueue.dispatch_many([app.Gated(n=0), app.AsyncGated(n=1)])
    worker = project.worker()
    project.await_records("began", 2)
    project.open_gate("strike")
    await_log(worker, "a worker process has died")
    project.open_gate("go")

    failed = {job.payload["how"]: job for job in await_failures(project, 2)}
    assert "exit code 3" in failed["exit"].error.message
    assert "SIGSEGV" in failed["segfault"].error.message
    for how, job in failed.items():
        assert job.reason == "crash"
        assert len(project.records("struck", how=how)) <= 4
        assert project.records("told", how=how, who="hook", reason="crash")
        assert project.records("told", how=how, who="listener")
    assert runs(project).keys() == {0, 1}
    assert project.client.flush() == 2
    assert project.leftovers() == []


def test_a_failure_is_announced_although_the_worker_dies_during_its_hook(project):
    app = project.app("""
        class Fails(Job):
            tries = 1
            def handle(self):
                record("ran")
                raise KeyError("the real cause")

            def failed(self, error):
                record("hook", error=str(error))
                gate("go")

        on("failed", lambda job, error: record("listener", error=str(error)))
    """)
    app.Fails().dispatch()
    doomed = project.worker(*SHORT_LEASE)
    project.await_records("hook")
    doomed.kill()
    project.open_gate("go")
    project.worker(*SHORT_LEASE)
    (failed,) = await_failures(project)
    assert (failed.reason, failed.error.type) == ("error", "KeyError")
    assert [entry.event for entry in project.records()] == ["ran", "hook", "hook", "listener"]
    assert all("the real cause" in entry.error for entry in project.records()[1:])


def test_listeners_hear_of_a_failure_whose_own_hook_kills_every_process(project):
    app = project.app("""
        class Fails(Job):
            def handle(self):
                raise Fail("no")

            def failed(self, error):
                os._exit(1)

        on("failed", lambda job, error: record("listener"))
    """)
    app.Fails().dispatch()
    project.drain()
    assert [job.reason for job in project.client.failed()] == ["error"]
    assert len(project.records("listener")) == 1
    assert project.unfinished() == 0


def test_of_jobs_that_are_not_idempotent_only_the_one_that_started_is_not_repeated(project):
    app = project.app("""
        class Wire(Job):
            n: int
            idempotent = False

            def handle(self):
                record("began", n=self.n)
                gate("go")

        @on("started")
        def hold_back(job):
            if job.n:
                record("claimed")
                gate("go")
    """)
    started, _ = jobqueue.dispatch_many([app.Wire(n=0), app.Wire(n=1)])
    doomed = project.worker(*SHORT_LEASE)
    wait_until(lambda: project.records("began") and project.records("claimed"), 60)
    doomed.kill()
    project.open_gate("go")
    project.worker(*SHORT_LEASE)
    (failed,) = await_failures(project)
    assert (failed.id, failed.reason) == (started.id, "outcome_unknown")
    assert runs(project, "began") == once_each(2)

    project.client.retry(started.id)
    assert_all_succeed(project)


def test_jobs_that_a_killed_worker_had_fetched_ahead_still_expire(project):
    app = project.app(f"""{CLAIMS_AHEAD}
        class Code(Job):
            n: int
            def handle(self):
                record("began", n=self.n)
                if "FREEZE" in os.environ:
                    os.kill(os.getppid(), signal.SIGSTOP)
                    os.kill(os.getpid(), signal.SIGSTOP)
    """)
    worker = project.worker(*SHORT_LEASE, "--concurrency", 1, FREEZE="yes")
    await_log(worker, "worker started")
    jobqueue.dispatch_many((app.Code(n=n) for n in range(100)), expires="3s")
    expired_at = time.time() + 3
    project.await_records("began")
    assert project.client.status().queues["default"].running > 1, "it has fetched ahead"
    worker.kill()
    wait_until(lambda: time.time() > expired_at)
    project.drain(*SHORT_LEASE)
    assert [job.reason for job in project.client.failed()] == ["expired"] * 99
    assert runs(project, "began") == {0: 2}
