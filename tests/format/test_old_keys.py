"""New processes meet the unique jobs, classes, guards and schedules that 0.2.0 has left."""

import pytest

from jobqueue import PayloadError
from jobqueue.migrate.migration import migrate, survey
from jobqueue.model.masking import MASK
from jobqueue.schedules import timetable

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


def test_a_misspelt_field_of_a_nested_model_is_refused_by_an_old_description(project, old):
    project.write("""
        from pydantic import BaseModel

        class Address(BaseModel, extra="allow"):
            city: str

        class Parcel(BaseModel):
            to: Address
            weight: int = 1

        class Ship(Job):
            parcel: Parcel

            def handle(self): ...
    """)
    old.evaluate("Ship(parcel={'to': {'city': 'Oslo'}}).dispatch().id")
    assert old.worker("--stop-when-empty").wait() == 0
    migrate(project.client.store)
    to = {"city": "Oslo", "floor": 3}

    assert project.client.send("app.Ship", {"parcel": {"to": to, "weight": 2}})
    with pytest.raises(PayloadError, match=r"there is no field 'parcel\.wieght'"):
        project.client.send("app.Ship", {"parcel": {"to": to, "wieght": 2}})


@pytest.mark.parametrize("was_held", [False, True])
def test_a_breaker_can_be_held_in_a_namespace_that_never_had_a_job(project, old, was_held):
    project.write("""
        from jobqueue import CircuitBreaker

        class Charge(Job):
            guards = [CircuitBreaker("gateway")]

            def handle(self): ...
    """)
    client = project.client
    assert old.worker("--stop-when-empty").wait() == 0
    if was_held:
        old.evaluate("client.open_breaker('gateway')")
    migrate(client.store)

    client.open_breaker("gateway")

    assert [(each.name, each.state) for each in client.status().guards] == [("gateway", "open")]


def test_a_namespace_that_only_a_new_worker_has_used_needs_no_migration(project, old):
    project.write("""
        from jobqueue import CircuitBreaker

        class Charge(Job):
            guards = [CircuitBreaker("lane")]

            def handle(self): ...
    """)
    project.drain()
    project.client.open_breaker("lane")

    assert survey(project.client.store) is None


@pytest.mark.parametrize("app", ["code", "stored"])
def test_the_schedules_of_an_app_named_like_an_old_key_stay_due(project, old, app):
    source = """
        from jobqueue import Job, schedule

        class Report(Job):
            def handle(self): ...

        schedule(Report(), every="1h", name="report")
    """
    project.write(source, app)
    project.write("")
    assert project.worker("--stop-when-empty", app=app, PYTHONPATH=str(old.tree)).wait() == 0
    old.evaluate(f"client.set_schedule('extra', __import__({app!r}).Report(), every='1h')")
    store = project.client.store
    migrate(store)

    assert timetable.names_of(store, app) == ["report"]
