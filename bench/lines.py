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
    # To keep a full run short, what is long or has no target runs once, or only when it is named.
    rounds: int = 3
    on_request: bool = False


PEERS = [
    name for name, queue in QUEUES.items() if isinstance(queue, Peer) and not queue.needs_postgres
]
DURABLE_PEERS = [name for name, queue in QUEUES.items() if queue.needs_postgres]
FASTEST_PEERS = ["cauli", "blitzq", "mayu"]
# RQ runs one job at a time.
REAL_WORK_PEERS = [name for name in PEERS if name != "rq"]
# Their adapters always use async handlers, which they run fastest.
ASYNC_ONLY_PEERS = ["blitzq", "arq", "taskiq", "bullmq"]
# Those with a way of their own to do each thing.
BULK_PEERS = ["cauli", "blitzq", "celery", "rq", "bullmq"]
ASYNC_PEERS = ["cauli", "blitzq", "taskiq"]
RESULT_PEERS = ["cauli", "blitzq", "celery", "dramatiq", "taskiq"]
CHAIN_PEERS = ["mayu", "celery", "dramatiq"]

NOOP = Scenario()
NOOP_ASYNC = Scenario(asynchronous=True, top_rate=60_000)
STEADY = Scenario(work="uneven", slots=8, bulk=False, top_rate=measures.STEADY_RATE)
BACKLOG = Scenario(work="uneven", slots=8, top_rate=500)
SLOW = Scenario(work="sleep", slots=100, top_rate=9_000)
SINGLE = Scenario(bulk=False)
TIMED = Scenario(work="stamp", count=151, polling="tight")
IDLE = Scenario(work="stamp", count=2, polling="default")
PADDED = Scenario(padding=100 * 1024, top_rate=4_000)
COMPUTE = Scenario(work="compute", processes=2, top_rate=800)
FAR = Scenario(link_delay=0.001, top_rate=40_000)

SPEED = ("rate", "redis_us")
COSTS = ("redis_us", "redis_commands", "worker_us", "rate")
SPREAD = ("p50_ms", "p99_ms")
STAYS_AHEAD = Target("rate", "at least", 1, BEST_PEER)
MILLION = "jobqueue, a million"
TENTH = "jobqueue, 100,000"
WIDE = "jobqueue, 1,000 slots"
INSTALLED = {"a listener": "listener", "a middleware": "middleware", "Django": "django"}
FEATURES = {
    "`keep_result`": Scenario(feature="result", top_rate=30_000),
    "`idempotent = False`": Scenario(feature="unrepeatable", top_rate=8_000),
    "one retry each": Scenario(outcome="retry", top_rate=8_000),
    "a `RateLimit` that admits them": Scenario(guard="rate", top_rate=30_000),
    "a `CircuitBreaker` that admits them": Scenario(guard="breaker", top_rate=30_000),
    "a `Concurrency` that admits them": Scenario(guard="concurrency", top_rate=30_000),
    "`priority`": Scenario(turn="priority", top_rate=30_000),
    "`fair_by`, 10 tenants": Scenario(turn="fair_by", keys=10, top_rate=30_000),
    "`ordered_by`, 1,000 keys": Scenario(turn="ordered_by", keys=1000, top_rate=15_000),
    "`expires`": Scenario(turn="expires", top_rate=8_000),
    '`unique_until = "started"`': Scenario(turn="unique_until", top_rate=20_000),
    "ten nested models": Scenario(feature="nested", top_rate=8_000),
    "a JSON log line each": Scenario(logs=True, top_rate=40_000),
}


def among(names: Iterable[str], scenario: Scenario) -> dict[str, Entrant]:
    return {name: Entrant(name, scenario) for name in names}


def ours(scenario: Scenario, variant: str = "") -> dict[str, Entrant]:
    return {f"jobqueue, {variant}" if variant else "jobqueue": Entrant("jobqueue", scenario)}


def everyone(scenario: Scenario, peers: Iterable[str] = PEERS) -> dict[str, Entrant]:
    return ours(scenario) | among(peers, scenario)


def durable_line(title: str, scenario: Scenario, times_the_best: float) -> Line:
    return Line(
        title,
        measures.backlog,
        ours(replace(scenario, slots=64))
        | among(DURABLE_PEERS, Scenario(durable=scenario.durable)),
        ("rate", "worker_us"),
        (Target("rate", "at least", times_the_best, BEST_PEER),),
        rounds=2,
    )


def celery_line(variant: str, scenario: Scenario, times_celery: float) -> Line:
    return Line(
        f"No-op Celery tasks {variant}",
        measures.drain,
        among(["moved", "celery"], scenario),
        SPEED,
        (Target("rate", "at least", times_celery, "celery", "moved"),),
        rounds=2,
        on_request=True,
    )


def trickle_line(title: str, variant: str, scenario: Scenario, rounds: int) -> Line:
    """The steady line, spread so thinly that few jobs can share a call."""
    return Line(
        title,
        measures.steady,
        ours(STEADY) | ours(replace(scenario, count=1000), variant),
        COSTS,
        (Target("redis_us", "at most", 1.5, "jobqueue", f"jobqueue, {variant}"),),
        rounds=rounds,
    )


def adispatch_line(title: str, tasks: int, target: Target) -> Line:
    return Line(
        title,
        measures.dispatch,
        everyone(replace(SINGLE, tasks=tasks), ASYNC_PEERS),
        ("rate",),
        (target,),
        rounds=1,
    )


def slow_line(title: str, scenario: Scenario) -> Line:
    return Line(
        title,
        measures.drain,
        everyone(scenario, ["bare"]),
        SPEED,
        (Target("rate", "at least", 0.9, "bare"),),
        rounds=1,
        on_request=True,
    )


def million_line(state: str, scenario: Scenario) -> Line:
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
        rounds=1,
        on_request=state != "ready",
    )


LINES = {
    "steady": Line(
        f"{measures.STEADY_RATE} dispatches a second of 5 to 25 ms jobs, on 8 slots",
        measures.steady,
        everyone(STEADY, REAL_WORK_PEERS),
        COSTS,
        (Target("redis_us", "at most", 1.2, "cauli"), Target("worker_us", "at most", 1, BEST_PEER)),
        rounds=5,
    ),
    "noop": Line(
        "No-op sync jobs, one process",
        measures.drain,
        everyone(NOOP),
        SPEED,
        (Target("rate", "at least", 1.3, "cauli"),),
    ),
    "noop-async": Line(
        "No-op async jobs, one process",
        measures.drain,
        everyone(NOOP_ASYNC, ["cauli"]) | among(ASYNC_ONLY_PEERS, NOOP),
        SPEED,
        (Target("rate", "at least", 1.5, "cauli"),),
    ),
    "installed": Line(
        "No-op jobs with a listener, a middleware or Django installed",
        measures.drain,
        ours(NOOP)
        | {
            f"jobqueue, {name}": Entrant("jobqueue", Scenario(installed=kind, top_rate=70_000))
            for name, kind in INSTALLED.items()
        },
        SPEED,
        tuple(
            Target("rate", "at least", 0.7, "jobqueue", f"jobqueue, {name}") for name in INSTALLED
        ),
        rounds=2,
    ),
    "gathered": Line(
        "No-op jobs gathered by the hundred",
        measures.drain,
        ours(Scenario(feature="gather", top_rate=35_000)) | among(["cauli"], NOOP),
        SPEED,
        (Target("rate", "at least", 2, "cauli"),),
        rounds=2,
    ),
    "payload": Line(
        "100 KiB jobs drained",
        measures.drain,
        everyone(PADDED, [*FASTEST_PEERS, "taskiq"]),
        SPEED,
        (Target("rate", "at least", 1.2, "cauli"),),
    ),
    "payload-dispatch": Line(
        "100 KiB jobs dispatched, one at a time",
        measures.dispatch,
        everyone(replace(PADDED, bulk=False, top_rate=2_000), [*FASTEST_PEERS, "taskiq"]),
        ("job_us",),
        (Target("job_us", "at most", 2, "blitzq"),),
    ),
    "steps": durable_line("Jobs of five steps", Scenario(durable="steps", top_rate=5_000), 15),
    "async-steps": durable_line(
        "Async jobs of five steps", Scenario(durable="steps", asynchronous=True, top_rate=6_000), 15
    ),
    "sleep": durable_line("Jobs that sleep once", Scenario(durable="sleep", top_rate=6_000), 10),
    "signal": durable_line(
        "Jobs that take a step and wait for a signal",
        Scenario(durable="signal", top_rate=3_000),
        10,
    ),
    "children": durable_line(
        "Jobs that wait for ten children", Scenario(durable="children", top_rate=600), 10
    ),
    "partitions": trickle_line(
        "The steady line over 12 partitions of one Redis",
        "12 partitions",
        replace(STEADY, partitions=12),
        rounds=2,
    ),
    "fleet": trickle_line(
        "The steady line on 100 processes",
        "100 processes",
        replace(STEADY, processes=100),
        rounds=1,
    ),
    "features": Line(
        "No-op jobs with one feature each",
        measures.drain,
        {f"jobqueue, {name}": Entrant("jobqueue", each) for name, each in FEATURES.items()},
        SPEED,
        rounds=1,
    ),
    "backlog": Line(
        "A backlog of 5 to 25 ms jobs, on 8 slots",
        measures.backlog,
        everyone(BACKLOG, ["cauli", "celery", "dramatiq", "taskiq"]),
        COSTS,
        (Target("worker_us", "at most", 1, BEST_PEER),),
        rounds=1,
    ),
    "dispatch": Line(
        "Dispatch, one at a time",
        measures.dispatch,
        everyone(SINGLE),
        ("rate",),
        (Target("rate", against=BEST_PEER),),
        rounds=1,
    ),
    "adispatch": adispatch_line(
        "Async dispatch from one task", 1, Target("rate", against=BEST_PEER)
    ),
    "adispatch-100": adispatch_line("Async dispatch from 100 tasks", 100, STAYS_AHEAD),
    "bulk": Line(
        "Dispatch in bulk (one at a time where a queue has no other way)",
        measures.dispatch,
        among(PEERS, SINGLE) | everyone(NOOP, BULK_PEERS),
        ("rate",),
        (STAYS_AHEAD,),
        rounds=1,
    ),
    "bytes": Line(
        "Redis memory for a small job",
        measures.dispatch,
        among(PEERS, SINGLE) | everyone(NOOP, BULK_PEERS),
        ("bytes",),
        (Target("bytes", "at most", 260), Target("bytes", against=BEST_PEER)),
        rounds=1,
    ),
    "pickup": Line(
        "Pickup by an idle worker (pollers set to poll fast)",
        measures.pickup,
        everyone(TIMED, [*RESULT_PEERS, "mayu", "rq"]),
        SPREAD,
        (Target("p50_ms", "at most", 1, "taskiq"), Target("p50_ms", against=BEST_PEER)),
    ),
    "result": Line(
        "From dispatch to the result in hand (pollers set to poll fast)",
        measures.result,
        everyone(replace(TIMED, feature="result", count=101), RESULT_PEERS),
        SPREAD,
        (Target("p50_ms", "at most", 1, "taskiq"),),
    ),
    "chain": Line(
        "From one link of a chain to the next (pollers set to poll fast)",
        measures.chain,
        everyone(replace(TIMED, count=1 + 20 * measures.CHAIN_LINKS), CHAIN_PEERS),
        SPREAD,
        (Target("p50_ms", against=BEST_PEER),),
        on_request=True,
    ),
    "memory": Line(
        "Worker memory over a million jobs, all processes summed",
        measures.drain,
        ours(Scenario(count=1_000_000)),
        ("rss", "pss", "rss_growth", "pss_growth"),
        (Target("rss", "at most", 90), Target("rss_growth", "under", 2)),
        rounds=1,
    ),
    "slow": slow_line("10 ms sync jobs on 100 slots", SLOW),
    "slow-async": slow_line("10 ms async jobs on 100 slots", replace(SLOW, asynchronous=True)),
    "delayed": Line(
        "Lateness of delayed jobs (pollers set to poll fast)",
        measures.delays,
        everyone(replace(TIMED, delay=1.5), [*FASTEST_PEERS, "celery", "arq"]),
        ("earliest_ms", *SPREAD),
        (
            Target("earliest_ms", "at least", 0),
            Target("p99_ms", "at most", 10),
            Target("p99_ms", against=BEST_PEER),
        ),
        rounds=1,
        on_request=True,
    ),
    "queues": Line(
        "No-op jobs spread over 100 queues",
        measures.drain,
        ours(Scenario(queues=100, top_rate=70_000)),
        SPEED,
        rounds=1,
        on_request=True,
    ),
    "celery-late": celery_line("with `acks_late`", NOOP, 10),
    "celery-early": celery_line(
        "without `acks_late`", Scenario(feature="unrepeatable", top_rate=8_000), 2
    ),
    "idle": Line(
        f"A worker left idle for {measures.IDLE_SECONDS} s (pollers at their defaults)",
        measures.idle,
        everyone(IDLE, ["cauli", "celery"]) | ours(replace(IDLE, slots=1000), "1,000 slots"),
        ("commands", "cpu_percent", "rss", "pss", "wake_ms"),
        (
            Target("commands", "at most", 10),
            Target("commands", "at most", 10, entrant=WIDE),
            Target("cpu_percent", "under", 1),
            Target("cpu_percent", "under", 1, entrant=WIDE),
        ),
        rounds=1,
        on_request=True,
    ),
    "cpu": Line(
        "CPU-bound jobs on two processes",
        measures.drain,
        everyone(COMPUTE, ["bare"]),
        SPEED,
        (Target("rate", against="bare"),),
        rounds=1,
        on_request=True,
    ),
    "link": Line(
        "No-op jobs over a link with 1 ms of delay each way",
        measures.drain,
        ours(FAR) | among(FASTEST_PEERS, replace(FAR, top_rate=20_000)),
        SPEED,
        (Target("rate", against=BEST_PEER),),
        rounds=1,
        on_request=True,
    ),
    "million-ready": million_line("ready", NOOP),
    "million-delayed": million_line("delayed", Scenario(delay=1)),
    "million-failed": million_line("failed", Scenario(outcome="fail")),
}
