"""Waits in a loop that resumes at a checkpoint. A *row* is the work between two checkpoints.

A run finds its waits by counting how often each name has come, and a resumed loop leaves out its
earlier rows. So a checkpoint marks the waits of its row as `passed`, and a run that has read the
cursor no longer counts those. A wait that comes before the cursor is read belongs to no row.

A loop may also set its checkpoint first, and wait after that. Its next run then leaves that wait
out. A sleep is over by then, but a signal or a child's failure would be missed, so that fails the
job.
"""

from collections import deque
from collections.abc import Callable
from functools import cached_property

from jobqueue.durable.mailbox import Mailbox, Wait
from jobqueue.engine.store import Request
from jobqueue.model.failure import Reason
from jobqueue.model.signals import Fail

_MAY_REPEAT_A_NAME = ("sleep", "signal")


class Rows:
    """One run's, from when it reads the cursor."""

    def __init__(self, box: Mailbox, note: Callable[[Wait, Request], None], unclaimed: list[Wait]):
        """`unclaimed` are the stored waits that the run has not come to yet."""
        self._box, self._note, self._unclaimed = box, note, unclaimed
        self._passed = [wait for wait in unclaimed if wait.passed is not None]
        last = (wait for wait in unclaimed if wait is box.waits[-1] and wait.passed is None)
        self._left_out = next(last, None)
        """The wait that has ended the last run, for as long as this one has not come to it."""
        self.expects_a_wait = False
        """Whether one may follow the latest checkpoint, as one followed the last run's."""
        self._is_first_row = True
        self._waits: list[Wait] = []
        self.names: list[str] = []
        """Those of the present row's steps and children."""

    def find(self, earlier: deque[Wait], new_wait: Callable[[], Wait]) -> Wait:
        """The first of the `earlier` waits of one name that no checkpoint has passed."""
        passed = 0
        while earlier and earlier[0].passed is not None and earlier[0].kind in _MAY_REPEAT_A_NAME:
            earlier.popleft()
            passed += 1
        is_new = not earlier
        wait = new_wait() if is_new else earlier.popleft()
        if is_new and passed == 1 and self._is_first_row:
            self._note(wait, {})  # A retry finds this one.
            raise Fail(
                f"The job has waited for {wait.name!r} once, before its last checkpoint. If that "
                "wait is for the whole job, put it before the job reads its cursor. If each row "
                "has its own, just retry the job."
            )
        if wait is self._left_out:
            self._left_out = None
        self._waits.append(wait)
        return wait

    def check(self) -> None:
        """Refuses to count a row as done that has taken another row's step or signal."""
        for name in self.names:
            if name in self._earlier_names:
                raise Fail(
                    f"{name!r} was done for an earlier row, and has been skipped for this one. Put "
                    "the row in its name or, if it is for the whole job, put it before the job "
                    "reads its cursor."
                )
        self.expects_a_wait = self._left_out is not None
        if self._left_out:
            self._check_left_out(self._left_out)

    def _check_left_out(self, wait: Wait) -> None:
        """The wait may also be below a loop that has found new rows, and so be still to come."""
        if wait.kind == "signal" and any(each.key == wait.key for each in self._passed):
            raise Fail(
                f"The job resumes past its wait for {wait.name!r}, so the signal would count for "
                "a later row too. Set the checkpoint after the wait."
            )
        if wait.kind not in _MAY_REPEAT_A_NAME and self._is_failure_unseen(wait):
            self._note(wait, {"failed_as": Reason.ERROR})  # A retry goes on.
            raise Fail(
                f"The job resumes past its wait for {wait.name!r}, which has not succeeded. Set "
                "the checkpoint after the wait. If the wait is for after the loop, retry the job."
            )

    def _is_failure_unseen(self, child: Wait) -> bool:
        if not self._box.has_stopped_at(child):
            return False  # The run was killed, perhaps before its last checkpoints were stored.
        outcomes = (signal.outcome or {} for signal in self._box.by_key[child.key])
        has_succeeded = any(each.get("state") == "succeeded" for each in outcomes)
        return not (has_succeeded or child.raised or child.failed_as)

    def end(self, steps: int) -> None:
        """A new checkpoint counts, by which the job has stored so many `steps`."""
        if (wait := self._left_out) and wait.kind == "sleep":
            wait.passed = wait.steps
            self._note(wait, {"passed": str(wait.passed), "ended": str(wait.due)})
        for wait in self._waits:
            self._note(wait, {"passed": str(steps)})
        self._waits, self.names, self._left_out, self._is_first_row = [], [], None, False

    @cached_property
    def _earlier_names(self) -> set[str]:
        """Each run of a loop that waits may see only one row, and so never a name twice."""
        if (sleep := self._left_out) and sleep.kind == "sleep":
            steps, waits = sleep.steps, self._unclaimed
        else:
            counts = [wait.passed or 0 for wait in self._passed if wait.kind in _MAY_REPEAT_A_NAME]
            if not counts:
                return set()
            steps, waits = max(counts), self._passed
        children = [wait.name for wait in waits if wait.kind not in _MAY_REPEAT_A_NAME]
        return {*self._box.step_names()[:steps], *children}
