"""Who may see and change what. Every request passes here, those for files and metrics too."""

import base64
import hmac
import inspect
import ipaddress
import os
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobqueue.dashboard.guesses import Guesses
from jobqueue.model import clock
from jobqueue.model.errors import ConfigError

PASSWORD_VARIABLE = "JOBQUEUE_DASHBOARD_PASSWORD"

Auth = Callable[[Request], bool | Response | Awaitable[bool | Response]]
"""True admits. A response, such as a redirect to a login page, is sent in place of the page."""

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True, repr=False)
class Rules:
    password: str
    auth: Auth | None
    read_only: bool
    hosts: tuple[str, ...]

    @classmethod
    def of(
        cls, password: str | None, auth: Auth | None, read_only: bool, hosts: Iterable[str]
    ) -> "Rules":
        password = password or os.environ.get(PASSWORD_VARIABLE, "")
        if not password and auth is None:
            raise ConfigError(
                "The dashboard shows payloads and deletes jobs, so it needs a lock. "
                f"Pass password= or auth=, or set {PASSWORD_VARIABLE}."
            )
        names = hosts.replace(",", " ").split() if isinstance(hosts, str) else hosts
        return cls(password, auth, read_only, tuple(map(_host_name, names)))

    def answers_to(self, host: str) -> bool:
        """Another site can point its own name at this server, but not an address or localhost."""
        name = _host_name(host)
        if name == "localhost" or _is_address(name):
            return True
        return bool(name) and any(_matches(name, pattern) for pattern in self.hosts)


class Gate:
    def __init__(self, app: ASGIApp, rules: Rules) -> None:
        self._app, self._rules = app, rules
        self._guesses = Guesses()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = await self._refusal(Request(scope))
        return await (refusal or self._app)(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        if not self._rules.answers_to(host):
            return PlainTextResponse(
                f"The dashboard does not answer to the name {host[:100]!r}. If that is its name, "
                "add it with --allow-host, or to allowed_hosts where the dashboard is mounted.",
                400,
            )
        if refusal := await self._check_login(request):
            return refusal
        if request.method in ("GET", "HEAD"):
            return None
        if self._rules.read_only:
            return PlainTextResponse("This dashboard is read-only.", 403)
        if not _is_same_origin(request.headers):
            return PlainTextResponse("Changes must come from the dashboard's own pages.", 403)
        return None

    async def _check_login(self, request: Request) -> Response | None:
        password, auth = self._rules.password, self._rules.auth
        given = _password_in(request.headers)
        address = request.client.host if request.client else ""
        wait = self._guesses.wait(address, clock.monotonic())
        if password and given and not wait:
            if hmac.compare_digest(given, os.fsencode(password)):
                return None
            self._guesses.add(address, given, clock.monotonic())
        verdict = await run_in_threadpool(auth, request) if auth else False
        if inspect.isawaitable(verdict):
            verdict = await verdict
        if isinstance(verdict, Response):
            return verdict
        if verdict:
            return None
        if not password:
            return PlainTextResponse("You may not use this dashboard.", 403)
        if wait:
            refusal = f"Too many wrong passwords. Try again in {wait} s."
            return PlainTextResponse(refusal, 429, {"Retry-After": str(wait)})
        challenge = {"WWW-Authenticate": 'Basic realm="jobqueue", charset="UTF-8"'}
        return PlainTextResponse("Give the password, with any user name.", 401, challenge)


def _password_in(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


def _is_same_origin(headers: Headers) -> bool:
    # Browsers send the first to HTTPS and loopback only. It survives a proxy that changes Host.
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    return headers.get("origin", "").partition("://")[2].lower() == headers["host"].lower()


def _host_name(text: str) -> str:
    """The name in `Example.com:80` or `https://example.com/jobs`."""
    try:
        return urlsplit("//" + text.strip().split("://")[-1]).hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _matches(name: str, pattern: str) -> bool:
    """As in Django and Starlette: `.example.com` or `*.example.com` takes in subdomains."""
    domain = pattern.removeprefix("*")
    return pattern in ("*", name) or (domain.startswith(".") and f".{name}".endswith(domain))
