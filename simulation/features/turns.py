"""Who goes next: priorities and fair shares, and no job kept waiting beside an idle worker."""

from itertools import pairwise, permutations
from math import inf

from simulation.feature import Feature
from simulation.features.dispatching import delay_of
from simulation.features.guards import GUARDS
from simulation.features.retries import longest_wait

_CLAIMED_AHEAD = 0.15
"""For how long a worker may have a job before it starts it or gives it back."""
_TIMER_TAKES = 0.01
"""From when a delayed job is due until a worker's call has put it in line."""
_PROMPTLY = 0.5
"""Far less than the time between an idle worker's polls, which would hide a lost signal."""
_POLL = 3


class Turns(Feature):
    options = traits = ("priority", "fair_by")

    def prepare(self):
        self._hand_backs = self.world.network.requests_with(b'"action":"hand_back"')
        """In these, workers gave back jobs that they had claimed ahead."""

    def _was_held_elsewhere(self, job, run):
        """Whether another process had claimed the job ahead when that run's job was claimed."""
        outcome = f'{{"id":"{job.id}","action":"hand_back"'.encode()
        return any(
            outcome in text and abs(at - run.began) < _CLAIMED_AHEAD and process is not run.process
            for at, process, text in self._hand_backs
        )

    def draw_options(self, author, options):
        if author.wants("priority", 0.4):
            options["priority"] = author.choice((-5, 5))
        if author.wants("fair_by"):
            options["fair_by"] = "{key}"

    def draw_dispatch_options(self, author, options):
        if author.wants("priority", 0.4):
            options["priority"] = author.choice((-5, 0, 9))

    def check(self):
        world, ready_by = self.world, {}
        if world.ledger.rollbacks or len(world.releases) > 1:
            return
        for job in world.ledger.jobs:
            if job.runs and not any(
                failure.seen_at < job.started_at + 1 for failure in job.failures
            ):
                ready_by[job] = max(feature.ready_by(job) for feature in world.features)
                self._check_prompt(job.runs[0], ready_by[job])
            for earlier, later in pairwise(job.runs) if _is_unguarded(job) else ():
                if later.number == earlier.number + 1 and earlier.outcome in ("OSError", "Retry"):
                    self._check_prompt(later, earlier.ended + longest_wait(earlier))
        if len(world.network.prefixes) == 1:
            for job, other in permutations(filter(_is_unguarded, ready_by), 2):
                self._check_turn(job, ready_by[job], other)

    def _check_prompt(self, run, ready_by):
        world, until = self.world, ready_by + _PROMPTLY
        if run.began < until or self._was_disturbed(run.job, ready_by, run.began):
            return
        if self._may_follow_a_lost_wake_up(run, ready_by):
            return
        for worker in world.workers:
            queues, slots = worker.options.queues, worker.options.concurrency
            if worker.works_between(ready_by, until) and run.job.queue in (
                queues or [run.job.queue]
            ):
                busy = sum(
                    each.process.host is worker.host
                    and each.began < until
                    and ready_by < each.ended
                    for each in world.ledger.runs
                )
                world.expect(
                    busy >= slots,
                    "An idle worker starts a job at once",
                    f"{run}, though {worker.host.name} had room for it by {ready_by:.3f}",
                )

    def _may_follow_a_lost_wake_up(self, run, ready_by):
        """A machine may have died with the wake-up for an earlier job, which is still in the queue.

        A job that joins others there wakes nobody, so all wait for the next poll.
        """
        ledger = self.world.ledger
        lost = [worker.host for worker in self.world.workers if worker.is_lost]
        deaths = [each.died_at for each in ledger.processes if each.host in lost]
        return any(
            run.began < died_at + _POLL + _PROMPTLY and each.job.sent_at < died_at < ready_by
            for died_at in deaths
            for each in ledger.runs
            if each.job.queue == run.job.queue and each.began > ready_by
        )

    def _check_turn(self, job, ready_by, other):
        if other.is_duplicate:
            return  # A debounced payload runs in the place of the job that it was given to.
        began = other.started_at
        has_passed = ready_by + _CLAIMED_AHEAD < began < job.started_at - _CLAIMED_AHEAD
        if not has_passed or other.queue != job.queue or self._was_disturbed(job, ready_by, began):
            return
        if self._was_held_elsewhere(job, other.runs[0]):
            return
        ahead = job.options.get("priority", 0) - other.options.get("priority", 0)
        tenants = [each.key for each in (job, other) if "fair_by" in each.options]
        detail = f"{other.runs[0]} has passed {job}"
        self.world.expect(ahead <= 0, "Higher priorities go first", detail)
        needs_a_worker = delay_of(job) or (job.workflow and "budget" in self.world.setup)
        has_joined = not needs_a_worker or any(
            worker.works_between(ready_by, ready_by) for worker in self.world.workers
        )
        if ahead == 0 and not tenants and has_joined and "gather" not in other.options:
            joined_by = ready_by + (_TIMER_TAKES if delay_of(job) else 0)
            self.world.expect(other.sent_at < joined_by, "A queue is first in, first out", detail)
        if ahead == 0 and len(set(tenants)) == 2:
            since = began - _CLAIMED_AHEAD
            is_idle = not any(
                since < run.ended and run.began < began + _CLAIMED_AHEAD
                for run in self._runs_of_tenant(job)
            )
            is_busy = any(
                run.began < since and began < run.ended and run.outcome == "returned"
                for run in self._runs_of_tenant(other)
            )
            self.world.expect(
                not (is_idle and is_busy),
                "The tenant with the fewest running jobs goes first",
                detail,
            )

    def _runs_of_tenant(self, job):
        def share(each):
            return each.queue, each.key, each.options.get("priority", 0), "fair_by" in each.options

        runs = self.world.ledger.runs
        return [run for run in runs if share(run.job) == share(job) and _is_unguarded(run.job)]

    def _was_disturbed(self, job, since, until):
        world = self.world
        has_death = any(job.sent_at < each.died_at < until + 1 for each in world.ledger.processes)
        is_paused = any(feature.holds_up(job, since, until) for feature in world.features)
        return has_death or is_paused or since == inf or not world.is_calm(job.sent_at, until)


def _is_unguarded(job):
    return job.options.keys().isdisjoint(GUARDS)
