"""`jobqueue dashboard` and `demo`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from jobqueue.cli.common import connect, location
from jobqueue.cli.work import require_posix


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"This command needs {error.name}, which is not installed. "
            f"Install jobqueue with its {extra} extra: jobqueue[{extra}]."
        ) from None


@click.command(short_help="Serve the web dashboard and Prometheus metrics.")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Any address but loopback needs JOBQUEUE_DASHBOARD_PASSWORD.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8765,
    show_default=True,
    help="0 for any free one.",
)
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@click.option(
    "--allow-host",
    "names",
    metavar="NAME",
    multiple=True,
    help="A name to answer to, besides localhost and IP addresses. Needs a password.",
)
def dashboard(host: str, port: int, read_only: bool, names: tuple[str, ...]) -> None:
    """Serve the web dashboard, and Prometheus metrics at /metrics."""
    with needing_extra("dashboard"):
        from jobqueue.dashboard import server
        from jobqueue.dashboard.visit import Console

    rules = server.rules_for(host, read_only, names)
    client, listener = connect(to_change=not read_only), server.listen(host, port)
    for number in (signal.SIGINT, signal.SIGTERM):
        # Uvicorn raises the signal again once it has shut down.
        signal.signal(number, lambda *_: sys.exit(0))
    click.echo(f"The dashboard of {location(client)} is at {server.address_of(listener)}")
    server.server_for(Console(client, rules)).run([listener])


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
