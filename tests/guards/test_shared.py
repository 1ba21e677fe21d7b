"""One guard that jobs on several queues share."""

import pytest

from jobqueue import CircuitBreaker, Concurrency, Job, RateLimit, dispatch_many
from tests.guards.fleet import busiest


class Limited(Job):
    on: str
    takes: float = 0.02
    guards = [RateLimit("api", "50/s")]

    def handle(self):
        pass


class Serial(Limited):
    guards = [Concurrency("api", 1)]


def send(kind, queue, count):
    dispatch_many([kind(on=queue)] * count, queue=queue)


@pytest.mark.parametrize("kind", [Limited, Serial])
def test_queues_take_turns_however_long_the_backlog_of_one(fleet, kind):
    send(kind, "bulk", 300)
    fleet.run(1)
    send(kind, "live", 25)
    send(kind, "mail", 25)
    fleet.run(1.7)
    assert len(fleet.times(on="live")) == len(fleet.times(on="mail")) == 25
    assert len([at for at in fleet.times(on="bulk") if at > 1]) >= 25
    assert busiest(fleet.times(), 1) <= 50


@pytest.mark.parametrize("kind", [Limited, Serial])
def test_a_queue_that_nobody_works_on_holds_up_no_other(fleet, kind):
    send(kind, "bulk", 300)
    fleet.run(1)
    fleet.serve("live")
    send(kind, "live", 200)
    fleet.run(5.3)
    assert len(fleet.times(on="live")) == 200
    fleet.serve()
    fleet.drain(within=6)
    assert busiest(fleet.times(), 1) <= 50


@pytest.mark.parametrize("kind", [Limited, Serial])
def test_paused_queues_cost_a_guard_no_time_and_little_work(fleet, kind):
    paused = [f"bulk-{n}" for n in range(20)]
    for queue in paused:
        send(kind, queue, 10)
    fleet.run(0.5)
    for queue in paused:
        fleet.client.pause(queue)
    send(kind, "live", 50)
    fleet.run(1.2)
    assert len(fleet.times(on="live")) == 50
    before = fleet.exchanges
    fleet.run(60)
    assert fleet.exchanges - before <= 65
    for queue in paused:
        fleet.client.resume(queue)
    fleet.drain(within=6)


def test_a_breaker_is_probed_although_most_of_its_jobs_are_on_a_paused_queue(fleet):
    class Calls(Limited):
        guards = [CircuitBreaker("gateway")]

        def handle(self):
            if fleet.now < 1:
                raise OSError

    send(Calls, "bulk", 100)
    fleet.run(1.5)
    send(Calls, "live", 3)
    send(Calls, "bulk", 100)
    fleet.run(0.1)
    fleet.client.pause("bulk")
    fleet.run(3)
    assert len(fleet.times(on="live")) == 3
    fleet.client.resume("bulk")
    fleet.drain(within=30)
    assert fleet.client.count_failed() == 0


def test_a_job_that_waits_to_run_alone_holds_up_no_other(fleet):
    Serial(on="suspect", takes=60).dispatch()
    fleet.run(1)
    send(Serial, "default", 100)
    fleet.run(1)
    fleet.crash(blame="suspect")
    fleet.run(3)
    assert len(fleet.times(on="default")) == 100
