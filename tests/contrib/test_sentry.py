import gzip
import json

from jobqueue.engine.transitions import dispatching
from jobqueue.model.envelope import Envelope

JOBS = """
    import logging
    from pydantic import SecretStr

    class Declined(Job):
        order: int
        tokens: list[SecretStr]
        tries, backoff = 3, 0

        def handle(self):
            local = "a local" + " value"
            try:
                raise OSError(f"bad token {self.tokens[0].get_secret_value()!r}")
            except OSError as error:
                raise ValueError("see https://user:hunter" + "2@example.com/") from error

    class Recovers(Job):
        backoff = 0

        async def handle(self):
            logging.warning("a neighbour's breadcrumb")
            assert self.attempt.number > 1

    class Slow(Job):
        tries, timeout = 1, 0.05

        async def handle(self):
            await asyncio.sleep(60)

        def failed(self, error):
            logging.getLogger("django.tasks").error("state=FAILED")

    class Dies(Job):
        idempotent = False

        def handle(self):
            os._exit(3)
"""
SENTRY = """
    import sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration
    from jobqueue.contrib.sentry import JobqueueIntegration

    sentry_sdk.init(
        os.environ["DSN"],
        integrations=[
            JobqueueIntegration(include_payload=True),
            LoggingIntegration(event_level=40),
        ],
        auto_enabling_integrations=False,
        _experiments={"transport_compression_algo": "gzip"},
    )
"""


def test_each_final_failure_arrives_once_with_its_job_and_without_secrets(project, service):
    app = project.app(JOBS)
    project.write(SENTRY, "monitoring")
    app.Recovers().dispatch()
    declined = app.Declined(order=7, tokens=["s3cret\ntoken"]).dispatch(queue="billing")
    slow, dies, corrupt = app.Slow().dispatch(), app.Dies().dispatch(), "0" * 14
    dispatching.dispatch(project.client.store, [Envelope(corrupt, "default", b"s3cret", {})])

    project.drain("monitoring", "-c", "1", DSN=f"http://key@{service.address}/1")

    sent = b"\n".join(gzip.decompress(body) for _, body, _ in service.requests).decode()
    reports = [item for item in map(json.loads, filter(None, sent.split("\n"))) if "level" in item]
    assert sorted(
        (r["tags"]["jobqueue.id"], r["tags"]["jobqueue.reason"]) for r in reports
    ) == sorted(
        [
            (declined.id, "error"),
            (slow.id, "timeout"),
            (dies.id, "outcome_unknown"),
            (corrupt, "unreadable"),
        ]
    )
    report = next(r for r in reports if r["tags"]["jobqueue.id"] == declined.id)
    assert report["contexts"]["jobqueue"] == {
        "id": declined.id,
        "job": "app.Declined",
        "queue": "billing",
        "reason": "error",
        "attempt": 3,
        "payload": {"order": 7, "tokens": ["SecretStr('**********')"]},
    }
    cause, error = report["exception"]["values"]
    assert (cause["value"], error["type"]) == ("bad token '**********'", "ValueError")
    assert error["stacktrace"]["frames"][-1]["function"] == "handle"
    assert not any(text in sent for text in ("s3cret", "hunter2", "a local value"))
    assert "neighbour" not in json.dumps([report.get("breadcrumbs") for report in reports])
