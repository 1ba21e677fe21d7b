"""A process's inbox in one store, and the thread that reads it. lua/news.lua says what fills it."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from contextvars import Context
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pydantic_core import from_json

from jobqueue.engine.connection.link import Link
from jobqueue.engine.store import Store
from jobqueue.model import clock
from jobqueue.model.errors import JobQueueError
from jobqueue.model.names import new_id

_BLOCK = 2
_AFTER_AN_ERROR = 0.5
_MOST_PER_READ, _DELETED_TOGETHER = 1000, 32


class News(NamedTuple):
    """One change of a job or a workflow, or all that is known of it."""

    id: str = ""
    at: float = 0
    state: str = ""
    is_over: bool = False
    progress: str = ""
    lines: list[str] | None = None
    last_line: int = 0
    """The number of the last line, even if `lines` are left out."""
    result: bytes = b""
    has_moved: bool = False
    has_lapsed: bool = False
    """Either of these two means that no more news will come unless the watcher asks again."""

    @classmethod
    def read(cls, item: bytes, result: bytes) -> "News":
        return cls(**from_json(item), result=result)


Reader = Callable[[News | None], None]
"""It is given None if Redis may have lost news, or forgotten who wants it."""


class Inbox:
    def __init__(self, store: Store) -> None:
        self.name, self.pid = new_id(), os.getpid()
        self._key = store.keys[f"inbox:{self.name}"]
        self._readers: defaultdict[str, list[Reader]] = defaultdict(list)
        self._lock = threading.Lock()
        self._is_read = False
        self._handled: list[bytes] = []

    def join(self, id: str, reader: Reader) -> None:
        with self._lock:
            self._readers[id].append(reader)

    def leave(self, id: str, reader: Reader) -> None:
        with self._lock:
            self._readers[id].remove(reader)
            if not self._readers[id]:
                del self._readers[id]

    def listen(self, link: Link) -> None:
        """Has a thread read it, on a connection of its own, for as long as it has readers."""
        with self._lock:
            if not self._is_read:
                # The thread must not belong to the job, if any, that happens to start it.
                work = (self._read_while_wanted, link.sibling(self._key.decode()))
                name = "jobqueue-inbox"
                threading.Thread(target=Context().run, args=work, name=name, daemon=True).start()
                self._is_read = True

    def _read_while_wanted(self, link: Link) -> None:
        with closing(link):
            while self._is_wanted():
                failures = link.failures
                try:
                    self._read(link)
                    may_have_missed_news = link.failures != failures
                except JobQueueError:
                    may_have_missed_news = True
                    self._handled.clear()  # Watchers can tell news that comes twice.
                    clock.sleep(_AFTER_AN_ERROR)
                if may_have_missed_news:
                    for id in list(self._readers):
                        self._tell(id, None)

    def _is_wanted(self) -> bool:
        with self._lock:
            self._is_read = bool(self._readers or self._handled)
            return self._is_read

    def _read(self, link: Link) -> None:
        """Items are deleted only once they have arrived, so a lost reply loses none."""
        after = self._handled[-1] if self._handled else 0
        options = ("COUNT", _MOST_PER_READ, "BLOCK", _BLOCK * 1000, "STREAMS", self._key, after)
        reply: Any = link.call("XREAD", *options, blocks=_BLOCK)
        for entry, fields in reply[0][1] if reply else ():
            news = News.read(*fields)
            self._tell(news.id, news)
            self._handled.append(entry)
        if len(self._handled) >= (_DELETED_TOGETHER if reply else 1):
            link.call("XDEL", self._key, *self._handled)
            self._handled.clear()

    def _tell(self, id: str, news: News | None) -> None:
        for reader in list(self._readers.get(id, ())):
            reader(news)


_inboxes: WeakKeyDictionary[Link, Inbox] = WeakKeyDictionary()


def inbox_of(store: Store) -> Inbox:
    """A forked process has none of its parent's threads, and so gets inboxes of its own."""
    if (inbox := _inboxes.get(store.link)) and inbox.pid == os.getpid():
        return inbox
    if inbox:
        _inboxes.pop(store.link, None)
    return _inboxes.setdefault(store.link, Inbox(store))
