"""Times the dashboard's pages with a million jobs: `python -m trials.dashboard_load`.

Half of the jobs have failed, and the others are ready, delayed or members of a batch. History is
full too. A real worker fails one job for each cause. Those are then copied inside Redis, which
takes seconds where failing each job would take many minutes.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

import jobqueue
from jobqueue.client import Client
from tests.support.project import Project
from tests.support.servers import RedisServer

TARGET_MS = 100
QUEUES = ("mail", "payments", "webhooks", "media", "reports")
APP = """
class Deliver(Job):
    problem: str
    tries = 1

    def handle(self):
        raise ConnectionError(f"{self.problem} while delivering order 1234567")

class Receipt(Job):
    order_id: int

    def handle(self):
        pass
"""
# Copy n is n milliseconds older than the failure that it copies. The causes are of unequal size.
COPY = """
local jobs, records, failed, index, causes, counts, notes = unpack(KEYS)
for n = tonumber(ARGV[1]), tonumber(ARGV[2]) do
  local model = ARGV[3 + math.floor((n * 0.6180339887 % 1) ^ 3 * (#ARGV - 2))]
  local id = string.sub(redis.sha1hex(tostring(n)), 1, 14)
  local record = cjson.decode(redis.call('HGET', failed, model))
  record.failed_at = record.failed_at - n
  redis.call('HSET', failed, id, cjson.encode(record))
  redis.call('HSET', jobs, id, redis.call('HGET', jobs, model))
  local job = cjson.decode(redis.call('HGET', records, model))
  job.id, job.since = job.id and id, record.failed_at
  redis.call('HSET', records, id, cjson.encode(job))
  redis.call('HSET', notes .. id, 'errors', redis.call('HGET', notes .. model, 'errors'))
  local at = string.format('\\n%013.0f%s', record.failed_at, id)
  redis.call('ZADD', index, 0, 'all' .. at, 0, string.sub(record.cause, 1, 12) .. at)
  redis.call('ZINCRBY', causes, 1, record.cause)
  redis.call('HINCRBY', counts, record.queue .. ' failed', 1)
end
"""


def fill(project: Project, total: int, causes: int) -> str:
    """Returns the id of the batch."""
    app, client, store = project.app(APP), project.client, project.client.store
    models = []
    for number in range(causes):
        host = "".join(chr(ord("a") + int(digit)) for digit in f"{number:03}")
        job = app.Deliver(problem=f"connection refused by {host}.example.com")
        models.append(job.dispatch(queue=QUEUES[number % len(QUEUES)]).id)

    def receipts(share: float) -> Iterator[jobqueue.Job]:
        return (app.Receipt(order_id=number) for number in range(int(total * share)))

    client.dispatch_many(receipts(0.1))
    project.drain("--log-level", "error")
    names = ("jobs", "records", "failed", "failed_index", "causes", "counts")
    keys = [*(store.keys[name] for name in names), store.keys.notes("")]
    copies = total // 2 - causes
    for first in range(1, copies + 1, 2000):
        store.call("EVAL", COPY, len(keys), *keys, first, min(first + 1999, copies), *models)
    assert client.count_failed() == total // 2
    client.dispatch_many(receipts(0.3))
    client.dispatch_many(receipts(0.1), delay="1h")
    return jobqueue.batch(receipts(0.1)).dispatch(delay="1h").id


@contextmanager
def dashboard(project: Project) -> Iterator[httpx.Client]:
    command = [sys.executable, "-m", "jobqueue", "dashboard", "--port", "0"]
    with subprocess.Popen(command, env=project.environment, stdout=subprocess.PIPE) as process:
        try:
            address = process.stdout.readline().split()[-1].decode()
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as browser:
                yield browser
        finally:
            process.terminate()


def pages(client: Client, batch: str) -> dict[str, str]:
    newest, ended = next(client.failed(limit=1)), next(client.jobs(state="succeeded"))
    states = ("ready", "delayed", "waiting", "succeeded")
    return {
        "Overview": "/",
        "All jobs": "/jobs",
        **{state.capitalize(): f"/jobs?state={state}" for state in states},
        "Failed": "/failed",
        "By cause": f"/failed?cause={client.causes(limit=1)[0].id}",
        "By queue": "/failed?queue=mail",
        "By class and time": "/failed?job=Deliver&since=10m",
        "Text that all have": "/failed?q=refused",
        "A search step, text": "/failed?q=nowhere",
        "A search step, payload": "/jobs?state=ready&q=order_id%3D1",
        "A search step, history": "/jobs?state=succeeded&q=nowhere",
        "A search step, bare number": "/jobs?state=ready&q=7777",
        "Confirm retry all": "/failed/retry",
        "Confirm cancel all": "/jobs/cancel?state=ready",
        "A failed job": f"/show?id={newest.id}",
        "A job in history": f"/show?id={ended.id}",
        "Workflows": "/workflows",
        "A large batch": f"/show?id={batch}",
        "Classes": "/classes",
        **{name: f"/{name.lower()}" for name in ("Schedules", "Workers", "Guards")},
        "Metrics": "/metrics",
    }


def milliseconds(browser: httpx.Client, path: str) -> float:
    began = time.perf_counter()
    browser.get(path).raise_for_status()
    return (time.perf_counter() - began) * 1000


def cpu_milliseconds() -> float:
    """Of the dashboard and Redis together. Other work on the machine hardly changes it."""
    times = [child.cpu_times() for child in psutil.Process().children(recursive=True)]
    return sum(each.user + each.system for each in times) * 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--causes", type=int, default=50)
    parser.add_argument("--requests", type=int, default=20, help="for each page")
    options = parser.parse_args()
    slowest = 0.0
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder)) as server,
        Project(folder, server.url) as project,
    ):
        batch = fill(project, options.jobs, options.causes)
        project.workers.clear()
        print(f"{options.jobs:,} jobs, half of them failed with {options.causes:,} causes\n")
        print("| Page | Median, ms | Slowest, ms | CPU, ms |\n|---|--:|--:|--:|")
        with dashboard(project) as browser:
            for name, path in pages(project.client, batch).items():
                # The first request also compiles the page's templates.
                milliseconds(browser, path)
                before = cpu_milliseconds()
                times = [milliseconds(browser, path) for _ in range(options.requests)]
                cpu = (cpu_milliseconds() - before) / options.requests
                print(f"| {name} | {statistics.median(times):.0f} | {max(times):.0f} | {cpu:.0f} |")
                slowest = max(slowest, *times)
    print(f"\nThe target of {TARGET_MS} ms was {'met' if slowest <= TARGET_MS else 'missed'}.")
    return int(slowest > TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
