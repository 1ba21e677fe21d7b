"""The jobs of a small shop. Their services are make-believe, and files switch them off."""

import os
import random
import time
from hashlib import sha256
from pathlib import Path
from typing import Self

from pydantic import SecretStr

import jobqueue
from jobqueue import (
    CircuitBreaker,
    Concurrency,
    Fail,
    Gather,
    Job,
    RateLimit,
    RetryBudget,
    Throttled,
    WaitTimeout,
    exponential,
)
from jobqueue.contrib.celery import shared_task

FOLDER_VARIABLE = "JOBQUEUE_DEMO_FOLDER"
QUEUES = "payments,orders,mail,webhooks,media,catalogue,reports"


class GatewayDown(ConnectionError):
    pass


class MailboxFull(Exception):
    pass


class OutOfStock(Exception):
    pass


class HTTPError(Exception):
    pass


def gateway_switch() -> Path:
    """The gateway is down while this file exists."""
    return Path(os.environ[FOLDER_VARIABLE], "gateway-down")


class ShopJob(Job):
    backoff = exponential(base=1, cap=4)

    def failing(self, runs: int) -> Self:
        """Makes so many of its runs go wrong, counted across manual retries."""
        if runs:
            self._failures_left().write_text(str(runs))
        return self

    def work(self, seconds: float, trouble: Exception) -> None:
        time.sleep(seconds * random.lognormvariate(-0.5, 0.5))
        tally = self._failures_left()
        if tally.exists() and (left := int(tally.read_text() or 0)):
            tally.write_text(str(left - 1))
            raise trouble

    def _failures_left(self) -> Path:
        return Path(os.environ[FOLDER_VARIABLE], sha256(repr(self).encode()).hexdigest())


class SendReceipt(ShopJob):
    order_id: int
    email: str

    queue = "mail"

    def handle(self) -> None:
        if "," in self.email:
            # No retry helps here. Mend the address on the job's page.
            raise Fail(f"553 {self.email} is not a valid address")
        self.work(0.4, MailboxFull(f"452 the mailbox of {self.email} is full"))


class AskForReview(ShopJob):
    order_id: int
    email: str

    queue = "mail"

    def handle(self) -> None:
        self.work(0.3, MailboxFull(f"452 the mailbox of {self.email} is full"))


class ReserveStock(ShopJob):
    order_id: int
    sku: str
    quantity: int

    queue = "orders"

    def handle(self) -> None:
        self.work(0.2, OutOfStock(f"{self.quantity} of {self.sku} wanted, and none is left"))


class PrintLabel(ShopJob):
    order_id: int
    carrier: str

    queue = "orders"

    def handle(self) -> None:
        self.work(1.5, TimeoutError(f"{self.carrier} did not answer"))


class ChargeCard(Job):
    order_id: int
    card_token: SecretStr

    queue = "payments"
    guards = [CircuitBreaker("gateway", max_cooldown=4), RetryBudget("gateway")]

    def handle(self) -> None:
        if gateway_switch().exists():
            raise GatewayDown("503 from the payment gateway")
        time.sleep(random.uniform(0.2, 0.6))


class RefundOrder(Job):
    """Waits for a person. Approve it with the demo's button, or send the signal from its page."""

    order_id: int
    email: str

    queue = "orders"
    keep_result = "1h"

    def handle(self) -> str:
        self.step("ask", lambda: self.attempt.log("Asked the shop's owner for approval."))
        try:
            is_approved = self.attempt.wait_for("approval", timeout="10m", returns=bool)
        except WaitTimeout:
            return "nobody answered"
        if not is_approved:
            return "declined"
        self.attempt.sleep("let the bank settle", "1s")
        self.attempt.run("receipt", SendReceipt(order_id=self.order_id, email=self.email))
        return "refunded"


class IndexProduct(Job):
    """Dispatched one by one, and sent to the search engine in bulk."""

    sku: str

    queue = "catalogue"
    gather = Gather(10, within="5s")
    keep_result = "1h"

    @classmethod
    def handle_many(cls, jobs: list["IndexProduct"]) -> list[str]:
        time.sleep(0.3)
        return [f"indexed in one call of {len(jobs)}" for _ in jobs]


class DescribeProduct(Job):
    """Shares a quota of tokens, which the Guards page can change."""

    sku: str
    tokens: int

    queue = "catalogue"
    guards = [RateLimit("language-model", "6000/10s", cost="{tokens}")]

    def handle(self) -> None:
        if random.random() < 0.05:
            raise Throttled(after=3)
        time.sleep(random.uniform(0.3, 0.9))
        used = round(self.tokens * random.uniform(0.7, 1.1))
        self.attempt.spent(used)
        self.attempt.log(f"Used {used} tokens, of an estimated {self.tokens}.")


class DeliverWebhook(ShopJob):
    url: str
    event: str

    queue = "webhooks"

    def handle(self) -> None:
        self.work(0.6, HTTPError(f"502 Bad Gateway from {self.url}"))


class ResizeImage(ShopJob):
    path: str
    width: int

    queue = "media"

    def handle(self) -> None:
        self.work(1.2, FileNotFoundError(f"no such file: {self.path}"))


class BuildReport(Job):
    pages: int

    queue = "reports"
    guards = [Concurrency("reports", 2)]

    def handle(self) -> None:
        for page in range(self.pages):
            self.progress(page, self.pages, f"Writing page {page + 1}")
            if page % 10 == 0:
                self.attempt.log(f"Began chapter {page // 10 + 1}.")
            time.sleep(0.25)


@shared_task(queue="mail", autoretry_for=[HTTPError], thread_safe=True, retry_backoff=True)  # type: ignore[untyped-decorator]
def subscribe(email: str) -> None:
    """A Celery task. `thread_safe` is jobqueue's option, and lets it share a process."""
    time.sleep(0.2)
    if random.random() < 0.1:
        raise HTTPError("503 from the newsletter's provider")


jobqueue.schedule(BuildReport(pages=48), every="10s", name="sales-report")
jobqueue.schedule(BuildReport(pages=120), cron="30 2 * * *", name="nightly-report")
