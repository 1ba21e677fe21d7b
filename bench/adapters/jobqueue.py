"""jobqueue, with default settings unless the scenario names others."""

from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from uuid import UUID, uuid4

from pydantic import BaseModel

import jobqueue
from bench.probe import JOB_NAME, SCENARIO, awork, before_the_wait, children_of, work
from bench.scenario import SLEEP_SECONDS, STEPS

# Limits so wide that they admit every job.
GUARDS = {
    "rate": jobqueue.RateLimit("gateway", "1000000/s"),
    "breaker": jobqueue.CircuitBreaker("gateway"),
    "concurrency": jobqueue.Concurrency("gateway", 10_000),
}


class Sync(jobqueue.Job):
    n: int

    job_name = JOB_NAME
    guards = [GUARDS[SCENARIO.guard]] if SCENARIO.guard else []

    def handle(self):
        work(self.n)


class Async(jobqueue.Job):
    n: int

    async def handle(self):
        await awork(self.n)


class Padded(jobqueue.Job):
    n: int
    padding: str

    def handle(self):
        work(self.n)


class Item(BaseModel):
    id: UUID
    name: str
    quantity: int
    price: Decimal
    added_at: datetime


ITEMS = [
    Item(id=uuid4(), name=f"item {n}", quantity=n, price="9.90", added_at=datetime.now(UTC))
    for n in range(10)
]


class Nested(jobqueue.Job):
    n: int
    items: list[Item]

    def handle(self):
        work(self.n)


class KeepsResult(jobqueue.Job):
    n: int

    keep_result = "1h"

    def handle(self) -> int:
        work(self.n)
        return self.n


class HasSteps(jobqueue.Job):
    n: int

    def handle(self):
        for number in range(STEPS):
            self.step(f"step {number}", lambda: self.n)
        work(self.n)


class HasAsyncSteps(jobqueue.Job):
    n: int

    async def handle(self):
        for number in range(STEPS):
            await self.astep(f"step {number}", lambda: self.n)
        work(self.n)


class Sleeps(jobqueue.Job):
    n: int

    def handle(self):
        self.attempt.sleep("pause", SLEEP_SECONDS)
        work(self.n)


class Signalled(jobqueue.Job):
    n: int

    def handle(self):
        self.step("ask", lambda: work(before_the_wait(self.n)))
        self.attempt.wait_for("answer")
        work(self.n)


class Parent(jobqueue.Job):
    n: int

    def handle(self):
        self.attempt.run("children", jobqueue.batch(Sync(n=n) for n in children_of(self.n)))
        work(self.n)


class Unrepeatable(jobqueue.Job):
    n: int

    idempotent = False

    def handle(self):
        work(self.n)


class Retried(jobqueue.Job):
    n: int

    backoff = 0

    def handle(self):
        work(2 * self.n + self.attempt.number - 1)
        if self.attempt.number == 1:
            raise ConnectionError("the first try always fails")


class Failing(jobqueue.Job):
    n: int

    tries = 1

    def handle(self):
        work(self.n)
        raise ConnectionError("the only try always fails")


TURNS = {
    "priority": {"priority": 5},
    "fair_by": {"fair_by": "{key}"},
    "ordered_by": {"ordered_by": "{key}"},
    "expires": {"expires": "1h"},
    "unique_until": {"unique": "{n}", "unique_until": "started"},
}


def taking_turns():
    @jobqueue.task(job_name="bench.keyed", **TURNS[SCENARIO.turn])
    def keyed(n: int, key: int):
        work(n)

    return lambda n: keyed.job(n, n % SCENARIO.keys)


def gathering():
    class Gathered(jobqueue.Job):
        n: int

        job_name = "bench.gathered"
        gather = jobqueue.Gather(100, within="10ms")

        @classmethod
        def handle_many(cls, jobs):
            for job in jobs:
                work(job.n)

    return Gathered


FEATURES = {
    "result": KeepsResult,
    "unrepeatable": Unrepeatable,
    "nested": partial(Nested, items=ITEMS),
}
DURABLE = {
    "steps": HasAsyncSteps if SCENARIO.asynchronous else HasSteps,
    "sleep": Sleeps,
    "signal": Signalled,
    "children": Parent,
}

if SCENARIO.feature == "gather":
    job_class = gathering()
elif SCENARIO.feature:
    job_class = FEATURES[SCENARIO.feature]
elif SCENARIO.durable:
    job_class = DURABLE[SCENARIO.durable]
elif SCENARIO.turn:
    job_class = taking_turns()
elif SCENARIO.asynchronous:
    job_class = Async
elif SCENARIO.padding:
    job_class = Padded
else:
    job_class = {"succeed": Sync, "retry": Retried, "fail": Failing}[SCENARIO.outcome]

if SCENARIO.installed == "listener":
    jobqueue.on("succeeded")(lambda job: None)
elif SCENARIO.installed == "middleware":
    jobqueue.use(lambda job, call_next: call_next())
elif SCENARIO.installed == "django":
    import django
    from django.conf import settings
    from django.core.management import call_command

    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "app.sqlite3"}
    settings.configure(INSTALLED_APPS=["jobqueue.contrib.django"], DATABASES={"default": database})
    django.setup()

client = jobqueue.Client()
refs_to_signal = []


def prepare():
    if SCENARIO.installed == "django":
        call_command("migrate", verbosity=0)
    if SCENARIO.partitions > 1:
        client.set_partitions(SCENARIO.partitions)


def worker_command():
    # A retry is logged as a warning. A final failure is an error, which no level hides.
    quiet = "warning" if SCENARIO.outcome == "succeed" else "error"
    logs = ["info", "--log-format", "json"] if SCENARIO.logs else [quiet]
    slots = ["--concurrency", SCENARIO.slots] if SCENARIO.slots else []
    processes = ["--processes", SCENARIO.processes]
    return ["jobqueue", "work", __name__, *processes, *slots, "--log-level", *logs]


def send(payload, delay):
    job_class(**payload).dispatch(delay=delay or None)


async def asend(payload):
    await job_class(**payload).adispatch()


def call(payload):
    return job_class(**payload).dispatch().result(timeout=30)


def send_chain(payloads):
    jobqueue.chain(*(job_class(**payload) for payload in payloads)).dispatch()


def send_many(payloads):
    jobs = (job_class(**payload) for payload in payloads)
    if SCENARIO.queues == 1:
        refs = jobqueue.dispatch_many(jobs, delay=SCENARIO.delay or None)
        refs_to_signal.extend(refs if SCENARIO.durable == "signal" else ())
        return
    listed = list(jobs)
    for n in range(SCENARIO.queues):
        jobqueue.dispatch_many(listed[n :: SCENARIO.queues], queue=f"queue-{n}")


def signal(n):
    refs_to_signal[n].signal("answer")


def unfinished():
    status = client.status()
    held = sum(q.ready + q.delayed + q.waiting + q.running for q in status.queues.values())
    expected_failures = SCENARIO.count if SCENARIO.outcome == "fail" else 0
    return held + abs(status.failed - expected_failures)
