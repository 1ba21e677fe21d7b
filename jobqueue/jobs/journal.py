"""Where a job records its steps, its progress and its checkpoint."""

from collections.abc import Iterator
from typing import Any, Protocol

from jobqueue.model.records import JobRecord
from jobqueue.model.signals import Fail

MAX_STEPS = 1000
MAX_STEP_NAME = 200


class WorkflowView(Protocol):
    """What a job may know of the others in its workflow."""

    def previous(self) -> Any: ...
    def results(self) -> Iterator[Any]: ...
    def failures(self) -> Iterator[JobRecord]: ...


class Journal:
    """A job's notes. This one keeps them in memory, for a `handle()` that is called directly."""

    def __init__(self) -> None:
        self.cursor: bytes | None = None
        self._results: dict[str, str] = {}
        self._begun: dict[str, object] = {}
        """The names of the steps that this run has begun."""

    @property
    def stopping(self) -> bool:
        return False

    def recall_step(self, name: str) -> str | None:
        """The stored result. A new step that could not be stored is refused before it runs."""
        # `setdefault` is atomic, so of two threads only one gets the name.
        if self._begun.setdefault(name, call := object()) is not call:
            raise Fail(
                f"The step {name!r:.200} comes twice in one run, and the second would be skipped. "
                "Put what tells them apart in the name, as in "
                f'f"{name:.60}:{{who}}" for a loop over `who`.'
            )
        if name in self._results:
            return self._results[name]
        if len(name) > MAX_STEP_NAME:
            raise Fail(
                f"The step name {name!r:.60}... is over {MAX_STEP_NAME} characters. Shorten it."
            )
        if len(self._results) >= MAX_STEPS:
            raise Fail(
                f"The step {name!r} would be one more than the {MAX_STEPS:,} that a job may have. "
                "Split the work into a batch of jobs."
            )
        return None

    def record_step(self, name: str, result: bytes) -> None:
        self.remember_step(name, result)

    def remember_step(self, name: str, result: bytes) -> None:
        """For this try only."""
        self._results[name] = result.decode()

    def forget_step(self, name: str) -> None:
        """It has raised, or was rolled back, so this run may try it again."""
        self._results.pop(name, None)
        self._begun.pop(name, None)

    async def arecall_step(self, name: str) -> str | None:
        return self.recall_step(name)

    async def arecord_step(self, name: str, result: bytes) -> None:
        self.record_step(name, result)

    def record_checkpoint(self, cursor: bytes) -> None:
        self.cursor = cursor

    def record_progress(self, done: float, total: float) -> None:
        """Nobody watches a job outside a worker."""

    def workflow_ref(self) -> Any:
        return None

    def workflow_reader(self) -> WorkflowView | None:
        return None
