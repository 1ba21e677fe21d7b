"""The options that select jobs. admin/filters.py checks their values."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from jobqueue.admin.filters import SEARCHED, Filters
from jobqueue.model.failure import Reason

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _once(_: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """click would keep the last of a repeated filter, and so select other jobs than were meant."""
    if len(values) > 1:
        raise click.BadParameter("give it once, and run the command again for the next value.")
    return values[0] if values else None


def _filter(*names: str, metavar: str, help: str) -> Callable[[_Command], _Command]:
    return click.option(*names, metavar=metavar, help=help, multiple=True, callback=_once)


def filter_options(command: _Command) -> _Command:
    for names, metavar, help in (
        (["--older-than"], "WHEN", "In its state for this long, or since before this time."),
        (["--since"], "WHEN", "Entered its state within this duration, or since this ISO time."),
        (["--cause"], "ID", "A cause's id, from `failed --by-cause`."),
        (["--reason"], "REASON", f"Why it failed: {', '.join(Reason)}."),
        (["--error"], "TEXT", "Text in the error's type or message."),
        (["--text"], "TEXT", "Text in a payload value, the id, the class or an error."),
        (["--job"], "NAME", "A job class, with or without its module."),
        (["-q", "--queue"], "NAME", "Only this queue."),
        (["-s", "--search"], "TERMS", "As in the dashboard: 'order_id=7 queue:mail refused'."),
    ):
        command = _filter(*names, metavar=metavar, help=help)(command)
    return fields_option("--payload", "A payload field's whole value, as in order_id=7.")(command)


def state_option(command: _Command) -> _Command:
    return _filter("--state", metavar="STATES", help=f"Any of {', '.join(SEARCHED)}.")(command)


def fields_option(name: str, help: str) -> Callable[[_Command], _Command]:
    return click.option(name, metavar="FIELD=VALUE", help=help, multiple=True, callback=_fields)


def _fields(_: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    fields: dict[str, str | None] = {}
    for pair in pairs:
        name, found, value = (part.strip() for part in pair.partition("="))
        if not (name and found):
            raise click.BadParameter("Write a field, = and a value, as in order_id=7.")
        if name in fields:
            raise click.BadParameter(f"{name!r:.80} is given twice. Give each field once.")
        fields[name] = None if value == "null" else value
    return fields or None


def with_terms(filters: Filters, terms: tuple[str, ...]) -> Filters:
    """The commands that only look take a search as their arguments too."""
    return {**filters, "search": " ".join([filters["search"] or "", *terms])} if terms else filters


def any_given(filters: Filters) -> bool:
    return any(value is not None for value in filters.values())
