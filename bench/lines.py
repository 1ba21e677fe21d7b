"""The lines of the benchmark: who runs what, which figures are shown, and the targets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from bench import measures
from bench.queues import QUEUES, Peer
from bench.scenario import Scenario
from bench.targets import ANY_PEER, BEST_PEER, Target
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


PEERS = [name for name, queue in QUEUES.items() if isinstance(queue, Peer)]
FASTEST_PEERS = ["cauli", "blitzq", "mayu"]
# RQ runs one job at a time, and the adapter for Node has no uneven jobs.
REAL_WORK_PEERS = [name for name in PEERS if name not in ("rq", "bullmq-node")]
# Their adapters always use async handlers, which they run fastest.
ASYNC_ONLY_PEERS = ["blitzq", "arq", "taskiq", "bullmq", "bullmq-node"]
# Those with a way of their own to do each thing.
BULK_PEERS = ["cauli", "blitzq", "celery", "rq", "bullmq", "bullmq-node"]
ASYNC_PEERS = ["cauli", "blitzq", "arq", "taskiq", "bullmq"]
RESULT_PEERS = [*FASTEST_PEERS, "celery", "dramatiq", "taskiq"]
CHAIN_PEERS = ["mayu", "celery", "dramatiq"]

NOOP = Scenario()
NOOP_ASYNC = Scenario(asynchronous=True, top_rate=60_000)
STEADY = Scenario(work="uneven", slots=8, bulk=False, top_rate=measures.STEADY_RATE)
BACKLOG = Scenario(work="uneven", slots=8, top_rate=500)
SLOW = Scenario(work="sleep", slots=100, top_rate=9_000)
SINGLE = Scenario(bulk=False)
NESTED = Scenario(feature="nested", top_rate=10_000)
TIMED = Scenario(work="stamp", count=151, polling="tight")
IDLE = Scenario(work="stamp", count=2, polling="default")
PADDED = Scenario(padding=100 * 1024, top_rate=2_500)
COMPUTE = Scenario(work="compute", processes=2, top_rate=800)
FAR = Scenario(link_delay=0.001, top_rate=40_000)

SPEED = ("rate", "redis_us")
COSTS = ("redis_us", "redis_commands", "worker_us", "rate")
SPREAD = ("p50_ms", "p99_ms")
FIRST_RELEASE = "0.1.0"
MILLION = "jobqueue, a million"
TENTH = "jobqueue, 100,000"
WIDE = "jobqueue, 1,000 slots"
GUARDS = {"RateLimit": "rate", "CircuitBreaker": "breaker", "Concurrency": "concurrency"}
TURNS = {
    "jobqueue, priority": Scenario(turn="priority", top_rate=60_000),
    "jobqueue, 10 tenants": Scenario(turn="fair_by", keys=10, count=200_000),
    "jobqueue, 100,000 tenants": Scenario(turn="fair_by", keys=100_000, count=200_000),
    "jobqueue, 1,000 ordering keys": Scenario(turn="ordered_by", keys=1000, top_rate=40_000),
    "jobqueue, expires": Scenario(turn="expires", top_rate=60_000),
    "jobqueue, unique_until": Scenario(turn="unique_until", top_rate=60_000),
}


def among(names: Iterable[str], scenario: Scenario) -> dict[str, Entrant]:
    return {name: Entrant(name, scenario) for name in names}


def ours(scenario: Scenario, variant: str = "") -> dict[str, Entrant]:
    return {f"jobqueue, {variant}" if variant else "jobqueue": Entrant("jobqueue", scenario)}


def everyone(scenario: Scenario, peers: Iterable[str] = PEERS) -> dict[str, Entrant]:
    return ours(scenario) | among(peers, scenario)


def feature_line(title: str, scenario: Scenario) -> Line:
    return Line(
        title,
        measures.drain,
        ours(replace(scenario, top_rate=30_000))
        | among([FIRST_RELEASE], replace(scenario, top_rate=8_000)),
        SPEED,
        (Target("rate", "at least", 3, FIRST_RELEASE),),
        rounds=2,
    )


def adispatch_line(title: str, tasks: int, times_the_best: float) -> Line:
    return Line(
        title,
        measures.dispatch,
        everyone(replace(SINGLE, tasks=tasks), ASYNC_PEERS),
        ("rate",),
        (Target("rate", "at least", times_the_best, BEST_PEER),),
    )


def slow_line(title: str, scenario: Scenario) -> Line:
    return Line(
        title,
        measures.drain,
        everyone(scenario, ["bare"]),
        SPEED,
        (Target("rate", "at least", 0.9, "bare"),),
        rounds=1,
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
        on_request=True,
    )


# Entrants that recur with the same measure share one trial a round.
LINES = {
    "steady": Line(
        f"{measures.STEADY_RATE} dispatches a second of 5 to 25 ms jobs, on 8 slots",
        measures.steady,
        everyone(STEADY, REAL_WORK_PEERS),
        COSTS,
        (
            Target("redis_us", "at most", 1, "dramatiq"),
            Target("redis_us", "at most", 1, "celery"),
            Target("redis_us", against="cauli"),
            Target("worker_us", "at most", 1, ANY_PEER),
        ),
        rounds=5,
    ),
    "backlog": Line(
        "A backlog of 5 to 25 ms jobs, on 8 slots",
        measures.backlog,
        everyone(BACKLOG, REAL_WORK_PEERS),
        COSTS,
        (
            Target("redis_us", "at most", 1.25, BEST_PEER),
            Target("worker_us", "at most", 1, ANY_PEER),
        ),
        rounds=5,
    ),
    "noop": Line(
        "No-op sync jobs, one process",
        measures.drain,
        everyone(NOOP, [FIRST_RELEASE, *PEERS]),
        SPEED,
        (Target("rate", "at least", 2, BEST_PEER), Target("rate", "at least", 1, FIRST_RELEASE)),
    ),
    "noop-async": Line(
        "No-op async jobs, one process",
        measures.drain,
        everyone(NOOP_ASYNC, ["cauli"])
        | among(["mayu"], replace(NOOP_ASYNC, top_rate=12_000))
        | among(ASYNC_ONLY_PEERS, NOOP),
        SPEED,
        (Target("rate", "at least", 1.5, BEST_PEER),),
    ),
    "keep-result": feature_line("Jobs that keep their result", Scenario(feature="result")),
    "step": feature_line("Jobs with one step", Scenario(feature="step")),
    "unrepeatable": feature_line(
        "Jobs with `idempotent = False`", Scenario(feature="unrepeatable")
    ),
    "retry": feature_line("Jobs that always retry once", Scenario(outcome="retry")),
    "guards": Line(
        "Jobs behind a guard that admits them",
        measures.drain,
        ours(NOOP)
        | {
            f"jobqueue, {name}": Entrant("jobqueue", Scenario(guard=kind, top_rate=40_000))
            for name, kind in GUARDS.items()
        },
        SPEED,
        tuple(Target("rate", "at least", 0.5, "jobqueue", f"jobqueue, {name}") for name in GUARDS),
        rounds=2,
    ),
    "turns": Line(
        "Jobs with a priority, a tenant, an ordering key or an expiry",
        measures.drain,
        ours(NOOP) | {name: Entrant("jobqueue", scenario) for name, scenario in TURNS.items()},
        SPEED,
        (
            *(Target("rate", "at least", 1 / 3, "jobqueue", name) for name in TURNS),
            Target("job_us", "at most", 1.5, "jobqueue, 10 tenants", "jobqueue, 100,000 tenants"),
        ),
        rounds=1,
    ),
    "dispatch": Line(
        "Dispatch, one at a time",
        measures.dispatch,
        everyone(SINGLE),
        ("rate",),
        (Target("rate", "at least", 1.25, BEST_PEER),),
    ),
    "adispatch": adispatch_line("Async dispatch from one task", 1, times_the_best=1),
    "adispatch-100": adispatch_line("Async dispatch from 100 tasks", 100, times_the_best=3),
    "bulk": Line(
        "Dispatch in bulk (one at a time where a queue has no other way)",
        measures.dispatch,
        among(PEERS, SINGLE) | everyone(NOOP, BULK_PEERS),
        ("rate",),
        (Target("rate", "at least", 3, BEST_PEER),),
    ),
    "bulk-nested": Line(
        "Dispatch in bulk, with ten nested models of five typed fields",
        measures.dispatch,
        ours(NESTED) | among([FIRST_RELEASE], replace(NESTED, top_rate=5_000)),
        ("rate",),
        (Target("rate", "at least", 3, FIRST_RELEASE),),
        rounds=2,
    ),
    "bytes": Line(
        "Redis memory for a small job",
        measures.dispatch,
        among(PEERS, SINGLE) | everyone(NOOP, BULK_PEERS),
        ("bytes",),
        (Target("bytes", "at most", 200), Target("bytes", against=BEST_PEER)),
        rounds=1,
    ),
    "pickup": Line(
        "Pickup by an idle worker (pollers set to poll fast)",
        measures.pickup,
        everyone(TIMED),
        SPREAD,
        tuple(Target(metric, "at most", 1, BEST_PEER) for metric in SPREAD),
        # A trial of a second or two can fall wholly within a slow spell of the machine.
        rounds=5,
    ),
    "result": Line(
        "From dispatch to the result in hand (pollers set to poll fast)",
        measures.result,
        everyone(replace(TIMED, feature="result", count=101), RESULT_PEERS),
        SPREAD,
        (Target("p50_ms", "at most", 1, BEST_PEER),),
    ),
    "chain": Line(
        "From one link of a chain to the next (pollers set to poll fast)",
        measures.chain,
        everyone(replace(TIMED, count=1 + 20 * measures.CHAIN_LINKS), CHAIN_PEERS),
        SPREAD,
        (Target("p50_ms", "at most", 1, BEST_PEER),),
    ),
    "memory": Line(
        "Worker memory over a million jobs, all processes summed",
        measures.drain,
        ours(Scenario(count=1_000_000)),
        ("rss", "pss", "rss_growth", "pss_growth"),
        (Target("rss", "at most", 80), Target("rss_growth", "under", 2)),
        rounds=1,
    ),
    "import": Line(
        "`from jobqueue import Job`",
        measures.importing,
        everyone(IDLE, [FIRST_RELEASE]),
        ("import_ms", "first_job_ms"),
        (
            Target("import_ms", "at most", 2 / 3, FIRST_RELEASE),
            Target("first_job_ms", against=FIRST_RELEASE),
        ),
        rounds=2,
    ),
    "logs": Line(
        "No-op jobs, logged as JSON to a file",
        measures.drain,
        everyone(Scenario(logs=True, top_rate=40_000), [FIRST_RELEASE]),
        SPEED,
        (Target("rate", against=FIRST_RELEASE),),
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
    ),
    "payload": Line(
        "100 KiB payloads",
        measures.drain,
        everyone(PADDED, [*FASTEST_PEERS, "taskiq"]),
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
    ),
    "million-ready": million_line("ready", NOOP),
    "million-delayed": million_line("delayed", Scenario(delay=1)),
    "million-failed": million_line("failed", Scenario(outcome="fail")),
}
