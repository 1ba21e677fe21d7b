"""Producers and workers that differ: in code, in clocks, in speed and in how they run."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import jobqueue
from tests.faults.common import (
    JOBS,
    SHORT_LEASE,
    assert_all_succeed,
    await_failures,
    await_log,
    once_each,
    runs,
)
from tests.support.waiting import wait_until


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_dispatch_works_from_forks_threads_and_event_loops_at_once(project, app):
    def in_turn(first):
        for n in range(first, first + 10):
            app.Quick(n=n).dispatch()

    async def together(first):
        await asyncio.gather(*(app.Quick(n=n).adispatch() for n in range(first, first + 10)))

    in_turn(0)
    fork = multiprocessing.get_context("fork")
    forks = [fork.Process(target=in_turn, args=[first]) for first in (10, 20, 30)]
    for process in forks:
        process.start()
    with ThreadPoolExecutor(24) as pool:
        threads = pool.map(in_turn, range(40, 240, 10))
        loops = pool.map(lambda first: asyncio.run(together(first)), range(240, 300, 10))
        list(threads), list(loops)
    for process in forks:
        process.join()
    project.drain()
    assert runs(project) == once_each(300)


def test_slow_jobs_behind_many_instant_ones_are_shared_and_not_hoarded(project):
    app = project.app(JOBS + "\n        class Instant(Job):\n            def handle(self): ...")
    flags = ("--concurrency", 2, "--log-level", "warning")
    jobqueue.dispatch_many([app.Instant()] * 5000 + [app.Gated(n=n) for n in range(20)])
    project.worker(*flags)
    project.await_records("began", 2)
    wait_until(lambda: project.client.status().queues["default"].ready == 18, what="a hand-back")
    project.worker(*flags)
    assert len({run.pid for run in project.await_records("began", 4)}) == 2
    project.open_gate("go")
    assert_all_succeed(project)
    assert runs(project) == once_each(20)


def test_retrying_all_while_the_jobs_keep_failing_gives_each_one_more_round(project):
    app = project.app("""
        class Broken(Job):
            n: int
            tries = 1
            def handle(self):
                record("ran", n=self.n)
                if os.path.exists("hold.open"):
                    gate("go")
                raise RuntimeError
    """)
    refs = jobqueue.dispatch_many(app.Broken(n=n) for n in range(500))
    project.worker("--log-level", "error")
    await_failures(project, 500)
    # Each page has failed again before the next is read.
    retried = project.client.retry_all(rate=None, progress=lambda _: project.await_idle())
    assert (retried.count, len(await_failures(project, 500))) == (500, 500)
    assert runs(project, "ran") == once_each(500) + once_each(500)

    project.open_gate("hold")
    with ThreadPoolExecutor() as pool:
        attempts = [pool.submit(project.client.retry, refs[0].id) for _ in range(2)]
    errors = {type(attempt.exception()) for attempt in attempts}
    assert errors == {type(None), jobqueue.WrongState}
    project.open_gate("go")
    await_failures(project, 500)
    assert runs(project, "ran")[0] == 3


def test_a_new_class_or_field_waits_for_a_worker_that_can_read_it(project):
    changed = """
        class Changed(Job):
            job_name = "changed"
            n: int
            {}
            tries = 1
            def handle(self):
                record("done", n=self.n, number=self.attempt.number)
    """
    project.write(changed.format(""), "old")
    added = "\n        class Added(Changed):\n            job_name = 'added'"
    app = project.app(changed.format("colour: str = 'red'") + added)
    jobqueue.dispatch_many([app.Changed(n=0, colour="blue"), app.Added(n=1)])
    old = project.worker(app="old")
    await_log(old, "put back for another worker")
    wait_until(lambda: old.output.count("put back for another worker") == 2)
    assert project.records("done") == []
    project.worker()
    assert_all_succeed(project)
    assert sorted((run.n, run.number) for run in project.records("done")) == [(0, 1), (1, 1)]


def test_a_job_that_no_worker_can_read_fails_after_ten_minutes_and_corrupt_bytes_at_once(
    project, server
):
    project.write("""
        class Other(Job):
            def handle(self): ...

        on("failed", lambda job, error: record("told", name=job.name))

        from jobqueue.engine.store import Store
        Store.skew = property(lambda _: 601 * os.path.exists("later.open"), lambda *_: None)
        """, "old")  # fmt: skip
    app = project.app(JOBS)
    unknown, corrupt = jobqueue.dispatch_many([app.Quick(n=0), app.Quick(n=1)])
    server.command("HSET", project.client.store.keys["jobs"], corrupt.id, b"\xff\x00")
    old = project.worker(app="old")
    project.await_records("told")
    wait_until(lambda: unknown.status() == "delayed")
    assert [job.id for job in project.client.failed()] == [corrupt.id]
    project.open_gate("later")
    project.await_records("told", name="app.Quick")
    assert old.stop() == 0

    assert project.client.show(unknown.id).reason == "unreadable"
    project.client.store.skew = 601
    project.client.retry(unknown.id)
    project.drain()
    assert runs(project) == once_each(1)


def test_clocks_that_differ_by_ten_minutes_affect_neither_delays_nor_leases(project, monkeypatch):
    app = project.app(
        JOBS
        + """
        true_time, skew = time.time, float(os.environ.get("SKEW", 0))
        if skew:
            time.time = lambda: true_time() + skew

        class Timed(Job):
            def handle(self):
                record("timed", at=true_time())
        """
    )
    jobqueue.dispatch_many(app.Gated(n=n) for n in range(2))
    behind = project.worker(*SHORT_LEASE, "--concurrency", 2, SKEW="-600")
    project.await_records("began", 2)
    project.worker(*SHORT_LEASE, "--concurrency", 3, SKEW="600")
    project.await_records("up", 2)
    dispatched = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: dispatched - 600)
        app.Timed().dispatch(delay=3)
    assert project.await_records("timed")[0].at >= dispatched + 3
    assert runs(project, "began") == once_each(2)

    behind.kill()
    project.await_records("began", 4)
    project.open_gate("go")
    assert_all_succeed(project)
