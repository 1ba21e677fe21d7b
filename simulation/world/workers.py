"""A worker: the real keeper and the real children, under a parent that needs no signals."""

from itertools import count
from math import inf

from jobqueue.engine.transitions.leases import Death
from jobqueue.worker import __main__ as child_program
from jobqueue.worker.protocol.launch import Go, Launch, Loaded
from jobqueue.worker.protocol.options import WorkerOptions
from jobqueue.worker.protocol.shared_status import Mark, Phase, SharedStatus
from jobqueue.worker.supervisor.keeper import Keeper
from simulation.world.kernel import Host, kernel
from simulation.world.threads import SimpleQueue

LEASE = WorkerOptions.lease
_ANONYMOUS_MEMORY = -1
_TIME_TO_START = 0.1
_READY_WITHIN = 0.3
_NOTICES_WITHIN = 3
"""That a child is retiring: this parent looks at each heartbeat."""
_BLAME = {Mark.TIMED_OUT: "timeout", Mark.SUSPECT: "suspect"}


class Worker:
    def __init__(self, world, name, **options):
        self.host, self.options = Host(name), WorkerOptions(**options)
        self.release = world.release
        self.children = []
        self.is_stopping = self.is_lost = False
        self._world, self._numbers = world, count(1)
        self._parent = world.new_process(name, self.host, self.release)
        self._parent.on_death = self.host.lose_power = self.lose
        self._keeper = None
        self._started_at, self._disturbed_at = kernel.now, inf
        self._look_after_children()

    @property
    def is_running(self):
        return self._parent.is_alive

    @property
    def is_up(self):
        return self.is_running and not self.is_stopping

    def works_between(self, since, until):
        """Whether its first child was taking jobs all that time."""
        return self._started_at + _READY_WITHIN < since and until < self._disturbed_at

    def stop(self):
        """As SIGTERM does."""
        self.is_stopping = True
        for child in self.children:
            child.status.ask_to_stop()
        self._look_after_children()

    def reload(self):
        self.release = self._world.release
        for child in self.children:
            child.status.ask_to_stop()
        self._look_after_children()

    def lose(self):
        """The whole machine dies."""
        self.is_lost = self.host.lease_at_risk = True
        self._disturbed_at = min(self._disturbed_at, kernel.now)
        self._parent.on_death = lambda: None
        # The caller's own process comes last, since that call does not return.
        processes = (self._parent, *self.children)
        for process in sorted(processes, key=lambda each: each is kernel.thread.process):
            kernel.kill(process)

    # What the keeper asks of its owner.

    def describe(self, keeper):
        return {
            "host": self.host.name,
            "pid": self._parent.pid,
            "queues": self.options.queues or None,
            "processes": 1,
            "concurrency": self.options.concurrency,
            "running": sum(len(child.status.entries()) for child in self.children),
            "stopping": self.is_stopping,
            "schedules": [name for child in self.children for name in child.schedules],
            "started_at": 0,
            "lease": LEASE,
        }

    def heard(self, keeper, beat, work_remains):
        for child in list(self.children):
            if child.holder in beat.revoked:
                child.status.phase, child.was_revoked = Phase.DONE, True
                kernel.kill(child)
        if beat.has_suspects and self.is_up and not any(each.alone for each in self.children):
            self._start_child(alone=True)
        self._look_after_children()

    def _look_after_children(self):
        serving = [
            child
            for child in self.children
            if not (child.alone or child.status.stop_asked) and child.status.phase < Phase.RETIRING
        ]
        if self.children and not serving:
            self._disturbed_at = min(self._disturbed_at, kernel.now - _NOTICES_WITHIN)
        if self.is_up and not serving:
            self._start_child(alone=False)
        elif self.is_stopping and not self.children:
            kernel.spawn(self._parent, self._leave)

    def _leave(self):
        if self._keeper:
            self._keeper.leave()
            self._keeper.thread.join()
        self._parent.on_death = lambda: None
        kernel.kill(self._parent)

    def _start_child(self, alone):
        name = f"{self.host.name}.{next(self._numbers)}"
        child = self._world.new_process(name, self.host, self.release)
        child.status = SharedStatus(_ANONYMOUS_MEMORY, self.options.concurrency)
        child.status.fires_schedules = not alone and self._world.needs_scheduler
        child.holder, child.alone, child.schedules = None, alone, []
        child.channel = _Channel(lambda app: self._admit(child, app), self._parent)
        child.channel.to_child.put(Launch(self.options, {}, [], must_connect=False))
        child.on_death = lambda: kernel.spawn(self._parent, lambda: self._bury(child))
        self.children.append(child)
        kernel.spawn(child, lambda: (kernel.sleep(_TIME_TO_START), child_program.main()))

    def _admit(self, child, app):
        self._world.expect(isinstance(app, Loaded), "A worker starts", app)
        if self._keeper is None:
            self._keeper = Keeper(app, self.options, self)
            self._keeper.start()
        if child.is_alive:
            child.holder, child.schedules = self._keeper.new_holder(), app.schedules
            child.channel.to_child.put(Go(child.holder, child.alone))

    def _bury(self, child):
        self.children.remove(child)
        self._disturbed_at = min(self._disturbed_at, kernel.now - _NOTICES_WITHIN)
        is_crash = child.status.phase < Phase.DONE
        running = child.status.entries()
        child.has_left_in_order = not (is_crash or running or child.was_revoked)
        blame = {
            entry.job_id: _BLAME.get(entry.mark, "crash")
            for entry in running
            if is_crash or entry.mark in _BLAME
        }
        if child.holder:
            self._keeper.report_death(
                Death(child.holder, "it has died", blame, child.status.succeeded)
            )
        self._look_after_children()


class _Channel:
    """Between a child and its parent."""

    def __init__(self, on_message, parent):
        self.to_child, self._on_message, self._parent = SimpleQueue(), on_message, parent

    def send(self, message):
        kernel.spawn(self._parent, lambda: self._on_message(message))

    def receive(self, wait):
        return self.to_child.get()
