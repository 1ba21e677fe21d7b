"""`ordered_by`, on a clock that the test moves."""

import pytest

import jobqueue
from jobqueue import CircuitBreaker, Concurrency, ConfigError, Job, RateLimit, Release
from jobqueue.engine.transitions import leases
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.outcomes import Cancelled, Errored

broken = set()


@pytest.fixture(autouse=True)
def all_is_well():
    broken.clear()


class Hook(Job):
    n: int
    key: str = "a"
    takes: float = 1

    ordered_by = "hook:{key}"
    backoff = 5

    def handle(self):
        if self.n in broken:
            raise OSError("down")


class Skippable(Hook):
    skip_failed = True
    tries = 1


def send(fleet, job, **options):
    return fleet.client.dispatch(job, **options)


def started(fleet, key="a"):
    return [start.job.n for start in fleet.starts if start.job.key == key]


def test_a_key_runs_one_job_at_a_time_in_order_and_keys_run_side_by_side(fleet):
    class Other(Hook):
        queue = "other"
        priority = 50

    fleet.client.dispatch_many(
        (Other if n % 2 else Hook)(n=n, key=key) for n in range(5) for key in "abc"
    )
    fleet.drain()
    for key in "abc":
        assert started(fleet, key) == [0, 1, 2, 3, 4]
        assert fleet.times(key=key) == pytest.approx([0, 1, 2, 3, 4], abs=0.01)
    assert fleet.exists("locks", "waiting", "records", "lines") == []


def test_order_holds_through_retries_releases_guards_and_crashes(fleet):
    released = set()

    class Rough(Hook):
        tries = 10
        guards = [
            CircuitBreaker("hook:{key}", min_calls=2, cooldown=20),
            RateLimit("all", "1/s"),
            Concurrency("all", 1),
        ]

        def handle(self):
            if self.n == 2 and self.key not in released:
                released.add(self.key)
                raise Release(after=30)
            super().handle()

    broken.add(1)
    fleet.client.dispatch_many(Rough(n=n, key=key) for n in range(5) for key in "ab")
    fleet.run(15)
    assert fleet.guard("breaker").state == "open"
    broken.clear()
    while 3 not in started(fleet):
        fleet.run(0.5)
    fleet.crash()
    fleet.drain()
    for key in "ab":
        assert started(fleet, key) == sorted(started(fleet, key))
    assert [started(fleet).count(n) for n in (0, 2, 3, 4)] == [1, 2, 2, 1]


def test_a_delayed_job_keeps_its_place_and_holds_up_those_behind_it(fleet):
    for n, delay in enumerate([10, 0, 30, 20]):
        send(fleet, Hook(n=n), delay=delay)
    fleet.drain()
    assert started(fleet) == [0, 1, 2, 3]
    assert fleet.times() == pytest.approx([10, 11, 30, 31], abs=0.01)


@pytest.mark.parametrize(("action", "then"), [("retry", [0, 1]), ("forget", [1])])
def test_a_failed_job_blocks_its_key_until_it_is_retried_or_forgotten(fleet, action, then):
    broken.add(0)
    first, _ = send(fleet, Hook(n=0)), send(fleet, Hook(n=1))
    fleet.run(100)
    assert started(fleet) == [0, 0, 0]
    broken.clear()
    getattr(fleet.client, action)(first.id)
    fleet.drain()
    assert started(fleet)[3:] == then


def test_a_redrive_goes_on_where_the_key_stopped(fleet):
    class Redriven(Hook):
        tries = 1
        redrive = ["1m"]

    broken.add(0)
    fleet.client.dispatch_many(Redriven(n=n) for n in range(2))
    fleet.run(30)
    broken.clear()
    fleet.drain()
    assert started(fleet) == [0, 0, 1]


def test_a_skipped_job_that_is_retried_goes_next_and_overlaps_nothing(fleet):
    broken.add(0)
    first, *_ = [send(fleet, Skippable(n=n, takes=10)) for n in range(3)]
    fleet.run(15)
    broken.clear()
    fleet.client.retry(first.id)
    fleet.drain()
    assert started(fleet) == [0, 1, 0, 2]
    assert fleet.times() == pytest.approx([0, 10, 20, 30], abs=0.01)


def test_cancelling_or_clearing_lets_the_others_go_on(fleet):
    refs = [send(fleet, Hook(n=n), delay=5 if n == 1 else 0) for n in range(5)]
    assert [refs[n].cancel() for n in (3, 0, 1)] == [True] * 3
    fleet.drain()
    assert started(fleet) == [2, 4]

    fleet.client.dispatch_many(Hook(n=n) for n in range(500))
    assert fleet.client.clear("default") == 500
    assert fleet.exists("locks", "waiting", "jobs") == []


@pytest.mark.parametrize("ends_by", ["stopping", "a kill"])
@pytest.mark.parametrize(
    "decision",
    [
        Cancelled(still_running=True),
        Errored(ErrorInfo("JobTimeout", ""), reason=Reason.TIMEOUT, still_running=True),
    ],
)
def test_a_run_that_goes_on_after_its_job_has_ended_keeps_the_key(fleet, decision, ends_by):
    send(fleet, Skippable(n=0))
    stuck = Holder(fleet.store, "stuck", 3600)
    [id] = stuck.exchange(Report(), 1).ids
    hook_jobs = stuck.exchange(Report(decided=[(id, decision)]), 0).ids
    stuck.exchange(Report(succeeded=hook_jobs), 0)
    send(fleet, Skippable(n=1))
    fleet.run(60)
    assert started(fleet) == []
    if ends_by == "stopping":
        stuck.exchange(Report(stopped=[id]), 0)
    else:
        leases.recover(fleet.store, leases.Death("stuck", "it was killed", {}))
    fleet.drain()
    assert started(fleet) == [1]


def test_a_key_whose_holder_has_vanished_moves_on_at_the_next_dispatch(fleet):
    first, _ = send(fleet, Hook(n=0), delay="1h"), send(fleet, Hook(n=1))
    fleet.store.call("HDEL", fleet.store.keys["records"], first.id)
    send(fleet, Hook(n=2))
    fleet.run(5)
    assert started(fleet) == [1, 2]


def test_a_workflow_refuses_an_ordered_job(fleet):
    with pytest.raises(ConfigError, match="Hook has ordered_by"):
        jobqueue.chain(Hook(n=0)).dispatch(client=fleet.client)
    assert fleet.exists("jobs", "flows") == []
