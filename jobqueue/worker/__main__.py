"""The start and end of a child process. `jobqueue work` runs this module."""

import atexit
import fcntl
import gc
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from jobqueue import settings
from jobqueue.engine.store import Store
from jobqueue.engine.transitions.holder import LeaseLost
from jobqueue.model.log import log
from jobqueue.schedules.declaring import declarations
from jobqueue.schedules.scheduler import Scheduler
from jobqueue.worker import logs
from jobqueue.worker.ending import TIME_TO_TIDY_UP
from jobqueue.worker.loop.child import Child
from jobqueue.worker.loop.partitions import PartitionedHolder
from jobqueue.worker.protocol.launch import (
    LIFELINE_DESCRIPTOR,
    PARENTS_SIGNALS,
    STATUS_DESCRIPTOR,
)
from jobqueue.worker.protocol.shared_status import Phase, SharedStatus
from jobqueue.worker.publisher import keep_classes_published
from jobqueue.worker.startup import Startup, is_thread_safe
from jobqueue.worker.threads import Chore, die_of, start_thread

_SCHEDULER_STANDS_BY = 0.25
_WAIT_FOR_SCHEDULER = 5.0
_COLLECTOR_THRESHOLDS = (5000, 2, 5)
"""With Python's own, each batch of claimed jobs sets off collections that find nothing. These look
at new objects less often, and at old ones about as often. The app is loaded later, so its own hold.
"""


def main() -> NoReturn:
    # Not left to `posix_spawn`, which cannot do it in some builds of Python, such as conda's.
    os.setsid()
    _leave_stop_signals_to_the_parent()
    _die_with_the_parent()
    startup = Startup()
    options = startup.launch.options
    status = SharedStatus(STATUS_DESCRIPTOR, options.concurrency)
    os.close(STATUS_DESCRIPTOR)
    logs.configure(options.log_level, options.log_format)
    gc.set_threshold(*_COLLECTOR_THRESHOLDS)
    store, key_check, go = startup.load(status)
    options = replace(options, concurrency=options.concurrency_for(is_thread_safe()))
    # The app's modules live as long as the process, so the collector need not look at them again.
    gc.freeze()

    holder = PartitionedHolder(
        store, go.holder, options.lease, options.queues, go.alone, options.weights
    )
    child = Child(holder, options, status, go.alone)
    scheduler = _scheduler(store, go.holder, status)
    try:
        keep_classes_published(store, key_check)
        logs.follow_the_app()
        child.start()
        logs.app_is_ready()
        # The app, or a library that it uses, may have set handlers that would end running jobs.
        _set_stop_handlers(_ignore)
        child.through_outages(key_check.pass_or_leave)
        # For --stop-when-empty, a tick that came while no worker ran is work too.
        scheduler.start(await_first_step=_WAIT_FOR_SCHEDULER if options.stop_when_empty else 0)
        child.run(lambda: _work_and_exit(child, scheduler, status))
    except BaseException as error:
        die_of(error)


def _scheduler(store: Store, holder: str, status: SharedStatus) -> Chore:
    """Every child has one, which acts while the parent has picked that child for it."""
    current = settings.current()
    app, worker = " ".join(sorted(current.app)), holder.rpartition(".")[0]
    scheduler = Scheduler(store, current.max_payload, list(declarations.values()), app, worker)

    def step() -> float:
        is_chosen = status.fires_schedules and not status.stop_asked
        return scheduler.step() if is_chosen else _SCHEDULER_STANDS_BY

    return Chore(step, "jobqueue-scheduler")


def _work_and_exit(child: Child, scheduler: Chore, status: SharedStatus) -> NoReturn:
    try:
        status.phase = _work_and_tidy_up(child, scheduler)
    except LeaseLost:
        log.error("this process was given up for dead, so it stops its jobs", pid=os.getpid())
        os._exit(1)
    # A normal exit would wait for every thread that a job has left behind.
    os._exit(0)


def _work_and_tidy_up(child: Child, scheduler: Chore) -> Phase:
    phase = child.work()
    # A stuck job may hold the loop or a lock that tidying up needs, and must end soon.
    tidying = start_thread(lambda: _tidy_up(child, scheduler), "jobqueue-exit")
    tidying.join(1 if child.has_stuck_jobs else TIME_TO_TIDY_UP)
    if child.has_stuck_jobs:
        # One that has ended meanwhile has left the shared status, so Redis must be told here.
        child.work()
    return phase


def _leave_stop_signals_to_the_parent() -> None:
    """What a job starts must still obey them. SIG_IGN, unlike a handler, would outlive an exec."""
    _set_stop_handlers(_ignore)
    os.register_at_fork(after_in_child=lambda: _set_stop_handlers(signal.SIG_DFL))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _ignore(*_: object) -> None:
    pass


def _set_stop_handlers(handler: Callable[..., None] | signal.Handlers) -> None:
    for number in PARENTS_SIGNALS:
        signal.signal(number, handler)


def _die_with_the_parent() -> None:
    os.set_inheritable(LIFELINE_DESCRIPTOR, False)
    if sys.platform == "linux":
        # When the pipe closes, the kernel kills this process group, whoever holds the GIL.
        fcntl.fcntl(LIFELINE_DESCRIPTOR, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(LIFELINE_DESCRIPTOR, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(LIFELINE_DESCRIPTOR, fcntl.F_SETFL, os.O_ASYNC)
    # For other systems, and for a parent that is dead already.
    start_thread(_await_the_parents_death, "jobqueue-lifeline")


def _await_the_parents_death() -> None:
    os.read(LIFELINE_DESCRIPTOR, 1)
    os.killpg(0, signal.SIGKILL)


def _tidy_up(child: Child, scheduler: Chore) -> None:
    scheduler.stop(await_last_step=_WAIT_FOR_SCHEDULER)  # A tick's listeners may be running.
    child.wind_up()
    logs.close()
    atexit._run_exitfuncs()


if __name__ == "__main__":
    main()
