"""`jobqueue work`."""

import os
import signal
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import click

from jobqueue import settings
from jobqueue.cli.common import DURATION, Parsed
from jobqueue.model.backoff import to_backoff
from jobqueue.model.durations import to_positive_seconds, unambiguous
from jobqueue.model.errors import ConfigError, JobQueueError
from jobqueue.model.names import to_queues
from jobqueue.worker.protocol.options import WorkerOptions


def _memory(text: str) -> int:
    return settings.to_bytes(f"{text}MiB" if text.strip().isdigit() else text, "the size")


def _backoff(text: str) -> str:
    to_backoff(text)
    return text


def _tries(text: str) -> int:
    if not text.strip().isdecimal() or int(text) == 0:
        raise ConfigError(
            f"{text!r} is not a number of tries. The first run counts, so use 1 for no retries. "
            "For no limit, set tries = None on the class."
        )
    return int(text)


_PERIOD = Parsed("duration", lambda text: to_positive_seconds(unambiguous(text), "it"))
_LEVELS = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
_FORMATS = click.Choice(["console", "json"], case_sensitive=False)


@click.command()
@click.argument("modules", nargs=-1)
@click.option(
    "-q",
    "--queue",
    "queues",
    type=Parsed("names", to_queues),
    multiple=True,
    help="Queues in strict order, as in high,default, or with weights, as in high=3,default=1.  "
    "[default: every queue, fairly]",
)
@click.option(
    "-p",
    "--processes",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    help="Child processes. Use one a core for CPU-bound jobs.",
)
@click.option(
    "-c",
    "--concurrency",
    type=click.IntRange(1, 10_000),
    help="Jobs that each process runs at a time.  [default: 8, or 1 if a class is not thread_safe]",
)
@click.option(
    "--grace",
    type=DURATION,
    help="When stopping, kill and put back jobs that run longer.  [default: wait]",
)
@click.option("--stop-when-empty", is_flag=True, help="Exit when no job is ready or due in 5 s.")
@click.option("--once", is_flag=True, help="Run one job, if there is one, and exit.")
@click.option("--max-jobs", type=click.IntRange(1), help="Replace a process after so many jobs.")
@click.option(
    "--memory",
    type=Parsed("size", _memory),
    help="Replace a process that has grown past this, as in 512MiB.",
)
@click.option("--max-time", type=_PERIOD, help="Stop after this long.")
@click.option("--reload", is_flag=True, help="Reload when a Python file changes. For development.")
@click.option("--tries", type=Parsed("number", _tries), help="For jobs that set no tries.")
@click.option(
    "--backoff",
    type=Parsed("ladder", _backoff),
    help='For jobs that set no backoff, as in "1s 5s 1m".',
)
@click.option("--timeout", type=_PERIOD, help="For jobs that set no timeout, as in 90s or 5m.")
@click.option(
    "--lease",
    type=_PERIOD,
    default="15s",
    show_default=True,
    help="How long this worker may be silent before others take its jobs.",
)
@click.option(
    "--log-level",
    type=_LEVELS,
    help="Wins over the app's levels. At info, each job that succeeds logs a line.  "
    "[default: the app's, else info]",
)
@click.option(
    "--log-format",
    type=_FORMATS,
    help="Readable lines or JSON, for the lines that the app's own logging does not take.  "
    "[default: console on a terminal, else json]",
)
def work(modules: tuple[str, ...], **flags: Any) -> None:
    """Run the jobs that MODULES define, until SIGTERM or Ctrl-C.

    MODULES are modules or packages, as in `jobqueue work shop.jobs`. Without any, it takes --app,
    or app under [tool.jobqueue] in pyproject.toml.

    The first signal lets running jobs finish. A second one puts them back at once.
    """
    require_posix()
    # Imported here, so that the other commands start without them.
    from jobqueue.worker.supervisor.signals import STOP_SIGNALS

    _exit_at_once_on(STOP_SIGNALS)
    from jobqueue.worker.supervisor.parent import Parent
    from jobqueue.worker.supervisor.parents_log import ParentsLog

    options = _options(**flags)
    settings.override(app=" ".join(modules))
    with ParentsLog(options.log_level, options.log_format) as parents_log:
        failure = Parent(options, parents_log).run()
    _exit_at_once_on(STOP_SIGNALS)
    if failure is None:
        return
    if failure.traceback:
        click.echo(failure.traceback, err=True, nl=False)
        sys.exit(1)
    raise (ConfigError if failure.is_misconfigured else JobQueueError)(failure.message)


def require_posix() -> None:
    if not hasattr(os, "posix_spawn"):
        raise ConfigError(
            "A worker needs a POSIX system, such as Linux or macOS. "
            "On Windows, run it under WSL or in a container."
        )


def _exit_at_once_on(signals: Iterable[int]) -> None:
    """For while no job is held, and there is nothing to wait for."""
    for number in signals:
        signal.signal(number, lambda *_: os._exit(0))


def _options(queues: tuple[dict[str, int | None], ...], **flags: Any) -> WorkerOptions:
    given = {name: weight for names in queues for name, weight in names.items()}
    has_weights = any(given.values())
    defaults = {name: flags.pop(name) for name in ("tries", "backoff", "timeout")}
    concurrency = flags.pop("concurrency")
    options = WorkerOptions(
        concurrency=concurrency or WorkerOptions.concurrency,
        is_concurrency_given=concurrency is not None,
        queues=tuple(given),
        weights={name: weight or 1 for name, weight in given.items()} if has_weights else None,
        defaults={name: value for name, value in defaults.items() if value is not None},
        **flags,
    )
    if options.once:
        return replace(options, processes=1, concurrency=1, max_jobs=1, stop_when_empty=True)
    return options
