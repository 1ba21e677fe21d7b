"""Shows that what merely exists costs a job nothing: idle queues, guards, limits and processes.

Each case runs the same steady stream of jobs, and compares Redis's CPU time for a job with that of
a namespace that has one queue, one guard and one process. It exits 1 if any is over 1.2 times that.
"""

import random
import statistics
import sys
import time
from tempfile import TemporaryDirectory

from jobqueue import dispatch_many
from tests.support.project import Project
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until

MOST = 1.2
RATE, SECONDS, ROUNDS = 250, 4, 3

APP = """
    class Work(Job):
        seconds: float

        def handle(self):
            time.sleep(self.seconds)

    class Guarded(Job):
        tenant: int
        guards = [RateLimit("tenant:{tenant}", "1/d")]

        def handle(self):
            pass
"""

CASES = {
    "One queue, one guard, one process": {},
    "1,000 idle queues": {"queues": 999},
    "100,000 guards, each with a parked job": {"guards": 100_000},
    "100,000 tenants, each with a limit set": {"limits": 100_000},
    "100 idle processes on another queue": {"others": 100},
    "100 processes on the same queue": {"processes": 100},
}


def cpu_per_job(
    queues: int = 0, guards: int = 1, limits: int = 0, others: int = 0, processes: int = 1
) -> float:
    """In microseconds."""
    with TemporaryDirectory() as folder, RedisServer(folder) as server:
        project = Project(folder, server.url)
        try:
            app = project.app(APP)
            for number in range(queues):
                app.Work(seconds=0).dispatch(queue=f"idle-{number}")
            dispatch_many(app.Guarded(tenant=n % guards) for n in range(2 * guards))
            for number in range(limits):
                project.client.set_limit(f"tenant:{guards + number}", "2/d")
            project.worker("--log-level", "error", "--processes", processes)
            if others:
                project.worker("--log-level", "error", "--processes", others, "--queue", "other")
            wait_until(lambda: project.unfinished() == guards, 300, "the guards to park their jobs")
            wait_until(lambda: _has_settled(server, processes + others), 300, "the workers")
            return statistics.median(_steady_round(server, app) for _ in range(ROUNDS))
        finally:
            for worker in project.workers:
                worker.kill()
            project.client.close()


def _has_settled(server: RedisServer, processes: int) -> bool:
    leases = server.command("ZCARD", "{jobqueue}:leases")
    is_reviewing = server.command("ZSCORE", "{jobqueue}:timers", "review")
    return leases > processes and server.info("clients")["blocked_clients"] and not is_reviewing


def _steady_round(server: RedisServer, app) -> float:
    def cpu() -> float:
        info = server.info("cpu")
        return info["used_cpu_sys"] + info["used_cpu_user"]

    before, began = cpu(), time.monotonic()
    for number in range(RATE * SECONDS):
        time.sleep(max(0, began + number / RATE - time.monotonic()))
        app.Work(seconds=random.uniform(0.005, 0.025)).dispatch()
    return (cpu() - before) / (RATE * SECONDS) * 1e6


def main() -> int:
    print("| Beside the jobs | Redis µs a job | Ratio |\n|---|--:|--:|", flush=True)
    costs = []
    for title, case in CASES.items():
        costs.append(cpu_per_job(**case))
        print(f"| {title} | {costs[-1]:.0f} | {costs[-1] / costs[0]:.2f} |", flush=True)
    return int(max(costs) > MOST * costs[0])


if __name__ == "__main__":
    sys.exit(main())
