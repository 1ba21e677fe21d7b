"""`app.control`."""

from typing import Any

import jobqueue
from jobqueue.contrib.celery import backend


class Inspect:
    def ping(self) -> dict[str, dict[str, str]] | None:
        workers = jobqueue.Client().status().workers
        return {f"celery@{worker.host}": {"ok": "pong"} for worker in workers} or None

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"inspect() has no {name}. Use jobqueue.Client().status() or .jobs().")


class Control:
    def revoke(self, task_id: Any, terminate: bool = False, **_: Any) -> None:
        for each in task_id if isinstance(task_id, list | tuple) else [task_id]:
            backend.revoke(str(each), terminate)

    def inspect(self, **_: Any) -> Inspect:
        return Inspect()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"control has no {name}. See jobqueue.Client's pause() and clear().")
