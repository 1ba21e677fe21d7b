"""The options that select jobs."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from jobqueue.admin.filters import (
    SEARCHED,
    Filters,
    to_age_or_time,
    to_fields,
    to_reason,
    to_states,
)
from jobqueue.cli.common import Parsed
from jobqueue.model.errors import ConfigError
from jobqueue.model.failure import Reason
from jobqueue.model.names import to_queue
from jobqueue.model.text import printable

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _cause(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{12}", cause := text.strip().lower()):
        raise ConfigError(f"{text!r:.80} is not a cause's id. Copy it from `failed --by-cause`.")
    return cause


_WHEN = Parsed("when", to_age_or_time)


def _once(_: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """click would keep the last of a repeated filter, and so select other jobs than were meant."""
    if len(values) > 1:
        raise click.BadParameter("give it once, and run the command again for the next value.")
    return values[0] if values else None


def filter_options(command: _Command) -> _Command:
    for names, type, help in (
        (["--older-than"], _WHEN, "In its state for this long, or since before this time."),
        (["--since"], _WHEN, "Entered its state within this duration, or since this ISO time."),
        (["--cause"], Parsed("id", _cause), "A cause's id, from `failed --by-cause`."),
        (["--reason"], Parsed("reason", to_reason), f"Why it failed: {', '.join(Reason)}."),
        (["--error"], str, "Text in the error's type or message."),
        (["--text"], str, "Text in a payload value, the id, the class or an error."),
        (["--job"], str, "A job class, with or without its module."),
        (["-q", "--queue"], Parsed("name", to_queue), "Only this queue."),
    ):
        command = click.option(*names, type=type, help=help, multiple=True, callback=_once)(command)
    return fields_option("--payload", "A payload field's whole value, as in order_id=7.")(command)


def state_option(command: _Command) -> _Command:
    type, help = Parsed("states", to_states), f"Any of {', '.join(SEARCHED)}."
    return click.option("--state", type=type, help=help, multiple=True, callback=_once)(command)


def fields_option(name: str, help: str) -> Callable[[_Command], _Command]:
    return click.option(name, metavar="FIELD=VALUE", help=help, multiple=True, callback=_fields)


def _fields(_: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    try:
        return to_fields(pairs) or None
    except ConfigError as error:
        raise click.BadParameter(printable(str(error))) from None


def any_given(filters: Filters) -> bool:
    return any(value is not None for value in filters.values())
