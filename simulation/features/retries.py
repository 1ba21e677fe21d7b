"""Tries, backoff, timeouts, crashes and redrives: what may follow a run, and why a job may fail."""

from itertools import pairwise
from math import inf

import jobqueue
from simulation.app import SECRET, is_async, work
from simulation.feature import Feature
from simulation.ledger import SUCCESSES
from simulation.world.kernel import kernel

_TIMEOUT = 1.5
_ASKED_WAIT = 0.6
_STOPS = ("JobTimeout", "CancelledError")
_SPEND_A_TRY = ("OSError", "Retry", *_STOPS)
_FINAL = ("Fail", "PermissionError")
_CRASHES_TO_FAIL = 4
_TIME_TO_STOP = 2


def tries_of(options):
    return options.get("tries", 3) or inf


def least_wait(run):
    if run.wait is not None:
        return run.wait
    backoff = run.options.get("backoff")
    if backoff is None:
        return 0.75 * 2 ** (run.number - 1)
    return backoff[min(run.number, len(backoff)) - 1]


def longest_wait(run):
    has_jitter = run.wait is None and "backoff" not in run.options
    return least_wait(run) * (1.25 / 0.75 if has_jitter else 1)


class Retries(Feature):
    options = (
        "tries",
        "backoff",
        "timeout",
        "retry_on",
        "fail_on",
        "retry_for",
        "idempotent",
        "redrive",
    )
    verbs = ("raise", "Fail", "Retry", "Release", "Skip", "denied", "hang", "get stuck", "crash")
    traits = (*options, *verbs)
    popularity = {
        "raise": 3,
        "tries": 2,
        "Fail": 1.5,
        "fail_on": 0.5,
        "retry_on": 0.5,
        "crash": 0.5,
    }
    waits = ("overrun", "alone")

    def __init__(self, world=None):
        super().__init__(world)
        self._crashes = []

    def draw_options(self, author, options):
        if author.wants("tries"):
            options["tries"] = author.choice((1, 2, 2, 4, None))
        if author.wants("backoff") or tries_of(options) > 3 or author.random() < 0.5:
            options["backoff"] = author.choice(([0], [0.2], [0.1, 1]))
        if any(author.wants(trait, 0.7) for trait in ("timeout", "hang", "get stuck")):
            options["timeout"] = _TIMEOUT
        if author.wants("fail_on") or author.wants("denied"):
            options["fail_on"] = True
        if author.wants("retry_on"):
            options["retry_on"] = True
        if author.wants("retry_for"):
            options["retry_for"] = author.choice((0.5, 2, 4))
        if author.wants("idempotent"):
            options["idempotent"] = False
        if author.wants("redrive"):
            options["redrive"] = author.choice(([0.5], [1, 2]))

    def allows(self, verb, options):
        if verb == "get stuck" and options.get("async"):
            return False
        return "timeout" in options or verb not in ("hang", "get stuck")

    def declare(self, body):
        if body.get("fail_on"):
            body["fail_on"] = PermissionError
        if body.get("retry_on"):
            body["retry_on"] = lambda error: not isinstance(error, PermissionError)

    async def run_raise(self, run):
        raise OSError(SECRET)

    async def run_denied(self, run):
        is_final = run.options.keys() & {"fail_on", "retry_on"}
        raise PermissionError(SECRET) if is_final else OSError(SECRET)

    async def run_Fail(self, run):
        raise jobqueue.Fail(SECRET)

    async def run_Skip(self, run):
        raise jobqueue.Skip(SECRET)

    async def run_Retry(self, run):
        run.wait = _ASKED_WAIT
        raise jobqueue.Retry(after=run.wait)

    async def run_Release(self, run):
        run.wait = _ASKED_WAIT
        raise jobqueue.Release(after=run.wait)

    async def run_hang(self, run):
        await work(run, 10 if "timeout" in run.options else 0)

    async def run_get_stuck(self, run):
        if not is_async(run):
            kernel.sleep(_TIMEOUT + (2, 6)[run.job.n % 2])

    async def run_crash(self, run):
        self._crashes.append(run)
        kernel.kill(run.process)

    def check(self):
        for job in self.world.ledger.jobs:
            for run in job.runs:
                self._check_run(run)
            for earlier, later in pairwise(job.runs):
                self._check_sequel(earlier, later)
            self._check_crashes(job)
            for failure in job.failures:
                self.world.reach("reason for failing", failure.reason)
                self.world.expect(
                    self._may_fail(job, failure),
                    "A job fails only for a reason that the docs give",
                    f"{job} had failed as {failure.reason} by {failure.seen_at:.3f}",
                )

    def _check_crashes(self, job):
        world = self.world
        for position, run in enumerate(job.runs[_CRASHES_TO_FAIL:]):
            before = job.runs[position : position + _CRASHES_TO_FAIL]
            world.expect(
                not all(each in self._crashes for each in before)
                or world.ledger.acts_on(job, "retry", before[0].began, run.began)
                or not world.is_calm(before[0].began, run.began)
                or any(worker.is_lost for worker in world.workers)
                or world.ledger.rollbacks,
                "A job that kills its process fails within four runs",
                run,
            )

    def _check_run(self, run):
        world, job, seconds = self.world, run.job, run.ended - run.began
        limit = run.options.get("timeout", 60)
        is_cancelled = world.ledger.acts_on(job, "delete", until=run.ended)
        if run.outcome in _STOPS:
            world.expect(seconds > limit - 0.05 or is_cancelled, "No timeout comes early", run)
        in_call = [each for each in world.ledger.runs if run.call and each.call is run.call]
        may_be_stuck = any("get stuck" in each.job.does for each in (run, *in_call))
        if not may_be_stuck and world.is_calm(run.began, run.ended):
            world.expect(seconds < limit + _TIME_TO_STOP, "A timeout stops the job", run)
        most = max(tries_of(release.options.get(job.of, {})) for release in world.releases)
        world.expect(run.number <= most or len(world.releases) > 1, "`tries` is not exceeded", run)
        if run is job.runs[0] and not self._may_have_timed_out_unseen(job):
            world.expect(run.number == 1, "Only a job's own failure spends a try", run)
        if self._is_final(run) and not run.options.get("redrive") and not is_cancelled:
            reported_by = world.network.calm_again(run.ended + 0.1, run.process.host) + 0.9
            world.expect(
                any(each.is_announced and each.seen_at > run.began for each in job.failures)
                or world.ledger.acts_on(job, "delete", until=reported_by),
                "Every final failure is announced",
                run,
            )

    def _may_have_timed_out_unseen(self, job):
        """A frozen process can time a job out while it is being decoded."""
        return not self.world.is_calm(job.sent_at, job.started_at)

    def _is_final(self, run):
        if self.world.is_in_doubt(run):
            return False
        if run.outcome in _STOPS and run.options.get("idempotent") is False:
            return True
        is_last = run.outcome in _SPEND_A_TRY and run.number >= tries_of(run.options)
        return is_last or run.outcome in _FINAL

    def _check_sequel(self, earlier, later):
        world, job, detail = self.world, earlier.job, f"{earlier} is followed by {later}"
        is_disowned = world.may_be_disowned(earlier) or world.may_be_disowned(later)
        world.expect(
            not earlier.overlaps(later) or is_disowned, "Two runs of a job never overlap", detail
        )
        if is_disowned:
            return
        is_retried = world.ledger.acts_on(job, "retry", earlier.began, later.began)
        is_in_doubt = world.is_in_doubt(earlier) or self._has_raced_its_timeout(earlier)
        is_cut_short = earlier.outcome in (None, *_STOPS, *SUCCESSES)
        if earlier.options.get("idempotent") is False and is_cut_short:
            world.expect(
                any(not act.is_bulk for act in is_retried),
                "A run with `idempotent = False` that is cut short is repeated only by its id",
                detail,
            )
        if is_in_doubt:
            rule = "Only a job's own failure spends a try"
            is_own = earlier.outcome or earlier.ended - earlier.began > _TIMEOUT
            # A run that a failover has made Redis forget may time out beside this one.
            stuck_beside = sum(
                run.began < earlier.began < run.ended and run.ended - run.began > _TIMEOUT
                for run in job.runs
            )
            world.expect(later.number <= earlier.number + bool(is_own) + stuck_beside, rule, detail)
            return
        world.expect(earlier.outcome not in SUCCESSES, "A job that succeeds runs no more", detail)
        if not (later.number == 1 and (is_retried or self._may_be_redriven(earlier, later))):
            world.expect(not self._is_final(earlier), "A failed job stays failed", detail)
            self._check_next_try(earlier, later, detail)

    def _has_raced_its_timeout(self, run):
        return run.outcome not in _STOPS and run.ended - run.began > run.options.get("timeout", 60)

    def _check_next_try(self, earlier, later, detail):
        world, job = self.world, earlier.job
        if earlier.outcome == "Suspended":
            world.expect(later.number == 1, "The count of tries starts again after a wait", detail)
            return
        number = earlier.number + (earlier.outcome in _SPEND_A_TRY)
        world.expect(later.number == number, "Each failed run spends one try", detail)
        if earlier.outcome in ("Release", "OSError", "Retry"):
            world.expect(
                later.began >= earlier.ended + least_wait(earlier)
                or world.ledger.acts_on(job, "hurry", earlier.began, later.began),
                "A retry waits for its backoff",
                detail,
            )
        if "retry_for" in job.options and world.is_calm(earlier.began, later.began):
            first = earlier
            for run in reversed(job.runs[: job.runs.index(earlier)]):
                if first.number == 1:
                    break
                first = run
            world.expect(
                later.began < first.began + job.options["retry_for"] + 0.1,
                "No retry comes later than `retry_for` allows",
                detail,
            )

    def _may_be_redriven(self, earlier, later):
        """Redrives of rounds that have expired without a run cannot be seen, or counted."""
        job = earlier.job
        ladder = earlier.options.get("redrive") or later.options.get("redrive")
        if not ladder or earlier.outcome in _FINAL:
            return False
        if "retry_for" in job.options:
            return True
        acts = self.world.ledger.acts_on(job, "retry", until=later.began)
        since = max((act.ended for act in acts), default=0)
        rounds = sum(self._is_final(run) for run in job.runs if since < run.began <= earlier.began)
        is_on_time = later.began >= earlier.began + min(ladder)
        return self._is_final(earlier) and rounds <= len(ladder) and is_on_time

    def _may_fail(self, job, failure):
        world, until = self.world, failure.seen_at
        runs = [run for run in job.runs if run.began < until]
        deaths = sum(job.sent_at < each.died_at < until for each in world.ledger.processes)
        is_troubled = not world.is_calm(job.sent_at, until) or world.ledger.rollbacks
        classes = [release.options.get(job.of) for release in world.releases]
        is_late = [run for run in runs if run.ended - run.began > _TIMEOUT - 0.05]
        match failure.reason:
            case "error":
                last_tries = [run for run in runs if run.number >= tries_of(run.options)]
                is_member = job.workflow or job.is_in_batch_of_children
                if is_member and len(classes) > 1 and len(world.network.prefixes) > 1:
                    return True  # Its class may have gained a guard in another partition.
                return any(run.outcome in _FINAL for run in runs) or any(
                    run.outcome in _SPEND_A_TRY for run in last_tries
                )
            case "timeout":
                return is_troubled or any(run.number >= tries_of(run.options) for run in is_late)
            case "crash":
                return deaths >= _CRASHES_TO_FAIL
            case "outcome_unknown":
                has_raised = any(run.outcome in (*_FINAL, *_SPEND_A_TRY) for run in runs)
                if has_raised and any(self._may_fail(each, failure) for each in job.waited_for):
                    return True
                is_unrepeatable = any(each and each.get("idempotent") is False for each in classes)
                return is_unrepeatable and (deaths or is_late or is_troubled)
            case "expired":
                return "retry_for" in job.options or "expires" in job.options
        return None in classes or any("job_name" in options for options in classes)
