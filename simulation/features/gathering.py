"""Jobs that share a call of `handle_many`. Each has its own run, from the call's start to its end.

A job's verb gives that job's own result, but `raise` and a timeout end the whole call.
"""

import asyncio
from math import inf

import jobqueue
from simulation.app import App, drive, result_of, work
from simulation.feature import Feature
from simulation.features.guards import GUARDS
from simulation.features.retries import tries_of

_WITHIN = 0.3
_END_THE_CALL = (OSError, jobqueue.JobTimeout, jobqueue.JobCancelled, asyncio.CancelledError)


class Gathering(Feature):
    options = traits = ("gather",)
    never_together = (("gather", "idempotent"),)
    waits = ("gather",)

    def draw_options(self, author, options):
        if author.wants("gather", 0.7):
            options["gather"] = (author.choice((2, 3, 10)), author.choice((None, "{key}")))

    def reconcile_options(self, options):
        fit_to_gathering(options)

    def draw_job(self, author, job):
        """The other rules take a run that will not stop for its own job's doing."""
        if "does" in job and "gather" in author.story.classes[job["of"]]:
            job["does"] = ["hang" if verb == "get stuck" else verb for verb in job["does"]]

    def declare(self, body):
        if "gather" not in body:
            return
        size, by = body["gather"]
        body["gather"], call = jobqueue.Gather(size, within=_WITHIN, by=by), self._call

        def handle_many(cls, jobs) -> list[int | Exception]:
            return drive(call(jobs))

        async def handle_many_async(cls, jobs) -> list[int | Exception]:
            return await call(jobs)

        is_async = asyncio.iscoroutinefunction(body.pop("handle"))
        body["handle_many"] = classmethod(handle_many_async if is_async else handle_many)

    async def _call(self, instances):
        app, call = App(self.world), object()
        runs = [app.begin_run(instance, call) for instance in instances]
        self._check_group(runs)
        try:
            for run in runs:
                for feature in self.world.features:
                    await feature.during(run)
            if takes := max(run.job.takes for run in runs):
                await work(runs[0], takes)
            results = [await self._result(app, run) for run in runs]
        except BaseException as error:
            results = [error] * len(runs)
            for run in runs:
                run.wait = None
            raise
        finally:
            for run, result in zip(runs, results, strict=True):
                is_error = isinstance(result, BaseException)
                run.outcome = type(result).__name__ if is_error else "returned"
                app.end_run(run)
        return results

    async def _result(self, app, run):
        try:
            await app.do_verb(run)
        except Exception as error:
            if type(error) in _END_THE_CALL:
                raise
            return error
        return result_of(run.job)

    def _check_group(self, runs):
        expect, detail = self.world.expect, [str(run) for run in runs]
        size, by = runs[0].options["gather"]
        expect(len(runs) <= size, "No group is larger than its size", detail)
        expect(not by or len({run.job.key for run in runs}) == 1, "A group has one key", detail)
        has_last_try = any(run.number >= tries_of(run.options) for run in runs)
        expect(len(runs) == 1 or not has_last_try, "A last try runs alone", detail)

    def ready_by(self, job):
        """When it began to wait for others depends on all else that has held it up."""
        return inf if "gather" in job.options else 0

    def holds_up(self, job, since, until):
        return "gather" in job.options


def fit_to_gathering(options):
    if "gather" not in options:
        return
    options.pop("idempotent", None)
    if options.get("tries") == 1:
        options["tries"] = 2
    for deadline in ("expires", "retry_for"):
        if options.get(deadline, inf) <= _WITHIN:
            options[deadline] = 2 * _WITHIN
    size, by = options["gather"]
    guards = [kind for kind in GUARDS if kind in options]
    if "ordered_by" not in options:
        is_keyed = "partition_by" in options or any("{" in options[kind][0] for kind in guards)
        options["gather"] = size, "{key}" if is_keyed else by
    elif "partition_by" in options or "{" not in options["ordered_by"]:
        del options["gather"]
    else:  # Only jobs of different keys can meet.
        options["gather"] = size, None
        options.update({kind: ("all", options[kind][1]) for kind in guards})
