"""Redis restarts, goes silent, loses replies, forgets or fills up."""

import time

import pytest

import jobqueue
from jobqueue.engine import scripts
from tests.faults.common import (
    JOBS,
    SHORT_LEASE,
    assert_all_succeed,
    await_failures,
    await_log,
    once_each,
    runs,
)
from tests.support.project import Project
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until

WAITING = "waiting for Redis"
SETTLE = b'"succeeded":['


@pytest.fixture
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), "--appendonly", "yes") as running:
        yield running


def digest(script):
    return scripts.load(script).sha.encode()


def test_a_lost_reply_to_a_dispatch_stores_one_job(project, app, proxy):
    proxy.drop_next_reply(digest("dispatch"))
    with jobqueue.Client(proxy.url) as client:
        client.dispatch(app.Quick())
    assert (proxy.dropped, project.unfinished()) == (1, 1)


def test_lost_replies_to_a_claim_and_a_settle_strand_and_repeat_nothing(project, app, proxy):
    jobqueue.dispatch_many(app.Quick(n=n) for n in range(30))
    proxy.drop_next_reply(b'"call":1,')
    proxy.drop_next_reply(SETTLE)
    project.worker(JOBQUEUE_URL=proxy.url)
    assert_all_succeed(project)
    assert (proxy.dropped, runs(project)) == (2, once_each(30))


def test_a_lost_claim_is_found_although_redis_fails_again_during_the_search(
    project, app, proxy, server
):
    app.Quick().dispatch()
    server.command("ACL", "SETUSER", "default", "-hscan")
    proxy.drop_next_reply(b'"call":1,')
    await_log(project.worker(JOBQUEUE_URL=proxy.url), WAITING)
    server.command("ACL", "SETUSER", "default", "+hscan")
    assert_all_succeed(project)
    assert runs(project) == once_each(1)


def test_a_worker_waits_for_redis_at_boot_and_outlives_three_restarts(project, app, server):
    jobqueue.dispatch_many(app.Quick(n=n, seconds=0.02) for n in range(1000))
    server.stop()
    worker = project.worker("--log-level", "warning")
    await_log(worker, WAITING)
    server.start()
    for done in (50, 150, 250):
        project.await_records("done", done)
        server.restart()
    assert_all_succeed(project)
    assert runs(project) == once_each(1000)
    assert len(project.records("up")) == 1


def test_a_worker_keeps_its_outcomes_while_its_sockets_are_silent(project, app, proxy):
    app.Gated(n=0).dispatch()
    worker = project.worker(JOBQUEUE_URL=proxy.url)
    project.await_records("began")
    proxy.go_silent()
    project.open_gate("go")
    app.Quick(n=1).dispatch()
    await_log(worker, WAITING)
    proxy.restore()
    assert_all_succeed(project)
    assert runs(project) == once_each(2)
    assert len(project.records("up")) == 1


def test_living_workers_keep_their_jobs_through_an_outage_longer_than_the_lease(
    project, app, server
):
    jobqueue.dispatch_many(app.Gated(n=n) for n in range(2))
    for _ in range(2):
        project.worker("--lease", "3s", "--concurrency", 1)
    project.await_records("began", 2)
    server.stop()
    time.sleep(3.5)
    server.start()
    back = project.client.status().now

    def both_have_had_time_to_recover_the_other():
        seen = [(w.seen_at - back).total_seconds() for w in project.client.status().workers]
        return len(seen) == 2 and min(seen) > 2

    wait_until(both_have_had_time_to_recover_the_other)
    project.open_gate("go")
    assert_all_succeed(project)
    assert runs(project, "began") == once_each(2)


def test_a_worker_that_is_stopped_during_an_outage_waits_to_record_its_outcome(
    project, app, server
):
    app.Gated().dispatch()
    busy, idle = project.worker(), project.worker("--queue", "other")
    project.await_records("up", 2)
    project.await_records("began")
    server.stop()
    busy.process.terminate()
    project.open_gate("go")
    await_log(busy, WAITING)
    assert idle.stop() == 0
    server.start()
    assert busy.wait() == 0
    assert project.leftovers() == []


def test_a_worker_that_is_cut_off_stops_its_jobs_once_it_learns_they_were_taken(
    project, app, proxy
):
    app.Gated().dispatch()
    project.worker(*SHORT_LEASE, JOBQUEUE_URL=proxy.url)
    project.await_records("began")
    proxy.cut()
    project.worker(*SHORT_LEASE)
    _, second = project.await_records("began", 2)
    proxy.restore()
    project.await_records("up", 3)
    project.open_gate("go")
    assert_all_succeed(project)
    assert [run.pid for run in project.records("done")] == [second.pid]


def test_every_operation_takes_effect_once_after_a_script_flush(project, server):
    app = project.app("""
        class Flaky(Job):
            tries = 1
            def handle(self):
                record("try")
                gate("go")
                self.step("once", lambda: record("step"))
                assert len(open("ledger.jsonl").readlines()) > 2
    """)
    project.worker()
    for operation in (
        app.Flaky().dispatch,
        lambda: project.await_records("try"),
        lambda: project.open_gate("go"),
        lambda: await_failures(project),
        project.client.retry_all,
    ):
        server.command("SCRIPT", "FLUSH")
        operation()
    assert_all_succeed(project)
    assert [entry.event for entry in project.records()] == ["try", "step", "try"]


def test_a_full_redis_refuses_dispatches_whole_and_a_new_worker_drains_it(project, server):
    app = project.app("""
        class Heavy(Job):
            n: int
            text: str = "x" * 20_000
            backoff = 0
            def handle(self):
                assert self.n % 10 or self.attempt.number > 1
                record("done", n=self.n)
    """)
    jobqueue.dispatch_many(app.Heavy(n=n) for n in range(100))
    server.command("CONFIG", "SET", "maxmemory", 1)
    keys = set(server.command("KEYS", "*"))
    for options in ({}, {"delay": 60}, {"queue": "new"}):
        with pytest.raises(jobqueue.Unavailable, match="memory is full"):
            app.Heavy(n=100).dispatch(**options)
    assert (set(server.command("KEYS", "*")), project.unfinished()) == (keys, 100)
    project.drain()
    assert runs(project) == once_each(100)
    assert project.leftovers() == []


def test_an_evicting_policy_and_a_deleted_body_get_one_warning_each(project, app, server):
    server.command("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    refs = jobqueue.dispatch_many(app.Quick(n=n) for n in range(3))
    server.command("HDEL", project.client.store.keys["jobs"], refs[0].id)
    worker = project.drain("--processes", 2)
    warnings = [line for line in worker.logs() if line["level"] == "warning"]
    assert [line["job_id"] for line in warnings if "body is gone" in line["event"]] == [refs[0].id]
    assert len([line for line in warnings if "allkeys-lru" in line["event"]]) == 1
    assert runs(project) == {1: 1, 2: 1}
    assert project.leftovers() == []


def test_a_worker_goes_on_after_redis_is_wiped_under_it(project, app, server):
    app.Gated(n=0).dispatch()
    project.worker()
    project.await_records("began")
    server.command("FLUSHALL")
    app.Quick(n=1).dispatch(queue="after")
    project.open_gate("go")
    project.await_records("done", 2)
    assert_all_succeed(project)
    assert runs(project) == once_each(2)
    assert len(project.records("up")) == 1


def test_after_a_rollback_forgotten_outcomes_repeat_and_forgotten_claims_do_not(tmp_path):
    with RedisServer(tmp_path) as server, Project(tmp_path, server.url) as project:
        app = project.app(
            JOBS
            + """
        class First(Job):
            def handle(self):
                record("first")
                gate("first")
            """
        )
        app.First().dispatch()
        project.worker("--concurrency", 2)
        project.await_records("first")
        project.client.pause("default")
        running = app.Gated().dispatch()
        server.command("SAVE")
        project.client.resume("default")
        project.open_gate("first")
        project.await_records("began")
        wait_until(lambda: project.unfinished() == 1)

        server.kill()
        server.start()
        project.client.resume("default")
        project.await_records("first", 2)
        wait_until(lambda: running.status() == "running")
        project.open_gate("go")
        assert_all_succeed(project)
        assert runs(project, "began") == once_each(1)


def test_a_step_that_waits_for_redis_is_not_timed_out_but_its_job_still_can_be(project, proxy):
    app = project.app("""
        def charge():
            record("charging")
            gate("go")

        class Pays(Job):
            tries = 1
            timeout = 1.5
            def handle(self):
                self.step("charge", charge)
                record("paid")
                while True:
                    time.sleep(0.01)

        class AsyncPays(Pays):
            async def handle(self):
                await self.astep("charge", lambda: asyncio.to_thread(charge))
                record("paid")
                await asyncio.sleep(600)
    """)
    jobqueue.dispatch_many([app.Pays(), app.AsyncPays()])
    project.worker(JOBQUEUE_URL=proxy.url)
    project.await_records("charging", 2)
    proxy.cut()
    project.open_gate("go")
    time.sleep(2)
    proxy.restore()
    failed = [project.client.show(job.id) for job in await_failures(project, 2)]
    assert len(project.records("paid")) == 2
    assert [(job.reason, list(job.steps)) for job in failed] == [("timeout", ["charge"])] * 2
