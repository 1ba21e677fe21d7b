"""One namespace on one Redis, and the ways in which its scripts are called."""

import math
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from jobqueue.engine import scripts
from jobqueue.engine.connection.errors import Full
from jobqueue.engine.connection.link import Command, Credentials, Durable, Link, Rejected
from jobqueue.engine.connection.url import parse_url
from jobqueue.engine.keys import Keys
from jobqueue.model.errors import ConfigError, IncompatibleFormat, JobQueueError
from jobqueue.model.names import id_from, new_id

FORMAT = 2

_MOST_BODIES = 3900
"""More go as one argument, since ElastiCache Serverless allows a call 3,999."""

_UNCLAIMED_BODY_LASTS = 300
"""Seconds for which a large body waits for the script that is to take it."""

Request = dict[str, Any]
"""JSON for a script. Only `large` is not: it has large bodies by their ids; see bodies.py."""


def milliseconds(seconds: float) -> int:
    """Rounds up, so that nothing happens early."""
    return math.ceil(round(seconds * 1000, 3))


@dataclass(slots=True)
class _Sender:
    """A name under which calls are numbered, one at a time. See `once` in lua/base/frame.lua."""

    name: str = field(default_factory=new_id)
    calls: int = 0
    pid: int = field(default_factory=os.getpid)


class Store:
    """A subclass may stand for several stores. It then overrides the methods that say which."""

    number = 0
    """Which of its namespace's stores it is."""
    count = 1
    """How many stores its namespace has, as far as this process knows."""
    missing: Sequence[int] = ()
    """The numbers of the stores that `every` has last left out."""

    def __init__(
        self,
        url: str,
        namespace: str,
        link: Link | None = None,
        *,
        credentials: Credentials | None = None,
        encryption_keys: Sequence[str] = (),
    ) -> None:
        self.namespace = namespace
        self.keys = Keys(namespace)
        self.link = link or Link(
            parse_url(url), self.keys["meta"].decode(), credentials=credentials
        )
        self.encryption_keys = tuple(encryption_keys)
        self.skew = 0.0
        """Seconds added to Redis's clock, with which tests skip waits."""
        self.overrides: Request = {}
        """Goes into every request: tests set the `clock` and `budget` of lua/base/call.lua."""
        self.new_ids: dict[str, str] = {}
        """For each job that a dispatch has stored under another id, until its ref takes that."""
        self._has_checked_format = False
        self._senders: deque[_Sender] = deque()

    @property
    def format(self) -> str:
        return str(FORMAT)

    def new_id(self, options: Mapping[str, Any]) -> str:
        """An id that names the store in which an envelope with these options belongs."""
        return new_id()

    def same_id(self, digest: bytes, options: Mapping[str, Any]) -> str:
        """Like `new_id`, but whoever makes it from that digest gets the same."""
        return id_from(digest)

    def every(self) -> Sequence["Store"]:
        """The stores that it stands for, and that answer. Raises `Unavailable` if none does."""
        return (self,)

    def require_all(self, done: str = "") -> None:
        """Raises `Unavailable` if any is `missing`. `done` is what was achieved in the others."""

    def stores_of(self, id: str) -> Iterator["Store"]:
        """Where to look for a job or a workflow. Only one that has moved is not in the first."""
        yield self

    def store_of_name(self, name: str) -> "Store":
        """The one that has the receipt of an envelope's `once`."""
        return self

    def moved_ids(self) -> Iterator[str]:
        """Those of the jobs that have gone from one of its stores to another, or are going."""
        return iter(())

    def finish_moves(self, ids: Sequence[str]) -> list[str]:
        """Returns those that are among `moved_ids`, once they have arrived."""
        return []

    def call(self, *command: bytes | str | int) -> Any:
        """One plain command, which must be safe to send twice."""
        if not self._has_checked_format:
            self.connect()
        return self.link.call(*command)

    def connect(self) -> None:
        """Checks the stored format. Scripts do so for themselves, at every call."""
        format = self.link.call("HGET", self.keys["meta"], "format")
        if format is not None and format != b"%d" % FORMAT:
            raise self._incompatible(format.decode(errors="replace"))
        self._has_checked_format = True

    def run(
        self, name: str, request: Request, bodies: Sequence[bytes] = (), durable: Durable = False
    ) -> Any:
        """Runs a script of lua/scripts. If `durable`, it returns once replicas have the writes."""
        script = scripts.load(name)
        arguments, before = self._prepare(request, bodies)
        try:
            while True:
                try:
                    return self.link.run(
                        script, (self.keys.prefix,), arguments, before=before, durable=durable
                    )
                except Full:
                    # History gives way, a part at a time, before anything is refused.
                    if name == "history" or not self._drop_oldest_history():
                        raise
        except Rejected as rejection:
            if rejection.code == "FORMAT":
                raise self._incompatible(str(rejection)) from None
            if rejection.code == "QUEUES":
                raise ConfigError(str(rejection)) from None
            if rejection.code == "BODY":
                raise Full(f"Redis at {self.link.label} is full: {rejection}.") from None
            raise
        except JobQueueError as error:
            error.args = (script.name_places(str(error)),)
            raise

    def once(self, name: str, request: Request, bodies: Sequence[bytes] = ()) -> Any:
        """Runs a script that takes effect once however often it is sent, and reaches replicas.

        A request that names its own `sender` and `call` does so even if others send it too.
        """
        sender = self._idle_sender()
        sender.calls += 1
        try:
            numbered = {"sender": sender.name, "call": sender.calls, **request}
            return from_json(self.run(name, numbered, bodies, durable=True))
        finally:
            self._senders.append(sender)

    async def aonce(self, name: str, request: Request, bodies: Sequence[bytes] = ()) -> Any:
        """`once` on an event loop. It leaves every `Rejected` to its caller."""
        sender = self._idle_sender()
        sender.calls += 1
        numbered = {"sender": sender.name, "call": sender.calls, **request}
        arguments, before = self._prepare(numbered, bodies)
        reply = await self.link.arun(
            scripts.load(name), (self.keys.prefix,), arguments, before=before
        )
        # Not after a cancellation, when a thread may still be sending under this name.
        self._senders.append(sender)
        return from_json(reply)

    def now(self) -> float:
        seconds, microseconds = self.overrides.get("clock") or self.call("TIME")
        return int(seconds) + int(microseconds) // 1000 / 1000 + self.skew

    def close(self) -> None:
        self.link.close()

    def _drop_oldest_history(self) -> bool:
        """Drops the oldest part of it. Returns whether there was any."""
        return bool(self.run("history", {"action": "drop_oldest"}))

    def _prepare(
        self, request: Request, bodies: Sequence[bytes]
    ) -> tuple[tuple[bytes, ...], list[Command]]:
        """A script's arguments, and the commands that write its large bodies."""
        writes: list[Command] = []
        if "large" in request:
            large, request = request["large"], {**request, "large": {}}
            for id, body in large.items():
                # With NX, a write that is sent again puts no expiry on a body that a job has taken.
                writes.append(("SET", self.keys.body(id), body, "NX", "EX", _UNCLAIMED_BODY_LASTS))
                request["large"][id] = len(body)
        if self.skew or self.overrides:
            request = {**request, "skew": milliseconds(self.skew), **self.overrides}
        if len(bodies) > _MOST_BODIES:
            request = {**request, "body_sizes": list(map(len, bodies))}
            bodies = [b"".join(bodies)]
        return (to_json(request), *bodies), writes

    def _idle_sender(self) -> _Sender:
        try:
            # A forked process must not number its calls under its parent's name.
            while (sender := self._senders.pop()).pid != os.getpid():
                pass
        except IndexError:
            return _Sender()
        return sender

    def _incompatible(self, format: str) -> IncompatibleFormat:
        place = f"The namespace {self.namespace!r} at {self.link.label}"
        if re.match(r"1\b", format):
            return IncompatibleFormat(
                f"{place} has the data of an earlier release. Stop that release's workers, and "
                "run `jobqueue migrate` or start a new worker. If either is at work, wait for it."
            )
        return IncompatibleFormat(
            f"{place} is in format {format!r}, and this release reads format {FORMAT}. "
            "Upgrade jobqueue, or use another namespace."
        )
