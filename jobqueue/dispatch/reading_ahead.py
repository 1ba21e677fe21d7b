"""Encodes the next jobs of a bulk dispatch while Redis stores the last."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator

from jobqueue.engine.connection.wire import while_waiting
from jobqueue.engine.transitions.dispatching import CHUNK_JOBS
from jobqueue.model import clock
from jobqueue.model.envelope import Envelope

_READ_FOR = 0.01
"""About how long Redis takes over a large chunk. The app's generator may be far slower."""
_reading = threading.Lock()
"""A reader keeps its connection while the generator blocks, so a process has one at a time."""


class ReadingAhead:
    """The same envelopes in the same order. An error in making one comes in its turn."""

    def __init__(self, envelopes: Iterable[Envelope]) -> None:
        self._source = iter(envelopes)
        self._ready: deque[Envelope] = deque()
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[Envelope]:
        while True:
            if self._ready:
                yield self._ready.popleft()
            elif self._error:
                raise self._error
            elif envelope := next(self._source, None):
                yield envelope
            else:
                return

    def read_some(self) -> None:
        if self._ready or self._error or not _reading.acquire(blocking=False):
            return
        until = clock.monotonic() + _READ_FOR
        # The app's generator may call Redis too.
        with while_waiting(None):
            try:
                for envelope in self._source:
                    self._ready.append(envelope)
                    if len(self._ready) >= CHUNK_JOBS or clock.monotonic() >= until:
                        return
            except Exception as error:
                self._error = error
            finally:
                _reading.release()
