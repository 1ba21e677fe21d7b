"""Weighted limits, `spent` and `Throttled`."""

import random
from decimal import Decimal
from email.utils import formatdate
from itertools import count, pairwise

import pytest
from pydantic import Field

import jobqueue
from jobqueue import ConfigError, Job, RateLimit, Throttled, dispatch_many
from jobqueue.model import clock
from tests.guards.fleet import busiest
from tests.guards.test_limits import guarded


class Ask(Job):
    tokens: float | None = 1
    number: int = 0
    tenant: str = "acme"
    spends: float | None = None
    takes: float = 0.01

    def handle(self):
        if self.spends is not None:
            self.attempt.spent(self.spends)


def metered(rate, name="llm", *others, base=Ask, burst=None, **options):
    limit = RateLimit(name, rate, cost="{tokens}", burst=burst)
    return guarded(limit, *others, name="Metered", base=base, **options)


def most_units(fleet, period):
    starts = [(round(start.at * 1000), start.job.tokens) for start in fleet.starts]
    return max(sum(n for at, n in starts if 0 <= at - first < period * 1000) for first, _ in starts)


@pytest.mark.parametrize(("rate", "period"), [("3000/s", 1), ("3000/m", 60)])
def test_a_busy_limit_gives_nearly_all_its_units_and_never_more(fleet, rate, period):
    kind, chance = metered(rate), random.Random(1)
    dispatch_many(kind(tokens=chance.randint(1, 1000), number=n) for n in range(300))
    fleet.run(30 * period - 0.001)

    assert most_units(fleet, period) <= 3000
    assert sum(start.job.tokens for start in fleet.starts) >= 0.95 * 30 * 3000


def test_small_jobs_fill_a_gap_only_if_that_does_not_delay_the_large_one(fleet):
    kind = metered("100/m")
    dispatch_many(kind(tokens=tokens) for tokens in (60, 90, *[5] * 40))
    fleet.run(61)

    assert fleet.times(tokens=90) == [pytest.approx(60, abs=0.1)]
    assert sum(at < 1 for at in fleet.times(tokens=5)) == 8
    assert most_units(fleet, 60) <= 100


@pytest.mark.parametrize("burst", [None, 10])
def test_a_stream_of_small_jobs_in_another_queue_does_not_starve_a_large_one(fleet, burst):
    kind = metered("100/s", burst=burst)
    dispatch_many(kind(tokens=1) for _ in range(1000))
    fleet.run(0.5)
    kind(tokens=100).dispatch(queue="large")
    fleet.run(3)

    assert len(fleet.times(tokens=100)) == 1
    assert most_units(fleet, 1) <= 100


def test_a_debounced_job_that_waits_at_a_limit_pays_for_its_latest_payload(fleet):
    kind = metered("10/m", unique="{number}", debounce=1)
    for number, tokens in enumerate((10, 5, 1)):
        kind(tokens=tokens, number=number).dispatch()
        fleet.run(5)
    assert kind(tokens=9, number=2).dispatch().duplicate
    fleet.drain()

    assert [start.job.tokens for start in fleet.starts] == [10, 5, 9]
    assert most_units(fleet, 60) <= 10


@pytest.mark.parametrize(("old", "new"), [(2, 6), (6, 2)])
def test_jobs_that_wait_at_a_limit_pay_by_the_formula_of_a_new_deploy(fleet, old, new):
    kind = metered("10/m")
    dispatch_many([kind(tokens=10), *[kind(tokens=old, number=new)] * 5])
    fleet.run(5)
    assert fleet.counts().waiting == 5
    guarded(RateLimit("llm", "10/m", cost="{number}"), name="Metered", base=Ask)
    fleet.crash()
    fleet.starts.clear()
    fleet.drain()

    assert len(fleet.times()) == 5
    assert 10 / 2 < busiest(fleet.times(), 60) * new <= 10


def test_a_cost_from_a_default_that_differs_each_time_is_asked_for_once(fleet):
    counting = count()

    class Guessed(Ask):
        tokens: float = Field(default_factory=lambda: 6 + next(counting) / 1e6)

    class Older(Job):
        def handle(self): ...

    dispatch_many([guarded(name="Metered", base=Older)()] * 3)
    metered("10/m", base=Guessed)
    fleet.run(200)
    assert len(fleet.starts) == 3


def test_a_class_with_no_cost_takes_one_unit_of_a_shared_limit(fleet):
    heavy, light = metered("10/m"), guarded(RateLimit("llm", "10/m"), base=Ask)
    dispatch_many([heavy(tokens=7), *[light()] * 5])
    fleet.run(59)

    assert len(fleet.starts) == 4


def test_a_job_that_can_never_fit_fails_and_says_so_and_holds_up_no_other(fleet):
    kind = metered("100/m")
    refs = dispatch_many(kind(tokens=tokens) for tokens in (101, 100, 80, 10))
    fleet.run(1)
    fleet.client.set_limit("llm", "50/m")
    fleet.drain()

    failed = {job.id: job.errors[-1].message for job in fleet.client.failed()}
    assert failed.keys() == {refs[0].id, refs[2].id}
    assert "It costs 101, and the limit llm gives only 100 in 60 s" in failed[refs[0].id]
    assert [start.job.tokens for start in fleet.starts] == [100, 10]


@pytest.mark.parametrize(("spends", "starts_at"), [(None, 60), (10, 0), (100, 60)])
def test_what_a_job_has_not_spent_is_returned(fleet, spends, starts_at):
    kind = metered("100/m")
    dispatch_many([kind(tokens=60, spends=spends), kind(tokens=90)])
    fleet.drain()

    assert fleet.times(tokens=90) == [pytest.approx(starts_at, abs=0.5)]


def test_what_a_job_has_spent_beyond_its_cost_is_owed(fleet):
    kind = metered("100/s", "llm:{tenant}")
    kind(tokens=10, spends=300).dispatch()
    fleet.run(0.1)
    kind(tokens=50).dispatch()
    fleet.drain()

    assert fleet.times(tokens=50)[0] == pytest.approx(2.5, abs=0.1)


@pytest.mark.parametrize("tokens", [-1, float("nan"), float("inf"), None])
def test_a_cost_that_is_no_number_from_zero_is_refused_at_dispatch(fleet, tokens):
    with pytest.raises(ConfigError, match=r"The cost '\{tokens\}' of this Metered is"):
        metered("10/s")(tokens=tokens).dispatch()
    assert fleet.unfinished() == 0


@pytest.mark.parametrize("cost", ["tokens", "{tokens}{number}", "{missing}", -1, True])
def test_a_cost_that_names_no_single_field_is_refused_at_import(fleet, cost):
    with pytest.raises(ConfigError, match="cost"):
        guarded(RateLimit("llm", "10/s", cost=cost), base=Ask)


def test_a_cost_may_be_zero_a_decimal_or_a_constant(fleet):
    class Pay(Job):
        amount: Decimal
        guards = [RateLimit("money", "10/m", cost="{amount}"), RateLimit("calls", "6/m", cost=2)]

        def handle(self): ...

    dispatch_many(Pay(amount=Decimal(amount)) for amount in ("9.5", "0.5", "0", "0"))
    fleet.run(59)

    assert len(fleet.starts) == 3


class Refused(Ask):
    tries = 1

    def handle(self):
        if REFUSALS:
            raise Throttled(after=REFUSALS.pop())


REFUSALS = []


@pytest.mark.parametrize("is_weighted", [False, True])
def test_one_refusal_holds_every_worker_and_jobs_resume_in_order_at_the_pace(fleet, is_weighted):
    limit = RateLimit("llm:{tenant}", "10/s", cost="{tokens}" if is_weighted else None, burst=1)
    kind, other = guarded(limit, base=Refused), fleet.another(slots=4)
    REFUSALS[:] = ["30"]
    dispatch_many([*(kind(number=n) for n in range(20)), kind(tenant="other")])
    fleet.run(29, beside=other)
    assert "throttled for" in fleet.guard("rate").detail
    fleet.run(5, beside=other)

    first, *resumed = [start for start in fleet.starts if start.job.tenant == "acme"]
    assert [start.job.number for start in (first, *resumed)] == [0, *range(20)]
    assert resumed[0].at == pytest.approx(30, abs=0.1)
    assert all(later.at - earlier.at > 0.08 for earlier, later in pairwise(resumed))
    assert fleet.times(tenant="other")[0] < 1
    assert fleet.counts().failed == 0


def test_a_limit_has_no_burst_after_a_refusal_even_if_it_was_idle_by_then(fleet):
    kind = metered("100/s", "llm:{tenant}", base=Refused)
    REFUSALS[:] = [10]
    kind(tokens=10, takes=5).dispatch()
    fleet.run(6)
    dispatch_many([kind(tokens=10)] * 9)
    fleet.drain()

    assert fleet.times()[1] == pytest.approx(15, abs=0.1)
    assert fleet.times()[-1] == pytest.approx(15.9, abs=0.1)


def test_without_a_rate_limit_only_the_job_itself_waits(fleet):
    REFUSALS[:] = [30]
    dispatch_many(Refused(number=n) for n in range(2))
    fleet.drain()

    assert fleet.times(number=1) == [0]
    assert fleet.times(number=0)[1] == pytest.approx(30, abs=0.1)


def test_throttled_takes_a_retry_after_header_or_none():
    assert Throttled(formatdate(clock.time() + 61, usegmt=True)).after == pytest.approx(60, abs=2)
    assert (Throttled(" 7 ").after, Throttled(None).after) == (7, 1)
    with pytest.raises(jobqueue.ConfigError, match="Throttled's after"):
        Throttled("soon")
