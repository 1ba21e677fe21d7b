"""The drill's jobs: one charge under four policies, and a job that has nothing to do with it."""

import threading
import time
from http.client import HTTPConnection
from pathlib import Path

from jobqueue import CircuitBreaker, Job, exponential

WAITS = "unrelated-waits"

_thread = threading.local()


class Charge(Job):
    order: int
    port: int

    tries = 3

    def handle(self) -> None:
        if not hasattr(_thread, "connection"):
            _thread.connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        _thread.connection.request("POST", f"/charges/{self.order}")
        with _thread.connection.getresponse() as response:
            if response.status != 200:
                raise ConnectionError(f"the gateway answered {response.status}")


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
