"""The adapter for structlog: one processor of ours, ahead of the app's."""

import logging
import sys
from typing import Any

import structlog

from jobqueue.model.log import ATTRIBUTES, NAME, Fields
from jobqueue.model.tracebacks import format_error
from jobqueue.worker.logs.lines import job_fields, with_defaults
from jobqueue.worker.protocol.output import level_name, output

_LEVELS = logging.getLevelNamesMapping() | {"EXCEPTION": logging.ERROR}

is_set_up = structlog.is_configured


def add_our_processor() -> None:
    processors = structlog.get_config()["processors"]
    if not isinstance(processors, list):
        structlog.configure(processors=[_process, *processors])
    elif _process not in processors:
        # In place, since the loggers that the app has already used keep this very list.
        processors.insert(0, _process)


def app_is_ready() -> None:
    """Applies `--log-level`. Any other kind of logger leaves levels to `logging`."""
    wrapper = structlog.get_config()["wrapper_class"]
    if output.forced_level and is_set_up() and wrapper.__name__.startswith("BoundLoggerFiltering"):
        structlog.configure(
            wrapper_class=structlog.make_filtering_bound_logger(output.forced_level)
        )


def adapt_formatter(formatter: Any) -> None:
    """Has a `ProcessorFormatter` show the job's fields in the lines that come from `logging`."""
    if _add_records_fields not in (chain := formatter.foreign_pre_chain or ()):
        formatter.foreign_pre_chain = [_add_records_fields, *chain]


def write(level: int, event: str, fields: Fields) -> None:
    # By default `dictConfig` disables every logger that it does not name.
    logging.getLogger(NAME).disabled = False
    getattr(structlog.get_logger(NAME), level_name(level))(event, **fields)


def _process(_logger: object, method: str, line: Any) -> Any:
    level = _LEVELS.get(method.upper(), logging.INFO)
    if not output.flag_allows(level):
        raise structlog.DropEvent
    bound = structlog.contextvars.get_contextvars()
    ours = {name: value for name, value in job_fields().items() if name not in bound}
    if is_set_up():
        return with_defaults(line, ours)
    line = with_defaults({"event": None, **line}, bound | ours)
    output.write(level, _with_traceback(line))
    raise structlog.DropEvent


def _with_traceback(line: Fields) -> Fields:
    error = line.pop("exc_info", None)
    if isinstance(error, tuple):
        error = error[1]
    elif error is True:
        error = sys.exception()
    if isinstance(error, BaseException):
        line["exception"] = format_error(error)
    return line


def _add_records_fields(_logger: object, _method: str, line: Any) -> Any:
    record = vars(line["_record"])
    known = {name: record[name] for name in ATTRIBUTES if name in record}
    return with_defaults(line, known | job_fields())
