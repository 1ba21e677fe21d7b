"""Calling the first of several targets that works, after nginx's next-upstream rules."""

import inspect
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from jobqueue.dispatch import producer
from jobqueue.engine.transitions import target_marks
from jobqueue.model import clock
from jobqueue.model.checks import check_number
from jobqueue.model.durations import Duration, to_seconds
from jobqueue.model.error_rules import ErrorRules, ErrorSpec
from jobqueue.model.errors import ConfigError, JobQueueError
from jobqueue.model.log import log
from jobqueue.model.on_demand import asyncio
from jobqueue.model.signals import Release, Skip, unbundled
from jobqueue.payload.templates import digest

T = TypeVar("T")
R = TypeVar("R")

_WITHOUT_REDIS_FOR = 5.0


class Failover(Generic[T]):
    """Tries `targets` in order, and moves on at an error that `retry_on` and `fail_on` allow.

    A call tries at most `tries` targets, and begins none later than `retry_for`. A target that
    fails `max_fails` times within `down_for` is down for that long, for every process: it is tried
    only after the others.
    """

    def __init__(
        self,
        name: str,
        targets: Sequence[T],
        *,
        retry_on: ErrorSpec = None,
        fail_on: ErrorSpec = None,
        tries: int | None = None,
        retry_for: Duration | None = None,
        max_fails: int = 1,
        down_for: Duration = 10,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f'Failover\'s name is {name!r}. Use text, such as "sms".')
        if isinstance(targets, str | bytes) or not isinstance(targets, Sequence) or not targets:
            raise ConfigError(
                f"The targets of {name!r} must be a list of one or more, "
                'such as ["primary", "backup"].'
            )
        self.name, self.targets = name.strip(), tuple(targets)
        self._rules = ErrorRules(retry_on, fail_on)
        self._tries = len(targets) if tries is None else tries
        self._retry_for = math.inf if retry_for is None else to_seconds(retry_for, "retry_for")
        seconds = to_seconds(down_for, "down_for")
        check_number(self._tries, "tries", 1, 10**6, whole=True)
        check_number(max_fails, "max_fails", 1, 10**6, whole=True)
        # Other objects look different in each process, so they go by their place in the list.
        names = [digest([self.name, t if isinstance(t, str) else i]) for i, t in enumerate(targets)]
        self._counts = _FailureCounts(names, max_fails, seconds)

    def call(self, function: Callable[[T], R]) -> R:
        """Return `function(target)` of the first target that works, or raise the last error."""
        deadline, untried = clock.monotonic() + self._retry_for, self._counts.order()[: self._tries]
        while True:
            index = untried.pop(0)
            try:
                result = function(self.targets[index])
            except Exception as error:
                if not self._blames_target(error):
                    raise
                self._counts.failed(index)
                if not untried or clock.monotonic() >= deadline:
                    raise
                continue
            if inspect.iscoroutine(result):
                result.close()
                raise ConfigError(f"The function for {self.name!r} is async. Use `await .acall()`.")
            if self._counts.failures(index):
                self._counts.recovered(index)
            return result

    async def acall(self, function: Callable[[T], Awaitable[R]]) -> R:
        """`call` for an async function."""
        deadline = clock.monotonic() + self._retry_for
        untried = (await asyncio.to_thread(self._counts.order))[: self._tries]
        while True:
            index = untried.pop(0)
            try:
                pending = function(self.targets[index])
                result = await pending if inspect.isawaitable(pending) else pending
            except Exception as error:
                if not self._blames_target(error):
                    raise
                await asyncio.to_thread(self._counts.failed, index)
                if not untried or clock.monotonic() >= deadline:
                    raise
                continue
            if self._counts.failures(index):
                await asyncio.to_thread(self._counts.recovered, index)
            return result

    def _blames_target(self, error: Exception) -> bool:
        raised = unbundled(error)
        return not isinstance(raised, Release | Skip) and self._rules.retries(raised)


class _Count(NamedTuple):
    failures: int = 0
    until: float = 0


class _FailureCounts:
    """This process's copy of the counts in Redis. It keeps them up alone while Redis is away."""

    def __init__(self, names: list[str], max_fails: int, down_for: float) -> None:
        self._names, self._max_fails, self._down_for = names, max_fails, down_for
        self._counts = [_Count()] * len(names)
        self._alone_until = 0.0

    def order(self) -> list[int]:
        """The targets that are up, then those that are down."""
        self._share()
        return sorted(range(len(self._names)), key=lambda i: self.failures(i) >= self._max_fails)

    def failures(self, index: int) -> int:
        count = self._counts[index]
        return count.failures if clock.monotonic() < count.until else 0

    def failed(self, index: int) -> None:
        failures, until = self.failures(index) + 1, self._counts[index].until
        if failures == 1 or failures >= self._max_fails:
            until = clock.monotonic() + self._down_for
        self._counts[index] = _Count(failures, until)
        self._share(failed=index)

    def recovered(self, index: int) -> None:
        self._counts[index] = _Count()
        self._share(recovered=index)

    def _share(self, **news: int) -> None:
        if clock.monotonic() < self._alone_until:
            return
        store = producer.default().store
        try:
            shared = target_marks.exchange(
                store, self._names, self._max_fails, self._down_for, **news
            )
        except JobQueueError as error:
            self._alone_until = clock.monotonic() + _WITHOUT_REDIS_FOR
            log.warning("failover goes by this process's own counts for now", error=str(error))
        else:
            self._counts = [_Count(failures, clock.monotonic() + left) for failures, left in shared]
