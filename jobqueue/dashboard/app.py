"""Puts the pages, the actions and the gate together."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from jobqueue.client import Client
from jobqueue.dashboard import actions, bulk_actions, metrics, pages, questions
from jobqueue.dashboard.gate import Auth, Gate, Rules
from jobqueue.dashboard.visit import Console, Visit
from jobqueue.model.errors import ConfigError, JobQueueError, NotFound, PayloadError, WrongState

_View = Callable[[Visit], Response]

_PAGES: dict[str, _View] = {
    "/": pages.overview,
    "/failed": partial(pages.jobs, tab="failed"),
    "/failed/{action}": bulk_actions.confirm,
    "/jobs/{action}": bulk_actions.confirm,
    "/classes": pages.classes,
    "/ask/{action}": questions.ask,
    "/jobs": pages.jobs,
    "/show": pages.show,
    "/workflows": pages.workflows,
    "/schedules": pages.schedules,
    "/workers": pages.workers,
    "/guards": pages.guards,
    "/metrics": metrics.metrics,
}
_ACTIONS: dict[str, _View] = {
    "/failed/{action}": bulk_actions.apply,
    "/jobs/{action}": bulk_actions.apply,
    "/do/{action}": actions.apply,
    "/buttons/{name}": actions.press,
}
_REFUSALS = {
    ConfigError: (400, "That will not work"),
    PayloadError: (400, "That will not work"),
    NotFound: (404, "Nothing here"),
    WrongState: (409, "Nothing was changed"),
}
_LARGEST_FORM = 32 * 2**20
"""It has room for the largest payload that is allowed by default, quoted."""


def create_app(
    client: Client | None = None,
    *,
    password: str | None = None,
    auth: Auth | None = None,
    read_only: bool = False,
    allowed_hosts: Iterable[str] = (),
) -> Starlette:
    """The dashboard of `client`, or of the default connection, to mount under any prefix.

    It admits whoever gives `password` (by default JOBQUEUE_DASHBOARD_PASSWORD) or passes
    `auth(request)`, and needs one of the two. It answers to `localhost`, to IP addresses and to
    the names in `allowed_hosts`.
    """
    return assemble(Console(client, Rules.of(password, auth, read_only, allowed_hosts)))


def assemble(console: Console) -> Starlette:
    routes = [
        Route(path, _endpoint(console, view), methods=[method])
        for method, views in (("GET", _PAGES), ("POST", _ACTIONS))
        for path, view in views.items()
    ]
    static = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return Starlette(routes=[*routes, static], middleware=[Middleware(Gate, console.rules)])


def _endpoint(console: Console, view: _View) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > _LARGEST_FORM:
                return Response("The form is too large.", 413, media_type="text/plain")
        fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
        form = {name: text.replace("\r\n", "\n") for name, text in fields}
        return await run_in_threadpool(_answer, view, Visit(console, request, form))

    return endpoint


def _answer(view: _View, visit: Visit) -> Response:
    try:
        return view(visit)
    except JobQueueError as error:
        status, title = _REFUSALS.get(type(error), (503, "Redis cannot be used"))
        # Other refusals of a value begin with its name.
        fields = (*error.fields, "payload") if isinstance(error, PayloadError) else ()
        return visit.say(title, str(error), status, fields or str(error).split()[:1])
