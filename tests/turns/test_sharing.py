"""Priorities, tenants and queue weights, on a clock that the test moves."""

from collections import Counter

import pytest

from jobqueue import Concurrency, Job, RateLimit
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report


class Mail(Job):
    n: int = 0
    takes: float = 1

    def handle(self): ...


class Export(Mail):
    tenant: str

    fair_by = "{tenant}"


def send(fleet, job, copies=1, **options):
    fleet.client.dispatch_many([job] * copies, **options)


def slot_seconds(fleet, tenant, since):
    starts = [start for start in fleet.starts if start.at >= since]
    return sum(start.job.takes for start in starts if start.job.tenant == tenant)


def test_higher_goes_first_and_a_retry_keeps_its_priority(fleet):
    class Urgent(Mail):
        priority = 10
        backoff = 0

        def handle(self):
            assert self.n != 1 or self.attempt.number > 1

    fleet.slots = 1
    send(fleet, Mail(n=5), priority=-1)
    send(fleet, Mail(n=3))
    send(fleet, Urgent(n=4), priority=0)
    send(fleet, Urgent(n=1))
    send(fleet, Mail(n=2), priority=9)
    send(fleet, Mail(n=0), priority=100)
    fleet.drain()
    assert [start.job.n for start in fleet.starts] == [0, 1, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("slots", [1, 8])
def test_a_new_tenant_takes_the_next_free_slot_and_one_alone_gets_them_all(fleet, slots):
    fleet.slots = slots
    send(fleet, Export(tenant="noisy"), 2000)
    fleet.run(2.5)
    assert fleet.counts().running == slots
    send(fleet, Export(tenant="new"))
    fleet.run(1)
    assert fleet.times(tenant="new") == [3]
    assert fleet.counts().running == slots


@pytest.mark.parametrize("limit", [None, 8])
def test_slow_jobs_buy_a_tenant_no_larger_share_of_the_slots(fleet, limit):
    class Limited(Export):
        guards = [Concurrency("exports", limit)] if limit else []

    fleet.slots = 16 if limit else 8
    send(fleet, Limited(tenant="slow", takes=2), 100)
    send(fleet, Limited(tenant="quick", takes=0.2), 600)
    fleet.run(23.9)
    for tenant in ("slow", "quick"):
        assert slot_seconds(fleet, tenant, since=4) == pytest.approx(4 * 20, rel=0.11)


def test_an_idle_tenant_leaves_nothing(fleet, server):
    fleet.client.dispatch_many(Export(tenant=f"tenant\t{n}\n", takes=0) for n in range(300))
    fleet.drain()
    assert len(fleet.starts) == 300
    assert fleet.exists("lines", "offering", "offers:default", "oldest:default", "records") == []
    assert server.command("KEYS", "*tenant*") == []


@pytest.mark.parametrize("queue", ["default", "other"])
def test_urgent_jobs_pass_a_backlog_at_a_shared_limit(fleet, queue):
    class Limited(Mail):
        guards = [RateLimit("mail", "10/s")]

    send(fleet, Limited(takes=0), 500)
    fleet.run(1.05)
    send(fleet, Limited(n=1, takes=0), 5, priority=10, queue=queue)
    before = len(fleet.starts)
    fleet.run(1)
    assert [start.job.n for start in fleet.starts[before:]][:6] == [1] * 5 + [0]


@pytest.mark.parametrize("queue", ["default", "other"])
def test_tenants_take_turns_at_a_shared_limit(fleet, queue):
    class Limited(Export):
        guards = [RateLimit("api", "10/s")]

    send(fleet, Limited(tenant="noisy", takes=0), 500)
    fleet.run(1.05)
    send(fleet, Limited(tenant="small", takes=0), 5, queue=queue)
    fleet.run(1.05)
    assert len(fleet.times(tenant="small")) == 5


@pytest.mark.parametrize("want", [1, 8])
def test_weighted_queues_share_the_starts_and_an_idle_one_saves_none_up(fleet, want):
    holder = Holder(fleet.store, "h", 60, ("high", "low"), weights={"high": 3, "low": 1})

    def claim(jobs):
        claims = [c for _ in range(jobs // want) for c in holder.exchange(Report(), want).claims]
        return Counter(queue for _, _, _, queue, *_ in claims)

    send(fleet, Mail(), 200, queue="low")
    assert claim(80) == {"low": 80}
    send(fleet, Mail(), 200, queue="high")
    assert claim(80) == pytest.approx({"high": 60, "low": 20}, abs=3)
