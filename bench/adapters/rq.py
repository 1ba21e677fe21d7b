"""RQ, with the worker that does not fork for each job."""

from datetime import timedelta
from itertools import islice

from redis import Redis
from rq import Queue

from bench.probe import SCENARIO, URL, work

queue = Queue(connection=Redis.from_url(URL))


def job(n, padding=""):
    work(n)


def worker_command():
    scheduler = ["--with-scheduler"] if SCENARIO.delay else []
    return ["rq", "worker", "--url", URL, "--worker-class", "rq.SimpleWorker", "-q", *scheduler]


def send(payload, delay):
    if delay:
        queue.enqueue_in(timedelta(seconds=delay), job, kwargs=payload, result_ttl=0)
    else:
        queue.enqueue(job, kwargs=payload, result_ttl=0)


def send_many(payloads):
    while chunk := list(islice(payloads, 500)):
        queue.enqueue_many([Queue.prepare_data(job, kwargs=one, result_ttl=0) for one in chunk])


def unfinished():
    return sum(1 for _ in queue.connection.scan_iter("rq:job:*", count=1000))
