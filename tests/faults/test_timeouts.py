"""A timeout stops the job, whatever it is doing, and harms no neighbour."""

import pytest

import jobqueue
from tests.faults.common import (
    JOBS,
    assert_all_succeed,
    await_death,
    await_failures,
    await_log,
    is_alive,
    once_each,
    runs,
)

# Each try takes a file lock, which lasts as long as any thread or process of that try does.
HANGING = """
        import ctypes, fcntl, re, socket, subprocess

        def take_lock():
            lock = open("lock", "w")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                record("overlap")
            record("try")
            return lock

        def sleep():
            with take_lock():
                time.sleep(600)

        def spin():
            with take_lock():
                while True:
                    pass

        def read_a_dead_socket():
            with take_lock():
                near, far = socket.socketpair()
                near.recv(1)

        def compute_with_the_gil():
            with take_lock():
                re.match("(a+)+$", "a" * 64 + "!")

        def sleep_with_the_gil():
            with take_lock():
                ctypes.PyDLL(None).sleep(600)

        def catch_everything():
            with take_lock():
                while True:
                    try:
                        while True:
                            time.sleep(0.01)
                    except BaseException:
                        pass

        def run_a_subprocess():
            with take_lock() as lock:
                subprocess.run(["sleep", "600"], stdout=lock)

        async def await_a_sleep():
            with take_lock():
                await asyncio.sleep(600)

        async def ignore_cancellation():
            with take_lock():
                while True:
                    try:
                        await asyncio.sleep(600)
                    except BaseException:
                        pass

        async def block_the_loop():
            sleep()

        async def block_the_loop_in_a_subtask():
            await asyncio.create_task(block_the_loop())

        async def await_a_subprocess():
            with take_lock() as lock:
                process = await asyncio.create_subprocess_exec("sleep", "600", stdout=lock)
                await process.wait()

        async def await_a_thread():
            await asyncio.to_thread(sleep)

        class Hangs(Job):
            how: str
            tries = 1
            timeout = 0.5
            backoff = 0

            def handle(self):
                globals()[self.how]()

            def failed(self, error):
                record("told", timeout=isinstance(error, JobTimeout))

        class AsyncHangs(Hangs):
            async def handle(self):
                await globals()[self.how]()

        class Latecomer(AsyncGated):
            def model_post_init(self, _):
                while "LATE" in os.environ and not os.path.exists("lock"):
                    time.sleep(0.01)

        class HangsLonger(Hangs):
            timeout = 3  # Past the worker's next poll.

        class HangsTwice(Hangs):
            tries = 2

        class AsyncHangsTwice(AsyncHangs):
            tries = 2
"""

SYNC = ["sleep", "read_a_dead_socket", "catch_everything", "run_a_subprocess"]
ASYNC = ["ignore_cancellation", "block_the_loop", "await_a_subprocess", "await_a_thread"]


@pytest.fixture
def app(project):
    return project.app(JOBS + HANGING)


def assert_timed_out(project, tries):
    (failed,) = await_failures(project)
    assert (failed.reason, failed.attempts) == ("timeout", tries)
    assert [error.type for error in failed.errors] == ["JobTimeout"] * tries
    assert [told.timeout for told in project.records("told")] == [True]
    assert project.records("overlap") == []


@pytest.mark.parametrize("how", SYNC + ASYNC)
def test_a_job_that_does_not_stop_is_killed_before_its_retry(project, app, how):
    (app.HangsTwice if how in SYNC else app.AsyncHangsTwice)(how=how).dispatch()
    app.Quick().dispatch()
    project.worker("--concurrency", 1)
    assert_timed_out(project, tries=2)
    assert [is_alive(run.pid) for run in project.records("try")] == [False, False]
    assert runs(project) == once_each(1)


def test_a_job_that_obeys_its_timeout_costs_no_process(project, app):
    project.worker()
    for job in (app.HangsTwice(how="spin"), app.AsyncHangsTwice(how="await_a_sleep")):
        job.dispatch()
        (failed,) = await_failures(project)
        assert (failed.reason, failed.attempts) == ("timeout", 2)
        assert f"in {job.how}" in failed.error.traceback
        project.client.flush()
    assert len(project.records("up")) == 1
    assert project.records("overlap") == []


@pytest.mark.parametrize(
    "how", ["logging.info('busy')", "structlog.get_logger().info('busy')", "0"]
)
def test_timeouts_that_land_anywhere_leave_none_of_the_workers_locks_taken(project, how):
    app = project.app(f"""
        import logging, random, structlog

        class Busy(Job):
            tries = 1
            timeout = 0.02
            def handle(self):
                end = time.monotonic() + random.uniform(0.02, 0.1)
                while time.monotonic() < end:
                    {how}

        on("worker_started", lambda: record("up"))
    """)
    jobqueue.dispatch_many(app.Busy() for _ in range(200))
    project.drain()
    assert len(project.records("up")) == 1


def test_healthy_neighbours_finish_before_a_stuck_jobs_process_is_killed(project, app):
    jobqueue.dispatch_many([app.Gated(n=0), app.AsyncGated(n=1), app.Hangs(how="sleep")])
    await_log(project.worker(), "a job has not stopped at its timeout")
    app.Quick(n=2).dispatch()
    project.await_records("done", n=2)
    assert project.client.count_failed() == 0, "a timeout is recorded only once the job has stopped"
    project.open_gate("go")
    assert_timed_out(project, tries=1)
    assert runs(project, "began") == once_each(2)
    assert runs(project) == once_each(3)


@pytest.mark.parametrize(
    "how",
    ["compute_with_the_gil", "sleep_with_the_gil", "block_the_loop", "block_the_loop_in_a_subtask"],
)
def test_neighbours_of_a_job_that_freezes_its_process_spend_no_try(project, app, how):
    app.AsyncGated(n=0).dispatch()
    project.worker()
    (neighbour,) = project.await_records("began")
    (app.Hangs if "gil" in how else app.AsyncHangs)(how=how).dispatch()
    await_death(neighbour.pid)
    project.open_gate("go")
    assert_timed_out(project, tries=1)
    assert [run.number for run in project.records("began")] == [1, 1]
    assert runs(project) == once_each(1)


def test_a_job_that_is_on_its_way_to_a_blocked_loop_does_not_keep_the_process_alive(project, app):
    jobqueue.dispatch_many([app.AsyncHangs(how="block_the_loop"), app.Latecomer()])
    project.open_gate("go")
    project.worker(LATE="yes")
    assert_timed_out(project, tries=1)
    assert runs(project) == once_each(1)


def test_a_stuck_job_is_stopped_although_redis_is_out_of_reach(project, app, proxy):
    app.HangsLonger(how="sleep").dispatch()
    project.worker(JOBQUEUE_URL=proxy.url)
    (stuck,) = project.await_records("try")
    proxy.cut()
    await_death(stuck.pid)
    proxy.restore()
    assert_timed_out(project, tries=1)


def test_time_that_a_coroutine_takes_from_its_neighbour_is_given_back(project):
    app = project.app("""
        class Blocks(Job):
            async def handle(self):
                for _ in range(4):
                    time.sleep(1.5)
                    await asyncio.sleep(0.1)
                open("go.open", "w").close()

        class Waits(Job):
            tries = 1
            timeout = 2.5
            async def handle(self):
                record("began")
                while not os.path.exists("go.open"):
                    await asyncio.sleep(0.01)
    """)
    jobqueue.dispatch_many([app.Waits(), app.Blocks()])
    project.drain()
    assert_all_succeed(project)
    assert len(project.records("began")) == 1


def test_a_job_that_ends_while_its_process_winds_up_has_still_timed_out(project):
    app = project.app("""
        import threading
        stopping = threading.Event()

        class Late(Job):
            tries = 1
            timeout = 0.1
            def handle(self):
                record("try")
                stopping.wait()

        @on("worker_stopping")
        def linger():
            stopping.set()
            time.sleep(0.5)
    """)
    app.Late().dispatch()
    project.worker()
    assert [job.reason for job in await_failures(project)] == ["timeout"]
    assert len(project.records("try")) == 1


def test_a_job_that_is_not_idempotent_is_not_retried_after_a_timeout(project):
    app = project.app("""
        class Wire(Job):
            n: int
            idempotent = False
            timeout = 0.3
            backoff = 0
            def handle(self):
                record("began", n=self.n)
                while True:
                    time.sleep(600 if self.n else 0.01)
    """)
    jobqueue.dispatch_many([app.Wire(n=0), app.Wire(n=1)])
    project.worker()
    assert [job.reason for job in await_failures(project, 2)] == ["outcome_unknown"] * 2
    assert runs(project, "began") == once_each(2)
