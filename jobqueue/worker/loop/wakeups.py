"""What wakes a child's exchange thread: its own jobs, and Redis's word that there is work."""

import threading
from queue import Empty, SimpleQueue

from jobqueue.engine.transitions.holder import Holder

BLOCK = 2.0
POLL = 3.0
"""How often an idle child asks for work, in case a wake-up was lost."""


class AutoResetEvent:
    """Like an `Event` that a successful `wait` clears, at a fraction of the cost."""

    def __init__(self) -> None:
        self._tokens: SimpleQueue[None] = SimpleQueue()
        self._is_set = False

    def set(self) -> None:
        """Change what the waiter should notice first, and set this afterwards."""
        if not self._is_set:
            self._is_set = True
            self._tokens.put(None)

    def wait(self, seconds: float) -> None:
        try:
            self._tokens.get(timeout=max(0, seconds))
        except Empty:
            return
        self._is_set = False


class Wakeups:
    """A wake-up reaches one worker only, so a child listens only when it has room for a job."""

    def __init__(self, holder: Holder, news: AutoResetEvent) -> None:
        self.has_come = False
        """Set here, and cleared by the exchange thread before it asks for work."""
        self._holder = holder
        self._news = news
        self._wanted = threading.Event()
        holder.on_wakeup = self._wake

    def listen(self) -> None:
        self._wanted.set()

    def run(self) -> None:
        while self._wanted.wait():
            if self._holder.wait_for_wakeup(BLOCK):
                self._wanted.clear()
                self._wake()

    def _wake(self) -> None:
        self.has_come = True
        self._news.set()
