"""Signals and waits in transactions."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
from sqlalchemy.orm import Session

from jobqueue import Client, Job, Unavailable, WrongState
from jobqueue.contrib.sqlalchemy import after_commit
from jobqueue.engine.connection.link import Link
from jobqueue.engine.transitions import dispatching
from jobqueue.outbox.delivery import Delivery
from jobqueue.testing import Drainer
from tests.contrib.dispatches import OrderedNote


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


@pytest.mark.parametrize("in_a_transaction", [False, True])
@pytest.mark.parametrize("found_by", ["ref", "id", "key"])
def test_a_signal_reaches_a_job_that_is_still_in_the_outbox(
    project, shop, monkeypatch, found_by, in_a_transaction
):
    with monkeypatch.context() as patch:
        patch.setattr(Delivery, "send", lambda *_: None)
        with shop.transaction():
            ref = Listens().dispatch(idempotency_key="order:7")
    assert ref.status() == "pending"
    with shop.transaction() if in_a_transaction else nullcontext():
        if found_by == "id":
            ref = Client().job(ref.id)
        elif found_by == "key":
            ref = Client().job(idempotency_key="order:7")
        ref.signal("n", 1)
        ref.signal("n", 2)
    shop.relay()
    Drainer(project.client.store).drain()
    assert (ref.result(timeout=0.1), shop.rows()) == ([1, 2], 0)


def test_a_signal_follows_a_job_in_the_outbox_to_the_one_that_stands_for_it(
    project, shop, monkeypatch
):
    first = Listens().dispatch(idempotency_key="order:7")
    with monkeypatch.context() as patch:
        patch.setattr(Delivery, "send", lambda *_: None)
        with shop.transaction():
            second = Listens().dispatch(idempotency_key="order:7")
    with shop.transaction():
        second.signal("n", 1)
    second.signal("n", 2)
    Drainer(project.client.store).drain()
    assert first.result(timeout=0.1) == [1, 2]


def test_a_signal_from_an_outage_does_not_overtake_its_job(project, server, shop):
    server.kill()
    with shop.dying_after_the_commit():
        ref = Listens().dispatch()
    with shop.dying_after_the_commit():
        ref.signal("n", 1)
    server.start()
    with shop.transaction():
        OrderedNote().dispatch()  # Its writer first sends the earlier rows that have an order.
    ref.signal("n", 2)
    shop.relay()
    Drainer(project.client.store).drain()
    assert ref.result(timeout=0.1) == [1, 2]


def test_a_signal_cannot_go_ahead_of_the_commit_that_its_job_waits_for(project, shop):
    with Session(shop.engine) as session, session.begin():
        with after_commit(session):
            ref = Listens().dispatch()
        with pytest.raises(WrongState, match="waits for a commit"):
            ref.signal("n", 1)


def test_a_signal_from_an_outage_reaches_the_job_that_stands_for_its_own(project, server, shop):
    server.kill()
    with shop.dying_after_the_commit():
        first = Listens().dispatch(idempotency_key="order:7")
    with shop.dying_after_the_commit():
        second = Listens().dispatch(idempotency_key="order:7")
    with shop.dying_after_the_commit():
        second.signal("n", 1)
    server.start()
    shop.relay()
    first.signal("n", 2)
    Drainer(project.client.store).drain()
    assert first.result(timeout=0.1) == [1, 2]


@pytest.mark.parametrize("found_by", ["ref", "id"])
def test_a_signal_follows_a_duplicate_whose_row_has_been_relayed(
    project, shop, monkeypatch, found_by
):
    first = Listens().dispatch(idempotency_key="order:7")
    with monkeypatch.context() as patch:
        patch.setattr(Delivery, "send", lambda *_: None)
        with shop.transaction():
            second = Listens().dispatch(idempotency_key="order:7")
    shop.relay()
    ref = second if found_by == "ref" else Client().job(second.id)
    with shop.dying_after_the_commit(), monkeypatch.context() as outage:
        for method in ("run", "call", "pipeline"):
            outage.setattr(Link, method, Mock(side_effect=Unavailable))
        ref.signal("n", 1)
    shop.relay()
    first.signal("n", 2)
    Drainer(project.client.store).drain()
    assert first.result(timeout=0.1) == [1, 2]


def test_a_signal_follows_a_duplicate_in_an_earlier_call_of_its_row(project, shop, monkeypatch):
    first = Listens().dispatch(idempotency_key="order:7")
    monkeypatch.setattr(dispatching, "CHUNK_JOBS", 1)
    with shop.transaction():
        second = Listens().dispatch(idempotency_key="order:7")
        second.signal("n", 1)
    first.signal("n", 2)
    Drainer(project.client.store).drain()
    assert first.result(timeout=0.1) == [1, 2]
