"""What every command shares: connection options, value types and the handling of errors."""

import gc
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from jobqueue import __version__, settings
from jobqueue.cli.output import say, warn
from jobqueue.jobs.app import load_app
from jobqueue.model.durations import to_seconds, unambiguous
from jobqueue.model.errors import ConfigError, JobQueueError, NotFound, WrongState
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.text import mask_urls, printable
from jobqueue.model.wording import describe_missing, did_you_mean
from jobqueue.worker.ending import end_process

if TYPE_CHECKING:
    from jobqueue.client import Client

_GIVEN = "jobqueue.connection_flags"
_CONNECTION_OPTIONS = {
    "--url": "Redis URL.  [env: JOBQUEUE_URL or REDIS_URL; default: redis://localhost:6379/0]",
    "--namespace": "Prefix of the Redis keys.  [env: JOBQUEUE_NAMESPACE; default: jobqueue]",
    "--app": "Modules or packages that define the jobs.  [env: JOBQUEUE_APP]",
}
_COMMANDS_BY_MODULE = {
    "celery": ("import-celery",),
    "checks": ("health", "doctor"),
    "dashboard": ("dashboard", "demo"),
    "dispatch": ("dispatch", "signal"),
    "encryption": ("keygen", "encryption"),
    "failures": ("failed", "retry", "forget", "flush"),
    "jobs": ("jobs", "stats", "run"),
    "limits": ("limits", "limit"),
    "migrate": ("migrate",),
    "partitions": ("partitions",),
    "schedules": ("schedules", "schedule"),
    "show": ("show",),
    "status": ("status",),
    "steering": ("pause", "resume", "clear", "cancel", "reload", "restart", "breaker"),
    "work": ("work",),
}
_MODULE_OF = {name: module for module, names in _COMMANDS_BY_MODULE.items() for name in names}
_NEED_NO_REDIS = ("demo", "keygen")


class _Main(click.Group):
    """It imports only the command that is asked for, so a worker's parent holds no other."""

    def list_commands(self, context: click.Context) -> list[str]:
        return sorted(_MODULE_OF)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        return _load(name) if name in _MODULE_OF else None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As the program, it ends even if the app has left a thread that Python would wait for."""
        try:
            self.main(*args, **kwargs)
        except SystemExit as exit:
            if isinstance(exit.code, int) and sum(not t.daemon for t in threading.enumerate()) > 1:
                end_process(exit.code)
            gc.freeze()  # The collector's last pass would take a tenth of a short command's time.
            raise

    def resolve_command(self, context: click.Context, args: list[str]) -> Any:
        """Suggests a command for a mistyped one, as only the newest click does by itself."""
        name = args[0].lower()
        guess = did_you_mean(name, _MODULE_OF)
        if guess and name not in _MODULE_OF and not context.resilient_parsing:
            context.fail(f"No such command {args[0]!r}. {guess}")
        return super().resolve_command(context, args)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except JobQueueError as error:
            short = click.ClickException(printable(mask_urls(str(error))))
            short.exit_code = 2 if isinstance(error, ConfigError) else 1  # type: ignore[misc]
            raise short from None


@cache
def _load(name: str) -> click.Command:
    module = import_module(f"jobqueue.cli.{_MODULE_OF[name]}")
    command: click.Command = getattr(module, name.replace("-", "_"))
    if name not in _NEED_NO_REDIS:
        for each in (command, *getattr(command, "commands", {}).values()):
            _add_connection_options(each)
    return command


def _add_connection_options(command: click.Command) -> None:
    """They go straight into the settings, so they work before or after the command's name."""

    def override(context: click.Context, option: click.Parameter, value: Any) -> None:
        settings.override(**{str(option.name): value})
        if value is not None:
            context.meta.setdefault(_GIVEN, set()).add(option.name)

    for name, help in _CONNECTION_OPTIONS.items():
        click.option(name, help=help, callback=override, expose_value=False)(command)


def import_app() -> str | None:
    """Imports the app, if one is set. Returns what went wrong, if anything did."""
    app = settings.peek().app
    try:
        # What the app prints must not end up in a listing.
        with redirect_stdout(sys.stderr):
            load_app(app)
    except (Exception, SystemExit) as error:
        cause = str(ErrorInfo.capture(error)).partition("\n")[0].rstrip(".")
        return f"Could not import {', '.join(app)} ({cause})."
    finally:
        settings.refresh()
    return None


def connect(*, to_change: bool = False) -> "Client":
    """The client for the settings in force, a `configure()` call in the app included.

    A broken app never blocks looking. It blocks a change unless --url says where to make it,
    since the app might have named another Redis.
    """
    from jobqueue.client import Client  # Not at the top, since `jobqueue work` needs none of it.

    given = click.get_current_context().meta.get(_GIVEN, set())
    problem = None if {"url", "namespace"} <= given else import_app()
    if problem and to_change and "url" not in given:
        raise JobQueueError(f"{problem} It may configure the connection: fix it, or give --url.")
    client = Client()
    click.get_current_context().call_on_close(lambda: _warn_of_missing_stores(client))
    if problem:
        warn(f"Warning: {problem} Using {location(client)}.")
    return client


def _warn_of_missing_stores(client: "Client") -> None:
    if missing := client.store.missing:
        warn(f"Warning: {describe_missing(missing)}")


def location(client: "Client") -> str:
    return f"{client.store.link.label} (namespace {client.store.namespace})"


def split_targets(arguments: Iterable[str]) -> list[str]:
    """Ids or queue names, however they were separated and capitalized, each once."""
    return list(dict.fromkeys(" ".join(arguments).replace(",", " ").lower().split()))


def for_each(arguments: Iterable[str], act: Callable[[str], str]) -> None:
    """Prints what `act` says of each. One that is refused stops no other, but the exit is 1."""
    if not (targets := split_targets(arguments)):
        raise click.UsageError("The argument is empty.")
    refused = False
    for target in targets:
        try:
            say(act(target))
        except (NotFound, WrongState) as error:
            warn(f"Error: {error}")
            refused = True
    if refused:
        sys.exit(1)


class Parsed(click.ParamType):  # type: ignore[type-arg]  # It is generic only since click 8.4.
    """An option that one of the model's own functions reads."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(
        self, value: Any, option: click.Parameter | None, context: click.Context | None
    ) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ConfigError as error:
            self.fail(printable(str(error)), option, context)


DURATION = Parsed("duration", lambda text: to_seconds(unambiguous(text)))

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


@click.group(
    cls=_Main,
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower},
)
@click.version_option(__version__)
def main() -> None:
    """Run background jobs from Redis, and look after those that fail."""


_add_connection_options(main)
