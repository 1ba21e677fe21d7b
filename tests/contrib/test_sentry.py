import gzip
import json
from collections import defaultdict

import sentry_sdk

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

    class Signs(Job):
        tries = 1

        def handle(self):
            raise OSError(f"refused {self.attempt.wait_for('login')['password']}")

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
    signs = app.Signs().dispatch()
    signs.signal("login", {"password": "s3cret" + " of a signal"})
    dispatching.dispatch(project.client.store, [Envelope(corrupt, "default", b"s3cret", {})])

    project.drain("monitoring", "-c", "1", DSN=f"http://key@{service.address}/1")

    sent = b"\n".join(gzip.decompress(body) for _, body, _ in service.requests).decode()
    reports = [item for item in map(json.loads, filter(None, sent.split("\n"))) if "level" in item]
    assert sorted(
        (r["tags"]["jobqueue.id"], r["tags"]["jobqueue.reason"]) for r in reports
    ) == sorted(
        [
            (declined.id, "error"),
            (signs.id, "error"),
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


TRACED = """
    class Report(Job):
        backoff = 0

        def handle(self):
            assert self.attempt.number > 1
            Mail().dispatch(queue="mail")

    class Mail(Job):
        tries = 1

        async def handle(self):
            raise OSError("refused")

    class Idle(Job):
        def handle(self): ...
"""


def spans_in(item):
    """As (op, trace, data), from the transactions of sentry-sdk 2 or the batches of spans of 3."""
    if item.get("type") == "transaction" and "contexts" in item:
        for span in (item["contexts"]["trace"], *item["spans"]):
            yield span["op"], span["trace_id"], span["data"]
    for span in item.get("items", ()):
        data = {name: each["value"] for name, each in span["attributes"].items()}
        yield data.get("sentry.op"), span["trace_id"], data


def test_a_trace_goes_on_through_jobs_and_schedules_check_in(project, service):
    app, client = project.app(TRACED), project.client
    options = SENTRY.replace("include_payload=True", "check_ins=lambda name: name != 'quiet'")
    project.write(options.replace("auto_", "traces_sample_rate=1.0, auto_"), "monitoring")
    client.set_schedule("Nightly report", app.Report(), cron="0 3 * * *", tz="Europe/Oslo")
    client.set_schedule("mail", app.Mail(), every="2h", queue="other")
    client.set_schedule("quiet", app.Idle(), every="2h", queue="other")
    report, *_ = map(client.run_schedule, ("Nightly report", "mail", "quiet"))

    project.drain("monitoring", DSN=f"http://key@{service.address}/1")

    sent = b"\n".join(gzip.decompress(body) for _, body, _ in service.requests).decode()
    items = list(map(json.loads, filter(None, sent.split("\n"))))
    spans = [span for item in items for span in spans_in(item)]
    tries = [span for span in spans if span[2].get("messaging.message.id") == report.id]
    assert sorted(data["messaging.message.retry.count"] for *_, data in tries) == [0, 1]
    assert all(0 <= data["messaging.message.receive.latency"] < 60_000 for *_, data in tries)
    mail = [span[:2] for span in spans if span[2].get("messaging.destination.name") == "mail"]
    [error] = [i for i in items if "level" in i and i["tags"]["jobqueue.queue"] == "mail"]
    trace = error["contexts"]["trace"]["trace_id"]
    assert sorted(mail) == [("queue.process", trace), ("queue.publish", trace)]
    assert trace in {span[1] for span in tries}

    by_monitor = defaultdict(list)
    for item in items:
        if "monitor_slug" in item:
            by_monitor[item["monitor_slug"][:14]].append(item)
    assert {slug: [each["status"] for each in found] for slug, found in by_monitor.items()} == {
        "nightly-report": ["in_progress", "in_progress", "ok"],
        "mail": ["in_progress", "error"],
    }
    assert len({each["check_in_id"] for each in by_monitor["nightly-report"]}) == 1
    assert by_monitor["nightly-report"][0]["monitor_config"] == {
        "schedule": {"type": "crontab", "value": "0 3 * * *"},
        "timezone": "Europe/Oslo",
    }
    assert by_monitor["mail"][0]["monitor_config"]["schedule"]["value"] == 120


def test_the_stack_of_a_log_line_shows_no_secret(project, service):
    app = project.app("""
        import logging

        class LogsIn(Job):
            password: str

            def handle(self):
                typed = self.password
                logging.error("it is slow", stack_info=True, exc_info=True)
    """)
    project.write(SENTRY, "monitoring")
    app.LogsIn(password="s3cret").dispatch()

    project.drain("monitoring", DSN=f"http://key@{service.address}/1")

    sent = b"\n".join(gzip.decompress(body) for _, body, _ in service.requests).decode()
    assert "it is slow" in sent and '"typed":' in sent
    assert "s3cret" not in sent


def test_spans_logs_and_messages_show_no_secret(project):
    app = project.app("""
        import threading
        import sentry_sdk
        from pydantic import SecretStr

        class Calls(Job):
            key: SecretStr

            def handle(self):
                self.call("GET")
                thread = threading.Thread(target=self.call, args=["PUT"])
                thread.start()
                thread.join()

            def call(self, method):
                url = f"/orders?key={self.key.get_secret_value()}"
                with sentry_sdk.start_span(name=f"{method} {url}") as span:
                    set_data = getattr(span, "set_attribute", None) or span.set_data
                    set_data("urls", [url])
                sentry_sdk.set_tag("url", url)
                sentry_sdk.set_context("call", {"url": url})
                sentry_sdk.capture_message("called")
                if not sentry_sdk.VERSION.startswith("2."):
                    from sentry_sdk import logger

                    logger.info("called {url}", url=url)
    """)
    monitoring = """
        import sentry_sdk
        from jobqueue.contrib import sentry

        class ToFile(sentry_sdk.Transport):
            def capture_envelope(self, envelope):
                with open("sent", "ab") as file:
                    file.write(envelope.serialize())

        hooks = dict.fromkeys(["before_send_span", "before_send_log"], sentry.mask_secrets)
        sentry_sdk.init(
            "http://key@sentry.invalid/1",
            transport=ToFile,
            integrations=[sentry.JobqueueIntegration()],
            auto_enabling_integrations=False,
            traces_sample_rate=1.0,
            attach_stacktrace=True,
            **({} if sentry_sdk.VERSION.startswith("2.") else hooks),
        )
    """
    project.write(monitoring, "monitoring")
    app.Calls(key="s3cret").dispatch()

    project.drain("monitoring")

    sent = (project.folder / "sent").read_text()
    assert "s3cret" not in sent
    assert '"GET /orders?key=**********"' in sent and '"PUT /orders?key=**********"' in sent
    assert '["/orders?key=**********"]' in sent and '"function":"call"' in sent
    assert sentry_sdk.VERSION.startswith("2.") or '"called /orders?key=**********"' in sent
