"""Runs the chosen lines, with the queues interleaved on one Redis."""

import os
import platform
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory

import psutil

from bench import measures
from bench.lines import LINES, Entrant
from bench.measures import METRICS, Figures
from bench.queues import QUEUES, Peer, Queue
from bench.scenario import Scenario
from bench.trial import Trial, TrialFailed
from tests.support.databases import PostgresServer
from tests.support.servers import RedisServer

Measure = Callable[[Trial], Figures]
Taken = dict[tuple[Measure, Entrant], Figures | None]
"""The trials of one round. Entrants that recur with the same measure share one."""

SLOW_LOG = ("--slowlog-log-slower-than", 2000, "--slowlog-max-len", 100_000)


@dataclass
class Results:
    machine: str
    versions: dict[str, dict[str, str]]
    seconds: float = 0
    # Each round's figures, by line and entrant.
    samples: dict[str, dict[str, list[Figures]]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def figures(self, line: str) -> dict[str, Figures]:
        return {
            entrant: {
                key: METRICS[key].over_rounds([one[key] for one in rounds]) for key in rounds[0]
            }
            for entrant, rounds in self.samples.get(line, {}).items()
        }


@dataclass
class Stores:
    """The servers of one run. PostgreSQL starts only if a queue needs it."""

    redis: RedisServer
    cleanup: ExitStack

    @cached_property
    def postgres(self) -> PostgresServer:
        return self.cleanup.enter_context(PostgresServer())

    def trial(self, queue: Queue, scenario: Scenario) -> Trial:
        url = self.redis.url
        if queue.needs_postgres:
            url = self.postgres.new_database().replace("+psycopg", "")
        return Trial(queue, scenario, self.redis, url)


def run(
    lines: list[str], queues: list[str], rounds: int | None, seconds: float, minutes: float
) -> Results:
    plan = [
        (line, label, entrant)
        for line in lines
        for label, entrant in LINES[line].entrants.items()
        if entrant.queue in queues
    ]
    used = [queue for queue in QUEUES.values() if any(e.queue == queue.name for *_, e in plan)]
    versions, failures = {}, []
    for queue in used:
        try:
            queue.install()
        except CalledProcessError as error:
            failures.append(f"{queue.title} could not be installed: {error}")
            plan = [step for step in plan if step[2].queue != queue.name]
        else:
            if queue.packages:
                versions[queue.title] = queue.versions()

    started = time.monotonic()
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(TemporaryDirectory())
        stores = Stores(cleanup.enter_context(RedisServer(folder, *SLOW_LOG)), cleanup)
        results = Results(_machine(stores.redis), versions, failures=failures)
        last_round = rounds or max(LINES[line].rounds for line in lines)
        for number in range(1, last_round + 1):
            print(f"Round {number} of {last_round}", file=sys.stderr)
            taken: Taken = {}
            for line in lines:
                # Checked between lines, so that those who are compared have run equally often.
                if number > 1 and not rounds and time.monotonic() > started + 60 * minutes:
                    break
                steps = [step for step in plan if step[0] == line]
                due = [step for step in steps if rounds or _earns_round(number, *step, results)]
                _run_line(due, taken, seconds, stores, results)
    results.seconds = time.monotonic() - started
    return results


def _earns_round(number: int, line: str, label: str, entrant: Entrant, results: Results) -> bool:
    """After the first round, a peer goes on only while it leads on one of the line's targets."""
    if number > LINES[line].rounds:
        return False
    if number == 1 or not isinstance(QUEUES[entrant.queue], Peer):
        return True
    figures = results.figures(line)
    return any(label in target.opponents(figures)[:1] for target in LINES[line].targets)


def _run_line(
    plan: list[tuple[str, str, Entrant]],
    taken: Taken,
    seconds: float,
    stores: Stores,
    results: Results,
) -> None:
    for line, label, entrant in plan:
        measure = LINES[line].measure
        if (measure, entrant) not in taken:
            started = time.monotonic()
            scenario = _sized(measure, entrant, seconds)
            try:
                with stores.trial(QUEUES[entrant.queue], scenario) as trial:
                    taken[measure, entrant] = found = measure(trial)
                summary = "  ".join(f"{key}={found[key]:,.2f}" for key in LINES[line].metrics)
            except TrialFailed as failure:
                taken[measure, entrant] = None
                results.failures.append(f"{line}, {label}: {failure}")
                summary = f"FAILED: {failure}"
            took = time.monotonic() - started
            print(f"  {line:17}{label:46}{took:5.1f} s  {summary}", file=sys.stderr)
        if figures := taken[measure, entrant]:
            results.samples.setdefault(line, {}).setdefault(label, []).append(figures)


def _sized(measure: Measure, entrant: Entrant, seconds: float) -> Scenario:
    """Give each queue as many jobs as keep it busy for about the same time."""
    queue, scenario = QUEUES[entrant.queue], entrant.scenario
    rate = queue.drain_rate
    if measure is measures.dispatch:
        shares_calls = scenario.bulk or scenario.tasks > 1
        rate = max(rate / 2, queue.dispatch_rate) if shares_calls else queue.dispatch_rate
    if scenario.durable == "children" and queue.needs_postgres:
        rate /= 4
    count = round(seconds * min(rate, scenario.top_rate))
    return replace(scenario, count=scenario.count or max(count, 2 * measures.WARM_UP_JOBS))


def _machine(server: RedisServer) -> str:
    redis = server.info("server")["redis_version"]
    details = Path("/proc/cpuinfo").read_text().splitlines()
    models = [row.partition(":")[2].strip() for row in details if row.startswith("model name")]
    processor = " ".join([platform.machine(), *models[:1]])
    return (
        f"{len(os.sched_getaffinity(0))} cores ({processor}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}, Redis {redis} on loopback"
    )
