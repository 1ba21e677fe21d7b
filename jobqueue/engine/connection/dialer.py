"""Opening a connection: the socket, TLS, the login, and a check of what answers."""

import socket
from pathlib import Path

from jobqueue.engine.connection.credentials import Credentials, RotatingLogin
from jobqueue.engine.connection.errors import Forbidden
from jobqueue.engine.connection.url import Address, Login, Tls, Url
from jobqueue.engine.connection.wire import BRIEF, Wire, network_error
from jobqueue.model.errors import ConfigError
from jobqueue.model.on_demand import ssl

OLDEST_VERSION = (6, 2)

_SCHEME_FOR_MODE = {b"standalone": "", b"sentinel": "+sentinel", b"cluster": "+cluster"}
# OpenSSL's codes for a certificate that is valid, but for another name or address.
_NAME_MISMATCHES = (62, 64)


class Dialer:
    """Opens connections to the servers behind one URL. `credentials` replaces the URL's login."""

    def __init__(self, url: Url, credentials: Credentials | None = None) -> None:
        self.url = url
        self.rotating = RotatingLogin(credentials) if credentials else None

    def open(self, address: Address, timeout: float, *, sentinel: bool = False) -> Wire:
        """Connect, log in, and check that the server is of the kind that the URL says."""
        login = self.url.sentinel_login if sentinel else self._login()
        try:
            wire = Wire(self._connect(address, timeout), self.url, address)
        except OSError as error:
            raise network_error(error, self.url, address) from None
        try:
            _log_in(wire, login, timeout)
            self._greet(wire, timeout, sentinel)
            if self.url.db and not sentinel:
                wire.ask(("SELECT", self.url.db), timeout)
        except BaseException:
            wire.close()
            raise
        return wire

    def renew_login(self, wire: Wire, timeout: float) -> None:
        """A server hangs up when a connection's token ends, unless it has been given a new one."""
        _log_in(wire, self._login(), timeout)

    def _login(self) -> Login:
        return self.rotating.current() if self.rotating else self.url.login

    def _connect(self, address: Address, timeout: float) -> socket.socket:
        if self.url.tls is None:
            return _plain_socket(address, timeout)
        context = _tls_context(self.url.tls)
        # Sentinel and Cluster give IP addresses, while a certificate may have only the URL's names.
        names = [address.host]
        if address not in self.url.addresses:
            names = list(dict.fromkeys(names + [known.host for known in self.url.addresses]))
        while True:
            with _plain_socket(address, timeout) as plain:
                try:
                    return context.wrap_socket(plain, server_hostname=names.pop(0))
                except ssl.SSLCertVerificationError as error:
                    if not names or error.verify_code not in _NAME_MISMATCHES:
                        raise

    def _greet(self, wire: Wire, timeout: float, sentinel: bool) -> None:
        try:
            hello = wire.ask(("HELLO", 2), timeout)
        except Forbidden:
            raise _too_old(wire.address, "older than 6.0") from None
        facts = dict(zip(hello[::2], hello[1::2], strict=True))
        wire.role = facts.get(b"role", b"")
        expected = "+cluster" if self.url.kind == "cluster" else ""
        if sentinel:
            expected = "+sentinel"
        actual = _SCHEME_FOR_MODE.get(facts[b"mode"], "")
        if actual != expected:
            scheme = ("rediss" if self.url.tls else "redis") + actual
            service = "/<service>" if actual == "+sentinel" else ""
            raise ConfigError(
                f"Redis at {wire.address} runs in {facts[b'mode'].decode()} mode, which {self.url} "
                f"does not fit. Use {scheme}://{wire.address}{service}."
            )
        # Other servers that speak the protocol number their versions in their own way.
        if facts[b"server"] == b"redis" and not sentinel:
            version = facts[b"version"].decode()
            if tuple(map(int, version.split(".")[:2])) < OLDEST_VERSION:
                raise _too_old(wire.address, f"version {version}")


def _too_old(address: Address, version: str) -> ConfigError:
    return ConfigError(
        f"Redis at {address} is {version}, and could not run jobs. "
        "Use Redis 6.2 or later, or Valkey."
    )


def _log_in(wire: Wire, login: Login, timeout: float) -> None:
    if login != wire.login:
        user = (login.username,) if login.username else ()
        wire.ask(("AUTH", *user, login.password), timeout)
        wire.login = login


def _plain_socket(address: Address, timeout: float) -> socket.socket:
    if address.port:
        # Each of a name's addresses gets this long, and a name often has two.
        connected = socket.create_connection(address, min(timeout, max(BRIEF, timeout / 2)))
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connected.settimeout(timeout)
        return connected
    with socket.socket(socket.AF_UNIX) as local:
        local.settimeout(timeout)
        local.connect(address.host)
        return local.dup()


def _tls_context(tls: Tls) -> "ssl.SSLContext":
    """Made anew for each connection, so that certificates can be replaced on disk."""
    for name in ("ca_certs", "certfile", "keyfile"):
        if (path := getattr(tls, name)) and not Path(path).is_file():
            raise ConfigError(f"The Redis URL has ssl_{name}={path!r}, which is not a file.")
    context = ssl.create_default_context()
    context.check_hostname = tls.check_hostname and tls.cert_reqs != "none"
    context.verify_mode = ssl.VerifyMode[f"CERT_{tls.cert_reqs.upper()}"]
    try:
        if tls.ca_certs or tls.ca_path or tls.ca_data:
            context.load_verify_locations(tls.ca_certs, tls.ca_path, tls.ca_data)
        if tls.certfile:
            context.load_cert_chain(tls.certfile, tls.keyfile, tls.password or "")
        if tls.min_version:
            context.minimum_version = ssl.TLSVersion(int(tls.min_version))
        if tls.ciphers:
            context.set_ciphers(tls.ciphers)
    except (OSError, ValueError) as error:
        raise ConfigError(f"The Redis URL has an ssl_ option that is unusable: {error}") from None
    return context
