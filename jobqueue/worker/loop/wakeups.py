"""What wakes a child's exchange thread: its own jobs, and Redis's signal that there is work."""

import threading
from queue import Empty, SimpleQueue

from jobqueue.engine.transitions.holder import Holder
from jobqueue.model import clock
from jobqueue.model.errors import JobQueueError

BLOCK = 2.0
POLL = 3.0
"""How often an idle child asks for work, in case a wake-up signal was lost."""


class Bell:
    """Like an `Event` that clears itself, at a fraction of the cost."""

    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()
        self._has_rung = False

    def ring(self) -> None:
        """Change what the waiter should notice first, and ring afterwards."""
        if not self._has_rung:
            self._has_rung = True
            self._rings.put(None)

    def wait(self, seconds: float) -> None:
        try:
            self._rings.get(timeout=max(0, seconds))
        except Empty:
            return
        self._has_rung = False


class Wakeups:
    """A signal wakes one worker only, so a child listens only when it has room for a job."""

    def __init__(self, holder: Holder, bell: Bell) -> None:
        self.signalled = False
        """Set here, and cleared by the exchange thread before it asks for work."""
        self._holder = holder
        self._bell = bell
        self._wanted = threading.Event()
        holder.on_signal = self._signal

    def listen(self) -> None:
        self._wanted.set()

    def run(self) -> None:
        while self._wanted.wait():
            try:
                if self._holder.wait_for_signal(BLOCK):
                    self._wanted.clear()
                    self._signal()
            except JobQueueError:
                clock.sleep(0.1)

    def _signal(self) -> None:
        self.signalled = True
        self._bell.ring()
