"""`expires` and `unique_until`, and what a class may say of any of these options."""

import pytest

import jobqueue
from jobqueue import Concurrency, ConfigError, Job, RateLimit
from jobqueue.engine.transitions import leases
from jobqueue.engine.transitions.holder import Holder, Report
from jobqueue.model.outcomes import Released


class Code(Job):
    n: int = 0
    takes: float = 0

    expires = "10s"
    redrive = ["1m"]

    def handle(self): ...


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priority": 101}, "from -100 to 100"),
        ({"priority": "high"}, "from -100 to 100"),
        ({"priority": True}, "from -100 to 100"),
        ({"fair_by": "{tenant}"}, "no field of Bad"),
        ({"fair_by": "n"}, 'write "{n}"'),
        ({"fair_by": lambda job: job.n}, "Use text"),
        ({"ordered_by": "{m}"}, "no field of Bad"),
        ({"ordered_by": "{n}", "unique": True}, "one of the two"),
        ({"skip_failed": "yes"}, "True or False"),
        ({"expires": 0}, "above zero"),
        ({"expires": "soon"}, "expires"),
        ({"unique_until": "done"}, '"finished" or "started"'),
    ],
)
def test_a_bad_value_is_refused_where_the_class_is_defined(options, message):
    with pytest.raises(ConfigError, match="In Bad") as refusal:
        type(Code)("Bad", (Code,), {"__module__": __name__, **options})
    assert message in str(refusal.value)


def test_a_job_that_is_late_fails_without_a_redrive_and_a_manual_retry_runs_it(fleet):
    heard = []
    jobqueue.on("failed", lambda job, error: heard.append((job.n, job.attempt.reason)))
    late = fleet.client.dispatch(Code(n=0))
    fleet.client.dispatch(Code(n=1), delay=5)
    fleet.client.dispatch(Code(n=2), expires="1m")
    fleet.store.skew += 11
    fleet.run(600)
    assert sorted(start.job.n for start in fleet.starts) == [1, 2]
    assert heard == [(0, "expired")]
    assert fleet.client.show(late.id).attempts == 0

    fleet.client.retry(late.id)
    fleet.store.skew += 20
    fleet.drain()
    assert fleet.times(n=0)


def test_it_expires_on_time_while_it_waits_at_a_guard(fleet):
    class Limited(Code):
        guards = [RateLimit("sms", "1/h")]

    fleet.client.dispatch_many(Limited(n=n) for n in range(3))
    fleet.run(9.9)
    assert (fleet.counts().waiting, fleet.counts().failed) == (2, 0)
    fleet.run(0.2)
    assert (fleet.counts().waiting, fleet.counts().failed) == (0, 2)
    fleet.run(7200)
    assert len(fleet.starts) == 1
    assert {failure.reason for failure in fleet.client.failed()} == {"expired"}


def test_a_job_that_may_have_started_no_longer_expires(fleet):
    class Flaky(Code):
        backoff = 60
        guards = [Concurrency("two", 2)]

        def handle(self):
            if self.n == 0 and self.attempt.number == 1:
                raise OSError

    fleet.client.dispatch_many([Flaky(n=0), Flaky(n=1, takes=30)])
    fleet.run(20)
    fleet.crash(blame=None)
    fleet.drain()
    assert (len(fleet.times(n=0)), len(fleet.times(n=1)), fleet.counts().failed) == (2, 2, 0)


class Brief(Code):
    retry_for = "2s"


def test_a_job_that_runs_out_of_retry_for_before_any_start_still_expires(fleet):
    ref, dead = Brief().dispatch(), Holder(fleet.store, "dead", 60)
    dead.exchange(Report(), 1)
    leases.recover(fleet.store, leases.Death("dead", "it crashed", {ref.id.encode(): "crash"}))
    fleet.store.skew += 5
    fleet.run(300)
    assert (fleet.starts, fleet.client.show(ref.id).reason) == ([], "expired")


def test_a_redrive_after_retry_for_does_not_forgive_a_crash(fleet):
    ref, dead = Brief().dispatch(expires="1h"), Holder(fleet.store, "dead", 60)
    dead.exchange(Report(), 1)
    leases.recover(fleet.store, leases.Death("dead", "it crashed", {ref.id.encode(): "crash"}))
    fleet.store.skew += 5
    fleet.run(1)
    assert ref.status() == "failed"
    fleet.store.skew += 61
    [claim] = Holder(fleet.store, "next", 60).exchange(Report(), 1).ids
    leases.recover(fleet.store, leases.Death("next", "it crashed", {claim: "crash"}))
    assert fleet.client.show(ref.id).waiting_for == "alone:default"


def test_a_worker_that_cannot_read_a_job_does_not_forgive_its_crash(fleet):
    ref = Code().dispatch()
    for name in ("first", "second"):
        old = Holder(fleet.store, f"old-{name}", 60)
        [id] = old.exchange(Report(), 1).ids
        old.exchange(Report(decided=[(id, Released(0, unreadable="no such class"))]), 0)
        Holder(fleet.store, name, 60).exchange(Report(), 1)
        leases.recover(fleet.store, leases.Death(name, "it crashed", {id: "crash"}))
    assert fleet.client.show(ref.id).waiting_for == "alone:default"


def test_retry_for_counts_from_when_a_delayed_job_is_run_by_hand(fleet):
    class Failing(Job):
        retry_for, backoff, tries = "2.5s", [1], None

        def handle(self):
            raise OSError

    ref = Failing().dispatch(delay="1h")
    fleet.client.run(ref.id)
    fleet.run(30)
    assert fleet.client.show(ref.id).reason == "expired"
    assert max(fleet.times()) <= 2.5


def test_expires_counts_from_when_a_delayed_job_is_run_by_hand(fleet):
    ref = Code().dispatch(delay="1h", expires="2s")
    fleet.client.pause("default")
    fleet.client.run(ref.id)
    fleet.run(5)
    fleet.client.resume("default")
    fleet.run(5)
    assert fleet.client.show(ref.id).reason == "expired"


def test_a_worker_that_cannot_read_a_job_does_not_make_its_first_try_a_retry(fleet):
    Brief().dispatch()
    old = Holder(fleet.store, "old", 60)
    [id] = old.exchange(Report(), 1).ids
    old.exchange(Report(decided=[(id, Released(1, unreadable="no such class"))]), 0)
    fleet.store.skew += 5
    fleet.run(1)
    assert len(fleet.starts) == 1


def test_the_time_counts_from_when_a_link_or_a_debounced_job_is_due(fleet):
    class Debounced(Code):
        unique = "all"
        debounce = 30

    jobqueue.chain(Code(n=0, takes=60), Code(n=1)).dispatch(client=fleet.client)
    for _ in range(2):
        fleet.client.dispatch(Debounced(n=2))
        fleet.run(20)
    fleet.drain()
    assert [start.job.n for start in fleet.starts] == [0, 2, 1]


def test_the_wait_for_an_ordering_key_counts(fleet):
    class Ordered(Code):
        ordered_by = "one"
        skip_failed = True

    fleet.client.dispatch_many([Ordered(n=0, takes=20), Ordered(n=1)])
    fleet.client.dispatch(Ordered(n=2), expires="1h")
    fleet.drain()
    assert [start.job.n for start in fleet.starts] == [0, 2]


class Refresh(Job):
    takes: float = 10
    fails: bool = False

    unique = "all"
    unique_until = " Started"
    tries = 1

    def handle(self):
        assert not self.fails


def test_with_unique_until_started_one_job_waits_while_another_runs(fleet):
    def send():
        return fleet.client.dispatch(Refresh()).id

    first = send()
    assert send() == first
    fleet.slots = 1
    fleet.run(1)
    second = send()
    assert send() == second != first
    fleet.finish_without_starting_more()
    assert send() == second, "the end of the first has freed the second's key"
    fleet.drain()
    assert len(fleet.starts) == 2
    assert fleet.exists("unique", "records") == []


def test_such_a_job_is_retried_whoever_has_the_key_by_then(fleet):
    failed = fleet.client.dispatch(Refresh(fails=True))
    fleet.run(20)
    waiting = fleet.client.dispatch(Refresh(), delay="1h")
    fleet.client.retry(failed.id)
    fleet.run(20)
    assert len(fleet.starts) == 2
    assert fleet.client.dispatch(Refresh()).id == waiting.id


def test_such_a_job_can_queue_its_own_successor(jobs):
    pages = []

    @jobqueue.task(unique="crawl", unique_until="started")
    def crawl(page: int):
        pages.append(page)
        if page < 3:
            crawl.dispatch(page + 1)
            crawl.dispatch(99)

    crawl.dispatch(1)
    jobs.drain()
    assert pages == [1, 2, 3]


def test_a_job_does_not_start_if_it_expires_while_its_worker_gets_ready(fleet):
    def dawdle(job):
        fleet.store.skew += 20

    jobqueue.on("started", dawdle)
    fleet.client.dispatch(Code(n=0))
    fleet.run(30)
    assert fleet.starts == []
    assert [job.reason for job in fleet.client.failed()] == ["expired"]
