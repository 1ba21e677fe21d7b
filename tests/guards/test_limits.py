import random

import pytest

from jobqueue import (
    CircuitBreaker,
    Concurrency,
    ConfigError,
    Fail,
    Job,
    RateLimit,
    RetryBudget,
    dispatch_many,
)
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from tests.guards.fleet import busiest


class Work(Job):
    tenant: int = 0
    number: int = 0
    takes: float = 0.01
    tries = 1

    def handle(self):
        pass


class Free(Job):
    takes: float = 0.01

    def handle(self):
        pass


def guarded(*guards, name="Guarded", base=Work, **options):
    return type(name, (base,), {"guards": guards, "__module__": __name__, **options})


def most_at_once(fleet, takes, **fields):
    return busiest(fleet.times(Work, **fields), takes)


@pytest.mark.parametrize("guard", [Concurrency("one", 2), RateLimit("one", "200/s")])
def test_held_jobs_spend_no_try_hold_up_no_other_and_cost_linear_work(fleet, guard):
    kind = guarded(guard)
    dispatch_many(kind(number=n) for n in range(1000))
    Free().dispatch()
    fleet.drain(within=7)

    assert fleet.times(Free) == [0]
    assert [start.job.number for start in fleet.starts if type(start.job) is kind] == [*range(1000)]
    assert fleet.claims <= 2001
    assert fleet.exchanges <= 3500
    assert fleet.exists("jobs", "records", "waiting", "running", "failed") == []


@pytest.mark.parametrize(
    ("rate", "count", "period", "burst"),
    [("50/s", 50, 1, 1), ("50/s", 50, 1, 50), ("7/m", 7, 60, 3), ("1/h", 1, 3600, 1)],
)
def test_a_rate_limit_never_lets_more_than_its_count_start_in_any_period(
    fleet, rate, count, period, burst
):
    kind, chance = guarded(RateLimit("api:{tenant}", rate, burst=burst)), random.Random(1)
    for _ in range(8):
        dispatch_many([kind(takes=0)] * chance.randint(1, 2 * count))
        fleet.run(period * chance.choice([0.1, 0.99, 1, 1.02, 3]))
    fleet.run(period * 20)

    assert fleet.unfinished() == 0
    assert busiest(fleet.times(), period) == count
    assert busiest(fleet.times(), 0.001) == burst


@pytest.mark.parametrize("burst", [1, 100])
def test_a_busy_rate_limit_gives_nearly_all_of_its_rate(fleet, burst):
    dispatch_many([guarded(RateLimit("api", "100/s", burst=burst))()] * 500)
    fleet.run(5.15)
    assert len(fleet.times()) == 500


def test_one_name_can_have_a_limit_per_second_and_another_per_minute(fleet):
    kind = guarded(RateLimit("api", "5/s"), RateLimit("api", "20/m", burst=20))
    dispatch_many([kind()] * 50)
    fleet.drain()
    assert (busiest(fleet.times(), 1), busiest(fleet.times(), 60)) == (5, 20)


def test_a_busy_tenant_holds_up_no_other(fleet):
    kind = guarded(RateLimit("api", "100/s"), Concurrency("tenant:{tenant}", 1))
    dispatch_many([kind(tenant=1, takes=0.5)] * 300)
    fleet.run(2)
    dispatch_many([kind(tenant=2)] * 20)
    fleet.run(0.5)
    assert len(fleet.times(tenant=2)) == 20
    assert most_at_once(fleet, 0.5, tenant=1) == 1


def test_parked_jobs_take_turns_with_the_rest_when_workers_are_scarce(fleet):
    kind = guarded(Concurrency("tenant:{tenant}", 1))
    dispatch_many(kind(tenant=n % 6, takes=0.1) for n in range(240))
    fleet.run(0.05)
    fleet.slots = 2
    dispatch_many([Free(takes=0.1)] * 500)
    fleet.run(5)

    assert fleet.times(Free)[0] < 1
    assert len(fleet.times(Free)) >= 10
    assert all(len(fleet.times(Work, tenant=tenant)) >= 5 for tenant in range(6))


@pytest.mark.parametrize("tenants", [1, 5])
def test_two_busy_guards_do_not_pass_jobs_back_and_forth(fleet, tenants):
    kind = guarded(Concurrency("tenant:{tenant}", 1), RateLimit("api", f"{10 * tenants}/s"))
    chance = random.Random(1)
    dispatch_many(kind(tenant=n % tenants, takes=chance.choice([0.02, 0.18])) for n in range(300))
    fleet.drain(within=55 / tenants)
    assert fleet.claims <= 4 * 300
    assert busiest(fleet.times(), 1) <= 10 * tenants


def test_a_refusal_by_one_guard_takes_nothing_from_another(fleet):
    limit = RateLimit("api", "2/h", burst=2)
    both, only = guarded(limit, Concurrency("db", 1), name="Both"), guarded(limit)
    dispatch_many([both(takes=100)] * 5 + [only()])
    fleet.run(1)
    assert fleet.times(both) == fleet.times(only) == [0]


def test_jobs_behind_an_open_breaker_leave_a_shared_limit_to_others(fleet):
    limit = Concurrency("tenant:{tenant}", 1)
    both, only = guarded(limit, CircuitBreaker("gateway"), name="Both"), guarded(limit)
    dispatch_many([both()] * 100 + [only()])
    fleet.run(0.005)
    fleet.client.open_breaker("gateway")
    fleet.run(0.1)
    assert len(fleet.times(only)) == 1
    assert fleet.guard("breaker").waiting == 99


def test_a_crash_frees_its_slots(fleet):
    dispatch_many([guarded(Concurrency("db", 2))(takes=10)] * 4)
    fleet.run(1)
    fleet.crash()
    assert fleet.guard("concurrency").detail == "0 of 2 running"
    fleet.drain(within=21)
    assert fleet.times() == [0, 0, 1, 1, 11, 11]


def test_a_job_whose_turn_has_come_and_that_is_cancelled_passes_its_turn_on(fleet):
    refs = dispatch_many([guarded(Concurrency("db", 1))(takes=0.1)] * 3)
    fleet.run(0.05)
    fleet.slots = 0
    fleet.run(0.1)
    fleet.client.cancel(refs[1].id)
    fleet.slots = 1
    fleet.run(0)
    assert fleet.times() == [0, 0.15]


def test_parked_jobs_run_promptly_once_their_guard_is_taken_out_of_the_code(fleet):
    dispatch_many([guarded(Concurrency("db", 1))(takes=0.01)] * 50)
    fleet.run(0.005)
    guarded()
    fleet.crash()
    fleet.drain(within=1)


@pytest.mark.parametrize("name", ["api", "api:{tenant}"])
@pytest.mark.parametrize("changed", ["100000/h", "100/s", None])
def test_a_changed_limit_reaches_parked_jobs_with_no_new_dispatch(fleet, name, changed):
    kind = guarded(RateLimit(name, "1/h"))
    dispatch_many(kind(tenant=n % 120) for n in range(240))
    fleet.run(5)
    assert fleet.counts().waiting >= 120
    guarded(*[RateLimit(name, changed)] if changed else [])
    fleet.drain(within=12)


def test_a_removed_limit_lets_go_of_jobs_that_an_old_worker_parked_during_the_deploy(fleet):
    kind = guarded(RateLimit("api", "1/h"))
    fleet.run(1)
    new_worker = Holder(fleet.store, "new", 60)
    new_worker.declare_guards("", {})
    new_worker.exchange(Report(), 0)
    fleet.run(1)
    dispatch_many([kind()] * 5)
    fleet.run(1)
    assert fleet.counts().waiting == 4
    guarded()
    fleet.run(15)
    fleet.heartbeat()
    fleet.drain(within=1)


def test_a_lowered_limit_and_an_added_guard_hold_for_parked_jobs(fleet):
    dispatch_many([guarded(Concurrency("db", 4))(takes=1)] * 20)
    fleet.run(0.5)
    guarded(Concurrency("db", 2), RateLimit("api", "1/s"))
    fleet.starts.clear()
    fleet.drain()
    assert (len(fleet.times()), busiest(fleet.times(), 1)) == (16, 1)


@pytest.mark.parametrize(
    "guard", [RateLimit("api", "1/h"), RateLimit("api", "2/h", burst=2), Concurrency("api", 1)]
)
def test_a_job_that_is_handed_back_unstarted_returns_its_room(fleet, guard):
    kind = guarded(guard)
    kind().dispatch()
    for _ in range(3):
        fleet.hand_back_admitted()
    fleet.run(0.1)
    assert fleet.times() == [0]


def test_a_line_that_needs_two_busy_guards_is_not_starved_by_those_that_need_one(fleet):
    slot, rate = Concurrency("tenant:{tenant}", 1), RateLimit("api", "20/s")
    both, one, other = guarded(slot, rate), guarded(slot, name="One"), guarded(rate, name="Other")
    dispatch_many([one(takes=0.031)] * 500 + [other()] * 300 + [both()] * 10)
    fleet.run(5)
    assert len(fleet.times(both)) == 10


def test_the_longest_wait_counts_parked_and_overdue_jobs_and_outlasts_a_recovery(fleet):
    dispatch_many([guarded(RateLimit("api", "1/h"))()] * 2, queue="parked")
    fleet.run(0.1)
    fleet.slots = 1
    first, second, *_ = dispatch_many([Free(takes=500)] * 4)
    fleet.run(50)
    Free().dispatch(queue="overdue", delay=10)
    fleet.store.skew += 50
    fleet.crash()
    assert first.status() == "ready" and first.cancel() and second.cancel()
    waits = {name: round(q.oldest_wait) for name, q in fleet.client.status().queues.items()}
    assert waits == {"parked": 100, "default": 100, "overdue": 40}


def test_a_parked_job_expires_by_retry_for(fleet):
    heard = []
    kind = guarded(Concurrency("db", 1), retry_for=5, failed=lambda _, error: heard.append(error))
    dispatch_many([kind(takes=60), kind()])
    fleet.run(4.9)
    assert heard == []
    fleet.run(0.2)
    assert [job.reason for job in fleet.client.failed()] == ["expired"]
    assert (len(heard), fleet.counts().waiting) == (1, 0)


class Flaky(Work):
    tries = 2
    backoff = 0

    def handle(self):
        if self.attempt.number == 1:
            raise ConnectionError


def test_a_budget_holds_retries_to_a_share_of_first_tries_and_drops_none(fleet):
    kind = guarded(RetryBudget("api", ratio=0.2, floor="5/s"), base=Flaky)
    for _ in range(10):
        dispatch_many([kind()] * 30)
        fleet.run(0.5)
    retries = sum(start.error is None for start in fleet.starts)
    assert len(fleet.starts) - retries == 300
    assert 0.2 * 300 <= retries <= 0.2 * 300 + 5 * 5 + 1

    fleet.drain(within=50)
    assert (len(fleet.starts), fleet.client.status().failed) == (600, 0)


def test_retry_all_respects_guards(fleet):
    def handle(self):
        if fleet.now < 10:
            raise Fail

    dispatch_many([guarded(RateLimit("api", "10/s"), handle=handle)()] * 40)
    fleet.run(10)
    assert fleet.client.retry_all(rate=None).count == 40
    fleet.drain()
    assert (len(fleet.times()), busiest(fleet.times(), 1)) == (80, 10)


def test_no_record_of_a_tenant_outlives_its_use(fleet):
    name = "tenant:{tenant}"
    guards = CircuitBreaker(name, min_calls=2), RetryBudget(name), Concurrency(name, 1)
    kind = guarded(*guards, RateLimit(name, "5/s", burst=2), base=Flaky, tries=3)
    dispatch_many(kind(tenant=n % 10) for n in range(10))
    fleet.drain()
    down = guarded(*guards, name="Down", tries=9, handle=lambda _: 1 / 0)
    dispatch_many([down(tenant=99)] * 5)
    fleet.run(20)
    assert fleet.client.clear("default") == 5
    fleet.run(601)

    assert fleet.exists("guards", "troubled_guards", "timers", "waiting", "lines", "records") == []
    assert fleet.events == [("circuit_opened", "tenant:99"), ("circuit_closed", "tenant:99")]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Concurrency("db", 0), "limit is 0"),
        (lambda: RateLimit("api", "5/s", burst=6), "burst is 6. Use a whole number from 1 to 5"),
        (lambda: CircuitBreaker("api", failure_rate=50), "failure_rate is 50"),
        (lambda: guarded(Concurrency("a:{acount}", 1)), "no field of Guarded"),
        (lambda: guarded(Concurrency("a", 1), Concurrency("a", 2)), "twice"),
    ],
)
def test_a_bad_guard_is_refused_where_it_is_written(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


def test_a_new_job_passes_none_that_waits_at_a_concurrency_limit_with_room_for_both(fleet):
    class Limited(Work):
        guards = [Concurrency("api", 3)]

    dispatch_many(Limited(number=n, takes=1) for n in range(4))
    fleet.run(0.5)
    Limited(number=4).dispatch()
    fleet.claim()
    # The newcomer asks in the very call that frees all three slots.
    fleet.finish_without_starting_more()
    fleet.drain()
    assert [start.job.number for start in fleet.starts] == [0, 1, 2, 3, 4]
