"""The adapter for the standard library's `logging`, and so for Django's `LOGGING`."""

import copy
import logging
import sys
from collections.abc import Collection, Iterator
from functools import wraps
from typing import Any

from jobqueue.model.log import ATTRIBUTES, NAME, Fields, from_message, to_logging
from jobqueue.model.tracebacks import format_error
from jobqueue.worker.logs.lines import from_rendered, job_fields, with_defaults
from jobqueue.worker.protocol.output import is_console, level_name, output

_BARE_PATTERNS = ("%(message)s", "{message}", "${message}")
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}

_our_logger = logging.getLogger(NAME)
_real_basic_config = logging.basicConfig
_real_call_handlers = logging.Logger.callHandlers
_real_format = logging.Handler.format

write = to_logging


class Rendered(str):
    """A message that structlog has rendered, as opposed to a user's text that looks like JSON."""


class _OurLevel(int):
    """The root logger's level for as long as the app has set none."""


def install() -> None:
    logging.root.setLevel(output.forced_level or _OurLevel(logging.INFO))
    logging.basicConfig = _basic_config
    logging.Logger.callHandlers = _call_handlers  # type: ignore[method-assign]
    logging.Handler.format = _format  # type: ignore[method-assign]


def is_set_up() -> bool:
    # Each success asks, so the usual answer comes first.
    if _our_logger.parent is logging.root and not (logging.root.handlers or _our_logger.handlers):
        return False
    return any(_handlers_of(_our_logger))


def borrow_handlers(modules: Collection[str]) -> None:
    """Many apps give handlers only to their own package's logger. Our lines then go there too.

    `modules` are those that define its jobs.
    """
    packages = sorted({module.partition(".")[0] for module in modules})
    for name in modules if len(modules) == 1 else packages:
        logger = logging.getLogger(name)
        if not is_set_up() and any(_handlers_of(logger)):
            _our_logger.parent = logger
            # Setting a level makes loggers forget the one that they had inherited.
            _our_logger.setLevel(_our_logger.level)


def force_level(level: int) -> None:
    """A logger that has a level but no handler is one that the app has quietened, and stays so."""
    for logger in (logging.root, *list(logging.root.manager.loggerDict.values())):
        if not isinstance(logger, logging.Logger):
            continue
        if logger in (logging.root, _our_logger) or any(map(_is_real, logger.handlers)):
            logger.setLevel(level)
        # Only one: an app that sends errors to a second stream would get every line twice.
        if consoles := list(filter(_is_console, logger.handlers)):
            min(consoles, key=lambda handler: handler.level).setLevel(level)


@wraps(_real_basic_config)
def _basic_config(**options: Any) -> None:
    """`logging.info()` calls this by itself when there is no handler. That is no set-up."""
    if sys._getframe(1).f_globals is not vars(logging):
        _real_basic_config(**options)


def _call_handlers(self: logging.Logger, record: logging.LogRecord) -> None:
    if not output.flag_allows(record.levelno):
        return
    # Added here, and not by a record factory, with which `extra={"queue": ...}` would raise.
    for name, value in job_fields().items():
        vars(record).setdefault(name, value)
    handlers = list(_handlers_of(self))
    if not handlers:
        # A logger that does not propagate has been cut off on purpose.
        if _reaches_root(self):
            _DEFAULT_HANDLER.emit(record)
        else:
            _real_call_handlers(self, record)
        return
    if record.levelno < logging.WARNING and isinstance(self.getEffectiveLevel(), _OurLevel):
        return  # With handlers and no level, the app has Python's default.
    _real_call_handlers(self, record)
    if output.forces_format:
        _copy_to_console(handlers, record)


def _copy_to_console(handlers: list[logging.Handler], record: logging.LogRecord) -> None:
    """For an app that logs only to files. The copy is redacted as the first file is."""
    only_files = all(isinstance(handler, logging.FileHandler) for handler in handlers)
    if only_files and handlers[0].filter(record):
        output.write(record.levelno, _line_of(handlers[0], record))


def _format(self: logging.Handler, record: logging.LogRecord) -> str:
    if output.forces_format and _is_console(self):
        return output.render(level_name(record.levelno), _line_of(self, record))
    pattern = getattr(self.formatter, "_fmt", None) or _BARE_PATTERNS[0]
    job_id = getattr(record, "job_id", None)
    if job_id is None and "job_id" in pattern:
        # The app's format expects a job, and this line is from outside one.
        record = logging.makeLogRecord(dict.fromkeys(ATTRIBUTES, "-") | vars(record))
    text = _real_format(self, record)
    if job_id is None or pattern in _BARE_PATTERNS or not isinstance(self, logging.StreamHandler):
        return text
    if str(job_id) in text or text.endswith("}"):
        return text
    first_line, newline, rest = text.partition("\n")
    return f"{first_line} job_id={job_id}{newline}{rest}"


def _line_of(handler: logging.Handler, record: logging.LogRecord) -> Fields:
    """The record's fields, with no more in them than the handler would have shown."""
    ours = {*ATTRIBUTES, *job_fields()} - _STANDARD_ATTRIBUTES
    attributes = {name: value for name, value in vars(record).items() if name in ours}
    if handler.formatter is None or type(handler.formatter) is logging.Formatter:
        line = _plain_line_of(record)
        # A filter that redacts the message may leave alone the extras that its format hides.
        if not (handler.filters or logging.getLogger(record.name).filters):
            attributes = {
                name: value
                for name, value in vars(record).items()
                if name not in _STANDARD_ATTRIBUTES and not name.startswith("_")
            }
    else:
        text = _without_layout(handler.formatter).format(record)
        is_users_text = text == record.getMessage() and not isinstance(record.msg, Rendered)
        line = {"event": text} if is_users_text else from_rendered(text)
    if record.name == NAME:
        line |= from_message(str(line["event"]))
    return with_defaults(line, {"logger": record.name, **attributes})


def _plain_line_of(record: logging.LogRecord) -> Fields:
    if isinstance(record.msg, Rendered):
        return from_rendered(record.msg)
    line: Fields = {"event": record.getMessage()}
    # A filter redacts a traceback by setting `exc_text`.
    if record.exc_text:
        line["exception"] = record.exc_text
    elif record.exc_info and record.exc_info[1] is not None:
        line["exception"] = format_error(record.exc_info[1])
    if record.stack_info:
        line["stack"] = record.stack_info
    return line


def _without_layout(formatter: logging.Formatter) -> logging.Formatter:
    """A copy that still does what the app's class does to a message, such as redacting it."""
    formatter = copy.copy(formatter)
    formatter._style = logging.PercentStyle(_BARE_PATTERNS[0])
    if hasattr(formatter, "foreign_pre_chain"):
        from jobqueue.worker.logs.for_structlog import ending_in_json

        vars(formatter)["processors"] = ending_in_json(vars(formatter)["processors"])
    return formatter


class _DefaultHandler(logging.Handler):
    """Prints the records for which the app has no handler. It belongs to no logger."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = _line_of(self, record)
            if context := sys.modules.get("structlog.contextvars"):
                line = with_defaults(line, context.get_contextvars())
            output.add(level_name(record.levelno), line)
            output.flush()
        except Exception:
            self.handleError(record)


_DEFAULT_HANDLER = _DefaultHandler()


def _handlers_of(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    while logger:
        yield from filter(_is_real, logger.handlers)
        logger = logger.parent if logger.propagate else None


def _reaches_root(logger: logging.Logger) -> bool:
    while logger.parent and logger.propagate:
        logger = logger.parent
    return logger is logging.root


def _is_real(handler: logging.Handler) -> bool:
    return not isinstance(handler, logging.NullHandler)


def _is_console(handler: logging.Handler) -> bool:
    return isinstance(handler, logging.StreamHandler) and is_console(handler.stream)
