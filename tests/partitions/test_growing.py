"""When the number of partitions may grow, and how that meets a crash or a failover."""

import math

import pytest

import jobqueue
from jobqueue import ConfigError, ResultTimeout, Unavailable, WrongState
from jobqueue.engine.transitions import dispatching, leases, operating
from jobqueue.partitions import growing
from jobqueue.partitions.namespace import Namespace
from tests.partitions.conftest import JOBS, spread, tenant_away_from_home, tenant_in
from tests.support.envelopes import envelope_of
from tests.support.waiting import wait_until


def formats(store, count):
    partitions = map(store.partition, range(count))
    return [each.link.call("HGET", each.keys["meta"], "format") for each in partitions]


def test_it_only_grows_and_only_while_no_worker_is_up(project, app):
    client = project.client
    for count in (0, 65, "12", True):
        with pytest.raises(ConfigError, match="1 to 64"):
            client.set_partitions(count)
    worker = project.worker()
    wait_until(lambda: client.status().workers)
    with pytest.raises(WrongState, match=r"is up\. Stop the workers"):
        client.set_partitions(4)
    assert worker.stop() == 0
    client.set_partitions(4)
    refused = project.cli("partitions", 2)
    assert (refused.returncode, "only grows" in refused.stderr) == (1, True)
    assert len(project.cli("partitions", "--json").stdout.splitlines()) == 4


def test_a_key_that_would_move_refuses_it(project, app):
    stays = app.Unique(tenant=tenant_in(app, 0)).dispatch()
    ref = app.Unique(tenant=tenant_away_from_home(app, 4)).dispatch()
    with pytest.raises(WrongState, match=f"{ref.id}.*Stop dispatching"):
        project.client.set_partitions(4)
    assert not project.client.store.needs_routing
    ref.cancel()
    project.client.set_partitions(4)
    assert app.Unique(tenant=tenant_in(app, 0)).dispatch().id == stays.id


GUARDED = """
    class Rare(Keyed):
        guards = [RateLimit("api:{tenant}", "1/h")]

    class Broken(Keyed):
        guards = [CircuitBreaker("api:{tenant}")]
"""


def test_a_rate_limit_refuses_it_until_it_has_run_out(project):
    app = project.app(JOBS + GUARDED)
    jobqueue.dispatch_many(app.Rare(tenant=tenant) for tenant in range(5))
    project.drain()
    with pytest.raises(WrongState, match="split the state of the guard 'rate:api:"):
        project.client.set_partitions(12)
    project.client.store.skew = 3700
    project.client.set_partitions(12)


def test_a_breaker_refuses_it_only_if_it_is_not_closed(project):
    app, client = project.app(JOBS + GUARDED), project.client
    tenant = tenant_in(app, 5)
    app.Broken(tenant=tenant).dispatch()
    project.drain()
    client.set_partitions(2)
    app.Broken(tenant=tenant).dispatch()
    project.drain()
    assert project.cli("breaker", "open", f"api:{tenant}").returncode == 0
    with pytest.raises(WrongState, match="breaker:api:"):
        client.set_partitions(12)


@pytest.mark.parametrize("intruder", ["producer", "worker"])
def test_what_comes_after_the_check_cancels_it(project, app, server, monkeypatch, intruder):
    job = app.Unique(tenant=tenant_away_from_home(app, 4))

    def intrude(*_):
        with jobqueue.Client(server.url) as other:
            if intruder == "producer":
                other.dispatch(job)
            else:
                leases.heartbeat(other.store, "late", {}, [], lease=60)

    monkeypatch.setattr(growing, "_copy_settings", intrude)
    with pytest.raises(WrongState, match="has come meanwhile"):
        project.client.set_partitions(4)
    assert job.dispatch().duplicate == (intruder == "producer")
    assert spread(project) == [1]


@pytest.mark.parametrize("before", [1, 2])
def test_a_result_is_awaited_in_a_partition_that_has_just_been_added(project, app, server, before):
    project.client.set_partitions(before)
    with jobqueue.Client(server.url) as reader:
        reader.status()
        project.client.set_partitions(3)
        with pytest.raises(ResultTimeout):
            reader.job(app.Keyed(tenant=tenant_in(app, 2)).dispatch().id).result(timeout=0.01)


def test_a_number_is_not_passed_on_before_the_homes_replicas_have_it(project, server):
    store = project.client.store
    project.client.set_partitions(2)
    before = store.layout
    store.swap_layout(before, before.planning(3).grown())
    newcomer = Namespace(f"{server.url}?replicas=1", "jobqueue")
    with pytest.raises(Unavailable, match="replicas"):
        newcomer.every()
    assert newcomer.layout.partitions == 1
    newcomer.close()


def test_a_confirmed_number_is_read_without_a_write(project, server):
    project.client.set_partitions(3)
    server.command("CONFIG", "SET", "min-replicas-to-write", 1)
    with jobqueue.Client(server.url) as newcomer:
        assert len(newcomer.partitions()) == 3


def test_a_pause_that_comes_during_a_change_reaches_every_partition(project, server, monkeypatch):
    project.client.set_partitions(3)
    read, operators = growing._settings_of, [jobqueue.Client(server.url)]

    def read_just_before_a_pause(partition):
        settings = read(partition)
        if operators:
            with operators.pop() as operator:
                operator.pause("default", create=True)
        return settings

    monkeypatch.setattr(growing, "_settings_of", read_just_before_a_pause)
    project.client.set_partitions(3)
    assert [read(each)[0] for each in project.client.store.routes()] == [{b"default"}] * 3


def test_a_pause_that_is_overtaken_by_a_change_reaches_the_new_partitions(project, server):
    store = project.client.store
    project.client.set_partitions(2)
    store.every()
    with jobqueue.Client(server.url) as operator:
        operator.set_partitions(4)
    store._checked_at = math.inf  # It goes by the two that it has just seen.
    operating.control(store, "pause", "mail")
    assert [growing._settings_of(each)[0] for each in store.routes()] == [{b"mail"}] * 4


def test_layouts_of_one_version_give_way_to_that_with_more_partitions(project, server):
    """As when a failover has taken back a change, and the plan was then cancelled at home."""
    store = project.client.store
    project.client.set_partitions(2)
    before = store.layout
    lost, cancelled = before.planning(4).grown(), before.planning(4).planning(0)
    store.swap_layout(before, cancelled)
    store.partition(1).swap_layout(before, lost)
    for _ in range(2):
        with jobqueue.Client(server.url) as newcomer:
            newcomer.partitions()
            newcomer.store.connect()
    assert formats(store, 4) == [str(lost).encode()] * 4


def test_an_outage_after_the_change_says_to_repeat_it_and_that_finishes_it(project, monkeypatch):
    def is_away(_, numbers):
        if not project.client.store.layout.planned:
            raise Unavailable("A node is away.")

    with monkeypatch.context() as patch:
        patch.setattr(growing, "_copy_settings", is_away)
        with pytest.raises(Unavailable, match=r"may be 3 by now\. Repeat"):
            project.client.set_partitions(3)
    store = project.client.store
    store.call("SADD", store.keys["paused"], "mail")
    project.client.set_partitions(3)
    assert formats(store, 3) == [str(store.layout).encode()] * 3
    assert [each.call("SMEMBERS", each.keys["paused"]) for each in store.routes()] == [
        [b"mail"]
    ] * 3


def test_a_repeat_does_not_prolong_a_receipt_that_has_been_forgotten(project, app):
    store = project.client.store
    envelopes = [envelope_of(project.client, app.Plain())]
    dispatching.send_once(store, envelopes, dispatching.Receipt("row"))
    dispatching.forget_receipts(store, ["row"])
    dispatching.send_once(store, envelopes, dispatching.Receipt("row"))
    assert 0 < store.call("TTL", store.keys.receipt("row")) <= 120
    assert spread(project) == [1]


def test_an_ordered_job_whose_class_has_gained_partition_by_refuses_it(project):
    ordered = (
        JOBS
        + """
    class Ordered(Plain):
        tenant: int
        ordered_by = "gained:{tenant}"
"""
    )
    ref = project.app(ordered).Ordered(tenant=1).dispatch(delay="1h")
    project.app(ordered + '        partition_by = "{tenant}"\n')
    project.drain()
    with pytest.raises(WrongState, match=ref.id):
        project.client.set_partitions(12)
