"""What goes along with a job and around it: context, middleware and the `dispatching` event."""

import asyncio
from uuid import uuid4

import pytest

import jobqueue
from jobqueue import Job, PayloadError, batch, chain, task
from jobqueue.jobs.context import in_force

APP = """
    import contextvars, logging, threading

    TENANT = contextvars.ContextVar("tenant", default=None)

    @jobqueue.use
    def outer(job, call_next):
        token = TENANT.set(job.attempt.context.get("tenant"))
        try:
            return call_next()
        except BaseException as error:
            record("outer saw", error=type(error).__name__, id=job.attempt.job_id)
            raise
        finally:
            TENANT.reset(token)
            record("outer left", id=job.attempt.job_id)

    @jobqueue.use
    async def inner(job, call_next):
        await asyncio.sleep(0)
        TENANT.set(f"<{TENANT.get()}>")
        try:
            return await call_next()
        finally:
            await asyncio.sleep(0)
            record("inner left", id=job.attempt.job_id)

    @task(keep_result="1h", backoff=0)
    def plain():
        logging.getLogger("app").warning("inside")
        if current().number == 1:
            raise OSError
        return TENANT.get(), asyncio._get_running_loop() is None

    @task(keep_result="1h")
    async def awaited():
        await asyncio.sleep(0)
        return TENANT.get()

    @task(tries=1, timeout=0.2)
    def spins():
        while True:
            time.sleep(0.01)

    @task(tries=1, timeout=0.2)
    async def sleeps():
        await asyncio.sleep(60)

    @task(tries=1)
    async def exits():
        raise SystemExit(3)
"""


def test_context_and_middleware_of_either_kind_serve_jobs_of_either_kind(project):
    app = project.app(APP)
    with jobqueue.context(tenant="acme", event="not the line's"):
        plain, awaited = app.plain.dispatch(), app.awaited.dispatch()
    bare = app.awaited.dispatch()
    broken = [each.dispatch() for each in (app.spins, app.sleeps, app.exits)]

    worker = project.drain()

    assert [ref.result() for ref in (plain, awaited, bare)] == [
        ("<acme>", True),
        "<acme>",
        "<None>",
    ]
    errors = [project.client.show(ref.id).error.type for ref in broken]
    assert errors == ["JobTimeout", "JobTimeout", "SystemExit"]
    seen = [project.records("outer saw", id=ref.id)[0].error for ref in broken]
    assert seen == ["JobTimeout", "CancelledError", "SystemExit"]
    for ref in (awaited, *broken):
        left = [each.event for each in project.records(id=ref.id) if "left" in each.event]
        assert left == ["inner left", "outer left"]
    lines = [
        (line["event"], line.get("tenant"))
        for line in worker.logs()
        if line.get("job_id") == plain.id
    ]
    assert lines == [(event, "acme") for event in ("inside", "retrying", "inside", "succeeded")]


def test_context_reaches_retries_hooks_workflows_and_further_jobs_but_not_the_next_job(jobs):
    seen, never_left = [], []

    @task
    async def note(name):
        seen.append((name, jobqueue.current().context))

    @task(tries=2, failed=lambda job, error: note.dispatch("from the hook"))
    def fails():
        never_left.append(jobqueue.context(number=jobqueue.current().number))
        never_left[-1].__enter__()
        note.dispatch("from a try")
        raise OSError

    with jobqueue.context(request="r1", user=1), jobqueue.context(user=2):
        fails.dispatch()
        chain(batch([note.job("member")], then=note.job("callback"))).dispatch()
    note.dispatch("outside")
    with jobqueue.context(request="the test's own"):
        jobs.drain(allow_failures=True)

    carried = {"request": "r1", "user": 2}
    assert sorted(seen, key=repr) == [
        ("callback", carried),
        ("from a try", carried | {"number": 1}),
        ("from a try", carried | {"number": 2}),
        ("from the hook", carried),
        ("member", carried),
        ("outside", {}),
    ]


def test_context_is_no_part_of_a_unique_key(jobs):
    @task(unique=True)
    def sync(): ...

    with jobqueue.context(request="r1"):
        sync.dispatch()

    assert sync.dispatch().duplicate


@pytest.mark.parametrize("value", [uuid4(), object(), (1,), {1: 2}, float("nan"), "x" * 8192])
def test_context_is_small_json_data(value):
    with pytest.raises(PayloadError, match=r"The context('s 'key'| takes)"):
        jobqueue.context(key=value).__enter__()


def test_a_subclass_adds_to_the_middleware_of_its_base(jobs):
    calls = []

    def layer(name):
        return lambda job, call_next: (calls.append(name), call_next())

    everywhere, first, second = jobqueue.use(layer("everywhere")), layer("base"), layer("own")

    class Base(Job):
        queue = "mail"
        middleware = [first]

    class Adds(Base):
        queue = None
        middleware = [second]

        async def handle(self):
            calls.append(self.attempt.queue)

    class Reorders(Adds):
        middleware = [second, first, everywhere]

    class Drops(Adds):
        middleware = []

    jobqueue.dispatch_many([Adds(), Reorders(), Drops()])
    jobs.drain()

    assert " ".join(calls) == "everywhere base own mail own base everywhere mail everywhere mail"


def test_dispatching_fires_before_redis_has_the_job(jobs):
    @task
    def work(): ...

    ids = []

    @jobqueue.on("dispatching")
    def insert_row(job):
        is_sent = job.attempt.job_id in [each.id for each in jobs.dispatches]
        ids.append((job.attempt.job_id, job.attempt.context, is_sent, asyncio._get_running_loop()))

    with jobqueue.context(user=1):
        work.dispatch()
        asyncio.run(work.adispatch())
        jobqueue.dispatch_many(work.job() for _ in range(2))
        batch([work.job()]).dispatch()
        with pytest.raises(jobqueue.ConfigError):
            jobqueue.dispatch_many([work.job(), "no job"])

    assert ids == [(each.id, {"user": 1}, False, None) for each in jobs.dispatches]
    assert len(ids) == 5


def test_a_listener_that_is_called_later_has_each_jobs_own_context_and_values(jobs):
    class Bill(Job):
        tenant: str

        def handle(self): ...

    seen = []

    def note(job):
        seen.append((job.tenant, job.attempt.context, dict(in_force())))

    async def anote(job):
        note(job)

    def bills():
        bill = Bill(tenant="")
        for bill.tenant in "ab":
            with jobqueue.context(tenant=bill.tenant):
                yield bill

    jobqueue.on("dispatching", note)
    jobqueue.on("dispatched", anote)
    jobqueue.on("cancelled", note)
    refs = jobqueue.dispatch_many(bills())
    with jobqueue.context(tenant="the operator's", request=1):
        for ref in refs:
            ref.cancel()

    assert seen == [(each, {"tenant": each}, {"tenant": each}) for each in "ab"] * 3
