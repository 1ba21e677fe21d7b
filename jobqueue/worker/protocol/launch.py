"""How a child is started. Only children import the app, so the parent learns of it from them.

1. The parent sends `Launch`.
2. The child imports the app, and answers `Loaded`, or `Failed` before it exits.
3. The parent sends `Go`, once it is ready to renew the child's lease on the app's Redis.

If the app has a `credentials` function, the child also sends each `NewLogin` that it gives.
"""

import signal
import socket
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, get_origin

from pydantic_core import from_json, to_json

from jobqueue.worker.protocol.options import WorkerOptions

PROTOCOL = "2"
"""A child's only argument. Raise it with any change to what this folder passes between processes.
After an upgrade a running parent starts children of the new release, and they must refuse it."""

STATUS_DESCRIPTOR = 3
LIFELINE_DESCRIPTOR = 4
"""A pipe that only the parent holds open, and never writes to."""
CHANNEL_DESCRIPTOR = 5
PARENTS_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
"""A child starts with these blocked, until it has arranged to ignore them."""


@dataclass(frozen=True)
class Launch:
    options: WorkerOptions
    settings: dict[str, Any]
    """Only those that the parent was given, as by flags. The child reads the others itself."""
    path: list[str]
    """Folders that the child needs in `sys.path`."""
    must_connect: bool
    """Whether a Redis that refuses the child, as for a wrong password, is a failure to start."""


@dataclass(frozen=True, repr=False)
class Loaded:
    url: str
    namespace: str
    reached_redis: bool
    """False only if it had to connect, and Redis was away."""
    jobs: int
    queues: list[str]
    """Those that the app's classes name."""
    schedules: list[str]
    has_credentials: bool
    is_thread_safe: bool = True


@dataclass(frozen=True)
class Failed:
    message: str
    traceback: str = ""
    """Only for an error of the app's own."""
    is_misconfigured: bool = False


@dataclass(frozen=True)
class Go:
    holder: str
    """The child's name in Redis."""
    alone: bool
    """Whether it is to run the suspects of a crash, one at a time, in place of other jobs."""


@dataclass(frozen=True, repr=False)
class NewLogin:
    username: str
    password: str


Message = Launch | Loaded | Failed | Go | NewLogin
_KINDS = {kind.__name__.encode(): kind for kind in Message.__args__}


class Channel:
    """One end of a socket between parent and child. A message is a line: its kind, then JSON."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._unread = b""

    def send(self, message: Message) -> None:
        # Each side learns of the other's death in a way of its own.
        with suppress(ConnectionError):
            self._socket.sendall(b"%s %s\n" % (type(message).__name__.encode(), to_json(message)))

    def receive(self, *, wait: bool) -> Message | None:
        """None if the other end has closed, or if there is no message yet and `wait` is off."""
        while b"\n" not in self._unread:
            try:
                data = self._socket.recv(2**20, 0 if wait else socket.MSG_DONTWAIT)
            except (BlockingIOError, ConnectionError):
                return None
            if not data:
                return None
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        kind, _, json = line.partition(b" ")
        message: Message = _restored(_KINDS[kind], from_json(json))
        return message

    def close(self) -> None:
        self._socket.close()


def _restored(kind: Any, data: Any) -> Any:
    """JSON data as its declared type. Pydantic would add a fifth to the parent's memory."""
    if is_dataclass(kind) and isinstance(kind, type):
        return kind(**{each.name: _restored(each.type, data[each.name]) for each in fields(kind)})
    return tuple(data) if get_origin(kind) is tuple else data
