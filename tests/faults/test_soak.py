"""The soak's audit notices what it is there to notice."""

from types import SimpleNamespace

import pytest

from trials.soak.audit import audit
from trials.soak.chaos import Fault
from trials.soak.workload import Promise

PARENT = 100


def run(pid, began, ended=None):
    times = {"began": began} | ({"succeeded": ended} if ended else {})
    return [
        SimpleNamespace(event=event, time=time, n=0, id="a", pid=pid, parent=PARENT * pid)
        for event, time in times.items()
    ]


def test_a_job_that_never_ends_is_lost():
    assert audit(run(1, began=10), {0: Promise()}, [], {}).lost == [0]


def test_a_job_that_starts_before_its_time_is_out_of_turn():
    assert audit(run(1, 10, 11), {0: Promise(not_before=10.1)}, [], {}).out_of_turn == [0]


def test_a_repeat_after_a_kill_is_explained_and_timed():
    kill = Fault("worker killed", 11, 11, PARENT, kills=True)
    found = audit(run(1, began=10) + run(2, 27, 28), {0: Promise()}, [kill], {})
    assert (found.repeats, found.unexplained, found.worker_recoveries) == (1, [], [16])


def test_a_claim_that_a_thawed_worker_starts_late_is_explained():
    freeze = Fault("worker frozen", 10, 30, PARENT, kills=False)
    found = audit(run(2, 25, 26) + run(1, began=30), {0: Promise()}, [freeze], {})
    assert (found.repeats, found.unexplained, found.worker_recoveries) == (1, [], [])


@pytest.mark.parametrize(
    "fault",
    [
        Fault("worker killed", 11, 11, 3 * PARENT, kills=True),
        Fault("worker killed", 15, 15, PARENT, kills=True),
        Fault("worker frozen", 10.5, 15, PARENT, kills=False),
        Fault("Redis killed", 10.5, 26, None, kills=False),
    ],
    ids=["another worker", "long after the job", "within the lease", "an outage"],
)
def test_a_fault_that_should_be_harmless_explains_no_repeat(fault):
    assert audit(run(1, 10, 11) + run(2, 27, 28), {0: Promise()}, [fault], {}).unexplained == [0]
