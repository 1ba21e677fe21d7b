"""What every command shares: connection options, value types and the handling of errors."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from jobqueue.jobs import settings
from jobqueue.model.durations import to_seconds
from jobqueue.model.errors import ConfigError, JobQueueError
from jobqueue.model.text import mask_urls, printable

_Command = TypeVar("_Command", bound=Callable[..., Any])


class _Main(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except JobQueueError as error:
            short = click.ClickException(printable(mask_urls(str(error))))
            short.exit_code = 2 if isinstance(error, ConfigError) else 1  # type: ignore[misc]
            raise short from None


def connection_options(command: _Command) -> _Command:
    """They go straight into the settings, so they work before or after the command's name."""

    def override(_: click.Context, option: click.Parameter, value: Any) -> None:
        settings.override(**{str(option.name): value})

    for name, help in (
        ("--app", "Modules or packages that define the jobs.  [env: JOBQUEUE_APP]"),
        ("--namespace", "Prefix of the Redis keys.  [env: JOBQUEUE_NAMESPACE; default: jobqueue]"),
        (
            "--url",
            "Redis URL.  [env: JOBQUEUE_URL or REDIS_URL; default: redis://localhost:6379/0]",
        ),
    ):
        command = click.option(name, help=help, callback=override, expose_value=False)(command)
    return command


class Parsed(click.ParamType[Any]):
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


DURATION = Parsed("duration", to_seconds)


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jobqueue")
@connection_options
def main() -> None:
    """Run background jobs from Redis, and look after those that fail."""
