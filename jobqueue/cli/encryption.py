"""`jobqueue keygen` and `jobqueue encryption`."""

import click

from jobqueue.cli.common import connect
from jobqueue.cli.output import say
from jobqueue.model.encryption import new_key


@click.command()
def keygen() -> None:
    """Print a new encryption key.

    Put it in JOBQUEUE_ENCRYPTION_KEYS for every producer and worker, and keep a copy: jobs that
    were stored with it cannot be read without it.
    """
    click.echo(new_key())


@click.command(short_help="Turn encryption off.")
@click.argument("switch", type=click.Choice(["off"], case_sensitive=False), metavar="off")
def encryption(switch: str) -> None:
    """Take jobs from producers that have no key again.

    Take the keys from the producers at the same time, since the next encrypted job turns
    encryption back on. Workers need theirs until the encrypted jobs have ended.
    """
    if connect(to_change=True).turn_off_encryption():
        say("Encryption is off, until the next job from a process that has a key.")
    else:
        say("Encryption was off already.")
