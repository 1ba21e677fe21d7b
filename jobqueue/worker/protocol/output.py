"""Standard output as our own log: its level, its format, and writing whole lines to it."""

import logging
import os
import threading
from collections import deque

from jobqueue.model.log import Fields
from jobqueue.worker.protocol.formats import as_json, as_text
from jobqueue.worker.protocol.options import LogFormat


class Output:
    def __init__(self) -> None:
        self.set_flags(None, None)
        self._reset()
        # A forked process would repeat the lines, and lacks the thread that may hold the lock.
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lines: deque[str] = deque()
        self._lock = threading.RLock()

    def set_flags(self, level: str | None, format: LogFormat | None) -> None:
        self.forced_level = logging.getLevelNamesMapping()[level.upper()] if level else None
        """`--log-level`, which wins over the app's levels."""
        self.level = self.forced_level or logging.INFO
        is_terminal = os.isatty(1)
        self._is_json = format == "json" if format else not is_terminal
        self._is_coloured = is_terminal and not os.environ.get("NO_COLOR")

    def flag_allows(self, level: int) -> bool:
        return self.forced_level is None or level >= self.forced_level

    def render(self, level: str, line: Fields) -> str:
        if self._is_json:
            return as_json(level, line)
        return as_text(level, line, self._is_coloured)

    def write(self, level: int, line: Fields, name: str = "") -> None:
        """`name` is for a level that `logging` may not know."""
        if level >= self.level:
            self.add(name or level_name(level), line)
            self.flush()

    def add(self, level: str, line: Fields) -> None:
        """The line is written by the next `flush`."""
        self._lines.append(self.render(level, line))

    def flush(self) -> None:
        if not self._lines:
            return
        # Not `with`: a job's timeout can land just as the lock is taken, and would leave it so.
        try:
            self._lock.acquire()
            self._write_lines()
        except OSError:
            pass  # A full disk or a terminal that has hung up must not fail the job that logs.
        finally:
            try:  # noqa: SIM105  The timeout could land in a call to `suppress` too.
                self._lock.release()
            except RuntimeError:
                pass

    def _write_lines(self) -> None:
        text = "".join([self._lines.popleft() + "\n" for _ in range(len(self._lines))])
        data = text.encode(errors="backslashreplace")
        while data:
            data = data[os.write(1, data) :]


def level_name(level: int) -> str:
    return logging.getLevelName(level).lower()


output = Output()
