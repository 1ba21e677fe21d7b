"""Fires schedules. Every worker tries each tick, and Redis lets one of them through."""

import math
import threading

import structlog

from jobqueue.jobs.producer import Producer
from jobqueue.jobs.schedules import Schedule
from jobqueue.model.errors import JobQueueError
from jobqueue.store import fleet_queries, schedules
from jobqueue.store.reading import moment

RECHECK = 30.0

log = structlog.get_logger()


class Scheduler:
    def __init__(self, producer: Producer, declared: dict[str, Schedule], app: str) -> None:
        self.stopped = threading.Event()
        self._producer, self._store = producer, producer.store
        self._declared, self._app = declared, app
        self._tidied_at = -math.inf

    def run(self) -> None:
        wait = 0.0
        while not self.stopped.wait(wait):
            try:
                wait = min(self.fire_due(), RECHECK)
            except JobQueueError as error:
                log.debug("could not fire the schedules", error=str(error))
                wait = 0.5

    def fire_due(self) -> float:
        """One pass. Returns the seconds until the next tick."""
        now = self._store.now()
        records = {
            name: {
                "job": schedule.job.__definition__.name,
                "queue": schedule.queue,
                "when": str(schedule.when),
                "app": self._app,
                "next": schedule.when.next_after(now, now),
            }
            for name, schedule in self._declared.items()
        }
        due_times = schedules.declare(self._store, records, self._removed(now))
        for name, due in due_times.items():
            if due <= now:
                schedule = self._declared[name]
                # Counting from now turns any number of missed ticks into this one run.
                due_times[name] = schedule.when.next_after(now, due)
                job = self._producer.encode(schedule.job, {}, schedule.queue)
                if schedules.fire(self._store, name, due, due_times[name], job):
                    log.info("scheduled", job=records[name]["job"], job_id=job.id)
        return max(0.001, min(due_times.values(), default=math.inf) - self._store.now())

    def _removed(self, now: float) -> list[str]:
        """This app's stored schedules that are no longer in any living worker's code."""
        if now - self._tidied_at < RECHECK:
            return []
        stored = {s.name for s in schedules.stored(self._store) if s.app == self._app}
        if stored := stored - self._declared.keys():
            for worker in fleet_queries.workers(self._store, moment(now * 1000)):
                stored -= set(worker.schedules)
        self._tidied_at = now
        return list(stored)
