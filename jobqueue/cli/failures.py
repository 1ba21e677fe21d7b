"""`jobqueue failed`, `retry`, `forget` and `flush`."""

import sys
from dataclasses import replace
from typing import Unpack

import click

from jobqueue.admin.filters import Filters
from jobqueue.admin.selection import WHY_NOT_RETRIED, Retried, Selection
from jobqueue.cli import output
from jobqueue.cli.asking import (
    ask_about_many,
    ask_about_others,
    should_ask,
    yes_option,
)
from jobqueue.cli.common import (
    Parsed,
    connect,
    connection_options,
    for_each,
    json_option,
    location,
    split_targets,
)
from jobqueue.cli.filters import any_given, fields_option, filter_options
from jobqueue.cli.jobs import TABLE_ROWS, limit_option
from jobqueue.cli.output import Column, say, warn
from jobqueue.client import Client
from jobqueue.model.durations import Rate, format_duration, to_rate, to_seconds
from jobqueue.model.errors import ConfigError, WrongState
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.names import to_id
from jobqueue.model.records import JobRecord, State
from jobqueue.model.wording import counted, relative, short_name

_DEFAULT_RATE = Rate(100, 1)
_SLOWEST_RATE = Rate(1, 86400)
_BLOCKED_SHOWN = 5
_CAUSES_ASKED_ABOUT = 5
_AFTER_JOBS = "`show ID` has the whole error, and `failed --by-cause` groups alike ones."
_AFTER_CAUSES = "`failed`, `retry all` and `flush` take --cause CAUSE."
_HOURS = Parsed("number", lambda text: to_seconds(f"{text.strip().lower().removesuffix('h')}h"))

_JOB, _QUEUE = Column("JOB", 16), Column("QUEUE", 8)


@click.command()
@filter_options
@click.option("--by-cause", is_flag=True, help="Group alike failures, the most common first.")
@limit_option
@json_option
@connection_options
def failed(by_cause: bool, limit: int | None, as_json: bool, **filters: Unpack[Filters]) -> None:
    """List failed jobs, newest first."""
    client = connect()
    chosen = client.select(**filters).failed()
    if as_json:
        listed = output.show_json_lines(chosen.causes(limit) if by_cause else chosen.jobs(limit))
    elif by_cause:
        listed = _list_causes(chosen, limit or TABLE_ROWS)
    else:
        listed = _list_jobs(client, chosen, limit or TABLE_ROWS)
    if not listed:
        output.remark(_nothing(client, filters), as_json)
    elif sys.stdout.isatty() and not as_json:
        say()
        say(_AFTER_CAUSES if by_cause else _AFTER_JOBS)


def _list_jobs(client: Client, chosen: Selection, limit: int) -> int:
    """Returns how many match, listed or not."""
    with output.progress("Searching", counts=False):
        jobs = list(chosen.jobs(limit, detail=False))
        total = max(limit, chosen.count()) if len(jobs) == limit else len(jobs)
    now = client.now()
    rows = [
        (
            job.id,
            short_name(job.job),
            job.queue,
            relative(job.failed_at or now, now),
            str(job.error).partition("\n")[0],
        )
        for job in jobs
    ]
    if rows:
        columns = [Column("ID"), _JOB, _QUEUE, Column("FAILED", right=True), Column("ERROR", 24)]
        output.show_lines(output.table(columns, rows))
    if total > len(jobs):
        say(f"… and {total - len(jobs):,} more. To see them, filter or use `failed --json`.")
    return total


def _list_causes(chosen: Selection, limit: int) -> int:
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


def _nothing(client: Client, filters: Filters) -> str:
    return f"No failed jobs {'match ' if any_given(filters) else ''}at {location(client)}."


def _rate(text: str) -> Rate:
    rate = to_rate(f"{text}/s" if text.strip().isdigit() else text)
    if rate.per_second < _SLOWEST_RATE.per_second:
        raise ConfigError(f"{text!r:.80} is too slow to ever finish. Use {_SLOWEST_RATE} or more.")
    return rate


@click.command()
@click.argument("targets", nargs=-1, metavar="ID... | all")
@filter_options
@click.option(
    "--rate", type=Parsed("rate", _rate), help=f"The pace for `all`.  [default: {_DEFAULT_RATE}]"
)
@fields_option("--set", "Give a payload field a new value first. It takes ids, not `all`.")
@click.option("--now", is_flag=True, help="Queue them all at once.")
@click.option("--dry-run", is_flag=True, help="Say what would be retried, and change nothing.")
@connection_options
def retry(
    targets: tuple[str, ...],
    rate: Rate | None,
    set: dict[str, str] | None,
    now: bool,
    dry_run: bool,
    **filters: Unpack[Filters],
) -> None:
    """Give failed jobs a new round of tries.

    `retry all` takes every job that the filters match. It returns at once, and the jobs fall due
    one after another at --rate. It leaves jobs of unknown outcome, unless --reason names them.
    """
    everything = split_targets(targets) == ["all"]
    if not targets or ("all" in split_targets(targets) and not everything):
        raise click.UsageError("Give either the ids of failed jobs, or the word `all`.")
    if not everything and (rate or any_given(filters)):
        raise click.UsageError("Filters and --rate go with `retry all`, not with ids.")
    if set and (everything or dry_run):
        raise click.UsageError("--set goes with ids, and without --dry-run.")
    if rate and now:
        raise click.UsageError("Give either --rate or --now.")
    client = connect(to_change=not dry_run)
    pace = None if now else rate or _DEFAULT_RATE
    if not everything:
        for_each(
            targets,
            lambda id: _rehearse_one(client, id) if dry_run else _retry_one(client, id, set),
        )
    elif not dry_run:
        with output.progress("Retrying") as advance:
            retried = client.retry_all(rate=pace, progress=advance, **filters)
        _report(retried, pace, _nothing(client, filters))
    else:
        _rehearse_all(client, filters, pace)


def _rehearse_all(client: Client, filters: Filters, pace: Rate | None) -> None:
    chosen = client.select(**filters).failed().pinned()
    if not (total := _list_jobs(client, chosen, TABLE_ROWS)):
        say(_nothing(client, filters))
        return
    unknown = replace(chosen, filters={**chosen.filters, "reason": Reason.OUTCOME_UNKNOWN})
    left = 0 if filters["reason"] else unknown.count()
    say(f"Would retry {counted(total - left, 'job')}{_spread(total - left, pace)}.")
    if left:
        say(f"{counted(left, 'job')} would stay failed: {WHY_NOT_RETRIED['outcome_unknown']}.")


def _retry_one(client: Client, id: str, changes: dict[str, str] | None) -> str:
    client.retry(id, set=changes)
    return f"Retried {to_id(id)}."


def _rehearse_one(client: Client, id: str) -> str:
    job = client.show(id)
    if not isinstance(job, JobRecord) or job.state is not State.FAILED:
        raise WrongState(f"{job.id} is not a failed job, so it would not be retried.")
    return f"Would retry {job.id} ({short_name(job.job)})."


def _spread(jobs: int, pace: Rate | None) -> str:
    if pace is None or jobs < 2:
        return ""
    return f", spread over {format_duration((jobs - 1) / pace.per_second)} at {pace}"


def _report(retried: Retried, pace: Rate | None, nothing: str) -> None:
    if retried.count:
        say(f"Retried {counted(retried.count, 'job')}{_spread(retried.count, pace)}.")
    for reason in dict.fromkeys(retried.blocked.values()):
        blocked = [id for id, why in retried.blocked.items() if why == reason]
        ids = ", ".join(blocked[:_BLOCKED_SHOWN]) + (", …" if blocked[_BLOCKED_SHOWN:] else "")
        warn(f"Error: {counted(len(blocked), 'job')} stayed failed ({ids}): {reason}.")
    if retried.blocked:
        sys.exit(1)
    if not retried.count:
        say(nothing)


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@yes_option
@connection_options
def forget(ids: tuple[str, ...], yes: bool) -> None:
    """Delete failed jobs by id.

    On a terminal it asks first if other jobs of a workflow go with one.
    """
    if "all" in split_targets(ids):
        raise click.UsageError("forget takes ids. `jobqueue flush` deletes all failed jobs.")
    client = connect(to_change=True)

    def delete(id: str) -> str:
        others = ask_about_others(client, "Delete", id, {State.FAILED}, yes)
        client.forget(id)
        return " ".join([f"Deleted {to_id(id)}.", *others])

    for_each(ids, delete)


@click.command()
@filter_options
@click.option("--hours", type=_HOURS, help="Failed at least so many hours ago.")
@click.option("--dry-run", is_flag=True, help="Count what would be deleted, and change nothing.")
@yes_option
@connection_options
def flush(hours: float | None, dry_run: bool, yes: bool, **filters: Unpack[Filters]) -> None:
    """Delete all failed jobs, or those that match.

    On a terminal it asks first; from a script it does not. Jobs that fail while it waits for the
    answer are kept.
    """
    if hours is not None:
        if filters["older_than"] is not None:
            raise click.UsageError("Give either --hours or --older-than.")
        filters["older_than"] = hours
    client = connect(to_change=not dry_run)
    chosen, total = client.select(**filters).failed().pinned(), None
    if dry_run or should_ask(yes):
        if not (total := chosen.count()):
            say(_nothing(client, filters))
            return
        _list_causes(chosen, _CAUSES_ASKED_ABOUT)
        ask_about_many(client, chosen, "Delete", counted(total, "failed job"), dry_run)
    if dry_run:
        return
    with output.progress("Deleting", total) as advance:
        deleted = chosen.delete(advance)
    say(f"Deleted {counted(deleted, 'failed job')}." if deleted else _nothing(client, filters))
