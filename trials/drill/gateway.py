"""A payment gateway that is down, warms up, and collapses again under too many calls."""

import asyncio
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Self

import uvloop

LATENCY = 0.02
COLD, WARM, WARM_UP = 20, 500, 15
"""Its capacity in calls a second grows evenly from COLD to WARM, over WARM_UP seconds."""
BACKLOG = 0.1
"""It queues this many seconds of work, and refuses what does not fit."""
OVERLOAD, COLLAPSE = 2, 5
"""A second with more than OVERLOAD times its capacity takes it down for COLLAPSE seconds."""


@dataclass
class Model:
    """Times are seconds since the outage began."""

    up_at: float
    calls: list[float] = field(default_factory=list)
    collapses: list[float] = field(default_factory=list)
    _last_second: deque[float] = field(default_factory=deque)
    _busy_until: float = 0

    def accepts(self, now: float) -> bool:
        self.calls.append(now)
        if now < self.up_at:
            return False
        capacity = COLD + (WARM - COLD) * min(1, (now - self.up_at) / WARM_UP)
        self._last_second.append(now)
        while self._last_second[0] <= now - 1:
            self._last_second.popleft()
        if len(self._last_second) > OVERLOAD * capacity:
            self.collapses.append(now)
            self.up_at = now + COLLAPSE
            return False
        if self._busy_until > now + BACKLOG:
            return False
        self._busy_until = max(now, self._busy_until) + 1 / capacity
        return True


class Server:
    """Answers HTTP on loopback, after LATENCY."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self._loop = uvloop.new_event_loop()
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._answer, "127.0.0.1", 0)
        )
        self.port: int = self._server.sockets[0].getsockname()[1]

    def __enter__(self) -> Self:
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._server.close)

    def restart_clock(self) -> None:
        self.began = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self.began

    def reply(self, path: bytes) -> bytes:
        """The status, and any headers."""
        raise NotImplementedError

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                request = await reader.readuntil(b"\r\n\r\n")
                status = self.reply(request.split()[1])
                await asyncio.sleep(LATENCY)
                writer.write(b"HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n" % status)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


class Gateway(Server):
    def __init__(self, outage: float) -> None:
        super().__init__()
        self.model = Model(up_at=outage)
        self.paid: set[bytes] = set()

    def reply(self, path: bytes) -> bytes:
        if not self.model.accepts(self.now()):
            return b"503 Service Unavailable"
        self.paid.add(path)
        return b"200 OK"
