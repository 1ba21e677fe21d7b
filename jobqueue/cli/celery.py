"""`jobqueue import-celery`."""

import sys

import click

from jobqueue.cli.common import connect
from jobqueue.cli.output import say, warn
from jobqueue.model import clock
from jobqueue.model.text import printable
from jobqueue.model.wording import counted

_FOLLOW_EVERY = 0.5


@click.command("import-celery")
@click.argument("broker_url")
@click.option(
    "-q",
    "--queue",
    "queues",
    multiple=True,
    default=["celery"],
    show_default=True,
    help="Celery's queues, separated by commas.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would move.")
@click.option("--follow", is_flag=True, help="Go on moving what arrives, until it is stopped.")
@click.option(
    "--unacked", is_flag=True, help="Also take what killed workers held. None may be running."
)
@click.option("--prefix", default="", help="Celery's transport option global_keyprefix.")
@click.option("--separator", help="Celery's transport option sep.")
def import_celery(
    broker_url: str,
    queues: tuple[str, ...],
    dry_run: bool,
    follow: bool,
    unacked: bool,
    prefix: str,
    separator: str | None,
) -> None:
    """Move the messages that wait in Celery's Redis broker.

    It may be killed and run again. What it cannot move stays in the broker and is named, and
    the exit status is then 1.
    """
    if follow and (dry_run or unacked):
        raise click.UsageError("--follow goes with neither --dry-run nor --unacked.")
    from jobqueue.contrib.celery.importing import Importer

    connect(to_change=not dry_run).ping()
    importer = Importer(broker_url.strip(), prefix, separator)
    names, left = " ".join(queues).replace(",", " ").split(), set[str]()
    while True:
        moved, named, left = 0, left, set()
        for name in names:
            for message, why_left in importer.move(name, dry_run, unacked):
                if why_left is None:
                    moved += 1
                    continue
                left.add(message)
                if message not in named:
                    warn(printable(f"Left in {name}: {message}. {why_left}"))
        if moved or not follow:
            verb = "Would move" if dry_run else "Moved"
            say(f"{verb} {counted(moved, 'message')}; {len(left):,} left in the broker.")
        if not follow:
            sys.exit(1 if left else 0)
        clock.sleep(0 if moved else _FOLLOW_EVERY)
