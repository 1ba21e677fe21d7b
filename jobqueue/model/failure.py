"""An exception as it is stored: bounded, valid text, with secrets masked."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from jobqueue.model.masking import Secrets
from jobqueue.model.text import mask_urls
from jobqueue.model.tracebacks import format_error, text_of

MAX_MESSAGE = 2 * 1024
MAX_TRACEBACK = 64 * 1024

_GAP = b"\n[... cut ...]\n"
# What differs between failures with one cause: addresses, ids and numbers, but not status codes.
_VARIABLE = re.compile(
    r"(?P<status>(?:^|\(|\b(?:HTTP|status|code|error)\W{1,3})[45]\d\d\b)|\S+@\S+|\b[\w-]*\d[\w-]*",
    re.IGNORECASE,
)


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
            _storable(type(error).__name__, 200),
            _storable(mask(text_of(error)), MAX_MESSAGE),
            _storable(mask(format_error(error)), MAX_TRACEBACK),
        )

    @property
    def pattern(self) -> str:
        """The message without its particulars; failures that share it have the same cause."""
        first_line = self.message.partition("\n")[0][:160]
        return _VARIABLE.sub(lambda found: found["status"] or "…", first_line)

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


def _storable(text: str, limit: int) -> str:
    """Keeps the head and the tail within `limit` bytes."""
    data = mask_urls(text).encode(errors="backslashreplace")
    if len(data) > limit:
        half = (limit - len(_GAP)) // 2
        data = data[:half] + _GAP + data[-half:]
    return data.decode(errors="ignore")
