"""One child, as its parent sees it."""

import fcntl
import math
import os
import signal
import socket
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from time import monotonic

import psutil

from jobqueue.engine.transitions.leases import Blame, Death
from jobqueue.worker.protocol.launch import (
    CHANNEL_DESCRIPTOR,
    LIFELINE_DESCRIPTOR,
    PARENTS_SIGNALS,
    PROTOCOL,
    STATUS_DESCRIPTOR,
    Channel,
    Failed,
    Go,
    Launch,
    Loaded,
    NewLogin,
)
from jobqueue.worker.protocol.shared_status import Entry, Mark, Phase, SharedStatus
from jobqueue.worker.supervisor.release import Release

FROZEN_FOR = 5.0
"""How long a child with an overdue job may give no sign of life."""
LONGEST_START = 600.0
"""For the app's import and its `worker_started` listeners, which may load large models."""
_SILENT_AFTER = 1.0
_STEADY_AFTER = 2.0

_BLAME: dict[Mark, Blame] = {Mark.TIMED_OUT: "timeout", Mark.SUSPECT: "suspect"}

logins: dict[str, tuple[str, str]] = {}
"""By URL, what the app's `credentials` function has last given to any child."""


class ChildProcess:
    """It leads a process group of its own, which holds whatever its jobs start."""

    def __init__(
        self, release: Release, launch: Launch, alone: bool, output: Mapping[int, int]
    ) -> None:
        """`output` has the descriptors for the child's log, by the numbers that it will use."""
        self.release = release
        self.alone = alone
        """Whether it runs the suspects of a crash, and so does not count towards `--processes`."""
        self.app: Loaded | None = None
        self.failure: Failed | None = None
        self.holder = ""
        """Its name in Redis, from when it is told to go."""
        self._killed: Death | None = None
        self._pulse = 0
        self._idle_limit = max(FROZEN_FOR, launch.options.lease)
        self._started_at = self._looked_at = self._pulsed_at = monotonic()
        self._working_since = math.inf
        self._frozen_for = 0.0
        """Seconds without a pulse, not counting while all its jobs were within their timeouts."""
        self._cpu_before: dict[int, float] = {}
        self._start(launch, output)

    def _start(self, launch: Launch, output: Mapping[int, int]) -> None:
        slots = launch.options.concurrency
        # The parent's ends are closed only if the child cannot be started.
        with ExitStack() as childs_ends, ExitStack() as parents_ends:
            memory = childs_ends.enter_context(tempfile.TemporaryFile())
            memory.truncate(SharedStatus.size(slots))
            self.status = SharedStatus(memory.fileno(), slots)
            lifeline, self._lifeline = os.pipe()
            childs_ends.callback(os.close, lifeline)
            parents_ends.callback(os.close, self._lifeline)
            ours, theirs = socket.socketpair()
            self._channel = Channel(parents_ends.enter_context(ours))
            descriptors = {
                **output,
                STATUS_DESCRIPTOR: memory.fileno(),
                LIFELINE_DESCRIPTOR: lifeline,
                CHANNEL_DESCRIPTOR: childs_ends.enter_context(theirs).fileno(),
            }
            # A job that runs by itself may use the terminal, as `breakpoint()` does.
            if slots > 1 or not os.isatty(0):
                descriptors[0] = os.open(os.devnull, os.O_RDONLY)
                childs_ends.callback(os.close, descriptors[0])
            self.pid = _spawn(self.release, descriptors)
            parents_ends.pop_all()
        self._channel.send(launch)

    def listen(self) -> None:
        while message := self._channel.receive(wait=False):
            if isinstance(message, Loaded):
                self.app = message
            elif isinstance(message, Failed):
                self.failure = message
            elif isinstance(message, NewLogin) and self.app:
                logins[self.app.url] = message.username, message.password
        if self.status.phase is not Phase.STARTING:
            self._working_since = min(self._working_since, monotonic())

    def go(self) -> None:
        self._channel.send(Go(self.holder, self.alone))

    @property
    def age(self) -> float:
        return monotonic() - self._started_at

    @property
    def running_jobs(self) -> list[str]:
        return [entry.job_id for entry in self.status.entries()]

    @property
    def is_active(self) -> bool:
        """Whether it counts towards `--processes`."""
        is_leaving = self.status.stop_asked or self.status.phase in (Phase.RETIRING, Phase.DONE)
        return not is_leaving and not self.alone

    def is_working(self, worker_is_stopping: bool) -> bool:
        """Whether it takes jobs or, in a worker that is stopping, finishes them."""
        if self._frozen_for >= _SILENT_AFTER:
            return False
        if worker_is_stopping:
            return self.status.phase is not Phase.STARTING
        return self.is_active and self.status.phase is Phase.WORKING

    @property
    def is_steady(self) -> bool:
        return monotonic() - self._working_since >= _STEADY_AFTER

    @property
    def is_silent(self) -> bool:
        """Whether no Python code runs in it, as while a job holds the GIL."""
        return monotonic() - self._pulsed_at >= _SILENT_AFTER

    @property
    def is_stuck(self) -> bool:
        """Whether it lingers with a job that would not stop."""
        if self.was_killed or self.status.phase is not Phase.RETIRING:
            return False
        return any(entry.mark is not Mark.NONE for entry in self.status.entries())

    @property
    def may_fire_schedules(self) -> bool:
        if not self.holder or self.alone or self.status.stop_asked:
            return False
        return self.status.phase < Phase.DONE

    def dismiss(self) -> None:
        """It finishes the jobs that it has."""
        # Asked first, so that a child that is killed just as it starts work has claimed nothing.
        self.status.ask_to_stop()
        if self.status.phase is Phase.STARTING:
            self.kill("it was no longer needed")

    @property
    def was_killed(self) -> bool:
        """By its parent."""
        return self._killed is not None

    def kill(self, cause: str, blame: dict[str, Blame] | None = None) -> None:
        """The jobs that it holds are not to blame, except as given."""
        self._killed = self._killed or Death(self.holder, cause, blame or {})
        # One that has only just started leads no group yet.
        with suppress(ProcessLookupError, PermissionError):
            os.kill(self.pid, signal.SIGKILL)
        self._kill_its_group()

    def _kill_its_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def clean_up(self, exit_status: int) -> Death:
        """Called once the process has ended. Ends what it left behind, and says who is to blame."""
        is_crash = not self.was_killed and self.status.phase < Phase.DONE
        # One that has ended in good order leaves behind only jobs that would not stop.
        cause = _describe(exit_status) if is_crash else "it ran past its timeout"
        death = self._killed or Death(self.holder, cause)
        self._kill_its_group()
        os.close(self._lifeline)
        self._channel.close()
        blame = dict(death.blame)
        for entry in self.status.entries():
            if entry.mark in _BLAME:
                blame[entry.job_id] = _BLAME[entry.mark]
            elif is_crash:
                blame[entry.job_id] = "crash"
        return Death(self.holder, death.cause, blame, self.status.succeeded)

    def kill_if_frozen(self) -> None:
        """The timeout of last resort, for a job that holds the GIL or has stopped the process."""
        now, pulse = monotonic(), self.status.pulse
        # A longer gap means that the parent was frozen too, which says nothing of the child.
        watched, self._looked_at = min(now - self._looked_at, 1), now
        is_starting = self.status.phase is Phase.STARTING
        if is_starting and self.age >= LONGEST_START:
            self.kill(f"it was still starting after {LONGEST_START / 60:.0f} minutes")
        if pulse != self._pulse or self._killed or is_starting:
            self._pulse, self._pulsed_at, self._frozen_for = pulse, now, 0
            return
        running = self.status.entries()
        overdue = [entry for entry in running if entry.deadline <= now]
        if running and not overdue:
            return
        if not self._frozen_for:
            self._cpu_before = self._cpu_by_thread()
        self._frozen_for += watched
        if overdue and self._frozen_for >= FROZEN_FOR:
            self._kill_for_a_timeout(running, overdue)
        elif self._frozen_for >= self._idle_limit:
            # Between two jobs it has no deadline to miss, yet it may hold some.
            self.kill("its process froze")

    def _kill_for_a_timeout(self, running: list[Entry], overdue: list[Entry]) -> None:
        culprits = self._burning_cpu(running) or running
        if len(culprits) > 1:
            # Run alone, each will show whether it is the one.
            self.kill("its process froze", {entry.job_id: "suspect" for entry in culprits})
        elif culprits[0] in overdue:
            self.kill("it ran past its timeout", {culprits[0].job_id: "timeout"})

    def _burning_cpu(self, running: list[Entry]) -> list[Entry]:
        after = self._cpu_by_thread()
        used = {thread: after[thread] - self._cpu_before.get(thread, 0) for thread in after}
        return [entry for entry in running if used.get(entry.thread, 0) > FROZEN_FOR / 10]

    def _cpu_by_thread(self) -> dict[int, float]:
        try:
            return {t.id: t.user_time + t.system_time for t in psutil.Process(self.pid).threads()}
        except psutil.Error:
            return {}


def _spawn(release: Release, descriptors: Mapping[int, int]) -> int:
    """`descriptors` maps each number that the child will use to the parent's descriptor."""
    os.chdir(release.folder)
    copies = {}
    try:
        # Copies with high numbers, so that putting one in place cannot overwrite another.
        for to, descriptor in descriptors.items():
            copies[to] = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 10)
        return os.posix_spawn(
            release.python,
            [release.python, "-P", "-u", "-m", "jobqueue.worker", PROTOCOL],
            release.environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, copy, to) for to, copy in copies.items()],
            setsigmask=PARENTS_SIGNALS,
        )
    finally:
        for copy in copies.values():
            os.close(copy)


def _describe(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"its process ended with exit code {code}"
    name = next((known.name for known in signal.Signals if known == -code), "a signal")
    return f"its process was killed by {name} (signal {-code})"
