"""`idempotency_key`: a dispatch can be repeated until it is answered, and stores one job."""

from collections import defaultdict
from math import inf

import jobqueue
from simulation.feature import Feature
from simulation.features.dispatching import accept, send
from simulation.world.kernel import kernel


class Idempotency(Feature):
    actions = {"dispatch once": 5}
    traits = adds_jobs = tuple(actions)
    options = ("idempotency_key",)
    never_together = tuple(
        ("idempotency_key", name)
        for name in (
            "at",
            "debounce",
            "schedule",
            "transaction",
            "unique",
            "unique_until",
            "workflow",
        )
    )

    def __init__(self, world=None):
        super().__init__(world)
        self._jobs = defaultdict(list)

    def draw_dispatch_once(self, author):
        if not (job := author.job(without=("unique",))):
            return None
        step = {"by": author.producer(), "job": job, "name": author.randint(1, 2)}
        return step | ({"delay": 2} if author.wants("delay", 0.3) else {})

    def do_dispatch_once(self, job, name=1, by="web1", **options):
        options["idempotency_key"] = f"{job['of']}:{name}"
        self.world.act(self.world.producer(by), lambda: self._dispatch(job, options))

    def _dispatch(self, spec, options):
        job, instance = self.world.new_job(spec, options)
        self._jobs[options["idempotency_key"]].append(job)
        send([job])
        while job.ref is None:
            try:
                accept([job], [instance.dispatch(**options)])
            except jobqueue.Unavailable:
                self.world.note(f"the dispatch of {job} raises Unavailable, and is repeated")
                kernel.sleep(0.5)
        self.world.note(f"dispatched {job} as {options['idempotency_key']}: {job.ref}")

    def settle(self):
        """The one that was stored is owed in place of all."""
        for jobs in self._jobs.values():
            stored = max(
                jobs, key=lambda job: (bool(job.runs or job.failures), not job.is_duplicate)
            )
            stored.accepted_at = min(job.accepted_at for job in jobs)
            for job in jobs:
                if job is not stored:
                    job.accepted_at = job.stored_at = inf

    def check(self):
        for key, jobs in self._jobs.items():
            ids, ran = {job.id for job in jobs if job.id}, [job for job in jobs if job.runs]
            self.world.expect(
                len(ids) <= 1 and len(ran) <= 1, "A key stores one job", f"{key}: {ids}"
            )
