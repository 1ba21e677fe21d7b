"""An id names its partition, and an idempotency key holds in all of them."""

import asyncio

import pytest

import jobqueue
from jobqueue import ConfigError, State
from jobqueue.engine.transitions import dispatching
from jobqueue.model.names import new_id, to_id
from jobqueue.partitions import pointers
from jobqueue.partitions.addresses import Turns, address_of, new_id_in
from jobqueue.partitions.layout import MAX_PARTITIONS
from tests.partitions.conftest import inherit, script_calls, spread, tenant_in
from tests.support.envelopes import envelope_of


def ids_by_partition(project, key="jobs"):
    return {
        id.decode(): each.number
        for each in project.client.store.every()
        for id in each.call("HKEYS", each.keys[key])
    }


def test_an_id_names_any_partition_however_it_is_typed():
    for number in range(MAX_PARTITIONS):
        assert address_of(to_id(f" {new_id_in(number).upper()},")) == number
    assert address_of(new_id()) is None


def test_a_look_up_is_one_call(project, app, server):
    project.client.set_partitions(48)
    refs = [project.client.dispatch(app.Keyed(tenant=tenant)) for tenant in range(10)]
    server.command("CONFIG", "RESETSTAT")
    assert {ref.status() for ref in refs} == {State.READY}
    assert script_calls(server) == 10
    assert project.client.job(new_id_in(63)).status() is State.UNKNOWN


@pytest.mark.parametrize("before", [1, 3])
def test_a_producer_that_has_not_heard_of_a_growth_gets_true_ids(project, app, server, before):
    project.client.set_partitions(before)
    jobs = [app.Keyed(tenant=tenant_in(app, number)) for number in (7, 8)]
    ways = [
        lambda client: [client.dispatch(jobs[0])],
        lambda client: [asyncio.run(client.adispatch(jobs[0]))],
        lambda client: client.dispatch_many(jobs),
    ]
    clients = [jobqueue.Client(server.url) for _ in ways]
    for client in clients:
        client.ping()
    project.client.set_partitions(12)
    refs = [ref for way, client in zip(ways, clients, strict=True) for ref in way(client)]
    assert ids_by_partition(project) == {ref.id: address_of(ref.id) for ref in refs}
    assert [(address_of(ref.id), ref.duplicate) for ref in refs] == [(7, False)] * 3 + [(8, False)]
    for client in clients:
        client.close()


@pytest.mark.parametrize("knows_the_layout", [True, False])
def test_a_workflow_and_its_members_are_found(project, app, server, knows_the_layout):
    project.client.set_partitions(12)
    guarded = app.Limited(tenant=tenant_in(app, 5))
    members = (job for job in [app.Plain(), guarded, *[app.Plain()] * 600])
    with jobqueue.Client(server.url) as client:
        if knows_the_layout:
            client.ping()
        ref = jobqueue.chain(jobqueue.batch(members), then=app.Plain()).dispatch(client=client)
    stored = ids_by_partition(project) | ids_by_partition(project, "flows")
    assert (len(stored), set(stored.values())) == (605, {5})
    assert set(map(address_of, stored)) == {5 if knows_the_layout else None}
    assert project.client.workflow(ref.id).progress().total == 1
    assert State.UNKNOWN not in {
        project.client.job(id).status() for id in ids_by_partition(project)
    }


def test_a_hook_job_has_the_address_of_its_partition(project):
    app = project.app("""
        class Announced(Job):
            tries = 1
            def handle(self): raise OSError("down")
            def failed(self, error):
                record("hook")
                gate("go")
    """)
    project.client.set_partitions(3)
    for _ in range(3):
        project.client.dispatch(app.Announced())
    project.worker("-c", 4)
    project.await_records("hook", 3)
    stored = ids_by_partition(project)
    assert (len(stored), stored) == (6, {id: address_of(id) for id in stored})
    project.open_gate("go")


def test_ids_of_format_1_are_found_in_any_partition(project, app):
    inherit(project, 3)
    envelopes = [envelope_of(project.client, app.Plain())._replace(id=new_id()) for _ in range(3)]
    for partition, envelope in zip(project.client.store.routes(), envelopes, strict=True):
        dispatching.store_in(partition, [envelope])
    project.client.set_partitions(6)
    assert [project.client.job(each.id).cancel() for each in envelopes] == [True] * 3
    assert {project.client.job(each.id).status() for each in envelopes} == {State.CANCELLED}


def test_turns_start_short_and_grow():
    turns, numbers = Turns(), []
    for _ in range(20_000):
        numbers.append(turns.next(12))
        turns.note_call()
    assert sorted(numbers[:12]) == [*range(12)]
    assert len(set(numbers[-200:])) <= 2
    assert set(numbers[-6000:]) == {*range(12)}


@pytest.mark.parametrize("counts", [(1, 12), (3, 3), (3, 12)], ids=str)
def test_an_idempotency_key_holds_in_the_whole_namespace(project, app, counts):
    client = project.client
    client.set_partitions(counts[0])
    keyed = client.dispatch(app.Keyed(tenant=tenant_in(app, 7)), idempotency_key="keyed")
    plain = client.dispatch(app.Plain(), idempotency_key="plain")
    flow = jobqueue.chain(app.Keyed(tenant=1)).dispatch(client=client, idempotency_key="flow")
    client.set_partitions(counts[1])
    for tenant in range(6):
        job = app.Keyed(tenant=tenant)
        repeats = [
            client.dispatch(job, idempotency_key="keyed"),
            client.dispatch(app.Plain(), idempotency_key="plain"),
            jobqueue.chain(job).dispatch(client=client, idempotency_key="flow"),
        ]
        assert [(r.id, r.duplicate) for r in repeats] == [
            (r.id, True) for r in (keyed, plain, flow)
        ]
        with pytest.raises(ConfigError, match="idempotency_key"):
            client.dispatch(job, idempotency_key="plain")
    assert client.job(idempotency_key="keyed").id == keyed.id
    assert sum(spread(project)) == 3


def test_a_key_whose_first_sender_died_is_stored_by_the_next(project, app, monkeypatch):
    """It is checked where the first job would have gone, and the second is sent on from there."""
    client = project.client
    client.set_partitions(12)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(dispatching, "store_in", lambda *_, **__: 1 / 0)
        client.dispatch(app.Limited(tenant=tenant_in(app, 3)), idempotency_key="order")
    ref = client.dispatch(app.Limited(tenant=tenant_in(app, 4)), idempotency_key="order")
    assert (ref.duplicate, ref.status()) == (False, State.READY)
    project.drain()
    assert (len(project.records("done")), ref.status()) == (1, State.SUCCEEDED)
    assert client.job(idempotency_key="order").id == ref.id


def test_the_pointer_of_a_key_lasts_as_long_as_the_key(project, app):
    client = project.client
    client.set_partitions(3)
    client.dispatch(app.Keyed(tenant=tenant_in(app, 1)), idempotency_key="order")
    home, target, _ = client.store.routes()
    [name] = home.call("HKEYS", home.keys["pointers:names"])

    def is_kept():
        home.skew += 2 * 24 * 3600
        pointers.review(home, "names")
        return home.call("EXISTS", home.keys["pointers:names"], home.keys["reviews:names"]) > 0

    assert is_kept()
    target.call("DEL", target.keys.receipt(name.decode()))
    assert not is_kept()
