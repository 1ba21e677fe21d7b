"""Waits in a loop that resumes at a checkpoint. A *row* is the work between two checkpoints.

A run finds its waits by counting how often each name has come, and a resumed loop leaves out its
earlier rows. So a checkpoint marks the waits of its row as `passed`, and a run that has read the
cursor no longer counts those. A wait that comes before the cursor is read belongs to no row.

A loop may also set its checkpoint first, and wait after that. Its next run then leaves that wait
out. A sleep is over by then, but a signal or a child's failure would be missed, so that fails the
job. And a stop at such a checkpoint would skip the wait altogether, so the run goes on to it.
"""

import dis
import inspect
from collections import deque
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import pairwise
from types import CodeType

from jobqueue.durable.mailbox import Mailbox, Wait
from jobqueue.engine.store import Request
from jobqueue.model.failure import Reason
from jobqueue.model.signals import Fail

_MAY_REPEAT_A_NAME = ("sleep", "signal")
_METHODS_THAT_WAIT = ("sleep", "asleep", "wait_for", "await_for")


class Rows:
    """One run's, from when it reads the cursor."""

    def __init__(self, box: Mailbox, note: Callable[[Wait, Request], None], unclaimed: list[Wait]):
        """`unclaimed` are the stored waits that the run has not come to yet."""
        self._box, self._note, self._unclaimed = box, note, unclaimed
        self._passed = [wait for wait in unclaimed if wait.passed is not None]
        last = (wait for wait in unclaimed if wait is box.waits[-1] and wait.passed is None)
        self._left_out = next(last, None)
        """The wait that has ended the last run, for as long as this one has not come to it."""
        self._is_first_row = True
        self._is_resumed_past_a_wait = False
        self._checkpoint_came_first: bool | None = None
        """Whether this run came to a checkpoint before any wait. None until it comes to one."""
        self._wait_may_follow = True
        """False after two checkpoints with no wait between them."""
        self._has_waited = False
        """Since the last checkpoint, even one that does not count yet."""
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
            self._note(wait, {"failed_as": Reason.ERROR})  # A retry finds this one, if it waits.
            raise Fail(
                f"The job has waited for {wait.name!r} once, before its last checkpoint. If that "
                "wait is for the whole job, put it before the job reads its cursor. If each row "
                "has its own, just retry the job."
            )
        if wait is self._left_out:
            self._left_out = None
        self._waits.append(wait)
        self._has_waited = True
        return wait

    def reach_checkpoint(self) -> None:
        if self._checkpoint_came_first is None:
            self._checkpoint_came_first = not self._has_waited
            self._is_resumed_past_a_wait = self._left_out is not None
        else:
            self._wait_may_follow = self._has_waited
        self._has_waited = False

    def check(self) -> None:
        """Refuses to count a row as done that has taken another row's step or signal."""
        for name in self.names:
            if name in self._earlier_names:
                raise Fail(
                    f"{name!r} was done for an earlier row, and has been skipped for this one. Put "
                    "the row in its name or, if it is for the whole job, put it before the job "
                    "reads its cursor."
                )
        if wait := self._left_out:
            self._check_left_out(wait)

    def _check_left_out(self, wait: Wait) -> None:
        """Nothing is missed of a sleep, a child's success, or a failure that the job has seen."""
        outcomes = (signal.outcome or {} for signal in self._box.by_key[wait.key])
        has_succeeded = any(each.get("state") == "succeeded" for each in outcomes)
        if wait.kind == "sleep" or has_succeeded or wait.raised:
            return
        harm = "which has not succeeded"
        if wait.kind == "signal":
            harm = "so the signal would count for a later row too"
        problem = (
            f"The job resumes past its wait for {wait.name!r}, {harm}. "
            "Set the checkpoint after the wait."
        )
        if any(each.key == wait.key for each in self._passed):
            raise Fail(problem)
        if not wait.failed_as:
            self._note(wait, {"failed_as": Reason.ERROR})  # A retry goes on.
            raise Fail(f"{problem} If the wait is for after the loop, just retry the job.")

    def is_safe_to_stop(self) -> bool:
        """Whether a later run can go on from this checkpoint without skipping a wait."""
        if not (self._checkpoint_came_first and self._wait_may_follow):
            return True
        return not (self._is_resumed_past_a_wait or _is_called_by_code_that_waits())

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


def _is_called_by_code_that_waits() -> bool:
    """Until a job has reached its first wait, only its code shows that it has one."""
    frame, is_in_the_app = inspect.currentframe(), False
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("jobqueue."):
            is_in_the_app = True
            if _has_a_wait(frame.f_code):
                return True
        elif is_in_the_app:
            break  # This is what has called `handle`.
        frame = frame.f_back
    return False


@lru_cache(maxsize=256)
def _has_a_wait(code: CodeType) -> bool:
    """`time.sleep` is none, since its owner is a global. Nor is `run` on anything but `attempt`."""
    return any(
        (method.argval in _METHODS_THAT_WAIT and owner.opname != "LOAD_GLOBAL")
        or (method.argval in ("run", "arun") and owner.argval == "attempt")
        for owner, method in pairwise(dis.get_instructions(code))
        if method.opname in ("LOAD_ATTR", "LOAD_METHOD")
    )
