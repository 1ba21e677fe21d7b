"""A change of the number of partitions meets a crash, a failover, or its own reversal."""

import math
import sys
from contextlib import contextmanager

import pytest

import jobqueue
from jobqueue import Unavailable, WrongState
from jobqueue.engine.transitions import dispatching, leases, operating
from jobqueue.engine.transitions.holder import Holder, Report
from jobqueue.partitions import resizing
from jobqueue.partitions.namespace import Namespace
from jobqueue.worker.protocol.launch import Loaded
from jobqueue.worker.protocol.options import WorkerOptions
from jobqueue.worker.supervisor.keeper import Keeper
from tests.faults.test_keeper import Owner
from tests.partitions.conftest import spread, tenant_away_from_home
from tests.support.envelopes import envelope_of
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def no_wait_for_other_processes(monkeypatch):
    monkeypatch.setattr(resizing, "TRUST_FOR", 0)


@contextmanager
def keeper_of(url):
    """After its first round. With so long a lease, it makes another only when it has a reason."""
    owner = Owner()
    app = Loaded(url, "jobqueue", True, 1, [], [], has_credentials=False)
    keeper = Keeper(app, WorkerOptions(lease=3600), owner)
    keeper.new_holder()
    keeper.start()
    try:
        owner.beats.get(timeout=30)
        yield keeper
    finally:
        keeper.leave()
        keeper.thread.join()


def formats(store, count):
    partitions = map(store.partition, range(count))
    return [each.link.call("HGET", each.keys["meta"], "format") for each in partitions]


def test_a_partition_comes_back_without_the_leases_that_nobody_has_renewed(project):
    client, store = project.client, project.client.store
    client.set_partitions(2)
    client.set_partitions(1)
    leases.heartbeat(store.partition(1), "late", {}, ["late.1"], lease=0)
    client.set_partitions(2)
    assert leases.heartbeat(store.partition(1), "other", {}, [], lease=60).expired == []


def test_a_removed_partition_keeps_only_what_expires(project, app, server):
    project.client.set_partitions(2)
    tenant = tenant_away_from_home(app, 2)
    jobqueue.chain(app.Keyed(tenant=tenant), app.Keyed(tenant=tenant)).dispatch()
    project.drain()
    at_home = set(server.command("KEYS", "{jobqueue}:*"))
    project.client.set_partitions(1)
    keys = project.client.store.partition(1).keys
    left = server.command("KEYS", keys.prefix + b"*")
    assert [key for key in left if server.command("TTL", key) == -1] == [keys["meta"]]
    assert keys["ended"] in left
    assert at_home <= set(server.command("KEYS", "{jobqueue}:*"))


def test_jobs_in_a_partition_that_is_out_of_use_are_kept_until_it_is_back(project, app):
    client = project.client
    client.set_partitions(2)
    client.set_partitions(1)
    dispatching.store_in(client.store.partition(1), [envelope_of(client, app.Plain())])
    client.set_partitions(2)
    project.drain()
    assert len(project.records("done")) == 1


def test_a_death_is_recovered_in_partitions_that_the_parent_had_not_heard_of(project, app, server):
    with keeper_of(server.url) as keeper:
        [holder] = keeper.holders
        project.client.set_partitions(2)
        ref = app.Keyed(tenant=tenant_away_from_home(app, 2)).dispatch()
        Holder(project.client.store.routes()[1], holder, 3600).exchange(Report(), 1)
        assert ref.status() == "running"
        keeper.bury(leases.Death(holder, "it was killed"))
        wait_until(lambda: not keeper.deaths)
        assert ref.status() == "ready"


def test_a_parent_learns_of_partitions_that_are_back_while_the_home_is_down(on_cluster):
    cluster, project = on_cluster
    with keeper_of(cluster.url) as keeper:
        project.client.set_partitions(1)
        keeper.nudge()
        wait_until(lambda: keeper.store.layout.partitions == 1)
        project.client.set_partitions(3)
        cluster.node_for("{jobqueue}").stop()
        keeper.nudge()
        second = project.client.store.partition(1)
        wait_until(lambda: second.call("ZSCORE", second.keys["leases"], *keeper.holders))


def test_a_number_is_not_passed_on_before_the_homes_replicas_have_it(project, server):
    store = project.client.store
    project.client.set_partitions(2)
    before = store.layout
    store.swap_layout(before, before.next(partitions=3))
    newcomer = Namespace(f"{server.url}?replicas=1", "jobqueue")
    with pytest.raises(Unavailable, match="replicas"):
        newcomer.reachable()
    assert newcomer.layout.partitions == 1
    newcomer.close()


def test_a_confirmed_number_is_read_without_a_write(project, server):
    project.client.set_partitions(3)
    server.command("CONFIG", "SET", "min-replicas-to-write", 1)
    with jobqueue.Client(server.url) as newcomer:
        assert len(newcomer.partitions()) == 3


def test_a_pause_that_comes_during_a_change_reaches_every_partition(project, server, monkeypatch):
    project.client.set_partitions(3)
    read, operators = resizing._paused, [jobqueue.Client(server.url)]

    def read_just_before_a_pause(partition):
        paused = read(partition)
        if operators:
            with operators.pop() as operator:
                operator.pause("default", create=True)
        return paused

    monkeypatch.setattr(resizing, "_paused", read_just_before_a_pause)
    project.client.set_partitions(3)
    assert [read(each) for each in project.client.store.routes()] == [{b"default"}] * 3


def test_a_pause_that_is_overtaken_by_a_change_reaches_the_new_partitions(project, server):
    store = project.client.store
    project.client.set_partitions(2)
    store.reachable()
    with jobqueue.Client(server.url) as operator:
        operator.set_partitions(4)
    store._checked_at = math.inf  # It goes by the two that it has just seen.
    operating.control(store, "pause", "mail")
    assert [resizing._paused(each) for each in store.routes()] == [{b"mail"}] * 4


def test_a_command_does_not_complete_the_plan_of_another(project, server, monkeypatch):
    """Its own was cancelled by a keyed dispatch, which its check has therefore not seen."""

    def cancel_and_plan_anew(namespace, numbers):
        with jobqueue.Client(server.url) as other, monkeypatch.context() as patch:
            other.store.connect()
            other.store.cancel_plan(other.store.layout)
            patch.setattr(resizing, "_check", lambda *_: sys.exit())
            patch.setattr(other.store, "cancel_plan", lambda plan: None)
            with pytest.raises(SystemExit):
                resizing._change(other.store, 6)

    monkeypatch.setattr(resizing, "_copy_pauses", cancel_and_plan_anew)
    monkeypatch.setattr(resizing, "_finish", lambda namespace: None)
    with pytest.raises(WrongState, match="Someone else"):
        project.client.set_partitions(6)
    assert len(project.client.partitions()) == 1


def test_a_holder_that_redis_is_ahead_of_is_in_step_after_one_call(project, app):
    store, ref = project.client.store, app.Plain().dispatch()
    store.call("SET", store.keys.receipt("holder"), 5000)
    holder = Holder(store, "holder", 60)
    assert not holder.exchange(Report(), 1).in_step
    assert holder.exchange(Report(), 1).ids == [ref.id.encode()]


def test_layouts_of_one_version_give_way_to_that_with_more_partitions(project, server):
    """As when a failover has taken back a change, and the plan was then cancelled at home."""
    store = project.client.store
    project.client.set_partitions(2)
    before = store.layout
    lost, cancelled = before.next(partitions=4), before.next()
    store.swap_layout(before, cancelled)
    store.partition(1).swap_layout(before, lost)
    for _ in range(2):
        with jobqueue.Client(server.url) as newcomer:
            newcomer.partitions()
            newcomer.store.connect()
    assert formats(store, 4) == [str(lost).encode()] * 4


def test_an_outage_after_the_change_says_to_repeat_it_and_that_finishes_it(project, monkeypatch):
    def is_away(*_):
        raise Unavailable("A node is away.")

    with monkeypatch.context() as patch:
        patch.setattr(resizing, "_finish", is_away)
        with pytest.raises(Unavailable, match=r"may be 3 by now\. Repeat"):
            project.client.set_partitions(3)
    store = project.client.store
    store.call("SADD", store.keys["paused"], "mail")
    project.client.set_partitions(3)
    assert formats(store, 3) == [str(store.layout).encode()] * 3
    assert [each.call("SMEMBERS", each.keys["paused"]) for each in store.routes()] == [
        [b"mail"]
    ] * 3


def test_the_only_partition_is_listed_once_if_it_was_away_a_moment_ago(project, monkeypatch):
    project.client.set_partitions(2)
    project.client.set_partitions(1)
    monkeypatch.setattr("jobqueue.partitions.namespace._answers", lambda _: False)
    monkeypatch.setattr("jobqueue.partitions.namespace.TRUST_FOR", 0)
    assert spread(project) == [None]


def test_a_repeat_does_not_prolong_a_receipt_that_has_been_forgotten(project, app):
    store = project.client.store
    envelopes = [envelope_of(project.client, app.Plain())]
    dispatching.send_once(store, envelopes, dispatching.Receipt("row"))
    dispatching.forget_receipts(store, ["row"])
    dispatching.send_once(store, envelopes, dispatching.Receipt("row"))
    assert 0 < store.call("TTL", store.keys.receipt("row")) <= 120
    assert spread(project) == [1]


def test_a_partition_that_has_been_removed_is_no_longer_missing(on_cluster, monkeypatch):
    monkeypatch.setattr("jobqueue.partitions.namespace.TRUST_FOR", 0)
    cluster, project = on_cluster
    store = project.client.store
    cluster.node_for(store.partition(1).keys.prefix).stop()
    store.reachable()
    assert store.missing == [1, 4]
    store.adopt(store.layout.next(partitions=3))
    assert store.missing == [1]
