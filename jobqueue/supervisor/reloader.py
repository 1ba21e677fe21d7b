"""`jobqueue work --reload`: runs the worker as a subprocess, and restarts it when code changes."""

import ctypes
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from watchfiles import PythonFilter, watch

from jobqueue.supervisor.signals import STOP_SIGNALS

_PR_SET_PDEATHSIG = 1


def run_reloading(command: Sequence[str]) -> int:
    """Ends when the worker ends well. One that fails to import waits here for the next edit."""
    stopped, libc = threading.Event(), ctypes.CDLL(None)

    def stop_when_orphaned() -> None:
        if sys.platform == "linux":
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)

    def start() -> subprocess.Popen[bytes]:
        # In its own session it gets Ctrl-C once, from here, and not from the terminal too.
        return subprocess.Popen(
            [sys.executable, *command[1:]], start_new_session=True, preexec_fn=stop_when_orphaned
        )

    def pass_on(number: int, _: object) -> None:
        stopped.set()
        worker.send_signal(number)

    worker = start()
    for number in STOP_SIGNALS:
        signal.signal(number, pass_on)
    for edits in watch(
        Path.cwd(),
        watch_filter=PythonFilter(),
        stop_event=stopped,
        rust_timeout=200,
        yield_on_timeout=True,
    ):
        if worker.poll() == 0:
            break
        if edits:
            worker.terminate()
            worker.wait()
            if not stopped.is_set():
                worker = start()
    return worker.wait()
