"""Threads that a worker cannot do without, and the end of a process that has others."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import structlog

TIME_TO_TIDY_UP = 30

log = structlog.get_logger()


def start_thread(target: Callable[[], object], name: str) -> threading.Thread:
    def run() -> None:
        try:
            target()
        except BaseException as error:
            die_of(error)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


def end_process(code: int) -> NoReturn:
    """Runs the exit handlers. A normal exit would first wait for every thread of the app's."""
    threading.Timer(TIME_TO_TIDY_UP, os._exit, [code]).start()
    try:
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
    finally:
        os._exit(code)


def die_of(error: BaseException) -> NoReturn:
    """A process with a part missing would hold its jobs for ever. A dead one's are recovered."""
    try:
        log.critical("the worker process has met an error of its own", exc_info=error)
    finally:
        os._exit(70)
