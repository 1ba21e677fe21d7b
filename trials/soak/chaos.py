"""Runs the workers, and does them and Redis harm at random."""

import math
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from tests.support.proxy import Proxy
from tests.support.topologies import await_replication

WORKERS = 4
FLAGS = ("--concurrency", 16, "--log-level", "error")

BRIEF, LONG = (1, 5), (19, 23)
"""Seconds well within the default lease, and beyond it."""
REST = 8
"""Seconds for which a target is left alone after a fault."""


@dataclass(frozen=True)
class Fault:
    what: str
    start: float
    end: float
    victim: int | None
    """The pid of a child, or of a worker's parent. None stands for Redis."""
    kills: bool


class Machine:
    """One worker. Given a port, it has a network of its own between it and Redis."""

    def __init__(self, project, port, environment):
        self.proxy = port and Proxy(port)
        self._project = project
        self._environment = environment | ({"JOBQUEUE_URL": self.proxy.url} if port else {})
        self.boot()

    def boot(self):
        self.worker = self._project.worker(*FLAGS, app="trials.soak.app", **self._environment)


class Chaos:
    def __init__(self, project, server, rng, environment):
        self.faults = []
        port = getattr(server, "port", None)
        self.machines = [Machine(project, port, environment) for _ in range(WORKERS)]
        self._server = server
        self._rng = rng
        self._resting = {}
        """Target -> when it may be harmed again."""

    def run(self, is_over):
        """Deals faults from a shuffled deck, so that even a short run meets most kinds."""
        deck, dealt = [], []
        with ThreadPoolExecutor(WORKERS + 1) as pool:
            while not is_over.wait(self._rng.uniform(1, 5)):
                deck = deck or self._shuffled_deck()
                for card in deck:
                    harm, span = card
                    if target := self._target_for(harm):
                        seconds = self._rng.uniform(*span)
                        self._resting[target] = time.time() + seconds + REST
                        dealt.append(pool.submit(harm, target, seconds))
                        deck.remove(card)
                        break
        for fault in dealt:
            fault.result()

    def _shuffled_deck(self):
        lasting = (self._freeze_worker, self._cut, self._silence, self._kill_redis)
        deck = [(harm, span) for harm in lasting for span in (BRIEF, LONG)]
        deck += [(self._freeze_child, BRIEF), (self._freeze_redis, BRIEF)]
        deck += [(self._kill_child, (0, 0)), (self._kill_worker, (1, 2))] * 3
        self._rng.shuffle(deck)
        return deck

    def _target_for(self, harm):
        """One worker always stays well, as recovery needs somebody to do it."""
        now = time.time()
        if harm in (self._kill_redis, self._freeze_redis):
            return self._server if self._resting.get(self._server, 0) + 3 * REST < now else None
        well = [machine for machine in self.machines if self._resting.get(machine, 0) < now]
        return self._rng.choice(well) if len(well) > 1 else None

    @contextmanager
    def _noting(self, what, victim, kills=False):
        start = time.time()
        yield
        self.faults.append(Fault(what, start, time.time(), victim, kills))

    def _kill_child(self, machine, _):
        for child in machine.worker.children()[:1]:
            with suppress(psutil.NoSuchProcess), self._noting("child killed", child.pid, True):
                child.kill()

    def _freeze_child(self, machine, seconds):
        for child in machine.worker.children()[:1]:
            with suppress(psutil.NoSuchProcess), self._noting("child frozen", child.pid):
                child.suspend()
                time.sleep(seconds)
                child.resume()

    def _kill_worker(self, machine, seconds):
        with self._noting("worker killed", machine.worker.pid, True):
            machine.worker.kill()
        time.sleep(seconds)
        machine.boot()

    def _freeze_worker(self, machine, seconds):
        with self._noting("worker frozen", machine.worker.pid):
            machine.worker.signal_all(signal.SIGSTOP)
            time.sleep(seconds)
            machine.worker.signal_all(signal.SIGCONT)

    def _cut(self, machine, seconds):
        with self._noting("worker cut off", machine.worker.pid):
            machine.proxy.cut()
            time.sleep(seconds)
            machine.proxy.restore()

    def _silence(self, machine, seconds):
        with self._noting("worker cut off", machine.worker.pid):
            machine.proxy.go_silent()
            time.sleep(seconds)
            machine.proxy.restore()

    def _kill_redis(self, server, seconds):
        with self._noting("Redis killed", None):
            server.kill()
            time.sleep(seconds)
            server.start()

    def _freeze_redis(self, server, seconds):
        with self._noting("Redis frozen", None):
            server.freeze()
            time.sleep(seconds)
            server.thaw()


class ClusterChaos(Chaos):
    """Workers reach a Cluster's nodes directly, so they are not cut off."""

    def __init__(self, project, cluster, rng, environment):
        super().__init__(project, cluster, rng, environment)
        self._keys = [partition.keys.prefix for partition in project.client.store.partitions]

    def _shuffled_deck(self):
        deck = [(self._freeze_worker, BRIEF), (self._kill_child, (0, 0))]
        deck += [(self._kill_worker, (1, 2))]
        self._rng.shuffle(deck)
        return [(self._reshard, BRIEF), (self._kill_primary, BRIEF), *deck]

    def _target_for(self, harm):
        if harm in (self._kill_primary, self._reshard):
            return self._server if self._resting.get(self._server, 0) < time.time() else None
        return super()._target_for(harm)

    def _kill_primary(self, cluster, seconds):
        key = self._rng.choice(self._keys)
        old = cluster.node_for(key)
        self._resting[cluster] = math.inf
        with self._noting("primary killed", None):
            new = cluster.kill_primary(key)
        time.sleep(seconds)
        old.start()
        await_replication(new, 1)
        self._resting[cluster] = time.time() + REST

    def _reshard(self, cluster, _):
        self._resting[cluster] = math.inf  # A move cannot finish if one of its nodes is killed.
        for key in self._rng.sample(self._keys, 2):
            with self._noting("slot resharded", None):
                cluster.migrate(key)
        self._resting[cluster] = time.time() + REST
