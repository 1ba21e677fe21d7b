"""Keeps the schedules that an app owns in line with the code of its living workers.

1. Each declaration is paired with the stored schedule that it continues, if there is one.
2. A worker that has just started is taken to have the newest code, and writes all of its own.
   Later it writes only those that are missing, or whose last writer has stopped.
3. What the app owns and no living worker declares is removed.

Workers may do this at the same moment. One whose reading is outdated starts again.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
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
        and timing, or else, for one without a name, one with its class and timing."""
        pairs = {name: found[name] for name in self.declared if name in found}

        def pair_by(
            key: Callable[[Schedule], Hashable], keys: Callable[[Declaration], Iterable[Hashable]]
        ) -> None:
            paired = {schedule.name for schedule in pairs.values()}
            free: dict[Hashable, list[Schedule]] = defaultdict(list)
            for schedule in found.values():
                if schedule.name not in paired:
                    free[key(schedule)].append(schedule)
            for name, declaration in self.declared.items():
                for candidates in (free[each] for each in keys(declaration)):
                    if candidates and name not in pairs:
                        pairs[name] = candidates.pop(0)

        pair_by(lambda s: s.fingerprint, lambda d: d.fingerprints(self._store))
        pair_by(
            lambda s: s.name == s.fingerprint and (s.owner, s.job, s.timing),
            lambda d: [] if d.name else [(self._app, job, d.timing) for job in _class_names(d)],
        )
        return pairs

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
            "queue": declaration.queue,
            "timing": timing,
            "owner": self._app,
            "worker": self._worker,
            "fingerprint": declaration.fingerprints(self._store)[0],
        }
        if_new = timetable.new_record(name, timing, now)
        if before := self._last_seen.get(name):
            if_new |= {"id": before.id, "next": before.next, "paused": before.paused}
        first = timetable.first_tick(timing, now)
        return Change(stored.name if stored else name, fields, job, first, if_new)


def _class_names(declaration: Declaration) -> list[str]:
    definition = declaration.job.__definition__
    return [definition.name, *definition.aliases]
