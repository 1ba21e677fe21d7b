"""A timeout stops the job, whatever it is doing, and harms no neighbour."""

import pytest

import jobqueue
from tests.faults.common import (
    JOBS,
    assert_all_succeed,
    await_death,
    await_failures,
    is_alive,
    once_each,
    runs,
)
from tests.support.waiting import wait_until

# Each try takes a file lock, which lasts as long as any thread or process of that try does.
HANGING = """
        import concurrent.futures, ctypes, fcntl, re, select, socket, subprocess, threading
        import urllib.request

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

        def wait_for_a_silent_server():
            with take_lock(), socket.create_server(("127.0.0.1", 0)) as server:
                url = f"http://127.0.0.1:{server.getsockname()[1]}"
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=600)

        def read_a_socket_from_c():
            with take_lock():
                near, far = socket.socketpair()
                ctypes.CDLL(None).recv(near.fileno(), ctypes.create_string_buffer(1), 1, 0)

        def select_a_dead_socket():
            with take_lock():
                near, far = socket.socketpair()
                select.select([near], [], [])

        def run_an_event_loop():
            asyncio.run(await_a_sleep())

        def wait_for_a_thread():
            thread = threading.Thread(target=read_a_dead_socket)
            thread.start()
            thread.join()

        def wait_for_a_future():
            concurrent.futures.ThreadPoolExecutor().submit(sleep).result()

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
                subprocess.run("sleep 600; true", shell=True, stdout=lock)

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

        async def await_a_thread_on_a_socket():
            await asyncio.to_thread(read_a_dead_socket)

        async def await_a_thread_on_a_subprocess():
            await asyncio.to_thread(run_a_subprocess)

        async def block_the_loop_on_a_socket():
            read_a_dead_socket()

        async def block_the_loop_on_a_subprocess():
            run_a_subprocess()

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

        class Usher(Job):
            # Keeps a slot on its thread until the loop is blocked.
            def handle(self):
                while not os.path.exists("lock"):
                    time.sleep(0.01)

        class HangsLonger(Hangs):
            timeout = 3  # Past the worker's next poll.

        class HangsTwice(Hangs):
            tries = 2

        class AsyncHangsTwice(AsyncHangs):
            tries = 2
"""

STOPPABLE = [
    "spin",
    "read_a_dead_socket",
    "wait_for_a_silent_server",
    "read_a_socket_from_c",
    "select_a_dead_socket",
    "run_a_subprocess",
    "run_an_event_loop",
    "wait_for_a_thread",
]
ASYNC_STOPPABLE = [
    "await_a_sleep",
    "await_a_subprocess",
    "await_a_thread_on_a_socket",
    "await_a_thread_on_a_subprocess",
    "block_the_loop_on_a_socket",
    "block_the_loop_on_a_subprocess",
]
SYNC = ["catch_everything", "wait_for_a_future"]
ASYNC = ["ignore_cancellation", "block_the_loop", "await_a_thread"]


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
    first, last = project.records("try")
    assert not is_alive(first.pid)
    await_death(last.pid)
    assert runs(project) == once_each(1)


def test_a_job_that_can_be_stopped_is_retried_beside_a_long_job_in_the_same_process(project, app):
    app.Gated().dispatch()
    project.worker()
    jobs = [app.HangsTwice(how=how) for how in STOPPABLE]
    for job in jobs + [app.AsyncHangsTwice(how=how) for how in ASYNC_STOPPABLE]:
        job.dispatch()
        (failed,) = wait_until(lambda: list(project.client.failed()), 20, f"{job.how} to fail")
        assert (failed.reason, failed.attempts) == ("timeout", 2)
        assert f"in {job.how}" in failed.error.traceback
        project.client.flush()
    assert len(project.records("up")) == 1
    assert project.records("overlap") == []


def test_with_one_slot_a_timeout_ends_a_sleep(project, app):
    app.HangsTwice(how="sleep").dispatch()
    project.worker("--concurrency", 1)
    assert_timed_out(project, tries=2)
    assert len(project.records("up")) == 1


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


def test_a_stuck_job_fails_at_once_and_is_killed_when_its_neighbours_have_finished(project, app):
    jobqueue.dispatch_many([app.Gated(n=0), app.AsyncGated(n=1), app.Hangs(how="sleep")])
    project.worker("--concurrency", 3)
    (told,) = project.await_records("told")
    (stuck,) = project.records("try")
    assert is_alive(stuck.pid) and told.timeout
    assert "in sleep" in next(iter(project.client.failed())).error.traceback
    app.Quick(n=2).dispatch()
    assert project.await_records("done", n=2)[0].pid == stuck.pid, "its slot has been replaced"
    project.open_gate("go")
    await_death(stuck.pid)
    assert_timed_out(project, tries=1)
    assert runs(project, "began") == once_each(2)
    assert runs(project) == once_each(3)


def test_calls_that_overrun_beside_long_jobs_cost_no_process_and_never_overlap(project):
    app = project.app(f"""{JOBS}
        class Overruns(Job):
            n: int
            timeout = 0.1
            backoff = 0
            def handle(self):
                record("call", n=self.n, number=self.attempt.number)
                try:
                    time.sleep(1.6 if self.attempt.number == 1 else 0)
                finally:
                    record("call", n=self.n, number=-self.attempt.number)

        on("retrying", lambda job, error: record("retrying", n=job.n))
    """)
    project.worker()
    for n in range(5):
        jobqueue.dispatch_many([app.Gated(n=n), app.Overruns(n=n)])
        project.await_records("retrying", n=n)
    project.await_records("call", 5, number=-2)
    for n in range(5):
        assert [call.number for call in project.records("call", n=n)] == [1, -1, 2, -2]
    assert runs(project, "retrying") == once_each(5)
    assert len(project.records("up")) == 1
    project.open_gate("go")
    assert_all_succeed(project)


def test_a_timeout_kills_no_subprocess_of_a_neighbour(project):
    app = project.app(f"""{JOBS}
        import subprocess
        WAIT = "until [ -e go.open ]; do sleep 0.05; done"

        class Shells(Job):
            tries = 1
            def handle(self):
                subprocess.run(WAIT, shell=True, check=True)

        class AsyncShells(Shells):
            async def handle(self):
                assert await (await asyncio.create_subprocess_shell(WAIT)).wait() == 0

        class Polls(Shells):
            async def handle(self):
                process = subprocess.Popen(WAIT, shell=True)
                while process.poll() is None:
                    await asyncio.sleep(0.02)
                assert process.returncode == 0

        class Naps(Job):
            tries = 2
            timeout = 0.3
            backoff = 0
            async def handle(self):
                await asyncio.sleep(600)
    """)
    jobqueue.dispatch_many([app.Naps(), app.Shells(), app.AsyncShells(), app.Polls()])
    project.worker()
    wait_until(project.client.count_failed)
    project.open_gate("go")
    assert [(job.job, job.attempts) for job in await_failures(project)] == [("app.Naps", 2)]
    assert len(project.records("up")) == 1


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
    jobqueue.dispatch_many([app.AsyncHangs(how="block_the_loop"), app.Usher(), app.AsyncGated()])
    project.open_gate("go")
    project.worker("--concurrency", 2)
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


PAUSED_AT_THE_TIMEOUT = """
        import pathlib, socket
        from jobqueue.worker.execution.slots import interrupting

        def raise_and_pause(*arguments, raise_in=interrupting.raise_in):
            raise_in(*arguments)
            time.sleep(1.2)
            thawed_at.append(time.monotonic())

        def running_after_the_thaw(thread, file_of=interrupting._system_call_file):
            if time.monotonic() > thawed_at[0] + 0.3:
                return file_of(thread)
            pathlib.Path("syscall").write_text("running")
            return pathlib.Path("syscall")

        thawed_at = []
        if os.environ.get("PAUSES"):
            interrupting.raise_in = raise_and_pause
            interrupting._system_call_file = running_after_the_thaw

        class Reads(Job):
            tries = 1
            timeout = 0.2

            def handle(self):
                near, far = socket.socketpair()
                try:
                    near.recv(1)
                finally:
                    record("stopped")
"""


def test_a_socket_is_shut_although_the_process_pauses_just_after_the_timeout(project):
    app = project.app(PAUSED_AT_THE_TIMEOUT)
    app.Reads().dispatch()
    project.worker(PAUSES="1")
    project.await_records("stopped", timeout=20)
    assert [job.reason for job in await_failures(project)] == ["timeout"]
