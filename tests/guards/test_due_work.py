"""Whatever only a worker can set going counts as due, or a fleet of none would never start one."""

import pytest

from jobqueue import CircuitBreaker, Concurrency, Gather, Job, RateLimit, dispatch_many
from jobqueue.engine.transitions import leases
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.outcomes import Errored
from tests.guards.test_limits import Work, guarded


def due(fleet):
    return {kind: count for kind, count in fleet.client.due_work().items() if count}


def test_a_group_that_has_waited_long_enough_is_due(fleet):
    class Index(Job):
        gather = Gather(100, within="1m")

        @classmethod
        def handle_many(cls, jobs): ...

    Index().dispatch()
    assert due(fleet) == {}
    fleet.store.skew += 61
    assert due(fleet) == {("guard", "default"): 1}
    fleet.client.pause("default")
    assert due(fleet) == {}


def test_a_breakers_probe_is_due(fleet):
    def fail_once(self):
        if not fleet.starts:
            raise ConnectionError

    breaker = CircuitBreaker("api", window=1, cooldown="1m", probe=lambda: None)
    guarded(breaker, tries=3, backoff=0, handle=fail_once)().dispatch()
    fleet.run(1)
    assert (fleet.counts().waiting, due(fleet)) == (1, {})
    fleet.store.skew += 60
    assert due(fleet) == {("guard", ""): 1}
    fleet.drain(within=5)
    assert due(fleet) == {}


def test_jobs_are_due_once_their_templates_limit_is_raised(fleet):
    dispatch_many([guarded(RateLimit("api:{tenant}", "1/d"))()] * 2)
    fleet.run(1)
    assert due(fleet) == {}
    fleet.client.set_limit("api:{tenant}", "10/s")
    assert due(fleet) == {("guard", ""): 1}
    fleet.drain(within=5)
    assert due(fleet) == {}


def test_a_job_that_has_to_run_alone_is_due(fleet):
    ref = Work().dispatch()
    Holder(fleet.store, "frozen", 60).exchange(Report(), 1)
    leases.recover(fleet.store, leases.Death("frozen", "it froze", {ref.id: "suspect"}))
    assert ref.status() == "waiting"
    assert due(fleet) == {("guard", "default"): 1}


@pytest.mark.parametrize("held_up", ["nothing", "retry", "ordered_by", "guards"])
def test_a_job_that_waits_for_the_stuck_run_of_a_killed_worker_is_due(fleet, held_up):
    options = {"ordered_by": {"ordered_by": "all"}, "guards": {"guards": [Concurrency("one", 1)]}}
    kind = type("Stuck", (Work,), {"__module__": __name__, **options.get(held_up, {})})
    ref = kind(takes=99).dispatch()
    fleet.run(1)
    reason = None if held_up == "retry" else Reason.TIMEOUT
    stuck = Errored(ErrorInfo("JobTimeout", ""), reason=reason, still_running=True)
    fleet._holder.exchange(Report(decided=[(ref.id.encode(), stuck)]), 0)
    if held_up in options:
        fleet.client.forget(ref.id)
        kind().dispatch()
        fleet.another(slots=1).run(1)
    assert (fleet.counts().waiting, due(fleet)) == (held_up != "nothing", {})

    fleet.store.skew += 3601  # The lease runs out.
    assert due(fleet) == ({} if held_up == "nothing" else {("guard", ""): 1})
    fleet.lose()
    fleet.drain()
    assert due(fleet) == {}
