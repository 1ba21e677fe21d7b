"""The ways to take figures from a trial. Each returns them under the names in `METRICS`."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

from bench.trial import Trial

Figures = dict[str, float]

MIB = 2**20
IDLE_SECONDS = 5
MEMORY_SAMPLE_JOBS = 100_000
STEADY_RATE = 250
WARM_UP_JOBS = 16
CHAIN_LINKS = 10
# Long enough for every queue to have sent its last acknowledgements.
SETTLING_SECONDS = 0.05


class Metric(NamedTuple):
    title: str
    higher_is_better: bool = False
    # An extreme must not be hidden by the rounds in which it did not occur.
    over_rounds: Callable[[list[float]], float] = statistics.median


METRICS = {
    "rate": Metric("Jobs/s", higher_is_better=True),
    "job_us": Metric("µs a job"),
    "redis_us": Metric("Redis µs a job"),
    "redis_commands": Metric("Commands a job"),
    "worker_us": Metric("Worker µs a job"),
    "fill_us": Metric("Dispatch µs a job"),
    "fill_redis_us": Metric("Redis µs a dispatch"),
    "flush_us": Metric("Flush µs a job"),
    "script_ms": Metric("Longest script, ms", over_rounds=max),
    "bytes": Metric("Bytes a job"),
    "earliest_ms": Metric("Earliest, ms", higher_is_better=True, over_rounds=min),
    "p50_ms": Metric("p50, ms"),
    "p99_ms": Metric("p99, ms"),
    "wake_ms": Metric("Pickup after the spell, ms"),
    "commands": Metric("Commands/s"),
    "cpu_percent": Metric("% of a core"),
    "rss": Metric("Peak RSS, MiB"),
    "pss": Metric("Peak PSS, MiB"),
    "rss_growth": Metric("RSS growth, MiB"),
    "pss_growth": Metric("PSS growth, MiB"),
}


def steady(trial: Trial) -> Figures:
    """The cost of jobs that arrive one at a time in an empty queue, their dispatch included."""
    _start_warm_worker(trial)
    with _costs(trial) as figures:
        trial.ask("stream", WARM_UP_JOBS, trial.scenario.count, STEADY_RATE)
    return figures


def backlog(trial: Trial) -> Figures:
    """The cost of jobs that were queued beforehand.

    The worker is frozen meanwhile, so that its start is not counted and all that it prefetches is.
    """
    _start_warm_worker(trial)
    processes = trial.worker_processes()
    for process in processes:
        process.suspend()
    redis_before = _redis_cpu(trial)
    trial.ask("fill", WARM_UP_JOBS, trial.scenario.count)
    fill_seconds = _redis_cpu(trial) - redis_before
    with _costs(trial) as figures:
        figures["fill_redis_us"] = 1e6 * fill_seconds / (trial.scenario.count - WARM_UP_JOBS)
        for process in processes:
            process.resume()
        if trial.scenario.durable == "signal":
            trial.ask("signal", WARM_UP_JOBS, trial.scenario.count)
    return figures


def drain(trial: Trial) -> Figures:
    """Fill the queue, then let one worker empty it. The first tenth is warm-up, and not timed."""
    scenario = trial.scenario
    redis_empty = _redis_cpu(trial)
    fill_seconds = trial.ask("fill", 0, scenario.count)
    time.sleep(scenario.delay)
    redis_before = _redis_cpu(trial)
    trial.start_worker()

    warm = _wait_for_warm_up(trial)
    memory = [_memory(trial)]
    started, untimed = time.monotonic(), trial.finished()
    for mark in range(warm, scenario.runs - MEMORY_SAMPLE_JOBS, MEMORY_SAMPLE_JOBS)[1:]:
        trial.wait_for_runs(mark)
        memory.append(_memory(trial))
    trial.wait_for_runs(scenario.runs)
    seconds = time.monotonic() - started
    redis_seconds = _redis_cpu(trial) - redis_before
    memory.append(_memory(trial))
    trial.verify()
    if untimed > scenario.runs / 2:
        raise trial.failure("the run was too short to time; raise --seconds")

    rate = scenario.count * (1 - untimed / scenario.runs) / seconds
    rss, pss = zip(*memory, strict=True)
    return {
        "rate": rate,
        "job_us": 1e6 / rate,
        "redis_us": 1e6 * redis_seconds / scenario.count,
        "fill_us": 1e6 * fill_seconds / scenario.count,
        "fill_redis_us": 1e6 * (redis_before - redis_empty) / scenario.count,
        "script_ms": _longest_script(trial),
        "rss": max(rss),
        "pss": max(pss),
        "rss_growth": rss[-1] - rss[0],
        "pss_growth": pss[-1] - pss[0],
    }


def fail_and_flush(trial: Trial) -> Figures:
    """Let every job fail, then look at the failures and delete them as an operator would."""
    figures = drain(trial)
    trial.run("jobqueue", "failed")
    started = time.monotonic()
    trial.run("jobqueue", "flush", "--yes")
    flush_us = 1e6 * (time.monotonic() - started) / trial.scenario.count
    return figures | {"flush_us": flush_us, "script_ms": _longest_script(trial)}


def dispatch(trial: Trial) -> Figures:
    """Dispatch with no worker running, after a first job has made the connection."""
    count = trial.scenario.count
    trial.ask("fill", 0, 1)
    before = trial.redis.info("memory")["used_memory"]
    seconds = trial.ask("fill", 1, count)
    grown = trial.redis.info("memory")["used_memory"] - before
    if (stored := trial.ask("unfinished")) != count:
        raise trial.failure(f"{stored:,} of {count:,} jobs were stored")
    return {
        "rate": (count - 1) / seconds,
        "job_us": 1e6 * seconds / (count - 1),
        "bytes": grown / (count - 1),
    }


def pickup(trial: Trial) -> Figures:
    """Time from the call to dispatch until the handler starts, for jobs about 10 ms apart."""
    draw = random.Random(1).uniform
    _start_idle_worker(trial)
    plan = [(draw(0.004, 0.012), 0.0) for _ in range(1, trial.scenario.count)]
    return _spread(_lateness(trial, plan))


def result(trial: Trial) -> Figures:
    """Time from the call to dispatch until the caller has the job's result."""
    draw = random.Random(1).uniform
    trial.start_worker()
    trial.ask("call", 0, [0])
    seconds = trial.ask("call", 1, [draw(0.004, 0.012) for _ in range(1, trial.scenario.count)])
    trial.verify()
    return _spread([1000 * one for one in seconds])


def chain(trial: Trial) -> Figures:
    """Time from the start of one link of a chain to the start of the next."""
    _start_idle_worker(trial)
    firsts = range(1, trial.scenario.count, CHAIN_LINKS)
    for first in firsts:
        trial.ask("chain", first, first + CHAIN_LINKS)
    trial.verify()
    starts = memoryview(trial.starts[:]).cast("d")
    chains = [starts[first : first + CHAIN_LINKS] for first in firsts]
    gaps = [1000 * (after - before) for links in chains for before, after in pairwise(links)]
    if min(gaps) <= 0:
        raise trial.failure("a chain ran out of order")
    return _spread(gaps)


def delays(trial: Trial) -> Figures:
    """Signed lateness of delayed jobs, due at times that do not line up with any poller."""
    draw = random.Random(1).randint
    longest = round(1000 * trial.scenario.delay)
    _start_idle_worker(trial)
    plan = [(0.0, draw(longest // 4, longest) / 1000) for _ in range(1, trial.scenario.count)]
    return _spread(_lateness(trial, plan))


def idle(trial: Trial) -> Figures:
    """What a worker costs with nothing to do, and how soon it then starts a job."""
    _start_idle_worker(trial)
    time.sleep(1.5)  # The statistics of its first job go after a second.
    cpu_before = _worker_cpu(trial)
    trial.redis.config_resetstat()
    time.sleep(IDLE_SECONDS)
    commands = _commands_since_reset(trial)
    cpu = _worker_cpu(trial) - cpu_before
    rss, pss = _memory(trial)
    return {
        "commands": commands / IDLE_SECONDS,
        "cpu_percent": 100 * cpu / IDLE_SECONDS,
        "rss": rss,
        "pss": pss,
        "wake_ms": _lateness(trial, [(0.0, 0.0)])[0],
    }


def _start_warm_worker(trial: Trial) -> None:
    """The first jobs make the connections and load the scripts, and are not measured."""
    trial.start_worker()
    trial.ask("fill", 0, WARM_UP_JOBS)
    if trial.scenario.durable == "signal":
        trial.ask("signal", 0, WARM_UP_JOBS)
    trial.wait_for_runs(WARM_UP_JOBS)
    # Its other processes, and the calls with which each starts, may take longer.
    while _cores_in_use(trial) > 0.5:
        pass


def _cores_in_use(trial: Trial, seconds: float = 0.3) -> float:
    before = _worker_cpu(trial)
    time.sleep(seconds)
    return (_worker_cpu(trial) - before) / seconds


@contextmanager
def _costs(trial: Trial) -> Iterator[Figures]:
    """Fills in what each job cost, from the start of the block until all have run."""
    figures: Figures = {}
    jobs = trial.scenario.count - WARM_UP_JOBS
    trial.redis.config_resetstat()
    worker_before, redis_before = _worker_cpu(trial), _redis_cpu(trial)
    started = time.monotonic()
    yield figures
    trial.wait_for_runs(trial.scenario.count)
    figures["rate"] = jobs / (time.monotonic() - started)
    time.sleep(SETTLING_SECONDS)
    figures["redis_us"] = 1e6 * (_redis_cpu(trial) - redis_before) / jobs
    figures["worker_us"] = 1e6 * (_worker_cpu(trial) - worker_before) / jobs
    figures["redis_commands"] = _commands_since_reset(trial) / jobs
    trial.verify()


def _commands_since_reset(trial: Trial) -> int:
    """Those inside scripts count as well as the scripts. Our own questions do not."""
    calls = trial.redis.info("commandstats")
    ours = ("cmdstat_config|resetstat", "cmdstat_info")
    return sum(command["calls"] for name, command in calls.items() if name not in ours)


def _worker_cpu(trial: Trial) -> float:
    """Seconds, over all its processes. Their clocks are exact, where /proc rounds to 10 ms."""
    # This is how Linux numbers the CPU clock of a process; see clock_getcpuclockid(3).
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in trial.worker_processes())


def _wait_for_warm_up(trial: Trial) -> int:
    """Wait for a tenth of the runs, in whatever order the queue takes them."""
    tenth = trial.scenario.runs // 10
    trial.wait_for_zero(lambda: max(0, tenth - trial.finished()), "did not run")
    return tenth


def _start_idle_worker(trial: Trial) -> None:
    """The first job proves that the worker is up, and is not measured."""
    trial.start_worker()
    trial.ask("fill", 0, 1)
    trial.wait_for_runs(1)


def _lateness(trial: Trial, plan: list[tuple[float, float]]) -> list[float]:
    due = trial.ask("pace", 1, plan)
    trial.verify()
    starts = memoryview(trial.starts[:]).cast("d")[1:]
    return [1000 * (start - moment) for start, moment in zip(starts, due, strict=True)]


def _spread(milliseconds: list[float]) -> Figures:
    percentiles = statistics.quantiles(milliseconds, n=100, method="inclusive")
    return {"earliest_ms": min(milliseconds), "p50_ms": percentiles[49], "p99_ms": percentiles[98]}


def _memory(trial: Trial) -> tuple[float, float]:
    """RSS and PSS in MiB, each summed over all the worker's processes."""
    usage = [process.memory_full_info() for process in trial.worker_processes()]
    return sum(one.rss for one in usage) / MIB, sum(one.pss for one in usage) / MIB


def _redis_cpu(trial: Trial) -> float:
    cpu = trial.redis.info("cpu")
    return float(cpu["used_cpu_sys"] + cpu["used_cpu_user"])


def _longest_script(trial: Trial) -> float:
    """Zero when none reached the slow log's threshold."""
    entries = trial.redis.slowlog_get(-1)
    scripts = [
        entry for entry in entries if entry["command"].upper().startswith((b"EVAL", b"FCALL"))
    ]
    return max((entry["duration"] for entry in scripts), default=0) / 1000
