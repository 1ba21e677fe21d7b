"""Carries the parent's lines to the app's logging, which exists only in the children.

All children share one end of a datagram socket, so each line is read by exactly one of them, and
a line about a child's death waits there for its replacement. Each child that has started answers
whether the app logs at all. If it does not, the parent prints its own lines.
"""

import json
import select
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from jobqueue.model.log import Destination, Fields, log

LOG_DESCRIPTOR = 9
LONGEST_WAIT = 30
"""Seconds for which lines wait for a child, which may have a large app to import."""

_BUFFER_SIZE = 200_000
_APP_LOGS, _APP_DOES_NOT_LOG = b"y", b"n"


class Sender:
    """The parent's side. Lines that no child takes go to `fallback`."""

    def __init__(self, fallback: Destination) -> None:
        self._fallback = fallback
        self._own_end, self.childrens_end = socket.socketpair(type=socket.SOCK_DGRAM)
        self._own_end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_SIZE)
        self.childrens_end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_SIZE)
        self._own_end.setblocking(False)
        self.childrens_end.setblocking(False)
        self._lock = threading.RLock()
        self.app_logs: bool | None = None
        """None until a child has said."""
        threading.Thread(target=self._watch, name="jobqueue-log-relay", daemon=True).start()

    def send(self, level: int, event: str, fields: Fields) -> None:
        with self._lock:
            if self.app_logs is not False:
                # The socket may be full, or the line too long for it.
                with suppress(OSError):
                    self._own_end.send(json.dumps([level, event, fields], default=str).encode())
                    return
            self._fallback(level, event, fields)

    def reclaim(self, lowest_level: int = 0) -> None:
        """Takes back the lines that are waiting."""
        with self._lock:
            for level, event, fields in _read_lines(self.childrens_end):
                if level >= lowest_level:
                    self._fallback(level, event, fields)

    def _watch(self) -> None:
        last_empty = time.monotonic()
        while True:
            if _is_readable(self._own_end, timeout=1):
                with self._lock:
                    self.app_logs = self._own_end.recv(1) == _APP_LOGS
                    if not self.app_logs:
                        self.reclaim()
            if not _is_readable(self.childrens_end, timeout=0):
                last_empty = time.monotonic()
            elif time.monotonic() - last_empty > LONGEST_WAIT:
                self.reclaim()


class Receiver:
    """A child's side."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._lock = threading.Lock()

    def start(self, app_logs: bool) -> None:
        self._socket = end = socket.socket(fileno=LOG_DESCRIPTOR)
        end.set_inheritable(False)
        end.setblocking(False)
        # Before the answer, so that the parent's first lines come before those of any job.
        self._receive()
        with suppress(OSError):
            end.send(_APP_LOGS if app_logs else _APP_DOES_NOT_LOG)
        if app_logs:
            threading.Thread(target=self._listen, name="jobqueue-log-relay", daemon=True).start()

    def stop(self) -> None:
        """Logs the lines that have come, and leaves later ones to another child."""
        self._receive()
        with self._lock:
            self._socket = None

    def _receive(self) -> None:
        with self._lock:
            if self._socket:
                for level, event, fields in _read_lines(self._socket):
                    log.write(level, event, fields)

    def _listen(self) -> None:
        while (end := self._socket) and _is_readable(end, timeout=None):
            self._receive()


def _read_lines(end: socket.socket) -> Iterator[tuple[int, str, Fields]]:
    while True:
        try:
            level, event, fields = json.loads(end.recv(2 * _BUFFER_SIZE))
        except OSError:
            return
        yield level, event, fields


def _is_readable(end: socket.socket, timeout: float | None) -> bool:
    return bool(select.select([end], [], [], timeout)[0])
