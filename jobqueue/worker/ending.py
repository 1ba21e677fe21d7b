"""The end of a process that has imported the app."""

import atexit
import os
import sys
import threading
import traceback
from contextlib import suppress
from typing import NoReturn

TIME_TO_TIDY_UP = 30


def end_process(code: int) -> NoReturn:
    """Runs the exit handlers. A normal exit would first wait for every thread of the app's."""
    threading.Timer(TIME_TO_TIDY_UP, os._exit, [code]).start()
    try:
        atexit._run_exitfuncs()
        flush_streams()
    finally:
        os._exit(code)


def end_copy(error: BaseException | None) -> NoReturn:
    """Ends a process that a job has forked, which must never go on as a second worker.

    It exits as a script would that had returned, or raised `error`.
    """
    code = 0 if error is None else 1
    try:
        if isinstance(error, SystemExit):
            if isinstance(error.code, int | None):
                code = error.code or 0
            else:
                print(error.code, file=sys.stderr)
        elif error is not None:
            traceback.print_exception(error)
        flush_streams()
    finally:
        os._exit(code)


def flush_streams() -> None:
    """`os._exit` would drop what is still buffered."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
