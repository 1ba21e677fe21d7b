"""`jobqueue status`."""

import time
from contextlib import suppress

import click

from jobqueue.cli import output
from jobqueue.cli.common import connect, json_option
from jobqueue.cli.output import Column, table
from jobqueue.model.durations import format_duration
from jobqueue.model.errors import Unavailable
from jobqueue.model.overview import COUNTED_STATES, QueueStatus, Status
from jobqueue.model.text import printable
from jobqueue.model.wording import counted, describe_missing, relative

_WATCH_PERIOD = 1.0
_GUARDS_SHOWN = 20


@click.command()
@json_option
@click.option("-w", "--watch", is_flag=True, help="Refresh every second, until Ctrl-C.")
def status(as_json: bool, watch: bool) -> None:
    """Show queues, workers and guards."""
    client = connect()
    if not watch:
        _print(client.status(), as_json)
        return
    with suppress(KeyboardInterrupt):
        while True:
            try:
                reading: Status | Unavailable = client.status()
            except Unavailable as error:  # An outage is when someone most wants to keep watching.
                reading = error
            if not as_json:
                click.clear()  # It does nothing to a pipe.
            _print(reading, as_json)
            time.sleep(_WATCH_PERIOD)


def _print(reading: Status | Unavailable, as_json: bool) -> None:
    if isinstance(reading, Unavailable):
        output.warn(str(reading))
    elif as_json:
        output.show_json(reading)
    else:
        output.show_lines(_describe(reading))


def _describe(status: Status) -> list[str]:
    where = f"{status.connection} (namespace {status.namespace})"
    lines = [printable(f"{where}, {status.now.astimezone():%H:%M:%S %Z}")]
    if status.missing_partitions:
        lines.append(describe_missing(status.missing_partitions))
    for section in (
        _queues(status) if status.queues else ["No job has been dispatched here yet."],
        _workers(status) if status.workers else ["No worker is running."],
        _guards(status) if status.guards else [],
    ):
        lines += ["", *section] if section else []
    return lines


def _queues(status: Status) -> list[str]:
    unserved = status.unserved_queues()

    def note(name: str, queue: QueueStatus) -> str:
        notes = ["paused"] if queue.paused else ["no worker"] if name in unserved else []
        if queue.blocked_keys:
            notes.append(f"{counted(queue.blocked_keys, 'ordering key')} blocked")
        return ", ".join(notes)

    numbers = [Column(title.upper(), right=True) for title in (*COUNTED_STATES, "oldest")]
    return table(
        [Column("QUEUE", 10), *numbers, Column("")],
        (
            [
                name,
                *(f"{getattr(queue, state):,}" for state in COUNTED_STATES),
                "-" if queue.oldest_wait is None else format_duration(queue.oldest_wait),
                note(name, queue),
            ]
            for name, queue in status.queues.items()
        ),
    )


def _workers(status: Status) -> list[str]:
    numbers = [Column(title, right=True) for title in ("PID", "BUSY", "UP", "SEEN")]
    return table(
        [Column("WORKER", 16), *numbers, Column("QUEUES", 10), Column("")],
        (
            [
                worker.host,
                str(worker.pid),
                f"{worker.running}/{worker.processes * worker.concurrency}",
                format_duration(round((status.now - worker.started_at).total_seconds())),
                relative(min(worker.seen_at, status.now), status.now),
                ",".join(worker.queues or ["all"]),
                "stopping" if worker.stopping else "",
            ]
            for worker in status.workers
        ),
    )


def _guards(status: Status) -> list[str]:
    waiting = Column("WAITING", right=True)
    lines = table(
        [Column("GUARD", 14), Column("KIND"), Column("STATE"), waiting, Column("DETAIL", 20)],
        (
            [guard.name, guard.kind, guard.state, f"{guard.waiting:,}", guard.detail]
            for guard in status.guards[:_GUARDS_SHOWN]
        ),
    )
    if status.guards[_GUARDS_SHOWN:]:
        lines.append("… and more with fewer jobs waiting. --json lists them.")
    return lines
