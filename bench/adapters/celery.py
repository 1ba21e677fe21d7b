"""Celery, acknowledging after the job: the solo pool, or threads for jobs that wait."""

from celery import Celery, chain
from redis import Redis

from bench.probe import JOB_NAME, SCENARIO, URL, work

app = Celery(broker=URL, backend=URL if SCENARIO.feature == "result" else None)
app.conf.update(
    task_acks_late=SCENARIO.feature != "unrepeatable",
    task_ignore_result=SCENARIO.feature != "result",
    worker_prefetch_multiplier=100,
    worker_enable_remote_control=False,
)


@app.task(name=JOB_NAME)
def job(n, padding=""):
    work(n)
    return n


def worker_command():
    pool = ["threads", "--concurrency", SCENARIO.slots] if SCENARIO.slots else ["solo"]
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    return ["celery", "--app", __name__, "worker", "--loglevel", "warning", *alone, "--pool", *pool]


def send(payload, delay):
    job.apply_async(kwargs=payload, countdown=delay or None)


def send_many(payloads):
    with app.producer_or_acquire() as producer:
        for payload in payloads:
            job.apply_async(kwargs=payload, producer=producer)


def call(payload):
    return job.apply_async(kwargs=payload).get(timeout=30, interval=0.001)


def send_chain(payloads):
    chain(job.si(**payload) for payload in payloads).apply_async()


def unfinished():
    redis = Redis.from_url(URL)
    return redis.llen("celery") + redis.hlen("unacked")
