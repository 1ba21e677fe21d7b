"""Chains and batches, as envelopes. Redis runs them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Unpack

from jobqueue.dispatch import producer
from jobqueue.dispatch.envelopes import DispatchOptions, Placement, copy_of, placement_of
from jobqueue.dispatch.producer import Producer
from jobqueue.dispatch.refs import WorkflowRef
from jobqueue.dispatch.sending import Outgoing
from jobqueue.engine.transitions.dispatching import CHUNK_JOBS
from jobqueue.jobs import context
from jobqueue.jobs.job import Job
from jobqueue.model.checks import check_switch
from jobqueue.model.envelope import HOME, PLACE, Envelope
from jobqueue.model.errors import ConfigError
from jobqueue.model.names import new_id

MAX_DEPTH = 16
_PARTS_READ_AHEAD = 2 * CHUNK_JOBS
"""To choose a partition. They hold a call's worth of jobs, even with a chain around each."""


class Workflow:
    """A chain or a batch, not yet dispatched. It is queued whole or not at all."""

    def __init__(
        self,
        kind: str,
        members: Iterable["Job | Workflow"],
        callbacks: dict[str, Job | None],
        results: bool,
    ) -> None:
        # A job is iterable too, over its fields, and one without any would pass for no members.
        if isinstance(members, Job | str) or not isinstance(members, Iterable):
            raise ConfigError(f"{kind}() got {members!r:.80}. Pass jobs, as in [first, second].")
        for name, callback in callbacks.items():
            if not isinstance(callback, Job | None):
                raise ConfigError(f"{name} is {callback!r:.80}. Pass an instance of a job.")
        self.kind = kind
        self.keeps_results = check_switch(results, "results")
        self.is_dispatched = False
        self.members: Iterable[Job | Workflow] | None = members
        self.callbacks = {name: job for name, job in callbacks.items() if job is not None}

    def dispatch(
        self, *, client: Producer | None = None, **options: Unpack[DispatchOptions]
    ) -> WorkflowRef:
        """`delay`, `at` and `idempotency_key` are for the whole, and the rest for each job."""
        upload = Upload(client or producer.default(), self, placement_of(options))
        upload.outgoing.submit()
        return upload.ref

    async def adispatch(
        self, *, client: Producer | None = None, **options: Unpack[DispatchOptions]
    ) -> WorkflowRef:
        upload = Upload(client or producer.default(), self, placement_of(options))
        await upload.outgoing.asubmit()
        return upload.ref

    def __repr__(self) -> str:
        return f"<{self.kind}>"

    def take_members(self) -> Iterable["Job | Workflow"]:
        """An iterator read twice would look like an empty workflow, and so like a success."""
        members = self.members
        if members is None:
            raise ConfigError(f"This {self.kind}'s iterator has been used up. Pass a list instead.")
        if isinstance(members, Iterator):
            self.members = None
        self.is_dispatched = True
        return members


def chain(
    *links: Job | Workflow,
    then: Job | None = None,
    catch: Job | None = None,
    always: Job | None = None,
    results: bool = False,
) -> Workflow:
    """Run one after another. A failure stops the chain, and retrying that job resumes it.

    The callbacks are those of `batch`; `always` also runs when a failure stops the chain.
    With `results`, each link finds what the one before it returned in `attempt.previous`.
    """
    for link in links:
        if not isinstance(link, Job | Workflow):
            raise ConfigError(
                f"chain() got {link!r:.80}. Pass instances of jobs: chain(a, b) or chain(*jobs)."
            )
    return Workflow("chain", links, {"then": then, "catch": catch, "always": always}, results)


def batch(
    jobs: Iterable[Job | Workflow],
    *,
    then: Job | None = None,
    catch: Job | None = None,
    always: Job | None = None,
    results: bool = False,
) -> Workflow:
    """Run side by side. Each callback is queued at most once.

    `then` when all have succeeded, `catch` at the first final failure, and `always` when each
    has succeeded, failed or been cancelled. With `results`, they find what the members returned
    in `attempt.results()`.
    """
    return Workflow("batch", jobs, {"then": then, "catch": catch, "always": always}, results)


class _Part(NamedTuple):
    """A job or a workflow, where a walk through the outermost workflow has met it."""

    member: Job | Workflow
    depth: int
    """How many workflows are around it."""
    context: Mapping[str, Any]
    """As it was then. A generator may yield each job in a `jobqueue.context` of its own."""
    callback: str | None = None

    def kept(self) -> "_Part":
        """To be encoded later, by when a generator may have changed its job to yield it again."""
        if isinstance(self.member, Workflow):
            return self
        object.__setattr__(self.member, "__dispatched__", True)
        return self._replace(member=copy_of(self.member))


def _parts_of(workflow: Workflow, depth: int = 0) -> Iterator[_Part]:
    """The workflow itself, its callbacks, and then its members with all that is in them."""
    if depth >= MAX_DEPTH:
        raise ConfigError(f"Workflows nest at most {MAX_DEPTH} deep. Flatten this one.")
    yield _Part(workflow, depth, context.in_force())
    for name, callback in workflow.callbacks.items():
        yield _Part(callback, depth + 1, context.in_force(), name)
    for member in workflow.take_members():
        if isinstance(member, Workflow):
            yield from _parts_of(member, depth + 1)
        else:
            yield _Part(member, depth + 1, context.in_force())


class Upload:
    """Lists a workflow's envelopes in order, each after the workflow that it belongs to."""

    def __init__(self, sender: Producer, root: Workflow, placement: Placement) -> None:
        start = dict(placement.options)
        self._placement = Placement(placement.queue, {"state": start.pop("state", {})})
        if "once" in start:
            start["once"] = start["once"] | {"classes": [root.kind]}
        self._bound: tuple[int, str] | None = None
        """The partition that a member's guards tie the workflow to, and that member's class."""
        self.outgoing = Outgoing(sender.store, sender.max_payload)
        self.outgoing.ref = self.ref = WorkflowRef(new_id(), sender.store)
        self.outgoing.envelopes = self._envelopes(root, start)
        self._place = {PLACE: HOME}

    def _envelopes(self, root: Workflow, start: dict[str, Any]) -> Iterator[Envelope]:
        parts = _parts_of(root)
        if self.outgoing.store.count > 1:
            ahead = [part.kept() for part in itertools.islice(parts, _PARTS_READ_AHEAD)]
            jobs = [part.member for part in ahead if isinstance(part.member, Job)]
            self._place, parts = {PLACE: _place_of(jobs)}, itertools.chain(ahead, parts)
            self.ref.id = self._new_id()
        # For each workflow around a part, its id and that of the outermost one that keeps results.
        around: list[tuple[str, str | None]] = []
        for member, depth, values, callback in parts:
            del around[depth:]
            flow, results = around[-1] if around else ("", None)
            if isinstance(member, Workflow):
                id, options = (self._new_id(), {"flow": flow}) if flow else (self.ref.id, start)
                results = results or (id if member.keeps_results else None)
                around.append((id, results))
                envelope = Envelope(id, "", b"", {**options, "kind": member.kind})
            else:
                membership = {"flow": flow, "callback": callback} if callback else {"flow": flow}
                with context.only(values):
                    envelope = self._job(member, membership)
            yield _keeping(results, envelope)

    def _new_id(self, _options: object = None) -> str:
        """All its ids name one partition."""
        return self.outgoing.store.new_id(self._place)

    def _job(self, job: Job, membership: dict[str, str]) -> Envelope:
        id, queue, body, options = self.outgoing.envelope(job, self._placement, self._new_id)
        if job.__definition__.is_unique:
            raise ConfigError(
                f"{type(job).__name__} is unique, so it might be skipped, and a workflow must "
                "know how each member ends. Use a subclass with unique = False."
            )
        if job.__definition__.turns.ordered_by:
            raise ConfigError(
                f"{type(job).__name__} has ordered_by, and its key and the workflow could wait for "
                "each other for ever. Use a subclass with ordered_by = None."
            )
        options = options | membership
        if job.__definition__.partitioning.shares_state:
            partition = options["partition"]
            self._bind(partition, type(job).__name__)
            if partition != HOME:
                options["state"] = options.get("state", {}) | {"partition": partition}
        return Envelope(id, queue, body, options)

    def _bind(self, partition: int, name: str) -> None:
        """A workflow lives in one partition, and so must the guards of all its members."""
        self._bound = self._bound or (partition, name)
        if self._bound[0] != partition:
            raise ConfigError(
                f"Two members of this workflow ({self._bound[1]} and {name}) have guards in "
                "different partitions. Dispatch one workflow for each partition_by key, or "
                "remove partition_by from those classes."
            )


def _place_of(jobs: list[Job]) -> int:
    """The partition of the first job with a guard, or else of the first with `partition_by`.

    Members cannot move, so that is where they have to be should their class gain a guard later.
    """
    guarded = (job for job in jobs if job.__definition__.partitioning.shares_state)
    keyed = (job for job in jobs if job.__definition__.partitioning.key)
    job = next(itertools.chain(guarded, keyed), None)
    return HOME if job is None else job.__definition__.partitioning.number(job) or HOME


def _keeping(results: str | None, envelope: Envelope) -> Envelope:
    """The envelope, marked to keep its result under the workflow `results`, if there is one."""
    if results is None:
        return envelope
    id, queue, body, options = envelope
    state = options.get("state", {}) | {"results": results}
    return Envelope(id, queue, body, options | {"state": state})
