"""Notes which job starts each subprocess, and sends each call to a thread."""

import copyreg
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from multiprocessing.context import get_spawning_popen
from multiprocessing.process import AuthenticationString  # type: ignore[attr-defined]
from time import monotonic
from typing import Any

from jobqueue.jobs.attempt import current_attempt
from jobqueue.worker.execution.run import Run
from jobqueue.worker.execution.slots.spawned import Spawned

waiting_run: ContextVar[Run | None] = ContextVar("jobqueue_waiting_run", default=None)
"""The run on whose behalf a task is on the event loop, while that run waits on its own thread."""


def of_current_job() -> Spawned | None:
    # A failure hook's attempt is that of the failed job, and not its own run.
    run = waiting_run.get() or current_attempt.get()
    return run.track_spawned() if isinstance(run, Run) else None


class TrackingExecutor(ThreadPoolExecutor):
    """The event loop's default executor, which notes what each job sends to a thread."""

    is_used = False

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        self.is_used = True
        if (spawned := of_current_job()) is None:
            return super().submit(function, *args, **kwargs)

        def call() -> Any:
            spawned.threads[threading.current_thread()] = monotonic()
            try:
                return function(*args, **kwargs)
            finally:
                del spawned.threads[threading.current_thread()]

        work = super().submit(call)
        spawned.add_future(work)
        return work


def track_multiprocessing() -> None:
    """A fork server's processes are its children, so the system cannot say which job has asked.

    But whoever starts one pickles the authentication key for it, and pickling can be observed.
    """

    def pickle_key(key: Any) -> Any:
        if (handle := get_spawning_popen()) and (spawned := of_current_job()):
            spawned.handles.add(handle)
        return key.__reduce__()

    copyreg.pickle(AuthenticationString, pickle_key)
