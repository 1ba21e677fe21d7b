"""A worker dies when it has copied a job to another partition, and not yet deleted the original."""

import pytest

from jobqueue import Unavailable, WrongState
from jobqueue.engine.transitions import leases
from jobqueue.engine.transitions.holder import Holder, Report
from jobqueue.partitions import forwarding, resizing
from tests.faults.common import once_each, runs
from tests.partitions.conftest import JOBS, leftovers, spread

ONCE = """
    class Once(Limited):
        idempotent = False
"""


@pytest.fixture(autouse=True)
def in_two_partitions(project, monkeypatch):
    """It is at home, and in partition 1 of 3. Of 12 partitions, it would belong in another."""
    monkeypatch.setattr(resizing, "TRUST_FOR", 0)
    app = project.app(JOBS + ONCE)
    number = app.Once.__definition__.partitioning.number
    job = next(job for t in range(1000) if number(job := app.Once(tenant=t)) % 12 == 4)
    id = job.dispatch().id.encode()
    project.client.set_partitions(3)
    home = project.client.store.routes()[0]
    Holder(home, "holder", 60).exchange(Report(), 1)
    forwarding.forward_asking(
        home, "holder", Report(asking=[(id, {"guards": [{"partition": number(job)}]})])
    )
    leases.recover(home, leases.Death("holder", "it was killed"))
    assert spread(project) == [1, 1, 0]


def test_a_process_that_is_given_both_runs_the_job_once(project):
    project.worker()
    project.await_idle()
    assert runs(project) == once_each(1)
    assert leftovers(project) == []


def test_a_worker_whose_code_lacks_the_guard_finishes_the_move(project):
    project.write(JOBS + ONCE.replace("Limited", "Keyed"))
    project.drain()
    assert runs(project) == once_each(1)
    assert leftovers(project) == []


def test_a_change_waits_until_the_original_is_gone(project):
    """Or the original would be copied once more, to a partition that has no receipt for it."""
    with pytest.raises(WrongState, match="being forwarded"):
        project.client.set_partitions(12)
    project.worker()
    project.await_idle()
    project.client.set_partitions(12)
    assert runs(project) == once_each(1)


def test_an_original_that_comes_back_after_its_receipt_has_gone_is_dropped(project):
    home, target, _ = project.client.store.routes()
    [id] = target.call("HKEYS", target.keys["jobs"])
    target.call("DEL", target.keys.receipt(f"forward:{id.decode()}:1"))
    holder = Holder(home, "next", 60)
    holder.exchange(forwarding.forward_claimed(home, "next", holder.exchange(Report(), 1)), 0)
    assert spread(project) == [0, 1, 0]


def test_a_cancellation_does_not_say_yes_while_the_copy_runs(project, monkeypatch):
    monkeypatch.setattr("jobqueue.engine.transitions.operating._LONGEST_MOVE", 0.1)
    [id] = Holder(project.client.store.routes()[1], "next", 60).exchange(Report(), 1).ids
    with pytest.raises(Unavailable, match="on its way"):
        project.client.job(id.decode()).cancel()
    assert spread(project) == [1, 1, 0]


def test_cancelling_the_copy_ends_the_job(project):
    target = project.client.store.routes()[1]
    [id] = target.call("HKEYS", target.keys["jobs"])
    assert project.client.job(id.decode()).cancel()
    project.drain()
    assert (runs(project), leftovers(project)) == ({}, [])
