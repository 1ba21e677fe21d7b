"""The `jobqueue` command. Each subcommand parses, calls and prints."""

from jobqueue.cli.common import main

__all__ = ["main"]
