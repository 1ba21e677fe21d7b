"""A job's steps, waits, progress and checkpoint, as Redis keeps them."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from queue import SimpleQueue
from typing import NoReturn, TypeVar

from pydantic_core import to_json

from jobqueue.dispatch.refs import WorkflowRef
from jobqueue.dispatch.results import WorkflowReader
from jobqueue.durable.mailbox import Mailbox
from jobqueue.engine.transitions.holder import Holder, LeaseLost
from jobqueue.engine.transitions.messages import Note
from jobqueue.jobs.journal import Journal
from jobqueue.model import clock
from jobqueue.model.errors import ConfigError, Unavailable
from jobqueue.model.failure import storable
from jobqueue.model.log import log
from jobqueue.model.masking import MASK, Secrets
from jobqueue.model.outcomes import Errored
from jobqueue.model.signals import Fail
from jobqueue.payload.secrets import secrets_of
from jobqueue.watching.lines import UnsentLines
from jobqueue.worker.execution import guarding
from jobqueue.worker.execution.run import Run
from jobqueue.worker.execution.waits.children import Children
from jobqueue.worker.execution.waits.rows import Rows
from jobqueue.worker.execution.waits.waiting import Waits, refuse_wrong_place
from jobqueue.worker.loop.exchange import ExchangeLoop

_T = TypeVar("_T")
_LONGEST_LINE, _LONGEST_TEXT = 16 * 1024, 1024
_CAME_TWICE = "(came twice) "
"""Before a name, it makes that of a step which records that the name was refused."""
_LOOP_MAY_BE_CLOSED = suppress(RuntimeError)


class PastJournal(Journal):
    """Recalls what earlier tries stored, and stores nothing: a failure hook holds no job."""

    def __init__(self, id: bytes, run: Run, holder: Holder, is_loaded: bool = False) -> None:
        super().__init__()
        self._id = id
        self._run = run
        self._holder = holder
        self._is_loaded = is_loaded
        self._notes: dict[bytes, bytes] = {}
        self._searched = 0
        """How many of the values in `received` have been searched for secrets."""
        self._calls_to_redis: set[object] = set()
        """The job's clock stands still while there are any."""
        run.waits_for_redis = self._calls_to_redis

    def load(self, notes: dict[bytes, bytes] | None = None) -> None:
        """Reads all that earlier runs have stored, in one call unless `notes` has it."""
        steps, self.cursor, self._notes = self.read(lambda: self._holder.journal(self._id, notes))
        self._results, self._is_loaded = steps | self._results, True

    def recall_step(self, name: str) -> str | None:
        if not self._is_loaded:
            self.load()
        return super().recall_step(name)

    async def arecall_step(self, name: str) -> str | None:
        if not self._is_loaded:
            await asyncio.to_thread(self.load)
        return self.recall_step(name)

    def read_cursor(self) -> bytes | None:
        if not self._is_loaded:
            self.load()
        return self.cursor

    def record_line(self, text: str) -> None:
        """The failed job may be gone or running again, so the worker's log gets a hook's lines."""
        log.info("logged", text=self._safe(text, _LONGEST_LINE))

    def _safe(self, text: str, limit: int) -> str:
        """Masked and shortened as an error's message is. If its secrets cannot be found, all is."""
        with suppress(Exception):
            count = len(self.received)
            self._secrets.add(secrets_of(self.received[self._searched : count]))
            self._searched = count
            return storable(self._secrets.mask(text), limit)
        return MASK

    @cached_property
    def _secrets(self) -> Secrets:
        return Secrets(self._run.known_secrets())

    def read(self, call: Callable[[], _T]) -> _T:
        """Waits out an outage of Redis, which is no failure of the job's."""
        try:
            self._calls_to_redis.add(call)
            while True:
                try:
                    return call()
                except Unavailable:
                    clock.sleep(0.2)
        finally:
            self._calls_to_redis.discard(call)


class RunningJournal(PastJournal):
    """What it stores goes with the worker's next call to Redis; loop/notes.py says when."""

    def __init__(self, run: Run, holder: Holder, loop: ExchangeLoop) -> None:
        super().__init__(run.id, run, holder, is_loaded=not run.record.has_journal)
        self._loop = loop
        self._has_progress = False
        self._waits: Waits | None = None
        self._rows: Rows | None = None

    @property
    def stopping(self) -> bool:
        return self._loop.is_stopping

    def claim_name(self, name: str) -> None:
        if _CAME_TWICE + name in self._results:
            self.refuse_repeat(name)
        super().claim_name(name)
        if self._rows:
            self._rows.names.append(name)

    def refuse_repeat(self, name: str) -> NoReturn:
        """A checkpoint or an outer step could have a retry see only the second, and skip it."""
        is_in_later_row = self._rows and name not in self._rows.names
        if is_in_later_row or self.steps_under_way - {name}:
            note = Note(self._id, "step", b'{"value":null}', _CAME_TWICE + name)
            self._loop.notes.send_soon(self._run, note)
        super().refuse_repeat(name)

    def record_step(self, name: str, result: bytes) -> None:
        self.store(Note(self._id, "step", result, name))
        self.remember_step(name, result)

    async def arecord_step(self, name: str, result: bytes) -> None:
        await self.astore(Note(self._id, "step", result, name))
        self.remember_step(name, result)

    def waits(self) -> Waits:
        if self._run.plan.definition.gather:
            raise Fail("A gathered job cannot wait, since others share its call. Dispatch another.")
        refuse_wrong_place(self)
        return self._open_waits()

    def _open_waits(self) -> Waits:
        if self._waits is None:
            box = Mailbox(self._holder.store, self._notes)
            self._waits = Waits(
                self._run, self, box, partial(self._loop.notes.send_soon, self._run)
            )
        return self._waits

    def children(self) -> Children:
        return Children(self._run, self.waits(), self._holder.store, self.read, self.store)

    def blame_children(self, error: BaseException, decision: Errored) -> Errored:
        return self._waits.blame(error, decision) if self._waits else decision

    def workflow_ref(self) -> WorkflowRef | None:
        id = self._run.record.workflow
        return WorkflowRef(id, self._holder.store) if id else None

    def workflow_reader(self) -> WorkflowReader | None:
        id, position = self._run.record.workflow, self._run.record.position
        return WorkflowReader(self._holder.store, id, position, self.read) if id else None

    def record_progress(self, done: float, total: float, text: str | None) -> None:
        progress = (done, total) if text is None else (done, total, self._safe(text, _LONGEST_TEXT))
        # The answer to the first says whether anyone is watching.
        is_watched = not self._has_progress or self._id in self._loop.notes.watched
        self._has_progress = True
        note = Note(self._id, "progress", to_json(progress))
        self._loop.notes.send_soon(self._run, note, is_watched)

    def record_line(self, text: str) -> None:
        self._lines.add(self._safe(text, _LONGEST_LINE))
        self._loop.notes.send_soon(self._run, self._lines, is_watched=True)

    @cached_property
    def _lines(self) -> UnsentLines:
        return UnsentLines(self._id, self._run.plan.now)

    def record_spent(self, units: float) -> None:
        if note := guarding.note_for_limits(self._run, "spent", units=units):
            self._loop.notes.send_soon(self._run, note)

    def read_cursor(self) -> bytes | None:
        cursor = super().read_cursor()
        self._rows = self._rows or self._open_waits().begin_rows()
        return cursor

    def check_checkpoint(self, cursor: bytes) -> None:
        if self._rows and cursor != self.cursor:
            self._rows.check()

    def is_safe_to_stop(self) -> bool:
        return not (self._rows and self._rows.expects_a_wait)

    def record_checkpoint(self, cursor: bytes) -> None:
        if self._rows and cursor != self.cursor:
            self._rows.end(self.step_count)
        super().record_checkpoint(cursor)
        self._loop.notes.send_soon(self._run, Note(self._id, "checkpoint", cursor))

    def store(self, note: Note) -> None:
        """Returns once Redis has the note."""
        if os.getpid() != self._loop.pid:
            raise ConfigError("A process that a job has forked cannot store steps. Use a thread.")
        answers: SimpleQueue[bool] = SimpleQueue()
        try:
            self._calls_to_redis.add(answers)
            self._loop.notes.send_now(note, answers.put)
            self._check(answers.get())
        finally:
            self._calls_to_redis.discard(answers)

    async def astore(self, note: Note) -> None:
        loop = asyncio.get_running_loop()
        answered: asyncio.Future[bool] = loop.create_future()

        def settle(is_stored: bool) -> None:
            if not answered.cancelled():
                answered.set_result(is_stored)

        def answer(is_stored: bool) -> None:
            # A sync job's own loop closes if the job is cancelled meanwhile.
            with _LOOP_MAY_BE_CLOSED:
                loop.call_soon_threadsafe(settle, is_stored)

        try:
            self._calls_to_redis.add(answered)
            self._loop.notes.send_now(note, answer)
            self._check(await answered)
        finally:
            self._calls_to_redis.discard(answered)

    def _check(self, is_stored: bool) -> None:
        if not is_stored:
            raise LeaseLost(f"The job {self._id.decode()} is no longer held by this worker.")
