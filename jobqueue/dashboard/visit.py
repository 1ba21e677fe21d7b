"""What a view is given: the dashboard's own state, and one request."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from jobqueue.client import Client
from jobqueue.dashboard.bulk import BulkRuns
from jobqueue.dashboard.gate import Rules
from jobqueue.dashboard.rendering import templates
from jobqueue.model.errors import ConfigError
from jobqueue.model.overview import Status

_PLAIN_PATH = re.compile(r"(/[\w~%-][\w.~%-]*)+", re.ASCII)


@dataclass(frozen=True)
class Button:
    """An extra action on the main page. `press` returns what to tell the operator."""

    label: Callable[[], str]
    press: Callable[[], str]


@dataclass(frozen=True)
class Console:
    """One dashboard: what all of its requests share."""

    client: Client | None
    rules: Rules
    buttons: Mapping[str, Button] = field(default_factory=dict)
    runs: BulkRuns = field(default_factory=BulkRuns)


@dataclass
class Visit:
    """One request, with the means to read it and to answer it."""

    console: Console
    request: Request
    form: Mapping[str, str]

    @cached_property
    def client(self) -> Client:
        """Looked up this late so that an app may call `configure()` after mounting."""
        return self.console.client or Client()

    @cached_property
    def status(self) -> Status:
        return self.client.status()

    def text(self, name: str) -> str:
        return self.request.query_params.get(name, "").strip()

    def number(self, name: str) -> int | None:
        if not (text := self.text(name)):
            return None
        if not (text.isascii() and text.isdigit() and len(text) <= 13):
            raise ConfigError(f"{name} is {text!r:.40}. Use a whole number of up to 13 digits.")
        return int(text)

    def url(self, path: str, **query: object) -> str:
        """The address of one of the dashboard's paths, wherever the dashboard is mounted."""
        given = urlencode({name: value for name, value in query.items() if value}, doseq=True)
        return f"{self._prefix}{path}?{given}" if given else self._prefix + path

    @cached_property
    def _prefix(self) -> str:
        mounted = quote(self.request.scope.get("root_path", "").rstrip("/"))
        stripped = self.request.headers.get("x-forwarded-prefix", "").rstrip("/")
        if _PLAIN_PATH.fullmatch(stripped) and not f"{mounted}/".startswith(f"{stripped}/"):
            return stripped + mounted
        # A proxy may strip a prefix without saying so. Relative addresses work all the same.
        return mounted or (".." if self.request.scope["path"].count("/") > 1 else ".")

    def page(self, template: str, **values: Any) -> Response:
        return self._render(template, 200, status=self.status, now=self.status.now, **values)

    def say(
        self, title: str, message: str, code: int = 200, fields: Sequence[str] = ()
    ) -> Response:
        """A page that needs no Redis. After an action, the script shows just its message.

        In a form, it puts that beside the first of `fields` that the form has.
        """
        return self._render(
            "message", code, status=None, title=title, message=message, fields=fields
        )

    def _render(self, template: str, code: int, **values: Any) -> Response:
        html = templates.get_template(f"{template}.html").render(
            values,
            url=self.url,
            visit=self,
            code=code,
            is_live=self.request.method == "GET",
            may_change=not self.console.rules.read_only,
            buttons=self.console.buttons,
            runs=self.console.runs.shown(),
        )
        return HTMLResponse(html, code)
