"""Opening a connection. redis-py connects, speaks TLS and logs in, and we check what answers."""

import sys
from functools import cache
from typing import Any

from jobqueue.engine.connection import tls
from jobqueue.engine.connection.credentials import Credentials, RotatingLogin
from jobqueue.engine.connection.errors import Absent, Forbidden, explain
from jobqueue.engine.connection.url import Address, Login, Url
from jobqueue.engine.connection.wire import BRIEF, Wire, network_error, redis
from jobqueue.model.errors import ConfigError

OLDEST_VERSION = (6, 2)

_SCHEME_FOR_MODE = {b"standalone": "", b"sentinel": "+sentinel", b"cluster": "+cluster"}
_READ_SIZE = 128 * 1024
_LARGEST_COPIED_VALUE = 6000


class Dialer:
    """Opens connections to the servers behind one URL. `credentials` replaces the URL's login."""

    def __init__(self, url: Url, credentials: Credentials | None = None) -> None:
        self.url = url
        self.rotating = RotatingLogin(credentials) if credentials else None

    def open(self, address: Address, timeout: float, *, sentinel: bool = False) -> Wire:
        """Connect, log in, and check that the server is of the kind that the URL says."""
        login = self.url.sentinel_login if sentinel else self._login()
        try:
            wire, hello = self._connect(address, login, timeout)
        except tls.WrongName:
            if not (name := tls.name_for(address, self.url)):
                raise
            wire, hello = self._connect(address, login, timeout, **name)
        try:
            self._check(address, hello, sentinel)
            wire.role = hello.get(b"role", b"")
            if self.url.db and not sentinel:
                wire.ask(("SELECT", self.url.db), timeout)
        except BaseException:
            wire.close()
            raise
        return wire

    def renew_login(self, wire: Wire, timeout: float) -> None:
        """A server hangs up when a connection's token ends, unless it has been given a new one."""
        if (login := self._login()) != wire.login:
            wire.login = login
            user = (login.username,) if login.username else ()
            wire.ask(("AUTH", *user, login.password), timeout)

    def _login(self) -> Login:
        return self.rotating.current() if self.rotating else self.url.login

    def _connect(
        self, address: Address, login: Login, timeout: float, **overrides: Any
    ) -> tuple[Wire, dict[bytes, Any]]:
        """The connection, and what the server says of itself."""
        connection = new_connection(
            redis.connection,
            self.url,
            address,
            login,
            socket_timeout=timeout,
            # Each of a name's addresses gets this long, and a name often has two.
            socket_connect_timeout=min(timeout, max(BRIEF, timeout / 2)),
            command_packer=_packer(),
            **overrides,
        )
        callers_error, is_logged_in = sys.exception(), False
        try:
            connection.connect()
            is_logged_in = True
            connection.send_command("HELLO", 2)
            hello = connection.read_response()
        except redis.ResponseError as error:
            connection.disconnect()
            refusal = explain(login.hide_in(str(error)), self.url, address)
            if is_logged_in and isinstance(refusal, Forbidden):
                raise _too_old(address, "older than 6.0") from None
            raise refusal from None
        except (redis.RedisError, ValueError) as error:
            connection.disconnect()
            cause = error.__context__ if error.__context__ is not callers_error else None
            raise self._failure(error, cause, address) from None
        facts = dict(zip(hello[::2], hello[1::2], strict=True))
        return Wire(connection, self.url, address, login), facts

    def _failure(self, error: Exception, cause: BaseException | None, at: Address) -> Exception:
        """redis-py has one exception for every failure to connect, so its cause must tell."""
        if self.url.tls and (mistake := tls.mistake_behind(cause or error, self.url)):
            return mistake
        if isinstance(cause, Absent.CAUSES):
            return Absent(f"cannot connect to {at} ({cause.strerror})")
        return network_error(error, at)

    def _check(self, address: Address, hello: dict[bytes, Any], sentinel: bool) -> None:
        expected = "+cluster" if self.url.kind == "cluster" else ""
        if sentinel:
            expected = "+sentinel"
        actual = _SCHEME_FOR_MODE.get(hello[b"mode"], "")
        if actual != expected:
            scheme = ("rediss" if self.url.tls else "redis") + actual
            service = "/<service>" if actual == "+sentinel" else ""
            raise ConfigError(
                f"Redis at {address} runs in {hello[b'mode'].decode()} mode, which {self.url} "
                f"does not fit. Use {scheme}://{address}{service}."
            )
        # Other servers that speak the protocol number their versions in their own way.
        if hello[b"server"] == b"redis" and not sentinel:
            version = hello[b"version"].decode()
            if tuple(map(int, version.split(".")[:2])) < OLDEST_VERSION:
                raise _too_old(address, f"version {version}")


def new_connection(module: Any, url: Url, address: Address, login: Login, **options: Any) -> Any:
    """A connection from `redis.connection` or `redis.asyncio.connection`, not yet connected."""
    options |= {
        "username": login.username,
        "password": login.password,
        "parser_class": _keeping_error_codes(module.DefaultParser),
        "socket_read_size": _READ_SIZE,
        **resp2_options(),
    }
    if not address.port:
        return module.UnixDomainSocketConnection(path=address.host, **options)
    options = {"host": address.host, "port": address.port, "socket_keepalive": True, **options}
    if url.tls:
        return module.SSLConnection(**options, **tls.options_of(url.tls))
    return module.Connection(**options)


def resp2_options() -> dict[str, Any]:
    """redis-py 4 speaks only RESP2 and lacks the option. Version 8 speaks RESP3 unless told."""
    return {} if redis.__version__.startswith("4.") else {"protocol": 2}


@cache
def _keeping_error_codes(parser: type) -> type:
    """redis-py turns some codes into classes, and which ones depends on its version."""
    return type(parser.__name__, (parser,), {"EXCEPTION_CLASSES": {}})


@cache
def _packer() -> Any:
    module: Any = redis.connection
    encoder = module.Encoder("utf-8", "strict", decode_responses=False)
    return module.PythonRespSerializer(_LARGEST_COPIED_VALUE, encoder.encode)


def _too_old(address: Address, version: str) -> ConfigError:
    return ConfigError(
        f"Redis at {address} is {version}, and could not run jobs. "
        "Use Redis 6.2 or later, or Valkey."
    )
