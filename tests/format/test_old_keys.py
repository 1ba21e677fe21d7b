"""New dispatches meet the unique jobs and the published classes that 0.2.0 has left."""

import pytest

from jobqueue.migrate.migration import migrate
from jobqueue.model.masking import MASK

pytestmark = pytest.mark.parametrize("old", ["0.2.0"], indirect=True)

APP = """
    from pydantic import SecretStr

    class Single(Job):
        unique = True

        def handle(self): ...

    class Debounced(Single):
        debounce = "1m"

    class Bill(Job):
        account: int
        card: SecretStr
        amount: int = 0
        ordered_by = "{account}"

        def handle(self): ...

    def hold(job):
        from jobqueue.store.transitions.holder import Holder, Report

        client = jobqueue.Client()
        client.store.skew = -3600  # So that the debounce and the lease are over.
        ref = client.dispatch(job)
        client.store.skew += 120
        holder = Holder(client.store, "holder", 60)
        assert holder.exchange(Report(), 1).claims
        return holder, ref.id

    def leave_a_successor():
        from jobqueue.store.transitions.holder import Report

        holder, first = hold(Debounced())
        successor = Debounced().dispatch()
        holder.exchange(Report(succeeded=[first.encode()]), 0)
        return successor.id
"""


def test_a_debounced_job_that_has_followed_another_can_still_be_put_off(project, old):
    app, client = project.app(APP), project.client
    id = old.evaluate("leave_a_successor()")
    migrate(client.store)

    assert app.Debounced().dispatch(delay="2h").id == id
    assert client.show(id).due_at.timestamp() > client.store.now() + 3600


def test_a_job_that_is_being_cancelled_stands_for_no_new_dispatch(project, old):
    app = project.app(APP)
    id = old.evaluate("hold(Single())[1]")
    old.evaluate(f"client.cancel({id!r}, running=True)")
    migrate(project.client.store)

    assert not app.Single().dispatch().duplicate


def test_a_class_that_an_old_worker_has_published_is_dispatched_by_name(project, old):
    project.write(APP)
    old.evaluate("Single().dispatch().id")
    assert old.worker("--stop-when-empty").wait() == 0
    migrate(project.client.store)

    sent = project.client.show(project.client.send("app.Bill", {"account": 7, "card": "4111"}).id)
    assert (sent.payload, sent.ordering_key) == ({"account": 7, "card": MASK, "amount": 0}, "7")
