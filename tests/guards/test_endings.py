"""Endings that meet something still under way: a hook, a redrive, or a run past its timeout."""

import pytest

from jobqueue import Concurrency, Job, batch, chain, dispatch_many
from jobqueue.engine.transitions import leases

charges, announced = [], []


@pytest.fixture(autouse=True)
def nothing_has_happened():
    charges.clear()
    announced.clear()


class Charge(Job):
    takes: float = 1
    tries = 1

    def handle(self):
        self.step("charge", lambda: charges.append(1))
        raise OSError

    def failed(self, error):
        self.step("charge", lambda: charges.append(1))
        announced.append(error)


class Redriven(Charge):
    redrive = "6h"


class Long(Job):
    takes: float = 3600
    guards = [Concurrency("long", 100)]
    timeout = None

    def handle(self):
        pass


def test_a_hook_finds_the_steps_of_a_job_that_was_forgotten_before_it_ran(fleet):
    ref = Charge().dispatch()
    fleet.run(0.5)
    fleet.store.skew += 1
    fleet.finish_without_starting_more()
    fleet.client.forget(ref.id)
    fleet.crash(blame=None)
    fleet.drain()
    assert (len(charges), len(announced)) == (1, 1)
    assert fleet.exists("jobs", "records", "notes:*") == []


@pytest.mark.parametrize("is_nested", [False, True])
def test_cancelling_a_workflow_makes_a_failure_that_awaits_its_redrive_final(fleet, is_nested):
    ref = chain(batch([Redriven()]) if is_nested else Redriven(), Long()).dispatch()
    fleet.run(5)
    assert not announced and ref.cancel()
    fleet.run(1)
    assert len(announced) == 1
    fleet.run(7 * 3600)
    assert ([job.due_at for job in fleet.client.failed()], len(announced)) == ([None], 1)


def test_four_lost_workers_cost_their_jobs_nothing_and_a_fifth_isolates_them(fleet):
    fleet.slots = 100
    dispatch_many([Long()] * 100)
    for _ in range(5):
        fleet.run(1)
        assert (fleet.counts().running, fleet.counts().failed) == (100, 0)
        fleet.lose()
    assert fleet.counts().waiting == 100
    assert leases.heartbeat(fleet.store, "parent", {}, [], 15).has_suspects
