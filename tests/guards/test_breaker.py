from itertools import pairwise
from types import SimpleNamespace

import pytest

from jobqueue import CircuitBreaker, Fail, Job, JobTimeout, Release, dispatch_many
from tests.guards.fleet import busiest

OPENED, CLOSED = ("circuit_opened", "gateway"), ("circuit_closed", "gateway")

gateway = SimpleNamespace()


@pytest.fixture(autouse=True)
def healthy_gateway():
    gateway.error = lambda: None


def go_down(error=ConnectionError):
    gateway.error = lambda: error


def come_up():
    gateway.error = lambda: None


class Charge(Job):
    broken: bool = False
    takes: float = 0.02
    guards = [CircuitBreaker("gateway")]

    def handle(self):
        if error := ValueError if self.broken else gateway.error():
            raise error


class ChargeOnce(Charge):
    tries = 1


def trickle(fleet, job, count, every):
    for _ in range(count):
        job.dispatch()
        fleet.run(every)


def test_probes_go_singly_on_a_growing_cooldown_and_spend_no_try(fleet):
    go_down()
    refs = dispatch_many([Charge(takes=0)] * 200)
    fleet.run(125)

    assert [time for time in fleet.times() if time > 0] == [2, 6, 14, 30, 60, 90, 120]
    assert len(fleet.times()) <= 2 * fleet.slots + 7
    assert fleet.events == [OPENED]
    assert (fleet.guard("breaker").state, fleet.guard("breaker").waiting) == ("open", 200)
    jobs = [fleet.client.show(ref.id) for ref in refs]
    assert {job.waiting_for for job in jobs} == {"breaker:gateway"}
    assert sum(job.attempts for job in jobs) == 9


def test_no_second_probe_goes_out_while_one_is_running(fleet):
    go_down()
    dispatch_many([Charge()] * 10)
    fleet.run(0.5)
    dispatch_many([Charge(takes=50)] * 3)
    fleet.run(50)
    assert len(fleet.times()) == 11


@pytest.mark.parametrize("kind", [Charge, ChargeOnce])
@pytest.mark.parametrize(("count", "every"), [(1, 0), (3, 0), (4, 300), (40, 0)])
def test_an_outage_of_any_length_fails_no_job(fleet, kind, count, every):
    trickle(fleet, kind(), 25, 0.05)
    go_down()
    trickle(fleet, kind(), count, every)
    fleet.run(1800)
    calls = len(fleet.times()) - 25
    come_up()
    fleet.drain()

    assert fleet.client.status().failed == 0
    assert calls <= 40 + fleet.now / 30
    assert fleet.events == [OPENED, CLOSED]


def test_slow_calls_that_succeed_as_an_outage_begins_do_not_condemn_the_others(fleet):
    dispatch_many([Charge(takes=0.5)] * 5)
    fleet.run(0.1)
    go_down()
    dispatch_many([Charge(), ChargeOnce()])
    fleet.run(600)
    assert fleet.client.status().failed == 0


def test_an_outage_that_keeps_coming_back_fails_no_job(fleet):
    dispatch_many([ChargeOnce()] * 400)
    for _ in range(4):
        go_down()
        fleet.run(12)
        come_up()
        while fleet.guard("breaker").state == "open":
            fleet.run(1)
        fleet.run(1.5)
    fleet.drain()
    assert fleet.client.status().failed == 0
    assert fleet.events == [OPENED, CLOSED] * 4


def test_the_victim_of_one_outage_survives_being_the_first_to_meet_the_next(fleet):
    go_down()
    ChargeOnce().dispatch()
    fleet.run(19)
    assert fleet.events == [OPENED]
    come_up()
    dispatch_many([Charge()] * 4)
    while len(fleet.times(ChargeOnce)) + 4 > len(fleet.starts):
        fleet.run(0.05)
    go_down()
    fleet.run(0.5)
    assert isinstance(fleet.starts[-1].job, ChargeOnce)
    Charge().dispatch()
    fleet.run(60)
    assert fleet.client.status().failed == 0


def test_traffic_ramps_up_from_ten_a_second_and_at_most_doubles(fleet):
    go_down()
    dispatch_many([Charge()] * 350)
    fleet.run(1)
    come_up()
    fleet.starts.clear()
    fleet.drain()
    fleet.run(2)

    probe, *times = fleet.times()
    seconds = [sum(probe + n < time <= probe + n + 1 for time in times) for n in range(5)]
    for second, calls in enumerate(seconds):
        assert 0.85 * 10 * 2**second <= calls <= 10 * 2**second + 1
    assert fleet.guard("breaker").state == "closed"


def test_the_ramp_backs_off_to_what_the_service_can_take(fleet):
    go_down()
    dispatch_many([Charge()] * 500)
    fleet.run(1)
    busy_until = 0

    def takes_fifty_a_second():
        nonlocal busy_until
        if busy_until > fleet.now + 0.1:
            return ConnectionError
        busy_until = max(busy_until, fleet.now) + 1 / 50
        return None

    gateway.error = takes_fifty_a_second
    fleet.starts.clear()
    fleet.drain(within=20)

    assert busiest(fleet.times(), 1) < 85
    assert fleet.events == [OPENED, CLOSED]
    assert len(fleet.times()) < 500 * 1.15
    assert fleet.client.status().failed == 0


def test_a_short_run_of_errors_slows_the_ramp_and_does_not_restart_it(fleet):
    go_down()
    dispatch_many([Charge()] * 300)
    fleet.run(1)
    come_up()
    fleet.run(4.8)
    assert fleet.guard("breaker").detail == "ramping up, 80 calls/s"
    go_down()
    fleet.run(0.17)
    come_up()
    fleet.run(0.5)
    assert fleet.guard("breaker").detail == "ramping up, 40 calls/s"


@pytest.mark.parametrize(("error", "opens"), [(JobTimeout, True), (Fail, False), (KeyError, False)])
def test_timeouts_count_and_permanent_errors_do_not(fleet, error, opens):
    class Picky(Charge):
        fail_on = KeyError

    go_down(error)
    dispatch_many([Picky()] * 30)
    fleet.run(10)
    assert fleet.events == [OPENED] * opens
    assert fleet.client.status().failed == (0 if opens else 30)


def test_probes_that_end_without_a_verdict_are_still_spaced(fleet):
    go_down()
    dispatch_many([Charge()] * 100)
    fleet.run(1)
    go_down(Release)
    fleet.starts.clear()
    fleet.run(20)
    assert min(later - earlier for earlier, later in pairwise(fleet.times())) >= 2


def test_a_probe_whose_worker_dies_is_replaced(fleet):
    go_down()
    dispatch_many([Charge(takes=1)] * 12)
    fleet.run(3.5)
    assert fleet.guard("breaker").detail == "probing"
    fleet.crash()
    come_up()
    fleet.drain(within=15)


def test_a_broken_job_among_healthy_ones_spends_its_tries_and_fails(fleet):
    Charge(broken=True).dispatch()
    ChargeOnce(broken=True).dispatch()
    trickle(fleet, Charge(), 50, 0.1)

    assert sorted(job.attempts for job in fleet.client.failed()) == [1, 3]
    assert len(fleet.times(broken=True)) == 3 + 2
    assert fleet.events == []


def test_a_broken_job_fails_in_the_end_when_healthy_ones_are_rare(fleet):
    Charge(broken=True).dispatch()
    fleet.run(100)
    trickle(fleet, Charge(), 4, 300)
    assert [job.attempts for job in fleet.client.failed()] == [3]
    assert all(time % 300 <= 100 + 31 for time in fleet.times(broken=False))
    assert fleet.unfinished() == 0


@pytest.mark.parametrize(("before", "after"), [(500, 0), (0, 500)])
def test_broken_jobs_cannot_keep_it_open_against_healthy_ones(fleet, before, after):
    broken, healthy = [Charge(broken=True)], [Charge()]
    dispatch_many(broken * 12)
    fleet.run(1)
    assert fleet.guard("breaker").state == "open"
    dispatch_many(broken * before + healthy * 60 + broken * after)
    fleet.run(30)
    assert len(fleet.times(broken=False)) == 60


def test_a_healthy_job_amid_broken_ones_is_probed_before_any_of_them_twice(fleet):
    broken = [Charge(broken=True)]
    dispatch_many(broken * 12)
    fleet.run(1)
    dispatch_many([*broken * 20, Charge(), *broken * 20])
    fleet.starts.clear()
    while not fleet.times(broken=False):
        assert len(fleet.starts) <= 40
        fleet.run(30)


def test_broken_jobs_behind_an_open_breaker_fail_once_others_succeed(fleet):
    dispatch_many([Charge(broken=True)] * 40)
    fleet.run(5)
    trickle(fleet, Charge(), 120, 0.5)
    assert [job.attempts for job in fleet.client.failed()] == [3] * 40
    assert (fleet.guard("breaker").state, fleet.unfinished()) == ("closed", 0)


def test_broken_jobs_fail_during_a_ramp_that_steady_traffic_keeps_going(fleet):
    dispatch_many([Charge(broken=True)] * 50)
    fleet.run(1)
    for _ in range(200):
        dispatch_many([Charge()] * 3)
        fleet.run(0.2)
    assert fleet.client.status().failed == 50
    assert (fleet.guard("breaker").state, fleet.unfinished()) == ("closed", 0)


def test_an_operator_holds_it_open_and_a_reset_ramps_up(fleet):
    trickle(fleet, Charge(), 1, 1)
    fleet.client.open_breaker("gateway")
    dispatch_many([Charge()] * 100)
    fleet.run(3600)
    assert (len(fleet.times()), fleet.events) == (1, [OPENED])
    assert fleet.exchanges < 30

    fleet.client.reset_breaker("gateway")
    fleet.run(1)
    assert 9 <= len(fleet.times()) - 1 <= 10
    assert fleet.events == [OPENED, CLOSED]
    fleet.drain()


def test_one_tenants_outage_holds_up_no_other_tenant(fleet):
    class Webhook(Charge):
        guards = [CircuitBreaker("hook:{broken}")]

    dispatch_many([Webhook(broken=True)] * 50)
    fleet.run(1)
    dispatch_many([Webhook()] * 50)
    fleet.run(0.2)
    assert len(fleet.times(broken=False)) == 50
    assert fleet.events == [("circuit_opened", "hook:True")]
