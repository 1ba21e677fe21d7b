"""`jobqueue signal`."""

import sys

import click

from jobqueue.cli.common import connect, connection_options
from jobqueue.cli.output import say
from jobqueue.dispatch.signalling import parse_value


@click.command(context_settings={"ignore_unknown_options": True})  # A value may be -1.
@click.argument("id")
@click.argument("name")
@click.argument("value", default="null", metavar="[JSON]")
@connection_options
def signal(id: str, name: str, value: str) -> None:
    """Send a job a signal, for its wait_for of that name.

    JSON is the value, as in true or '{"carrier": "dhl"}'. Give - to read that from standard input.
    """
    job = connect(to_change=True).job(id)
    job.signal(name, parse_value(sys.stdin.read() if value == "-" else value))
    say(f"The job {job.id} has the signal {name!r}.")
