"""A link to fakeredis, for users' tests. It needs the `testing` extra."""

from collections.abc import Sequence
from typing import Any

import fakeredis
from redis.exceptions import NoScriptError, ResponseError

from jobqueue.engine.connection.dialer import Dialer, resp2_options
from jobqueue.engine.connection.link import Link
from jobqueue.engine.connection.url import Address, Url, parse_url
from jobqueue.engine.connection.wire import Command, Wire, pack


def in_memory_link() -> Link:
    """A link to a new, empty server. It never opens a socket."""
    url = parse_url("redis://in-memory?replicas=0")
    return Link(url, "", dialer=_FakeDialer(url))


class _FakeDialer(Dialer):
    def __init__(self, url: Url) -> None:
        super().__init__(url)
        self._server = fakeredis.FakeServer()

    def open(self, address: Address, timeout: float, *, sentinel: bool = False) -> Wire:
        connection = fakeredis.FakeRedisConnection(server=self._server, **resp2_options())
        return _FakeWire(connection, self.url, address, self.url.login)


class _FakeWire(Wire):
    has_functions = False

    def send(self, commands: Sequence[Command]) -> None:
        """fakeredis answers at once, so there is no wait to fill with other work."""
        self._connection.send_packed_command(pack(self._connection, commands), False)

    def receive(self, timeout: float) -> Any:
        """fakeredis needs no time limit, and always drops the code from this one error."""
        try:
            return self._connection.read_response()
        except NoScriptError:
            return ResponseError("NOSCRIPT")
        except ResponseError as error:
            return error
