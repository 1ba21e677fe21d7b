"""Serving the dashboard by itself."""

import ipaddress
import os
import socket
from collections.abc import Sequence

import uvicorn

from jobqueue.dashboard.app import assemble
from jobqueue.dashboard.gate import PASSWORD_VARIABLE, Rules
from jobqueue.dashboard.visit import Console
from jobqueue.model.errors import ConfigError, Unavailable


def rules_for(host: str, read_only: bool = False, names: Sequence[str] = ()) -> Rules:
    """Only a dashboard that no other machine is meant to reach may go without a password."""
    if os.environ.get(PASSWORD_VARIABLE):
        return Rules.of(None, None, read_only, " ".join([host, *names]))
    if names or not ipaddress.ip_address(_resolve(host)[1]).is_loopback:
        raise ConfigError(
            f"Others could reach a dashboard at {(names or [host])[0]}, so it needs a password. "
            f"Set {PASSWORD_VARIABLE}."
        )
    return Rules.of(None, lambda _: True, read_only, [host])


def listen(host: str, port: int) -> socket.socket:
    family, address = _resolve(host)
    try:
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        raise Unavailable(
            f"Cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}. "
            "Choose another --port or --host."
        ) from None
    # Headers and body are written apart, and the body must not wait for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(console: Console) -> uvicorn.Server:
    config = uvicorn.Config(
        assemble(console), log_level="warning", ws="none", timeout_graceful_shutdown=5
    )
    return uvicorn.Server(config)


def _resolve(host: str) -> tuple[socket.AddressFamily, str]:
    try:
        found = socket.getaddrinfo(host.strip(" []"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise ConfigError(
            f"--host {host!r} is no address or known name. Use one such as 127.0.0.1 or 0.0.0.0."
        ) from None
    family, *_, address = min(found)
    return family, str(address[0])
