"""Workers, and all that can go wrong with them, with the network and with Redis."""

from math import inf

from simulation.feature import Feature
from simulation.features.dispatching import QUEUES
from simulation.story import PRODUCERS
from simulation.world.kernel import kernel
from simulation.world.network import MISHAPS, Mishap
from simulation.world.workers import LEASE

_AWAY_FOR = (0.3, 1, 3, 5, 5, 22)
"""Seconds. A call gives up after four, and the last outlasts a lease."""


class Faults(Feature):
    actions = {
        "start worker": 1,
        "kill": 2,
        "lose machine": 0.7,
        "stop": 1,
        "freeze": 1,
        "cut off": 1,
        "outage": 1,
        "mishap": 4,
        "failover": 1.5,
        "suspend": 0.7,
    }
    traits = (*actions, "lossy network", "served queues", "weights", "max_jobs")
    popularity = {"mishap": 1.5, "lose machine": 0.7}

    def draw_setup(self, author, setup):
        setup["workers"] = [self._draw_worker(author) for _ in range(author.choice((1, 1, 2, 2)))]
        setup["linger"] = author.choice((0, 1, 3))
        if ending := author.choice((None, "gives_up", "retries_in_bulk")):
            setup[ending] = True
        if author.has("lossy network"):
            setup["loss"] = author.choice((0.03, 0.15))
        if author.has("start worker"):
            setup["workers"].pop()

    def _draw_worker(self, author):
        options = {"concurrency": author.choice((1, 2, 2, 4))}
        if author.wants("weights"):
            options |= {"queues": QUEUES, "weights": {"default": 3, "other": 1}}
        elif author.wants("served queues"):
            options["queues"] = author.choice((QUEUES, QUEUES[::-1], QUEUES[:1]))
        if author.wants("max_jobs"):
            options["max_jobs"] = 3
        return options

    draw_start_worker = _draw_worker

    def _draw_worker_number(self, author):
        return {"worker": author.randrange(2)}

    def _draw_absence(self, author):
        return self._draw_worker_number(author) | {"seconds": author.choice(_AWAY_FOR)}

    draw_kill = draw_lose_machine = draw_stop = _draw_worker_number
    draw_freeze = draw_cut_off = _draw_absence

    def draw_outage(self, author):
        return {"seconds": author.choice(_AWAY_FOR), "partition": author.choice((None, 0, 1, 2))}

    def draw_mishap(self, author):
        who = author.choice((0, 0, 0, 1, *PRODUCERS, "operator"))
        step = {
            "who": who,
            "what": author.choice(MISHAPS),
            "skips": author.choice((0, 0, 1, 2, 4)),
        }
        if who == "operator":
            step["what"] = author.choice(MISHAPS[:4])
        elif who not in PRODUCERS and author.random() < 0.3:
            step["picky"] = True
        is_long = step["what"] in ("freeze", "lost reply") and author.random() < 0.5
        return step | {"seconds": _AWAY_FOR[-1] if is_long else author.choice((0.02, 0.3, 1, 3, 5))}

    def draw_prelude(self, author, step):
        """Otherwise few mishaps would meet a dispatch, or the claim that follows it."""
        if "by" not in step or not author.wants("mishap", 0.2):
            return None
        aim = {"who": author.choice((step["by"], 0)), "skips": author.choice((0, 0, 1))}
        return {"do": "mishap", **self.draw_mishap(author), **aim, "picky": False}

    def draw_failover(self, author):
        return {"behind": author.choice((0.05, 0.5, 2)), "partition": author.randrange(3)}

    def draw_suspend(self, author):
        return {"seconds": author.choice((20, 130, 700, 4000))}

    def do_start_worker(self, **options):
        if sum(worker.is_up for worker in self.world.workers) < 2:
            self.world.note(f"starts {self.world.start_worker(**options).host.name}")

    def do_kill(self, worker=0):
        for child in list(self._worker(worker).children):
            self.world.note(f"kill -9 {child.name}")
            kernel.kill(child)

    def do_lose_machine(self, worker=0):
        lost = self._worker(worker)
        self.world.note(f"{lost.host.name} dies")
        lost.lose()

    def do_stop(self, worker=0):
        stopped = self._worker(worker)
        self.world.note(f"{stopped.host.name} is told to stop")
        stopped.stop()
        self.world.start_worker(concurrency=stopped.options.concurrency)

    def do_freeze(self, seconds, worker=0):
        host = self._take_away(worker, seconds, "freezes")
        host.frozen_until = max(host.frozen_until, kernel.now + seconds)

    def do_cut_off(self, seconds, worker=0):
        host = self._take_away(worker, seconds, "is cut off")
        host.cut_off_until = max(host.cut_off_until, kernel.now + seconds)

    def do_outage(self, seconds, partition=None):
        network = self.world.network
        prefix = "" if partition is None else self._prefix(partition)
        self.world.note(f"{prefix or 'Redis'} is down for {seconds} s")
        network.down_until[prefix] = max(network.down_until.get(prefix, 0), kernel.now + seconds)
        network.trouble(seconds)

    def do_mishap(self, who, what, seconds=0, skips=0, picky=False):
        if who == "operator":
            host = kernel.thread.process.host
        else:
            host = (self.world.producer(who) if who in PRODUCERS else self._worker(who)).host
        host.mishaps.append(Mishap(what, seconds, skips, picky))

    def do_failover(self, behind, partition=0):
        self.world.operate(self._fail_over, behind, partition)

    def _fail_over(self, behind, partition):
        """To a healthy replica, which lacks only the writes that nobody has waited for."""
        world, prefix = self.world, self._prefix(partition)
        if not prefix:
            return
        world.network.fall_behind(prefix)
        kernel.sleep(behind)
        replica = world.network.replicas.pop(prefix)
        world.redis.restore(prefix, replica.dump)
        world.ledger.rollbacks.append((replica.since, kernel.now))
        world.note(f"{prefix} fails over, and goes back to {replica.since:.3f}")

    def do_suspend(self, seconds):
        """A call that waited so long would outlive its receipt, which no real link allows."""
        world = self.world
        is_idle = all(run.ended < kernel.now - 0.1 for run in world.ledger.runs)
        is_quiet = not (world.network.calls_in_flight or world.network.late_copies)
        if is_idle and is_quiet and world.is_calm(kernel.now, inf):
            world.note(f"all machines are suspended for {seconds} s")
            world.pass_time(seconds)

    def heal(self):
        world = self.world
        world.network.loss = 0
        for process in world.ledger.processes:
            process.host.mishaps.clear()
        while not world.is_calm(kernel.now, inf) or world.network.late_copies:
            kernel.sleep(0.5)
        up = [worker.options for worker in world.workers if worker.is_up]
        if not any(len(options.queues) != 1 for options in up):
            world.start_worker(concurrency=2)
        self._judge_leases()

    async def during(self, run):
        """Other runs wait for Redis once more between the look at the lease and `handle`."""
        options = run.job.options | run.options
        if run is run.job.runs[0] and options.keys().isdisjoint(("expires", "idempotent")):
            self.world.expect(
                run.began < run.process.confirmed_at + LEASE / 2 + 0.1,
                "A job starts only within half a lease of word from Redis",
                run,
            )

    def check(self):
        for process in self.world.ledger.processes:
            self.world.expect(
                not process.was_revoked or process.host.lease_at_risk,
                "A worker loses its jobs only if it has itself been away",
                process.name,
            )

    def _judge_leases(self):
        """A lease is at risk from a host's own troubles, if with the others they last long."""
        for host in (worker.host for worker in self.world.workers):
            troubles = [each for each in self.world.network.troubles if each.host in (None, host)]
            is_long = sum(each.ended - each.began for each in troubles) > LEASE / 2
            host.lease_at_risk |= is_long and any(each.host for each in troubles)

    def _worker(self, number):
        up = [worker for worker in self.world.workers if worker.is_up]
        return up[number % len(up)] if up else self.world.start_worker(concurrency=2)

    def _take_away(self, worker, seconds, how):
        host = self._worker(worker).host
        self.world.note(f"{host.name} {how} for {seconds} s")
        self.world.network.trouble(seconds, host, holds_replies=how == "freezes")
        return host

    def _prefix(self, partition):
        prefixes = sorted(self.world.network.prefixes, key=lambda prefix: ("#" in prefix, prefix))
        return prefixes[partition % len(prefixes)] if prefixes else ""
