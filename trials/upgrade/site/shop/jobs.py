"""An app as the manual of 0.2.0 has it. Both releases run it unchanged."""

import json
import os
import time
from pathlib import Path

import jobqueue
from jobqueue import CircuitBreaker, Concurrency, Job, RateLimit, batch, chain

WORKER = os.getppid()
OUTAGE = Path("outage")
"""The shop's services are down while this file exists, which is all through the upgrade."""


def record(event, **details):
    line = json.dumps({"event": event, "worker": WORKER, "time": time.time(), **details})
    with Path("ledger.jsonl").open("ab", buffering=0) as ledger:
        ledger.write(line.encode() + b"\n")


def call_service():
    if OUTAGE.exists():
        raise ConnectionError("the service is down")


class Plain(Job):
    order: int
    part: str = "only"
    text: str = ""

    def handle(self) -> int:
        self.work()
        record("ran", order=self.order, part=self.part)
        return self.order

    def work(self):
        time.sleep(0.05)


class Retrying(Plain):
    tries = None
    backoff = 3

    def work(self):
        self.step("reserve", lambda: record("ran", order=self.order, part="step"))
        call_service()


class Failing(Plain):
    tries = 1

    def work(self):
        call_service()


class Ordered(Retrying):
    account: str

    ordered_by = partition_by = "{account}"


class Charge(Plain):
    guards = [CircuitBreaker("gateway", probe=call_service, max_cooldown=2)]

    def work(self):
        call_service()


class Limited(Plain):
    account: str

    queue = "reports"
    partition_by = fair_by = "{account}"
    guards = [Concurrency("report:{account}", 1), RateLimit("report:{account}", "1/s")]


class Import(Plain):
    def work(self):
        for row in range(self.attempt.cursor or 0, 20):
            time.sleep(0.1)
            self.attempt.checkpoint(row + 1)


class Link(Plain):
    def work(self):
        assert self.attempt.previous == self.order


class Total(Plain):
    def work(self):
        assert list(self.attempt.results()) == [self.order] * 2


class Unique(Job):
    order: int
    account: str

    unique = partition_by = "{account}"

    def handle(self):
        record("keyed", order=self.order, key=f"{type(self).__name__} {self.account}")


class Debounced(Unique):
    debounce = "2s"


class Tick(Job):
    schedule: str

    def handle(self):
        record("tick", schedule=self.schedule, at=self.attempt.scheduled_for.timestamp())


jobqueue.schedule(Tick(schedule="in code"), every="1s", name="in code")


def _chain(order, account):
    links = Plain(order=order, part="first"), Retrying(order=order), Link(order=order, part="last")
    return chain(*links, results=True).dispatch()


def _batch(order, account):
    members = [Plain(order=order, part="first"), Retrying(order=order)]
    return batch(members, then=Total(order=order, part="last"), results=True).dispatch()


KINDS = {
    "plain": lambda order, _: Plain(order=order).dispatch(priority=order % 3),
    "large": lambda order, _: Plain(order=order, text="é" * 20_000).dispatch(),
    "delayed": lambda order, _: Plain(order=order).dispatch(delay="15s"),
    "retrying": lambda order, _: Retrying(order=order).dispatch(),
    "failing": lambda order, _: Failing(order=order).dispatch(),
    "ordered": lambda order, account: Ordered(order=order, account=account).dispatch(),
    "breaker": lambda order, _: Charge(order=order).dispatch(),
    "limited": lambda order, account: Limited(order=order, account=account).dispatch(),
    "checkpoints": lambda order, _: Import(order=order).dispatch(),
    "unique": lambda order, account: Unique(order=order, account=account).dispatch(delay="2s"),
    "debounced": lambda order, account: Debounced(order=order, account=account).dispatch(),
    "chain": _chain,
    "batch": _batch,
}
"""How an order of each kind is dispatched."""
