"""One connection to one server: hiredis packs and parses, and a socket carries."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import hiredis

from jobqueue.engine.connection.errors import Absent, Silent, Transient, explain
from jobqueue.engine.connection.url import Address, Login, Url
from jobqueue.model.errors import ConfigError
from jobqueue.model.on_demand import asyncio, ssl

Argument = bytes | str | int | float

SILENCE = 2.0
"""Seconds without a byte after which a connection counts as dead."""

BRIEF = 0.5
"""Seconds that a healthy server gets for a small answer, however late the caller is."""

# A send's timeout covers all of it, so a large request goes in pieces that a slow network can take.
_PIECE = 256 * 1024
_READ_SIZE = 64 * 1024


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
    return min(SILENCE, max(BRIEF, deadline - time.monotonic()))


class Wire:
    """A connection that never resends, and raises only `Transient` and our own errors.

    It stays usable after the server has answered, even with an error. After anything else it must
    be closed, or a late reply would be taken for the next one.
    """

    suits_a_loop = False
    """An event loop can borrow only a plain socket, and none that speaks TLS."""
    has_functions = True
    """False once the server has refused a Redis function, and has run it as a script instead."""

    def __init__(self, connected: socket.socket, url: Url, address: Address) -> None:
        self.address = address
        self.login = Login()
        self.role = b""
        self.suits_a_loop = type(connected) is socket.socket
        self._socket = connected
        self._url = url
        self._timeout: float | None = None
        self._reader = hiredis.Reader()
        self._buffer = bytearray(_READ_SIZE)

    def ask(self, command: tuple[Argument, ...], timeout: float) -> Any:
        """Send one command and return its reply."""
        try:
            reply = self._round_trip(hiredis.pack_command(command), timeout)  # type: ignore[arg-type]
        except OSError as error:
            raise network_error(error, self._url, self.address) from None
        except hiredis.ProtocolError:
            raise Transient(f"what answers at {self.address} is not Redis") from None
        if isinstance(reply, hiredis.ReplyError):
            text = str(reply)
            if command[0] == "AUTH" and command[-1]:
                text = text.replace(f"'{command[-1]!s}'", "'***'")
            raise explain(text, self._url, self.address)
        return reply

    async def aask(self, command: tuple[Argument, ...]) -> Any:
        """`ask` on the running event loop, with no time limit."""
        loop = asyncio.get_running_loop()
        if self._timeout != 0:
            self._socket.settimeout(0)
            self._timeout = 0
        try:
            await loop.sock_sendall(self._socket, hiredis.pack_command(command))  # type: ignore[arg-type]
            # A reply that is there at once must not keep the other tasks from their turn.
            await asyncio.sleep(0)
            while size := await loop.sock_recv_into(self._socket, self._buffer):
                self._reader.feed(self._buffer, 0, size)  # type: ignore[arg-type]
                if isinstance(reply := self._reader.gets(), hiredis.ReplyError):
                    raise explain(str(reply), self._url, self.address)
                if reply is not False:
                    return reply
            raise ConnectionResetError
        except (OSError, hiredis.ProtocolError):
            raise Transient(f"the connection to {self.address} failed") from None

    @property
    def is_closed(self) -> bool:
        """Whether the server has hung up on this idle connection."""
        self._socket.settimeout(0)
        self._timeout = 0
        try:
            self._socket.recv(1)
        except BlockingIOError:
            return False
        except OSError as error:
            return not (self._url.tls and isinstance(error, ssl.SSLWantReadError))
        return True

    def shut(self) -> None:
        """Makes a request that is under way fail."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def __del__(self) -> None:
        self.close()

    def _round_trip(self, request: bytes, timeout: float) -> Any:
        if timeout != self._timeout:
            self._socket.settimeout(timeout)
            self._timeout = timeout
        for start in range(0, len(request), _PIECE):
            self._socket.sendall(request[start : start + _PIECE])
        if meanwhile := _meanwhile.get():
            began = time.monotonic()
            meanwhile.work()
            meanwhile.seconds += time.monotonic() - began
        while size := self._socket.recv_into(self._buffer):
            self._reader.feed(self._buffer, 0, size)  # type: ignore[arg-type]
            if (reply := self._reader.gets()) is not False:
                return reply
        raise ConnectionResetError


def network_error(error: OSError, url: Url, address: Address) -> Exception:
    """The exception for a failure below the Redis protocol."""
    if isinstance(error, TimeoutError):
        return Silent(address)
    if url.tls and isinstance(error, ssl.SSLCertVerificationError):
        return ConfigError(
            f"TLS with {url} failed: {error.verify_message.rstrip('.')}. Name the authority that "
            "signed the server's certificate with ?ssl_ca_certs=FILE. Or, at the risk of talking "
            "to an impostor, accept any name with ?ssl_check_hostname=false, or any certificate, "
            "such as a self-signed one, with ?ssl_cert_reqs=none."
        )
    if url.tls and isinstance(error, ssl.SSLError) and error.errno == ssl.SSL_ERROR_SSL:
        return ConfigError(
            f"TLS with {url} failed: {error.reason}. Check that the port speaks TLS, "
            "and your own certificate in ssl_certfile and ssl_keyfile."
        )
    if isinstance(error, ConnectionRefusedError | FileNotFoundError | socket.gaierror):
        return Absent(f"cannot connect to {address} ({error.strerror})")
    reason = error.strerror or "closed by the server"
    return Transient(f"the connection to {address} failed ({reason})")
