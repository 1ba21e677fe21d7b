"""The jobs of the soak. Each has just the tries that it needs, so one spent by a fault fails it."""

import asyncio
import os
import socket
import time
from contextlib import suppress
from dataclasses import replace

from jobqueue import (
    CircuitBreaker,
    Concurrency,
    Gather,
    Job,
    JobCancelled,
    JobTimeout,
    RateLimit,
    RetryBudget,
    WaitTimeout,
    current,
)
from jobqueue.contrib.celery import Celery
from jobqueue.engine.transitions import leases
from jobqueue.model.errors import HandedBack
from tests.support.ledger import record

BREAK_RECOVERY = "SOAK_BREAK_RECOVERY"


class Noted(Job):
    n: int
    seconds: float = 0
    failures: int = 0
    """How many tries fail before one succeeds."""

    tries = 1
    backoff = "100ms 500ms"

    def failed(self, error):
        self.note("announced")

    def end(self):
        if self.attempt.number <= self.failures:
            self.note("raised")
            raise ConnectionError("as planned")
        self.note("succeeded")

    def note(self, event, **details):
        record(event, n=self.n, id=self.attempt.job_id, parent=os.getppid(), **details)


class Sync(Noted):
    def handle(self):
        self.note("began")
        time.sleep(self.seconds)
        self.end()


class Async(Sync):
    queue = "async"

    async def handle(self):
        self.note("began")
        await asyncio.sleep(self.seconds)
        self.end()


class Retrying(Sync):
    tries = 3


class Guarded(Sync):
    tries = 2
    account: int
    guards = [
        CircuitBreaker("gateway", patience="10s"),
        RetryBudget("gateway"),
        RateLimit("gateway", "200/s"),
        Concurrency("account:{account}", 2),
    ]


class Partitioned(Sync):
    tenant: int
    partition_by = "{tenant}"
    guards = [Concurrency("tenant-account:{tenant}", 2)]


class Unique(Sync):
    unique = "unique:{n}"


class Debounced(Sync):
    topic: int
    unique = "topic:{topic}"
    debounce = "200ms"


class Ordered(Retrying):
    stream: int
    ordered_by = "stream:{stream}"


class Fair(Sync):
    tenant: int
    fair_by = "{tenant}"
    expires = "1h"


class UntilStarted(Unique):
    unique_until = "started"


class Overruns(Sync):
    """Its first try hangs on a socket, or sleeps until well after its timeout has been recorded."""

    on_socket: bool
    tries = 3
    timeout = 1

    def handle(self):
        self.note("began")
        near, far = socket.socketpair()
        try:
            with near, far:
                if self.attempt.number == 1:
                    time.sleep(0 if self.on_socket else 2.5)
                    near.recv(1)
        except JobTimeout:
            self.note("raised")
            raise
        self.end()


class Resumable(Sync):
    rows: int

    def handle(self):
        self.note("began", cursor=self.attempt.cursor)
        for row in range(self.attempt.cursor or 0, self.rows):
            time.sleep(self.seconds)
            self.note("row", row=row)
            try:
                self.attempt.checkpoint(row + 1)
            except HandedBack:
                self.note("raised")  # Its process is being replaced, so it goes on in another.
                raise
        self.end()


class Cancellable(Sync):
    def handle(self):
        self.note("began")
        try:
            for _ in range(round(self.seconds / 0.02)):
                time.sleep(0.02)
        except JobCancelled:
            self.note("cancelled")
            raise
        self.end()


class Child(Sync):
    def handle(self) -> int:
        super().handle()
        return self.n


class Parent(Sync):
    """It runs a child, takes a signal and sleeps. Each wait ends a run, as a planned error does."""

    child: int

    def handle(self):
        self.note("began")
        try:
            assert self.attempt.run("child", Child(n=self.child)) == self.child
            with suppress(WaitTimeout):  # Its sender may have met an outage.
                assert self.attempt.wait_for("go", timeout="15s", returns=int) == self.n
            self.attempt.sleep("pause", 0.5)
        except BaseException:
            self.note("raised")
            raise
        self.end()


class Gathered(Noted):
    tries = 2
    gather = Gather(20, within="500ms")

    @classmethod
    def handle_many(cls, jobs):
        for job in jobs:
            job.note("began")
        time.sleep(jobs[0].seconds)
        for job in jobs:
            job.end()


celery = Celery("soak")


@celery.task(name="soak.celery_task", acks_late=True, thread_safe=True)
def celery_task(n):
    for event in ("began", "succeeded"):
        record(event, n=n, id=current().job_id, parent=os.getppid())


if os.environ.get(BREAK_RECOVERY):
    # Workers no longer learn of expired leases, so a killed worker's jobs stay running for ever.
    heartbeat = leases.heartbeat
    leases.heartbeat = lambda *arguments: replace(heartbeat(*arguments), expired=[])
