"""`dispatch(tries=, timeout=)`, which replace a class's options for one job."""

import json

import pytest

import jobqueue
from jobqueue import ConfigError
from tests.support.waiting import wait_until

APP = """
class Flaky(Job):
    key: str
    backoff = 0

    def handle(self):
        record(self.key, is_last=self.attempt.is_last)
        raise OSError

class Guarded(Flaky):
    guards = [CircuitBreaker("bank")]

class Slow(Job):
    key: str
    seconds: float
    timeout = 0.2
    tries = 1

    def handle(self):
        until = time.monotonic() + self.seconds
        while time.monotonic() < until:
            time.sleep(0.01)
        record(self.key)

class Frozen(Job):
    tries = 1
    timeout = None

    def handle(self):
        sum(range(10**12))  # It holds the GIL, so only the parent can stop it.
"""


class Down(jobqueue.Job):
    backoff = 0

    def handle(self):
        raise OSError


def test_every_kind_of_dispatch_gives_its_job_that_many_tries(project):
    app = project.app(APP)
    app.Flaky(key="plain").dispatch()
    app.Flaky(key="one").dispatch(tries=1)
    jobqueue.dispatch_many([app.Flaky(key="many")], tries=2)
    jobqueue.chain(app.Flaky(key="link")).dispatch(tries=4)
    project.client.send("app.Flaky", {"key": "sent"}, tries=5)
    project.cli("dispatch", "Flaky", '{"key": "typed"}', "--tries", 2, "--app", "app")
    project.drain()

    expected = {"plain": 3, "one": 1, "many": 2, "link": 4, "sent": 5, "typed": 2}
    for key, tries in expected.items():
        assert [each.is_last for each in project.records(key)] == [False] * (tries - 1) + [True]


def test_a_guard_is_told_the_jobs_own_tries(project):
    app = project.app(APP)
    first = app.Guarded(key="first").dispatch(tries=1)
    project.worker()
    wait_until(first.done)
    project.client.open_breaker("bank")
    ref = app.Guarded(key="parked").dispatch(tries=1)

    store = project.client.store
    [line] = wait_until(lambda: store.call("HVALS", store.keys["lines"]))
    assert json.loads(line)["is_last_try"]
    assert ref.status() == "waiting"


def test_a_timeout_may_be_shorter_or_longer_than_the_classes(project):
    app = project.app(APP)
    app.Slow(key="longer", seconds=0.6).dispatch(timeout="1m")
    shorter = app.Slow(key="shorter", seconds=30).dispatch(timeout=0.1)
    frozen = app.Frozen().dispatch(timeout=0.2, delay=1.5)
    project.drain()

    assert len(project.records("longer")) == 1
    assert project.client.show(shorter.id).error.message == "ran longer than 100ms"
    assert project.client.show(frozen.id).reason == "timeout"


def test_the_fixture_honours_and_shows_them(jobs):
    Down().dispatch(tries=2, timeout="5m")

    assert [(each.tries, each.timeout) for each in jobs.dispatches] == [(2, 300)]
    assert len(jobs.drain(allow_failures=True).tries) == 2


@pytest.mark.parametrize(
    "option", [{"tries": 0}, {"tries": True}, {"tries": "3"}, {"timeout": 0}, {"timeout": "soon"}]
)
def test_a_bad_value_is_refused(jobs, option):
    with pytest.raises(ConfigError, match=next(iter(option))):
        Down().dispatch(**option)
    assert not jobs.dispatches


def test_gathered_jobs_get_the_longest_of_their_timeouts(project):
    app = project.app("""
        class Row(Job):
            gather = Gather(2, within="1m")
            timeout = 0.1
            tries = 2

            @classmethod
            def handle_many(cls, jobs):
                time.sleep(0.5)
                record("call", size=len(jobs))
    """)
    app.Row().dispatch()
    app.Row().dispatch(timeout="1m")
    project.worker()

    assert project.await_records("call", timeout=30)[0].size == 2
