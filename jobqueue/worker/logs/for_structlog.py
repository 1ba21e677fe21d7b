"""The adapter for structlog, native or wrapped around `logging`."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

import structlog
from structlog.dev import ConsoleRenderer
from structlog.processors import KeyValueRenderer, LogfmtRenderer
from structlog.stdlib import ProcessorFormatter

from jobqueue.model.log import ATTRIBUTES, NAME, Fields
from jobqueue.model.tracebacks import format_error
from jobqueue.worker.logs.for_logging import Rendered
from jobqueue.worker.logs.lines import from_rendered, job_fields, with_defaults
from jobqueue.worker.protocol.formats import to_json_text
from jobqueue.worker.protocol.output import is_console, level_name, output

_LEVELS = logging.getLevelNamesMapping() | {"EXCEPTION": logging.ERROR}
_DEFAULT_PROCESSORS = list(structlog.get_config()["processors"])

_real_process_event = structlog.BoundLoggerBase._process_event
_real_format = ProcessorFormatter.format


def install() -> None:
    structlog.BoundLoggerBase._process_event = _process_event  # type: ignore[method-assign]
    ProcessorFormatter.format = _format  # type: ignore[method-assign]


def is_set_up() -> bool:
    return structlog.is_configured()


def write(level: int, event: str, fields: Fields) -> None:
    # By default `dictConfig` disables every logger that it does not name.
    logging.getLogger(NAME).disabled = False
    getattr(structlog.get_logger(NAME), level_name(level))(event, **fields)


def force_level(level: int) -> None:
    """Any other kind of logger leaves levels to `logging`."""
    wrapper = structlog.get_config()["wrapper_class"]
    if is_set_up() and wrapper.__name__.startswith("BoundLoggerFiltering"):
        structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(level))


def ending_in_json(processors: Iterable[Any]) -> list[Any]:
    """Swaps a renderer of structlog's own for one whose fields can be read back."""
    *first, last = processors
    if type(last) in (ConsoleRenderer, KeyValueRenderer, LogfmtRenderer):
        return [*first, lambda _logger, _method, line: to_json_text(_with_traceback(line))]
    return [*first, last]


def _process_event(
    self: structlog.BoundLoggerBase, method_name: str, event: str | None, event_kw: Fields
) -> Any:
    level = _LEVELS.get(method_name.upper(), logging.INFO)
    if not output.flag_allows(level):
        raise structlog.DropEvent
    bound = structlog.contextvars.get_contextvars() | dict(self._context)
    added = {name: value for name, value in job_fields().items() if name not in bound}
    fields = with_defaults(event_kw, added)
    if not is_set_up() and self._processors == _DEFAULT_PROCESSORS:
        if method_name == "exception":
            fields.setdefault("exc_info", True)
        output.write(level, _with_traceback({"event": event, **bound, **fields}))
        raise structlog.DropEvent

    prints = is_console(getattr(self._logger, "_file", None)) or _prints_bytes(self._logger)
    wraps_logging = isinstance(self._logger, logging.Logger)
    if output.forces_format and (prints or wraps_logging):
        self = type(self)(self._logger, ending_in_json(self._processors), self._context)
    arguments, keywords = _real_process_event(self, method_name, event, fields)
    text = arguments[0] if arguments else None
    if isinstance(text, bytes) and prints:
        text = text.decode(errors="replace")
    if isinstance(text, str) and wraps_logging:
        return (Rendered(text), *arguments[1:]), keywords
    if isinstance(text, str) and prints and output.forces_format:
        output.write(level, from_rendered(text))
        raise structlog.DropEvent
    return arguments, keywords


def _prints_bytes(logger: object) -> bool:
    return getattr(logger, "_file", None) is getattr(sys.stdout, "buffer", sys.stdout)


def _with_traceback(line: Fields) -> Fields:
    error = line.pop("exc_info", None)
    if isinstance(error, tuple):
        error = error[1]
    elif error is True:
        error = sys.exception()
    if isinstance(error, BaseException):
        line["exception"] = format_error(error)
    return line


def _format(self: ProcessorFormatter, record: logging.LogRecord) -> str:
    """Gives the job's fields to the lines that come from `logging`."""
    chain = self.foreign_pre_chain or ()
    if _add_job_fields not in chain:
        self.foreign_pre_chain = [_add_job_fields, *chain]
    return _real_format(self, record)


def _add_job_fields(_logger: object, _method: str, line: Any) -> Any:
    record = vars(line["_record"])
    known = {name: record[name] for name in ATTRIBUTES if name in record}
    return with_defaults(line, known | job_fields())
