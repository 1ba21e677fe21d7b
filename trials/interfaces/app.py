"""One job, declared in each of the ways that users have."""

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


@jobqueue.task
def annotated(number: int, lines: Lines):
    pass


@jobqueue.task
def bare(number, lines):
    pass


class Import(Job):
    """Returns the seconds that one checkpoint takes."""

    keep_result = "1m"
    rows: int
    lines: Lines

    def handle(self) -> float:
        began = time.perf_counter()
        for row in range(self.rows):
            self.attempt.checkpoint([row, self.lines])
        return (time.perf_counter() - began) / self.rows
