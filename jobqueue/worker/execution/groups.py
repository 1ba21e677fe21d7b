"""Gathered jobs in a worker: each has its own run, and a `Group` stands for them in one slot."""

from copy import copy
from dataclasses import replace
from itertools import groupby

from jobqueue.jobs.attempt import CONTEXT_ENTRY
from jobqueue.jobs.job import Job
from jobqueue.jobs.journal import Journal
from jobqueue.model.failure import Reason
from jobqueue.model.outcomes import Errored
from jobqueue.model.signals import Fail
from jobqueue.worker.execution.run import Run, set_attempt

_MOST_SHARED_TRIES = 2
"""For jobs with no limit on their tries, which have no last one to run alone."""


class Group(Run):
    """It has the id of its first job, the `lead`, so that a crash is blamed on all that have that
    lead. Redis hears only of the members' outcomes.
    """

    def __init__(self, lead: str, members: list[Run]) -> None:
        first = members[0]
        super().__init__(lead.encode(), first.body, first.record, first.queue, first.ready_at)
        self.arrived_at = first.arrived_at
        self.members = members
        self.in_call: list[Run] = []
        self.raised: BaseException | None = None
        """What the call itself has raised."""
        self.secrets: list[str | bytes] | None = None
        """Those of all its jobs, once an error or a log line has needed them."""

    def begin_call(self, members: list[Run]) -> None:
        """The call has the context that its jobs share, so that none runs under another's."""
        first, now = members[0], self.plan.now()
        shared = first.context
        for member in members:
            member.group, member.started_at = self, now
            own = member.context
            shared = {name: value for name, value in own.items() if (name, value) in shared.items()}
        self.in_call, self.job, self.secrets = members, first.job, None
        self.carried = {**(first.carried or {}), CONTEXT_ENTRY: shared}
        if shared != first.context:
            # Whoever gets this job may read the context from its attempt.
            self.job = copy(first.job)
            set_attempt(self.job, self)

    def common_job(self) -> Job:
        """One that lacks the fields in which they differ, so that none runs under another's."""
        first: Job = self.job
        if len(self.in_call) == 1:
            return first
        common = copy(first)
        set_attempt(common, self)
        for name, value in vars(first).items():
            if any(vars(member.job).get(name) != value for member in self.in_call):
                del vars(common)[name]
        return common

    def known_secrets(self) -> list[str | bytes]:
        """An error may quote any of the jobs."""
        if self.secrets is None:
            self.secrets = [secret for member in self.in_call for secret in member.own_secrets()]
        return self.secrets

    def journal(self) -> Journal:
        """A retry may meet other jobs, for which the call's stored step would be skipped."""
        if len(self.in_call) > 1:
            raise Fail(
                "A call for several jobs has no steps, checkpoint or workflow of its own, so each "
                "job now runs alone. In handle_many, use each job's `step` and `attempt`."
            )
        return self.in_call[0].journal()

    @property
    def stopping(self) -> bool:
        return self.in_call[0].stopping

    def progress(self, done: float, total: float, text: str | None = None) -> None:
        for member in self.in_call:
            member.progress(done, total, text)

    def log(self, text: object) -> None:
        for member in self.in_call:
            member.log(text)

    def spent(self, units: float) -> None:
        """The true cost of the whole call."""
        for member in self.in_call:
            member.spent(units / len(self.in_call))

    def make_reporter(self, interruption: BaseException, seconds: float) -> Run | None:
        reporter = super().make_reporter(interruption, seconds)
        if isinstance(reporter, Group):
            copies = (member.make_reporter(interruption, seconds) for member in self.members)
            reporter.members = list(filter(None, copies))
        return reporter

    def revise(self, member: Run, decision: Errored) -> Errored:
        """Any of the jobs may have caused the call's error, so that fails none of them for good."""
        policy = member.plan.policy
        is_shared = member.error is self.raised and len(self.in_call) > 1
        if decision.reason in (Reason.ERROR, Reason.TIMEOUT) and is_shared:
            return replace(decision, tries=policy.tries, reason=None, redrive=None, alone=True)
        is_next_last = member.number + 1 >= (policy.tries or _MOST_SHARED_TRIES + 1)
        return replace(decision, alone=is_next_last)


def grouped(runs: list[Run]) -> list[Run]:
    """With a group in place of the runs that share a call, which Redis gives one after another."""
    found: list[Run] = []
    for lead, alike in groupby(runs, lambda run: run.record.lead):
        members = list(alike)
        found += [Group(lead, members)] if lead else members
    return found
