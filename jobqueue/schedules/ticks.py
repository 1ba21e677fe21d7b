"""Making the jobs of schedules' ticks, for a worker or for an operator's "run now"."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from hashlib import sha256
from typing import Any, cast

from jobqueue.dispatch.envelopes import NewId, Placement, make_envelope
from jobqueue.dispatch.refs import JobRefs
from jobqueue.dispatch.sending import Outgoing
from jobqueue.engine import sealing
from jobqueue.engine.store import Store, milliseconds
from jobqueue.engine.transitions import dispatching
from jobqueue.jobs.attempt import SCHEDULED_ENTRY
from jobqueue.jobs.decoding import decode
from jobqueue.jobs.job import Job
from jobqueue.model.body import UnreadableBody, key_id_in, with_context
from jobqueue.model.envelope import Envelope
from jobqueue.schedules import timetable
from jobqueue.schedules.outcomes import SkipReason
from jobqueue.schedules.timetable import Schedule

SCHEDULE_ENTRY = "schedule"
"""The key of its schedule's `name` and `timing` among the values that a tick's job carries."""
_NAME_OUTLASTS_NEXT_TICK_BY = 3600 * 1000
"""A tick is stored once under its name, which is needed only until its schedule has moved on.
Keeping each for a day, as an idempotency key is, would cost an hourly schedule 24 keys."""


def stored_form(job: Job, queue: str, store: Store, max_payload: int) -> bytes:
    """What a schedule keeps of its job. The context of whoever sets it is not that of its ticks."""
    placement = Placement(queue, {})
    return timetable.packed(make_envelope(job, placement, max_payload, store, with_context=False))


@dataclass
class Tick:
    """One firing of a schedule."""

    schedule: Schedule
    envelope: Envelope
    next: int | None = None
    """The schedule's next tick. None for a run by hand."""
    skipped: SkipReason | None = None
    job_id: str | None = None
    """Once it is sent: its job, or the unique one that stands for it."""


class Firing:
    """Ticks that are fired together. Their jobs get context and listeners as at any dispatch."""

    def __init__(self, store: Store, max_payload: int, now: float) -> None:
        self._store, self._now = store, now
        self._outgoing = Outgoing(store, max_payload)
        self._outgoing.ref = JobRefs(store)

    def by_hand(self, schedule: Schedule, job: bytes) -> Tick:
        stored = timetable.unpacked(job)
        envelope = self._renewed(stored, self._decoded(stored), self._store.new_id)
        return Tick(schedule, self._stamped(envelope, schedule, milliseconds(self._now)))

    def due(self, schedule: Schedule, job: bytes) -> Tick:
        stored = timetable.unpacked(job)
        decoded = self._decoded(stored)
        state = decoded.__definition__.initial_state(decoded) if decoded else _state_of(stored)
        if within := state.get("start_within"):
            oldest_wanted = self._now - within / 1000
            if schedule.next / 1000 <= oldest_wanted:
                # A later one of the missed ticks may still be wanted, and is then due at once.
                return Tick(schedule, stored, schedule.next_after(oldest_wanted), "expired")
        name, following = f"tick:{schedule.id}:{schedule.next}", schedule.next_after(self._now)
        # Should a failover lose the job and its name, it comes again under the same id.
        same_id = partial(self._store.same_id, sha256(name.encode()).digest())
        envelope = self._stamped(self._renewed(stored, decoded, same_id), schedule, schedule.next)
        lasts = following - milliseconds(self._now) + _NAME_OUTLASTS_NEXT_TICK_BY
        options = envelope.options | {
            "once": {"name": name, "classes": ["tick"]},
            "state": _state_of(envelope) | {"name_lasts": lasts},
        }
        return Tick(schedule, envelope._replace(options=options), following)

    def send(self, ticks: Sequence[Tick]) -> None:
        """Stores their jobs, and then moves their schedules on. It may be repeated."""
        wanted = [tick for tick in ticks if tick.skipped != "expired"]
        self._outgoing.envelopes = envelopes = [tick.envelope for tick in wanted]
        self._outgoing.before_sending(envelopes)
        duplicates = dispatching.dispatch(self._store, envelopes) if envelopes else {}
        self._outgoing.stored(envelopes, duplicates)
        for tick in wanted:
            tick.job_id = duplicates.get(tick.envelope.id, tick.envelope.id)
            tick.skipped = None if tick.job_id == tick.envelope.id else "unfinished"
        timetable.finish(self._store, [_report(tick) for tick in ticks])

    def _decoded(self, stored: Envelope) -> Job | None:
        try:
            return cast(Job, decode(sealing.opened_body(self._store, stored.body)))
        except UnreadableBody:
            return None

    def _renewed(self, stored: Envelope, job: Job | None, new_id: NewId) -> Envelope:
        """With the class's present options, or just as it was stored if the class is not here."""
        if job is None:
            return stored._replace(id=new_id(stored.options))
        return self._outgoing.envelope(job, Placement(stored.queue, {}), new_id)

    def _stamped(self, envelope: Envelope, schedule: Schedule, due: int) -> Envelope:
        state = _state_of(envelope)
        state["schedule"] = schedule.name
        if "start_within" in state:
            state["start_by"] = due + state["start_within"]
        envelope = envelope._replace(options=envelope.options | {"state": state})
        opened = sealing.opened_body(self._store, envelope.body)
        about = {"name": schedule.name, "timing": asdict(schedule.timing)}
        if key_id_in(opened):
            # Without the key, the time goes beside the sealed part, where nothing else counts.
            body = with_context(envelope.body, {SCHEDULED_ENTRY: due})
        else:
            body = with_context(opened, {SCHEDULED_ENTRY: due, SCHEDULE_ENTRY: about})
        return envelope._replace(body=sealing.sealed_body(self._store, body))


def _state_of(envelope: Envelope) -> dict[str, Any]:
    return dict(envelope.options.get("state", {}))


def _report(tick: Tick) -> dict[str, Any]:
    schedule = tick.schedule
    times = {"timing": schedule.timing, "due": schedule.next, "next": tick.next}
    return {"name": schedule.name, "skipped": tick.skipped, **times}
