"""`jobqueue limits` and `limit`."""

import click

from jobqueue.cli import output
from jobqueue.cli.common import connect, json_option
from jobqueue.cli.output import Column, say


@click.command(short_help="List the rate and concurrency limits.")
@json_option
def limits(as_json: bool) -> None:
    """List the rate limits and concurrency limits, beside their values in the code."""
    found = connect().limits()
    if as_json:
        output.show_json_lines(found)
    elif found:
        columns = [Column("NAME", 20), Column("KIND"), Column("LIMIT"), Column("IN CODE")]
        rows = [[each.name, each.kind, each.value, each.in_code or "-"] for each in found]
        output.show_lines(output.table(columns, rows))
    else:
        say("No worker has declared a rate limit or a concurrency limit.")


@click.group()
def limit() -> None:
    """Change a limit while workers run."""


@limit.command("set")
@click.argument("name")
@click.argument("value", nargs=-1, required=True)
def set_limit(name: str, value: tuple[str, ...]) -> None:
    """Replace a limit of the code, until it is reset.

    NAME is a guard's, such as llm:acme, or a template such as 'llm:{tenant}'. VALUE is a rate such
    as 200000/m, or a number of jobs at a time.
    """
    done = connect(to_change=True).set_limit(name, " ".join(value))
    in_code = f" The code says {done.in_code}." if done.in_code else ""
    say(f"The limit {done.name} is now {done.value}.{in_code}")


@limit.command("reset")
@click.argument("name")
def reset_limit(name: str) -> None:
    """Undo `limit set`."""
    was_set = connect(to_change=True).reset_limit(name)
    say(f"The limit {name.strip()} {'was reset' if was_set else 'had not been set'}.")
