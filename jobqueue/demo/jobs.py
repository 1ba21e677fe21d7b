"""The jobs of a small shop. Their services are make-believe, and files switch them off."""

import os
import random
import time
from pathlib import Path

from pydantic import SecretStr

import jobqueue
from jobqueue import CircuitBreaker, Concurrency, Job, RetryBudget, exponential

FOLDER_VARIABLE = "JOBQUEUE_DEMO_FOLDER"
QUEUES = "payments,mail,webhooks,media,reports"


class GatewayDown(ConnectionError):
    pass


class MailboxFull(Exception):
    pass


class HTTPError(Exception):
    pass


def gateway_switch() -> Path:
    """The gateway is down while this file exists."""
    return Path(os.environ[FOLDER_VARIABLE], "gateway-down")


class ShopJob(Job):
    failures: int = 0
    """How many of its runs go wrong, counted across manual retries."""

    backoff = exponential(base=1, cap=4)

    def work(self, seconds: float, trouble: Exception) -> None:
        time.sleep(random.uniform(seconds / 2, seconds))
        if self.failures:
            runs = Path(os.environ[FOLDER_VARIABLE], self.attempt.job_id)
            with runs.open("a") as tally:
                tally.write("x")
            if runs.stat().st_size <= self.failures:
                raise trouble


class SendWelcomeEmail(ShopJob):
    email: str

    queue = "mail"

    def handle(self) -> None:
        self.work(0.5, MailboxFull(f"452 the mailbox of {self.email} is full"))


class ChargeCard(Job):
    order_id: int
    card_token: SecretStr

    queue = "payments"
    guards = [CircuitBreaker("gateway", max_cooldown=4), RetryBudget("gateway")]

    def handle(self) -> None:
        if gateway_switch().exists():
            raise GatewayDown("503 from the payment gateway")
        time.sleep(random.uniform(0.2, 0.6))


class DeliverWebhook(ShopJob):
    url: str

    queue = "webhooks"

    def handle(self) -> None:
        self.work(0.6, HTTPError(f"502 Bad Gateway from {self.url}"))


class ResizeImage(ShopJob):
    path: str

    queue = "media"

    def handle(self) -> None:
        self.work(1.2, FileNotFoundError(f"no such file: {self.path}"))


class BuildReport(Job):
    pages: int

    queue = "reports"
    guards = [Concurrency("reports", 2)]

    def handle(self) -> None:
        for page in range(self.pages):
            self.progress(page, self.pages)
            time.sleep(0.25)


jobqueue.schedule(BuildReport(pages=48), every="10s")
jobqueue.schedule(BuildReport(pages=120), cron="30 2 * * *")
