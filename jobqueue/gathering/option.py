"""The option `gather`, and what `handle_many` may return."""

import inspect
from collections.abc import Awaitable, Sequence
from functools import reduce
from operator import or_
from types import UnionType
from typing import Any, Union, get_args, get_origin

from jobqueue.engine.store import milliseconds
from jobqueue.model.checks import check_number
from jobqueue.model.durations import Duration, to_seconds
from jobqueue.model.signals import Fail
from jobqueue.model.wording import counted
from jobqueue.payload.codec import return_type
from jobqueue.payload.templates import Template


class Gather:
    """Has up to `size` jobs meet in one call of their class's `handle_many`.

    A job waits for others for at most `within`. With `by`, it meets only those of the same key.
    """

    def __init__(self, size: int, *, within: Duration = 1, by: str | None = None) -> None:
        check_number(size, "Gather's size", 1, 1000, whole=True)
        self.size = size
        self.within = to_seconds(within, "Gather's within")
        self.by = None if by is None else Template(by, "Gather's by")

    def key(self, job: object) -> str:
        return self.by.render(job) if self.by else ""

    def state(self, class_name: str, job: object) -> dict[str, Any]:
        """The field `gather` of the job's record."""
        if self.by:
            self.by.refuse_secrets(job)
        group = f"{class_name} {self.key(job)}".rstrip()
        return {"group": group, "size": self.size, "within": milliseconds(self.within)}


def outcomes_in(returned: object, jobs: int) -> Sequence[Any]:
    """A result or an exception for each job, from what `handle_many` has returned."""
    if returned is None:
        return [None] * jobs
    if not isinstance(returned, list | tuple):
        what = f"a {type(returned).__name__}"
    elif len(returned) != jobs:
        what = counted(len(returned), "result")
    else:
        return returned
    problem = (
        f"handle_many returned {what} for {counted(jobs, 'job')}. Return nothing, or a list with "
        "a result or an exception for each job, in their order."
    )
    return [Fail(problem) for _ in range(jobs)]


def not_shared(field: str) -> Fail:
    """It is no `AttributeError`, which `getattr` with a default would hide."""
    return Fail(
        f"Middleware has read {field!r}, in which the jobs of one call differ, so each now runs "
        f"alone. Put {{{field}}} in Gather's by, or leave it unread for a class that gathers."
    )


def as_result(outcome: Any) -> Any:
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def handle_alone(job: Any) -> Any:
    """The `handle` of a class that gathers."""
    returned = job.handle_many([job])
    if inspect.isawaitable(returned):
        return _only_result(returned)
    return as_result(outcomes_in(returned, 1)[0])


async def _only_result(returning: Awaitable[object]) -> Any:
    return as_result(outcomes_in(await returning, 1)[0])


def result_type(handle_many: object) -> Any:
    """The type of one job's result: `int` for `-> list[int | Exception] | None`."""
    items = [get_args(each)[0] for each in _choices(return_type(handle_many)) if get_args(each)]
    results = [
        each
        for item in items
        for each in _choices(item)
        if not (inspect.isclass(each) and issubclass(each, BaseException))
    ]
    return reduce(or_, results) if results else Any


def _choices(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
