import pytest

import jobqueue
from jobqueue import Concurrency, Fail, Job

ERRORS = {"outage": ConnectionError, "Fail": Fail, "fail_on": KeyError}


class Push(Job):
    error: str | None = "outage"
    takes: float = 0
    tries = 2
    backoff = 1
    fail_on = KeyError
    redrive = "10m 1h"

    def handle(self):
        if self.error:
            raise ERRORS[self.error]


@pytest.fixture
def announced(fleet):
    times = []
    jobqueue.on("failed", lambda job, error: times.append(round(fleet.now)))
    return times


def test_each_step_is_a_new_round_and_hooks_fire_only_when_none_is_left(fleet, announced):
    ref = Push().dispatch()
    fleet.run(60)
    assert "redriven in 9m" in fleet.client.explain(fleet.client.show(ref.id))
    fleet.run(86400)
    assert [round(time) for time in fleet.times()] == [0, 1, 601, 602, 4202, 4203]
    assert announced == [4203]
    assert fleet.client.status().failed == 1


@pytest.mark.parametrize("error", ["Fail", "fail_on"])
def test_a_permanent_error_is_not_redriven(fleet, announced, error):
    Push(error=error).dispatch()
    fleet.run(86400)
    assert fleet.times() == announced == [0]


def test_a_redrive_that_succeeds_leaves_nothing_and_alarms_nobody(fleet, announced, monkeypatch):
    Push().dispatch()
    fleet.run(60)
    monkeypatch.setattr(Push, "handle", lambda _: None)
    fleet.run(86400)
    assert (len(fleet.times()), announced) == (3, [])
    assert fleet.exists("jobs", "records", "notes:*", "failed", "delayed:*") == []


def test_forgetting_a_job_ends_its_redrive(fleet):
    ref = Push().dispatch()
    fleet.run(60)
    fleet.client.forget(ref.id)
    fleet.run(86400)
    assert len(fleet.times()) == 2


def test_a_redrive_waits_for_a_newer_job_with_its_key(fleet):
    class Keyed(Push):
        unique = "one"

    Keyed().dispatch()
    fleet.run(590)
    Keyed(error=None, takes=30).dispatch()
    fleet.run(100)
    assert [round(time) for time in fleet.times()] == [0, 1, 590, 661, 662]


def test_a_job_that_expires_while_parked_is_redriven(fleet, announced):
    class Held(Push):
        guards = [Concurrency("db", 1)]
        retry_for = 5

    jobqueue.dispatch_many([Held(error=None, takes=60), Held(error=None)])
    fleet.run(3600)
    assert ([round(time) for time in fleet.times()], announced) == ([0, 605], [])


def test_a_redrive_does_not_start_a_job_that_is_past_its_expiry(fleet, announced):
    class Perishable(Push):
        guards = [Concurrency("db", 1)]
        retry_for = 5
        expires = 30

    jobqueue.dispatch_many([Perishable(error=None, takes=60), Perishable(error=None)])
    fleet.run(86400)
    assert (fleet.times(), announced) == ([0], [605])
