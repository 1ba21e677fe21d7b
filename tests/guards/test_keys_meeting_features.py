"""Unique keys and locks, where they meet expiry, delays, cancelling, failures and workflows."""

from jobqueue import Fail, Job, RateLimit, batch, chain
from jobqueue.dispatch.envelopes import make_envelope, placement_of
from jobqueue.engine.transitions import dispatching, operating
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.outcomes import Cancelled, Errored


class Sync(Job):
    version: int = 0
    fails: bool = False
    takes: float = 0
    unique = "product"
    tries = 1

    def handle(self):
        if self.fails:
            raise OSError


class Debounced(Sync):
    debounce = 3


class Plain(Job):
    takes: float = 0

    def handle(self):
        if self.takes:
            raise OSError


class Limited(Plain):
    guards = [RateLimit("slow", "1/h")]


class Ordered(Job):
    n: int
    ordered_by = "key"

    def handle(self):
        raise Fail


def versions(fleet):
    return [start.job.version for start in fleet.starts]


def claim_elsewhere(fleet):
    holder = Holder(fleet.store, "elsewhere", 3600)
    [id] = holder.exchange(Report(), 1).ids
    return holder, id


def test_a_delayed_workflows_first_members_expire_from_when_it_was_due(fleet):
    class Urgent(Plain):
        expires = 5

    batch([Urgent(), chain(Urgent()), chain(Plain(), Urgent())]).dispatch(delay=60)
    fleet.store.skew += 3600
    fleet.drain()
    assert [type(start.job) for start in fleet.starts] == [Plain, Urgent]
    assert fleet.client.count_failed(reason="expired") == 2


def test_a_duplicate_does_not_shorten_the_time_of_a_job_that_waits_for_its_key(fleet):
    Debounced(version=1, takes=30).dispatch()
    fleet.run(5)
    Debounced(version=2).dispatch(expires="1h")
    assert Debounced(version=3).dispatch(expires="1s").duplicate
    fleet.drain()
    assert versions(fleet) == [1, 3]


def test_a_job_that_is_being_cancelled_stands_for_no_new_dispatch(fleet):
    first = Sync(version=1).dispatch()
    holder, id = claim_elsewhere(fleet)
    first.cancel(running=True)
    second = Sync(version=2).dispatch()
    fleet.run(5)
    assert (second.duplicate, second.status()) == (False, "waiting")
    holder.exchange(Report(decided=[(id, Cancelled())]), 0)
    fleet.drain()
    assert versions(fleet) == [2]


def test_a_successor_waits_for_a_run_that_is_stuck_after_its_timeout(fleet):
    Sync(version=1).dispatch()
    holder, id = claim_elsewhere(fleet)
    stuck = Errored(ErrorInfo("JobTimeout", ""), reason=Reason.TIMEOUT, still_running=True)
    holder.exchange(Report(decided=[(id, stuck)]), 0)
    Sync(version=2).dispatch()
    fleet.run(60)
    assert versions(fleet) == []
    holder.exchange(Report(stopped=[id]), 0)
    fleet.run(1)
    assert versions(fleet) == [2]


def test_a_rollback_brings_back_no_stuck_run_and_ends_none(fleet, monkeypatch):
    Sync(version=1).dispatch()
    holder, id = claim_elsewhere(fleet)
    stuck = Errored(ErrorInfo("JobTimeout", ""), reason=Reason.TIMEOUT, still_running=True)
    holder.exchange(Report(decided=[(id, stuck)]), 0)
    Sync(version=2).dispatch()

    def versions_after_redis_forgets(report):
        with monkeypatch.context() as patch:
            patch.setattr(fleet.store, "run", lambda *_: [0, 0, [], 0, b""])
            holder.exchange(report, 0)
        assert not holder.exchange(Report(), 0).in_step
        fleet.run(60)
        return versions(fleet)

    assert versions_after_redis_forgets(Report()) == []
    assert versions_after_redis_forgets(Report(stopped=[id])) == [2]


def test_a_job_that_is_past_its_expiry_stands_for_no_new_dispatch(fleet):
    first = Sync(version=1).dispatch(expires=5)
    fleet.store.skew += 10
    assert not Sync(version=2).dispatch(expires=5).duplicate
    fleet.drain()
    assert (versions(fleet), fleet.client.show(first.id).reason) == ([2], "expired")


def test_a_duplicate_gets_its_own_time_to_start(fleet):
    Sync().dispatch(expires=5)
    fleet.store.skew += 4
    assert Sync().dispatch(expires=5).duplicate
    fleet.store.skew += 4
    fleet.drain()
    assert len(fleet.starts) == 1


def test_a_debounced_payload_never_runs_before_its_own_delay(fleet):
    Debounced(version=1).dispatch()
    Debounced(version=2).dispatch(delay=100)
    fleet.drain()
    assert [(round(start.at), start.job.version) for start in fleet.starts] == [(100, 2)]


def test_no_bulk_retry_applies_a_superseded_payload(fleet):
    refs = []
    for version in (1, 2, 3):
        refs.append(Debounced(version=version, fails=version < 3).dispatch())
        fleet.drain()
    retried = fleet.client.retry_all()
    assert (retried.count, set(retried.blocked)) == (0, {refs[0].id, refs[1].id})
    fleet.client.retry(refs[0].id)
    fleet.drain()
    assert versions(fleet) == [1, 2, 3, 1]


def test_a_bulk_retry_applies_the_last_payload_if_that_has_failed(fleet):
    for version in (1, 2):
        Debounced(version=version, fails=True).dispatch()
        fleet.drain()
    fleet.client.retry_all()
    fleet.drain()
    assert versions(fleet) == [1, 2, 2]


def test_no_redrive_applies_a_superseded_payload(fleet):
    class Redriven(Debounced):
        redrive = [60]

    first = Redriven(version=1, fails=True).dispatch()
    fleet.run(10)
    Redriven(version=2).dispatch()
    fleet.run(200)
    assert (versions(fleet), first.done()) == ([1, 2], True)


def test_one_call_keeps_the_order_of_any_number_of_jobs(fleet):
    placement = placement_of({})
    jobs = [make_envelope(Ordered(n=n), placement, 1000, fleet.store) for n in range(10_050)]
    dispatching.dispatch(fleet.store, jobs)
    waiting = fleet.store.call("ZRANGE", fleet.store.keys["waiting"], 0, -1)
    assert [member[-14:].decode() for member in waiting] == [job.id for job in jobs[1:]]


def test_cancelling_a_workflow_takes_its_members_from_wherever_they_wait(fleet):
    members = [*[Limited()] * 600, batch([Limited()] * 600), chain(Plain(takes=1), Plain())]
    ref = batch(members).dispatch()
    fleet.run(1.5)
    fleet.client.pause("default")
    assert fleet.counts().waiting > 1000 and fleet.counts().delayed == 1
    ref.cancel()
    assert (fleet.unfinished(), ref.progress().pending) == (0, 0)


def test_a_held_job_can_be_cancelled_for_when_it_comes_back(fleet):
    ref = Plain(takes=5).dispatch()
    fleet.run(1)
    assert operating.cancel_jobs(fleet.store, [ref.id], "afterwards") == (0, [ref.id])
    fleet.drain()
    assert (ref.status(), len(fleet.starts)) == ("cancelled", 1)
