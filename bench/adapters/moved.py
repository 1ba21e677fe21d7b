"""The app of celery.py, moved to jobqueue.contrib.celery. It runs one task at a time."""

from bench.adapters.jobqueue import unfinished
from bench.probe import SCENARIO, URL, work
from jobqueue.contrib.celery import Celery

__all__ = ["send", "send_many", "unfinished", "worker_command"]

app = Celery(broker=URL)
app.conf.update(task_acks_late=SCENARIO.feature != "unrepeatable", task_ignore_result=True)


@app.task
def job(n, padding=""):
    work(n)
    return n


def worker_command():
    return ["jobqueue", "work", __name__, "--log-level", "warning"]


def send(payload, delay):
    job.apply_async(kwargs=payload, countdown=delay or None)


def send_many(payloads):
    for payload in payloads:
        send(payload, 0)
