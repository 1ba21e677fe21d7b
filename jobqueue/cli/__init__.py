"""The `jobqueue` command. Each subcommand parses, calls and prints."""

from jobqueue.cli import work
from jobqueue.cli.common import main

main.add_command(work.work)

__all__ = ["main"]
