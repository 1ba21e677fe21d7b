"""A URL's TLS options for redis-py, and which failures of TLS are mistakes that will not pass."""

import inspect
import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from jobqueue.engine.connection.url import Address, Url
from jobqueue.engine.connection.wire import redis
from jobqueue.model.errors import ConfigError
from jobqueue.model.on_demand import ssl

# OpenSSL's codes for a certificate that is valid, but for another name or address.
_NAME_MISMATCHES = (62, 64)
# Words in OpenSSL's reasons that point to the settings. An overloaded server sends other alerts.
_ABOUT_SETTINGS = re.compile(r"CERT|UNKNOWN_CA|KEY_VALUES|PEM|ASN1|CIPHER|PROTOCOL|VERSION")


class WrongName(ConfigError):
    """The server's certificate is valid, but not for the name that it was reached by."""


def options_of(typed: dict[str, str]) -> dict[str, Any]:
    """The arguments of redis-py's `SSLConnection`, read as it reads them from a URL."""
    known = inspect.signature(redis.SSLConnection).parameters
    # Versions 5 and 6 take `ssl_min_version`, but do not read it from a URL.
    readers: dict[str, Any] = {
        "ssl_min_version": int,
        **redis.connection.URL_QUERY_ARGUMENT_PARSERS,
    }
    # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
    options: dict[str, Any] = {"ssl_password": ""}
    for name, text in typed.items():
        if name not in known:
            raise ConfigError(
                f"The Redis URL sets {name}, which redis-py {redis.__version__} lacks. "
                "Upgrade the package redis, or remove the option."
            )
        if name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile") and not Path(text).is_file():
            raise ConfigError(f"The Redis URL has {name}={text!r}, which is not a file.")
        try:
            options[name] = readers.get(name, str)(text)
        except ValueError as error:
            raise ConfigError(f"The Redis URL has an unusable {name}: {error}.") from None
    return options


def name_for(address: Address, url: Url) -> dict[str, Any] | None:
    """redis-py's options to reach `address` by a name in the URL that stands for it alone.

    Sentinel and Cluster give IP addresses, while a certificate may have only the URL's names.
    """
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    for name, _ in url.addresses:
        with suppress(OSError):
            found = {info[4][0] for info in socket.getaddrinfo(name, None, family)}
            if name != address.host and found == {address.host}:
                return {"host": name, "socket_type": family}
    return None


def mistake_behind(error: BaseException, url: Url) -> ConfigError | None:
    """The error for a failure to connect that only other settings will end."""
    if isinstance(error, ssl.SSLCertVerificationError):
        kind = WrongName if error.verify_code in _NAME_MISMATCHES else ConfigError
        return kind(
            f"TLS with {url} failed: {error.verify_message.rstrip('.')}. Name the authority that "
            "signed the server's certificate with ?ssl_ca_certs=FILE. Or, at the risk of talking "
            "to an impostor, accept any name with ?ssl_check_hostname=false, or any certificate, "
            "such as a self-signed one, with ?ssl_cert_reqs=none."
        )
    if isinstance(error, ssl.SSLError):
        # An error of the library that comes with no reason is about a file or an option of ours.
        reason = getattr(error, "reason", None)
        is_ours = not reason and type(error) is ssl.SSLError
        if not (is_ours or _ABOUT_SETTINGS.search(reason or "")):
            return None
    elif not isinstance(error, ValueError | PermissionError | FileNotFoundError):
        return None
    return ConfigError(
        f"TLS with {url} failed: {error}. Check that the port speaks TLS, and the URL's ssl_ "
        "options, such as your own certificate in ssl_certfile and ssl_keyfile."
    )
