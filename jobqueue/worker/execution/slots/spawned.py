"""What a job has set going outside its own thread or task. It has not stopped until they have."""

import re
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any
from weakref import WeakSet

import psutil

from jobqueue.worker.execution.slots import interrupting, shared_pools

_SHARED_HELPER = re.compile(r"from [\w.]+\.(forkserver|resource_tracker) import main")
"""The command of a process that `multiprocessing` starts on first use, and all jobs then share."""


class Spawned:
    def __init__(self) -> None:
        self.futures: set[Future[Any]] = set()
        """Work that the job has handed to threads, or to the event loop."""
        self.threads: dict[threading.Thread, float] = {}
        """The threads that work for it, and since when."""
        self.processes: set[psutil.Process] = set()
        self.handles: WeakSet[Any] = WeakSet()
        """From `multiprocessing`. Each has a `pid` once its process has started."""

    def add_future(self, work: Future[Any]) -> None:
        self.futures.add(work)
        work.add_done_callback(self.futures.discard)

    def add_process(self, pid: int) -> None:
        # A job may start thousands, one after another.
        self.processes = set(filter(_is_alive, list(self.processes)))
        with suppress(psutil.Error):
            self.processes.add(psutil.Process(pid))

    def find_processes(self) -> None:
        """Call this before the job is interrupted: a process that ends disowns its children."""
        for thread, since in list(self.threads.items()):
            self.processes.update(processes_started_by(thread, since))
        for handle in list(self.handles):
            with suppress(AttributeError, psutil.Error):
                if handle.returncode is None:
                    self.processes.add(psutil.Process(handle.pid))
        if self.processes:
            shared = shared_pools.pids()
            self.processes = {each for each in list(self.processes) if each.pid not in shared}
        for process in list(self.processes):
            with suppress(psutil.Error):
                self.processes.update(process.children(recursive=True))

    def kill_processes(self) -> None:
        for process in list(self.processes):
            with suppress(psutil.Error):
                process.kill()

    def are_running(self) -> bool:
        return (
            bool(self.futures)
            or any(map(interrupting.position_of, list(self.threads)))
            or any(map(_is_alive, list(self.processes)))
        )


def processes_started_by(thread: threading.Thread, since: float) -> dict[psutil.Process, float]:
    """The thread's subprocesses that began after `since`, and when, on the monotonic clock.

    Only Linux knows which thread has started a process. Elsewhere this finds none.
    """
    found = {}
    with suppress(OSError):
        pids = Path(f"/proc/self/task/{thread.native_id}/children").read_text().split()
        uptime = float(Path("/proc/uptime").read_text().split()[0])
        # Both figures are rounded down to hundredths of a second.
        booted_at = monotonic() - uptime + 0.01
        for pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(int(pid))
                if not _SHARED_HELPER.search(" ".join(process.cmdline())):
                    found[process] = booted_at + process.create_time() - psutil.boot_time()
    return {process: start for process, start in found.items() if start >= since}


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
