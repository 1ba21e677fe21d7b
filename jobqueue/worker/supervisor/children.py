"""Keeps the right children running: replaces those that end, and tries new code beside the old."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any, Protocol

from jobqueue import settings
from jobqueue.engine.transitions.leases import Death
from jobqueue.model.log import log
from jobqueue.worker.protocol.launch import Failed, Launch, Loaded
from jobqueue.worker.protocol.options import WorkerOptions
from jobqueue.worker.protocol.shared_status import Phase
from jobqueue.worker.supervisor.parents_log import ParentsLog
from jobqueue.worker.supervisor.process import ChildProcess
from jobqueue.worker.supervisor.release import Origin, Release

PAUSES = (0, 0.2, 0.4, 0.8, 1.6)
"""Before the next child, after each false start in a row. All keep recovery within 2 s."""
ESTABLISHED_AFTER = 10.0
"""A child that dies sooner, with no job to blame, has made a false start."""
CRASH_LOOP = 2
"""After so many false starts in a row, the worker no longer counts as working."""
IMPORT_AGAIN_AFTER = 10.0
MOST_STUCK_PER_PROCESS = 16
"""How many children may linger with a job that will not stop, while their other jobs finish."""


class Owner(Protocol):
    """The parent, as `Children` calls it."""

    def admit(self, child: ChildProcess, app: Loaded) -> str | None:
        """The child's name in Redis, or None if it has to wait."""

    def child_ended(self, child: ChildProcess, death: Death) -> None: ...
    def reload_ended(self, failure: Failed | None) -> None: ...
    def give_up(self, failure: Failed) -> None: ...


class Children:
    """Only the main thread calls it. Others may iterate over it."""

    def __init__(self, options: WorkerOptions, owner: Owner, parents_log: ParentsLog) -> None:
        self.wanted = options.processes
        """With `--stop-when-empty` it falls by one whenever a child ends for lack of work."""
        self.app: Loaded | None = None
        """What the latest child of the release in service has reported."""
        self.is_stopping = False
        self.has_run_once = False
        """Whether `--once` has had its job."""
        self.worked_at: float | None = None
        """When a child last took work, or was ready to. None while they die as they start."""
        self._options, self._owner, self._log = options, owner, parents_log
        self._living: dict[int, ChildProcess] = {}
        self._origin = Origin()
        self._release = self._origin.latest_release()
        self._candidate: Release | None = None
        """The release that a reload is trying. It goes into service when a child of it works."""
        self._false_starts = 0
        self._spawn_after = -math.inf
        self._last_logged: Failed | None = None

    def __iter__(self) -> Iterator[ChildProcess]:
        return iter(list(self._living.values()))

    def __len__(self) -> int:
        return len(self._living)

    def look_after(self) -> None:
        self._reap()
        for child in self:
            self._follow(child)
            child.kill_if_frozen()
        self._limit_the_stuck()
        self._choose_the_scheduler()
        if self._candidate is not None:
            self._fill(self._candidate)
        if monotonic() >= self._spawn_after:
            self._fill(self._release)

    def reload(self) -> None:
        self._drop_the_candidate()
        self._candidate = self._origin.latest_release()

    def stop(self) -> None:
        self.is_stopping = True
        self._drop_the_candidate()
        for child in self:
            child.status.ask_to_stop()

    def run_a_suspect(self) -> None:
        """Starts a child that runs the suspects of a crash one at a time, unless there is one."""
        if monotonic() >= self._spawn_after and not any(child.alone for child in self):
            self._spawn(self._release, alone=True)

    @property
    def _is_crash_loop(self) -> bool:
        return self._false_starts >= CRASH_LOOP

    def _follow(self, child: ChildProcess) -> None:
        """Acts on what the child has said, and on how far it has come."""
        child.listen()
        if (app := child.app) is None:
            return
        if child.release is self._candidate:
            self._judge_the_candidate(child, app)
        if not child.holder and not child.status.stop_asked:
            self._admit(child, app)
        # In a crash loop, a child has to last a while to count.
        counts = child.is_steady or not self._is_crash_loop
        if counts and child.is_working(self.is_stopping):
            self.worked_at = monotonic()

    def _admit(self, child: ChildProcess, app: Loaded) -> None:
        if child.release is self._release:
            self.app = app
        if holder := self._owner.admit(child, app):
            child.holder = holder
            self._choose_the_scheduler()
            child.go()
        elif not app.reached_redis:
            self._print_waiting_lines()  # It waits for Redis, and takes no lines until it works.

    def _judge_the_candidate(self, child: ChildProcess, app: Loaded) -> None:
        """An outage of the Redis in use is no fault of new code. A wrong new URL would be."""
        names_another_redis = self.app is not None and app.url != self.app.url
        if names_another_redis and not app.reached_redis:
            self._reject_the_candidate(Failed("The Redis that it names does not answer."))
        elif child.status.phase is not Phase.STARTING:
            self._promote(child.release, app)

    def _promote(self, release: Release, app: Loaded) -> None:
        self._release, self._candidate, self.app = release, None, app
        self._false_starts, self._spawn_after, self._last_logged = 0, -math.inf, None
        self._owner.reload_ended(None)
        for child in self:
            if child.release is not release:
                child.dismiss()

    def _reject_the_candidate(self, failure: Failed) -> None:
        self._drop_the_candidate()
        self._owner.reload_ended(failure)

    def _drop_the_candidate(self) -> None:
        for child in self:
            if child.release is self._candidate:
                child.dismiss()
        self._candidate = None

    def _limit_the_stuck(self) -> None:
        """Every stuck child is replaced at once, so something else must bound their memory.

        The youngest goes, as its jobs have done least. They are put back with no try spent.
        """
        stuck = [child for child in self if child.is_stuck]
        for child in stuck[MOST_STUCK_PER_PROCESS * self._options.processes :]:
            child.kill("too many processes had a job that would not stop")

    def _choose_the_scheduler(self) -> None:
        """One child fires the schedules: the oldest of those that respond and are at work."""
        able = [child for child in self if child.may_fire_schedules]
        chosen = min(
            able,
            key=lambda child: (child.is_silent, child.status.phase is not Phase.WORKING),
            default=None,
        )
        for child in self:
            child.status.fires_schedules = child is chosen

    def _fill(self, release: Release) -> None:
        active = sum(child.release is release and child.is_active for child in self)
        for _ in range(self.wanted - active):
            if not self._spawn(release, alone=False):
                break

    def _spawn(self, release: Release, alone: bool) -> bool:
        if self.is_stopping:
            return False
        if self._options.once and (self._living or self.has_run_once):
            return False
        options = replace(self._options, concurrency=1) if alone else self._options
        is_untried = self._is_untried(release)
        launch = Launch(options, settings.given(), release.path, must_connect=is_untried)
        try:
            with self._log.descriptors() as output:
                child = ChildProcess(release, launch, alone, output)
        except OSError as error:
            if is_untried:
                self._cannot_start(release, Failed(f"Could not start a worker process: {error}."))
            else:
                pause = self._count_a_false_start()
                log.error("could not start a worker process", error=str(error), pause=pause)
                self._print_waiting_lines()
            return False
        self._living[child.pid] = child
        return True

    def _is_untried(self, release: Release) -> bool:
        """Whether it has yet to show that it can start."""
        return release is self._candidate or self.app is None

    def _count_a_false_start(self) -> float:
        """Returns how long the next child will be held back."""
        pause = PAUSES[min(self._false_starts, len(PAUSES) - 1)]
        self._false_starts += 1
        self._spawn_after = monotonic() + pause
        if self._is_crash_loop:
            self.worked_at = None
        return pause

    def _cannot_start(self, release: Release, failure: Failed) -> None:
        """The worker goes on for as long as it has other children, and tries again later."""
        if release is self._candidate:
            self._reject_the_candidate(failure)
            return
        waits_for_an_edit = self._options.reload
        self._spawn_after = math.inf if waits_for_an_edit else monotonic() + IMPORT_AGAIN_AFTER
        is_news = failure != self._last_logged
        if not self._living and self._candidate is None and not waits_for_an_edit:
            self._owner.give_up(failure if is_news else Failed("The app still does not start."))
        elif is_news and (waits_for_an_edit or any(child.app for child in self)):
            self._last_logged = failure
            log_failure("a worker process could not start", failure)
            self._print_waiting_lines()

    def _reap(self) -> None:
        """Collects any process, since as PID 1 this one inherits every orphan."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._living.get(ended[0]):
                    self._handle_exit(child, ended[1])

    def _handle_exit(self, child: ChildProcess, exit_status: int) -> None:
        self._follow(child)
        death = child.clean_up(exit_status)
        self._owner.child_ended(child, death)
        del self._living[child.pid]
        phase = child.status.phase
        if phase is Phase.STARTING:
            self._handle_a_failed_start(child, death, exit_status)
            return
        # It may have held a port that its replacement needs.
        self._spawn_after = min(self._spawn_after, monotonic() + PAUSES[-1])
        if self._options.once and phase is not Phase.EMPTY and not child.status.stop_asked:
            self.has_run_once = True
        if phase < Phase.DONE:
            self._log_the_death(child, death)
            return
        self._false_starts = 0
        if not child.status.stop_asked:
            self.worked_at = monotonic()
        if phase is Phase.EMPTY and not child.alone:
            self.wanted = max(0, self.wanted - 1)

    def _handle_a_failed_start(self, child: ChildProcess, death: Death, exit_status: int) -> None:
        if child.status.stop_asked:
            return
        # A signal may be bad luck, unless this code has never even been imported.
        if os.WIFEXITED(exit_status) or self._is_untried(child.release):
            failure = child.failure or Failed(f"The app did not start: {death.cause}.")
            self._cannot_start(child.release, failure)
        else:
            self._log_the_death(child, death)

    def _log_the_death(self, child: ChildProcess, death: Death) -> None:
        details: dict[str, Any] = {"pid": child.pid, "jobs": list(death.blame)}
        if child.was_killed:
            if interrupted := [id for id in child.running_jobs if id not in death.blame]:
                details["put_back"] = interrupted
            log.warning(f"killed a worker process: {death.cause}", **details)
            return
        is_young = child.status.phase is Phase.STARTING or child.age < ESTABLISHED_AFTER
        # A job that is to blame has its own limit of crashes, and must not slow the others.
        if is_young and not death.blame:
            details["pause"] = self._count_a_false_start()
        else:
            self._false_starts = 0
        log.error(f"a worker process has died: {death.cause}", **details)
        if self._is_crash_loop:
            self._print_waiting_lines()

    def _print_waiting_lines(self) -> None:
        """The parent's lines wait for a child that hands them to the app, and none may come."""
        if not any(child.status.phase is Phase.WORKING for child in self):
            self._log.reclaim()


def log_failure(event: str, failure: Failed) -> None:
    traceback = {"exception": failure.traceback} if failure.traceback else {}
    log.error(event, error=failure.message, **traceback)
