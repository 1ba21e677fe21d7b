"""An outbox row stores each job once, and where it belongs, however the partitions change."""

from contextlib import contextmanager

import pytest

import jobqueue
from jobqueue import Unavailable, WrongState
from jobqueue.engine.transitions import dispatching
from jobqueue.engine.transitions.dispatching import Receipt
from jobqueue.partitions import resizing
from tests.faults.common import once_each, runs
from tests.partitions.conftest import JOBS, leftovers, spread
from tests.support.envelopes import envelope_of

ORDERED = """
    class Ordered(Keyed):
        ordered_by = "row:{tenant}"
"""


@pytest.fixture(autouse=True)
def no_wait_for_other_processes(monkeypatch):
    monkeypatch.setattr(resizing, "TRUST_FOR", 0)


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


def tenant_in(app, partition):
    """One whose jobs go to this partition of twelve."""
    number = app.Keyed.__definition__.partitioning.number
    return next(t for t in range(1000) if number(app.Keyed(tenant=t)) % 12 == partition)


def one_for_each(app, partitions):
    return [app.Keyed(n=n, tenant=tenant_in(app, each)) for n, each in enumerate(partitions)]


def row_of(project, jobs):
    """Returns a way to send it."""
    envelopes = [envelope_of(project.client, job) for job in jobs]
    receipt = Receipt("row", written_at=project.client.store.now())
    return lambda client=project.client: dispatching.send_once(client.store, envelopes, receipt)


@pytest.mark.parametrize("counts", [[3], [1], [3, 6], [6, 3, 1], [3, 12]], ids=str)
def test_the_rest_of_a_row_goes_to_partitions_that_remain(project, app, down, counts):
    project.client.set_partitions(12)
    send = row_of(project, one_for_each(app, [7, 0, 11, *range(1, 7)]))
    with down(11):
        send()
    project.drain()
    for count in counts:
        project.client.set_partitions(count)
    assert send() == send() == {}
    project.drain()
    assert runs(project) == once_each(9)
    assert leftovers(project) == []


@pytest.mark.parametrize("counts", [[3], [3, 6], [6, 3, 1]], ids=str)
def test_a_row_whose_partition_has_been_removed_is_not_stored_again(project, app, counts):
    project.client.set_partitions(12)
    send = row_of(project, one_for_each(app, [7]))
    send()
    project.drain()
    for count in counts:
        project.client.set_partitions(count)
    send()
    assert sum(spread(project)) == 0


def test_a_row_may_be_stored_under_three_numbers(project, app, down):
    send = row_of(project, one_for_each(app, range(12)))
    for count, number in [(3, 1), (6, 2)]:
        project.client.set_partitions(count)
        with down(number):
            send()
    project.client.set_partitions(12)
    send()
    send()
    assert sorted(job.payload["n"] for job in project.client.jobs()) == [*range(12)]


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


def test_a_repeat_names_the_duplicates_of_every_sending(project, app, down):
    project.client.set_partitions(12)
    holder = app.Unique(tenant=tenant_in(app, 0)).dispatch()
    send = row_of(project, [app.Unique(tenant=tenant_in(app, 0)), *one_for_each(app, [3])])
    with down(3):
        send()
    project.client.set_partitions(3)
    assert list(send().values()) == list(send().values()) == [holder.id]
    assert spread(project) == [2, 0, 0]


@pytest.mark.parametrize("former", [1, 3])
def test_a_sender_that_has_not_heard_of_a_change_completes_a_row(
    project, app, server, down, former
):
    project.client.set_partitions(former)
    with jobqueue.Client(server.url) as behind:
        behind.store.connect()
        behind.store.reachable()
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
        patch.setattr(dispatching, "dispatch", lambda _, chunk, **__: envelopes.extend(chunk))
        jobqueue.batch(members).dispatch()
    receipt = Receipt("row", written_at=project.client.store.now())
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
