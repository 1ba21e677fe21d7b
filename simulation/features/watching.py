"""`attempt.log`, `ref.watch` and `stalled`: a watcher misses nothing, and a stall is told once."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import combinations
from math import inf

import jobqueue
from jobqueue import State
from simulation.app import SECRET
from simulation.feature import Feature
from simulation.ledger import SUCCESSES, Job
from simulation.world.kernel import Process, kernel

_STALL_AFTER = 2
_TIME_TO_NOTICE = 1
_TIME_TO_ASK_AGAIN = 25
"""A failover that breaks no connection is noticed only when the watcher renews its request."""


@dataclass
class Watcher:
    job: Job
    process: Process
    began: float
    ended: float = inf
    state: State | None = None
    lines: list[str] = field(default_factory=list)


class Watching(Feature):
    actions = {"watch": 6}
    traits = ("log", "stalled", *actions)
    popularity = {"stalled": 0.3}

    def __init__(self, world=None):
        super().__init__(world)
        self._logged = defaultdict(list)
        """By a job's id: each line with its run."""
        self._watchers = []
        self._stalls = []

    def draw_setup(self, author, setup):
        if author.has("stalled"):
            setup["stall_after"] = _STALL_AFTER

    def draw_job(self, author, job):
        if author.wants("log"):
            job["lines"] = author.randint(1, 3)

    def draw_watch(self, author):
        return {"n": author.recent_job()} if author.jobs else None

    def settings_for(self, host):
        return {"stall_after": _STALL_AFTER} if "stall_after" in self.world.setup else {}

    def on_import(self, release):
        if "stall_after" in self.world.setup:
            jobqueue.on("stalled", self._note_stall)

    def _note_stall(self, stall):
        self.world.note(f"the {stall.kind} {stall.name} has stalled")
        self._stalls.append((stall, kernel.now, kernel.time() - stall.since.timestamp()))

    async def during(self, run):
        attempt = run.instance.attempt
        for _ in range(run.job.extras.get("lines", 0)):
            logged = self._logged[attempt.job_id]
            logged.append((line := f"{SECRET} {len(logged)}", run))
            attempt.log(line)

    def do_watch(self, n):
        if (job := self.world.ledger.job(n)) and job.id and job.stored_at < inf:
            watcher = Watcher(job, self.world.producer("watcher"), kernel.now)
            self._watchers.append(watcher)
            kernel.spawn(watcher.process, lambda: self._watch(watcher))

    def _watch(self, watcher):
        try:
            for update in jobqueue.Client().job(watcher.job.id).watch():
                self.world.note(f"{watcher.job} is seen to be {update.state}: {update.lines}")
                watcher.state = update.state
                watcher.lines += update.lines
        except jobqueue.Unavailable:
            self.world.expect(not watcher.state, "A watch outlasts an outage", watcher.job)
        watcher.ended = kernel.now

    def check(self):
        world, began = self.world, kernel.now
        patience = _TIME_TO_ASK_AGAIN if world.ledger.rollbacks else _TIME_TO_NOTICE
        while left := [w.job for w in self._watchers if w.ended == inf and w.process.is_alive]:
            is_early = kernel.now < began + patience or not world.is_calm(kernel.now - 5, inf)
            world.expect(is_early, "A watcher learns that its job has ended", left[0])
            kernel.sleep(0.2)
        for watcher in self._watchers:
            if watcher.state and not world.ledger.rollbacks:
                self._check_lines(watcher)
        for id in self._logged:
            kept = world.client.job(id).logs()
            world.expect(len(set(kept)) == len(kept), "No line is kept twice", kept)
        self._check_stalls()

    def _check_lines(self, watcher):
        world, logged = self.world, self._logged[watcher.job.id]
        seen, detail = Counter(watcher.lines), f"{watcher.job}: {watcher.lines}"
        world.expect(max(seen.values(), default=1) == 1, "No line is seen twice", detail)
        world.expect(seen.keys() <= dict(logged).keys(), "A line is of its own job", detail)
        if watcher.state is not State.SUCCEEDED or watcher.ended == inf:
            return
        runs = [run for run in world.ledger.runs if run.instance.attempt.job_id == watcher.job.id]
        has_succeeded = any(run.outcome in SUCCESSES for run in runs)
        world.expect(has_succeeded, "A watcher is told only of a true success", detail)
        with world.observing():
            kept = world.client.job(watcher.job.id).logs()
        world.expect(watcher.lines == kept or not kept, "A watcher misses no kept line", detail)
        for line, run in logged:
            is_sure = run.outcome in SUCCESSES and not world.is_in_doubt(run)
            is_sure &= watcher.began < run.began and not world.may_be_disowned(run)
            is_sure &= world.is_calm(watcher.began, watcher.ended)
            world.expect(line in seen or not is_sure, "A run's lines come before its end", detail)

    def _check_stalls(self):
        world = self.world
        for stall, _, waited in self._stalls:
            world.expect(waited >= _STALL_AFTER - 0.01, "A stall has lasted its time", stall)
        for (stall, at, _), (other, again, _) in combinations(self._stalls, 2):
            is_prompt = again - at < _STALL_AFTER / 2 and world.is_calm(at - 1, again)
            is_repeat = stall == other and (is_prompt or stall.kind == "key")
            is_repeat &= not world.was_rolled_back(at, again)
            world.expect(not is_repeat, "A stall is announced once", stall)
