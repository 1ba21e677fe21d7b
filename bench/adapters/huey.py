"""Huey: one thread, or one for each slot. It removes a job from Redis before running it."""

from huey import RedisHuey
from redis import ConnectionPool

from bench.probe import SCENARIO, URL, work

huey = RedisHuey(results=False, connection_pool=ConnectionPool.from_url(URL, max_connections=1000))


@huey.task()
def job(n, padding=""):
    work(n)


def worker_command():
    return ["huey_consumer", f"{__name__}.huey", "--quiet", "--workers", SCENARIO.slots or 1]


def send(payload, delay):
    if delay:
        job.schedule(kwargs=payload, delay=delay)
    else:
        job(**payload)


def unfinished():
    return huey.pending_count() + huey.scheduled_count()
