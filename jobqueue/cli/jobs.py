"""`jobqueue jobs`, `stats` and `run`."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Unpack

import click

from jobqueue.admin.filters import Filters
from jobqueue.admin.selection import Selection
from jobqueue.cli import output
from jobqueue.cli.common import connect, connection_options, for_each, json_option, location
from jobqueue.cli.filters import any_given, filter_options, state_option
from jobqueue.cli.output import Column, say
from jobqueue.client import Client
from jobqueue.history.statistics import Percentiles
from jobqueue.model.durations import format_duration
from jobqueue.model.names import to_id
from jobqueue.model.records import JobRecord
from jobqueue.model.wording import relative, short_name

TABLE_ROWS = 50

_PREVIEW = 200

limit_option = click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"List at most N.  [default: {TABLE_ROWS}; with --json, all]",
)


@click.command()
@state_option
@filter_options
@limit_option
@json_option
@connection_options
def jobs(limit: int | None, as_json: bool, **filters: Unpack[Filters]) -> None:
    """Find jobs in any state, those that have ended included.

    Ctrl-C stops the search, and lists what it has found.
    """
    client = connect()
    chosen = client.select(**filters)
    if as_json:
        listed = output.show_json_lines(chosen.jobs(limit))
    else:
        listed = _list_jobs(client, chosen, limit or TABLE_ROWS)
    client.store.require_all()
    if not listed:
        match = "match " if any_given(filters) else ""
        output.remark(f"No jobs {match}at {location(client)}.", as_json)


def _list_jobs(client: Client, chosen: Selection, limit: int) -> int:
    """Returns how many it has listed."""
    found: list[JobRecord] = []
    try:
        with output.progress("Searching", chosen.estimate()) as advance:
            for job in chosen.jobs(limit + 1, advance):
                found.append(job)
    finally:
        show_jobs(found[:limit], client.now())
    if len(found) > limit:
        say("… and more. To see them, filter or use `jobs --json`.")
    return min(len(found), limit)


def show_jobs(found: Iterable[JobRecord], now: datetime) -> None:
    rows = [
        (
            job.id,
            short_name(job.job),
            job.queue,
            job.state,
            relative(job.since, now) if job.since else "",
            (job.unreadable or json.dumps(job.payload, ensure_ascii=False))[:_PREVIEW],
        )
        for job in found
    ]
    columns = [Column("ID"), Column("JOB", 16), Column("QUEUE", 8), Column("STATE")]
    columns += [Column("SINCE", right=True), Column("PAYLOAD", 16)]
    if rows:
        output.show_lines(output.table(columns, rows))


@click.command()
@json_option
@connection_options
def stats(as_json: bool) -> None:
    """Show each class's runs, waits and run times over 24 hours."""
    client = connect()
    classes = client.stats()
    if not classes:
        output.remark(f"No job has run at {location(client)} in the last 24 hours.", as_json)
    elif as_json:
        output.show_json_lines(classes)
    else:
        titles = ("RUNS", "RETRIED", "FAILED", "WAIT p50", "p95", "p99", "RUN p50", "p95", "p99")
        columns = [Column("JOB", 16), *(Column(title, right=True) for title in titles)]
        rows = (
            (
                short_name(each.job),
                *(f"{count:,}" for count in (each.runs, each.retried, each.failures)),
                *_times(each.wait),
                *_times(each.run),
            )
            for each in classes
        )
        output.show_lines(output.table(columns, rows))


def _times(times: Percentiles | None) -> list[str]:
    if times is None:
        return ["-"] * 3
    return [
        f"{seconds * 1000:.2g}ms" if seconds < 0.01 else format_duration(seconds)
        for seconds in (times.p50, times.p95, times.p99)
    ]


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@connection_options
def run(ids: tuple[str, ...]) -> None:
    """Make delayed or sleeping jobs ready now."""
    client = connect(to_change=True)

    def act(id: str) -> str:
        client.run(id)
        return f"{to_id(id)} is ready for the next free worker."

    for_each(ids, act)
