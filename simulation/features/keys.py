"""Unique, debounced and ordered jobs."""

from collections import defaultdict
from itertools import combinations, permutations, product
from math import inf

from simulation.feature import Feature
from simulation.features.dispatching import delay_of

_DEBOUNCE = 0.4
_MOST_PERIODS = 5


def unique_key(job):
    """None if it has none. With `unique = True` the payload's number is part of it."""
    unique = job.options.get("unique")
    return unique and (job.of, job.n if unique is True else job.key)


def _ordering_key(job):
    return job.options.get("ordered_by"), job.key


class Keys(Feature):
    options = traits = ("unique", "debounce", "unique_until", "ordered_by", "skip_failed")
    popularity = {"ordered_by": 1.5, "skip_failed": 1.5, "debounce": 1.2, "unique_until": 0.7}
    never_together = (*product(options[:3], options[3:]), ("debounce", "unique_until"))
    waits = ("unique", "order")

    def draw_options(self, author, options):
        if author.wants("debounce"):
            options |= {"unique": "{key}", "debounce": _DEBOUNCE}
        elif author.wants("unique_until"):
            options |= {"unique": "{key}", "unique_until": "started"}
        elif author.wants("unique"):
            options["unique"] = author.choice(("{key}", "{key}", "{key}", True))
        elif author.wants("ordered_by", 0.8):
            options["ordered_by"] = "line:{key}"
            if author.wants("skip_failed"):
                options["skip_failed"] = True

    def excuses(self, job):
        """A job that stands for it has to succeed in its place."""
        if "debounce" in job.options:
            return any(self._supersedes(other, job) for other in self._rivals(job))
        return job.is_duplicate and any(
            other.id == job.id and not other.is_duplicate and other.succeeded_at < inf
            for other in self._rivals(job)
        )

    def ready_by(self, job):
        ledger, started_at = self.world.ledger, job.started_at
        if "ordered_by" in job.options:
            line = [each for each in ledger.jobs if _ordering_key(each) == _ordering_key(job)]
            return max(
                (e.succeeded_at for e in line if e is not job and not job.came_before(e)), default=0
            )
        if "debounce" in job.options:
            return inf
        rivals = self._rivals(job) if unique_key(job) else ()
        return max(
            (run.ended for each in rivals for run in each.runs if run.began < started_at), default=0
        )

    def _rivals(self, job):
        key = unique_key(job)
        return [
            each for each in self.world.ledger.jobs if each is not job and unique_key(each) == key
        ]

    def _supersedes(self, newer, job):
        is_applied = newer.succeeded_at < inf or self.world.ledger.acts_on(newer, "delete")
        is_sent = newer.sent_at < inf and not newer.is_refused
        return is_sent and is_applied and not newer.came_before(job)

    def check(self):
        unique, ordered = defaultdict(list), defaultdict(list)
        for job in self.world.ledger.jobs:
            if job.is_owed and unique_key(job):
                unique[unique_key(job)].append(job)
            elif job.is_owed and "ordered_by" in job.options:
                ordered[_ordering_key(job)].append(job)
        for jobs in unique.values():
            options = jobs[0].options
            if "unique_until" not in options:
                self._check_one_at_a_time(jobs)
            for job in jobs if "debounce" in options else ():
                self._check_quiet(job)
            check_pair = self._check_debounced if "debounce" in options else self._check_unique
            for first, second in permutations(jobs, 2):
                check_pair(first, second)
        for jobs in ordered.values():
            self._check_one_at_a_time(jobs)
            for first, second in permutations(jobs, 2):
                if first.came_before(second) and first.accepted_at < inf:
                    self._check_order(first, second)

    def _check_one_at_a_time(self, jobs):
        world = self.world
        runs = [run for job in jobs for run in job.runs if not world.may_be_disowned(run)]
        for one, other in combinations(runs, 2):
            # With `unique = True`, a payload that has been mended is another key.
            if one.options.get("unique") is not True or one.instance.text == other.instance.text:
                rule = "Runs of one key never overlap"
                world.expect(not one.overlaps(other), rule, f"{one} and {other}")

    def _check_unique(self, first, second):
        world = self.world
        if second.is_duplicate:
            world.expect(not second.runs, "A duplicate does not run", second)
        if first.is_duplicate or second.stored_at == inf:
            return
        if second.is_duplicate and second.id == first.id and first.runs:
            last = first.runs[-1]
            is_until_started = "unique_until" in first.options
            held_until = first.runs[0].began if is_until_started else last.ended + 0.1
            world.expect(
                second.sent_at < held_until
                or (last.outcome not in ("returned", "Skip") and not is_until_started)
                or any(map(world.is_in_doubt, first.runs))
                or world.ledger.acts_on(first, "retry")
                or not world.is_calm(last.began, second.sent_at),
                "A duplicate stands for a job that still holds the key",
                f"{second} was taken for a duplicate of {first}",
            )
        if not second.is_duplicate and first.stored_at < second.sent_at:
            world.expect(
                self._may_have_let_go(first, second.stored_at),
                "There is one unfinished job for a unique key",
                f"{second} was queued beside {first}",
            )

    def _may_have_let_go(self, job, until):
        world = self.world
        if "unique_until" in job.options:
            is_taken = job.started_at < until + 0.2 or not world.is_calm(job.sent_at, until)
            has_death = any(job.sent_at < each.died_at for each in world.ledger.processes)
            if is_taken or has_death or len(world.releases) > 1:
                return True
        has_ended = job.succeeded_at < until or world.ledger.acts_on(job, "delete", until=until)
        # It may be deleted before a worker records that as a failure.
        expires_at = job.sent_at + delay_of(job) + job.options.get("expires", inf)
        has_expired = expires_at < until and not job.runs
        return has_ended or has_expired or may_have_failed(job, until)

    def _check_quiet(self, job):
        """Once its key has been quiet a job is due, and stays so whatever else is dispatched."""
        ledger = self.world.ledger
        rivals = self._rivals(job)
        if not job.runs or any(each.id is None for each in rivals) or job.tick is not None:
            return
        burst = [job, *(each for each in rivals if each.id == job.id)]
        quiet_at = min(
            each.sent_at + _DEBOUNCE
            for each in burst
            if not any(
                each.came_before(o) and o.stored_at < each.sent_at + _DEBOUNCE for o in burst
            )
        )
        overdue_at = min(each.sent_at for each in burst) + _MOST_PERIODS * _DEBOUNCE
        self.world.expect(
            job.started_at > min(quiet_at, overdue_at) - 0.001
            or any(ledger.acts_on(each, "hurry") for each in burst)
            or ledger.acts_on(job, "retry", until=job.started_at),
            "A debounced job waits until its key is quiet",
            job.runs[0],
        )

    def _check_debounced(self, older, newer):
        world, ledger = self.world, self.world.ledger
        if not older.came_before(newer) or not older.runs:
            return
        last = older.runs[-1]
        # A failover may forget both. The newer one then runs again, or one that has replaced it.
        heirs = [newer, *(each for each in self._rivals(newer) if newer.came_before(each))]
        is_redone = ledger.rollbacks and any(r.began > last.began for e in heirs for r in e.runs)
        asked = [act for act in ledger.acts_on(older, "retry") if not act.is_bulk]
        world.expect(
            last.began < newer.succeeded_at or asked or is_redone or world.may_be_disowned(last),
            "The last debounced payload is the last applied",
            f"{last} comes after the success of {newer}",
        )
        if newer.stored_at < older.sent_at + _DEBOUNCE and self._begins_a_burst(older):
            rule = "Only the latest debounced payload runs"
            world.expect(ledger.acts_on(older, "hurry"), rule, f"{last}, though {newer} had come")

    def _begins_a_burst(self, job):
        """Any other may join a job that is due, and start before the next dispatch."""
        earlier = (each for each in self._rivals(job) if not job.came_before(each))
        return not (job.is_duplicate or any(each.id in (job.id, None) for each in earlier))

    def _check_order(self, first, second):
        world, rule = self.world, "The jobs of an ordering key run in order"
        for run in second.runs:
            is_skipped = first.options.get("skip_failed") and may_have_failed(first, run.began)
            if is_skipped or (world.may_be_disowned(run) and not world.ledger.rollbacks):
                continue
            is_deleted = world.ledger.acts_on(first, "delete", until=run.began)
            world.expect(
                first.succeeded_at < run.began or is_deleted, rule, f"{run} passed {first}"
            )
            for late in first.runs:
                is_zombie = late.process.host.lease_at_risk and world.may_be_disowned(late)
                world.expect(late.began < run.began or is_zombie, rule, f"{late} follows {run}")


def may_have_failed(job, until):
    """A failure with a redrive to come calls no hook, and one that is deleted may not be seen."""
    has_erred = any(run.began < until and run.outcome != "returned" for run in job.runs)
    has_deadline = "expires" in job.options or "retry_for" in job.options
    if job.failures:
        return has_erred or has_deadline or job.failures[0].reason not in ("error", "timeout")
    may_redrive = any("redrive" in each for each in (job.options, *(r.options for r in job.runs)))
    return may_redrive and (has_erred or has_deadline)
