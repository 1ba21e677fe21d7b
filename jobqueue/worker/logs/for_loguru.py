"""The adapter for loguru: the job's fields go in its context, and our sink replaces its default."""

import os
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from loguru import logger

from jobqueue.model.log import ATTRIBUTES, Fields, as_message, from_message
from jobqueue.model.tracebacks import format_error
from jobqueue.worker.logs.lines import job_fields, with_defaults
from jobqueue.worker.protocol.output import level_name, output

_DEFAULT_SINK = 0

has_apps_sinks = False
has_our_sink = False


def app_is_ready() -> None:
    """loguru does not list its sinks, but numbers them as they are added."""
    global has_apps_sinks, has_our_sink
    logger.remove(next_sink := logger.add(lambda _: None))
    is_set_by_variables = any(name.startswith("LOGURU_") for name in os.environ)
    has_apps_sinks = next_sink > _DEFAULT_SINK + 1 or (next_sink > 0 and is_set_by_variables)
    if not has_apps_sinks:
        with suppress(ValueError):  # The app has removed it, to silence loguru.
            logger.remove(_DEFAULT_SINK)
            logger.add(_print, level=output.level, format="{message}", diagnose=False)
            has_our_sink = True


def bind_job_fields() -> None:
    """They last as long as the job's own context, and so reach its listeners too."""
    with logger.contextualize(**job_fields()):
        within = copy_context()
    for variable, value in within.items():
        variable.set(value)


def write(level: int, event: str, fields: Fields) -> None:
    attributes = {name: fields[name] for name in ATTRIBUTES if name in fields}
    logger.bind(**attributes).log(level_name(level).upper(), as_message(event, fields))


def _print(message: Any) -> None:
    record = message.record
    if record["name"] == __name__:
        line = from_message(record["message"])
    else:
        line = with_defaults({"event": record["message"]}, record["extra"])
        if record["exception"] and record["exception"].value is not None:
            line["exception"] = format_error(record["exception"].value)
    output.write(record["level"].no, line, name=record["level"].name.lower())
