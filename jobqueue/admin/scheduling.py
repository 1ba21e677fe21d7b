"""Listing schedules, and changing them at run time."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

from jobqueue.dispatch.refs import JobRef
from jobqueue.dispatch.ticks import Firing, stored_form
from jobqueue.engine.queries import fleet_queries
from jobqueue.engine.queries.reading import moment, server_now
from jobqueue.engine.store import Store, milliseconds
from jobqueue.engine.transitions import operating
from jobqueue.jobs.job import Job
from jobqueue.jobs.schedules import queue_of, to_schedule_name
from jobqueue.model.durations import Duration
from jobqueue.model.envelope import Envelope
from jobqueue.model.errors import ConfigError, NotFound, WrongState
from jobqueue.model.overview import ScheduleStatus
from jobqueue.model.timing import Timing, to_timing
from jobqueue.schedules import schedule_queries
from jobqueue.schedules import timetable as schedules
from jobqueue.schedules.schedule_queries import likeness
from jobqueue.schedules.timetable import Change, Schedule, ScheduledJob, Tick

_IN_CODE = "The schedule {!r} is declared in code."


class ScheduleActions:
    store: Store
    max_payload: int

    def schedules(self, *, text: str = "", limit: int | None = None) -> list[ScheduleStatus]:
        """The next to run first, and the paused last. `text` is looked for in their names."""
        if limit is not None and limit < 0:
            raise ConfigError(f"limit is {limit}. Use a number from 0, or None for all.")
        text = text.strip().casefold()
        if text or limit is None:
            names = schedule_queries.all_stored_names(self.store)
        else:
            names = schedule_queries.first_stored_names(self.store, limit)
        names = [name for name in names if text in name.casefold()]
        found = [status for status in self._in_code() if text in status.name.casefold()]
        found += [_status(schedule, 0) for schedule in schedule_queries.stored(self.store, names)]
        found.sort(key=lambda status: (status.paused, status.next_at, status.name))
        return found[:limit]

    def count_schedules(self) -> int:
        return schedule_queries.count_stored(self.store) + len(list(self._in_code()))

    def schedule(self, name: str) -> ScheduleStatus:
        return _status(*self._find(name))

    def set_schedule(
        self,
        name: str,
        job: Job,
        *,
        cron: str | None = None,
        tz: str | ZoneInfo | None = None,
        every: Duration | None = None,
        queue: str | None = None,
    ) -> None:
        """Store a schedule, or change the one of that name. The timing is as for `schedule()`.

        A change keeps a pause, and keeps the next tick unless the timing is new.
        """
        name, timing = to_schedule_name(name), to_timing(cron, tz, every)
        envelope = stored_form(job, queue_of(job, queue), self.store, self.max_payload)
        if schedule_queries.is_only_in_code(self.store, name):
            raise WrongState(f"{_IN_CODE.format(name)} Change it there, or pick another name.")
        self._save(name, job.__definition__.name, envelope, timing)

    def retime_schedule(
        self,
        name: str,
        *,
        cron: str | None = None,
        tz: str | ZoneInfo | None = None,
        every: Duration | None = None,
    ) -> None:
        """Change only when a stored schedule runs."""
        timing, (schedule, _) = to_timing(cron, tz, every), self._find(name)
        if schedule.kind == "code":
            raise WrongState(f"{_IN_CODE.format(name)} Change it there.")
        for envelope in schedule_queries.envelopes(self.store, schedule):
            self._save(schedule.key, schedule.job, envelope, timing)
        self._note(name, f"set to {timing}")

    def _save(self, name: str, job: str, envelope: Envelope, timing: Timing) -> None:
        now = self.store.now()
        first = milliseconds(timing.next_after(now, now))
        schedule = Schedule("stored", name, job, envelope.queue, timing, first, [name])
        schedules.save(self.store, "stored", [Change(schedule, [envelope])])

    def delete_schedule(self, name: str) -> None:
        """Jobs that it has queued stay. One in code can go only once no worker declares it."""
        schedule, _ = self._find(name)
        if schedule.kind == "code":
            workers = fleet_queries.workers(self.store, server_now(self.store))
            if any(set(worker.schedules) & set(schedule.names) for worker in workers):
                raise WrongState(
                    f"The schedule {name!r} is declared in the code of a running worker. "
                    "Remove it there, or pause it."
                )
            _refuse_if_shared(schedule, name)
        marks = schedule.names if schedule.kind == "code" else []
        schedules.remove(self.store, schedule.kind, [schedule.key], marks)
        self._note(name, "deleted")

    def pause_schedule(self, name: str) -> None:
        """Ticks pass unfired until it is resumed. The pause outlasts restarts and changes."""
        schedule, _ = self._find(name)
        _refuse_if_shared(schedule, name)
        schedules.pause(self.store, schedule)
        self._note(name, "paused")

    def resume_schedule(self, name: str) -> None:
        """It goes on from its next tick, and does not make up for the pause."""
        schedules.resume(self.store, self._find(name)[0])
        self._note(name, "resumed")

    def run_schedule(self, name: str) -> JobRef:
        """Queue its job now, even while it is paused. Its next tick stays."""
        schedule, position = self._find(name)
        stored = schedule_queries.envelopes(self.store, schedule)
        if position < len(stored):
            firing = Firing(self.store, self.max_payload)
            envelope = firing.renewed(stored[position], milliseconds(self.store.now()))
            not_stored = firing.send([Tick(schedule, [ScheduledJob(position, envelope)], None)])
            if id := not_stored.get(envelope.id, envelope.id):
                self._note(name, "run by hand")
                return JobRef(id, self.store, duplicate=id != envelope.id)
        raise WrongState(f"The schedule {name!r} has just changed, or its job cannot be queued.")

    def _find(self, text: str) -> tuple[Schedule, int]:
        """The schedule, and the position in it of the job of that name."""
        name = to_schedule_name(text)
        for schedule in schedule_queries.stored(self.store, [name]):
            return schedule, 0
        for schedule in schedule_queries.in_code(self.store).values():
            if name in schedule.names:
                return schedule, schedule.names.index(name)
        if any(status.name == name for status in self._in_code()):
            raise WrongState(f"Only workers of 0.1.0 have declared {name!r}. Upgrade one of them.")
        raise NotFound(
            f"There is no schedule {name!r} at {self.store.link.label}. "
            "`jobqueue schedules` lists them."
        )

    def _in_code(self) -> Iterator[ScheduleStatus]:
        declared = schedule_queries.in_code(self.store).values()
        for schedule in declared:
            yield from (_status(schedule, position) for position in range(len(schedule.names)))
        alike = {likeness(schedule) for schedule in declared}
        names = {name for schedule in declared for name in schedule.names}
        for name, mark in schedule_queries.marks(self.store).items():
            # Only 0.1.0 has declared these.
            if mark.key is None and name not in names and mark.likeness not in alike:
                last = moment(mark.last) if mark.last else None
                yield ScheduleStatus(
                    name, mark.job, mark.queue, mark.when, mark.app, moment(mark.next), last
                )

    def _note(self, name: str, done: str) -> None:
        operating.control(self.store, "log", log=f"The schedule {name.strip()} was {done}")


def _refuse_if_shared(schedule: Schedule, name: str) -> None:
    if len(schedule.names) > 1:
        raise WrongState(
            f"{name!r} shares its ticks with other jobs of its class, queue and timing. "
            "To steer it alone, give it a name= in the code."
        )


def _status(schedule: Schedule, position: int) -> ScheduleStatus:
    last, skipped = schedule.last.get(str(position)), schedule.skipped.get(str(position))
    return ScheduleStatus(
        name=schedule.names[position],
        job=schedule.job,
        queue=schedule.queue,
        when=str(schedule.timing),
        app=schedule.app,
        next_at=moment(schedule.next),
        last_at=moment(last) if last else None,
        skipped_at=moment(skipped) if skipped and skipped > (last or 0) else None,
        paused=schedule.paused,
        in_code=schedule.kind == "code",
    )
