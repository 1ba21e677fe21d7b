"""What follows a task's end: its callbacks, the rest of its chain, and its chord.

All of it may be repeated after a crash. A task is queued under a name that says what has caused it,
and a member's outcome replaces its own earlier one.
"""

import inspect
import json
from typing import Any

from jobqueue import Memo
from jobqueue.contrib.celery import backend, states
from jobqueue.contrib.celery._state import log_error, tasks, without_secrets
from jobqueue.contrib.celery.canvas import Signature, chain
from jobqueue.contrib.celery.exceptions import ChordError
from jobqueue.contrib.celery.request import Context
from jobqueue.contrib.celery.sending import as_list
from jobqueue.contrib.celery.serialization import dumps, restored

_JOIN_LASTS = "30d"
"""After its latest member, unless it is completed."""


def after_success(request: Context, value: Any) -> None:
    for index, callback in enumerate(request.callbacks or ()):
        Signature.from_dict(callback).clone((value,)).start([], request.cause(f"link{index}"))
    _go_on(value, list(request.chain or ()), request.cause("next"))


def after_failure(request: Context, error: BaseException, traceback: str | None) -> None:
    _call_errbacks(request, error, traceback)
    _give_up(request.id, error, traceback, list(request.chain or ()))


def _go_on(value: Any, stack: list[Any], once: str | None) -> None:
    if stack and "join" in stack[-1]:
        _arrive(stack.pop(), {"result": value}, stack)
    elif stack:
        Signature.from_dict(stack.pop()).clone((value,)).start(stack, once)


def _give_up(task_id: str, error: BaseException, traceback: str | None, stack: list[Any]) -> None:
    """The tasks that will not run fail too, so that nobody waits for them."""
    while stack and "join" not in stack[-1]:
        for leaf in Signature.from_dict(stack.pop()).leaves():
            if leaf.id:
                backend.store(leaf.id, states.FAILURE, error, traceback)
    if stack:
        failure = f"Dependency {task_id} raised {without_secrets(repr(error))}"
        _arrive(stack.pop(), {"failure": failure}, stack)


def _arrive(join: dict[str, Any], outcome: dict[str, Any], stack: list[Any]) -> None:
    """The last member to arrive goes on for all."""
    memo = Memo(f"celery join {join['join']}")
    if memo.put(str(join["index"]), dumps(outcome), keep=_JOIN_LASTS) < join["size"]:
        return
    if not (fields := memo.read()):
        return  # Another run of this member has completed the join.
    outcomes = [restored(json.loads(fields[str(index)])) for index in range(join["size"])]
    failures = [outcome["failure"] for outcome in outcomes if "failure" in outcome]
    if not failures:
        _go_on([outcome["result"] for outcome in outcomes], stack, f"{join['join']}/joined")
        memo.delete()
        return
    error = ChordError(failures[0])
    if stack and "join" not in stack[-1]:
        body = Signature.from_dict(stack[-1])
        body = body.parts()[0] if isinstance(body, chain) else body
        request = Context(id=body.id, task=body.task, errbacks=body.options.get("link_error"))
        _call_errbacks(request, error, None)
    _give_up(join["join"], error, None, stack)


def _call_errbacks(request: Context, error: BaseException, traceback: str | None) -> None:
    """One that takes `(request, exc, traceback)` is called here. Any other is queued."""
    for index, errback in enumerate(map(Signature.from_dict, as_list(request.errbacks))):
        try:
            if _takes_the_error(tasks.get(errback.task)):
                errback(request, error, traceback)
            else:
                errback.clone((request.id,)).start([], request.cause(f"error{index}"))
        except Exception:
            log_error(f"The error callback {errback.task}")


def _takes_the_error(task: Any) -> bool:
    if task is None or task.is_bound:
        return False
    kinds = [parameter.kind for parameter in task.parameters.parameters.values()]
    positional = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return positional > 1 or inspect.Parameter.VAR_POSITIONAL in kinds
