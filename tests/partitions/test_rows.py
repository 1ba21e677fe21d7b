"""An outbox row stores each job once, and where it belongs, however the partitions change."""

from contextlib import contextmanager
from zlib import crc32

import pytest

import jobqueue
from jobqueue import Unavailable, WrongState
from jobqueue.engine.transitions import dispatching
from jobqueue.engine.transitions.dispatching import Receipt
from jobqueue.model.names import new_id
from tests.faults.common import once_each, runs
from tests.partitions.conftest import JOBS, inherit, leftovers, spread, tenant_in
from tests.support.envelopes import envelope_of

ORDERED = """
    class Ordered(Keyed):
        ordered_by = "row:{tenant}"
"""


@pytest.fixture
def app(project):
    return project.app(JOBS + ORDERED)


@pytest.fixture
def down(monkeypatch):
    """`with down(5):` makes a sender fail when it comes to that partition."""
    store_in = dispatching.store_in

    @contextmanager
    def down(number):
        def unless_down(partition, *arguments, **keywords):
            if partition.number == number:
                raise Unavailable("Its node is down.")
            return store_in(partition, *arguments, **keywords)

        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr(dispatching, "store_in", unless_down)
            yield

    return down


def one_for_each(app, partitions):
    return [app.Keyed(n=n, tenant=tenant_in(app, each)) for n, each in enumerate(partitions)]


def row_of(project, jobs):
    """Returns a way to send it."""
    envelopes = [envelope_of(project.client, job) for job in jobs]
    receipt = Receipt("row")
    return lambda client=project.client: dispatching.send_once(client.store, envelopes, receipt)


@pytest.mark.parametrize(
    "counts", [(1, 12), (3, 12), (3, 6, 12), (1, 4, 5, 12), (2, 3, 4)], ids=str
)
def test_a_row_is_stored_once_under_its_own_ids(project, app, down, counts):
    """It is written under the first number, and a sender cannot reach the home under each."""
    client = project.client
    client.set_partitions(counts[0])
    jobs = [*one_for_each(app, range(12)), app.Plain(n=12)]
    envelopes = [envelope_of(client, job) for job in jobs]
    for count in counts:
        client.set_partitions(count)
        with down(0):
            dispatching.send_once(client.store, envelopes, Receipt("row"))
    for _ in range(2):
        assert dispatching.send_once(client.store, envelopes, Receipt("row")) == {}
    assert [client.show(each.id).payload["n"] for each in envelopes] == [*range(13)]
    assert sum(spread(project)) == 13


def test_a_row_that_has_been_sent_whole_is_not_stored_again(project, app):
    send = row_of(project, [*one_for_each(app, range(12)), app.Plain(n=12)])
    for count in (1, 3, 12):
        project.client.set_partitions(count)
        send()
        assert sum(spread(project)) == 13


@pytest.mark.parametrize("grows_to", [3, 12])
def test_a_row_that_format_1_has_partly_sent_is_completed(project, app, server, grows_to):
    """It has stored the shares of partition 1 of 2 and, after a change, of partition 0 of 3."""
    inherit(project, 3)
    store = project.client.store
    jobs = [*one_for_each(app, range(12)), app.Plain(n=12)]
    envelopes = [envelope_of(project.client, job)._replace(id=new_id()) for job in jobs]
    places = {each.id: each.options.get("partition", crc32(b"row")) for each in envelopes}
    first = [each for each in envelopes if places[each.id] % 2 == 1]
    second = [each for each in envelopes if each not in first and places[each.id] % 3 == 0]
    dispatching.store_in(store.routes()[1], first)
    store.call("SADD", store.keys["inherited:row"], "1/2")
    dispatching.store_in(store.routes()[0], second, dispatching.Delivery(Receipt("row")))

    project.client.set_partitions(grows_to)
    for _ in range(2):
        with jobqueue.Client(server.url) as sender:
            dispatching.send_once(sender.store, envelopes, Receipt("row"))
    assert [project.client.show(each.id).payload["n"] for each in envelopes] == [*range(13)]
    assert sum(spread(project)) == 13


def test_the_rest_of_a_row_meets_its_keys_after_a_change(project, app, down):
    project.client.set_partitions(3)
    ordered, unique = tenant_in(app, 4), tenant_in(app, 7)
    jobs = [*one_for_each(app, [0]), app.Ordered(n=1, tenant=ordered), app.Unique(tenant=unique)]
    send = row_of(project, jobs)
    with down(1):
        send()
    project.client.set_partitions(12)
    holder = app.Unique(tenant=unique).dispatch(delay="1h")
    assert list(send().values()) == list(send().values()) == [holder.id]
    assert app.Ordered(n=2, tenant=ordered).dispatch().status() == "waiting"


def test_a_later_sender_learns_of_a_duplicate_that_went_by_a_pointer(project, app):
    unique = tenant_in(app, 7)
    send = row_of(project, [*one_for_each(app, [0]), app.Unique(tenant=unique)])
    project.client.set_partitions(12)
    holder = app.Unique(tenant=unique).dispatch(delay="1h")
    assert list(send().values()) == list(send().values()) == [holder.id]
    assert sum(spread(project)) == 2


@pytest.mark.parametrize("former", [1, 3])
def test_a_sender_that_has_not_heard_of_a_change_completes_a_row(
    project, app, server, down, former
):
    project.client.set_partitions(former)
    with jobqueue.Client(server.url) as behind:
        behind.store.connect()
        behind.store.every()
        project.client.set_partitions(12)
        send = row_of(project, one_for_each(app, range(12)))
        with down(5):
            send()
        assert send(behind) == {}
    assert spread(project) == [1] * 12


def large_workflow_with_a_late_guard(project, app, monkeypatch):
    """Returns a way to send it as an outbox does."""
    members = [*(app.Plain(n=n) for n in range(600)), app.Limited(n=600, tenant=tenant_in(app, 4))]
    envelopes = []
    with monkeypatch.context() as patch:
        patch.setattr(dispatching, "dispatch", lambda _, chunk, *__: envelopes.extend(chunk) or {})
        jobqueue.batch(members).dispatch()
    receipt = Receipt("row")
    return lambda: dispatching.send_once(project.client.store, envelopes, receipt)


def test_a_large_workflow_in_a_row_goes_where_a_late_members_guard_is(project, app, monkeypatch):
    project.client.set_partitions(12)
    send = large_workflow_with_a_late_guard(project, app, monkeypatch)
    assert send() == send() == {}
    project.drain("--log-level", "warning")
    assert runs(project) == once_each(601)
    assert leftovers(project) == []


def test_a_change_waits_for_a_guard_that_has_yet_to_be_uploaded(project, app, monkeypatch):
    send, store_in = (
        large_workflow_with_a_late_guard(project, app, monkeypatch),
        dispatching.store_in,
    )

    def only_the_first_part(*arguments, **keywords):
        store_in(*arguments, **keywords)
        raise Unavailable("Its node is down.")

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(dispatching, "store_in", only_the_first_part)
        send()
    with pytest.raises(WrongState, match="would split the state"):
        project.client.set_partitions(12)
    send()
    project.drain("--log-level", "warning")
    assert runs(project) == once_each(601)
