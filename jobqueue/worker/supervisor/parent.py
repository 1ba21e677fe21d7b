"""`jobqueue work`: answers signals and operators, and joins the children to their keeper.

The parent never imports the app. So nothing that the app does can harm it, and new code needs
only new children.
"""

import math
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from jobqueue.admin.liveness import LivenessFile
from jobqueue.engine.transitions.leases import Beat, Death
from jobqueue.model.log import log
from jobqueue.worker.protocol.launch import Failed, Loaded
from jobqueue.worker.protocol.options import WorkerOptions
from jobqueue.worker.protocol.shared_status import Phase
from jobqueue.worker.supervisor.children import Children, log_failure
from jobqueue.worker.supervisor.keeper import Keeper
from jobqueue.worker.supervisor.parents_log import ParentsLog
from jobqueue.worker.supervisor.process import ChildProcess
from jobqueue.worker.supervisor.signals import STOP_SIGNALS
from jobqueue.worker.threads import start_thread

TICK = 0.2
TICK_WHILE_STARTING = 0.02
"""A child that has imported the app waits for its parent's answer."""
TIME_TO_START = 2.0
"""How long a stopping worker waits for the `worker_started` listeners of a child."""
TIME_TO_LEAVE = 5.0
"""How long a stopping worker waits for a keeper's last calls to Redis."""
SAME_SIGNAL_WITHIN = 0.5
"""Signals this close are one request: a wrapper passes on what its whole group was sent."""


class Parent:
    def __init__(self, options: WorkerOptions, parents_log: ParentsLog) -> None:
        self._options = options
        self._children = Children(options, self, parents_log)
        self._keepers: dict[tuple[str, str], Keeper] = {}
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        """Calls that signal handlers and other threads leave for the main thread to make."""
        self._started_at, self._began = time.time(), monotonic()
        self._beat: Beat | None = None
        self._stopped_at = self._signalled_at = self._kill_at = math.inf
        self._reload: dict[str, Any] = {"asked_at": 0}
        """The latest `jobqueue reload`; and once it has ended, its `error` or None."""
        self._failure: Failed | None = None

    def run(self) -> Failed | None:
        """Returns why the worker could not go on, unless it was stopped or ran out of work."""
        for number in (*STOP_SIGNALS, signal.SIGCHLD):
            signal.signal(number, self._signalled)
        if self._options.reload:
            self._watch_for_edits()
        with LivenessFile() as self._liveness:
            self._supervise()
            # While the children import the app, or their first jobs would precede the heartbeat.
            import_module("redis")
            while self._children or self._expects_children():
                is_starting = any(c.status.phase is Phase.STARTING for c in self._children)
                with suppress(Empty):
                    self._inbox.get(timeout=TICK_WHILE_STARTING if is_starting else TICK)()
                self._supervise()
        for keeper in self._keepers.values():
            keeper.leave()
        for keeper in self._keepers.values():
            keeper.thread.join(TIME_TO_LEAVE)
        if self._keepers:
            log.info("worker stopped")
        return self._failure

    # What keepers call, on their own threads.

    def describe(self, keeper: Keeper) -> dict[str, Any]:
        children = [child for child in self._children if child.holder in keeper.holders]
        # During a reload, the new children declare their schedules before they are in service.
        apps = [self._children.app, *(child.app for child in children if child.is_active)]
        return {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "queues": self._options.queues or None,
            "processes": self._options.processes,
            "concurrency": self._options.concurrency_for(all(a.is_thread_safe for a in apps if a)),
            "running": sum(len(child.running_jobs) for child in children),
            "stopping": self._children.is_stopping or keeper is not self._keeper,
            "schedules": list({name for app in apps if app for name in app.schedules}),
            "started_at": self._started_at,
            "lease": self._options.lease,
            "details": {"not_working_for": self._not_working_for(), "reload": self._reload},
        }

    def heard(self, keeper: Keeper, beat: Beat, work_remains: bool) -> None:
        self._inbox.put(partial(self._act_on_beat, keeper, beat, work_remains))

    # What `Children` calls.

    def admit(self, child: ChildProcess, app: Loaded) -> str | None:
        keeper = self._keepers.get((app.url, app.namespace)) or self._start_a_keeper(app)
        if self._options.once:
            # The first beat tells whether the one job is to be a suspect.
            if self._beat is None:
                return None
            child.alone = self._beat.has_suspects
        return keeper.new_holder()

    def child_ended(self, child: ChildProcess, death: Death) -> None:
        for keeper in self._keepers.values():
            if child.holder in keeper.holders:
                keeper.report_death(death)

    def reload_ended(self, failure: Failed | None) -> None:
        self._reload = {**self._reload, "error": failure and failure.message}
        if failure is None:
            log.info("reloaded; the old processes finish their jobs")
        else:
            log_failure("could not reload; the old processes go on", failure)
        self._nudge_keepers()

    def give_up(self, failure: Failed) -> None:
        self._failure = failure
        self._children.stop()

    # The main thread's own work.

    @property
    def _keeper(self) -> Keeper | None:
        """The keeper of the release in service."""
        app = self._children.app
        return self._keepers.get((app.url, app.namespace)) if app else None

    def _start_a_keeper(self, app: Loaded) -> Keeper:
        keeper = self._keepers[app.url, app.namespace] = Keeper(app, self._options, self)
        self._liveness.add(app.url, app.namespace)
        log.info(
            "worker started",
            redis=keeper.store.link.label,
            queues=",".join(self._options.queues) or "all",
            jobs=app.jobs,
            processes=self._options.processes,
            concurrency=self._options.concurrency_for(app.is_thread_safe),
            pid=os.getpid(),
        )
        if self._options.once and not app.reached_redis:
            # Without the flag, the child starts in spite of the outage and says this itself.
            log.warning("waiting for Redis", redis=keeper.store.link.label)
        keeper.start()
        return keeper

    def _nudge_keepers(self) -> None:
        for keeper in self._keepers.values():
            keeper.nudge()

    def _not_working_for(self) -> float | None:
        worked_at = self._children.worked_at
        return None if worked_at is None else monotonic() - worked_at

    def _supervise(self) -> None:
        if monotonic() - self._began >= (self._options.max_time or math.inf):
            self._stop("--max-time")
        has_worked = self._children.worked_at is not None
        self._children.look_after()
        if has_worked != (self._children.worked_at is not None):
            self._nudge_keepers()
        self._liveness.touch(self._not_working_for())
        if self._children.is_stopping:
            self._wind_down_the_children()
        for connection, keeper in list(self._keepers.items()):
            if not keeper.holders and keeper is not self._keeper:
                self._keepers.pop(connection).leave()

    def _wind_down_the_children(self) -> None:
        is_late = monotonic() >= self._stopped_at + TIME_TO_START
        for child in self._children:
            if monotonic() >= self._kill_at:
                child.kill("its worker was stopped")
            elif is_late or not child.holder:
                child.dismiss()

    def _expects_children(self) -> bool:
        """Even with no child left, recovering a dead one's jobs can bring more work.

        So can an expired lease, which no other worker may ever come to recover.
        """
        if self._children.is_stopping:
            return False
        if any(keeper.deaths for keeper in self._keepers.values()):
            return True
        if self._beat is None or not self._inbox.empty() or self._beat.expired:
            return True
        if self._children.has_run_once:
            return False
        return self._children.wanted > 0 or self._beat.has_suspects

    def _signalled(self, number: int, _: object) -> None:
        self._inbox.put(partial(self._act_on_signal, number, monotonic()))

    def _act_on_signal(self, number: int, at: float) -> None:
        if number in STOP_SIGNALS:
            self._signalled_at = min(self._signalled_at, at)
            self._stop(signal.Signals(number).name)
            if at - self._signalled_at > SAME_SIGNAL_WITHIN:
                self._kill_at = at

    def _act_on_beat(self, keeper: Keeper, beat: Beat, work_remains: bool) -> None:
        for child in self._children:
            if child.holder in beat.revoked:
                child.kill("its lease was lost")
        if keeper is not self._keeper:
            return
        self._beat = beat
        # On Redis's clock. What was asked before this worker began is not meant for it.
        began = beat.now - (monotonic() - self._began)
        if beat.restart_asked_at > began:
            self._stop("jobqueue restart")
        if beat.reload_asked_at > max(began, self._reload["asked_at"]):
            self._reload = {"asked_at": beat.reload_asked_at}
            self._start_a_reload("jobqueue reload")
        if work_remains:
            self._children.wanted = max(self._children.wanted, 1)
        if beat.has_suspects:
            self._children.run_a_suspect()

    def _watch_for_edits(self) -> None:
        from jobqueue.worker.supervisor.reloader import watch_for_edits

        edited = partial(self._inbox.put, partial(self._start_a_reload, "an edit"))
        start_thread(partial(watch_for_edits, Path.cwd(), edited), "jobqueue-reloader")

    def _start_a_reload(self, why: str) -> None:
        if not self._children.is_stopping and not self._options.once:
            log.info("reloading", reason=why)
            self._children.reload()

    def _stop(self, why: str) -> None:
        if self._children.is_stopping:
            return
        log.info("stopping once the running jobs have finished", reason=why)
        self._stopped_at = monotonic()
        if self._options.grace is not None:
            self._kill_at = self._stopped_at + self._options.grace
        self._children.stop()
        self._nudge_keepers()
