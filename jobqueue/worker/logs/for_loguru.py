"""The adapter for loguru, which has no public way to ask how it is set up."""

import copy
from types import SimpleNamespace
from typing import Any

import loguru
from loguru._handler import Handler

from jobqueue.model.log import ATTRIBUTES, Fields, as_message, from_message
from jobqueue.model.tracebacks import format_error
from jobqueue.worker.logs.lines import from_rendered, job_fields, with_defaults
from jobqueue.worker.protocol.output import is_console, level_name, output

_DEFAULT_HANDLER_ID = 0

_core = vars(loguru.logger)["_core"]
_real_emit: Any = Handler.emit


def install() -> None:
    Handler.emit = _emit  # type: ignore[method-assign]


def is_set_up() -> bool:
    if not _core.handlers:
        return False
    return _core.patcher is not None or list(_core.handlers) != [_DEFAULT_HANDLER_ID]


def write(level: int, event: str, fields: Fields) -> None:
    attributes = {name: fields[name] for name in ATTRIBUTES if name in fields}
    loguru.logger.bind(**attributes).log(level_name(level).upper(), as_message(event, fields))


def force_level(level: int) -> None:
    # Only one: an app that sends errors to a second stream would get every line twice.
    if consoles := list(filter(_is_console, _core.handlers.values())):
        min(consoles, key=lambda handler: handler._levelno)._levelno = level
        _core.min_level = min(_core.min_level, level)


def _emit(self: Any, record: Any, *details: Any) -> None:
    if not output.flag_allows(record["level"].no):
        return
    record["extra"] = with_defaults(record["extra"], job_fields())
    if _is_console(self) and (output.forces_format or not is_set_up()):
        self = _printing_our_format(self)
    elif "job_id" in record["extra"] and _hides_extras(self):
        job_id = str(record["extra"]["job_id"])
        if job_id not in record["message"]:
            record = record | {"message": f"{record['message']} job_id={job_id}"}
    _real_emit(self, record, *details)


def _printing_our_format(handler: Any) -> Any:
    """A copy of the handler, so that its level and its filter still apply."""

    def print_line(message: Any) -> None:
        record = message.record
        if handler._is_formatter_dynamic:
            # A function that formats may also redact, so only its output is safe to show.
            known = {name: record["extra"][name] for name in ATTRIBUTES if name in record["extra"]}
            line = with_defaults(from_rendered(message), known)
        elif record["name"] == __name__:
            line = from_message(record["message"])
        else:
            line = with_defaults({"event": record["message"]}, record["extra"])
            if record["exception"] and record["exception"].value is not None:
                line["exception"] = format_error(record["exception"].value)
        output.write(record["level"].no, line, name=record["level"].name.lower())

    printer = copy.copy(handler)
    printer._sink = SimpleNamespace(write=print_line)
    printer._enqueue = False
    return printer


def _hides_extras(handler: Any) -> bool:
    """Whether it writes text for people, in a format that would not show the job's id."""
    is_text = type(handler._sink).__name__ in ("StreamSink", "FileSink") and not handler._serialize
    if not is_text or handler._is_formatter_dynamic:
        return False
    pattern = handler._formatter.strip()
    shows_id = "{extra}" in pattern or "job_id" in pattern
    return not shows_id and pattern != "{message}\n{exception}"


def _is_console(handler: Any) -> bool:
    return is_console(getattr(handler._sink, "_stream", None))
