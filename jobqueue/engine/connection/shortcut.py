"""Sending a script from an event loop, since a thread costs more than the call itself.

The shortcut handles only the case where all is well:

1. A loop's first call takes the ordinary way, `Link.run` on a thread. That finds the primary,
   logs in, loads the script and counts the replicas.
2. For a short while after that, the loop sends by itself, on redis-py's asyncio connections.
3. When the time is up, or anything goes wrong, a call takes the ordinary way again.
"""

import threading
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from jobqueue.engine.connection.dialer import new_connection
from jobqueue.engine.connection.errors import Transient
from jobqueue.engine.connection.script import Script
from jobqueue.engine.connection.url import Url
from jobqueue.engine.connection.wire import BRIEF, Command, Wire, pack, raise_first_error, redis
from jobqueue.model.on_demand import asyncio

_LASTS = 0.25


class Shortcut:
    """One event loop's connections to one primary. They close with the loop, or with this."""

    def __init__(self, url: Url, model: Wire, most_connections: int) -> None:
        self.loop = asyncio.get_running_loop()
        self.address, self.login = model.address, model.login
        self.has_functions = model.has_functions
        self.until = 0.0
        self._url, self._most_connections = url, most_connections
        self._busy = 0
        self._idle: list[Any] = []
        self.closer = _close_at_the_end(self._idle)

    @property
    def has_room(self) -> bool:
        return self._busy < self._most_connections

    async def run(
        self, script: Script, arguments: Command, before: Sequence[Command], replicas: int
    ) -> Any:
        """Send once, and wait for that many replicas."""
        commands = [*before, script.command(arguments, self.has_functions)]
        connection = self._idle.pop() if self._idle else self._new_connection()
        self._busy += 1
        try:
            async with asyncio.timeout(BRIEF):
                replies = await _ask_all(connection, commands)
                raise_first_error(replies, self._url, self.address, self.login)
                if replicas:
                    wait = ("WAIT", replicas, int(BRIEF * 1000))
                    [confirmed] = await _ask_all(connection, [wait])
                    if not isinstance(confirmed, int) or confirmed < replicas:
                        raise Transient("a replica did not confirm the write")
        except BaseException as error:
            await connection.disconnect(nowait=True)
            if isinstance(error, redis.RedisError | OSError):
                raise Transient(f"the connection to {self.address} failed") from None
            raise
        finally:
            self._busy -= 1
        self._idle.append(connection)
        return replies[-1]

    def _new_connection(self) -> Any:
        options = {"db": self._url.db, "socket_timeout": None, "socket_connect_timeout": None}
        module = redis.asyncio.connection
        return new_connection(module, self._url, self.address, self.login, **options)


class Shortcuts:
    """The shortcut of each thread's event loop."""

    def __init__(self, url: Url, most_connections: int) -> None:
        self._url, self._most_connections = url, most_connections
        self._of_thread = threading.local()

    def usable(self) -> Shortcut | None:
        shortcut = self._current()
        is_usable = shortcut and shortcut.has_room and time.monotonic() < shortcut.until
        return shortcut if is_usable else None

    async def allow(self, model: Wire) -> None:
        """An ordinary call has just gone well on `model`, so the loop may do as it did."""
        if self._url.tls:
            return  # Setting up TLS reads files, which would hold up the loop.
        shortcut = self._current()
        if not shortcut or (shortcut.address, shortcut.login) != (model.address, model.login):
            shortcut = self._of_thread.shortcut = Shortcut(self._url, model, self._most_connections)
            await anext(shortcut.closer)
        shortcut.has_functions = model.has_functions
        shortcut.until = time.monotonic() + _LASTS

    def close(self) -> None:
        """Any thread may call this. Each loop then closes its own connections."""
        self._of_thread = threading.local()

    def _current(self) -> Shortcut | None:
        shortcut: Shortcut | None = getattr(self._of_thread, "shortcut", None)
        return shortcut if shortcut and shortcut.loop is asyncio.get_running_loop() else None


async def _ask_all(connection: Any, commands: Sequence[Command]) -> list[Any]:
    await connection.send_packed_command(pack(connection, commands), False)
    replies = []
    for _ in commands:
        try:
            replies.append(await connection.read_response())
        except redis.ResponseError as error:
            replies.append(error)
    return replies


async def _close_at_the_end(connections: list[Any]) -> AsyncIterator[None]:
    """A loop finishes the generators that it has begun, when they are dropped or when it ends."""
    try:
        yield
    finally:
        while connections:
            await connections.pop().disconnect(nowait=True)
