"""`jobqueue work --reload`: notices edits."""

import logging
from collections.abc import Callable
from pathlib import Path

from watchfiles import PythonFilter, watch


def watch_for_edits(folder: Path, edited: Callable[[], None]) -> None:
    """Never returns."""
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    wanted = PythonFilter(extra_extensions=(".env", "pyproject.toml"))
    for _ in watch(folder, watch_filter=wanted, raise_interrupt=False):
        edited()
