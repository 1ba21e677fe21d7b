"""From an error and a job's policy to what happens next. All of it is pure."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from jobqueue.model.backoff import Backoff
from jobqueue.model.error_rules import ErrorRules
from jobqueue.model.errors import ChildFailed, JobTimeout
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.signals import Release, Retry


@dataclass(frozen=True, slots=True)
class Policy:
    """The options that decide a job's fate, with durations in seconds."""

    tries: int | None
    backoff: Backoff
    timeout: float | None
    rules: ErrorRules
    idempotent: bool
    redrive: tuple[float, ...]

    def is_last(self, try_number: int) -> bool:
        return self.tries is not None and try_number >= self.tries


@dataclass(slots=True)
class Record:
    """What a worker needs from a job's state record. Times are seconds on Redis's clock."""

    tries: int = 0
    max_tries: int | None = None
    timeout: float | None = None
    """These two are its dispatch's own, and replace the class's options."""
    last_wait: float = 0
    retry_until: float | None = None
    """The deadline of the option `retry_for`."""
    start_by: float | None = None
    """The deadline of the option `expires`, for as long as the job has not started."""
    redrives: int = 0
    crashes: int = 0
    timed_out: bool = False
    has_run: bool = False
    has_journal: bool = False
    """Earlier runs have stored steps or a checkpoint."""
    notes: dict[bytes, bytes] | None = None
    """Those of a job that has a journal, if they have come with the claim."""
    cancelling: bool = False
    """It was cancelled while an earlier holder had it."""
    unreadable_since: float | None = None
    notice: dict[str, Any] | None = None
    """On a hook job: the id, reason, attempts and error of the failure that it announces.

    Or an id and an `errand`; see worker/execution/waits/errands.py.
    """
    admitted_by: Collection[str] | None = None
    """The guards that the job has passed already, if it was claimed from where it was parked."""
    costs: dict[str, float] | None = None
    """What it has paid to each weighted limit among those."""
    lead: str | None = None
    """If it was claimed in a group: the id of the first job, which they all have here."""
    priority: int = 0
    workflow: str | None = None
    """The workflow that the job is a member or a callback of."""
    position: int | None = None
    """A member's, from 1."""
    passes_result: bool = False
    """Whether another job waits for it, or it is a member of a workflow that keeps results."""
    claimed_at: int = 0
    retried_at: int = 0
    """When it was last retried by hand. These two are in milliseconds, as waits' times are."""
    place: int | None = None
    """The number that picks its store, if it has a key there or is on its way there."""


@dataclass(frozen=True, slots=True)
class Released:
    """Wait without spending a try."""

    wait: float
    unreadable: str = ""
    """Why this worker cannot read the job, if that is what it waits for."""
    keeps_place: bool = False
    """It goes to the front of its queue at once."""


@dataclass(frozen=True, slots=True)
class Parked:
    """Wait for a signal that has this key, or until the wait of this number is due."""

    number: int
    key: str
    seen: int
    """How many signals the run has found in the mailbox."""


@dataclass(frozen=True, slots=True)
class Errored:
    """Retry after `wait` or, given a `reason`, fail."""

    error: ErrorInfo
    tries: int | None = None
    wait: float = 0
    reason: Reason | None = None
    redrive: float | None = None
    verdict: Literal["failure"] | None = None
    """Whether the error counts against the service, for a circuit breaker."""
    spends_try: bool = True
    still_running: bool = False
    """The run goes on past its timeout. Its retry waits until the holder reports its end."""
    alone: bool = False
    """It is gathered with no others for the rest of its round."""


@dataclass(frozen=True, slots=True)
class Skipped:
    """Succeed, and tell the guards nothing about the service."""

    why: str = ""


@dataclass(frozen=True, slots=True)
class Expired:
    """It was past its `start_by` before it could start. Redis says what becomes of it."""


@dataclass(frozen=True, slots=True)
class Separated:
    """It does not belong in the group that it came with, and goes back to run alone."""


@dataclass(frozen=True, slots=True)
class Cancelled:
    """End, as someone has asked while the job was running."""

    still_running: bool = False


Decision = Separated | Released | Parked | Errored | Skipped | Expired | Cancelled


def decide(
    error: BaseException, info: ErrorInfo, policy: Policy, record: Record, now: float
) -> Released | Errored:
    """The one place that decides what follows a failed try. Redis only carries it out."""

    def too_late(wait: float) -> bool:
        return record.retry_until is not None and now + wait > record.retry_until

    if isinstance(error, Release):
        if too_late(error.after):
            return out_of_time(info, policy, record)
        return Released(error.after)

    if isinstance(error, ChildFailed):
        return Errored(info, reason=Reason.ERROR)

    timed_out = isinstance(error, JobTimeout)
    reason = Reason.TIMEOUT if timed_out else Reason.ERROR
    if timed_out and not policy.idempotent:
        return Errored(info, reason=Reason.OUTCOME_UNKNOWN, verdict="failure")
    if not policy.rules.retries(error):
        return Errored(info, reason=reason)

    try_number = record.tries + 1
    asked = error.after if isinstance(error, Retry) else None
    redrive = next_redrive(policy, record)
    if policy.is_last(try_number):
        return Errored(info, policy.tries, 0, reason, redrive, "failure")
    wait = policy.backoff.wait(try_number, record.last_wait) if asked is None else asked
    if too_late(wait):
        return Errored(info, policy.tries, 0, Reason.EXPIRED, redrive, "failure")
    return Errored(info, policy.tries, wait, verdict="failure")


def out_of_time(info: ErrorInfo, policy: Policy, record: Record) -> Errored:
    redrive = next_redrive(policy, record)
    return Errored(info, reason=Reason.EXPIRED, redrive=redrive, spends_try=False)


def next_redrive(policy: Policy, record: Record) -> float | None:
    return policy.redrive[record.redrives] if record.redrives < len(policy.redrive) else None
