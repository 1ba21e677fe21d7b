"""Steps and checkpoints: what a job has stored, it does not do again."""

from collections import defaultdict

from simulation.app import SECRET, call, work
from simulation.feature import Feature

_STEP_TAKES = 0.05


class Steps(Feature):
    traits = ("steps", "checkpoints")

    def __init__(self, world=None):
        super().__init__(world)
        self._stored = defaultdict(dict)
        """For each job, the results that its steps have returned."""
        self._cursors = defaultdict(list)
        self._repeats = []
        self._resumptions = []

    def draw_job(self, author, job):
        for trait in self.traits:
            if author.wants(trait):
                job[trait] = author.randint(1, 3)

    async def during(self, run):
        for number in range(run.job.extras.get("steps", 0)):
            await self._step(run, f"step {number}")
        if rows := run.job.extras.get("checkpoints"):
            attempt = run.instance.attempt
            self._resumptions.append((run, attempt.cursor, list(self._cursors[run.job])))
            for row in range(attempt.cursor or 0, rows):
                await work(run, _STEP_TAKES)
                self._cursors[run.job].append((run, row + 1))
                await call(run, attempt, "checkpoint", row + 1)
                attempt.progress(row + 1, rows)

    async def _step(self, run, name):
        stored, expected = self._stored[run.job], f"{SECRET} {run.job.n} {name}"

        def effect() -> str:
            if name in stored:
                self._repeats.append((name, stored[name], run))
            return expected

        result = await call(run, run.instance, "step", name, effect)
        self.world.expect(result == expected, "A step returns what it has stored", run)
        stored.setdefault(name, run)
        await work(run, _STEP_TAKES)

    def check(self):
        world = self.world
        for name, first, again in self._repeats:
            world.expect(
                first.overlaps(again)
                or (world.may_be_disowned(again) and again.process.host.lease_at_risk),
                "A stored step never runs again",
                f"{name} of {first} is repeated by {again}",
            )
        for run, cursor, earlier in self._resumptions:
            sure = [row for each, row in earlier if not world.is_in_doubt(each)]
            world.expect(
                (cursor or 0) >= max(sure, default=0) or world.may_be_disowned(run),
                "A job resumes at its last checkpoint",
                f"{run} has the cursor {cursor}",
            )
            rule = "A job's cursor is one of its own checkpoints"
            world.expect(cursor is None or cursor in (row for _, row in earlier), rule, run)
