"""One job, declared in each of the ways that users have."""

import statistics
import time

import jobqueue
from jobqueue import Job

Lines = list[dict[str, int]]


class Order(Job):
    number: int
    lines: Lines

    def handle(self):
        pass


class UniqueOrder(Order):
    unique = "{number}"


class CostlyOrder(Order):
    guards = [jobqueue.RateLimit("orders", "1000000/s", cost="{number}")]


class GatheredOrder(Job):
    number: int
    lines: Lines

    gather = jobqueue.Gather(100)

    @classmethod
    def handle_many(cls, jobs):
        pass


@jobqueue.task
def annotated(number: int, lines: Lines):
    pass


@jobqueue.task
def bare(number, lines):
    pass


class Import(Job):
    """Returns the seconds that each call within a job takes."""

    keep_result = "1m"
    rows: int
    lines: Lines

    def handle(self) -> dict[str, float]:
        attempt, lines, text = self.attempt, self.lines, str(self.lines)
        calls = {
            "`step`, with that much as its result": lambda row: self.step(f"{row}", lambda: lines),
            "`checkpoint`, with that much as its value": lambda row: attempt.checkpoint(
                [row, lines]
            ),
            "`log`, with that much as its text": lambda row: attempt.log(text),
            "`progress`": lambda row: attempt.progress(row, self.rows),
        }
        return {name: median_seconds(call, self.rows) for name, call in calls.items()}


def median_seconds(call, times):
    """`call` is given a number that counts up."""
    seconds = []
    for number in range(times):
        began = time.perf_counter()
        call(number)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)
