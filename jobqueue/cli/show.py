"""`jobqueue show`."""

import json
from collections.abc import Iterator
from datetime import datetime

import click

from jobqueue.cli import output
from jobqueue.cli.common import connect, json_option
from jobqueue.cli.output import block, fields
from jobqueue.model.durations import format_duration
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.records import (
    STAGES_SHOWN,
    JobRecord,
    Pause,
    Stage,
    State,
    Update,
    WorkflowRecord,
)
from jobqueue.model.text import printable
from jobqueue.model.wording import amount, relative

_DUE_LABELS = {State.FAILED: "Redrive", State.WAITING: "Expires"}


@click.command()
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
        extra: dict[str, object] = {"pending": record.pending}
        lines = _workflow(record, client.now())
    else:
        why, checkpoint = client.explain(record), client.checkpoint(record.id)
        stages = client.timeline(record.id)
        result, logged = client.shown_result(record.id), client.lines(record.id)
        extra = {"why": why, "checkpoint": checkpoint, "timeline": stages}
        extra |= {"result": result, "lines": logged}
        lines = _job(record, why, checkpoint, stages, client.now())
        if logged and not follow:
            stamped = (f"{output.clock(line.at)}  {printable(line.text)}" for line in logged)
            lines += block("Log", "\n".join(stamped))
        if result is not None:
            lines += block("Result", result)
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


def _job(
    job: JobRecord, why: str, checkpoint: str | None, stages: list[Stage], now: datetime
) -> list[str]:
    lines = fields(
        [
            ("Id", job.id),
            ("Job", job.job),
            ("Queue", job.queue),
            ("State", job.state),
            ("Why", why),
            ("Place", _place(job)),
            ("Priority", str(job.priority or "")),
            ("Tenant", job.tenant),
            ("Order key", job.ordering_key),
            ("Start by", _time(job.start_by, now)),
            ("Tries", f"{job.attempts} spent"),
            ("Progress", job.progress and _progress(*job.progress, job.progress_text)),
            ("Sent", _time(job.dispatched_at, now)),
            ("Started", _time(job.since if job.state is State.RUNNING else job.started_at, now)),
            ("Ended", _time(job.ended_at, now)),
            ("Took", _took(job)),
            ("Worker", job.worker),
            *(
                (_event_label(event.kind), f"{_time(event.at, now)} {', '.join(event.fields)}")
                for event in job.events
            ),
            ("Failed", _time(job.failed_at, now)),
            (
                "Until" if job.own_wait else _DUE_LABELS.get(job.state, "Due"),
                _time(job.due_at, now),
            ),
            ("Workflow", job.workflow),
            ("Parent", job.parent),
            ("Hooks of", job.notice_of),
            ("Error", str(job.error or "")),
        ]
    )
    if job.pauses:
        lines += block("Earlier runs", "\n".join(map(_pause, job.pauses)))
    if stages:
        lines += block("Timeline", "\n".join(_timeline(stages, now)))
    if job.unreadable:
        lines += block("Payload", f"Not shown: {job.unreadable}.")
    else:
        lines += block("Payload", json.dumps(job.payload, indent=2, ensure_ascii=False))
    if checkpoint:
        lines += block("Checkpoint", checkpoint)
    if job.errors:
        lines += ["", click.style("Failed tries", bold=True)]
        if job.errors_dropped:
            lines.append(f"  ({job.errors_dropped:,} earlier ones are not kept)")
        for past in job.errors:
            error = str(ErrorInfo(past.type, past.message))
            lines += fields([(f"  Try {past.attempt} ", _time(past.at, now)), ("", error)])
    if job.error and job.error.traceback:
        lines += block("Last traceback", job.error.traceback)
    return lines


def _timeline(stages: list[Stage], now: datetime) -> Iterator[str]:
    if (more := len(stages) - STAGES_SHOWN) > 0:
        yield f"({more:,} earlier ones; --json has all)"
    for stage in stages[-STAGES_SHOWN:]:
        is_timed = stage.until and stage.state == "waiting"
        until = f"until {_time(stage.until, now)}" if is_timed else None
        details = " ".join(filter(None, (stage.child, f"({stage.state})", until, stage.value)))
        yield f"{output.clock(stage.at)}  {printable(stage.title)} {details}"


def _pause(pause: Pause) -> str:
    length = format_duration((pause.at - (pause.started_at or pause.at)).total_seconds())
    return f"{output.clock(pause.at)}  {printable(pause.title)}, after {length} on {pause.worker}"


def _event_label(kind: str) -> str:
    return "Run early" if kind == "hurried" else kind.capitalize()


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


def _took(job: JobRecord) -> str | None:
    if not (job.started_at and job.ended_at):
        return None
    return format_duration((job.ended_at - job.started_at).total_seconds())


def _time(moment: datetime | None, now: datetime) -> str | None:
    return f"{output.clock(moment)} ({relative(moment, now)})" if moment else None
