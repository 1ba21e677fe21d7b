"""Delays and expiry: no job starts too early or too late."""

from math import inf

from simulation.feature import Feature
from simulation.features.dispatching import delay_of

_STARTS_WITHIN = 0.15
"""Of its worker's look at the deadline."""


class Deadlines(Feature):
    options = traits = ("expires",)
    popularity = {"expires": 1.3}

    def prepare(self):
        self._start_notes = self.world.network.requests_with(b'"kind":"started"')
        """In these, workers told Redis that they were starting jobs."""

    def _may_have_started_unseen(self, job, deadline):
        """Its worker said so in time, and was stopped before `handle`. Redis cannot know that."""
        note = f'{{"id":"{job.id}","kind":"started"'.encode()
        return any(
            note in text and at < deadline and process is not job.runs[0].process
            for at, process, text in self._start_notes
        )

    def draw_options(self, author, options):
        if author.wants("expires"):
            options["expires"] = author.choice((0.4, 1.5, 3))

    def draw_dispatch_options(self, author, options):
        if author.wants("expires", 0.2):
            options["expires"] = author.choice((0.4, 1.5))

    def check(self):
        world = self.world
        for job in world.ledger.jobs:
            if job.runs:
                world.expect(
                    job.started_at >= job.sent_at + delay_of(job) - 0.001
                    or world.ledger.acts_on(job, "hurry")
                    or world.ledger.acts_on(job, "retry", until=job.started_at),
                    "No job starts before its time",
                    job.runs[0],
                )
            if "expires" in job.options and job.runs and not self._is_scheduled_too(job):
                self._check_not_late(job)
            if "retry_for" not in job.options and not world.ledger.acts_on(job, "hurry"):
                for failure in job.failures:
                    if failure.reason == "expired":
                        self._check_not_expired_early(job, failure)

    def _is_scheduled_too(self, job):
        """The ledger knows nothing of the ticks that a unique job has stood for."""
        ticks = (each for each in self.world.ledger.jobs if "schedule" in each.options)
        return "unique" in job.options and any(each.of == job.of for each in ticks)

    def _check_not_late(self, job):
        world, run = self.world, job.runs[0]
        deadline = max(
            self._due_by(each) + each.options.get("expires", inf) for each in self._merged(job)
        )
        world.expect(
            run.began < deadline + _STARTS_WITHIN
            or world.ledger.acts_on(job, "retry", until=run.began)
            or self._may_have_started_unseen(job, deadline)
            or world.network.may_hold_a_reply(deadline + 0.01, run.began, run.process.host),
            "A job that has expired never starts",
            f"{run}, though it expired by {deadline:.3f}",
        )

    def _check_not_expired_early(self, job, failure):
        world = self.world
        for each in self._merged(job):
            is_newer = each is job or (
                each.stored_at < failure.seen_at
                and not world.ledger.acts_on(job, "retry", until=each.stored_at)
            )
            deadline = each.sent_at + each.options.get("expires", inf)
            world.expect(
                failure.seen_at > deadline + (delay_of(job) if each is job else 0) - 0.01
                or not is_newer,
                "No job expires before its time",
                f"{each} had expired by {failure.seen_at:.3f}",
            )
        # Its hook may be called after it has been retried.
        over_at = min([failure.seen_at, *(act.began for act in world.ledger.acts_on(job, "retry"))])
        world.expect(
            all(run.began > over_at or self._may_be_unknown(run) for run in job.runs),
            "A job that has started no longer expires",
            job,
        )

    def _may_be_unknown(self, run):
        return self.world.was_rolled_back(run.began, run.ended)

    def _merged(self, job):
        """A unique job gets the time of each dispatch that it stands for."""
        if "unique" not in job.options:
            return [job]
        rivals = (
            each for each in self.world.ledger.jobs if (each.of, each.key) == (job.of, job.key)
        )
        return [each for each in rivals if each.id in (job.id, None) and each.sent_at < inf]

    def _due_by(self, job):
        if "debounce" in job.options:
            return inf  # It may wait for an earlier job of its key.
        if job.tick is not None:
            return job.tick
        if job.workflow:
            return job.workflow.turn_by(job, self.world)
        return job.left_at + delay_of(job)
