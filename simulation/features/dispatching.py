"""Dispatching, and the promise that an accepted job is never lost."""

from datetime import UTC, datetime
from itertools import combinations

import jobqueue
from simulation.app import result_of
from simulation.feature import Feature, all_features
from simulation.world.kernel import EPOCH, kernel

QUEUES = ("default", "other")
_KEEP_RESULT = 1800


def arguments_of(options):
    """For `dispatch`. A story gives `at` in seconds from the step."""
    if "at" not in options:
        return options
    return options | {"at": datetime.fromtimestamp(EPOCH + kernel.now + options["at"], UTC)}


def delay_of(job):
    return job.options.get("delay", job.options.get("at", 0))


def send(jobs):
    call = object()
    for job in jobs:
        job.sent_at, job.call = kernel.now, call


def accept(jobs, refs):
    for job, ref in zip(jobs, refs, strict=True):
        job.accepted_at = min(job.accepted_at, kernel.monotonic())
        job.stored_at, job.left_at, job.ref = kernel.now, min(job.left_at, kernel.now), ref
        job.id, job.is_duplicate = ref.id, ref.duplicate


class Dispatching(Feature):
    options = ("queue", "delay", "at", "keep_result", "history", "async", "middleware")
    never_together = (("delay", "at"),)
    traits = (*options, "bulk", "by name", "large")
    popularity = {"bulk": 2, "delay": 1.5}
    actions = {"dispatch": 10}
    adds_jobs = ("dispatch",)

    def draw_options(self, author, options):
        drawn = {
            "queue": "other",
            "keep_result": _KEEP_RESULT,
            "history": False,
            "async": True,
            "middleware": True,
        }
        options |= {name: value for name, value in drawn.items() if author.wants(name, 0.5)}

    def draw_job(self, author, job):
        if author.wants("large", 0.3):
            job["padding"] = 9000

    def draw_dispatch_options(self, author, options):
        if author.wants("delay", 0.4):
            options["delay"] = author.choice((0.3, 2, 6))
        elif author.wants("at", 0.3):
            options["at"] = author.choice((0.3, 2))
        if author.wants("queue", 0.15):
            options["queue"] = author.choice(QUEUES)

    def draw_dispatch(self, author):
        jobs = [author.job() for _ in range(author.randint(2, 5) if author.wants("bulk") else 1)]
        step = {"by": author.producer(), "jobs": jobs, **author.dispatch_options()}
        return step | ({"by_name": True} if len(jobs) == 1 and author.wants("by name") else {})

    def declare(self, body):
        if body.get("middleware"):
            is_async = body["handle"].__name__ == "handle_async"
            body["middleware"] = [_async_middleware if is_async else _middleware]

    def do_dispatch(self, jobs, by="web1", by_name=False, **options):
        self.world.act(self.world.producer(by), lambda: self._dispatch(jobs, by_name, options))

    def _dispatch(self, specs, by_name, options):
        world, arguments = self.world, arguments_of(options)
        jobs, instances = zip(*(world.new_job(spec, options) for spec in specs), strict=True)
        names = ", ".join(map(str, jobs))
        send(jobs)
        try:
            if by_name:
                refs = [jobqueue.Client().send(jobs[0].of, vars(instances[0]), **arguments)]
            elif len(jobs) == 1:
                refs = [instances[0].dispatch(**arguments)]
            else:
                refs = list(jobqueue.dispatch_many(instances, **arguments))
        except jobqueue.Unavailable:
            world.note(f"the dispatch of {names} raises Unavailable")
        except jobqueue.NotFound:
            jobs[0].is_refused = True  # No worker has published the class yet.
        else:
            accept(jobs, refs)
            world.note(f"dispatched {names}: {refs}")

    def ready_by(self, job):
        return job.stored_at + delay_of(job)

    def excuses(self, job):
        return bool(self.world.ledger.acts_on(job, "delete"))

    def check(self):
        world = self.world
        for job in world.ledger.jobs:
            if job.is_refused:
                world.expect(not job.runs, "A job that was rolled back never starts", job)
            elif job.is_owed:
                has_succeeded = job.succeeded_at < kernel.now
                is_excused = has_succeeded or any(each.excuses(job) for each in world.features)
                world.expect(is_excused, "An accepted job is never lost", f"{job} never succeeded")
                self._check_ref(job)
                self._count_options(job)

    def _check_ref(self, job):
        """Of a job that has succeeded beyond doubt."""
        world, last = self.world, job.runs and job.runs[-1]
        if not last or last.outcome != "returned" or world.is_in_doubt(last):
            return
        if world.ledger.acts_on(job, "delete") or kernel.now > last.ended + _KEEP_RESULT - 1:
            return
        keeps_result = "keep_result" in last.options
        if keeps_result:
            result = world.client.job(job.id).result(timeout=0.01)
            world.expect(result == result_of(job), "A kept result is what the job returned", job)
        expected = "succeeded" if keeps_result or job.options.get("history", True) else "unknown"
        state = world.state_of(job)
        world.expect(state == expected, "status() says how a job ended", f"{job} is {state}")

    def _count_options(self, job):
        known = {option for feature in all_features() for option in feature.options}
        for options in {frozenset(job.options | run.options) for run in job.runs}:
            for pair in combinations(sorted(options & known), 2):
                self.world.reach("pair of options", " + ".join(pair))


def _middleware(job, call_next):
    return call_next()


async def _async_middleware(job, call_next):
    return await call_next()
