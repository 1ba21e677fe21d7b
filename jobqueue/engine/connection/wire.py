"""One redis-py `Connection`, with a time limit for each reply and with errors that are ours."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import hiredis

from jobqueue.engine.connection.errors import Refused, Silent, Transient, explain
from jobqueue.engine.connection.url import Address, Login, Url
from jobqueue.model.on_demand import OnDemand

if TYPE_CHECKING:
    import redis as redis
else:
    redis = OnDemand("redis")  # It can take longer to import than all of jobqueue.

Argument = bytes | str | int | float
Command = tuple[Argument, ...]

SILENCE = 2.0
"""Seconds without a byte after which a connection counts as dead."""

BRIEF = 0.5
"""Seconds that a healthy server gets for a small answer, however late the caller is."""

# A send's timeout covers all of it, so a large request goes in pieces that a slow network can take.
_PIECE = 256 * 1024


@dataclass(slots=True)
class _Meanwhile:
    work: Callable[[], None]
    seconds: float = 0.0


_meanwhile: ContextVar[_Meanwhile | None] = ContextVar("jobqueue_meanwhile", default=None)


@contextmanager
def while_waiting(work: Callable[[], None] | None) -> Iterator[None]:
    """Within the block, `work` is called between each request and its reply."""
    token = _meanwhile.set(_Meanwhile(work) if work else None)
    try:
        yield
    finally:
        _meanwhile.reset(token)


def seconds_worked() -> float:
    """How long the `work` of the present `while_waiting` block has taken so far."""
    return meanwhile.seconds if (meanwhile := _meanwhile.get()) else 0.0


def allowance(deadline: float) -> float:
    """How long the next step may stay silent, given a deadline on the monotonic clock."""
    left = deadline - time.monotonic()
    return SILENCE if left > SILENCE else max(BRIEF, left)


class Wire:
    """A connection that never resends, and raises only `Transient` and our own errors.

    It stays usable after the server has answered, even with an error. After anything else it must
    be closed, or a late reply would be taken for the next one.
    """

    has_functions = True
    """False once the server has refused a Redis function, and has run it as a script instead."""
    role = b""
    """What the server was when it greeted this connection: b"master" or b"replica"."""

    def __init__(self, connection: Any, url: Url, address: Address, login: Login) -> None:
        self.address, self.login = address, login
        self._connection, self._url = connection, url
        self._socket_timeout = connection.socket_timeout

    def ask(self, command: Command, timeout: float, before: Sequence[Command] = ()) -> Any:
        """Return the reply to `command`. Those in `before` precede it in the same write."""
        if before:
            return self.ask_all((*before, command), timeout)[-1]
        self.send((command,))
        reply = self.receive(timeout)
        if isinstance(reply, Exception):
            raise_first_error([reply], self._url, self.address, self.login)
        return reply

    def ask_all(self, commands: Sequence[Command], timeout: float) -> list[Any]:
        """Return the replies of one round trip, or raise the first error among them."""
        self.send(commands)
        replies = [self.receive(timeout) for _ in commands]
        raise_first_error(replies, self._url, self.address, self.login)
        return replies

    def send(self, commands: Sequence[Command]) -> None:
        """Write the commands, and then do the work of any `while_waiting` block."""
        try:
            self._connection.send_packed_command(pack(self._connection, commands), False)
        except redis.RedisError as error:
            raise network_error(error, self.address) from None
        if meanwhile := _meanwhile.get():
            began = time.monotonic()
            meanwhile.work()
            meanwhile.seconds += time.monotonic() - began

    def receive(self, timeout: float) -> Any:
        """The next reply. An error reply is returned, as redis-py's exception."""
        try:
            # redis-py sets a socket's timeout once, so any other limit takes a wait of its own.
            if timeout != self._socket_timeout and not self._connection.can_read(timeout):
                raise Silent(self.address)
            return self._connection.read_response()
        except redis.ResponseError as error:
            return error.with_traceback(None)
        except redis.RedisError as error:
            raise network_error(error, self.address) from None

    @property
    def is_closed(self) -> bool:
        """Whether the server has hung up on this idle connection."""
        try:
            return bool(self._connection.can_read(0))
        except redis.RedisError:
            return True

    def close(self) -> None:
        self._connection.disconnect()


def pack(connection: Any, commands: Sequence[Command]) -> Sequence[bytes | memoryview]:
    """The writes that carry the commands: one, unless they are large.

    hiredis is far quicker with the many short arguments of a script, which comes last. redis-py
    packs the commands before it, since it passes their large values on without copying them.
    """
    last = hiredis.pack_command(commands[-1])  # type: ignore[arg-type]
    if len(commands) == 1 and len(last) <= _PIECE:
        return (last,)
    parts = [*connection.pack_commands(commands[:-1]), last]
    if sum(map(len, parts)) <= _PIECE:
        return (b"".join(parts),)
    views = [memoryview(part) for part in parts]
    return [view[at : at + _PIECE] for view in views for at in range(0, len(view), _PIECE)]


def raise_first_error(replies: list[Any], url: Url, address: Address, login: Login) -> None:
    for reply in replies:
        if isinstance(reply, Exception):
            error = explain(login.hide_in(str(reply)), url, address)
            if isinstance(error, Refused) and not isinstance(replies[-1], Exception):
                # `Refused` would say that the request had no effect, but its last command ran.
                raise Transient(*error.args)
            raise error


def network_error(error: Exception, address: Address) -> Transient:
    """What redis-py's exception means when it is no reply of the server's."""
    if isinstance(error, redis.TimeoutError):
        return Silent(address)
    if isinstance(error, redis.InvalidResponse):
        return Transient(f"what answers at {address} is not Redis")
    return Transient(f"the connection to {address} failed ({str(error).rstrip('.')})")
