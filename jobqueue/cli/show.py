"""`jobqueue show`."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click

from jobqueue.admin import life
from jobqueue.cli import output
from jobqueue.cli.common import connect, json_option
from jobqueue.cli.output import block, fields
from jobqueue.model.durations import format_duration
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.records import JobRecord, State, Update, WorkflowRecord
from jobqueue.model.text import printable
from jobqueue.model.wording import amount, relative


@click.command(short_help="Show a job or a workflow, and why it waits.")
@click.argument("id")
@click.option("--follow", "-f", is_flag=True, help="First print each change, until it has ended.")
@json_option
def show(id: str, follow: bool, as_json: bool) -> None:
    """Show a job and why it is not running or how it ended, or a workflow."""
    client = connect()
    if follow:
        _follow(client.job(id).watch(), as_json)
    record = client.show(id)
    if isinstance(record, WorkflowRecord):
        extra: dict[str, Any] = {"pending": record.pending}
        lines = _workflow(record, client.now())
    else:
        extra = client.details(record)
        lines = _job(record, extra | ({"lines": []} if follow else {}), client.now())
    if as_json:
        output.show_json(vars(record) | extra)
    else:
        output.show_lines(lines)


def _follow(updates: Iterator[Update], as_json: bool) -> None:
    """With --json this goes to standard error, so that standard output stays one document."""
    say, shown = output.warn if as_json else output.say, ""
    for state, progress, lines in updates:
        for line in lines:
            say(f"  {line}")
        if shown != (now := f"{state} {_progress(*progress) if progress else ''}".strip()):
            say(shown := now)
    say("")


def _progress(done: float, total: float, text: str | None) -> str:
    return f"{amount(done)} of {amount(total)}{f': {text}' if text else ''}"


def _job(job: JobRecord, details: dict[str, Any], now: datetime) -> list[str]:
    is_expiring = job.state is State.WAITING and not job.own_wait
    lines = fields(
        [
            ("Id", job.id),
            ("Job", job.job),
            ("Queue", job.queue),
            ("State", job.state),
            ("Why", details["why"]),
            ("Place", _place(job)),
            ("Priority", str(job.priority or "")),
            ("Tenant", job.tenant),
            ("Order key", job.ordering_key),
            ("Start by", _time(job.start_by, now)),
            ("Tries", f"{job.attempts} spent"),
            ("Progress", job.progress and _progress(*job.progress, job.progress_text)),
            ("Started", _time(job.since if job.state is State.RUNNING else job.started_at, now)),
            ("Worker", job.worker),
            ("Expires", _time(job.due_at if is_expiring else None, now)),
            ("Workflow", job.workflow),
            ("Parent", job.parent),
            ("Hooks of", job.notice_of),
            ("Error", str(job.error or "")),
        ]
    )
    entries = life.of(job, details["timeline"])
    payload = json.dumps(job.payload, indent=2, ensure_ascii=False)
    logged = (f"{output.clock(line.at)}  {printable(line.text)}" for line in details["lines"])
    for title, text in {
        "Timeline": "\n".join(_entry(entry, now) for entry in entries),
        "Payload": f"Not shown: {job.unreadable}." if job.unreadable else payload,
        "Checkpoint": details["checkpoint"],
        "Last traceback": job.error and job.error.traceback,
        "Log": "\n".join(logged),
        "Result": details["result"],
    }.items():
        lines += block(title, text) if text else []
    return lines


def _entry(entry: life.Entry, now: datetime) -> str:
    words = [entry.title, entry.detail and f"({entry.detail})"]
    if stage := entry.stage:
        is_timed = stage.until and stage.state == "waiting"
        until = f"until {_time(stage.until, now)}" if is_timed else ""
        words += [stage.child or "", until, stage.value or ""]
    if entry.error:
        words.append(str(ErrorInfo(entry.error.type, entry.error.message)))
    at = output.clock(entry.at) if entry.at else "…"
    return printable(f"{at}  {' '.join(filter(None, words))}")


def _place(job: JobRecord) -> str | None:
    if job.place is None:
        return None
    if job.starts_in is None:
        return f"{job.place:,} in line"
    return f"{job.place:,} in line; it should start in about {format_duration(job.starts_in)}"


def _workflow(flow: WorkflowRecord, now: datetime) -> list[str]:
    counts = (
        f"{getattr(flow, name):,} {name}"
        for name in ("succeeded", "failed", "cancelled", "pending")
    )
    return fields(
        [
            ("Id", flow.id),
            ("Workflow", flow.kind),
            ("State", flow.state),
            ("Members", f"{flow.total:,}: {', '.join(counts)}"),
            ("Created", _time(flow.created_at, now)),
            ("Part of", flow.workflow),
            *((name.capitalize(), id) for name, id in flow.callbacks.items()),
        ]
    )


def _time(moment: datetime | None, now: datetime) -> str | None:
    return f"{output.clock(moment)} ({relative(moment, now)})" if moment else None
