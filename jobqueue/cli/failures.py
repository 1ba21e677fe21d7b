"""`jobqueue failed`, `retry`, `forget` and `flush`."""

import sys
from dataclasses import replace
from typing import Unpack

import click

from jobqueue.admin.filters import Filters
from jobqueue.admin.selection import WHY_NOT_RETRIED, Selection
from jobqueue.cli import output
from jobqueue.cli.asking import ask_about_many, ask_about_others, yes_option
from jobqueue.cli.common import Parsed, connect, for_each, json_option, split_targets
from jobqueue.cli.filters import any_given, fields_option, filter_options, with_terms
from jobqueue.cli.listings import TABLE_ROWS, limit_option, list_causes, list_jobs, sum_up
from jobqueue.cli.output import say, warn
from jobqueue.client import Client
from jobqueue.model.durations import Rate, format_duration, to_rate, to_seconds
from jobqueue.model.errors import ConfigError, WrongState
from jobqueue.model.failure import Reason
from jobqueue.model.names import to_id
from jobqueue.model.records import JobRecord, State
from jobqueue.model.wording import counted, short_name

_DEFAULT_RATE = Rate(100, 1)
_SLOWEST_RATE = Rate(1, 86400)
_AFTER_JOBS = "`show ID` has the whole error, and `failed --by-cause` groups alike ones."
_AFTER_CAUSES = "`failed`, `retry all` and `flush` take --cause CAUSE."
_HOURS = Parsed("number", lambda text: to_seconds(f"{text.strip().lower().removesuffix('h')}h"))


@click.command()
@click.argument("terms", nargs=-1)
@filter_options
@click.option("--by-cause", is_flag=True, help="Group alike failures, the most common first.")
@limit_option
@json_option
def failed(
    terms: tuple[str, ...],
    by_cause: bool,
    limit: int | None,
    as_json: bool,
    **filters: Unpack[Filters],
) -> None:
    """List failed jobs, newest first. TERMS are as for `jobs`."""
    client = connect()
    chosen = client.select(**with_terms(filters, terms)).failed()
    if as_json:
        listed = output.show_json_lines(chosen.causes(limit) if by_cause else chosen.jobs(limit))
    elif by_cause:
        listed = list_causes(chosen, limit or TABLE_ROWS)
    else:
        listed = list_jobs(client, chosen, limit or TABLE_ROWS)
    sum_up(client, chosen, listed, "failed job", as_json)
    if listed and sys.stdout.isatty() and not as_json:
        say()
        say(_AFTER_CAUSES if by_cause else _AFTER_JOBS)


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
    if everything:
        chosen = client.select(**filters).failed().pinned()
        act = _rehearse_all if dry_run else _retry_all
        act(client, chosen, None if now else rate or _DEFAULT_RATE)
    elif dry_run:
        for_each(targets, lambda id: _rehearse_one(client, id))
    else:
        for_each(targets, lambda id: _retry_one(client, id, set))


def _retry_all(client: Client, chosen: Selection, pace: Rate | None) -> None:
    with output.progress("Retrying") as advance:
        retried = chosen.retry(pace, advance)
    if retried.count:
        say(str(retried))
    sum_up(client, chosen, retried.count + len(retried.blocked), "failed job")
    for sentence in retried.refusals():
        warn(f"Error: {sentence}")
    if retried.blocked:
        sys.exit(1)


def _rehearse_all(client: Client, chosen: Selection, pace: Rate | None) -> None:
    if listed := list_jobs(client, chosen):
        unknown = replace(chosen, filters={**chosen.filters, "reason": Reason.OUTCOME_UNKNOWN})
        left = 0 if "reason" in chosen.filters else unknown.count()
        jobs, spread = chosen.count() - left, ""
        if pace and jobs > 1:
            spread = f", spread over {format_duration((jobs - 1) / pace.per_second)} at {pace}"
        say(f"Would retry {counted(jobs, 'job')}{spread}.")
        if left:
            say(f"{counted(left, 'job')} would stay failed: {WHY_NOT_RETRIED['outcome_unknown']}.")
    sum_up(client, chosen, listed, "failed job")


def _retry_one(client: Client, id: str, changes: dict[str, str] | None) -> str:
    client.retry(id, set=changes)
    return f"Retried {to_id(id)}."


def _rehearse_one(client: Client, id: str) -> str:
    job = client.show(id)
    if not isinstance(job, JobRecord) or job.state is not State.FAILED:
        raise WrongState(f"{job.id} is not a failed job, so it would not be retried.")
    return f"Would retry {job.id} ({short_name(job.job)})."


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@yes_option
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
    chosen = client.select(**filters).failed().pinned()
    if ask_about_many(client, chosen, "Delete", "failed job", dry_run=dry_run, yes=yes):
        with output.progress("Deleting") as advance:
            deleted = chosen.delete(advance)
        if deleted:
            say(f"Deleted {counted(deleted, 'failed job')}.")
        sum_up(client, chosen, deleted, "failed job")
