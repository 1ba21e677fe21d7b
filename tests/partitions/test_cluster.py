"""Partitions on a real Cluster, whose nodes die, freeze and hand over slots."""

import pytest

import jobqueue
from jobqueue import State, Unavailable
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.partitions import moving
from tests.faults.common import await_log, once_each, runs
from tests.partitions.conftest import JOBS, leftovers, spread, store_in, tenant_in
from tests.support.waiting import wait_until

STEPPING = """
    class Stepping(Plain):
        def handle(self):
            record("began", n=self.n)
            gate("go")
            self.step("charge", lambda: None)
            super().handle()
"""


def test_while_the_homes_node_is_down_the_others_go_on(on_cluster):
    cluster, project = on_cluster
    app = project.app(JOBS + STEPPING)
    refs = [app.Stepping(n=n).dispatch() for n in range(6)]
    assert sorted(each.node for each in project.client.partitions())[::2] == sorted(
        f"127.0.0.1:{node.port}" for node in cluster.nodes
    )
    worker = project.worker()
    project.await_records("began", 6)

    home = cluster.node_for("{jobqueue}")
    home.stop()
    project.open_gate("go")
    for n in range(6, 18):
        app.Plain(n=n).dispatch()
    with jobqueue.Client(cluster.url) as newcomer:
        newcomer.dispatch(app.Plain(n=18))
        assert newcomer.status().missing_partitions == [0, 3]
    await_log(worker, "waiting for Redis")
    # The two that cannot store their step wait for that.
    stranded = set(range(6)) - {entry.n for entry in project.await_records("done", 17)}
    assert len(stranded) == 2
    with pytest.raises(Unavailable, match="unavailable"):
        refs[min(stranded)].status()
    with pytest.raises(Unavailable, match="2 of the 6 partitions"):
        project.client.pause("default")
    assert "2 partitions cannot be reached (0, 3)" in project.cli("failed").stderr
    assert ("partitions", "problem") in [(f.check, f.verdict) for f in project.client.doctor()]

    # It may not leave while it has something to tell that node.
    worker.process.terminate()
    home.start()
    assert worker.wait() == 0
    wait_until(lambda: not project.client.status().missing_partitions)
    assert (runs(project), runs(project, "began")) == (once_each(19), once_each(6))
    assert leftovers(project) == []


def test_a_migrating_slot_and_a_frozen_node_are_passed_over(on_cluster):
    cluster, project = on_cluster
    app = project.app(JOBS)
    refs = [app.Plain(n=n).dispatch() for n in range(6)]

    def dispatch_a_round():
        refs.extend([app.Plain(n=len(refs) + n).dispatch() for n in range(6)])

    cluster.migrate(project.client.store.partitions[1].keys.prefix, midway=dispatch_a_round)
    assert (spread(project)[1], sum(spread(project))) == (1, len(refs))

    frozen = cluster.node_for(project.client.store.partitions[2].keys.prefix)
    frozen.freeze()
    wait_until(lambda: jobqueue.Client().status().missing_partitions)
    dispatch_a_round()
    frozen.thaw()
    wait_until(lambda: not jobqueue.Client().status().missing_partitions)
    assert {ref.status() for ref in refs} == {State.READY}
    project.drain()
    assert runs(project) == once_each(len(refs))


def test_jobs_are_sent_on_from_a_node_that_is_full(on_cluster):
    cluster, project = on_cluster
    app = project.app(JOBS)
    home = project.client.store.routes()[0]
    [id] = store_in(home, project.client, [app.Plain()])
    Holder(home, "holder", 60).exchange(Report(), 1)
    cluster.node_for("{jobqueue}").command("CONFIG", "SET", "maxmemory", 1)
    report = Report(asking=[(id.encode(), {"guards": [{"partition": 1}]})])
    moving.send_on_asking(home, "holder", report)
    assert spread(project) == [0, 1, 0, 0, 0, 0]


def test_while_a_partition_migrates_no_action_claims_to_be_complete(on_cluster, monkeypatch):
    monkeypatch.setattr("jobqueue.partitions.partition.TRUST_FOR", 0)
    cluster, project = on_cluster
    app, client = project.app(JOBS), project.client
    job = app.Keyed(tenant=tenant_in(app, 1, of=6))
    client.pause("default", create=True)
    workflow = jobqueue.chain(job, job).dispatch(client=client)
    looks = []

    def act():
        looks.append(client.status().missing_partitions)
        for action in (client.retry_all, client.flush):
            with pytest.raises(Unavailable, match="1 of the 6 partitions"):
                action()
        if len(looks) == 1:
            with pytest.raises(Unavailable):
                workflow.cancel()
            for command in (["clear", "default"], ["cancel", "all"]):
                assert "Error: 1 of the 6 partitions" in project.cli(*command).stderr

    cluster.migrate(client.store.partition(1).keys.prefix, act)
    assert looks and all(missing == [1] for missing in looks)
    assert workflow.cancel()
