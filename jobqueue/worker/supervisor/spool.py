"""A bounded buffer in front of standard output or error, so that a reader cannot stop a worker.

A reader that is slow makes the children wait, and loses nothing. One that has stopped, or gone,
loses the lines that do not fit, and is told how many once it reads again.
"""

import os
import select
import threading
from collections import deque
from collections.abc import Callable

CAPACITY = 4 * 1024 * 1024
CHUNK = 64 * 1024
STALLED_AFTER = 1
"""A reader that takes no chunk for so many seconds has stopped."""
_ROOM_FOR_THE_PARENT = 4 * CHUNK
"""The parent's own few lines cannot wait, so they may exceed the capacity by this much."""


class Spool:
    def __init__(self, descriptor: int, report_loss: Callable[[int], None]) -> None:
        self._descriptor = descriptor
        self._report_loss = report_loss
        self._chunks: deque[bytes] = deque()
        self._size = 0
        self._dropped_lines = 0
        """Since the buffer last filled up. While there are any, the children do not wait."""
        self._refused_lines = 0
        """Those that met a closed pipe or a full disk."""
        self._changed = threading.Condition()
        threading.Thread(target=self._write_chunks, name="jobqueue-spool", daemon=True).start()

    def put(self, data: bytes) -> None:
        """For the parent's own lines. It never waits."""
        with self._changed:
            self._add_or_drop(data, has_room=self._size < CAPACITY + _ROOM_FOR_THE_PARENT)

    def copy_from(self, pipe: int) -> None:
        """Until the pipe closes. It passes on whole lines, so that those of children never mix."""
        unfinished = b""
        while data := os.read(pipe, CHUNK):
            lines, newline, unfinished = (unfinished + data).rpartition(b"\n")
            if newline:
                self._put_when_there_is_room(lines + newline)
            if len(unfinished) > CAPACITY:
                self._put_when_there_is_room(unfinished)
                unfinished = b""
        if unfinished:
            self._put_when_there_is_room(unfinished + b"\n")
        os.close(pipe)

    def drain(self, timeout: float) -> int:
        """Waits for the reader to take everything. Returns how many lines it has not had."""
        with self._changed:
            self._changed.wait_for(lambda: not self._chunks, timeout)
            unwritten = sum(chunk.count(b"\n") for chunk in self._chunks)
            return self._dropped_lines + self._refused_lines + unwritten

    def _put_when_there_is_room(self, data: bytes) -> None:
        with self._changed:
            while self._size >= CAPACITY and not self._dropped_lines:
                if not self._await_progress():
                    break
            self._add_or_drop(data, has_room=self._size < CAPACITY and not self._dropped_lines)

    def _add_or_drop(self, data: bytes, has_room: bool) -> None:
        if has_room:
            self._chunks.append(data)
            self._size += len(data)
            self._changed.notify_all()
        else:
            self._dropped_lines += data.count(b"\n") or 1

    def _await_progress(self) -> bool:
        before = self._size
        return self._changed.wait_for(lambda: self._size != before, STALLED_AFTER)

    def _write_chunks(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._chunks)
                chunk = self._chunks[0]
            is_written = self._write(chunk)
            with self._changed:
                self._chunks.popleft()
                self._size -= len(chunk)
                if not is_written:
                    self._refused_lines += chunk.count(b"\n")
                # The loss ends, and is reported, once the reader has emptied half of the buffer.
                dropped = self._dropped_lines if self._size <= CAPACITY // 2 else 0
                self._dropped_lines -= dropped
                self._changed.notify_all()
            if dropped:
                self._report_loss(dropped)

    def _write(self, data: bytes) -> bool:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                # Another process that shares the pipe has made it non-blocking.
                select.select([], [self._descriptor], [])
            except OSError:
                return False
        return True
