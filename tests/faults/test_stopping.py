"""Signals, start-up, and what is left when a worker has gone."""

import os
import signal
import sys

import psutil
import pytest

import jobqueue
from tests.faults.common import (
    assert_all_succeed,
    await_death,
    await_log,
    once_each,
    runs,
)
from tests.support.waiting import wait_until

STOPPING = "stopping once the running jobs have finished"

# PR_SET_CHILD_SUBREAPER: like PID 1, the process is handed every orphan below it.
BECOME_THE_REAPER = "import ctypes; ctypes.CDLL(None).prctl(36, 1)"

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's prctl and fcntl")


@pytest.mark.parametrize(
    "send",
    [
        lambda worker: worker.process.terminate(),
        lambda worker: os.killpg(worker.pid, signal.SIGINT),
        lambda worker: worker.signal_all(signal.SIGTERM),
    ],
    ids=["to the parent", "ctrl-c", "to every process"],
)
def test_a_stop_signal_lets_running_jobs_finish_and_starts_no_more(project, app, send):
    jobqueue.dispatch_many([app.Gated(n=0), app.AsyncGated(n=1), app.Quick(n=2)])
    worker = project.worker("--concurrency", 2)
    project.await_records("began", 2)
    send(worker)
    await_log(worker, STOPPING)
    project.open_gate("go")
    assert worker.wait() == 0
    assert runs(project) == once_each(2)
    status = project.client.status()
    assert (status.queues["default"].ready, project.unfinished(), status.workers) == (1, 1, [])


@pytest.mark.parametrize("flags", [("--grace", "200ms"), ()], ids=["grace", "second signal"])
def test_jobs_that_a_stop_cuts_short_are_put_back_with_no_try_spent(project, app, flags):
    refs = jobqueue.dispatch_many([app.Gated(n=0), app.AsyncGated(n=1)])
    worker = project.worker(*flags)
    child = project.await_records("began", 2)[0].pid
    worker.process.terminate()
    await_log(worker, STOPPING)
    assert (worker.wait() if flags else worker.stop()) == 0
    await_death(child)
    jobs = [project.client.show(ref.id) for ref in refs]
    assert [(job.state, job.attempts) for job in jobs] == [("ready", 0)] * 2


@pytest.mark.parametrize("importer", ["parent", "child"])
def test_a_stop_signal_during_start_up_ends_the_worker_cleanly(project, app, importer):
    app.Quick().dispatch()
    project.write(f"""
        from app import *
        if (os.getppid() == {os.getpid()}) == {importer == "parent"}:
            record("importing")
            gate("go")
        """, "slow")  # fmt: skip
    worker = project.worker(app="slow")
    project.await_records("importing")
    worker.signal_all(signal.SIGTERM)
    if importer == "child":
        await_log(worker, STOPPING)
    project.open_gate("go")
    assert worker.wait() == 0
    assert project.client.status().queues["default"].ready == 1


def test_a_worker_under_nohup_survives_a_hangup(project, app):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        worker = project.worker()
    finally:
        signal.signal(signal.SIGHUP, before)
    project.await_records("up")
    worker.signal_all(signal.SIGHUP)
    app.Quick().dispatch()
    assert_all_succeed(project)
    assert worker.stop() == 0
    assert [line["reason"] for line in worker.logs(STOPPING)] == ["SIGTERM"]


def test_processes_that_a_job_starts_obey_sigterm(project):
    app = project.app("""
        import multiprocessing, subprocess

        def idle():
            open("forked.open", "w").close()
            time.sleep(600)

        class Starts(Job):
            def handle(self):
                forked = multiprocessing.get_context("fork").Process(target=idle)
                forked.start()
                gate("forked")
                forked.terminate()
                forked.join(10)
                run = subprocess.Popen(["sleep", "600"])
                run.terminate()
                record("ended", codes=[forked.exitcode, run.wait(10)])
    """)
    app.Starts().dispatch()
    project.drain()
    assert project.records("ended")[0].codes == [-signal.SIGTERM] * 2


@linux_only
def test_killing_the_parent_ends_a_child_that_holds_the_gil_and_its_subprocess(project):
    app = project.app("""
        import ctypes, subprocess

        class Busy(Job):
            def handle(self):
                record("began", helper=subprocess.Popen(["sleep", "600"]).pid)
                ctypes.PyDLL(None).sleep(600)
    """)
    app.Busy().dispatch()
    worker = project.worker()
    (run,) = project.await_records("began")
    worker.process.kill()
    await_death(run.pid, run.helper)


def test_a_child_that_is_still_starting_does_not_outlive_its_parent(project, app):
    worker = project.worker()
    (child,) = wait_until(worker.children, 60)
    worker.process.kill()
    try:
        await_death(child.pid)
    except AssertionError:
        child.kill()
        raise


@linux_only
def test_a_worker_that_inherits_orphans_as_pid_1_does_leaves_no_zombies(project):
    app = project.app(f"""
        import subprocess
        if os.getppid() == {os.getpid()}:
            {BECOME_THE_REAPER}

        class Orphans(Job):
            def handle(self):
                shell = "sleep 600 > /dev/null & echo $!"
                record("left", orphan=int(subprocess.check_output(shell, shell=True)))
    """)
    app.Orphans().dispatch()
    worker = project.worker()
    orphan = psutil.Process(project.await_records("left")[0].orphan)
    assert orphan.ppid() == worker.pid
    orphan.kill()
    wait_until(lambda: not psutil.pid_exists(orphan.pid), what="the zombie to be collected")
    assert worker.stop() == 0


def test_an_app_that_fails_to_import_shows_its_traceback_once_and_exits(project):
    project.write("raise RuntimeError('broken at ' + 'import')")
    worker = project.worker("--processes", 3)
    assert worker.wait() == 1
    assert worker.output.count("RuntimeError: broken at import") == 1
    assert "app.py" in worker.output


def test_an_app_that_breaks_under_a_running_worker_is_not_started_again_and_again(project, app):
    worker = project.worker("--max-jobs", 1)
    project.await_records("up")
    project.write("raise RuntimeError('broken at ' + 'import')")
    app.Quick().dispatch()
    assert worker.wait() == 1
    assert worker.output.count("RuntimeError: broken at import") == 1
    assert_all_succeed(project)


@pytest.mark.parametrize("limit", [("--memory", "200MiB"), ("--max-jobs", 2)])
def test_a_child_past_its_limit_is_replaced_and_each_job_runs_once(project, limit):
    app = project.app("""
        leak = []

        class Leaks(Job):
            n: int
            def handle(self):
                leak.append(b"x" * 100_000_000)
                record("done", n=self.n, leaked=len(leak))
    """)
    jobqueue.dispatch_many(app.Leaks(n=n) for n in range(5))
    project.drain("--concurrency", 1, *limit)
    assert runs(project) == once_each(5)
    assert max(run.leaked for run in project.records("done")) == 2
    assert_all_succeed(project)
