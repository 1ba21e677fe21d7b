"""DBOS, with queues that are polled every 10 ms and run 32 workflows at a time."""

import asyncio
import threading

import psycopg
from dbos import DBOS

from bench.probe import SCENARIO, URL, before_the_wait, children_of, work
from bench.scenario import SLEEP_SECONDS, STEPS

DBOS(
    config={
        "name": "bench",
        "system_database_url": URL,
        "application_version": "1",
        "executor_id": __name__,
        "log_level": "ERROR",
    }
)
workflow_ids = []


@DBOS.step(name="step")
def step(n):
    return n


@DBOS.step(name="ask")
def ask(n):
    work(before_the_wait(n))


@DBOS.workflow(name="steps")
def steps(n):
    for _ in range(STEPS):
        step(n)
    work(n)


@DBOS.workflow(name="sleep")
def sleep(n):
    DBOS.sleep(SLEEP_SECONDS)
    work(n)


@DBOS.workflow(name="signal")
def signalled(n):
    ask(n)
    DBOS.recv("answer")
    work(n)


@DBOS.workflow(name="child")
def child(n):
    work(n)


@DBOS.workflow(name="children")
def parent(n):
    for handle in [DBOS.start_workflow(child, each) for each in children_of(n)]:
        handle.get_result(polling_interval_sec=0.01)
    work(n)


def prepare():
    DBOS.listen_queues([])  # The producer runs nothing.
    DBOS.launch()
    DBOS.register_queue("default", worker_concurrency=32, polling_interval_sec=0.01)


def worker_command():
    return ["python", "-m", __name__]


async def send(payload, delay):
    workflow = {"steps": steps, "sleep": sleep, "signal": signalled, "children": parent}
    handle = await asyncio.to_thread(
        DBOS.enqueue_workflow, "default", workflow[SCENARIO.durable], payload["n"]
    )
    workflow_ids.append(handle.workflow_id)


async def signal(n):
    await DBOS.send_async(workflow_ids[n], None, "answer")


def unfinished():
    with psycopg.connect(URL) as connection:
        count = "SELECT count(*) FROM dbos.workflow_status WHERE status <> 'SUCCESS'"
        return connection.execute(count).fetchone()[0]


if __name__ == "__main__":
    DBOS.launch()
    threading.Event().wait()
