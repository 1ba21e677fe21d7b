"""The one path of every dispatch: its envelopes go to Redis now, or wait for a transaction."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from jobqueue.dispatch import coalescing, idempotency
from jobqueue.dispatch.checkpoints import HeldCheckpoints
from jobqueue.dispatch.envelopes import NewId, Placement, copy_of, direct, make_envelope
from jobqueue.dispatch.reading_ahead import ReadingAhead
from jobqueue.dispatch.refs import JobRef, JobRefs, Pending, QueuedRefs
from jobqueue.engine.connection.errors import Full, NotSent
from jobqueue.engine.connection.wire import while_waiting
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import dispatching, operating
from jobqueue.engine.transitions.dispatching import Delivery
from jobqueue.jobs import context, events
from jobqueue.jobs.attempt import CONTEXT_ENTRY, Attempt, current_attempt
from jobqueue.jobs.definition import DefinedJob
from jobqueue.jobs.uncommitted import just_committed
from jobqueue.model.envelope import Envelope, ordering_keys
from jobqueue.model.errors import JobQueueError, Unavailable
from jobqueue.model.on_demand import asyncio

_Snapshot = tuple[DefinedJob, Mapping[str, Any]]
"""A copy of a job and its context, for listeners. Both may have changed by the time those run."""


class Outgoing:
    """One call of a dispatch function, from its envelopes to the ref that it has returned."""

    __slots__ = ("_max_payload", "_unannounced", "_unsent", "envelopes", "may_wait", "ref", "store")

    envelopes: Iterable[Envelope]
    """A generator makes them while they are sent, so that any number fit in memory."""
    ref: JobRef | JobRefs

    def __init__(self, store: Store, max_payload: int) -> None:
        self.store = store
        self.may_wait = True
        """Whether a transaction may hold it back."""
        self._max_payload = max_payload
        self._unannounced: dict[str, _Snapshot] = {}
        self._unsent: list[tuple[_Snapshot, Envelope]] = []

    def envelope(
        self, job: DefinedJob, placement: Placement, new_id: NewId | None = None
    ) -> Envelope:
        new_id = new_id or self.store.new_id
        envelope = make_envelope(job, placement, self._max_payload, self.store, new_id=new_id)
        object.__setattr__(job, "__dispatched__", True)  # `handle` may now return it.
        if events.listeners["dispatched"]:
            self._unannounced[envelope.id] = copy_of(job), context.in_force()
        if events.listeners["dispatching"]:
            self._unsent.append(((copy_of(job), context.in_force()), envelope))
        return envelope

    def submit(self, *, check_first: bool = False) -> None:
        """With `check_first`, a job that cannot be encoded means that none is sent."""
        if isinstance(self.envelopes, list) or current_attempt.get() is None:
            self._submit(check_first)
            return
        checkpoints = HeldCheckpoints(self.ref)
        self.envelopes = checkpoints.counting(self.envelopes)
        with checkpoints.during_dispatch():
            self._submit(check_first)

    def _submit(self, check_first: bool) -> None:
        try:
            if check_first:
                self.encode_all()
            if not self._is_deferred():
                self._send()
        except BaseException as error:
            if isinstance(self.ref, JobRefs):
                # Not by assignment, which a frozen class of the app's would refuse.
                vars(error)["queued"] = QueuedRefs(self.ref)
            self._attach_ref(error)
            raise

    def _attach_ref(self, error: BaseException) -> None:
        """If only the reply was lost, the caller can find out through the ref."""
        may_be_stored = isinstance(error, Unavailable) and not isinstance(error, NotSent | Full)
        if may_be_stored and isinstance(self.ref, JobRef):
            self.ref.id = self._final_id(self.ref.id)
            vars(error)["ref"] = self.ref

    async def asubmit(self, *, check_first: bool = False) -> None:
        if self._unsent:
            await asyncio.to_thread(self._fire_dispatching)
        if not isinstance(self.envelopes, list) or len(self.envelopes) != 1 or just_committed.get():
            await asyncio.to_thread(self.submit, check_first=check_first)
        elif not self._is_deferred():
            if events.outbox_senders and ordering_keys(self.envelopes):
                await asyncio.to_thread(events.send_earlier, self.store, self.envelopes)
            try:
                duplicates = await coalescing.dispatch(self.store, self.envelopes[0])
            except Unavailable as error:
                self._attach_ref(error)
                raise
            if self._unannounced:  # Listeners may block.
                await asyncio.to_thread(self.stored, self.envelopes, duplicates)
            else:
                self.stored(self.envelopes, duplicates)

    def encode_all(self) -> None:
        self.envelopes = list(self.envelopes)
        self._fire_dispatching()

    def hold(self) -> None:
        """A transaction has taken it. Next comes `stored`, `leave_to_workers` or `drop`."""
        self.ref.pending = lambda _: None
        if isinstance(self.ref, JobRefs):
            self.ref.hold([envelope.id for envelope in self.envelopes])

    def leave_to_workers(self, pending: Pending) -> None:
        """It is safe in an outbox, and its ref has to ask what became of it."""
        self.ref.pending = pending
        if isinstance(self.ref, JobRefs):
            self.ref.add([envelope.id for envelope in self.envelopes], {})

    def drop(self) -> None:
        self.ref.pending = None
        if isinstance(self.ref, JobRefs):
            self.ref.add([], {})

    def _send(self) -> None:
        if type(self.ref) is JobRef:
            chunk = list(self.envelopes)
            if self._unsent or events.outbox_senders:
                self.before_sending(chunk)
            self.stored(chunk, dispatching.dispatch(self.store, chunk, direct()))
        elif isinstance(self.ref, JobRefs):
            self._send_many(self.ref)
        else:
            self._send_workflow(self.ref)

    def _send_many(self, refs: JobRefs) -> None:
        envelopes, uncertain = ReadingAhead(self.envelopes), 0
        delivery = direct()._replace(may_split=True)
        try:
            for chunk in dispatching.chunks(envelopes, self.store.count):
                self.before_sending(chunk)
                uncertain = len(chunk)
                with while_waiting(envelopes.read_some):
                    duplicates = dispatching.dispatch(self.store, chunk, delivery)
                uncertain = 0
                self.stored(chunk, duplicates)
        except BaseException as error:
            _say_how_far(error, len(refs), uncertain)
            raise

    def before_sending(self, chunk: list[Envelope]) -> None:
        """Tells the `dispatching` listeners, and sends the outbox's rows that must go first."""
        self._fire_dispatching()
        events.send_earlier(self.store, chunk)

    def stored(self, envelopes: list[Envelope], duplicates: dict[str, str]) -> None:
        """Redis has accepted these envelopes: completes the ref, and tells the listeners."""
        self.ref.pending = None
        if self.store.new_ids:
            envelopes = list(map(self._as_stored, envelopes))
        if not isinstance(self.ref, JobRef):
            self.ref.add([envelope.id for envelope in envelopes], duplicates)
        elif self.ref.id in duplicates:
            if other_class := dispatching.other_class(duplicates, self.ref.id):
                raise idempotency.taken_by(other_class, duplicates[self.ref.id])
            self.ref.id, self.ref.duplicate = duplicates[self.ref.id], True
            if self.ref.on_duplicate:
                self.ref.on_duplicate()
            return
        if self._unannounced:
            for envelope in envelopes:
                snapshot = self._unannounced.pop(envelope.id, None)
                if snapshot and envelope.id not in duplicates:
                    _fire("dispatched", snapshot, envelope)

    def _as_stored(self, envelope: Envelope) -> Envelope:
        id = self._final_id(envelope.id)
        if envelope.id in self._unannounced:
            self._unannounced[id] = self._unannounced.pop(envelope.id)
        if isinstance(self.ref, JobRef) and self.ref.id == envelope.id:
            self.ref.id = id
        return envelope._replace(id=id)

    def _final_id(self, id: str) -> str:
        while id in self.store.new_ids:
            id = self.store.new_ids.pop(id)
        return id

    def _fire_dispatching(self) -> None:
        """For the jobs encoded since the last call, before Redis or a transaction has them."""
        unsent, self._unsent = self._unsent, []
        for snapshot, envelope in unsent:
            _fire("dispatching", snapshot, envelope)

    def _is_deferred(self) -> bool:
        return bool(events.deferrers) and self.may_wait and any(d(self) for d in events.deferrers)

    def _send_workflow(self, root: JobRef) -> None:
        sent = 0
        unannounced: list[Envelope] = []
        try:
            for chunk, part in dispatching.parts(self.envelopes):
                self._fire_dispatching()
                if duplicates := dispatching.dispatch(self.store, chunk, Delivery(part=part)):
                    break
                sent += 1
                if self._unannounced:
                    unannounced += chunk
        except BaseException:
            # If Redis is out of reach, it removes the unfinished workflow by itself later. One
            # whose last part has arrived stays: it may have started, and holds its idempotency key.
            with suppress(JobQueueError):
                if sent:
                    operating.cancel_workflow(self.store, root.id, unless_whole=True)
            raise
        self.stored(unannounced, duplicates)


def _say_how_far(error: BaseException, queued: int, uncertain: int) -> None:
    """`uncertain` jobs were in a call whose reply was lost, or that only some stores have taken."""
    perhaps = f", and any of the next {uncertain:,} may have been" if uncertain else ""
    text = f"The first {queued:,} jobs were queued{perhaps}."
    if isinstance(error, JobQueueError):
        error.args = (f"{error} {text}",)
    else:
        # As `add_note` does, which a frozen class would refuse.
        vars(error).setdefault("__notes__", []).append(text)


def _fire(event: str, snapshot: _Snapshot, envelope: Envelope) -> None:
    job, values = snapshot
    attempt = Attempt(envelope.id.encode(), job.__definition__.name, envelope.queue)
    attempt.carried = {CONTEXT_ENTRY: values}
    object.__setattr__(job, "__attempt__", attempt)
    with context.only(values):
        events.fire(event, job)
