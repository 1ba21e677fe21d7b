"""Steps and checkpoints that count only once an open database transaction commits.

A checkpoint waits for any open transaction. A step waits only for one that it has written to, since
a rollback does not undo a charge or a mail. `contrib` follows the transactions of Django and of
SQLAlchemy, and outbox/commit.py stores what has waited.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

_COMMENTS = r"(?:\s|--[^\n]*\n|/\*.*?\*/)*+"
_WRITE = (
    rf"(?is){_COMMENTS}(?:WITH\b.*?[()]\s*)?"
    r"(?:INSERT|UPDATE|DELETE|MERGE|REPLACE|CALL|COPY|CREATE|ALTER|DROP|TRUNCATE)\s"
)


@dataclass
class Entry:
    """A step's result or a checkpoint, on its way to the job's journal."""

    store: Callable[[], None]
    hold: Callable[[], None] = lambda: None
    """Called when a transaction takes it. Next comes `store`, or after a rollback `drop`."""
    drop: Callable[[], None] = lambda: None


Taker = Callable[[Entry], bool]
"""Is offered an entry, and returns True if a transaction has taken it."""


class Adapter(NamedTuple):
    """How one database library takes entries."""

    take_checkpoint: Taker
    watch_step: Callable[[], AbstractContextManager[Taker]]
    """Entered around each step, to see which transactions it writes to."""


adapters: list[Adapter] = []

dispatches_under_way: ContextVar[tuple[Callable[[Entry], Entry], ...]] = ContextVar(
    "jobqueue_dispatches_under_way", default=()
)
"""Each makes a checkpoint wait for its jobs as well; see dispatch/checkpoints.py."""

just_committed: ContextVar[Sequence[Any]] = ContextVar("jobqueue_just_committed", default=())
"""Holds a database's connection while the app's callbacks for its commit run.

A dispatch from one of those writes an outbox row of its own, so an async one needs a thread.
"""


def register(adapter: Adapter) -> None:
    if adapter not in adapters:
        adapters.append(adapter)


def store_checkpoint(entry: Entry) -> None:
    """Now, or with the commit: a rollback undoes rows, which the next run must not skip."""
    for after_its_jobs in dispatches_under_way.get():
        entry = after_its_jobs(entry)
    if not any(adapter.take_checkpoint(entry) for adapter in adapters):
        entry.store()


def is_in_transaction() -> bool:
    """A transaction takes any checkpoint, so it takes one that does nothing."""
    return any(adapter.take_checkpoint(Entry(lambda: None)) for adapter in adapters)


def watching_step() -> AbstractContextManager[Taker | None]:
    """Gives None in an app that has no database."""
    return _watching_transactions() if adapters else _NO_TRANSACTIONS


_NO_TRANSACTIONS = nullcontext()


@contextmanager
def _watching_transactions() -> Iterator[Taker]:
    with ExitStack() as stack:
        takers = [stack.enter_context(adapter.watch_step()) for adapter in adapters]
        yield lambda entry: any(take(entry) for take in takers)


def is_write(sql: str) -> bool:
    return re.match(_WRITE, sql) is not None
