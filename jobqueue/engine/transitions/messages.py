"""What an exchange carries: a holder's `Report`, and Redis's `Reply`. holder.py sends them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jobqueue.engine.store import Request
from jobqueue.history import packing as history
from jobqueue.model.outcomes import Decision, Record

Claim = tuple[bytes, bytes, Record | None, str, int]
"""A claimed job: its id, body, record (None if it has none), queue, and when it got ready."""


class Note(NamedTuple):
    """What a running job records about itself."""

    id: bytes
    kind: Literal[
        "step",
        "progress",
        "result",
        "started",
        "unrepeatable",
        "checkpoint",
        "wait",
        "spent",
        "throttled",
        "lines",
    ]
    value: bytes = b""
    name: str = ""
    """A step's, or a wait's number."""
    keep: float = 0
    """For how many seconds a result is kept."""
    details: Request | None = None
    """What else its script needs."""

    @property
    def must_survive_failover(self) -> bool:
        """Whether its job goes on to do something that relies on it, such as dispatch a child."""
        is_for_a_child = self.kind == "wait" and b'"owns"' in self.value
        return is_for_a_child or self.kind in ("step", "unrepeatable")


class Probe(NamedTuple):
    """A call to make to a breaker's `probe` function."""

    guard: str
    template: str
    name: str


@dataclass(slots=True)
class Report:
    """What a holder has to tell Redis."""

    succeeded: list[bytes] = field(default_factory=list)
    decided: list[tuple[bytes, Decision]] = field(default_factory=list)
    handed_back: list[bytes] = field(default_factory=list)
    """Jobs that never started, in the order in which they were claimed."""
    stopped: list[bytes] = field(default_factory=list)
    """Jobs whose runs have ended, after a decision that said `still_running`."""
    asking: list[tuple[bytes, Request]] = field(default_factory=list)
    """Each job with its {guards, tries_left, redrive, costs, lead}; see guards/lua/asking.lua."""
    notes: list[Note] = field(default_factory=list)
    """They are stored before the outcomes, so a result can go with its job's success."""
    probed: dict[str, bool] = field(default_factory=dict)
    """For each `Probe.guard`, whether the service is up."""
    statistics: list[tuple[str, str, dict[str, float]]] = field(default_factory=list)
    """Each is a queue, a class and what to add to its counts."""
    runs: list[history.Ended] = field(default_factory=list)
    """Those of the settled jobs that have called `handle`. It may have others too."""
    lists_cancelling: bool = False
    """Asks for `Reply.cancelling`."""

    def __bool__(self) -> bool:
        outcomes = self.succeeded or self.decided or self.handed_back or self.stopped
        return bool(outcomes or self.asking or self.notes or self.probed)


@dataclass(slots=True)
class Reply:
    now: float
    next_due: float | None
    """When to call again, even with nothing to report."""
    work_left: bool
    ids: list[bytes]
    claims: list[Claim]
    in_step: bool = True
    """False after a lost reply or a rollback: compare what is held with `Holder.held()`."""
    admitted: Sequence[bytes] = ()
    """The asking jobs that may start. The others have been parked."""
    refused_notes: Sequence[bytes] = ()
    """The jobs whose notes were not stored, as they are no longer this holder's."""
    unsent_notes: Sequence[bytes] = ()
    """The jobs whose notes wait for a store that is down. A later reply answers for them."""
    watched: Sequence[bytes] = ()
    """Of the jobs whose progress was in the report, those that someone is watching."""
    cancelling: Sequence[bytes] = ()
    """The jobs, of any holder, that are to be stopped."""
    probes: Sequence[Probe] = ()
    events: Sequence[tuple[str, str]] = ()
    """Each is an event and a breaker's name."""
    bodiless: Sequence[bytes] = ()
    """The jobs that were dropped at this claim, since Redis has evicted their bodies."""
