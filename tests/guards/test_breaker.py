from itertools import pairwise
from types import SimpleNamespace

import pytest

from jobqueue import (
    CircuitBreaker,
    ConfigError,
    Fail,
    Job,
    JobTimeout,
    Release,
    Skip,
    dispatch_many,
)
from tests.guards.fleet import busiest

OPENED, CLOSED = ("circuit_opened", "gateway"), ("circuit_closed", "gateway")

gateway = SimpleNamespace()


@pytest.fixture(autouse=True)
def healthy_gateway():
    gateway.error, gateway.probes = lambda: None, 0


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


def check_gateway():
    gateway.probes += 1
    if error := gateway.error():
        raise error


class Probed(Charge):
    tries = 2
    guards = [CircuitBreaker("probed", probe=check_gateway)]


def trickle(fleet, job, count, every):
    for _ in range(count):
        job.dispatch()
        fleet.run(every)


def test_probes_go_singly_on_a_growing_cooldown_and_spend_only_spare_tries(fleet):
    go_down()
    refs = dispatch_many([Charge(takes=0)] * 200)
    fleet.run(125)

    assert [time for time in fleet.times() if time > 0] == [2, 6, 14, 30, 60, 90, 120]
    assert len(fleet.times()) <= 2 * fleet.slots + 7
    assert fleet.events == [OPENED]
    assert (fleet.guard("breaker").state, fleet.guard("breaker").waiting) == ("open", 200)
    jobs = [fleet.client.show(ref.id) for ref in refs]
    assert {job.waiting_for for job in jobs} == {"breaker:gateway"}
    assert sum(job.attempts for job in jobs) == len(fleet.times())
    assert max(job.attempts for job in jobs) == 1


@pytest.mark.parametrize("many", [20, None])
def test_the_longest_wait_goes_on_when_a_newer_job_with_more_tries_gets_ahead(fleet, many):
    class Sturdy(Charge):
        tries = many

    go_down()
    dispatch_many([Charge(takes=0)] * 100)
    fleet.run(100)
    assert round(fleet.counts().oldest_wait) == 100
    Sturdy().dispatch()
    fleet.run(1)
    assert round(fleet.counts().oldest_wait) == 101


def test_a_last_try_is_kept_by_a_breaker_that_has_not_seen_its_job_fail(fleet):
    """As when the job has moved to another partition."""

    class ChargeTwice(Charge):
        tries = 2
        backoff = 5

    go_down()
    ChargeTwice().dispatch()
    fleet.run(1)
    fleet.store.call("DEL", fleet.store.keys["guards"])
    fleet.run(700)
    assert [round(time) for time in fleet.times()] == [0, 600]


def test_no_second_probe_goes_out_while_one_is_running(fleet):
    go_down()
    dispatch_many([Charge()] * 10)
    fleet.run(0.5)
    dispatch_many([Charge(takes=50)] * 3)
    fleet.run(50)
    assert len(fleet.times()) == 11


@pytest.mark.parametrize(("count", "every"), [(60, 60), (7, 540), (100, 0)])
def test_an_hours_outage_fails_no_job_while_there_are_spare_tries(fleet, count, every):
    """The first case is the quiet drill: a job a minute."""
    trickle(fleet, Charge(), 25, 0.05)
    go_down()
    trickle(fleet, Charge(), count, every)
    fleet.run(3600 - min(3600, count * every))
    calls = len(fleet.times()) - 25
    come_up()
    fleet.drain(within=700)

    assert fleet.client.status().failed == 0
    assert calls <= 40 + fleet.now / 30
    assert fleet.events == [OPENED, CLOSED]


@pytest.mark.parametrize("count", [1, 3, 40])
def test_with_a_probe_function_an_outage_of_any_length_spends_no_last_try(fleet, count):
    go_down()
    dispatch_many([Probed()] * count)
    fleet.run(3 * 3600)
    assert len(fleet.times()) <= 2 * fleet.slots and fleet.client.count_failed() == 0
    assert 3 * 120 <= gateway.probes <= 3 * 120 + 5
    come_up()
    fleet.drain(within=40)
    assert fleet.client.count_failed() == 0


def test_a_good_probe_lets_a_broken_job_spend_its_last_try_at_once(fleet):
    ref = Probed(broken=True).dispatch()
    fleet.drain(within=5)
    assert (ref.status(), len(fleet.times()), gateway.probes) == ("failed", 2, 1)


def test_a_probe_function_may_take_the_name_of_a_tenants_breaker(fleet):
    probed = []

    class Webhook(Probed):
        guards = [CircuitBreaker("hook:{broken}", probe=lambda name: probed.append(name))]

    Webhook(broken=True).dispatch()
    fleet.drain(within=5)
    assert probed == ["hook:True"]
    with pytest.raises(ConfigError, match="probe is 'ping'"):
        CircuitBreaker("hook", probe="ping")


@pytest.mark.parametrize("tries", [1, 2, 3, 30])
def test_a_lone_broken_job_runs_as_often_as_its_tries_and_is_announced(fleet, tries):
    heard = []
    options = {"tries": tries, "failed": lambda _, error: heard.append(error)}
    type("Broken", (Charge,), {"__module__": __name__, **options})(broken=True).dispatch()
    fleet.drain(within=600 + 30 * tries)
    assert (len(fleet.times()), len(heard)) == (tries, 1)
    assert tries == 1 or round(fleet.times()[-1] - fleet.times()[-2]) == 600


def test_when_only_last_tries_are_left_one_goes_out_every_patience(fleet):
    class Impatient(Charge):
        tries = 2
        guards = [CircuitBreaker("impatient", patience="1m")]

    go_down()
    dispatch_many([Impatient()] * 12)
    fleet.run(200)
    assert [round(time) for time in fleet.times() if time > 1] == [60, 120, 180]
    assert fleet.client.count_failed() == 3
    come_up()
    fleet.drain(within=45)
    assert fleet.client.count_failed() == 3


def test_a_tenants_breaker_keeps_its_patience_through_a_long_backoff(fleet):
    class Patient(Charge):
        tries = 2
        backoff = "20m"
        guards = [CircuitBreaker("gateway:{broken}", patience="1h")]

    go_down()
    Patient().dispatch()
    fleet.run(4000)
    assert [round(time) for time in fleet.times()] == [0, 3600]


def test_jobs_that_skip_the_service_do_not_hide_an_outage(fleet):
    class AlreadyPaid(Charge):
        def handle(self):
            raise Skip("already paid")

    go_down()
    for _ in range(100):
        dispatch_many([AlreadyPaid()] * 4 + [Charge()])
        fleet.run(0.1)
    fleet.run(60)
    assert (fleet.events, fleet.client.count_failed()) == ([OPENED], 0)
    come_up()
    fleet.drain()
    assert fleet.counts().totals["succeeded"] == 500


def test_slow_calls_that_succeed_as_an_outage_begins_do_not_condemn_the_others(fleet):
    class Twice(Charge):
        tries = 2

    dispatch_many([Charge(takes=0.5)] * 5)
    fleet.run(0.1)
    go_down()
    dispatch_many([Charge(), Twice()])
    fleet.run(590)
    assert fleet.client.status().failed == 0


def test_an_outage_that_keeps_coming_back_fails_no_job(fleet):
    dispatch_many([Charge()] * 400)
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


def test_the_victim_of_one_outage_keeps_its_last_try_through_the_next(fleet):
    class Twice(Charge):
        tries = 2
        backoff = 10

    go_down()
    Twice().dispatch()
    fleet.run(1)
    come_up()
    trickle(fleet, Charge(), 3, 1)
    go_down()
    Charge().dispatch()
    fleet.run(300)
    assert len(fleet.times(Twice)) == 1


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
    assert len(fleet.times(broken=True)) == 3 + 1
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
    while not (healthy := fleet.times(broken=False)):
        fleet.run(30)
    assert len([time for time in fleet.times() if time < healthy[0]]) <= 40


@pytest.mark.parametrize("healthy_per_second", [2, 15])
def test_broken_jobs_behind_an_open_breaker_fail_once_others_succeed(fleet, healthy_per_second):
    dispatch_many([Charge(broken=True)] * 50)
    fleet.run(1)
    trickle(fleet, Charge(), 110 * healthy_per_second, 1 / healthy_per_second)
    starts = enumerate(fleet.times(broken=False))
    assert max(time - 1 - number / healthy_per_second for number, time in starts) < 3
    assert [job.attempts for job in fleet.client.failed()] == [3] * 50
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
