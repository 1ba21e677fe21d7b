"""The drill's two kinds of run, each with a Redis and workers of its own."""

import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory

from tests.support.project import Project
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until
from trials.drill import app
from trials.drill.gateway import Gateway

JOBS, ARRIVING_FOR = 10_000, 5
WORKERS = 4
PARKED = 100_000
TICK = 0.1
GIVE_UP_AFTER = 120
WATCH_FOR = 6


@dataclass(frozen=True)
class Outcome:
    outage: float
    calls: list[float]
    collapses: list[float]
    paid: int
    failed: int
    seconds: float
    unrelated_wait: float

    @property
    def calls_in_outage(self) -> int:
        return bisect_left(self.calls, self.outage)

    @property
    def peak_after(self) -> int:
        """The most calls in any one second after the outage."""
        calls = self.calls[self.calls_in_outage :]
        return max((bisect_left(calls, at + 1) - i for i, at in enumerate(calls)), default=0)


@dataclass(frozen=True)
class Load:
    commands: float
    """A second, counting those inside scripts."""
    cpu: float
    """As a share of one core."""


def through_outage(policy: str, outage: float) -> Outcome:
    """The charges arrive as the outage begins, and an unrelated job every tick until the end."""
    with Gateway(outage) as gateway, fleet() as (_, project):
        client, sent = project.client, 0
        gateway.restart_clock()
        while sent < JOBS or (project.unfinished() and gateway.now() < outage + GIVE_UP_AFTER):
            due = min(JOBS, int(JOBS * (gateway.now() + TICK) / ARRIVING_FOR))
            charge = app.POLICIES[policy]
            client.dispatch_many([charge(order=n, port=gateway.port) for n in range(sent, due)])
            client.dispatch(app.Unrelated(sent=time.time()))
            sent = due
            time.sleep(TICK)
        waits = map(float, (project.folder / app.WAITS).read_text().split())
        model, failed = gateway.model, client.status().failed
        return Outcome(
            outage,
            model.calls,
            model.collapses,
            len(gateway.paid),
            failed,
            gateway.now(),
            max(waits),
        )


def with_jobs_parked() -> tuple[Load, Load, float]:
    """Redis's load with idle workers, the same with PARKED jobs, and the seconds to park them."""
    with Gateway(outage=float("inf")) as gateway, fleet() as (server, project):
        idle = _load(server)
        gateway.restart_clock()
        project.client.dispatch_many(app.Breaker(order=n, port=gateway.port) for n in range(PARKED))
        wait_until(lambda: project.client.status().queues["default"].waiting == PARKED, 300)
        seconds = gateway.now()
        return idle, _load(server), seconds


def _load(server: RedisServer) -> Load:
    def totals() -> tuple[int, float]:
        info = server.info("default")
        return info["total_commands_processed"], info["used_cpu_sys"] + info["used_cpu_user"]

    before = totals()
    time.sleep(WATCH_FOR)
    return Load(*((end - start) / WATCH_FOR for start, end in zip(before, totals(), strict=True)))


@contextmanager
def fleet() -> Iterator[tuple[RedisServer, Project]]:
    with TemporaryDirectory() as folder, RedisServer(folder) as server:
        project = Project(folder, server.url)
        try:
            for _ in range(WORKERS):
                project.worker("--log-level", "error", app=app.__name__)
            wait_until(lambda: _idle_workers(server) == WORKERS, 60, "the workers to start")
            yield server, project
        finally:
            for worker in project.workers:
                worker.kill()
            project.client.close()


def _idle_workers(server: RedisServer) -> int:
    return int(server.info("clients")["blocked_clients"])
