"""Lets the coroutines of one event loop share calls to Redis.

A dispatch that finds no call under way makes its own at once. Those that come meanwhile wait, and
then go together in the next call.
"""

import copy

from jobqueue.dispatch.envelopes import direct
from jobqueue.engine.store import Store
from jobqueue.engine.transitions import dispatching
from jobqueue.model.envelope import Envelope
from jobqueue.model.errors import ConfigError, Unavailable
from jobqueue.model.on_demand import asyncio

_Duplicates = dict[str, str]

_busy: "dict[tuple[Store, asyncio.AbstractEventLoop], _Waiters]" = {}


async def dispatch(store: Store, envelope: Envelope) -> _Duplicates:
    loop = asyncio.get_running_loop()
    if waiters := _busy.get((store, loop)):
        return await waiters.join(envelope)
    waiters = _busy[store, loop] = _Waiters(store, loop)
    try:
        return await waiters.call([envelope])
    finally:
        waiters.move_on()


class _Waiters:
    """The dispatches that wait for a call under way to end."""

    def __init__(self, store: Store, loop: "asyncio.AbstractEventLoop") -> None:
        self._store, self._loop = store, loop
        self._waiting: list[Envelope] = []
        self._replies: dict[str, asyncio.Future[_Duplicates]] = {}

    def join(self, envelope: Envelope) -> "asyncio.Future[_Duplicates]":
        self._waiting.append(envelope)
        reply = self._replies[envelope.id] = self._loop.create_future()
        return reply

    async def call(self, envelopes: list[Envelope]) -> _Duplicates:
        try:
            return await dispatching.adispatch(self._store, envelopes, direct())
        except Unavailable as error:
            # Each would otherwise wait as long again, only to hear the same.
            for reply in self._replies.values():
                if not reply.done():
                    reply.set_exception(Unavailable(*error.args))
            raise

    def move_on(self) -> None:
        if self._waiting:
            self._task = self._loop.create_task(self._serve())
        else:
            del _busy[self._store, self._loop]

    async def _serve(self) -> None:
        try:
            while self._waiting:
                waiting, self._waiting = self._waiting, []
                for chunk in dispatching.chunks(waiting):
                    await self._send(chunk)
        finally:
            del _busy[self._store, self._loop]
            for reply in self._replies.values():
                reply.cancel()  # Any are left only if the loop is shutting down.

    async def _send(self, envelopes: list[Envelope]) -> None:
        wanted = [each for each in envelopes if not self._replies[each.id].done()]
        outcome: _Duplicates | Exception
        try:
            outcome = await self.call(wanted) if wanted else {}
        except ConfigError as error:
            if len(wanted) > 1:
                # Redis has refused them all, perhaps because of just one.
                for envelope in envelopes:
                    await self._send([envelope])
                return
            outcome = error
        except Exception as error:
            outcome = error
        for envelope in envelopes:
            if (reply := self._replies.pop(envelope.id)).done():
                continue
            if isinstance(outcome, Exception):
                reply.set_exception(copy.copy(outcome))  # Each caller attaches its own ref.
            else:
                reply.set_result(outcome)
