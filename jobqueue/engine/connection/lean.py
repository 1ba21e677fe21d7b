"""Connections for a worker's parent, which only renews leases and so does without redis-py.

Importing redis-py would add two fifths to that process's memory. It is still used for TLS.
"""

import select
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import hiredis

from jobqueue.engine.connection.dialer import Dialer
from jobqueue.engine.connection.errors import Absent, Silent, Transient
from jobqueue.engine.connection.url import Address, Login, Url
from jobqueue.engine.connection.wire import Command, Wire

_READ_SIZE = 64 * 1024


class LeanDialer(Dialer):
    def _connect(
        self, address: Address, login: Login, timeout: float, **overrides: Any
    ) -> tuple[Wire, list[Any]]:
        if self.url.tls:
            return super()._connect(address, login, timeout, **overrides)
        wire = _LeanWire(self.url, address, login, timeout)
        try:
            if login.username or login.password:
                wire.log_in(login, timeout)
            return wire, wire.ask(("HELLO", 2), timeout)
        except BaseException:
            wire.close()
            raise


class _LeanWire(Wire):
    def __init__(self, url: Url, address: Address, login: Login, timeout: float) -> None:
        self.address, self.login, self._url = address, login, url
        self._reader = hiredis.Reader()
        with self._as_transient():
            if address.port:
                self._socket = socket.create_connection(address, timeout)
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            else:
                self._socket = socket.socket(socket.AF_UNIX)
                self._socket.settimeout(timeout)
                self._socket.connect(address.host)

    def send(self, commands: Sequence[Command]) -> None:
        with self._as_transient():
            self._socket.sendall(b"".join(map(hiredis.pack_command, commands)))  # type: ignore[arg-type]

    def receive(self, timeout: float) -> Any:
        with self._as_transient():
            self._socket.settimeout(timeout)
            while (reply := self._reader.gets()) is False:
                if not (data := self._socket.recv(_READ_SIZE)):
                    raise ConnectionError("the server has hung up")
                self._reader.feed(data)
        return reply

    @property
    def is_closed(self) -> bool:
        waiting = select.poll()
        waiting.register(self._socket, select.POLLIN)
        return bool(waiting.poll(0))

    def close(self) -> None:
        self._socket.close()

    @contextmanager
    def _as_transient(self) -> Iterator[None]:
        try:
            yield
        except Absent.CAUSES as error:
            raise Absent(f"cannot connect to {self.address} ({error.strerror})") from None
        except TimeoutError:
            raise Silent(self.address) from None
        except (OSError, hiredis.ProtocolError) as error:
            raise Transient(f"the connection to {self.address} failed ({error})") from None
