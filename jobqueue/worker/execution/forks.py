"""The end of a process that a job has forked, which must never go on as a second worker."""

import os
import sys
import traceback
from typing import NoReturn

from jobqueue.worker.ending import flush_streams


def end_copy(error: BaseException | None) -> NoReturn:
    """Exits as a script would that had returned, or raised `error`."""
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
