"""The lines that a run has logged, until they go to Redis. lua/lines.lua keeps them there."""

from collections import deque
from collections.abc import Callable

from pydantic_core import to_json

from jobqueue.engine.transitions.messages import Note

_MOST_LINES, _MOST_BYTES = 1000, 256 * 1024


class UnsentLines:
    """Any thread may add to it. It holds no more than Redis would keep."""

    kind, name = "lines", ""

    def __init__(self, id: bytes, now: Callable[[], float]) -> None:
        self._id, self._now = id, now
        self._lines: deque[tuple[float, str]] = deque(maxlen=_MOST_LINES)

    def add(self, text: str) -> None:
        self._lines.append((self._now(), text))

    def take(self) -> Note:
        taken = deque(self._lines.popleft() for _ in range(len(self._lines)))
        size = sum(len(text) for _, text in taken)
        while size > _MOST_BYTES:
            size -= len(taken.popleft()[1])
        return Note(self._id, "lines", to_json([f"{at * 1000:013.0f}{text}" for at, text in taken]))
