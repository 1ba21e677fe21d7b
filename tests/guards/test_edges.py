"""Odd payloads, and records that Redis has lost or damaged."""

import pytest

from jobqueue import CircuitBreaker, Concurrency, Job, WrongState, batch, chain, dispatch_many
from jobqueue.engine.transitions import leases
from jobqueue.engine.transitions.holder import LeaseLost


class Transfer(Job):
    payer: int
    payee: int
    takes: float = 1
    guards = [Concurrency("account:{payer}", 1), Concurrency("account:{payee}", 1)]

    def handle(self):
        pass


class Plain(Job):
    def handle(self):
        pass


class Refused(Job):
    tries = 1
    guards = [CircuitBreaker("gateway")]

    def handle(self):
        raise OSError


class Wire(Refused):
    idempotent = False


class Hurried(Refused):
    tries = None
    retry_for = 5


def test_two_guards_that_come_out_the_same_take_one_slot(fleet):
    dispatch_many([Transfer(payer=1, payee=1)] * 3)
    fleet.drain(within=10)
    assert fleet.times(Transfer) == [0, 1, 2]
    assert fleet.exists("guards") == []


def test_a_breaker_gives_no_second_run_to_a_job_with_one_try(fleet):
    ref = Refused().dispatch()
    fleet.drain(within=60)
    assert (len(fleet.times()), ref.status()) == (1, "failed")


def test_a_worker_that_freezes_as_it_records_a_start_does_not_then_start(fleet, monkeypatch):
    ref, holder, exchange = Wire().dispatch(), fleet._holder, fleet._holder.exchange

    def freeze_before_reading_the_reply(report, want):
        reply = exchange(report, want)
        if report.notes:
            leases.recover(fleet.store, leases.Death(holder.id, "it fell silent", {}))
            fleet._loop.start_before = 0
        return reply

    monkeypatch.setattr(holder, "exchange", freeze_before_reading_the_reply)
    with pytest.raises(LeaseLost):
        fleet.run(1)
    assert (fleet.starts, fleet.client.show(ref.id).reason) == ([], "outcome_unknown")


def test_an_outage_fails_no_job_that_is_not_idempotent_but_may_be_retried(fleet):
    class Charge(Wire):
        tries = 2

    dispatch_many([Charge()] * 3)
    fleet.run(300)
    assert (fleet.client.count_failed(), fleet.unfinished()) == (0, 3)


def test_parked_members_of_a_cancelled_workflow_do_not_fail_at_their_deadline(fleet):
    Wire().dispatch()
    fleet.run(1)
    fleet.client.open_breaker("gateway")
    ref = batch([Hurried()] * 2, catch=Plain()).dispatch()
    fleet.run(1)
    assert fleet.counts().waiting == 3 and ref.cancel()
    fleet.drain(within=10)
    assert (ref.status(), fleet.times(Plain)) == ("cancelled", [])


def test_endless_tries_behind_a_breaker_end_with_retry_for(fleet):
    ref = Hurried().dispatch()
    fleet.drain(within=60)
    assert fleet.client.show(ref.id).reason == "expired"
    assert max(fleet.times(Hurried)) <= 5


def test_evicted_state_records_do_not_stop_the_jobs_behind_them(fleet, server):
    dispatch_many([Transfer(payer=1, payee=2)] * 3)
    chain(Transfer(payer=3, payee=4), Plain()).dispatch(delay=1)
    fleet.run(0.5)
    server.command("DEL", "{jobqueue}:records", "{jobqueue}:guards")
    fleet.run(5)
    dispatch_many([Transfer(payer=1, payee=2), Plain()])
    fleet.run(5)
    assert len(fleet.times(Transfer)) == 2
    assert len(fleet.times(Plain)) == 1


def test_jobs_are_not_stranded_when_redis_evicts_their_guard(fleet, server):
    dispatch_many([Transfer(payer=1, payee=1)] * 3)
    fleet.run(0.5)
    server.command("DEL", "{jobqueue}:guards")
    fleet.run(1)
    Transfer(payer=1, payee=1).dispatch()
    fleet.drain(within=5)
    assert fleet.exists("guards", "troubled_guards") == []


def test_a_job_whose_name_is_not_text_is_listed_and_can_be_retried(fleet, server):
    ref = Plain().dispatch()
    server.command("HSET", "{jobqueue}:jobs", ref.id, b'[1,"app.\xff","default"]\n\n{}')
    for _ in range(2):
        fleet.drain(within=5)
        assert [(job.id, job.reason) for job in fleet.client.failed()] == [(ref.id, "unreadable")]
        assert fleet.client.retry_all().count == 1


def test_only_a_queue_with_no_jobs_can_be_removed_and_dispatching_restores_it(fleet):
    ref = Plain().dispatch(queue="typo", delay=60)
    with pytest.raises(WrongState, match="still has 1 delayed job"):
        fleet.client.remove_queue("typo")
    ref.cancel()
    fleet.client.remove_queue("typo")
    assert fleet.client.status().queues == {}
    Plain().dispatch(queue="typo")
    fleet.drain(within=5)
    assert len(fleet.times(Plain)) == 1
