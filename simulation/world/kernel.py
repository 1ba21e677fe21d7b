"""Simulated time, and the threads and processes that share it.

Each thread is a greenlet, which runs until it waits. The clock then jumps to the next thread that
is due. So real blocking code interleaves, in an order that only the seed decides.
"""

import asyncio
import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from random import Random

from greenlet import getcurrent, greenlet

EPOCH = 4_102_444_800
"""The year 2100, so that Redis, which has the real time, expires no key by itself."""
_LONGEST_WAKE_UP = 0.0003


@dataclass(eq=False)
class Host:
    """A machine. Its faults strike all of its processes."""

    name: str
    frozen_until: float = 0
    cut_off_until: float = 0
    mishaps: list = field(default_factory=list)
    """What lies in wait for its calls; see network.py."""
    lose_power: Callable[[], None] = lambda: None
    lease_at_risk: bool = False
    """Whether it has been away so long that others may have taken its jobs."""


@dataclass(eq=False)
class Process:
    name: str
    host: Host
    enter: Callable[[], None] = lambda: None
    """Puts its own values in the modules' globals, which all processes share here."""
    leave: Callable[[], None] = lambda: None
    on_death: Callable[[], None] = lambda: None
    died_at: float = math.inf
    confirmed_at: float = 0
    """When it sent the latest call that has been answered."""
    pid: int = field(default_factory=lambda: next(kernel.pids))

    @property
    def is_alive(self):
        return self.died_at == math.inf


class Thread:
    """Has what the product uses of `threading.Thread`."""

    def __init__(self, group=None, target=None, name="", args=(), kwargs=None, daemon=None):
        self.name, self.daemon = name, daemon
        self.ident = self.native_id = 0
        self.process = kernel.thread and kernel.thread.process
        self.is_observer = False
        """Its calls to Redis take no time and meet no faults."""
        self.is_computing = False
        """Whether it stands for running Python code, which an exception can interrupt."""
        self.exception = None
        """Is raised in the thread when it next runs."""
        self.wait_number = 0
        self._joiners = []
        self._target = lambda: target(*args, **kwargs or {})
        self.greenlet = greenlet(self._run, kernel.main)

    def start(self):
        kernel.wake(self)

    def is_alive(self):
        return not self.greenlet.dead and self.process.is_alive

    def join(self, timeout=None):
        if self.is_alive():
            self._joiners.append(joiner := kernel.thread)
            try:
                kernel.wait(timeout)
            finally:
                self._joiners.remove(joiner)

    def _run(self):
        self._target()
        for joiner in self._joiners:
            kernel.wake(joiner)


class Kernel:
    def __init__(self):
        self.main = getcurrent()
        self.reset(0)

    def reset(self, seed):
        """The threads of the last story never run again."""
        self.now = 0.0
        self.chance = Random(f"threads {seed}")
        self.pids = count(1000)
        self.thread = None
        self._process = None
        self._agenda = []
        self._serials = count()

    def monotonic(self):
        """No two readings are the same, so they put all events in order."""
        self.now += 1e-6
        return self.now

    def time(self):
        return EPOCH + self.monotonic()

    def spawn(self, process, target):
        thread = Thread(target=target)
        thread.process = process
        thread.start()
        return thread

    def run(self, is_over):
        while not is_over():
            at, _, thread, wait_number = heapq.heappop(self._agenda)
            process = thread.process
            if wait_number != thread.wait_number or not process.is_alive:
                continue
            self.now = max(self.now, at)
            if process.host.frozen_until > self.now:
                self._plan(thread, process.host.frozen_until + self._wake_up())
                continue
            if process is not self._process:
                if self._process:
                    self._process.leave()
                process.enter()
            self.thread, self._process = thread, process
            thread.wait_number += 1
            thread.greenlet.switch()

    def wait(self, seconds=None):
        """Until `wake`, or for so long."""
        thread = self.thread
        at = (
            math.inf
            if seconds in (None, math.inf)
            else self.now + max(0, seconds) + self._wake_up()
        )
        if self._would_be_next(thread, at):
            self.now = at
            thread.wait_number += 1
        else:
            if at < math.inf:
                self._plan(thread, at)
            loop = asyncio._get_running_loop()
            asyncio._set_running_loop(None)
            self.main.switch()
            asyncio._set_running_loop(loop)
        if exception := thread.exception:
            thread.exception = None
            raise exception

    sleep = wait

    def compute(self, seconds):
        thread = self.thread
        thread.is_computing = True
        try:
            self.wait(seconds)
        finally:
            thread.is_computing = False

    def wake(self, thread):
        self._plan(thread, self.now + self._wake_up())

    def interrupt(self, thread, exception):
        thread.exception = exception
        if thread.is_computing:
            self.wake(thread)

    def kill(self, process):
        """Its threads never run again, so not even their `finally` blocks do."""
        if process.is_alive:
            process.died_at = self.monotonic()
            process.on_death()
        if process is self.thread.process:
            self.wait()

    def _would_be_next(self, thread, at):
        """It can then go on without a switch, as after most calls to Redis."""
        process, agenda = thread.process, self._agenda
        return agenda and process.host.frozen_until <= at < agenda[0][0] and process.is_alive

    def _wake_up(self):
        return self.chance.random() * _LONGEST_WAKE_UP

    def _plan(self, thread, at):
        heapq.heappush(self._agenda, (at, next(self._serials), thread, thread.wait_number))


kernel = Kernel()
"""There is one, since a process plays one story at a time."""
