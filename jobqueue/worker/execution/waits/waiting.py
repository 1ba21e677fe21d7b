"""`sleep` and `wait_for` within one run of a job, and what they share with `run` in children.py.

1. The run has read the job's waits and mailbox along with its steps. A call finds its wait by its
   name, and by how often that name has come in this run. For loops that resume, see rows.py.
2. If the wait is over, the call returns. Otherwise it raises `Suspended`, and the run ends.
3. The script that parks the job first looks at the signals that have come since step 1.
4. A signal or a timer makes the job ready, and `handle` runs from the top.

How a wait ends follows from its stored deadline and the signals' times of arrival, and these never
change. So any later run comes to the same answer, and no run has to wait until Redis has its own.
"""

import inspect
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

from pydantic import ValidationError

from jobqueue.dispatch import signalling
from jobqueue.dispatch.envelopes import timing_of
from jobqueue.durable.mailbox import Mailbox, Signal, Wait, to_name
from jobqueue.engine.store import Request, milliseconds
from jobqueue.engine.transitions.messages import Note
from jobqueue.jobs import uncommitted
from jobqueue.jobs.journal import Journal
from jobqueue.model.body import Body
from jobqueue.model.durations import Duration, to_seconds
from jobqueue.model.errors import ChildFailed, ConfigError, Suspended, WaitTimeout
from jobqueue.model.failure import Reason
from jobqueue.model.log import log
from jobqueue.model.outcomes import Errored, Parked
from jobqueue.model.signals import Fail
from jobqueue.worker.execution.run import Run
from jobqueue.worker.execution.waits.rows import Rows

_CALLERS_OF_HANDLE = ("jobqueue.worker.execution.", "jobqueue.jobs.middleware", "jobqueue.testing.")


class Waits:
    def __init__(self, run: Run, journal: Journal, box: Mailbox, send: Callable[[Note], None]):
        """`send` has a note go to Redis soon, and at the latest with the run's outcome."""
        self.box, self._run, self._journal, self._send = box, run, journal, send
        self._last_number = box.waits[-1].number if box.waits else 0
        self._unclaimed: dict[tuple[str, str], deque[Wait]] = defaultdict(deque)
        for wait in box.waits:
            self._unclaimed[wait.kind, wait.name].append(wait)
        journal.wait_count = len(box.waits)
        self._raised: list[tuple[Wait, Signal, ChildFailed]] = []
        """The children's failures that this run has been given."""
        self._facts: dict[int, Request] = defaultdict(dict)
        """What this run has noted of each wait. A note replaces one that is still unsent."""
        self._rows: Rows | None = None
        taken = {wait.took for wait in box.waits}
        self._untaken: dict[str, deque[Signal]] = defaultdict(deque)
        for signal in box.signals:
            if signal.number not in taken:
                self._untaken[signal.key].append(signal)

    def sleep(self, name: str, duration: Duration | None, until: datetime | None) -> None:
        if (duration is None) == (until is None):
            raise ConfigError("sleep() takes either a duration or until=. Give one of them.")
        if duration is None:
            facts: Request = {"due": str(timing_of(None, until)["at"])}
        else:
            facts = {"lasts": milliseconds(to_seconds(duration, "The sleep"))}
        wait = self.find("sleep", name)
        if wait.ended:
            return
        if not (self._is_due(wait) or self._untaken[wait.key]):
            self.suspend(wait, facts)
        self._note(wait, {"ended": self._now()})

    def wait_for(self, name: str, timeout: Duration | None, returns: Any) -> Any:
        facts = {} if timeout is None else {"lasts": milliseconds(to_seconds(timeout, "timeout"))}
        wait = self.find("signal", name)
        if wait.took:
            return self._value(wait, wait.took, returns)
        untaken = self._untaken[wait.key]
        while not wait.ended and untaken and not 0 < wait.due <= untaken[0].at:
            try:
                value = self._value(wait, untaken[0].number, returns)
            except Fail as misfit:
                if untaken[0].at > self._run.record.retried_at:
                    raise
                log.warning("passed over a signal after a retry", error=str(misfit))
                untaken.popleft()
            else:
                self._note(wait, {"ended": self._now(), "took": str(untaken.popleft().number)})
                return value
        if not wait.ended:
            if not self._is_due(wait):
                self.suspend(wait, facts)
            self._note(wait, {"ended": self._now()})
        raise WaitTimeout(f"The signal {wait.name!r} did not come in time.")

    def find(self, kind: str, name: str) -> Wait:
        """The next wait of this name that an earlier run has begun, or else a new one."""
        name = to_name(name)
        earlier = self._unclaimed[kind, name]
        if self._rows:
            return self._rows.find(earlier, partial(self._new_wait, kind, name))
        return earlier.popleft() if earlier else self._new_wait(kind, name)

    def begin_rows(self) -> Rows:
        """The run has read its cursor."""
        unclaimed = [wait for waits in self._unclaimed.values() for wait in waits]
        self._rows = Rows(self.box, self._note, unclaimed)
        return self._rows

    def _new_wait(self, kind: str, name: str) -> Wait:
        self._journal.check_room(name)
        self._journal.wait_count += 1
        self._last_number += 1
        return Wait(self._last_number, kind, name, int(self._now()), self._journal.step_count)

    def suspend(self, wait: Wait, facts: Request) -> NoReturn:
        self._note(wait, facts)
        self._journal.parked = Parked(wait.number, wait.key, len(self.box.signals))
        raise Suspended

    def raise_failure(self, wait: Wait, signal: Signal, error: ChildFailed) -> NoReturn:
        """It counts as caught, unless the run comes to fail of it."""
        self._raised.append((wait, signal, error))
        self._note(wait, {"raised": str(signal.number), "failed_as": ""})
        raise error

    def blame(self, error: BaseException, decision: Errored) -> Errored:
        """Notes which children's failures have ended the run, so that a retry runs them again.

        Those are the ones that `error` is made of, and one after which no step or wait is stored.
        What the job did after any other, such as paying in another way, rests on that failure.
        """
        causes = _causes_of(error)
        for wait, signal, failure in self._raised:
            is_last = wait.number == self._last_number and wait.steps == self._journal.step_count
            if is_last or id(failure) in causes:
                reason = Reason.ERROR
                if decision.reason and failure.reason == Reason.OUTCOME_UNKNOWN:
                    # Retrying the parent retries the child, so it needs the same care.
                    reason = Reason.OUTCOME_UNKNOWN
                    decision = replace(decision, reason=reason, redrive=None)
                self._note(wait, {"raised": str(signal.number), "failed_as": reason})
        return decision

    def note_of(self, wait: Wait, facts: Request) -> Note:
        return Note(self._run.id, "wait", self.box.describe(wait, facts), str(wait.number))

    def _note(self, wait: Wait, facts: Request) -> None:
        self._facts[wait.number] |= facts
        self._send(self.note_of(wait, self._facts[wait.number]))

    def _now(self) -> str:
        return str(int(self._run.plan.now() * 1000))

    def _is_due(self, wait: Wait) -> bool:
        """By the time of the claim, since the mailbox was read no earlier."""
        return 0 < wait.due <= self._run.record.claimed_at

    def _value(self, wait: Wait, number: int, returns: Any) -> Any:
        body = self.box.body(number)
        Body.read(body)  # It says so if this worker lacks the key.
        try:
            value = signalling.load(body.split(b"\n", 2)[2], returns)
        except ValidationError as error:
            raise Fail(
                f"The signal {wait.name!r} does not fit its type ({signalling.misfit(error)}). It "
                "is kept. A retry takes it if it fits by then, and otherwise waits for the next."
            ) from None
        return self._journal.receive(value)


def _causes_of(error: BaseException) -> set[int]:
    """The ids of the error, of what it was raised `from`, and of a group's exceptions."""
    found: set[int] = set()
    unread = [error]
    # An exception's own class may break these attributes, and the run must still end.
    with suppress(BaseException):
        while unread:
            if id(each := unread.pop()) not in found:
                found.add(id(each))
                unread += [each.__cause__] if each.__cause__ is not None else []
                unread += each.exceptions if isinstance(each, BaseExceptionGroup) else []
    return found


def refuse_wrong_place(journal: Journal) -> None:
    """A wait ends the run, which would cut short whatever else is going on in it."""
    if journal.parked:
        raise Suspended
    if journal.steps_under_way:
        raise Fail(
            f"A job cannot wait while its step {min(journal.steps_under_way)!r} is under way, as "
            "that step would run again. Wait before the step, or after it."
        )
    if uncommitted.is_in_transaction():
        raise Fail(
            "A job cannot wait inside an open transaction, which would be rolled back. "
            "Wait before it, or after its commit."
        )
    if not _is_called_by_handle():
        raise Fail(
            "A job can wait only in the task or thread of its `handle`, and not under gather, a "
            "TaskGroup or a thread pool. Wait for one thing after another, since signals keep. "
            "To run children side by side, pass batch(jobs) to run()."
        )


def _is_called_by_handle() -> bool:
    """Another task or thread has none of our stages on its stack."""
    frame = inspect.currentframe()
    while frame:
        is_coroutine = frame.f_code.co_flags & inspect.CO_COROUTINE
        if is_coroutine and frame.f_globals.get("__name__", "").startswith(_CALLERS_OF_HANDLE):
            return True
        frame = frame.f_back
    return False
