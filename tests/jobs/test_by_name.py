"""Dispatching from a process that has not imported the job."""

import asyncio
import itertools

import pytest
from pydantic import BaseModel, Field, SecretStr

from jobqueue import Job, NotFound, PayloadError, task
from jobqueue.engine.transitions import classes, dispatching
from jobqueue.jobs.classes.descriptions import describe, proxy_class_for
from jobqueue.jobs.definition import registry
from jobqueue.model.body import header_of
from jobqueue.model.envelope import Envelope

APP = """
    from uuid import UUID, uuid4
    from pydantic import Field, SecretStr

    class SendReceipt(Job):
        order_id: UUID
        token: SecretStr = SecretStr("none")
        key: UUID = Field(default_factory=uuid4)

        queue = "mail"
        unique = "order:{order_id}"
        job_aliases = ["old.Receipt"]

        def handle(self):
            record("receipt", token=self.token.get_secret_value(), context=self.attempt.context)

    class Report(Job):
        day: str = Field(default_factory=lambda: "today")
        unique = True

        def handle(self): ...

    @task
    def add(a: int, queue=None):
        record("add", arguments=repr((a, queue)))
"""
ORDER = "0f8fad5b-d9cb-469f-a165-70867728950e"


def test_a_job_is_dispatched_by_name_after_its_workers_have_gone(project):
    client = project.client
    registry.clear()  # Other tests' classes. The project puts them back.
    with pytest.raises(NotFound, match="No worker has published its jobs"):
        client.send("app.add", {"a": 1})
    project.write(APP)
    project.drain()

    ref = client.send("app.SendReceipt", {"order_id": ORDER, "token": "s3cret"})
    again = asyncio.run(client.asend("old.Receipt", {"order_id": ORDER.upper()}))
    client.send(" ADD ", {"a": "2", "queue": (1,)})
    typed = project.cli("dispatch", "app.add", "-", "--queue", "Sums", input='{"a": 3}')
    misspelt = project.cli("dispatch", "app.add", '{"a": 3, "quue": "s3cret"}')
    broken = project.cli("dispatch", "app.add", "{a: 3}")

    stored = client.show(ref.id)
    assert (stored.job, stored.queue) == ("app.SendReceipt", "mail")
    assert (stored.payload["token"], len(stored.payload["key"])) == ("**********", 36)
    assert (again.id, again.duplicate) == (ref.id, True)
    assert client.show(typed.stdout.strip()).queue == "sums"
    assert (misspelt.returncode, broken.returncode) == (1, 1)
    assert "did you mean 'queue'" in misspelt.stderr and "s3cret" not in misspelt.stderr
    assert "Invalid JSON" in broken.stderr
    with pytest.raises(NotFound, match=r"Did you mean 'app\.SendReceipt'"):
        client.send("SendReciept", {})
    with pytest.raises(PayloadError, match="order_id: Field required"):
        client.send("app.SendReceipt")
    with pytest.raises(PayloadError, match="made from 'day'"):
        client.send("app.Report")
    assert project.app(APP).SendReceipt(order_id=ORDER).dispatch().duplicate

    project.drain()

    assert [each.token for each in project.records("receipt")] == ["s3cret"]
    assert {each.arguments for each in project.records("add")} == {"(2, (1,))", "(3, None)"}


def test_the_worker_that_started_last_wins_while_it_lives(project):
    store = project.client.store

    def publish(version, is_starting=False, name="app.add"):
        classes.publish(store, {name: version}, is_starting=is_starting)
        return classes.description_of(store, "app.add")

    assert publish(b"old", is_starting=True) == b"old"
    assert publish(b"new", is_starting=True) == b"new"
    store.skew = 120
    assert (publish(b"old"), publish(b"new")) == (b"new", b"new")
    store.skew = 240
    assert publish(b"old") == b"new"
    store.skew = 360
    assert publish(b"old") == b"old"
    store.skew = 29 * 86400
    assert publish(b"other", name="app.other") == b"old"
    store.skew = 31 * 86400
    assert publish(b"other", name="app.other") is None
    assert classes.names(store) == ["app.other"]


def test_the_fixture_dispatches_by_name_with_no_worker(jobs):
    @task(job_name="shop.send_receipt")
    def send_receipt(order_id: int): ...

    jobs.client.send("shop.send_receipt", {"order_id": 7}, delay=5)

    jobs.assert_dispatched(send_receipt.job(7), delay=5)


def test_a_secret_that_the_worker_fills_in_is_masked_in_errors(jobs):
    @task(tries=1, job_name="pay")
    def pay(tree: dict, key: SecretStr = SecretStr("hunter2")):  # noqa: B008
        tree["parent"] = tree
        raise ValueError(key.get_secret_value())

    body = header_of("pay", "default") + b'\n\n{"tree":{}}'
    dispatching.dispatch(jobs.store, [Envelope("0" * 14, "default", body, {})])
    jobs.drain(allow_failures=True)

    assert jobs.client.show("0" * 14).error.message == "**********"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_default_that_the_worker_makes_is_the_same_on_every_try(jobs, is_async):
    keys, numbers = [], itertools.count()

    def charge(self):
        keys.append(self.key)
        raise OSError

    async def acharge(self):
        charge(self)

    class Charge(Job):
        key: int = Field(default_factory=lambda: next(numbers))
        job_name = "charge"
        handle = acharge if is_async else charge

    body = header_of("charge", "default") + b"\n\n{}"
    dispatching.dispatch(jobs.store, [Envelope("0" * 14, "default", body, {})])
    jobs.drain(allow_failures=True)

    assert len(keys) == 3 and len(set(keys)) == 1


def test_a_nested_default_that_the_worker_makes_is_the_same_on_every_try_too(jobs):
    seen, numbers = [], itertools.count()

    class Payment(BaseModel):
        key: int = Field(default_factory=lambda: next(numbers))

    class Charge(Job):
        payments: list[Payment]

        def handle(self):
            seen.append([payment.key for payment in self.payments])
            raise OSError

    proxy = proxy_class_for(describe(Charge.__definition__))
    proxy.__definition__.codec.build({"payments": [{}, {"key": -1}]}).dispatch()
    jobs.drain(allow_failures=True)
    assert seen == [[seen[0][0], -1]] * 3

    ref = Charge(payments=[Payment()]).dispatch()
    jobs.drain(allow_failures=True)
    assert jobs.client.show(ref.id).steps == []


def test_a_short_name_still_fits_a_job_that_has_moved(jobs):
    @task(job_name="billing.send_reminder", job_aliases=["shop.send_reminder"])
    def send_reminder(): ...

    jobs.client.send("send_reminder")
    jobs.assert_dispatched(send_reminder.job())

    @task(job_name="mail.send_reminder")
    def other(): ...

    with pytest.raises(NotFound, match=r"mean billing\.send_reminder or mail\.send_reminder\."):
        jobs.client.send("send_reminder")
