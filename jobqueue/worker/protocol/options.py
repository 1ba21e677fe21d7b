"""How a worker is to run. The parent hands a copy to each child."""

from dataclasses import dataclass, field
from typing import Literal

LogFormat = Literal["console", "json"]


@dataclass(frozen=True)
class WorkerOptions:
    """Durations are in seconds."""

    queues: tuple[str, ...] = ()
    """In strict order, unless they have `weights`. Empty means every queue, fairly."""
    weights: dict[str, int] | None = None
    processes: int = 1
    concurrency: int = 8
    is_concurrency_given: bool = True
    grace: float | None = None
    stop_when_empty: bool = False
    once: bool = False
    reload: bool = False
    """Whether an edit reloads the worker."""
    max_jobs: int | None = None
    max_time: float | None = None
    memory: int | None = None
    lease: float = 15
    log_level: str | None = None
    log_format: LogFormat | None = None
    """Like the level, None unless the flag is given."""
    defaults: dict[str, int | float | str] = field(default_factory=dict)
    """`tries`, `backoff` and `timeout`, for jobs that set none."""

    def concurrency_for(self, is_thread_safe: bool) -> int:
        """Without the flag, an app with a class that is not `thread_safe` gets no threads."""
        return self.concurrency if is_thread_safe or self.is_concurrency_given else 1
