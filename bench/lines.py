"""The lines of the benchmark: who runs what, which figures are shown, and the targets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from bench import measures
from bench.queues import QUEUES, Peer
from bench.scenario import Scenario
from bench.targets import BEST_PEER, Target
from bench.trial import Trial


class Entrant(NamedTuple):
    queue: str
    scenario: Scenario


@dataclass(frozen=True)
class Line:
    title: str
    measure: Callable[[Trial], measures.Figures]
    entrants: dict[str, Entrant]
    metrics: tuple[str, ...]
    targets: tuple[Target, ...] = ()
    # Default rounds. To keep a full run short, what is long or has no target runs once.
    rounds: int = 3
    peer_rounds: int = 3

    def rounds_for(self, entrant: Entrant) -> int:
        return min(self.rounds, self.peer_rounds) if entrant.queue in PEERS else self.rounds


PEERS = [name for name, queue in QUEUES.items() if isinstance(queue, Peer)]
CONCURRENT_PEERS = [name for name in PEERS if name != "rq"]
DELAYING_PEERS = [name for name in PEERS if name != "taskiq"]
BULK_PEERS = ["celery", "rq", "bullmq", "bullmq-node"]
FASTEST_RIVALS = ["dramatiq", "taskiq"]

NOOP = Scenario()
SLOW = Scenario(work="sleep", slots=100, top_rate=9_000)
SLOW_ASYNC = replace(SLOW, asynchronous=True)
SINGLE = Scenario(bulk=False)
TIMED = Scenario(work="stamp", count=201, polling="tight")
IDLE = Scenario(work="stamp", count=2, polling="default")
PADDED = Scenario(padding=100 * 1024, top_rate=2_500)
COMPUTE = Scenario(work="compute", processes=2, top_rate=800)
FAR = Scenario(link_delay=0.001, top_rate=40_000)

# A trial of a second or two can fall wholly within a slow spell of the machine.
SHORT_LINE_ROUNDS = 7

SPEED = ("rate", "redis_us")
MILLION = "jobqueue, a million"
TENTH = "jobqueue, 100,000"
WIDE = "jobqueue, 1,000 slots"


def among(names: Iterable[str], scenario: Scenario) -> dict[str, Entrant]:
    return {name: Entrant(name, scenario) for name in names}


def ours(scenario: Scenario, variant: str = "") -> dict[str, Entrant]:
    return {f"jobqueue, {variant}" if variant else "jobqueue": Entrant("jobqueue", scenario)}


def everyone(scenario: Scenario, peers: Iterable[str] = PEERS) -> dict[str, Entrant]:
    return ours(scenario) | among(peers, scenario)


def slow_line(title: str, scenario: Scenario) -> Line:
    return Line(
        title,
        measures.drain,
        everyone(scenario, ["bare"]) | among(CONCURRENT_PEERS, SLOW),
        SPEED,
        (Target("rate", "at least", 0.9, "bare"), Target("rate", against=BEST_PEER)),
        peer_rounds=1,
    )


def million_line(state: str, scenario: Scenario, rounds: int = 1) -> Line:
    failing = scenario.outcome == "fail"
    return Line(
        f"A million {state} jobs",
        measures.fail_and_flush if failing else measures.drain,
        ours(replace(scenario, count=100_000), "100,000")
        | ours(replace(scenario, count=1_000_000), "a million"),
        ("fill_us", "job_us", "redis_us", *(["flush_us"] if failing else []), "script_ms"),
        (
            Target("job_us", "at most", 1.2, TENTH, MILLION),
            Target("redis_us", "at most", 1.2, TENTH, MILLION),
            Target("script_ms", "at most", 50, entrant=MILLION),
        ),
        rounds=rounds,
    )


# Entrants that recur with the same measure share one trial a round. So each peer meets both our
# sync and our async jobs with the kind of handler that it runs fastest.
LINES = {
    "noop": Line(
        "No-op sync jobs, one process",
        measures.drain,
        everyone(NOOP),
        SPEED,
        (Target("rate", "at least", 10, BEST_PEER), Target("rate", "at least", 3, "bullmq-node")),
    ),
    "noop-async": Line(
        "No-op async jobs, one process",
        measures.drain,
        ours(Scenario(asynchronous=True, top_rate=70_000)) | among(PEERS, NOOP),
        SPEED,
        (Target("rate", "at least", 8, BEST_PEER),),
    ),
    "logs": Line(
        "No-op jobs, logged as JSON to a file",
        measures.drain,
        ours(Scenario(logs=True, top_rate=40_000)),
        SPEED,
    ),
    "slow": slow_line("10 ms sync jobs on 100 slots", SLOW),
    "slow-async": slow_line("10 ms async jobs on 100 slots", SLOW_ASYNC),
    "unbatched": Line(
        "Slow jobs that finish one at a time",
        measures.drain,
        ours(Scenario(work="uneven", top_rate=800)),
        SPEED,
        rounds=1,
    ),
    "dispatch": Line(
        "Dispatch, one at a time",
        measures.dispatch,
        everyone(SINGLE),
        ("rate",),
        (Target("rate", "at least", 1.25, BEST_PEER),),
    ),
    "bulk": Line(
        "Dispatch in bulk (one at a time where a queue has no other way)",
        measures.dispatch,
        among(PEERS, SINGLE) | everyone(NOOP, BULK_PEERS),
        ("rate",),
        (Target("rate", "at least", 4, BEST_PEER),),
    ),
    "bytes": Line(
        "Redis memory for a small job",
        measures.dispatch,
        among(PEERS, SINGLE) | everyone(NOOP, BULK_PEERS),
        ("bytes",),
        (Target("bytes", "at most", 200), Target("bytes", against=BEST_PEER)),
    ),
    "pickup": Line(
        "Pickup by an idle worker (pollers set to poll fast)",
        measures.pickup,
        everyone(TIMED),
        ("p50_ms", "p99_ms"),
        (Target("p50_ms", "at most", 1, BEST_PEER), Target("p99_ms", "at most", 1, BEST_PEER)),
        rounds=SHORT_LINE_ROUNDS,
        peer_rounds=SHORT_LINE_ROUNDS,
    ),
    "delayed": Line(
        "Lateness of delayed jobs (pollers set to poll fast)",
        measures.delays,
        everyone(replace(TIMED, delay=1.5), DELAYING_PEERS),
        ("earliest_ms", "p50_ms", "p99_ms"),
        (
            Target("earliest_ms", "at least", 0),
            Target("p99_ms", "at most", 10),
            Target("p99_ms", against=BEST_PEER),
        ),
        peer_rounds=1,
    ),
    "retry": Line(
        "Jobs that always retry once",
        measures.drain,
        ours(Scenario(outcome="retry", top_rate=10_000)),
        SPEED,
        rounds=1,
    ),
    "guards": Line(
        "Jobs behind a guard that admits them",
        measures.drain,
        ours(Scenario(guard="rate", top_rate=30_000), "RateLimit")
        | ours(Scenario(guard="breaker", top_rate=30_000), "CircuitBreaker")
        | ours(Scenario(guard="concurrency", top_rate=30_000), "Concurrency"),
        SPEED,
        rounds=1,
    ),
    "payload": Line(
        "100 KiB payloads",
        measures.drain,
        everyone(PADDED, FASTEST_RIVALS),
        (*SPEED, "fill_us"),
        (Target("rate", against=BEST_PEER),),
        rounds=1,
    ),
    "queues": Line(
        "No-op jobs spread over 100 queues",
        measures.drain,
        ours(Scenario(queues=100, top_rate=70_000)),
        SPEED,
        rounds=1,
    ),
    "cpu": Line(
        "CPU-bound jobs on two processes",
        measures.drain,
        everyone(COMPUTE, ["bare"]),
        SPEED,
        (Target("rate", against="bare"),),
        rounds=1,
    ),
    "link": Line(
        "No-op jobs over a link with 1 ms of delay each way",
        measures.drain,
        ours(FAR) | among(FASTEST_RIVALS, replace(FAR, slots=100, top_rate=4_000)),
        SPEED,
        (Target("rate", against=BEST_PEER),),
        rounds=1,
    ),
    "idle": Line(
        f"A worker left idle for {measures.IDLE_SECONDS} s (pollers at their defaults)",
        measures.idle,
        everyone(IDLE, ["celery", *FASTEST_RIVALS, "bullmq"])
        | ours(replace(IDLE, slots=1000), "1,000 slots"),
        ("commands", "cpu_percent", "rss", "pss", "wake_ms"),
        (
            Target("commands", "at most", 10),
            Target("commands", "at most", 10, entrant=WIDE),
            Target("cpu_percent", "under", 1),
            Target("cpu_percent", "under", 1, entrant=WIDE),
        ),
        rounds=1,
    ),
    "memory": Line(
        "Worker memory over a million jobs, all processes summed",
        measures.drain,
        ours(Scenario(count=1_000_000)),
        ("rss", "pss", "rss_growth", "pss_growth"),
        (
            Target("rss", "under", 100),
            Target("pss", "under", 100),
            Target("rss_growth", "under", 2),
        ),
        rounds=1,
    ),
    "million-ready": million_line("ready", NOOP, rounds=SHORT_LINE_ROUNDS),
    "million-delayed": million_line("delayed", Scenario(delay=1)),
    "million-failed": million_line("failed", Scenario(outcome="fail")),
}
