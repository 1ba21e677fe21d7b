"""What `show` and `status` say of a job that waits for its turn."""

import base64

import pytest

import jobqueue
from jobqueue import Job
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.history.statistics import histogram


class Plain(Job):
    n: int = 0
    takes: float = 1

    def handle(self): ...


class WithState(Plain):
    retry_for = "1h"


class Fair(Plain):
    fair_by = "{n}"


def places(client, ids):
    return [client.show(id).place for id in ids]


def ids_of(client, job, copies, **options):
    return [client.dispatch(job, **options).id for _ in range(copies)]


@pytest.mark.parametrize("job", [Plain(), WithState(), Fair()], ids=lambda job: type(job).__name__)
def test_the_place_is_exact_at_any_depth_as_the_queue_moves(fleet, job):
    client, ids = fleet.client, []
    for _ in range(4):
        ids += ids_of(client, job, 1)
        client.dispatch_many([job] * 799)
    assert places(client, ids) == [1, 801, 1601, 2401]
    holder = Holder(fleet.store, "h", 60)
    claimed = holder.exchange(Report(), 100).ids
    assert places(client, ids) == [None, 701, 1501, 2301]
    holder.exchange(Report(handed_back=claimed), 0)
    assert places(client, ids) == [1, 801, 1601, 2401]


@pytest.mark.parametrize("job", [Plain(), WithState(), Fair()], ids=lambda job: type(job).__name__)
def test_jobs_that_two_workers_hand_back_keep_their_order_and_their_wait(fleet, job):
    client, ids, claims = fleet.client, [], {}
    for name in ("first", "second"):
        ids += [ref.id for ref in client.dispatch_many([job] * 3)]
        holder = Holder(fleet.store, name, 60)
        claims[holder] = holder.exchange(Report(), 3).ids
        fleet.store.skew += 5
    ids += ids_of(client, job, 1)
    for holder, claimed in claims.items():
        holder.exchange(Report(handed_back=claimed), 0)
    assert places(client, ids) == [1, 2, 3, 4, 5, 6, 7]
    assert client.status().queues["default"].oldest_wait > 9


@pytest.mark.parametrize("key", [None, base64.urlsafe_b64encode(bytes(32)).decode()])
def test_a_deep_job_keeps_its_payload_and_context_even_when_sealed(server, fleet, key):
    jobqueue.configure(server.url, encryption_keys=key)
    with jobqueue.Client() as client:
        client.dispatch_many([Plain()] * 1500)
        ids = ids_of(client, Plain(n=7), 1)
        with jobqueue.context(user=3):
            ids += ids_of(client, Plain(n=7), 1)
        client.dispatch_many([Plain()] * 10)
        assert places(client, ids) == [1501, 1502]
        worker = type(fleet)(client)
        worker.slots = 1000
        worker.run(2)
        jobs = [start.job for start in worker.starts if start.job.n == 7]
        assert [job.attempt.context for job in jobs] == [{}, {"user": 3}]


def test_the_place_counts_priorities_and_tenants_but_no_cancelled_jobs(fleet):
    client = fleet.client
    plain, low = ids_of(client, Plain(), 4), ids_of(client, Plain(), 1, priority=-1)
    urgent = ids_of(client, Plain(), 2, priority=5)
    assert places(client, [*urgent, *plain, *low]) == [1, 2, 3, 4, 5, 6, 7]
    client.cancel(plain[1])
    assert places(client, plain[2:]) == [4, 5]

    client.dispatch_many([Fair(n=1)] * 500, queue="fair")
    assert places(client, ids_of(client, Fair(n=2), 3, queue="fair")) == [1, 3, 5]
    client.dispatch_many((Fair(n=n) for n in range(1000)), queue="many", priority=1)
    assert places(client, ids_of(client, Plain(), 1, queue="many")) == [1001]


def test_the_start_is_estimated_from_the_running_jobs_and_their_mean_time(fleet):
    *_, last = ids_of(fleet.client, Plain(), 104)
    assert fleet.client.show(last).starts_in is None
    statistics = [("default", "app.Job", histogram("run", [2.0] * 10))]
    Holder(fleet.store, "h", 60).exchange(Report(statistics=statistics), 4)
    assert fleet.client.show(last).starts_in == 100 * 2 / 4


def test_a_huge_job_has_its_place_and_arrives_whole(fleet):
    class Huge(Plain):
        text: str

    fleet.client.dispatch_many([Plain()] * 1100)
    jobs = [Huge(text="x" * 40_000), Plain(n=1), Huge(text="y" * 40_000)]
    ids = [fleet.client.dispatch(job).id for job in jobs]
    assert places(fleet.client, ids) == [1101, 1102, 1103]
    fleet.slots = 2000
    fleet.drain()
    assert [start.job for start in fleet.starts[-3:]] == jobs
    assert fleet.exists("records", "jobs") == []
