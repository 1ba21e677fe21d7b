"""A link to fakeredis, for users' tests. It needs the `testing` extra."""

from typing import Any

import fakeredis
import hiredis
from redis.exceptions import NoScriptError, ResponseError

from jobqueue.engine.connection.dialer import Dialer
from jobqueue.engine.connection.link import Link
from jobqueue.engine.connection.url import Address, Url, parse_url
from jobqueue.engine.connection.wire import Wire


def in_memory_link() -> Link:
    """A link to a new, empty server. It never opens a socket."""
    url = parse_url("redis://in-memory?replicas=0")
    return Link(url, "", dialer=_FakeDialer(url))


class _FakeDialer(Dialer):
    def __init__(self, url: Url) -> None:
        super().__init__(url)
        self._server = fakeredis.FakeServer()

    def open(self, address: Address, timeout: float, *, sentinel: bool = False) -> Wire:
        return _FakeWire(self._server, self.url, address)


class _FakeWire(Wire):
    has_functions = False

    def __init__(self, server: fakeredis.FakeServer, url: Url, address: Address) -> None:
        self._connection: Any = fakeredis.FakeRedisConnection(server=server, protocol=2)
        self.address, self._url = address, url

    def close(self) -> None:
        self._connection.disconnect()

    def _round_trip(self, request: bytes, timeout: float) -> Any:
        self._connection.send_packed_command([request], check_health=False)
        try:
            return self._connection.read_response()
        except NoScriptError:
            return hiredis.ReplyError("NOSCRIPT")
        except ResponseError as error:
            return hiredis.ReplyError(str(error))
