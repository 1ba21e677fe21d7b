"""Keeps Redis's list of an app's schedules in line with the code of its living workers.

Beside each schedule, Redis has a mark for each of its jobs, which says when that job last fired.
Marks keep a tick from firing twice across apps and releases. schedules/lua/marks.lua has more.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from jobqueue.dispatch.ticks import stored_form
from jobqueue.engine.queries import fleet_queries
from jobqueue.engine.queries.reading import moment
from jobqueue.engine.store import Store, milliseconds
from jobqueue.jobs.schedules import Declaration
from jobqueue.model.errors import JobQueueError
from jobqueue.model.log import log
from jobqueue.payload.templates import digest
from jobqueue.schedules import schedule_queries
from jobqueue.schedules import timetable as schedules
from jobqueue.schedules.schedule_queries import Mark, likeness
from jobqueue.schedules.timetable import BATCH, Change, Schedule

_MARKS_READ_PER_SECOND = 100


class DeclaredSchedules:
    """Unnamed declarations of one class, queue and timing make one schedule.

    Its key leaves the arguments out, so workers agree on it even if they differ on those.
    """

    def __init__(
        self,
        store: Store,
        max_payload: int,
        declarations: Sequence[Declaration],
        app: str,
        worker: str,
    ) -> None:
        self._store, self._max_payload, self._app, self._worker = store, max_payload, app, worker
        self.by_key: dict[str, list[Declaration]] = {}
        for declaration in declarations:
            self.by_key.setdefault(self._key_of(declaration), []).append(declaration)
        self._own_marks = {declaration.mark(store.cipher) for declaration in declarations}
        self._marks: dict[str, Mark] = {}
        self._foreign_marks: Mapping[tuple[str, ...], list[str]] = {}
        """The marks that are not this code's, by their likeness."""
        self._marks_read_at = -math.inf
        self._has_declared = False
        self._serving: set[str] = set()
        """The workers that are alive and not stopping."""

    def reconcile(self, now: float, awaited: Mapping[str, int]) -> dict[str, int]:
        """Returns each schedule's next tick. `awaited` is what it was, should Redis have lost it.

        During a deploy, an old worker can tidy away the schedule of one that it has not yet heard
        of. That must not cost the tick that this worker has been waiting for.
        """
        self._read_marks(now)
        found = schedule_queries.in_code(self._store)
        if not (found or self._marks or self.by_key):
            return {}
        workers = fleet_queries.workers(self._store, moment(now * 1000))
        self._serving = {worker.id for worker in workers if not worker.stopping} | {self._worker}
        # Under another key, as before the app or the schedule was renamed.
        predecessors = {
            name: s for key, s in found.items() if key not in self.by_key for name in s.names
        }
        # The worker that has started last is taken to have the newest code, while it lives.
        wanted = [
            self._new_schedule(key, now, predecessors, awaited.get(key))
            for key in self.by_key
            if not self._has_declared or key not in found or found[key].worker not in self._serving
        ]
        for start in range(0, len(wanted), BATCH):
            self._save(wanted[start : start + BATCH])
        self._has_declared = True
        self._tidy(found, {name for worker in workers for name in worker.schedules})
        if wanted:
            found = schedule_queries.in_code(self._store)
        return {key: found[key].next for key in self.by_key if key in found}

    def twins(self, schedule: Schedule, now: float) -> list[str]:
        """The marks of the same schedule with other arguments, as another release declares it."""
        # The more marks there are, the less often they are read.
        if now - self._marks_read_at >= len(self._marks) / _MARKS_READ_PER_SECOND:
            self._read_marks(now)
        names = self._foreign_marks.get(likeness(schedule), [])
        return [name for name in names if self._marks[name].key in (None, schedule.key)]

    def _key_of(self, declaration: Declaration) -> str:
        if declaration.name is not None:
            return declaration.name
        job, timing = declaration.job.__definition__.name, declaration.timing
        return digest([self._app, job, declaration.queue, getattr(timing, "seconds", str(timing))])

    def _read_marks(self, now: float) -> None:
        self._marks, self._marks_read_at = schedule_queries.marks(self._store), now
        self._foreign_marks = foreign = defaultdict(list)
        for name in self._marks.keys() - self._own_marks:
            foreign[self._marks[name].likeness].append(name)

    def _new_schedule(
        self, key: str, now: float, predecessors: Mapping[str, Schedule], awaited: int | None
    ) -> Schedule:
        """It goes on from wherever it has been, under whatever name."""
        members, cipher = self.by_key[key], self._store.cipher
        first, marks = members[0], [member.mark(cipher) for member in members]
        schedule = Schedule(
            kind="code",
            key=key,
            job=first.job.__definition__.name,
            queue=first.queue,
            timing=first.timing,
            next=milliseconds(first.timing.next_after(now, now)),
            names=[member.listed_as(cipher) for member in members],
            app=self._app,
            worker=self._worker,
        )
        if before := next((predecessors[mark] for mark in marks if mark in predecessors), None):
            return replace(schedule, next=before.next, paused=before.paused, last=before.last)
        own = {str(i): self._marks[mark] for i, mark in enumerate(marks) if mark in self._marks}
        if own:
            last = {position: mark.last for position, mark in own.items() if mark.last}
            return replace(schedule, next=min(mark.next for mark in own.values()), last=last)
        if twins := self.twins(schedule, self._marks_read_at):
            # The others may be left from workers that are long gone.
            return replace(schedule, next=max(self._marks[twin].next for twin in twins))
        return replace(schedule, next=awaited or schedule.next)

    def _save(self, wanted: list[Schedule]) -> None:
        """The envelopes are for "run now", which must work without a worker."""
        changes = []
        for schedule in wanted:
            members = self.by_key[schedule.key]
            jobs = [member.job for member in members]
            try:
                envelopes = [
                    stored_form(job, schedule.queue, self._store, self._max_payload) for job in jobs
                ]
            except JobQueueError as error:
                log.error("could not encode a scheduled job", job=schedule.job, error=str(error))
                envelopes = []
            marks = [member.mark(self._store.cipher) for member in members]
            changes.append(Change(schedule, envelopes, marks))
        schedules.save(self._store, "code", changes)

    def _tidy(self, found: Mapping[str, Schedule], alive: set[str]) -> None:
        """Removes what this app once declared, and no living worker's code has any more."""
        keys = [
            key
            for key, schedule in found.items()
            if key not in self.by_key and self._is_left_over(schedule, alive)
        ]
        foreign = self._marks.keys() - self._own_marks - alive
        marks = [name for name in foreign if self._marks[name].app == self._app]
        schedules.remove(self._store, "code", keys, marks)

    def _is_left_over(self, schedule: Schedule, alive: set[str]) -> bool:
        if self._own_marks.issuperset(schedule.names):
            # We fire all its jobs now. If its app lives on, that declares it again.
            return schedule.worker not in self._serving
        return schedule.app == self._app and alive.isdisjoint(schedule.names)
