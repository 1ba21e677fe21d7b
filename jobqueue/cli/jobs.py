"""`jobqueue jobs`, `stats` and `run`."""

from typing import Unpack

import click

from jobqueue.admin.filters import Filters
from jobqueue.cli import output
from jobqueue.cli.common import connect, for_each, json_option, location
from jobqueue.cli.filters import filter_options, state_option, with_terms
from jobqueue.cli.listings import TABLE_ROWS, limit_option, list_jobs, sum_up
from jobqueue.cli.output import Column
from jobqueue.history.statistics import Percentiles
from jobqueue.model.names import to_id
from jobqueue.model.wording import format_time, short_name


@click.command()
@click.argument("terms", nargs=-1)
@state_option
@filter_options
@limit_option
@json_option
def jobs(
    terms: tuple[str, ...], limit: int | None, as_json: bool, **filters: Unpack[Filters]
) -> None:
    """Find jobs in any state, those that have ended included.

    TERMS are as in the dashboard, such as order_id=7 queue:mail refused. Ctrl-C stops the search,
    and lists what it has found.
    """
    client = connect()
    chosen = client.select(**with_terms(filters, terms))
    if as_json:
        listed = output.show_json_lines(chosen.jobs(limit))
    else:
        listed = list_jobs(client, chosen, limit or TABLE_ROWS)
    client.store.require_all()
    sum_up(client, chosen, listed, "job", as_json)


@click.command()
@json_option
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
    return [format_time(each) for each in (times.p50, times.p95, times.p99)] if times else ["-"] * 3


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
def run(ids: tuple[str, ...]) -> None:
    """Make delayed or sleeping jobs ready now."""
    client = connect(to_change=True)

    def act(id: str) -> str:
        client.run(id)
        return f"{to_id(id)} is ready for the next free worker."

    for_each(ids, act)
