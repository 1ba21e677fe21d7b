"""Counts, listings, `status()` and `show` agree with each other, and with the ledger."""

from collections import Counter
from math import inf

from simulation.feature import Feature
from simulation.world.kernel import kernel

_STATES = ("ready", "delayed", "waiting", "running", "failed")


class Audit(Feature):
    actions = {"audit": 1.5}
    traits = ("audit",)
    popularity = {"audit": 2}

    def draw_setup(self, author, setup):
        if author.has("audit"):
            setup["surprise_audits"] = 2

    def begin(self):
        self._surprises_left = self.world.setup.get("surprise_audits", 0)

    async def during(self, run):
        """Soon after a start is when most is going on."""
        if self._surprises_left and kernel.chance.random() < 0.3:
            self._surprises_left -= 1
            self.world.operate(self._audit_after, kernel.chance.choice((0, 0.1, 0.3, 2.9)))

    def _audit_after(self, seconds):
        kernel.sleep(seconds)
        with self.world.observing():
            self.do_audit()

    def do_audit(self):
        world, client = self.world, self.world.client
        queues = client.status().queues
        counted = +Counter(
            {(q, state): getattr(queues[q], state) for q in queues for state in _STATES}
        )
        records = list(client.jobs(state=_STATES))
        listed = Counter((record.queue, str(record.state)) for record in records)
        world.expect(counted == listed, "Counts and listings agree", f"{counted} and {listed}")
        for record in records:
            shown, state = client.show(record.id), client.job(record.id).status()
            world.expect(
                record.state == shown.state == state,
                "Listings, status() and show agree",
                f"{record.id} is {record.state}, {state} and {shown.state}",
            )
            world.reach("state", str(state))
            if shown.waiting_for:
                world.reach("wait", shown.waiting_for.partition(":")[0])
        self._check_against_the_ledger({record.id: str(record.state) for record in records})

    def _check_against_the_ledger(self, states):
        world = self.world
        if world.ledger.rollbacks or any(worker.host.lease_at_risk for worker in world.workers):
            return
        for job in world.ledger.jobs:
            if job.stored_at == inf or job.is_duplicate or job.workflow or job.succeeded_at < inf:
                continue
            if world.ledger.acts_on(job, "delete") or "debounce" in job.options:
                continue
            world.expect(job.id in states, "A job that has not ended is listed", job)
            run = job.runs and job.runs[-1]
            is_going = run and run.ended == inf and "get stuck" not in job.does
            if is_going and world.is_calm(run.began, kernel.now):
                rule = "A job that runs is listed as running"
                world.expect(states[job.id] == "running", rule, f"{job} is {states[job.id]}")
