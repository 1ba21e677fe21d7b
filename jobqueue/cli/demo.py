"""`jobqueue demo`."""

import signal
import sys

import click

from jobqueue.cli.dashboard import needing_extra
from jobqueue.cli.work import require_posix


@click.command(short_help="Try it out, with a private Redis and sample jobs.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8765,
    show_default=True,
    help="For the dashboard. If it is taken, a free one is used.",
)
def demo(port: int) -> None:
    """Try it out: a private Redis, workers, sample jobs and the dashboard.

    On a terminal it runs until Ctrl-C. Otherwise it ends after a short tour.
    """
    require_posix()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))
    with needing_extra("demo"):
        from jobqueue.demo.show import run

        run(port, click.echo, stays=sys.stdout.isatty())
