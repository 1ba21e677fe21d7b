"""Where a job records its steps, its progress and its checkpoint."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NoReturn, Protocol, TypeVar

from pydantic import Secret

from jobqueue.model.durations import Duration
from jobqueue.model.errors import ConfigError, Suspended
from jobqueue.model.outcomes import Errored, Parked
from jobqueue.model.records import JobRecord
from jobqueue.model.signals import Fail
from jobqueue.payload.parts import SCALARS
from jobqueue.payload.secrets import secrets_of

_T = TypeVar("_T")

MAX_STEPS = 10_000
"""Steps, waits and children together."""
MAX_STEP_NAME = 200
_CANNOT_WAIT = (
    "Only a `handle` that a worker runs can wait, and not a hook or a plain call. "
    "In a test, dispatch the job and call jobs.drain()."
)


class WorkflowView(Protocol):
    """What a job may know of the others in its workflow."""

    def previous(self) -> Any: ...
    def results(self) -> Iterator[Any]: ...
    def failures(self) -> Iterator[JobRecord]: ...


class WaitsView(Protocol):
    def sleep(self, name: str, duration: Duration | None, until: datetime | None) -> None: ...
    def wait_for(self, name: str, timeout: Duration | None, returns: Any) -> Any: ...


class ChildrenView(Protocol):
    def run(self, name: str, child: Any, options: dict[str, Any]) -> Any: ...


class Journal:
    """This one keeps all in memory, for a `handle()` that is called directly. Workers extend it."""

    def __init__(self) -> None:
        self.cursor: bytes | None = None
        self._results: dict[str, str] = {}
        self._begun: dict[str, object] = {}
        """The names of the steps and children that this run has begun."""
        self.steps_under_way: set[str] = set()
        self.wait_count = 0
        self.parked: Parked | None = None
        """Set once the run has come to a wait that is not over."""
        self.received: list[Any] = []
        """What steps, signals and other jobs have given the run, for their secrets to be masked."""

    @property
    def stopping(self) -> bool:
        return False

    @property
    def step_count(self) -> int:
        return len(self._results)

    def recall_step(self, name: str) -> str | None:
        """The stored result. A new step that could not be stored is refused before it runs."""
        if self.parked:
            raise Suspended  # A `finally` block, or code that has caught the first one.
        self.claim_name(name)
        if name in self._results:
            return self._results[name]
        self.check_room(name)
        self.steps_under_way.add(name)
        return None

    def receive(self, value: _T) -> _T:
        if type(value) not in SCALARS:
            self.received.append(value)
        return value

    def receive_secrets(self, value: _T) -> _T:
        """For one of a batch's results, which together may not fit in memory."""
        if len(self.received) < MAX_STEPS and (found := secrets_of(value)):
            self.received.append(Secret(found))
        return value

    def claim_name(self, name: str) -> None:
        # `setdefault` is atomic, so of two threads only one gets the name.
        if self._begun.setdefault(name, call := object()) is not call:
            self.refuse_repeat(name)

    def refuse_repeat(self, name: str) -> NoReturn:
        raise Fail(
            f"The step {name!r:.200} comes twice in one run, and the second would be skipped. "
            "Put what tells them apart in the name, as in "
            f'f"{name:.60}:{{who}}" for a loop over `who`.'
        )

    def check_room(self, name: str) -> None:
        if len(name) > MAX_STEP_NAME:
            raise Fail(
                f"The step name {name!r:.60}... is over {MAX_STEP_NAME} characters. Shorten it."
            )
        if self.step_count + self.wait_count >= MAX_STEPS:
            raise Fail(
                f"{name!r} would be one more than the {MAX_STEPS:,} steps and waits that a job may "
                "have. Split the work into a batch of jobs."
            )

    def record_step(self, name: str, result: bytes) -> None:
        self.remember_step(name, result)

    def remember_step(self, name: str, result: bytes) -> None:
        """For this try only."""
        self._results[name] = result.decode()
        self.steps_under_way.discard(name)

    def forget_step(self, name: str) -> None:
        """It has raised, or was rolled back, so this run may try it again."""
        self._results.pop(name, None)
        self._begun.pop(name, None)
        self.steps_under_way.discard(name)

    async def arecall_step(self, name: str) -> str | None:
        return self.recall_step(name)

    async def arecord_step(self, name: str, result: bytes) -> None:
        self.record_step(name, result)

    def read_cursor(self) -> bytes | None:
        return self.cursor

    def check_checkpoint(self, cursor: bytes) -> None:
        """Only a job that waits can be refused one."""

    def is_safe_to_stop(self) -> bool:
        """At the checkpoint that has just been set. It is not if a wait is expected next."""
        return True

    def record_checkpoint(self, cursor: bytes) -> None:
        self.cursor = cursor

    def record_progress(self, done: float, total: float, text: str | None) -> None:
        """Nobody watches a job outside a worker."""

    def record_line(self, text: str) -> None:
        """Nor are its lines kept."""

    def waits(self) -> WaitsView:
        raise ConfigError(_CANNOT_WAIT)

    def children(self) -> ChildrenView:
        raise ConfigError(_CANNOT_WAIT)

    def blame_children(self, error: BaseException, decision: Errored) -> Errored:
        """The run has ended with an error. Only in a worker can it have had children."""
        return decision

    def record_spent(self, units: float) -> None:
        """No limit applies outside a worker."""

    def workflow_ref(self) -> Any:
        return None

    def workflow_reader(self) -> WorkflowView | None:
        return None
