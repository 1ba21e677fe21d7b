"""`jobqueue schedules` and `jobqueue schedule`."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from jobqueue.admin.grammar import preview
from jobqueue.cli import output
from jobqueue.cli.asking import confirm, should_ask, yes_option
from jobqueue.cli.common import connect, json_option, location
from jobqueue.cli.dispatch import read_job, say_id
from jobqueue.cli.output import Column, say, table, warn
from jobqueue.client import Client
from jobqueue.model.errors import NotFound
from jobqueue.model.wording import relative, short_name
from jobqueue.schedules.actions import ScheduleStatus

_ROWS_SHOWN = 200


@click.command()
@click.argument("text", default="")
@click.option(
    "--limit",
    type=click.IntRange(1),
    help=f"List at most so many.  [default: {_ROWS_SHOWN}; with --json, all]",
)
@json_option
def schedules(text: str, limit: int | None, as_json: bool) -> None:
    """List recurring jobs, the next to run first.

    With TEXT, only those whose name has it. `jobqueue schedule` changes them.
    """
    client = connect()
    limit = limit or (None if as_json else _ROWS_SHOWN)
    found, now = client.schedules(text=text, limit=limit and limit + 1), client.now()
    if not found:
        remedy = "Workers declare theirs when they start, and `jobqueue schedule set` adds others."
        remedy = f"None has {text!r} in its name." if text else remedy
        output.remark(f"No schedules at {location(client)}. {remedy}", as_json)
    elif as_json:
        output.show_json_lines(found[:limit])
    else:
        columns = [Column("NAME"), Column("JOB", 16), Column("QUEUE", 8), Column("WHEN", 24)]
        rows = (_row(client, status, now) for status in found[:limit])
        output.show_lines(
            table([*columns, Column("NEXT"), Column("LAST"), Column("PAYLOAD", 8)], rows)
        )
    if limit and len(found) > limit:
        warn(f"These are the first {limit:,}. Give part of a name, or raise --limit.")


def _row(client: Client, status: ScheduleStatus, now: datetime) -> list[str]:
    last = relative(status.last_at, now) if status.last_at else "never"
    if status.skipped_at:
        last += f"; skipped {relative(status.skipped_at, now)}"
    next_run = "paused" if status.paused else relative(status.next_at, now)
    payload, unreadable = client.schedule_payload(status.name)
    about = status.name, short_name(status.job), status.queue, status.when
    return [*about, next_run, last, unreadable or preview(payload)]


@click.group()
def schedule() -> None:
    """Set, delete, pause, resume or run a schedule."""


@schedule.command("set")
@click.argument("name")
@click.argument("job", required=False)
@click.argument("payload", required=False, metavar="[JSON]")
@click.option("--cron", help='Minute, hour, day, month and weekday, as in "30 2 * * mon-fri".')
@click.option("--tz", help="The time zone of --cron, as in Europe/Berlin. At first, UTC.")
@click.option("--every", help="An interval, as in 15m, in place of --cron.")
@click.option("--queue", help="Instead of the class's own.")
def set_(name: str, job: str | None, payload: str | None, queue: str | None, **timing: Any) -> None:
    """Store a schedule, or change the one called NAME.

    JOB and JSON are as for `jobqueue dispatch`. In a change, what is not given stays.
    """
    client, earlier = connect(to_change=True), None
    with suppress(NotFound):
        earlier = client.schedule(name)
    has_cron = timing["cron"] is not None or timing["tz"] is not None
    if (has_cron and timing["every"]) or not (earlier or timing["cron"] or timing["every"]):
        raise click.UsageError("Give either --cron, with an optional --tz, or --every.")
    if job and payload is None and earlier and _is_name_of(earlier.job, job):
        job = None  # It keeps its payload.
    given = read_job(client, job, "{}" if payload is None else payload) if job else None
    client.set_schedule(name, given, queue=queue, **timing)
    say(f"Set the schedule {name.strip()}. {_outlook(client, name)}")


def _is_name_of(job: str, typed: str) -> bool:
    """People leave out the module, and do not mind the letter case."""
    return f".{job}".lower().endswith(f".{typed.strip()}".lower())


@schedule.command()
@click.argument("name")
@yes_option
def delete(name: str, yes: bool) -> None:
    """Delete a schedule. Jobs that it has queued stay.

    On a terminal it asks first; from a script it does not.
    """
    client = connect(to_change=True)
    found = client.schedule(name)
    if should_ask(yes):
        what = f"{found.name} ({short_name(found.job)}, {found.when})"
        confirm(f"Delete the schedule {what} at {location(client)}?")
    client.delete_schedule(name)
    say(f"Deleted the schedule {found.name}.")


@schedule.command()
@click.argument("name")
def pause(name: str) -> None:
    """Let a schedule's ticks pass until it is resumed."""
    connect(to_change=True).pause_schedule(name)
    say(f"Paused the schedule {name.strip()}.")


@schedule.command()
@click.argument("name")
def resume(name: str) -> None:
    """Let a paused schedule go on from its next tick."""
    client = connect(to_change=True)
    client.resume_schedule(name)
    say(f"Resumed the schedule {name.strip()}. {_outlook(client, name)}")


@schedule.command()
@click.argument("name")
def run(name: str) -> None:
    """Queue a schedule's job now, and print its id."""
    say_id(connect(to_change=True).run_schedule(name))


def _outlook(client: Client, name: str) -> str:
    status = client.schedule(name)
    if status.paused:
        return "It is still paused."
    return f"It next runs {relative(status.next_at, client.now())}."
