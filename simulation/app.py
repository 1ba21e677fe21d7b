"""The app under test: job classes made from a story's options, whose runs go in the ledger."""

import asyncio
from dataclasses import replace

import jobqueue
from simulation.ledger import Failure, Run
from simulation.world.kernel import EPOCH, kernel

SECRET = "private-text"
"""Is in every payload and error."""
_HOOK_TAKES = 0.02


def result_of(job):
    return job.n * 10


def is_async(run):
    return run.options.get("async", False)


async def work(run, seconds):
    """Takes time as a job does that can be interrupted."""
    if is_async(run):
        await asyncio.sleep(seconds)
    else:
        kernel.compute(seconds)


async def call(run, target, method, *arguments, **options):
    """Calls a method that waits, in its async form if the job is async."""
    if is_async(run):
        return await getattr(target, f"a{method}")(*arguments, **options)
    return getattr(target, method)(*arguments, **options)


def drive(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise RuntimeError("a sync job has awaited something")


class App:
    def __init__(self, world):
        self._world = world
        self._verbs = {
            verb: getattr(feature, f"run_{verb.replace(' ', '_')}")
            for feature in world.features
            for verb in feature.verbs
        }

    def define(self, release):
        for name, options in release.options.items():
            release.classes[name] = self._class(name, options)
        for feature in self._world.features:
            feature.on_import(release)

    def _class(self, name, options):
        app = self

        def handle(self) -> int:
            return drive(app._handle(self))

        async def handle_async(self) -> int:
            return await app._handle(self)

        def failed(self, error):
            app._announce(self)

        body = {
            "__module__": "app",
            "__qualname__": name,
            "__annotations__": {"n": int, "key": str, "text": str},
            **options,
            "failed": failed,
        }
        body["handle"] = handle_async if body.pop("async", False) else handle
        for feature in self._world.features:
            feature.declare(body)
        return type(jobqueue.Job)(name, (jobqueue.Job,), body)

    def begin_run(self, instance, call=None):
        world, job, process = self._world, self._job_of(instance), kernel.thread.process
        options, number = process.release.options[job.of], instance.attempt.number
        run = Run(job, instance, process, options, number, kernel.monotonic(), call=call)
        job.runs.append(run)
        world.ledger.runs.append(run)
        world.note(f"{job} starts try {number}")
        world.moments["start"].wake()
        return run

    async def do_verb(self, run):
        for verb in run.job.does[run.job.runs.index(run) :][:1]:
            await self._verbs[verb](run)

    def end_run(self, run):
        run.left_at = kernel.monotonic()
        self._world.note(f"{run.job} ends: {run.outcome}")
        self._world.moments["end"].wake()

    async def _handle(self, instance):
        world, run = self._world, self.begin_run(instance)
        job = run.job
        try:
            for feature in world.features:
                await feature.during(run)
            if job.takes:
                await work(run, job.takes)
            await self.do_verb(run)
            run.outcome = "returned"
        except BaseException as error:
            run.outcome = type(error).__name__
            raise
        finally:
            self.end_run(run)
        return result_of(job)

    def _announce(self, instance):
        job, reason = self._job_of(instance), str(instance.attempt.reason)
        job.failures.append(Failure(kernel.monotonic(), reason, is_announced=False))
        kernel.compute(_HOOK_TAKES)
        job.failures.append(Failure(kernel.monotonic(), reason, is_announced=True))
        self._world.note(f"{job} is announced as failed: {reason}")

    def _job_of(self, instance):
        world, attempt = self._world, instance.attempt
        job = world.ledger.job(instance.n)
        if attempt.scheduled_for:
            job = self._job_of_tick(job, attempt)
        world.expect(
            job.id in (None, attempt.job_id) and instance.text.startswith(SECRET),
            "A job keeps its id and its payload",
            f"{job} was dispatched as {job.id}, and runs as {attempt.job_id}",
        )
        job.id = attempt.job_id
        return job

    def _job_of_tick(self, template, attempt):
        jobs, tick = self._world.ledger.jobs, attempt.scheduled_for.timestamp() - EPOCH
        for job in jobs:
            if (job.n, job.id, job.tick) == (template.n, attempt.job_id, tick):
                return job
        jobs.append(job := replace(template, tick=tick, sent_at=tick, runs=[], failures=[]))
        job.is_refused = False
        return job
