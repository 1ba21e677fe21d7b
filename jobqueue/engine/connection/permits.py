"""A bound on the calls that one process makes at a time."""

import queue
import time
from collections import deque
from contextlib import suppress

# A wake-up is lost if its thread is interrupted, so a waiter also looks by itself this often.
_LOOK_EVERY = 0.05


class Permits:
    """A semaphore that survives injected exceptions, and gevent's patch after our import.

    An injected exception can land between any two Python calls. So `take` moves a permit into the
    caller's list in one call into C, and the caller's `finally` moves it back in another:

        try:
            permits.take(held, deadline)
            ...
        finally:
            permits.free.extend(held)
    """

    def __init__(self, count: int) -> None:
        self.free: deque[None] = deque([None] * count)
        self.waiters: deque[queue.SimpleQueue[None]] = deque()

    def take(self, held: list[None], deadline: float) -> bool:
        if self._take_now(held):
            return True
        # Made only now: one made before gevent's patch would block every greenlet.
        wake_up: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            self.waiters.append(wake_up)
            while not self._take_now(held):
                if time.monotonic() >= deadline:
                    return False
                with suppress(queue.Empty):
                    wake_up.get(timeout=_LOOK_EVERY)
            return True
        finally:
            with suppress(ValueError):
                self.waiters.remove(wake_up)

    def wake_next(self) -> None:
        """Lets the longest waiter take a permit, before this thread comes back for it."""
        with suppress(IndexError):
            self.waiters[0].put(None)
        time.sleep(0)

    def _take_now(self, held: list[None]) -> bool:
        try:
            # `held.append(self.free.pop())` as one call, so that nothing can come between the two.
            held.extend(map(deque.pop, (self.free,)))
        except IndexError:
            return False
        return True
