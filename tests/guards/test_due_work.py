"""Whatever only a worker can set going counts as due, or a fleet of none would never start one."""

from jobqueue import CircuitBreaker, Gather, Job, RateLimit, dispatch_many
from jobqueue.engine.transitions import leases
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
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
