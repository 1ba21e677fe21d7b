"""The logger for all of jobqueue's own lines: `log.warning("retrying", wait=2.5)`.

A line is a few fixed words and some fields. `exc_info=error`, or `exception=text`, adds a
traceback. Logging never raises, whatever the app's handlers do.
"""

import logging
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jobqueue.model.on_demand import json
from jobqueue.model.text import mask_urls, printable
from jobqueue.model.tracebacks import format_error, text_of

NAME = "jobqueue"

Fields = dict[str, Any]
Destination = Callable[[int, str, Fields], None]
"""Takes a line's level, its words and its fields."""

# Only these become attributes of a record. The others may hold what an app must redact, and
# most filters look at nothing but the message.
ATTRIBUTES = ("job", "job_id", "attempt", "queue")
_ALWAYS_TEXT = ("job_id", "queue")
_BARE_VALUE = re.compile(r'[^\s"=]+')
_FIELD = re.compile(r' (\w+)=("(?:[^"\\]|\\.)*"|\S*)')


def to_logging(level: int, event: str, fields: Fields) -> None:
    logger = logging.getLogger(NAME)
    # By default `dictConfig` disables every logger that it does not name.
    logger.disabled = False
    if logger.isEnabledFor(level):
        attributes = {name: fields[name] for name in ATTRIBUTES if name in fields}
        logger.log(level, as_message(event, fields), extra=attributes)


def as_message(event: str, fields: Fields) -> str:
    """`failed reason=error error="KeyError: 7"`, with any traceback on the lines below."""
    words = [event]
    for name, value in fields.items():
        if name != "exception":
            text = text_of(value)
            if not _BARE_VALUE.fullmatch(text):
                text = json.dumps(text, ensure_ascii=False)
            words.append(f"{name}={text}")
    traceback = printable(fields.get("exception", ""), multiline=True)
    return f"{printable(' '.join(words))}\n{traceback}".rstrip()


def from_message(message: str) -> Fields:
    """Reads what `as_message` wrote, after the app's filters have redacted it."""
    first_line, _, traceback = message.partition("\n")
    line: Fields = {"event": _FIELD.sub("", first_line)}
    for name, text in _FIELD.findall(first_line):
        try:
            line[name] = text if name in _ALWAYS_TEXT else json.loads(text)
        except ValueError:
            line[name] = text
    if traceback:
        line["exception"] = traceback
    return line


class Log:
    def __init__(self) -> None:
        self.destination: Destination = to_logging
        """A worker's processes replace this."""

    def debug(self, event: str, /, **fields: Any) -> None:
        self.write(logging.DEBUG, event, fields)

    def info(self, event: str, /, **fields: Any) -> None:
        self.write(logging.INFO, event, fields)

    def warning(self, event: str, /, **fields: Any) -> None:
        self.write(logging.WARNING, event, fields)

    def error(self, event: str, /, **fields: Any) -> None:
        self.write(logging.ERROR, event, fields)

    def critical(self, event: str, /, **fields: Any) -> None:
        self.write(logging.CRITICAL, event, fields)

    def exception(self, event: str, /, **fields: Any) -> None:
        """An error, with the traceback of the exception that is being handled."""
        self.write(logging.ERROR, event, {"exc_info": sys.exception(), **fields})

    def write(self, level: int, event: str, fields: Fields) -> None:
        # A broken filter or processor of the app's must not take the worker down.
        with suppress(Exception):
            if (error := fields.pop("exc_info", None)) is not None:
                fields["exception"] = format_error(error)
            for name, value in fields.items():
                if isinstance(value, str):
                    fields[name] = mask_urls(value)
            self.destination(level, mask_urls(event), fields)


log = Log()
