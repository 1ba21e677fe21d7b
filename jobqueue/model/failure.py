"""An exception as it is stored: bounded, valid text, with secrets masked."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from jobqueue.model.masking import Secrets
from jobqueue.model.text import mask_urls
from jobqueue.model.tracebacks import format_error, name_of, text_of

MAX_MESSAGE = 2 * 1024
MAX_TRACEBACK = 64 * 1024

_GAP = b"\n[... cut ...]\n"
_PATTERN_LENGTH = 240
# What differs between failures with one cause: addresses, ids and numbers, but not status codes.
# Ids are made of Latin letters. Many other scripts put no space between a number and its words.
_ID_PART = r"[\w\u00c0-\u024f\uff10-\uff19-]"
_WORD = re.compile(
    r"(?P<status>(?:^|\(|\b(?:HTTP|status|code|error)[ :=/\"']{1,3})[45]\d\d\b)"
    rf"|(?P<address>(?:{_ID_PART}|[.+]){{1,64}}@(?:{_ID_PART}|\.)+)"
    rf"|{_ID_PART}+",
    re.IGNORECASE | re.ASCII,
)
# Such as s3, utf8 and sha256, and the error codes of Oracle, PostgREST and MongoDB.
_NAME_WITH_DIGITS = re.compile(r"[a-z]+\d|sha\d+|ORA-\d{5}|PGRST\d{3}|E\d{5}", re.IGNORECASE)


class Reason(StrEnum):
    ERROR = "error"
    TIMEOUT = "timeout"
    CRASH = "crash"
    OUTCOME_UNKNOWN = "outcome_unknown"
    UNREADABLE = "unreadable"
    EXPIRED = "expired"


@dataclass(frozen=True, slots=True)
class ErrorInfo:
    type: str
    message: str
    traceback: str = ""

    @classmethod
    def capture(cls, error: BaseException, secrets: Iterable[str | bytes] = ()) -> "ErrorInfo":
        mask = Secrets(secrets).mask
        return cls(
            storable(name_of(error), 200),
            storable(mask(text_of(error)), MAX_MESSAGE),
            storable(mask(format_error(error)), MAX_TRACEBACK),
        )

    @property
    def pattern(self) -> str:
        """The message without its particulars; failures that share it have the same cause."""
        first_line = self.message.strip().partition("\n")[0]
        pattern = _WORD.sub(_without_particulars, first_line)
        if len(pattern) <= _PATTERN_LENGTH:
            return pattern
        # A long message often gives its reason last.
        return f"{pattern[: _PATTERN_LENGTH // 2]}…{pattern[-_PATTERN_LENGTH // 2 :]}"

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


def _without_particulars(found: re.Match[str]) -> str:
    word = found[0]
    if found["status"] or _NAME_WITH_DIGITS.fullmatch(word):
        return word
    if found["address"] or any(map(str.isdigit, word)):
        return "…"
    return word


def storable(text: str, limit: int) -> str:
    """Keeps the head and the tail within `limit` bytes."""
    data = mask_urls(text).encode(errors="backslashreplace")
    if len(data) > limit:
        half = (limit - len(_GAP)) // 2
        data = data[:half] + _GAP + data[-half:]
    return data.decode(errors="ignore")
