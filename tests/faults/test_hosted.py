"""Workers on a Redis that behaves as hosted services do."""

import pytest

import jobqueue
from jobqueue.engine.transitions import dispatching
from tests.faults.common import JOBS, assert_all_succeed, await_log, once_each, runs
from tests.support.envelopes import envelope_of
from tests.support.hosted import MOST_ARGUMENTS, Hosted, Tokens
from tests.support.waiting import wait_until

ROTATING = """
        jobqueue.configure(credentials=lambda: ("app", open("token").read()))

        class Charge(Gated):
            idempotent = False

            def handle(self):
                super().handle()
                self.step("charge", lambda: record("charged"))
"""


def test_a_worker_outlasts_a_spent_quota_and_the_end_of_its_token(project, server):
    app = project.app(JOBS + ROTATING)
    token, tokens = project.folder / "token", Tokens("token-1")
    token.write_text("token-1")
    with Hosted(server.port, tokens) as service:
        project.client.dispatch(app.Charge())
        worker = project.worker(JOBQUEUE_URL=service.url)
        project.await_records("began")

        service.answer = lambda command, session: "ERR max requests limit exceeded"
        project.open_gate("go")
        await_log(worker, "max requests limit exceeded")
        token.write_text("token-2")
        service.answer = Tokens("token-2")
        rotated_at = project.client.status().now

        assert_all_succeed(project)
        # Only the parent sends heartbeats, and it has not imported the app.
        wait_until(lambda: any(w.seen_at > rotated_at for w in project.client.status().workers))
    assert (runs(project), len(project.records("charged"))) == (once_each(1), 1)
    assert len(project.records("up")) == 1
    assert "token-" not in worker.output


def test_configured_credentials_go_only_to_the_configured_url(server):
    with Hosted(server.port, Tokens("token")) as service:
        jobqueue.configure(service.url, credentials=lambda: ("app", "token"))
        jobqueue.Client().ping()
        jobqueue.Client(namespace="other").ping()
        with pytest.raises(jobqueue.ConfigError, match="needs a password"):
            jobqueue.Client(service.url).ping()
        jobqueue.Client(service.url, credentials=lambda: ("app", "token")).ping()
    with pytest.raises(jobqueue.ConfigError, match="plain function"):
        jobqueue.configure(credentials=("app", "token"))


WIDE = """
    class Wide(Job):
        n: int
        unique = True
        tries = 1
        guards = [Concurrency("slot:{n}", 1)]

        def handle(self):
            if self.n % 2:
                raise Fail("error " + "".join(chr(97 + int(digit)) for digit in str(self.n)))
"""


def test_no_call_is_wider_than_a_serverless_cache_allows(project, server):
    app, jobs = project.app(WIDE), MOST_ARGUMENTS + 100
    with Hosted(server.port) as service, jobqueue.Client(service.url) as client:
        # As a transaction without an outbox sends its jobs: all in one call.
        envelopes = [envelope_of(client, app.Wide(n=n)) for n in range(jobs)]
        dispatching.dispatch(client.store, envelopes)
        project.drain("--log-level", "error", JOBQUEUE_URL=service.url)
        assert len(client.causes(queue="default")) == jobs // 2
        client.doctor()
        assert client.retry_all(rate=None).count == jobs // 2
        assert client.clear("default") == jobs // 2
    assert 100 < service.widest <= MOST_ARGUMENTS
