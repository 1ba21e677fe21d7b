"""The tables of jobs and of causes, and what is said of a search."""

import click

from jobqueue.admin.grammar import preview
from jobqueue.admin.selection import Selection
from jobqueue.cli import output
from jobqueue.cli.common import location
from jobqueue.cli.output import Column, say
from jobqueue.client import Client
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.records import JobRecord, State
from jobqueue.model.wording import describe_missing, relative, short_name

TABLE_ROWS = 50

_JOB, _QUEUE = Column("JOB", 16), Column("QUEUE", 8)
_FAILED = (Column("FAILED", right=True), Column("ERROR", 24))
_ANY_STATE = (Column("STATE"), Column("SINCE", right=True), Column("PAYLOAD", 16))

limit_option = click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"List at most N.  [default: {TABLE_ROWS}; with --json, all]",
)


def list_jobs(client: Client, chosen: Selection, limit: int = TABLE_ROWS) -> int:
    """Returns 0 if none matches. After Ctrl-C it lists what it has found."""
    are_failed, now = chosen.filters.get("state") == [State.FAILED], client.now()

    def row(job: JobRecord) -> tuple[str, ...]:
        about = job.id, short_name(job.job), job.queue
        since = relative(job.since, now) if job.since else ""
        if are_failed:
            return *about, since, str(job.error).partition("\n")[0]
        return *about, job.state, since, job.unreadable or preview(job.payload)

    rows = []
    try:
        with output.progress("Searching", chosen.estimate()) as advance:
            for job in chosen.jobs(limit + 1, advance, detail=not are_failed):
                rows.append(row(job))
    finally:
        if rows:
            columns = [Column("ID"), _JOB, _QUEUE, *(_FAILED if are_failed else _ANY_STATE)]
            output.show_lines(output.table(columns, rows[:limit]))
    if len(rows) > limit:
        more = f"{chosen.count() - limit:,} more" if chosen.is_counted() else "more"
        say(f"… and {more}. To see them, filter or use --json.")
    return len(rows)


def list_causes(chosen: Selection, limit: int) -> int:
    with output.progress("Searching", counts=False):
        causes = chosen.causes(limit + 1)
    if shown := causes[:limit]:
        head, *rows = output.table(
            [Column("CAUSE"), Column("JOBS", right=True), _JOB, _QUEUE],
            ((c.id, f"{c.count:,}", short_name(c.job), c.queue) for c in shown),
        )
        output.show_lines([head])
        # The error is what tells causes apart, so it gets a line of its own and is never cut.
        for row, cause in zip(rows, shown, strict=True):
            error = str(ErrorInfo(cause.type, cause.message))
            output.show_lines([row, *output.fields([("", error)], indent=2)])
    if len(causes) > limit:
        say("… and rarer causes. To see them, filter or use --json.")
    return len(causes)


def sum_up(client: Client, chosen: Selection, found: int, noun: str, as_json: bool = False) -> None:
    """Says if nothing was found, and what the search could not look at."""
    if not found:
        match = "match " if chosen.filters.keys() - {"state"} else ""
        output.remark(f"No {noun}s {match}at {location(client)}.", as_json)
    for sentence in chosen.unseen():
        if sentence != describe_missing(client.store.missing):  # Every command says that.
            output.warn(f"Note: {sentence}")
