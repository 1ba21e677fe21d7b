"""The adapter for the standard library's `logging`, and so for Django's `LOGGING`.

- A filter on each of the app's handlers adds the job's fields. It is put there by a record factory,
  so a handler has it from its first line on.
- A handler of ours prints the records for which the app has none. It joins the root logger only
  once the app is ready, since `basicConfig` does nothing if that has a handler.
"""

import logging
import sys
from collections.abc import Callable, Collection, Iterator
from logging.handlers import QueueHandler
from typing import Any

from jobqueue.model.log import ATTRIBUTES, NAME
from jobqueue.model.tracebacks import format_error
from jobqueue.worker.logs.lines import job_fields, with_defaults
from jobqueue.worker.protocol.output import level_name, output

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}

_our_logger = logging.getLogger(NAME)
_pythons_last_resort = logging.lastResort


class _OurLevel(int):
    """The root logger's level for as long as the app has set none."""


class _OurHandler(logging.Handler):
    def handle(self, record: logging.LogRecord) -> bool:
        """Unlike `emit`, this is called under no lock, which a job's timeout could leave taken."""
        if any(_apps_handlers(_logger_of(record))):
            return False
        try:
            output.add(level_name(record.levelno), _line_of(record))
            output.flush()
        except Exception:
            self.handleError(record)
        return True


_OUR_HANDLER = _OurHandler()
_ONLY_OURS = [_OUR_HANDLER]


class _JobFilter(logging.Filter):
    """Not done by the record factory itself, after which `extra={"queue": ...}` would raise."""

    def __init__(self, handler: logging.Handler) -> None:
        self._handler = handler

    def filter(self, record: logging.LogRecord) -> bool:
        fields = job_fields()
        if not fields and self._may_need_a_job():
            fields = dict.fromkeys(ATTRIBUTES, "-")
        for name, value in fields.items():
            vars(record).setdefault(name, value)
        # With handlers and no level, the app has Python's default.
        is_ours = isinstance(_logger_of(record).getEffectiveLevel(), _OurLevel)
        return not is_ours or record.levelno >= (output.forced_level or logging.WARNING)

    def _may_need_a_job(self) -> bool:
        """Whether its format, or one behind its queue, might fail on a line from outside a job."""
        pattern = getattr(self._handler.formatter, "_fmt", None) or ""
        return "job_id" in pattern or isinstance(self._handler, QueueHandler)


class _RecordFactory:
    def __init__(self, previous: Callable[..., logging.LogRecord]) -> None:
        self._previous = previous

    def __call__(self, *arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = self._previous(*arguments, **keywords)
        for handler in list(_apps_handlers(_logger_of(record))):
            if any(type(each) is _JobFilter for each in handler.filters):
                continue
            if record.name == "root" and _is_pythons_default(handler):
                logging.root.removeHandler(handler)
            else:
                _adapt(handler)
        return record


def install() -> None:
    logging.root.setLevel(_OurLevel(output.level))
    if output.forced_level:
        logging.disable(output.forced_level - 1)
    logging.lastResort = _OUR_HANDLER
    logging.setLogRecordFactory(_RecordFactory(logging.getLogRecordFactory()))


def app_is_ready(modules: Collection[str]) -> None:
    """`modules` are those that define its jobs."""
    if not isinstance(factory := logging.getLogRecordFactory(), _RecordFactory):
        logging.setLogRecordFactory(_RecordFactory(factory))  # The app's own may not call ours.
    logging.lastResort = _pythons_last_resort
    if not any(_apps_handlers(logging.root)):
        logging.root.addHandler(_OUR_HANDLER)
    _borrow_handlers(modules)
    if output.forced_level:
        _force_level(output.forced_level)


def is_set_up() -> bool:
    # Each success asks, so the usual answer comes first.
    if logging.root.handlers == _ONLY_OURS and _our_logger.parent is logging.root:
        return any(map(_is_the_apps, _our_logger.handlers))
    return any(_apps_handlers(_our_logger))


def _adapt(handler: logging.Handler) -> None:
    # First, so that the app's filters can read and redact the fields.
    handler.filters = [_JobFilter(handler), *handler.filters]
    if hasattr(handler.formatter, "foreign_pre_chain"):
        from jobqueue.worker.logs.for_structlog import adapt_formatter

        adapt_formatter(handler.formatter)


def _is_pythons_default(handler: logging.Handler) -> bool:
    """`logging.info()` adds this handler by itself when there is none. That is no set-up."""
    if type(handler) is not logging.StreamHandler or handler.filters or handler.level:
        return False
    is_basic = getattr(handler.formatter, "_fmt", None) == logging.BASIC_FORMAT
    has_our_level = isinstance(logging.root.level, _OurLevel)
    is_plain = type(handler.formatter) is logging.Formatter and handler.stream is sys.stderr
    return is_basic and is_plain and has_our_level


def _borrow_handlers(modules: Collection[str]) -> None:
    """Many apps give handlers only to their own package's logger. Our lines then go there too."""
    packages = sorted({module.partition(".")[0] for module in modules})
    for name in modules if len(modules) == 1 else packages:
        logger = logging.getLogger(name)
        if not is_set_up() and any(_apps_handlers(logger)):
            _our_logger.parent = logger
            # Setting a level makes loggers forget the one that they had inherited.
            _our_logger.setLevel(_our_logger.level)


def _force_level(level: int) -> None:
    """A logger that has a level but no handler is one that the app has quietened, and stays so."""
    for logger in (logging.root, *list(logging.root.manager.loggerDict.values())):
        if not isinstance(logger, logging.Logger):
            continue
        if logger in (logging.root, _our_logger) or any(map(_is_the_apps, logger.handlers)):
            logger.setLevel(level)
        # Only one: an app that sends errors to a second stream would get every line twice.
        if consoles := list(filter(_is_console, logger.handlers)):
            min(consoles, key=lambda handler: handler.level).setLevel(level)


def _line_of(record: logging.LogRecord) -> dict[str, Any]:
    line: dict[str, Any] = {"event": record.getMessage()}
    # A filter redacts a traceback by setting `exc_text`.
    if record.exc_text:
        line["exception"] = record.exc_text
    elif record.exc_info and record.exc_info[1] is not None:
        line["exception"] = format_error(record.exc_info[1])
    if record.stack_info:
        line["stack"] = record.stack_info
    line["logger"] = record.name
    # A filter that redacts the message may leave the extras alone, since most formats hide them.
    if not _logger_of(record).filters:
        names = [name for name in vars(record) if name not in _STANDARD_ATTRIBUTES]
        line = with_defaults(line, {name: vars(record)[name] for name in names if name[0] != "_"})
    line = with_defaults(line, job_fields())
    if context := sys.modules.get("structlog.contextvars"):
        line = with_defaults(line, context.get_contextvars())
    return line


def _logger_of(record: logging.LogRecord) -> logging.Logger:
    """`getLogger` would take a lock, which a job's timeout could leave taken."""
    logger = logging.root.manager.loggerDict.get(record.name)
    return logger if isinstance(logger, logging.Logger) else logging.root


def _apps_handlers(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    while logger:
        yield from filter(_is_the_apps, logger.handlers)
        logger = logger.parent if logger.propagate else None


def _is_the_apps(handler: logging.Handler) -> bool:
    return not isinstance(handler, (logging.NullHandler, _OurHandler))


def _is_console(handler: logging.Handler) -> bool:
    consoles = sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__
    return isinstance(handler, logging.StreamHandler) and handler.stream in consoles
