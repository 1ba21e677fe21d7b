"""No queue: the same handlers on plain threads, tasks or processes, as a ceiling."""

import asyncio
import multiprocessing
import threading

import uvloop

from bench.probe import SCENARIO, awork, work


def worker_command():
    return ["python", "-m", __name__]


def send(payload, delay):
    """The worker counts through the jobs by itself."""


def unfinished():
    return 0


def run(numbers):
    for n in numbers:
        work(n)


async def arun(numbers):
    for n in numbers:
        await awork(n)


async def run_tasks(numbers):
    await asyncio.gather(*(arun(numbers) for _ in range(SCENARIO.slots)))


def run_process(index):
    numbers = iter(range(index, SCENARIO.count, SCENARIO.processes))
    if SCENARIO.asynchronous:
        uvloop.run(run_tasks(numbers))
    else:
        for _ in range(SCENARIO.slots or 1):
            threading.Thread(target=run, args=[numbers]).start()


if __name__ == "__main__":
    for index in range(SCENARIO.processes):
        multiprocessing.Process(target=run_process, args=[index]).start()
    threading.Event().wait()
