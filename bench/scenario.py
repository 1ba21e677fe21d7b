"""What one trial runs. It reaches workers and producers through their environment."""

from dataclasses import dataclass
from typing import Literal

STEPS = 5
CHILDREN = 10
SLEEP_SECONDS = 0.01


@dataclass(frozen=True)
class Scenario:
    work: Literal["noop", "sleep", "uneven", "compute", "stamp"] = "noop"
    outcome: Literal["succeed", "retry", "fail"] = "succeed"
    asynchronous: bool = False
    guard: Literal["rate", "breaker", "concurrency"] | None = None
    feature: Literal["result", "unrepeatable", "nested", "gather"] | None = None
    durable: Literal["steps", "sleep", "signal", "children"] | None = None
    installed: Literal["listener", "middleware", "django"] | None = None
    turn: Literal["priority", "fair_by", "ordered_by", "expires", "unique_until"] | None = None
    # How many tenants or ordering keys the jobs are spread over.
    keys: int = 1
    padding: int = 0
    queues: int = 1
    partitions: int = 1
    delay: float = 0
    bulk: bool = True
    # With a number, jobs are dispatched by that many async tasks at once.
    tasks: int = 0

    # No number of slots means jobqueue's default, and a peer's best for no-op jobs.
    slots: int | None = None
    processes: int = 1
    logs: bool = False
    # For peers that poll: as shipped, tuned for throughput, or tuned for latency.
    polling: Literal["default", "brisk", "tight"] = "brisk"
    link_delay: float = 0

    # No count means enough jobs to keep the queue busy, at `top_rate` jobs a second at most.
    count: int = 0
    top_rate: float = 1_000_000

    @property
    def runs(self) -> int:
        """How many times a handler must run in all."""
        if self.durable == "children":
            return self.count * (1 + CHILDREN)
        return self.count * (2 if self.outcome == "retry" or self.durable == "signal" else 1)
