"""Making the jobs of schedules' ticks, for a worker or for an operator's "run now"."""

from collections.abc import Sequence

from jobqueue.dispatch.envelopes import Placement, make_envelope
from jobqueue.dispatch.refs import JobRefs
from jobqueue.dispatch.sending import Outgoing
from jobqueue.engine.store import Store
from jobqueue.jobs.attempt import SCHEDULED_ENTRY
from jobqueue.jobs.decoding import decode
from jobqueue.jobs.job import Job
from jobqueue.model.body import SealedBody, UnreadableBody, open_body, seal_body, with_context
from jobqueue.model.envelope import Envelope
from jobqueue.partitions import changed_keys
from jobqueue.partitions.namespace import Namespace
from jobqueue.schedules import timetable as schedules
from jobqueue.schedules.timetable import Tick


def stored_form(job: Job, queue: str, store: Store, max_payload: int) -> Envelope:
    """What a schedule keeps of its job. The context of whoever sets it is not that of its ticks."""
    return make_envelope(job, Placement(queue, {}), max_payload, store.cipher, with_context=False)


class Firing:
    """One call's worth of ticks. Their jobs get context and listeners as at any dispatch."""

    def __init__(self, store: Store, max_payload: int) -> None:
        self._store = store
        self._outgoing = Outgoing(store, max_payload)
        self._outgoing.ref = JobRefs(store)

    def envelope(self, job: Job, queue: str, due: int) -> Envelope:
        return self._with_time(self._outgoing.envelope(job, Placement(queue, {})), due)

    def renewed(self, stored: Envelope, due: int) -> Envelope:
        """With the class's present options, or just as it was stored if the class is not here."""
        try:
            job = decode(stored.body, self._store.cipher)
        except UnreadableBody:
            envelope = self._with_time(stored, due)
        else:
            envelope = self.envelope(job, stored.queue, due)
        self.refuse_changed_keys([envelope])
        return envelope

    def refuse_changed_keys(self, envelopes: Sequence[Envelope]) -> None:
        """Raises if their `partition_by` is not the one that workers have published."""
        if isinstance(self._store, Namespace) and len(self._store.routes()) > 1:
            changed_keys.refuse_dispatch(self._store, envelopes)

    def send(self, ticks: Sequence[Tick]) -> dict[str, str]:
        """Returns what `schedules.fire` does."""
        self._outgoing.envelopes = envelopes = [job.envelope for tick in ticks for job in tick.jobs]
        self._outgoing.encode_all()  # It tells the `dispatching` listeners.
        not_stored = schedules.fire(self._store, ticks)
        self._outgoing.stored(envelopes, not_stored)
        return not_stored

    def _with_time(self, envelope: Envelope, due: int) -> Envelope:
        try:
            opened = open_body(envelope.body, self._store.cipher)
        except SealedBody:
            return envelope  # A worker that has the key can still run it.
        body = seal_body(with_context(opened, {SCHEDULED_ENTRY: due}), self._store.cipher)
        return envelope._replace(body=body)
