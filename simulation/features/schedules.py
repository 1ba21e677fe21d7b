"""Schedules in code and in Redis: each tick fires once, on time, and only while it should."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

import jobqueue
from simulation.app import SECRET
from simulation.feature import Feature
from simulation.ledger import Job
from simulation.world.kernel import EPOCH, kernel

_NOTICED_WITHIN = 1.2
_TIME_TO_CATCH_UP = 0.3
"""For a worker that has only just started, to fire the ticks that are overdue."""


@dataclass
class Schedule:
    template: Job
    every: float
    first_tick: float = inf
    stopped_at: float = inf
    pauses: list = field(default_factory=list)
    run_by_hand: list = field(default_factory=list)

    @property
    def name(self):
        return f"schedule {self.template.n}"


class Schedules(Feature):
    actions = {
        "stored schedule": 1.2,
        "pause schedule": 0.7,
        "run schedule": 0.7,
        "retime schedule": 0.5,
    }
    traits = (*actions, "schedule in code", "late ticks")
    popularity = {
        "schedule in code": 0.6,
        "late ticks": 3,
        "pause schedule": 2,
        "run schedule": 2,
        "retime schedule": 2,
    }
    options = ("schedule",)
    never_together = tuple(("schedule", name) for name in ("delay", "at", "workflow"))

    def __init__(self, world=None):
        super().__init__(world)
        self._schedules = []
        self._in_code = None

    def _draw_schedule(self, author):
        job = author.job()
        job["does"] = job.get("does", [])[:1]
        return {"job": job, "every": author.choice((1.5, 3))}

    def draw_stored_schedule(self, author):
        if sum(step["do"] == "stored schedule" for step in author.story.steps) < 2:
            return self._draw_schedule(author)
        return None

    def draw_prelude(self, author, step):
        """Otherwise few ticks would be fired later than their `expires` allows."""
        if step["do"] != "stored schedule":
            return None
        can_expire = "expires" in author.story.classes[step["job"]["of"]]
        return {"do": "outage", "seconds": 5} if can_expire and author.has("late ticks") else None

    def draw_after_classes(self, author, setup):
        if author.has("schedule in code"):
            setup["schedule"] = self._draw_schedule(author)

    def on_import(self, release):
        spec = self.world.setup.get("schedule")
        if spec and spec["job"]["of"] in release.classes:
            if not self._in_code:
                options = release.options[spec["job"]["of"]] | {"schedule": True}
                self._in_code = self._add(
                    self.world.ledger.add(spec["job"], options), spec["every"]
                )
            job, name = self._in_code.template, self._in_code.name
            instance = release.classes[job.of](n=job.n, key=job.key, text=SECRET)
            jobqueue.schedule(instance, every=spec["every"], name=name)

    def _add(self, template, every):
        template.is_refused = True  # Each tick has a job of its own in the ledger.
        self._schedules.append(schedule := Schedule(template, every))
        return schedule

    def do_stored_schedule(self, job, every):
        self.world.operate(self._set, job, every)

    def _set(self, spec, every):
        world = self.world
        template, instance = world.new_job(spec, {"schedule": True})
        schedule = self._add(template, every)
        with world.observing():
            world.client.set_schedule(schedule.name, instance, every=every)
            schedule.first_tick = world.client.schedule(schedule.name).next_at.timestamp() - EPOCH
        world.note(f"sets {schedule.name}, every {every} s from {schedule.first_tick:.3f}")

    def do_pause_schedule(self):
        for schedule in self._schedules[-1:]:
            self.world.operate(self._pause, schedule)

    def _pause(self, schedule):
        world, began = self.world, kernel.now
        with suppress(jobqueue.NotFound), world.observing():
            world.client.pause_schedule(schedule.name)
            world.note(f"pauses {schedule.name}")
            kernel.sleep(2)
            schedule.pauses.append((began, kernel.now))
            world.client.resume_schedule(schedule.name)

    def draw_retime_schedule(self, author):
        return author.choice(({"every": 1}, {"cron": "* * * * *"}))

    def do_retime_schedule(self, **timing):
        for schedule in self._schedules[-1:]:
            if schedule is not self._in_code:
                self.world.operate(self._retime, schedule, timing)

    def _retime(self, schedule, timing):
        schedule.first_tick = inf
        self.world.client.retime_schedule(schedule.name, **timing)
        self.world.note(f"sets {schedule.name} to {timing}")

    def do_run_schedule(self):
        for schedule in self._schedules[-1:]:
            self.world.operate(self._run, schedule)

    def _run(self, schedule):
        with suppress(jobqueue.NotFound), self.world.observing():
            began = kernel.now
            ref = self.world.client.run_schedule(schedule.name)
            schedule.run_by_hand.append((began - 0.002, kernel.now + 0.002))
            self.world.note(f"runs {schedule.name} by hand: {ref}")

    def heal(self):
        client = self.world.client
        if self._schedules:
            kernel.sleep(_TIME_TO_CATCH_UP)
        if any("expires" in schedule.template.options for schedule in self._schedules):
            kernel.sleep(_NOTICED_WITHIN)  # So that a tick is surely met that has expired.
        for schedule in self._schedules:
            while schedule is self._in_code and schedule.name not in self._names():
                kernel.sleep(0.5)
            stop = client.pause_schedule if schedule is self._in_code else client.delete_schedule
            stop(schedule.name)
            schedule.stopped_at = kernel.now

    def _names(self):
        return [status.name for status in self.world.client.schedules()]

    def tidy_up(self):
        if self._in_code:
            with suppress(jobqueue.NotFound):
                self.world.client.delete_schedule(self._in_code.name)

    def excuses(self, job):
        """A late tick is skipped, if a failover has made Redis forget that it had started."""
        is_forgotten = all(self.world.was_rolled_back(run.began, run.began) for run in job.runs)
        return job.tick is not None and "expires" in job.options and job.runs and is_forgotten

    def check(self):
        for schedule in self._schedules:
            n = schedule.template.n
            jobs = [job for job in self.world.ledger.jobs if job.n == n and job.tick is not None]
            fired = [job for job in jobs if not _is_within(job.tick, schedule.run_by_hand)]
            self._check_fired(schedule, fired)
            if schedule.first_tick < inf and not schedule.pauses:
                self._check_none_is_missed(schedule, fired)

    def _check_fired(self, schedule, jobs):
        world = self.world
        for tick, count in Counter(round(job.tick, 3) for job in jobs).items():
            is_excused = world.ledger.rollbacks
            world.expect(
                count == 1 or is_excused, "A tick fires once", f"{schedule.name} at {tick}"
            )
            is_off = tick > schedule.stopped_at or _is_within(tick, schedule.pauses)
            rule = "A schedule that is paused or deleted does not fire"
            world.expect(not is_off, rule, f"{schedule.name} at {tick}")

    def _check_none_is_missed(self, schedule, jobs):
        world, template, tick = self.world, schedule.template, schedule.first_tick
        options = template.options
        if "expires" in options or any(act.effect == "delete" for act in world.ledger.acts):
            return
        while tick < schedule.stopped_at - _NOTICED_WITHIN and self._is_served_until(tick + 1.2):
            if "debounce" in options:
                rivals = (
                    job
                    for job in world.ledger.jobs
                    if (job.of, job.key) == (template.of, template.key)
                )
                is_served = any(run.began > tick for job in rivals for run in job.runs)
            else:
                is_served = "unique" in options or any(abs(job.tick - tick) < 0.002 for job in jobs)
            world.expect(is_served, "Every tick fires", f"{schedule.name} at {tick:.3f}")
            tick += schedule.every

    def _is_served_until(self, until):
        world = self.world
        has_death = any(process.died_at < until for process in world.ledger.processes)
        is_whole = world.setup.get("workers") and not has_death and not world.ledger.rollbacks
        return is_whole and world.is_calm(0, until)


def _is_within(time, spans):
    return any(began < time < ended for began, ended in spans)
