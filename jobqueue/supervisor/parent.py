"""`jobqueue work`: keeps the children going, and stops them in good order."""

import math
import os
import re
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import replace
from itertools import count
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

import structlog

from jobqueue.jobs import settings
from jobqueue.jobs.definition import registry
from jobqueue.jobs.producer import Producer
from jobqueue.jobs.schedules import schedules
from jobqueue.model.names import new_id
from jobqueue.store.leases import Beat
from jobqueue.store.store import Store
from jobqueue.supervisor.keeper import Keeper
from jobqueue.supervisor.process import ChildProcess
from jobqueue.supervisor.scheduler import Scheduler
from jobqueue.worker.board import Phase
from jobqueue.worker.launch import Launch
from jobqueue.worker.options import WorkerOptions
from jobqueue.worker.threads import start_thread

STOP_SIGNALS = [signal.SIGTERM, signal.SIGINT]
if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As `nohup` leaves it.
    STOP_SIGNALS.append(signal.SIGHUP)
TICK = 0.2
RETIRING_PER_PROCESS = 4
"""Past this many children that wait to end, no replacement starts until one has."""

log = structlog.get_logger()


class Parent:
    def __init__(self, store: Store, options: WorkerOptions) -> None:
        self._settings = settings.current()
        self._store, self._options = store, options
        host = re.sub(r"[^\w.-]", "", socket.gethostname(), flags=re.ASCII)[:24]
        self._id = f"{host}-{os.getpid()}-{new_id()[:4]}"
        self._numbers = count(1)
        self._children: dict[int, ChildProcess] = {}
        self._wanted = options.processes
        self._keeper = Keeper(store, self._id, options, self)
        producer = Producer(store, self._settings.max_payload)
        self._scheduler = Scheduler(producer, schedules, " ".join(sorted(self._settings.app)))
        self._news: SimpleQueue[int | tuple[Beat, int]] = SimpleQueue()
        """Signals by number, and what the keeper has heard. Only the main thread acts on them."""
        self._started_at, self._began = time.time(), monotonic()
        self._kill_at: float | None = None
        self._signals = 0
        self._exit_code = 0

    def run(self) -> int:
        """Returns the exit code."""
        for number in (*STOP_SIGNALS, signal.SIGCHLD):
            signal.signal(number, lambda number, _: self._news.put(number))
        keeper = start_thread(self._keeper.run, "jobqueue-keeper")
        start_thread(self._scheduler.run, "jobqueue-scheduler")
        log.info(
            "worker started",
            redis=self._store.link.label,
            queues=",".join(self._options.queues) or "all",
            jobs=len(set(registry.values())),
            processes=self._options.processes,
            concurrency=self._options.concurrency,
            pid=os.getpid(),
        )
        self._look_after_children()
        while self._children or self._expects_children():
            with suppress(Empty):
                self._act_on(self._news.get(timeout=TICK))
            self._look_after_children()
        self._keeper.leave()
        keeper.join(5)
        log.info("worker stopped")
        return self._exit_code

    def holders(self) -> list[str]:
        living = [child.holder for child in list(self._children.values())]
        return living + [death.holder for death in list(self._keeper.deaths)]

    def describe(self) -> dict[str, Any]:
        return {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "queues": self._options.queues or None,
            "processes": self._options.processes,
            "concurrency": self._options.concurrency,
            "running": sum(len(c.board.entries()) for c in list(self._children.values())),
            "stopping": self._is_stopping,
            "schedules": list(schedules),
            "started_at": self._started_at,
            "lease": self._options.lease,
        }

    def heard(self, beat: Beat, recovered: int) -> None:
        self._news.put((beat, recovered))

    @property
    def _is_stopping(self) -> bool:
        return self._kill_at is not None

    def _expects_children(self) -> bool:
        """Even with no child left, recovering a dead one's jobs can bring more work."""
        if self._is_stopping:
            return False
        return bool(self._wanted or self._keeper.deaths or not self._news.empty())

    def _act_on(self, news: int | tuple[Beat, int]) -> None:
        if isinstance(news, tuple):
            self._act_on_beat(*news)
        elif news in STOP_SIGNALS:
            self._signals += 1
            self._stop(signal.Signals(news).name)
            if self._signals > 1:
                self._kill_at = monotonic()

    def _act_on_beat(self, beat: Beat, recovered: int) -> None:
        if beat.restart_asked_at > beat.now - (monotonic() - self._began):
            self._stop("jobqueue restart")
        for child in self._children.values():
            if child.holder in beat.revoked:
                child.kill("its lease was lost")
        if recovered:
            self._wanted = max(self._wanted, 1)
        has_loner = any(child.alone for child in self._children.values())
        if beat.has_suspects and not has_loner and not self._is_stopping:
            self._spawn(alone=True)

    def _stop(self, why: str) -> None:
        if self._is_stopping:
            return
        grace = self._options.grace
        self._kill_at = monotonic() + (math.inf if grace is None else grace)
        for child in self._children.values():
            child.board.ask_to_stop()
        self._scheduler.stopped.set()
        self._keeper.nudge()
        if not self._options.once:
            log.info("stopping once the running jobs have finished", reason=why)

    def _look_after_children(self) -> None:
        self._reap()
        if monotonic() - self._began >= (self._options.max_time or math.inf):
            self._stop("--max-time")
        for child in self._children.values():
            child.kill_if_frozen()
            if self._kill_at is not None and monotonic() >= self._kill_at:
                child.kill("its worker was stopped")
        phases = [child.board.phase for child in self._children.values() if not child.alone]
        active = sum(phase is not Phase.RETIRING and phase is not Phase.DONE for phase in phases)
        most = self._options.processes * (1 if self._options.once else 1 + RETIRING_PER_PROCESS)
        for _ in range(0 if self._is_stopping else min(self._wanted - active, most - len(phases))):
            self._spawn(alone=False)

    def _spawn(self, alone: bool) -> None:
        options = replace(self._options, concurrency=1) if alone else self._options
        holder = f"{self._id}.{next(self._numbers)}"
        child = ChildProcess(Launch(holder, alone, options, self._settings, sys.path))
        self._children[child.pid] = child

    def _reap(self) -> None:
        """Collects any process, since as PID 1 this one inherits every orphan."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._children.get(ended[0]):
                    self._bury(child, ended[1])

    def _bury(self, child: ChildProcess, status: int) -> None:
        phase, death = child.board.phase, child.bury(status)
        self._keeper.bury(death)
        del self._children[child.pid]
        if phase is Phase.STARTING and os.WIFEXITED(status):
            # The app no longer imports. Starting it again and again would not help.
            self._exit_code = 1
            self._stop("a worker process could not start")
        elif phase is Phase.EMPTY and not child.alone:
            self._wanted = max(0, self._wanted - 1)
        elif phase is Phase.DONE and self._options.once and not death.blame:
            self._stop("--once")
        elif phase < Phase.DONE:
            log.error(
                f"a worker process has died: {death.cause}", pid=child.pid, jobs=list(death.blame)
            )
