"""Which `after_commit` block the running code is in."""

import asyncio
import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session
from sqlalchemy.util import await_only

from jobqueue.model.errors import ConfigError
from jobqueue.outbox.commit import Commit
from jobqueue.outbox.delivery import Blocking

_THREAD_POOLS = ("anyio.", "asgiref.", "concurrent.")


@dataclass
class _Block:
    session: Session
    is_open: bool = True
    """A task that was started in the block keeps its context after the block has ended."""


_blocks: ContextVar[tuple[_Block, ...]] = ContextVar("jobqueue_blocks", default=())


@contextmanager
def entered(session: Session) -> Iterator[None]:
    _refuse_entry_on_a_borrowed_thread()
    block = _Block(session)
    token = _blocks.set((block, *_blocks.get()))
    try:
        yield
    finally:
        block.is_open = False
        _blocks.reset(token)


def current_session() -> Session | None:
    return next((block.session for block in _blocks.get() if block.is_open), None)


def blocking(is_async: bool) -> Blocking:
    """How a commit is to call Redis."""
    return _off_the_loop if is_async else operator.call


def finish(commits: list[Commit]) -> None:
    """Outside any block: what a `dispatched` listener dispatches has no commit to wait for."""
    token = _blocks.set(())
    try:
        for commit in commits:
            commit.finish()
    finally:
        _blocks.reset(token)


def _off_the_loop(call: Callable[[], Any]) -> Any:
    return await_only(asyncio.to_thread(call))


def _refuse_entry_on_a_borrowed_thread() -> None:
    """A thread pool that only enters the block does so in a context that its body never sees."""
    frame = inspect.currentframe()
    while frame and (caller := frame.f_back):
        module = caller.f_globals.get("__name__", "")
        if frame.f_code.co_name == "__enter__" and module.startswith(_THREAD_POOLS):
            raise ConfigError(
                "after_commit is being entered on another thread than the code that it is to "
                "cover, as in a FastAPI dependency made with `def`, so it would hold no dispatch. "
                "Enter it in the view, or in a dependency of its own, which serves sync views "
                "too: `async def jobs(session=Depends(get_session)):` with the body "
                "`with after_commit(session): yield`."
            )
        frame = caller
