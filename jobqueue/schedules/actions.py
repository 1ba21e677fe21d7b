"""Listing schedules, and changing them at run time: that part of `Client`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from pydantic_core import to_json

from jobqueue.dispatch.refs import JobRef
from jobqueue.engine import keyless, sealing
from jobqueue.engine.queries import fleet_queries, job_queries
from jobqueue.engine.queries.reading import moment, server_now
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import operating
from jobqueue.jobs.job import Job
from jobqueue.model.durations import Duration, unambiguous
from jobqueue.model.errors import ConfigError, NotFound, WrongState
from jobqueue.model.names import to_queue
from jobqueue.schedules import outcomes, timetable
from jobqueue.schedules.declaring import queue_of, to_schedule_name
from jobqueue.schedules.outcomes import Outcomes, SkipReason
from jobqueue.schedules.ticks import Firing, stored_form
from jobqueue.schedules.timetable import NOBODY, Change, Schedule
from jobqueue.schedules.timing import Cron, changed_timing


@dataclass(frozen=True)
class ScheduleStatus:
    """One schedule, with its last and its next tick."""

    name: str
    job: str
    queue: str
    when: str
    """The timing in words. Its parts are `cron` and `tz`, or `every`."""
    cron: str | None
    tz: str | None
    every: float | None
    """In seconds."""
    in_code: bool
    """False for one that `set_schedule` has stored."""
    app: str
    paused: bool
    next_at: datetime
    """It means nothing while the schedule is paused."""
    last_at: datetime | None
    """When its job was last queued."""
    succeeded_at: datetime | None
    """When one of its jobs last succeeded."""
    skipped: int
    """How many of its ticks have been skipped."""
    skipped_at: datetime | None
    """When a tick was last skipped, if no job has been queued since."""
    skipped_because: SkipReason | None


class ScheduleActions:
    store: Store
    max_payload: int

    def schedules(
        self, *, text: str = "", limit: int | None = None, only_in_code: bool = False
    ) -> list[ScheduleStatus]:
        """The next to run first, and the paused last. `text` is looked for in their names."""
        if limit is not None and limit < 0:
            raise ConfigError(f"limit is {limit}. Use a number from 0, or None for all.")
        text = text.strip().casefold()
        names = [
            name
            for owner in timetable.owners(self.store)
            if owner != NOBODY or not only_in_code
            for name in timetable.names_of(self.store, owner, None if text else limit)
            if text in name.casefold()
        ]
        found = timetable.named(self.store, names)
        return self._statuses(sorted(found, key=lambda s: (s.paused, s.next, s.name))[:limit])

    def count_schedules(self) -> int:
        return timetable.count(self.store)

    def schedule(self, name: str) -> ScheduleStatus:
        return self._statuses([self._find(name)])[0]

    def schedule_payload(self, name: str) -> tuple[dict[str, Any], str | None]:
        """Its job's payload with the secrets masked, or else why that cannot be shown."""
        if not (job := timetable.job_of(self.store, to_schedule_name(name))):
            return {}, "Redis has no job for it"
        body = sealing.opened_body(self.store, timetable.unpacked(job).body)
        return job_queries.shown_payload(body)

    def set_schedule(
        self,
        name: str,
        job: Job | None = None,
        *,
        cron: str | None = None,
        tz: str | ZoneInfo | None = None,
        every: Duration | None = None,
        queue: str | None = None,
    ) -> None:
        """Store a schedule, or change the one of that name. The timing is as for `schedule()`.

        What is not given stays. So does a pause, and the next tick unless the timing is new.
        """
        name = to_schedule_name(name)
        earlier = self._find(name) if job is None else timetable.find(self.store, name)
        if earlier and earlier.owner != NOBODY:
            raise WrongState(
                f"The schedule {name!r} is declared in code. Change it there, or pick another name."
            )
        every = unambiguous(every, "every") if isinstance(every, str) else every
        timing = changed_timing(earlier.timing if earlier else None, cron, tz, every)
        now = self.store.now()
        fields: dict[str, Any] = {"timing": timing}
        if queue is None and earlier and earlier.is_queue_chosen:
            queue = earlier.queue
        if queue is not None:
            fields |= {"queue": to_queue(queue), "is_queue_chosen": True}
        change = Change(name, fields, next=timetable.first_tick(timing, now))
        if job is not None:
            keyless.check_allowed(self.store)
            fields |= {"queue": queue_of(job, queue), "job": job.__definition__.name}
            stored = stored_form(job, fields["queue"], self.store, self.max_payload)
            change = change._replace(job=stored, if_new=timetable.new_record(name, timing, now))
        elif earlier and fields.get("queue", earlier.queue) != earlier.queue:
            change = change._replace(job=_moved(self._job_of(earlier), fields["queue"]))
        timetable.change(self.store, [change])
        if job is None:
            self._note(name, f"set to {timing}")

    def retime_schedule(
        self,
        name: str,
        *,
        cron: str | None = None,
        tz: str | ZoneInfo | None = None,
        every: Duration | None = None,
    ) -> None:
        """Change only when a stored schedule runs."""
        self.set_schedule(name, cron=cron, tz=tz, every=every)

    def delete_schedule(self, name: str) -> None:
        """Jobs that it has queued stay. One in code can go only once no worker declares it."""
        schedule = self._find(name)
        if schedule.owner != NOBODY:
            workers = fleet_queries.workers(self.store, server_now(self.store))
            if any(schedule.name in worker.schedules for worker in workers):
                raise WrongState(
                    f"The schedule {name!r} is declared in the code of a running worker. "
                    "Remove it there, or pause it."
                )
        timetable.change(self.store, removed=[schedule.name])
        outcomes.forget(self.store, schedule.name)
        self._note(name, "deleted")

    def pause_schedule(self, name: str) -> None:
        """Ticks pass unfired until it is resumed. The pause outlasts restarts and changes."""
        timetable.change(self.store, [Change(self._find(name).name, {"paused": True})])
        self._note(name, "paused")

    def resume_schedule(self, name: str) -> None:
        """It goes on from its next tick, and does not make up for the pause."""
        schedule = self._find(name)
        following = schedule.next_after(self.store.now())
        timetable.change(self.store, [Change(schedule.name, {"paused": False}, next=following)])
        self._note(name, "resumed")

    def run_schedule(self, name: str) -> JobRef:
        """Queue its job now, even while it is paused. Its next tick stays."""
        schedule = self._find(name)
        firing = Firing(self.store, self.max_payload, self.store.now())
        tick = firing.by_hand(schedule, self._job_of(schedule))
        firing.send([tick])
        self._note(name, "run by hand")
        return JobRef(str(tick.job_id), self.store, duplicate=bool(tick.skipped))

    def _find(self, text: str) -> Schedule:
        name = to_schedule_name(text)
        if schedule := timetable.find(self.store, name):
            return schedule
        raise NotFound(
            f"There is no schedule {name!r} at {self.store.link.label}. "
            "`jobqueue schedules` lists them."
        )

    def _job_of(self, schedule: Schedule) -> bytes:
        if job := timetable.job_of(self.store, schedule.name):
            return job
        raise WrongState(
            f"Redis has no job for the schedule {schedule.name!r}. Start a worker that declares it."
        )

    def _statuses(self, schedules: list[Schedule]) -> list[ScheduleStatus]:
        found = outcomes.read(self.store, [schedule.name for schedule in schedules])
        return [_status(schedule, found[schedule.name]) for schedule in schedules]

    def _note(self, name: str, done: str) -> None:
        operating.control(self.store, "log", log=f"The schedule {name.strip()} was {done}")


def _moved(job: bytes, queue: str) -> bytes:
    """The queue ends the body's header, so this needs neither the class nor an encryption key."""
    envelope = timetable.unpacked(job)
    body = envelope.body.replace(to_json(envelope.queue) + b"]", to_json(queue) + b"]", 1)
    return timetable.packed(envelope._replace(queue=queue, body=body))


def _status(schedule: Schedule, past: Outcomes) -> ScheduleStatus:
    timing, is_skipping = schedule.timing, past.skipped_at > (schedule.last or 0)
    return ScheduleStatus(
        name=schedule.name,
        job=schedule.job,
        queue=schedule.queue,
        when=str(timing),
        cron=timing.expression if isinstance(timing, Cron) else None,
        tz=timing.zone if isinstance(timing, Cron) else None,
        every=None if isinstance(timing, Cron) else timing.seconds,
        in_code=schedule.owner != NOBODY,
        app=schedule.owner,
        paused=schedule.paused,
        next_at=moment(schedule.next),
        last_at=moment(schedule.last) if schedule.last else None,
        succeeded_at=moment(past.succeeded_at) if past.succeeded_at else None,
        skipped=past.skipped,
        skipped_at=moment(past.skipped_at) if is_skipping else None,
        skipped_because=past.skipped_because if is_skipping else None,
    )
