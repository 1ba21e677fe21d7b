"""`jobqueue dispatch` and `signal`."""

import os
import sys
from typing import Any

import click

from jobqueue.cli.common import DURATION, connect
from jobqueue.cli.output import say, warn
from jobqueue.client import Client
from jobqueue.dispatch.by_name import job_named
from jobqueue.dispatch.refs import JobRef
from jobqueue.dispatch.signalling import parse_value
from jobqueue.jobs.job import Job


@click.command()
@click.argument("name")
@click.argument("payload", default="{}", metavar="[JSON]")
@click.option("--queue", help="Instead of the class's own.")
@click.option("--delay", type=DURATION, help="Wait this long first, as in 10m.")
@click.option("--priority", type=int, help="From -100 to 100, instead of the class's own.")
@click.option("--expires", type=DURATION, help="Fail it if it has not started within this time.")
@click.option("--tries", type=int, help="Instead of the class's own. The first run counts.")
@click.option("--timeout", type=DURATION, help="For each try, instead of the class's own.")
@click.option("--idempotency-key", help="Queue it at most once under this key.")
def dispatch(name: str, payload: str, **options: Any) -> None:
    """Queue a job by its name, and print its id.

    JSON holds its fields, as in '{"order_id": 7}'. Give - to read that from standard input, which
    keeps secrets out of the shell's history.
    """
    client = connect(to_change=True)
    say_id(client.dispatch(read_job(client, name, payload), **options))


def read_job(client: Client, name: str, payload: str) -> Job:
    """From the arguments NAME and JSON, of which the second may be - for standard input."""
    fields = sys.stdin.buffer.read() if payload == "-" else os.fsencode(payload)
    return job_named(client.store, name, fields)


def say_id(ref: JobRef) -> None:
    if ref.duplicate:
        warn("Nothing was queued: this earlier job has the same unique or idempotency key.")
    say(ref.id)


@click.command(context_settings={"ignore_unknown_options": True})  # A value may be -1.
@click.argument("id")
@click.argument("name")
@click.argument("value", default="null", metavar="[JSON]")
def signal(id: str, name: str, value: str) -> None:
    """Send a job a signal, for its wait_for of that name.

    JSON is the value, as in true or '{"carrier": "dhl"}'. Give - to read that from standard input.
    """
    job = connect(to_change=True).job(id)
    job.signal(name, parse_value(sys.stdin.read() if value == "-" else value))
    say(f"The job {job.id} has the signal {name!r}.")
