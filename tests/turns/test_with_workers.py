"""Whose turn it is, under real workers."""

import subprocess
import sys
from collections import Counter

from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from tests.support.project import Project
from tests.support.servers import RedisServer
from tests.support.topologies import await_replication
from tests.support.waiting import wait_until

APP = """
    class Step(Job):
        n: int
        seconds: float = 0
        gate: str = ""

        def handle(self):
            record("began", n=self.n, queue=self.attempt.queue)
            time.sleep(self.seconds)
            if self.gate:
                gate(self.gate)

    class Noop(Job):
        def handle(self): ...

    class Hook(Step):
        ordered_by = "hook"
        tries = 1

        def handle(self):
            super().handle()
            assert self.n >= 0

    class Export(Job):
        tenant: str
        seconds: float
        fair_by = "{tenant}"

        def handle(self):
            began = time.monotonic()
            time.sleep(self.seconds)
            record("export", tenant=self.tenant, took=time.monotonic() - began)
"""


def numbers(project):
    return [entry.n for entry in project.records("began")]


def test_prefetched_jobs_do_not_keep_an_urgent_one_from_the_next_slot(project):
    app = project.app(APP)
    # The quick jobs make the worker claim far ahead, just as the slow ones begin.
    app.dispatch_many([app.Noop()] * 3000 + [app.Step(n=0, gate="first")])
    app.dispatch_many(app.Step(n=n, gate="rest") for n in range(1, 2000))
    project.worker("--concurrency", 1, "--log-level", "warning")
    project.await_records("began")
    app.Step(n=-1).dispatch(priority=1)
    wait_until(lambda: project.client.status().queues["default"].running == 1)
    project.open_gate("first")
    project.await_records("began", 3)
    assert numbers(project) == [0, -1, 1]


def test_a_slow_and_a_quick_tenant_get_the_same_share_of_the_slots(project):
    app = project.app(APP)
    app.dispatch_many([app.Export(tenant="slow", seconds=0.2)] * 500)
    app.dispatch_many([app.Export(tenant="quick", seconds=0.02)] * 5000)
    project.worker("--concurrency", 8, "--log-level", "warning")
    project.await_records("export", 20, tenant="slow")
    runs = Counter(entry.tenant for entry in project.records("export"))
    # Equal starts would give 1, and equal slots 10 on a machine with nothing else to do.
    assert 3 < runs["quick"] / runs["slow"] < 14


def test_weights_share_a_worker_between_queues(project):
    app = project.app(APP)
    for queue in ("high", "default"):
        app.dispatch_many([app.Step(n=0, seconds=0.005)] * 60, queue=queue)
    project.drain("--concurrency", 1, "--queue", "default, High=3")
    assert Counter(e.queue for e in project.records("began")[:40]) == {"high": 30, "default": 10}


def test_order_holds_through_a_kill_and_the_commands_name_what_blocks_a_key(project):
    app = project.app(APP)
    jobs = [app.Hook(n=0), app.Hook(n=1, gate="one"), app.Hook(n=-1), app.Hook(n=2)]
    _, running, failing, last = [job.dispatch().id for job in jobs]
    first = project.worker("--lease", "2s")
    project.await_records("began", 2)
    assert project.client.show(last).held_up_by == running
    project.worker("--lease", "2s")
    first.kill()
    project.open_gate("one")
    wait_until(lambda: project.client.status().failed)

    assert numbers(project) == [0, 1, 1, -1]
    assert f"Blocked by the failed job {failing}" in project.cli("show", last).stdout
    assert "1 ordering key blocked" in project.cli("status").stdout
    assert "Failed jobs block ordering keys in default" in project.cli("doctor").stdout
    project.client.forget(failing)
    project.await_idle()
    assert numbers(project)[4:] == [2]
    assert project.client.status().queues["default"].blocked_keys == 0

    project.client.pause("default")
    _, second = [app.Noop().dispatch() for _ in range(2)]
    assert "2 in line" in project.cli("show", second.id).stdout


def test_a_failover_cannot_forget_the_end_of_a_job_whose_successor_has_started(tmp_path_factory):
    folders = [tmp_path_factory.mktemp(name) for name in ("primary", "replica", "project")]
    with (
        RedisServer(folders[0]) as primary,
        RedisServer(folders[1], "--replicaof", "127.0.0.1", str(primary.port)) as replica,
    ):
        await_replication(primary, 1)
        with Project(folders[2], primary.url) as project:
            app = project.app(APP)
            app.dispatch_many([app.Noop()] + [app.Hook(n=n) for n in range(2)])
            holder = Holder(project.client.store, "h", 60)

            def exchange(succeeded):
                primary.command("CONFIG", "RESETSTAT")
                ids = holder.exchange(Report(succeeded=succeeded), 1).ids
                return ids, "cmdstat_wait" in primary.info("commandstats")

            plain, has_waited = exchange([])
            assert not has_waited
            first, _ = exchange(plain)
            second, has_waited = exchange(first)
            assert has_waited
            primary.kill()
            replica.command("REPLICAOF", "NO", "ONE")
            assert replica.command("HKEYS", project.client.store.keys["jobs"]) == second


def test_the_webhook_example_delivers_in_order_through_an_outage(project):
    worker = project.worker(app="examples.ordered_webhooks", no_proxy="127.0.0.1")
    command = [sys.executable, "-m", "examples.ordered_webhooks"]
    ran = subprocess.run(command, env=project.environment, capture_output=True, text=True)
    lines = ran.stdout.splitlines()
    events = ["created", "paid", "shipped", "delivered"]
    assert [line for line in lines if "/flaky" in line] == ["/flaky refused created"] * 3 + [
        f"/flaky received {event}" for event in events
    ]
    assert [line.split()[-1] for line in lines if "/steady" in line] == events
    assert worker.logs("circuit opened")[0]["breaker"] == "webhook:flaky"
