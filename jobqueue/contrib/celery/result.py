"""Handles on the results of tasks."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from jobqueue.contrib.celery import backend, states
from jobqueue.contrib.celery._state import worker_request
from jobqueue.contrib.celery.exceptions import TimeoutError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.1
_may_wait = ContextVar("celery_may_wait", default=False)


@contextmanager
def allow_join_result() -> Iterator[None]:
    token = _may_wait.set(True)
    try:
        yield
    finally:
        _may_wait.reset(token)


class AsyncResult:
    def __init__(self, id: str, *_: Any, parent: Any = None, **__: Any) -> None:
        if id is None:
            raise ValueError("AsyncResult needs a task's id, and got None.")
        self.id = self.task_id = id
        self.parent = parent
        self.ignored = False
        self._final: dict[str, Any] | None = None

    def _meta(self) -> dict[str, Any]:
        meta = self._final or backend.read(self.id)
        if meta["status"] in states.READY_STATES:
            self._final = meta
        return meta

    state = status = property(lambda self: self._meta()["status"])
    result = info = property(lambda self: self._meta()["result"])
    traceback = property(lambda self: self._meta()["traceback"])
    date_done = property(lambda self: self._meta()["date_done"])

    @property
    def job_id(self) -> str | None:
        """For `jobqueue show` and the dashboard. None until the task has a job."""
        return backend.job_id_of(self.id)

    def ready(self) -> bool:
        return self.state in states.READY_STATES

    def successful(self) -> bool:
        return bool(self.state == states.SUCCESS)

    def failed(self) -> bool:
        return bool(self.state == states.FAILURE)

    def get(
        self,
        timeout: float | None = None,
        propagate: bool = True,
        interval: float = _LONGEST_PAUSE,
        disable_sync_subtasks: bool = True,
    ) -> Any:
        if self.ignored:
            return None
        if disable_sync_subtasks and not self._final and worker_request() and not _may_wait.get():
            raise RuntimeError("Never call result.get() within a task! Use a chain or a chord.")
        deadline, pause = time.monotonic() + (timeout or math.inf), _FIRST_PAUSE
        while not self.ready():
            if time.monotonic() > deadline:
                raise TimeoutError("The operation timed out.")
            time.sleep(pause := min(pause * 1.5, interval))
        if propagate and self.state in states.PROPAGATE_STATES:
            raise self.result if isinstance(self.result, BaseException) else Exception(self.result)
        return self.result

    wait = get

    def revoke(self, terminate: bool = False, **_: Any) -> None:
        if not self._final:
            backend.revoke(self.id, terminate)

    def forget(self) -> None:
        self._final = None
        backend.forget(self.id)

    def __eq__(self, other: object) -> bool:
        return bool(self.id == getattr(other, "id", other))

    def __hash__(self) -> int:
        return hash(self.id)

    def __str__(self) -> str:
        return str(self.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.id}>"


class EagerResult(AsyncResult):
    def __init__(self, id: str, ret_value: Any, state: str, traceback: str | None = None) -> None:
        super().__init__(id)
        self._final = {"status": state, "result": ret_value, "traceback": traceback}
        self._final["date_done"] = None

    def ready(self) -> bool:
        return True

    def forget(self) -> None:
        """Nothing is stored."""


class GroupResult:
    def __init__(self, id: Any = None, results: Iterable[Any] = (), parent: Any = None) -> None:
        self.id, self.parent = id, parent
        self.results = self.children = list(results)

    def get(self, timeout: float | None = None, propagate: bool = True, **more: Any) -> list[Any]:
        deadline = time.monotonic() + (timeout or math.inf)
        return [each.get(deadline - time.monotonic(), propagate, **more) for each in self]

    join = join_native = get

    def ready(self) -> bool:
        return all(each.ready() for each in self)

    def successful(self) -> bool:
        return all(each.successful() for each in self)

    def failed(self) -> bool:
        return any(each.failed() for each in self)

    def waiting(self) -> bool:
        return not self.ready()

    def completed_count(self) -> int:
        return sum(each.successful() for each in self)

    def revoke(self, **options: Any) -> None:
        for each in self:
            each.revoke(**options)

    def forget(self) -> None:
        for each in self:
            each.forget()

    def save(self) -> "GroupResult":
        backend.store(f"group {self.id}", states.SUCCESS, [each.id for each in self])
        return self

    @classmethod
    def restore(cls, id: str, **_: Any) -> "GroupResult | None":
        ids = backend.read(f"group {id}")["result"]
        return None if ids is None else cls(id, map(AsyncResult, ids))

    def __getitem__(self, index: int) -> Any:
        return self.results[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)
