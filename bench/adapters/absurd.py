"""Absurd, on threads that each have a connection and claim in batches."""

import subprocess
import sys
import threading

import psycopg
from absurd_sdk import Absurd

from bench.probe import SCENARIO, URL, before_the_wait, children_of, work
from bench.scenario import SLEEP_SECONDS, STEPS

THREADS, BATCH = 2, 16
# A parent keeps its thread while it polls for its children, who must be in another queue.
PARENT_THREADS = 16


def connect(queue):
    app = Absurd(URL, queue_name=queue)

    @app.register_task("steps")
    def steps(n, context):
        for number in range(STEPS):
            context.step(f"step {number}", lambda: n)
        work(n)

    @app.register_task("sleep")
    def sleep(n, context):
        context.sleep_for("pause", SLEEP_SECONDS)
        work(n)

    @app.register_task("signal")
    def signalled(n, context):
        context.step("ask", lambda: work(before_the_wait(n)))
        context.await_event(f"answer {n}")
        work(n)

    @app.register_task("children")
    def parent(n, context):
        def spawn():
            return [str(app.spawn("child", child)["task_id"]) for child in children_of(n)]

        for id in context.step("spawn", spawn):
            context.await_task_result(id, queue_name="children")
        work(n)

    @app.register_task("child", queue="children")
    def child(n, context):
        work(n)

    return app


producer = connect("default")


def prepare():
    subprocess.run(["absurdctl", "init", "--database", URL], stdout=sys.stderr, check=True)
    producer.create_queue("default")
    producer.create_queue("children")


def worker_command():
    return ["python", "-m", __name__]


def send(payload, delay):
    producer.spawn(SCENARIO.durable, payload["n"])


def signal(n):
    producer.emit_event(f"answer {n}")


def unfinished():
    with psycopg.connect(URL) as connection:
        count = "SELECT count(*) FROM absurd.t_default WHERE state <> 'completed'"
        return connection.execute(count).fetchone()[0]


def start_threads(queue, threads, batch):
    for _ in range(threads):
        options = {"batch_size": batch, "poll_interval": 0.01}
        threading.Thread(target=connect(queue).start_worker, kwargs=options).start()


if __name__ == "__main__":
    if SCENARIO.durable == "children":
        start_threads("default", PARENT_THREADS, 1)
        start_threads("children", THREADS, BATCH)
    else:
        start_threads("default", THREADS, BATCH)
