"""What running jobs record about themselves, on its way into an exchange.

- A step, and the mark of a job that must not be repeated, go within a millisecond, and the job
  waits for them.
- Of its progress and its checkpoints only the newest counts, so they go now and then.
- Its lines go within 25 ms, and so does progress that someone is watching.
- A result goes with the job's outcome, as does whatever else is still unsent.
"""

import math
from collections import deque
from collections.abc import Callable, Collection

from jobqueue.engine.transitions.messages import Note
from jobqueue.model import clock
from jobqueue.watching.lines import UnsentLines
from jobqueue.worker.execution.run import Run

Answer = Callable[[bool], object]
"""Is told whether a note has been stored. It has not if the job is no longer this holder's."""

_MOST_AWAITED = 500
_GATHER_FOR = 0.0005
_WATCHERS_WAIT = 0.025
_MOST_JOBS = 100
"""A call carries the progress of this many jobs at most, so that it holds up no other worker."""
_MOST_BYTES = 4 * 1024 * 1024


class Notes:
    """Jobs' threads add notes, and the exchange's thread does the rest."""

    def __init__(self, wake: Callable[[], None], delay: float) -> None:
        self.gathers = 1
        """Awaited notes wait a moment, until there are this many to share a call."""
        self.watched: Collection[bytes] = ()
        """The held jobs that are known to have had a watcher."""
        self._gather_until = 0.0
        self._wake = wake
        self._delay = delay
        self._awaited: deque[tuple[Note, Answer]] = deque()
        self._unanswered: list[tuple[Note, Answer]] = []
        self._due: deque[Run] = deque()
        """The runs that have unsent notes, all of which go at `_due_at`."""
        self._due_at = math.inf

    def send_now(self, note: Note, answer: Answer) -> None:
        if is_first := not self._awaited:
            self._gather_until = clock.monotonic() + _GATHER_FOR
        self._awaited.append((note, answer))
        if is_first or len(self._awaited) >= self.gathers:
            self._wake()

    def send_soon(self, run: Run, note: Note | UnsentLines, is_watched: bool = False) -> None:
        run.keep_note(note)
        if not run.has_notes_due:
            run.has_notes_due = True
            self._due.append(run)
        delay = min(self._delay, _WATCHERS_WAIT) if is_watched else self._delay
        if (due_at := clock.monotonic() + delay) < self._due_at:
            self._due_at = due_at
            self._wake()

    @property
    def are_awaited(self) -> bool:
        return bool(self._awaited)

    @property
    def due_at(self) -> float:
        if self._awaited:
            return 0 if len(self._awaited) >= self.gathers else self._gather_until
        return self._due_at

    def take(self) -> list[Note]:
        """Those for the next report."""
        notes: list[Note] = []
        size = jobs = 0
        if is_due := self._due_at <= clock.monotonic():
            self._due_at = math.inf
        while self._awaited and len(notes) < _MOST_AWAITED and size < _MOST_BYTES:
            self._unanswered.append(awaited := self._awaited.popleft())
            notes.append(awaited[0])
            size += len(notes[-1].value)
        while is_due and self._due and jobs < _MOST_JOBS and size < _MOST_BYTES:
            run = self._due.popleft()
            run.has_notes_due = False
            if unsent := run.take_notes():
                notes += unsent
                size += sum(len(note.value) for note in unsent)
                jobs += 1
        if is_due and self._due:
            self._due_at = 0
        return notes

    def answer(self, refused: Collection[bytes], unsent: Collection[bytes] = ()) -> None:
        """Redis has had the report, but for the notes of the `unsent` jobs."""
        unanswered, self._unanswered = self._unanswered, []
        for note, answer in unanswered:
            if note.id in unsent:
                self._unanswered.append((note, answer))
            else:
                answer(note.id not in refused)
