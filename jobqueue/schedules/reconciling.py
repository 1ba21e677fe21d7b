"""Keeps the schedules that an app owns in line with the code of its living workers.

1. Each declaration is paired with the stored schedule that it continues, if there is one.
2. A worker that has just started is taken to have the newest code, and writes all of its own.
   Later it writes only those that are missing, or whose last writer has stopped.
3. What the app owns and no living worker declares is removed.

Workers may do this at the same moment. One whose reading is outdated starts again.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from jobqueue.engine.queries import fleet_queries
from jobqueue.engine.queries.reading import moment
from jobqueue.engine.store import Store
from jobqueue.model.errors import JobQueueError
from jobqueue.model.log import log
from jobqueue.schedules import timetable
from jobqueue.schedules.declaring import Declaration
from jobqueue.schedules.ticks import stored_form
from jobqueue.schedules.timetable import BATCH, Change, Schedule


class Reconciler:
    def __init__(
        self,
        store: Store,
        max_payload: int,
        declarations: Sequence[Declaration],
        app: str,
        worker: str,
    ) -> None:
        self._store, self._max_payload, self._app, self._worker = store, max_payload, app, worker
        self.declared = {each.listed_as(store): each for each in declarations}
        self._fingerprints = {each.digest: each.fingerprints(store) for each in declarations}
        self._written: set[str] = set()
        self._last_seen: dict[str, Schedule] = {}
        """During a deploy, an old worker can remove the schedule of one that it has not yet heard
        of. It then comes back as it was, so that this costs no tick and no pause."""

    def reconcile(self, now: float) -> set[str]:
        """Returns the names of the schedules that it has changed or removed."""
        touched: set[str] = set()
        while True:
            version = timetable.version_in_code(self._store)
            changes, removed = self._plan(now, touched)
            if not changes and not removed:
                return touched
            changes, removed = changes[:BATCH], removed[:BATCH]
            if timetable.change(self._store, changes, removed, version):
                written = {change.fields["name"] for change in changes}
                self._written |= written
                touched.update(removed, written, (change.name for change in changes))

    def _plan(self, now: float, done: set[str]) -> tuple[list[Change], list[str]]:
        found = timetable.in_code(self._store)
        if not found and not self.declared:
            return [], []
        workers = fleet_queries.workers(self._store, moment(now * 1000))
        serving = {worker.id for worker in workers if not worker.stopping} | {self._worker}
        pairs = self._pair(found)
        self._last_seen |= pairs
        current = {name for name in self._written & pairs.keys() if pairs[name].worker in serving}
        outdated = [name for name in self.declared if name not in current and name not in done]
        changes = [self._change(name, pairs.get(name), now) for name in outdated]
        needed = {name for worker in workers for name in worker.schedules}
        needed.update(schedule.name for schedule in pairs.values())
        removed = [name for name in found if found[name].owner == self._app and name not in needed]
        return [change for change in changes if change], removed

    def _pair(self, found: Mapping[str, Schedule]) -> dict[str, Schedule]:
        """By a declaration's name: the schedule of that name, or else one with the very same job
        and timing. If either has no name, one of its class will do, best with the same timing.
        """
        pairs = {name: found[name] for name in self.declared if name in found}
        free = [schedule for schedule in found.values() if schedule.name not in pairs]
        for fits in (self._is_identical, self._has_class_and_timing, self._has_class):
            for name, declaration in self.declared.items():
                if name in pairs:
                    continue
                if match := next((each for each in free if fits(each, declaration)), None):
                    pairs[name] = match
                    free.remove(match)
        return pairs

    def _is_identical(self, schedule: Schedule, declaration: Declaration) -> bool:
        return schedule.fingerprint in self._fingerprints[declaration.digest]

    def _has_class_and_timing(self, schedule: Schedule, declaration: Declaration) -> bool:
        return schedule.timing == declaration.timing and self._has_class(schedule, declaration)

    def _has_class(self, schedule: Schedule, declaration: Declaration) -> bool:
        """Either side may be the newer one, which knows the class's former names."""
        are_both_named = declaration.name and schedule.name != schedule.fingerprint
        if schedule.owner != self._app or are_both_named:
            return False
        definition = declaration.job.__definition__
        is_former = definition.name in schedule.aliases
        return is_former or schedule.job in (definition.name, *definition.aliases)

    def _change(self, name: str, stored: Schedule | None, now: float) -> Change | None:
        declaration = self.declared[name]
        job_name, timing = declaration.job.__definition__.name, declaration.timing
        try:
            job = stored_form(declaration.job, declaration.queue, self._store, self._max_payload)
        except JobQueueError as error:
            log.error("could not encode a scheduled job", job=job_name, error=str(error))
            return None
        fields: dict[str, Any] = {
            "name": name,
            "job": job_name,
            "aliases": list(declaration.job.__definition__.aliases),
            "queue": declaration.queue,
            "timing": timing,
            "owner": self._app,
            "worker": self._worker,
            "fingerprint": self._fingerprints[declaration.digest][0],
        }
        if_new = timetable.new_record(name, timing, now)
        if before := self._last_seen.get(name):
            if_new |= {"id": before.id, "next": before.next, "paused": before.paused}
        first = timetable.first_tick(timing, now)
        return Change(stored.name if stored else name, fields, job, first, if_new)
