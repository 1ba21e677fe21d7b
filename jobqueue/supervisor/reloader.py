"""`jobqueue work --reload`: runs the worker as a subprocess, and restarts it when code changes."""

import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from watchfiles import PythonFilter, watch

from jobqueue.supervisor.signals import STOP_SIGNALS


def run_reloading(command: Sequence[str]) -> int:
    """A worker that fails to import waits here for the next edit."""
    stopped = threading.Event()

    def start() -> subprocess.Popen[bytes]:
        # In its own session it gets Ctrl-C once, from here, and not from the terminal too.
        return subprocess.Popen([sys.executable, *command[1:]], start_new_session=True)

    def pass_on(number: int, _: object) -> None:
        stopped.set()
        worker.send_signal(number)

    worker = start()
    for number in STOP_SIGNALS:
        signal.signal(number, pass_on)
    for _ in watch(Path.cwd(), watch_filter=PythonFilter(), stop_event=stopped):
        worker.terminate()
        worker.wait()
        if not stopped.is_set():
            worker = start()
    return worker.wait()
