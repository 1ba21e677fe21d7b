import json

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import TypeAdapter

from jobqueue import current, task
from jobqueue.contrib.opentelemetry import instrument

JOBS = """
    from opentelemetry import trace
    from pydantic import SecretStr

    class Charge(Job):
        token: SecretStr
        backoff = 0

        def handle(self):
            if self.attempt.number == 1:
                raise OSError(f"refused {self.token.get_secret_value()}")
            Receipt().dispatch()

    class Receipt(Job):
        async def handle(self):
            with trace.get_tracer("shop").start_as_current_span("render"):
                await asyncio.sleep(0)

    class Slow(Job):
        tries, timeout = 1, 0.05

        async def handle(self):
            await asyncio.sleep(60)

        def failed(self, error): ...
"""
# Nothing but the integration's flush can get these spans out.
TRACING = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
    from jobqueue.contrib.opentelemetry import instrument

    instrument()
    instrument()
    provider = TracerProvider(shutdown_on_exit=False)
    exporter = ConsoleSpanExporter("", open("spans", "a"), lambda span: span.to_json(None) + "\\n")
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000))
    trace.set_tracer_provider(provider)
"""


def test_a_trace_runs_from_dispatch_through_each_try_and_on_to_further_jobs(project):
    app = project.app(JOBS)
    project.write(TRACING, "tracing")
    provider, local = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(local))
    instrument(provider)
    with provider.get_tracer("shop").start_as_current_span("request"):
        charge = app.Charge(token="s3cret").dispatch()
    app.Slow().dispatch()

    project.drain("tracing")

    written = (project.folder / "spans").read_text()
    lines = [*written.splitlines(), *(span.to_json() for span in local.get_finished_spans())]
    spans = {span["context"]["span_id"]: span for span in map(json.loads, lines)}

    def path(span):
        step = span["name"].replace("default", span["attributes"].get("jobqueue.job", ""))
        return f"{path(spans[span['parent_id']])} > {step}" if span["parent_id"] else step

    charged = "request > send app.Charge > process app.Charge"
    assert sorted((path(span), span["status"]["status_code"]) for span in spans.values()) == [
        ("request", "UNSET"),
        ("request > send app.Charge", "UNSET"),
        (charged, "ERROR"),
        (charged, "UNSET"),
        (f"{charged} > send app.Receipt", "UNSET"),
        (f"{charged} > send app.Receipt > process app.Receipt", "UNSET"),
        (f"{charged} > send app.Receipt > process app.Receipt > render", "UNSET"),
        ("send app.Slow", "UNSET"),
        ("send app.Slow > failed app.Slow", "UNSET"),
        ("send app.Slow > process app.Slow", "ERROR"),
    ]
    assert len({span["context"]["trace_id"] for span in spans.values()}) == 2
    tries = [span["attributes"] for span in spans.values() if path(span) == charged]
    assert sorted((each["messaging.message.id"], each["jobqueue.attempt"]) for each in tries) == [
        (charge.id, 1),
        (charge.id, 2),
    ]
    for span in spans.values():
        if span["kind"] != "SpanKind.INTERNAL":
            assert span["name"] == span["attributes"]["messaging.operation.name"] + " default"
            assert span["attributes"]["messaging.destination.name"] == "default"
        if span["kind"] == "SpanKind.CONSUMER":
            assert [link["context"]["span_id"] for link in span["links"]] == [span["parent_id"]]
    [created] = [span for span in spans.values() if path(span) == "request > send app.Charge"]
    assert created["attributes"]["messaging.message.id"] == charge.id
    assert "refused **********" in written
    assert "s3cret" not in written


def test_a_span_tells_of_a_wait_and_shows_no_secret_that_a_signal_has_brought(jobs):
    @task(tries=1)
    def sign():
        raise OSError(f"refused {current().wait_for('login')['password']}")

    provider, spans = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    instrument(provider)
    ref = sign.dispatch()
    jobs.drain()
    ref.signal("login", {"password": "s3cret"})
    jobs.drain(allow_failures=True)

    _, waited, failed, *_ = spans.get_finished_spans()
    assert [event.name for event in waited.events] == ["waiting"]
    assert failed.status.description == "OSError: refused **********"


def test_a_span_shows_no_part_of_a_secret_that_pydantic_has_shortened(jobs):
    @task(tries=1)
    def call(token: str):
        TypeAdapter(int).validate_python(token)

    provider, spans = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    instrument(provider)
    call.dispatch("QZ" * 40)
    jobs.drain(allow_failures=True)

    written = "".join(span.to_json() for span in spans.get_finished_spans())
    assert "input_value='**********...**********'" in written and "QZ" not in written
