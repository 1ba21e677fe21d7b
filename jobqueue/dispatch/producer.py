"""The dispatch functions, and the default connection that they use."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Unpack

from jobqueue import settings
from jobqueue.dispatch.envelopes import DispatchOptions, Placement, placement_of
from jobqueue.dispatch.refs import JobRef, JobRefs
from jobqueue.dispatch.sending import Outgoing
from jobqueue.engine.store import Store
from jobqueue.jobs.definition import DefinedJob
from jobqueue.model.errors import ConfigError
from jobqueue.partitions.namespace import Namespace


class Producer:
    """Each dispatch is checked and encoded at once, and sent now or when a transaction commits."""

    def __init__(self, store: Store, max_payload: int) -> None:
        self.store = store
        self.max_payload = max_payload

    def dispatch(self, job: DefinedJob, **options: Unpack[DispatchOptions]) -> JobRef:
        outgoing, ref = self.prepare(job, placement_of(options))
        outgoing.submit()
        return ref

    async def adispatch(self, job: DefinedJob, **options: Unpack[DispatchOptions]) -> JobRef:
        outgoing, ref = self.prepare(job, placement_of(options))
        await outgoing.asubmit()
        return ref

    def dispatch_many(
        self, jobs: Iterable[DefinedJob], **options: Unpack[DispatchOptions]
    ) -> JobRefs:
        """Queue jobs in chunks. A collection is checked whole before any of it is sent."""
        outgoing, refs = self._many(jobs, options)
        outgoing.submit(check_first=isinstance(jobs, Collection))
        return refs

    async def adispatch_many(
        self, jobs: Iterable[DefinedJob], **options: Unpack[DispatchOptions]
    ) -> JobRefs:
        outgoing, refs = self._many(jobs, options)
        await outgoing.asubmit(check_first=isinstance(jobs, Collection))
        return refs

    def prepare(self, job: DefinedJob, placement: Placement) -> tuple[Outgoing, JobRef]:
        outgoing = Outgoing(self.store, self.max_payload)
        envelope = outgoing.envelope(job, placement)
        outgoing.envelopes = [envelope]
        outgoing.ref = ref = JobRef(envelope.id, self.store)
        return outgoing, ref

    def _many(
        self, jobs: Iterable[DefinedJob], options: DispatchOptions
    ) -> tuple[Outgoing, JobRefs]:
        # A job is iterable too, over its fields, and one without any would pass for no jobs.
        if hasattr(jobs, "__definition__"):
            raise ConfigError(
                f"dispatch_many() got {jobs!r:.80}. Pass jobs, as in [first, second]."
            )
        if options.get("idempotency_key") is not None:
            raise ConfigError(
                "dispatch_many() takes no idempotency_key, since a key stands for one job. "
                "Dispatch each with its own, or use batch(jobs).dispatch(idempotency_key=...)."
            )
        outgoing, placement = Outgoing(self.store, self.max_payload), placement_of(options)
        outgoing.envelopes = (outgoing.envelope(job, placement) for job in jobs)
        outgoing.ref = refs = JobRefs(self.store)
        return outgoing, refs


_default: tuple[settings.Settings, Producer] | None = None
_replacement: Producer | None = None


def default() -> Producer:
    """The producer for the settings in force."""
    global _default
    if _replacement:
        return _replacement
    current, cached = settings.current(), _default
    if cached is None or cached[0] is not current:
        store = Namespace(
            current.url, current.namespace, settings.credentials(), current.encryption_keys
        )
        cached = _default = current, Producer(store, current.max_payload)
    return cached[1]


def is_replaced() -> bool:
    return _replacement is not None


@contextmanager
def replaced_by(producer: Producer) -> Iterator[None]:
    """Sends what would go to the default connection elsewhere, for users' tests."""
    global _replacement
    previous, _replacement = _replacement, producer
    try:
        yield
    finally:
        _replacement = previous


def dispatch_many(jobs: Iterable[DefinedJob], **options: Unpack[DispatchOptions]) -> JobRefs:
    """Queue any number of jobs, in chunks. If it raises, the error's `queued` has those sent."""
    return default().dispatch_many(jobs, **options)


async def adispatch_many(jobs: Iterable[DefinedJob], **options: Unpack[DispatchOptions]) -> JobRefs:
    return await default().adispatch_many(jobs, **options)
