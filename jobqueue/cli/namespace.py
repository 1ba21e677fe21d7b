"""`jobqueue partitions`, `keygen` and `encryption`: how a namespace stores its jobs."""

import click

from jobqueue.cli import output
from jobqueue.cli.common import connect, json_option, location
from jobqueue.cli.output import Column, say, table
from jobqueue.model.encryption import new_key
from jobqueue.model.wording import counted


@click.command(short_help="Show the partitions, or raise their number.")
@click.argument("count", metavar="[N]", type=int, required=False)
@json_option
def partitions(count: int | None, as_json: bool) -> None:
    """Show the namespace's partitions, or raise their number to N.

    Partitions spread one namespace over the nodes of a Redis Cluster. Stop the workers first.
    Jobs stay where they are, and running producers follow by themselves.
    """
    client = connect(to_change=count is not None)
    if count is not None:
        client.set_partitions(count)
    found = client.partitions()
    if as_json:
        output.show_json_lines(found)
        return
    columns = [Column("PARTITION", right=True), Column("NODE"), Column("JOBS", right=True)]
    rows = (
        [str(each.number), each.node or "missing", "-" if each.jobs is None else f"{each.jobs:,}"]
        for each in found
    )
    say(f"{location(client)} has {counted(len(found), 'partition')}.")
    output.show_lines(["", *table(columns, rows)])


@click.command()
def keygen() -> None:
    """Print a new encryption key.

    Put it in JOBQUEUE_ENCRYPTION_KEYS for every producer and worker, and keep a copy: jobs that
    were stored with it cannot be read without it.
    """
    click.echo(new_key())


@click.command(short_help="Turn encryption off.")
@click.argument("switch", type=click.Choice(["off"], case_sensitive=False), metavar="off")
def encryption(switch: str) -> None:
    """Take jobs from producers that have no key again.

    Take the keys from the producers at the same time, since the next encrypted job turns
    encryption back on. Workers need theirs until the encrypted jobs have ended.
    """
    if connect(to_change=True).turn_off_encryption():
        say("Encryption is off, until the next job from a process that has a key.")
    else:
        say("Encryption was off already.")
