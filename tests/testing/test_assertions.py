import asyncio
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import SecretStr

import jobqueue
from jobqueue import Client, ConfigError, Job, batch, chain
from jobqueue.dispatch import producer
from jobqueue.testing import FakeQueue


class Mail(Job):
    to: str
    price: Decimal = Decimal("1.10")
    token: SecretStr | None = None
    queue = "mail"

    def handle(self):
        raise AssertionError("nothing runs unless the test drains")


class Sync(Job):
    sku: str
    stock: int = 0
    unique = "{sku}"
    debounce = "5s"

    def handle(self): ...


def test_a_dispatch_is_matched_by_instance_or_by_class_fields_queue_and_delay(jobs):
    ref = Mail(to="an").dispatch(delay="10m")
    Mail(to="bo").dispatch(queue="slow")

    assert jobs.assert_dispatched(Mail(to="an"), queue=" MAIL", delay=600)[0].id == ref.id
    jobs.assert_dispatched(Mail, {"to": "bo"}, queue="slow", delay=0)
    jobs.assert_dispatched(Mail, {"price": Decimal("1.10")}, times=2)
    jobs.assert_not_dispatched(Mail, {"to": "an"}, delay=0)
    jobs.assert_not_dispatched(Sync)
    assert jobs.dispatched(Mail) == [Mail(to="an"), Mail(to="bo")]


def test_priority_and_expiry_can_be_asserted(jobs):
    Mail(to="an").dispatch(priority=5, expires="1m")

    jobs.assert_dispatched(Mail, priority=5, expires=60)
    jobs.assert_not_dispatched(Mail, priority=0)
    with pytest.raises(AssertionError, match="with expires 1m  <- differs in expires"):
        jobs.assert_dispatched(Mail, expires="2m")


def test_a_dispatchs_own_tries_and_timeout_can_be_asserted(jobs):
    Mail(to="an").dispatch(tries=7, timeout="2m")

    jobs.assert_dispatched(Mail, tries=7, timeout=120)
    with pytest.raises(AssertionError, match="with tries 7 with timeout 2m  <- differs in tries"):
        jobs.assert_dispatched(Mail, tries=3)


def test_every_way_of_dispatching_is_recorded(jobs):
    at = datetime.now(UTC) + timedelta(days=1)
    asyncio.run(Mail(to="async").adispatch(at=at))
    jobqueue.dispatch_many(Mail(to=to) for to in "ab")
    jobqueue.Client().dispatch(Mail(to="client"))
    flow = chain(Mail(to="link"), batch([], then=Mail(to="then"))).dispatch(delay=5)

    assert [job.to for job in jobs.dispatched(Mail)] == [
        "async",
        "a",
        "b",
        "client",
        "link",
        "then",
    ]
    jobs.assert_dispatched(Mail(to="async"), at=at)
    assert jobs.assert_dispatched(Mail(to="link"), delay=5)[0].workflow == flow.id


def test_debounced_dispatches_count_as_one_with_the_latest_payload(jobs):
    for stock in range(3):
        Sync(sku="a", stock=stock).dispatch()
    assert jobs.dispatched(Sync) == [Sync(sku="a", stock=2)]


def test_a_failed_assertion_lists_what_was_dispatched_and_how_it_differs(jobs):
    with pytest.raises(AssertionError, match="Nothing was dispatched"):
        jobs.assert_dispatched(Mail)
    jobs.assert_nothing_dispatched()
    Sync(sku="a").dispatch()
    Mail(to="bo", token="hunter2").dispatch(delay=60)

    with pytest.raises(AssertionError) as failure:
        jobs.assert_dispatched(Mail, {"to": "an"}, queue="mail", delay="10m")
    assert str(failure.value).splitlines() == [
        "Expected 1 of Mail(to='an') on mail in 10m, and found 0.",
        "Dispatched:",
        "  Mail(to='bo', price=Decimal('1.10'), token=SecretStr('**********')) on mail in 1m"
        "  <- differs in to, delay",
        "  Sync(sku='a', stock=0) on default",
    ]
    with pytest.raises(AssertionError, match="Expected 0 of Sync, and found 1"):
        jobs.assert_not_dispatched(Sync)
    with pytest.raises(AssertionError, match="Expected no dispatch"):
        jobs.assert_nothing_dispatched()


def test_a_misspelt_assertion_cannot_pass_in_vain(jobs):
    with pytest.raises(ConfigError, match=r"no field .prize.\. Did you mean .price."):
        jobs.assert_not_dispatched(Mail, {"prize": 1})
    with pytest.raises(ConfigError, match="Give fields in a dict"):
        jobs.assert_not_dispatched(Mail, to="an")
    with pytest.raises(ConfigError, match="is not a job"):
        jobs.assert_not_dispatched("Mail")


def test_queues_are_apart_and_give_the_default_connection_back():
    default = producer.default()
    with FakeQueue() as outer:
        with FakeQueue() as inner:
            Mail(to="an").dispatch()
        outer.assert_nothing_dispatched()
        assert outer.client.status().queues == {}
    inner.assert_dispatched(Mail)
    assert producer.default() is default


def test_without_fakeredis_only_tests_that_use_the_fixture_are_affected(tmp_path):
    (tmp_path / "fakeredis.py").write_text("raise ImportError(name='fakeredis')")
    (tmp_path / "test_app.py").write_text(
        "import sys\n"
        "def test_other(): assert not {'jobqueue', 'redis', 'pydantic'} & set(sys.modules)\n"
        "def test_jobs(jobs): pass\n"
    )
    only_ours = ["--disable-plugin-autoload", "-p", "jobqueue"]
    command = [sys.executable, "-m", "pytest", "-q", *only_ours]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 passed, 1 error" in output
    assert 'needs fakeredis. Run: pip install "jobqueue[testing]"' in output


def test_a_default_client_from_before_the_fake_queue_uses_it(project):
    class Ping(Job):
        def handle(self): ...

    client = Client()
    with FakeQueue() as jobs:
        client.dispatch(Ping())
        jobs.assert_dispatched(Ping)

    assert list(client.jobs()) == []
