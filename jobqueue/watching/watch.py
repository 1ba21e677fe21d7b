"""Following one job or workflow until it is over.

A watch begins with a look, which reads how things stand and asks for news. After that it only
waits for its inbox. It looks again if it may have missed something, and to renew its request.
"""

import math
import os
import queue
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress

from jobqueue.engine.queries import job_queries, note_queries
from jobqueue.engine.store import Store, milliseconds
from jobqueue.history import history_queries
from jobqueue.model import clock
from jobqueue.model.durations import Duration, format_duration, to_seconds
from jobqueue.model.errors import ResultTimeout, Unavailable
from jobqueue.model.on_demand import asyncio
from jobqueue.model.records import Line, Progress, State, Update
from jobqueue.watching.inbox import Inbox, News, inbox_of

_RENEW_EVERY, _REQUEST_LASTS = 20.0, 60.0
_MOST_UNREAD = 200
_WHILE_PENDING = 0.05
"""Seconds between looks at a job that waits for a commit or in an outbox. Redis cannot tell."""
_ASK_AGAIN_AFTER = 0.5


def kept_lines(store: Store, id: str) -> list[Line]:
    """Of a job that is stored, or in history."""
    replies = (each.run("watch", {"id": id, "after": 0}) for each in store.stores_of(id))
    news = next((News.read(*reply) for reply in replies if reply), None)
    if news and not news.result:
        return note_queries.lines_in(store, news.lines or ())
    return note_queries.lines_in(store, history_queries.past_of(store, id)[1].get("lines", ()))


class Watch:
    def __init__(
        self,
        store: Store,
        locate: Callable[[], tuple[str, bool]],
        timeout: Duration | None,
        *,
        only_the_end: bool = False,
    ) -> None:
        """`locate` gives the id, which may change until it is stored, and whether it is pending."""
        self.id = ""
        self.state = State.UNKNOWN
        self.result = b""
        """The kept result as it is stored, if it has come with the ending."""
        self._store, self._locate, self._only_the_end = store, locate, only_the_end
        self._seconds = math.inf if timeout is None else to_seconds(timeout, "timeout")
        self._ends_at = clock.monotonic() + self._seconds
        self._wake: Callable[[], object]
        self._unread: deque[News] = deque()
        self._inbox: Inbox | None = None
        self._look_at = self._looked_at = 0.0
        self._shown: tuple[State, Progress | None] | None = None
        self._progress: Progress | None = None
        self._last_line = 0
        self._is_over = False

    def updates(self) -> Iterator[Update]:
        wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._wake = lambda: wake_ups.put(None)
        try:
            while True:
                if self._must_look():
                    yield from self._look()
                yield from self._read_news()
                if self._is_over:
                    return
                with suppress(queue.Empty):
                    wake_ups.get(timeout=self._pause())
        finally:
            self._leave()

    async def aupdates(self) -> AsyncIterator[Update]:
        loop, has_news = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop has been closed under the watch.
                loop.call_soon_threadsafe(has_news.set)

        self._wake = wake
        try:
            while True:
                has_news.clear()
                for update in await asyncio.to_thread(self._look) if self._must_look() else ():
                    yield update
                for update in self._read_news():
                    yield update
                if self._is_over:
                    return
                timer = loop.call_later(self._pause(), has_news.set)
                await has_news.wait()
                timer.cancel()
        finally:
            self._leave()

    def _pause(self) -> float:
        now = clock.monotonic()
        if now >= self._ends_at:
            limit = format_duration(self._seconds)
            raise ResultTimeout(f"{self.id} has not finished after {limit}.")
        return 0 if self._must_look() else max(0, min(self._look_at, self._ends_at) - now)

    def _must_look(self) -> bool:
        is_forked = self._inbox is not None and self._inbox.pid != os.getpid()
        return is_forked or clock.monotonic() >= self._look_at

    def _look(self) -> list[Update]:
        """Only the first look gives up on Redis. Later ones wait out an outage."""
        self._look_at = clock.monotonic() + _RENEW_EVERY
        try:
            return list(self._take(self._ask()))
        except Unavailable:
            if self._shown is None:
                raise
            self._look_at = clock.monotonic() + _ASK_AGAIN_AFTER
            return []

    def _ask(self) -> News:
        id, is_pending = self._locate()
        if is_pending:
            self.id, self._look_at = id, clock.monotonic() + _WHILE_PENDING
            return News(state=State.PENDING)
        self.id, was_watching = id, self._inbox is not None
        request = {"id": id, "lasts": milliseconds(_REQUEST_LASTS)}
        request |= {} if self._only_the_end else {"after": self._last_line}
        for store in self._store.stores_of(id):
            inbox = self._join(inbox_of(store))
            if reply := store.run("watch", request | {"inbox": inbox.name}):
                news = News.read(*reply)
                if news.result and not self._only_the_end:
                    break  # Its lines have gone to history.
                if not news.is_over:
                    inbox.listen(store.link)
                self._looked_at = news.at
                # After a failover that has lost lines, their numbers are given to others.
                self._last_line = min(self._last_line, news.last_line)
                return news
        news = self._recall()
        if news.state is State.UNKNOWN and was_watching and self._looked_at:
            # History has nothing, but the news of its end may still be on its way.
            self._looked_at, self._look_at = 0, clock.monotonic() + _ASK_AGAIN_AFTER
            return News(state=self.state)
        return news

    def _recall(self) -> News:
        """What is known of a job that is no longer stored."""
        if self._only_the_end and job_queries.has_result(self._store, self.id):
            return News(state=State.SUCCEEDED, is_over=True)
        outcome, past = history_queries.past_of(self._store, self.id)
        if outcome is State.UNKNOWN and job_queries.has_result(self._store, self.id):
            outcome = State.SUCCEEDED
        notes = {name: past[name] for name in ("lines", "last_line", "progress") if name in past}
        return News(state=outcome, is_over=True, **notes)

    def _join(self, inbox: Inbox) -> Inbox:
        if inbox is not self._inbox:
            self._leave()
            inbox.join(self.id, self._receive)
            self._inbox = inbox
        return inbox

    def _leave(self) -> None:
        inbox, self._inbox = self._inbox, None
        if inbox and inbox.pid == os.getpid():
            inbox.leave(self.id, self._receive)

    def _receive(self, news: News | None) -> None:
        """On the inbox's thread. A watcher that lags behind gets the rest from a look."""
        if news and (news.is_over or len(self._unread) < _MOST_UNREAD):
            self._unread.append(news)
        else:
            self._look_at = 0
        self._wake()

    def _read_news(self) -> Iterator[Update]:
        while self._unread and not self._is_over:
            news = self._unread.popleft()
            if news.at < self._looked_at:
                continue
            has_gap = news.last_line - len(news.lines or ()) > self._last_line
            if has_gap and self._looked_at and not self._only_the_end:
                self._look_at = 0
                return
            if news.has_lapsed or news.has_moved:
                self._look_at = 0
            yield from self._take(news)

    def _take(self, news: News) -> Iterator[Update]:
        self.state, self._is_over, self.result = State(news.state), news.is_over, news.result
        if news.progress:
            self._progress = note_queries.progress_in(self._store, news.progress)
        lines = []
        if news.lines and (unseen := news.last_line - self._last_line) > 0:
            lines = [line.text for line in note_queries.lines_in(self._store, news.lines[-unseen:])]
        self._last_line = max(self._last_line, news.last_line)
        if lines or self._shown != (self.state, self._progress):
            self._shown = self.state, self._progress
            yield Update(self.state, self._progress, lines)
