"""The standard library's ways to wait, on the kernel's time.

Conditions, events, futures and thread pools are all built on a lock, so they need no stand-in.
"""

import asyncio
import math
import queue
import selectors
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from simulation.world.kernel import kernel


class Waiters(list):
    def wait_for(self, condition, timeout=None):
        deadline = math.inf if timeout is None else kernel.now + timeout
        while not condition():
            if kernel.now >= deadline:
                return False
            self.wait(deadline - kernel.now)
        return True

    def wait(self, seconds):
        self.append(thread := kernel.thread)
        try:
            kernel.wait(seconds)
        finally:
            self.remove(thread)

    def wake(self):
        for thread in self:
            kernel.wake(thread)


class Lock:
    def __init__(self):
        self._is_free, self._waiters = True, Waiters()

    def acquire(self, blocking=True, timeout=-1):
        if not self._is_free:
            timeout = 0 if not blocking else None if timeout < 0 else timeout
            if not self._waiters.wait_for(lambda: self._is_free, timeout):
                return False
        self._is_free = False
        return True

    def release(self, *_):
        self._is_free = True
        self._waiters.wake()

    __enter__, __exit__ = acquire, release


class SimpleQueue:
    def __init__(self):
        self._items, self._waiters = deque(), Waiters()

    def put(self, item):
        self._items.append(item)
        self._waiters.wake()

    def get(self, block=True, timeout=None):
        if not self._waiters.wait_for(self._items.__len__, timeout if block else 0):
            raise queue.Empty
        return self._items.popleft()

    def get_nowait(self):
        return self.get(block=False)

    def empty(self):
        return not self._items


class EventLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._calls = SimpleQueue()
        super().__init__(_Selector(self._calls))

    def time(self):
        return kernel.monotonic()

    def call_soon_threadsafe(self, callback, *arguments, context=None):
        self._calls.put(None)
        return self.call_soon(callback, *arguments, context=context)

    def set_default_executor(self, executor):
        super().set_default_executor(ThreadPoolExecutor(32))


class _Selector(selectors.SelectSelector):
    def __init__(self, calls):
        super().__init__()
        self._calls = calls

    def select(self, timeout=None):
        if timeout != 0:
            try:
                self._calls.get(timeout=timeout)
            except queue.Empty:
                return []
        return []
