"""Nothing runs what `handle` returns, so a job that returns work must not pass for a success."""

from collections import deque
from collections.abc import Collection
from inspect import CORO_CREATED, GEN_CREATED, getcoroutinestate, getgeneratorstate
from types import CoroutineType, GeneratorType
from typing import Any

from jobqueue.dispatch.workflows import Workflow
from jobqueue.jobs.job import Job
from jobqueue.model.signals import Fail
from jobqueue.worker.execution.run import Run

_CONTAINERS = (list, tuple, set, frozenset, deque, dict)
_PLAIN_TYPES = frozenset({str, int, float, bool, bytes, type(None)})
_DEEPEST = 3


def refuse_undone_work(result: object, run: Run) -> None:
    if type(result) in _PLAIN_TYPES:
        return
    # Storing a result reads a generator to its end.
    is_kept = run.plan.definition.keep_result or run.record.passes_result
    is_unread = isinstance(result, GeneratorType) and getgeneratorstate(result) == GEN_CREATED
    if is_unread and not is_kept:
        raise Fail(
            "handle returned a generator, which nothing reads, so its code would never run. "
            "Loop over it, or pass its jobs to dispatch_many()."
        )
    _check([result], run, _DEEPEST)


def _check(values: Collection[Any], run: Run, depth: int) -> None:
    if _PLAIN_TYPES.issuperset(map(type, values)):
        return
    for value in values:
        if isinstance(value, _CONTAINERS):
            if depth:
                _check(list(value.values() if isinstance(value, dict) else value), run, depth - 1)
        elif name := _undispatched(value, run):
            call = "await its adispatch()" if run.is_async else "call its dispatch()"
            raise Fail(
                f"handle returned {name} that it has not dispatched, so that would never run. "
                f"To queue it, {call}, or pass several jobs to dispatch_many()."
            )
        elif isinstance(value, CoroutineType) and getcoroutinestate(value) == CORO_CREATED:
            value.close()
            raise Fail(
                f"handle returned a call of {value.__qualname__} that it has not awaited, so "
                "that would never run. Put `await` before it."
            )


def _undispatched(value: object, run: Run) -> str | None:
    """What to call it, if it is a job or a workflow that has never been dispatched."""
    if isinstance(value, Workflow):
        return None if value.is_dispatched else f"a {value.kind}"
    if Job in type(value).__mro__ and value is not run.job and not hasattr(value, "__dispatched__"):
        return f"a {type(value).__name__} job"
    return None
