"""Bulk actions run beside the request that asks for them, so that no size can time it out."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from jobqueue.admin.search import Progress
from jobqueue.model import clock
from jobqueue.model.errors import JobQueueError

_SHOWN_AFTER_END = 60.0
BRIEF = 1.0
"""How long a request waits for the result."""


@dataclass
class BulkRun:
    title: str
    total: int
    done: int = 0
    result: str = "It stopped on an unexpected error; see the dashboard's log."
    is_complete: bool = False
    ended_at: float | None = None
    ended: threading.Event = field(default_factory=threading.Event)
    outlasted_request: bool = False

    def perform(self, work: Callable[[Progress], str]) -> None:
        try:
            self.result, self.is_complete = work(self._advance), True
        except JobQueueError as error:
            self.result = f"It stopped after {self.done:,}; the rest are as they were. {error}"
        finally:
            self.ended_at = clock.monotonic()
            self.ended.set()

    def _advance(self, jobs: int) -> None:
        self.done += jobs


class BulkRuns:
    """Each batch is atomic, so if the process ends first, the rest simply stay as they are."""

    def __init__(self) -> None:
        self._runs: dict[str, BulkRun] = {}
        self._lock = threading.Lock()

    def start(self, key: str, run: BulkRun, work: Callable[[Progress], str]) -> BulkRun:
        """A second click joins the run with the same key, as two would double the pace."""
        with self._lock:
            self._runs = {key: run for key, run in self._runs.items() if _is_recent(run)}
            if key not in self._runs or self._runs[key].ended.is_set():
                self._runs[key] = run
                threading.Thread(target=run.perform, args=[work], daemon=True).start()
            run = self._runs[key]
        run.outlasted_request |= not run.ended.wait(BRIEF)
        return run

    def shown(self) -> list[BulkRun]:
        with self._lock:
            return [run for run in self._runs.values() if run.outlasted_request and _is_recent(run)]


def _is_recent(run: BulkRun) -> bool:
    return run.ended_at is None or clock.monotonic() - run.ended_at < _SHOWN_AFTER_END
