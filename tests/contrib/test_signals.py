"""Signals and waits in transactions."""

import pytest
from sqlalchemy.orm import Session

from jobqueue import Job, WrongState
from jobqueue.contrib.sqlalchemy import after_commit
from jobqueue.testing import Drainer


class Listens(Job):
    keep_result = "1h"

    def handle(self):
        return [self.attempt.wait_for("n") for _ in range(2)]


def test_a_signal_goes_with_the_commit_once_and_in_order(project, shop):
    drain = Drainer(project.client.store).drain
    with shop.dying_after_the_commit():
        ref = Listens().dispatch()
        ref.signal("n", 1)
    with pytest.raises(OSError), shop.transaction():
        ref.signal("n", "rolled back")
        raise OSError
    assert project.unfinished() == 0
    with shop.transaction():
        ref.signal("n", 2)
    shop.relay()
    drain()
    assert (ref.result(), shop.rows()) == ([1, 2], 0)

    with shop.transaction(), pytest.raises(WrongState, match="has ended"):
        ref.signal("n", 3)


def test_a_signal_outside_a_transaction_overtakes_no_committed_one(project, shop):
    ref = Listens().dispatch()
    with shop.dying_after_the_commit():
        ref.signal("n", 1)
    ref.signal("n", 2)
    shop.relay()
    Drainer(project.client.store).drain()
    assert ref.result() == [1, 2]


def test_a_signal_outlasts_an_outage_at_the_commit(project, server, shop):
    with shop.dying_after_the_commit():
        ref = Listens().dispatch()
    server.kill()
    with shop.transaction():
        ref.signal("n", 1)
        ref.signal("n", 2)
    server.start()
    shop.relay()
    Drainer(project.client.store).drain()
    assert ref.result() == [1, 2]


def test_a_job_cannot_wait_in_a_transaction_and_its_child_waits_for_no_commit(jobs, shop):
    class Child(Job):
        def handle(self): ...

    class Parent(Job):
        def handle(self):
            with Session(shop.engine) as session, after_commit(session):
                self.attempt.run("child", Child())
            with shop.transaction():
                self.attempt.sleep("nap", 1)

    Parent().dispatch()
    drained = jobs.drain(allow_failures=True)
    assert drained.succeeded == [Child()]
    assert "inside an open transaction" in str(drained.failed[0].error)
