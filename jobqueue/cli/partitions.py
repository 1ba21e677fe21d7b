"""`jobqueue partitions`."""

import click

from jobqueue.cli import output
from jobqueue.cli.common import connect, json_option, location
from jobqueue.cli.output import Column, table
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
    output.say(f"{location(client)} has {counted(len(found), 'partition')}.")
    output.show_lines(["", *table(columns, rows)])
