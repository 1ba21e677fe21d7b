"""The drill's jobs: a charge under four policies, a metered call under two, and a bystander."""

import threading
import time
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

from jobqueue import CircuitBreaker, Job, RateLimit, Throttled, exponential

WAITS = "unrelated-waits"

_thread = threading.local()


def post(port: int, path: str) -> HTTPResponse:
    if not hasattr(_thread, "connection"):
        _thread.connection = HTTPConnection("127.0.0.1", port, timeout=30)
    _thread.connection.request("POST", path)
    response: HTTPResponse = _thread.connection.getresponse()
    response.read()
    return response


class Charge(Job):
    order: int
    port: int

    tries = 3

    def handle(self) -> None:
        if (status := post(self.port, f"/charges/{self.order}").status) != 200:
            raise ConnectionError(f"the gateway answered {status}")


class Immediate(Charge):
    backoff = 0


# The default backoff is over in 3 s. This one is given its best chance: it outlasts the outage.
class Exponential(Charge):
    backoff = exponential(base=15, cap=60, jitter=0)


class Jitter(Charge):
    backoff = exponential(base=15, cap=60, jitter=0.25)


class Breaker(Charge):
    guards = [CircuitBreaker("gateway")]


class Unrelated(Job):
    sent: float

    def handle(self) -> None:
        with Path(WAITS).open("a") as waits:
            waits.write(f"{time.time() - self.sent}\n")


POLICIES: dict[str, type[Charge]] = {
    "immediate": Immediate,
    "exponential": Exponential,
    "jitter": Jitter,
    "breaker": Breaker,
}


class Complete(Job):
    """Plain retries, with more tries than the default so that they have a chance."""

    tenant: str
    estimate: int
    tokens: int
    """What the call turns out to take."""
    port: int

    tries = 8

    def handle(self) -> None:
        if post(self.port, f"/{self.tenant}/{self.tokens}").status != 200:
            raise ConnectionError("too many requests")


class Metered(Complete):
    guards = [RateLimit("llm:{tenant}", "20000/s", cost="{estimate}")]

    def handle(self) -> None:
        response = post(self.port, f"/{self.tenant}/{self.tokens}")
        if response.status != 200:
            raise Throttled(after=response.headers["Retry-After"])
        self.attempt.spent(self.tokens)


QUOTA_POLICIES: dict[str, type[Complete]] = {"backoff": Complete, "limits": Metered}
