"""Redis URLs: one server, a Sentinel service or a Cluster, with or without TLS.

A URL that redis-py reads means the same here. Its parser is not enough: it has no scheme for
Sentinel or Cluster, takes `/abc` for database 0, and misreads a password that is not encoded.
"""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from urllib.parse import unquote

from jobqueue.model.errors import ConfigError

Kind = Literal["plain", "unix", "sentinel", "cluster"]

_SCHEMES: dict[str, Kind] = {
    "redis": "plain",
    "rediss": "plain",
    "unix": "unix",
    "redis+sentinel": "sentinel",
    "rediss+sentinel": "sentinel",
    "redis+cluster": "cluster",
    "rediss+cluster": "cluster",
}
_COMMON_OPTIONS = ("db", "username", "password", "replicas")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_TLS_OPTIONS = (
    *("ssl_ca_certs", "ssl_ca_path", "ssl_ca_data", "ssl_cert_reqs", "ssl_check_hostname"),
    *("ssl_certfile", "ssl_keyfile", "ssl_password", "ssl_min_version", "ssl_ciphers"),
    *("ssl_include_verify_flags", "ssl_exclude_verify_flags"),
)
# An app often shares its REDIS_URL with redis-py. These tune the app's client, and not ours.
_IGNORED_OPTIONS = (
    *("socket_timeout", "socket_connect_timeout", "socket_keepalive", "socket_read_size"),
    *("max_connections", "timeout", "health_check_interval", "retry_on_timeout", "retry_on_error"),
    *("decode_responses", "encoding", "encoding_errors", "protocol", "legacy_responses"),
    *("client_name", "lib_name", "lib_version"),
)
_ALL_OPTIONS = _COMMON_OPTIONS + _SENTINEL_OPTIONS + _TLS_OPTIONS + _IGNORED_OPTIONS
# A password may hold "?" and an option may hold "@", so a known name marks where options begin.
_QUERY_START = re.compile(rf"\?(?=(?:{'|'.join(_ALL_OPTIONS)})=)", re.IGNORECASE)
_HOST_AND_PORT = re.compile(
    r"(?:\[([0-9A-Fa-f:.]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*\.?))?(?::(.*))?"
)
_NUMBER = re.compile(r"[0-9]{1,9}")
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "off", "0"), False)
_EXAMPLE = "redis://localhost:6379/0"


class Address(NamedTuple):
    """A host and a port, or the path of a Unix socket and port 0."""

    host: str
    port: int

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Login:
    """Who to be on a server. Without a username it is Redis's default user."""

    username: str = ""
    password: str = field(default="", repr=False)

    def hide_in(self, reply: str) -> str:
        """A server may quote the arguments of a command that it refuses."""
        return reply.replace(f"'{self.password}'", "'***'") if self.password else reply


@dataclass(frozen=True, repr=False)
class Url:
    """A checked URL. Neither `str` nor `repr` shows a password."""

    scheme: str
    addresses: tuple[Address, ...]
    db: int = 0
    service: str = ""
    login: Login = Login()
    sentinel_login: Login = Login()
    tls: dict[str, str] | None = field(default=None, hash=False)
    """The `ssl_` options, under redis-py's names. None means no TLS."""
    replicas: int | None = None
    """How many must confirm a write. None means all that are healthy."""

    @property
    def kind(self) -> Kind:
        return _SCHEMES[self.scheme]

    def __str__(self) -> str:
        who = f"{self.login.username}:***@" if self.login.password else ""
        if self.login.username and not who:
            who = "***@"  # It may be a password that lacks its colon.
        tail = {
            "plain": f"/{self.db}",
            "unix": f"?db={self.db}" if self.db else "",
            "sentinel": f"/{self.service}/{self.db}",
            "cluster": "",
        }[self.kind]
        return f"{self.scheme}://{who}{','.join(map(str, self.addresses))}{tail}"

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"


def parse_url(text: str) -> Url:
    """Read a URL as people type it, or raise a `ConfigError` that quotes no password."""
    scheme, rest = _split_scheme(text.strip())
    kind = _SCHEMES[scheme]
    userinfo, location, query = _split_parts(rest, kind)
    if kind == "unix":
        addresses, path = _socket_path(location), []
    else:
        hosts, _, tail = location.partition("/")
        addresses = _addresses(hosts, kind, quotable=bool(userinfo))
        path = [_decode(part) for part in tail.split("/") if part]
    options = _options(query, scheme)
    service = _service(path) if kind == "sentinel" else ""
    return Url(
        scheme=scheme,
        addresses=addresses,
        db=_database("/".join(path[1:] if service else path), options.get("db", ""), kind),
        service=service,
        login=_login(userinfo, options),
        sentinel_login=Login(*(options.get(name, "") for name in _SENTINEL_OPTIONS)),
        tls=_tls(options) if scheme.startswith("rediss") else None,
        replicas=_replicas(options.get("replicas")),
    )


def _split_scheme(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"([\w+.-]{1,30})://(.*)", text, re.DOTALL)
    if not match:
        raise ConfigError(f"The Redis URL must start with a scheme, as in {_EXAMPLE}.")
    scheme = re.sub("^valkey", "redis", match[1].lower())
    if scheme not in _SCHEMES:
        raise ConfigError(
            f"The Redis URL has the unknown scheme {match[1]!r}. Use one of: {', '.join(_SCHEMES)}."
        )
    if not text.isprintable():
        raise ConfigError("The Redis URL holds a line break or a control character. Remove it.")
    return scheme, match[2]


def _split_parts(rest: str, kind: Kind) -> tuple[str, str, str]:
    """Cut what follows the scheme into login, location and query."""
    head, *known_query = _QUERY_START.split(rest, maxsplit=1)
    if kind == "unix" and head.startswith("/"):
        userinfo, location = "", head
    else:
        userinfo, _, location = head.rpartition("@")
    location, _, other_query = location.partition("?")
    return userinfo, location, "&".join([other_query, *known_query])


def _decode(text: str) -> str:
    """Undo percent-encoding. Text that is no valid encoding was meant as it stands."""
    if re.search(r"%(?![0-9A-Fa-f]{2})", text):
        return text
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text


def _socket_path(location: str) -> tuple[Address, ...]:
    if not location.startswith("/") or location == "/":
        raise ConfigError("A unix:// URL needs an absolute path, as in unix:///run/redis.sock.")
    return (Address(_decode(location), 0),)


def _addresses(hosts: str, kind: Kind, *, quotable: bool) -> tuple[Address, ...]:
    """Read the hosts. Unless a login came first, a bad one may be a password that lost its "@"."""
    addresses, usual_port = [], "26379" if kind == "sentinel" else "6379"
    for text in hosts.split(","):
        match = _HOST_AND_PORT.fullmatch(text.strip())
        if not match or not (match[1] or match[2] or kind == "plain"):
            shown = f" {text!r}" if quotable and text else ""
            raise ConfigError(
                f"The Redis URL has a missing or invalid host{shown}. Write it as in {_EXAMPLE}."
            )
        port = match[3] or usual_port
        if not _NUMBER.fullmatch(port) or not 0 < int(port) < 65536:
            shown = f" {port!r}" if quotable or _NUMBER.fullmatch(port) else ""
            raise ConfigError(
                f"The Redis URL has an invalid port{shown}. Use a number from 1 to 65535."
            )
        addresses.append(Address(match[1] or match[2] or "localhost", int(port)))
    if kind == "plain" and len(addresses) > 1:
        raise ConfigError(
            "The Redis URL names several hosts. Use redis+sentinel:// or redis+cluster:// for that."
        )
    return tuple(addresses)


def _options(query: str, scheme: str) -> dict[str, str]:
    allowed = [
        *_COMMON_OPTIONS,
        *(_SENTINEL_OPTIONS if scheme.endswith("sentinel") else ()),
        *(_TLS_OPTIONS if scheme.startswith("rediss") else ()),
    ]
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        name = name.lower()
        if not equals:
            raise ConfigError(
                "The Redis URL has an option without a value. Write name=value, and & as %26."
            )
        if name in _IGNORED_OPTIONS:
            continue
        if name not in allowed:
            # What follows a password may be the rest of it, cut off by a bare "&".
            shown = "an option" if any("password" in seen for seen in options) else repr(name)
            remedy = "Use rediss for TLS" if name in (*_TLS_OPTIONS, "ssl") else "Remove it"
            raise ConfigError(
                f"The Redis URL sets {shown}, but {scheme}:// takes only {', '.join(allowed)}. "
                f"{remedy}."
            )
        if name in options:
            raise ConfigError(f"The Redis URL sets {name!r} twice. Keep one.")
        options[name] = _decode(value)
    return options


def _service(path: list[str]) -> str:
    if not path:
        raise ConfigError(
            "A Sentinel URL needs the service's name, as in redis+sentinel://host:26379/mymaster/0."
        )
    return path[0]


def _database(in_path: str, in_query: str, kind: Kind) -> int:
    if in_path and in_query and in_path != in_query:
        raise ConfigError("The Redis URL names two databases, in its path and as db=. Keep one.")
    text = in_path or in_query or "0"
    if not _NUMBER.fullmatch(text):
        raise ConfigError(f"The Redis URL has the database {text!r}. Use a number, such as 0.")
    if kind == "cluster" and int(text):
        raise ConfigError(
            f"The Redis URL has the database {text}, but a Cluster has only 0. "
            "Use a namespace to keep applications apart."
        )
    return int(text)


def _replicas(text: str | None) -> int | None:
    if text is not None and not _NUMBER.fullmatch(text):
        raise ConfigError(
            f"The Redis URL has replicas={text!r}. Use the number that must confirm a write, or 0."
        )
    return None if text is None else int(text)


def _login(userinfo: str, options: dict[str, str]) -> Login:
    username, _, password = userinfo.partition(":")
    if re.search(r"[/?]", username):
        raise ConfigError("The Redis URL has an @ after its host. Write it as %40.")
    if (username and "username" in options) or (password and "password" in options):
        raise ConfigError("The Redis URL gives its login twice. Keep the one before the @.")
    return Login(
        options.get("username", _decode(username)), options.get("password", _decode(password))
    )


def _tls(options: dict[str, str]) -> dict[str, str]:
    typed = options.get("ssl_cert_reqs", "required")
    cert_reqs = typed.lower().removeprefix("cert_")
    if cert_reqs not in ("required", "optional", "none"):
        raise ConfigError(
            f"The Redis URL has ssl_cert_reqs={typed!r}. Use required, optional or none."
        )
    if options.get("ssl_keyfile") and not options.get("ssl_certfile"):
        raise ConfigError("The Redis URL has an ssl_keyfile but no ssl_certfile. Add it.")
    check = options.get("ssl_check_hostname", "true")
    if check.lower() not in _TRUTH:
        raise ConfigError(f"The Redis URL has ssl_check_hostname={check!r}. Use true or false.")
    given = {name: options[name] for name in _TLS_OPTIONS if options.get(name)}
    # Always stated, since older versions of redis-py check no name unless they are told to.
    checks_name = _TRUTH[check.lower()] and cert_reqs != "none"
    return given | {"ssl_cert_reqs": cert_reqs, "ssl_check_hostname": str(checks_name)}
