"""The way to a namespace's primary: a bounded pool of connections, and resending."""

import copy
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from jobqueue.engine.connection.credentials import Credentials
from jobqueue.engine.connection.dialer import Dialer
from jobqueue.engine.connection.errors import (
    Absent,
    Forbidden,
    Full,
    LoginRefused,
    NotSent,
    Refused,
    Rejected,
    Silent,
    Transient,
    UnknownScript,
)
from jobqueue.engine.connection.permits import Permits
from jobqueue.engine.connection.replicas import ReplicaWatch
from jobqueue.engine.connection.script import Script
from jobqueue.engine.connection.shortcut import Shortcuts
from jobqueue.engine.connection.topology import slot_of, topology_of
from jobqueue.engine.connection.url import Address, Login, Url
from jobqueue.engine.connection.wire import (
    BRIEF,
    Argument,
    Command,
    Wire,
    allowance,
    seconds_worked,
)
from jobqueue.model.errors import ConfigError, Unavailable
from jobqueue.model.on_demand import asyncio

__all__ = ["MAX_CONNECTIONS", "Command", "Credentials", "Link", "NotSent", "Rejected"]

MAX_CONNECTIONS = 16

_MOST_ADDED_FOR_WORK = 240.0
"""A call must not be sent again after its receipt, which lasts 300 s, has expired."""

_FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 0.2
_AVOID_SILENT_FOR = 5.0

_Request = Callable[[Wire, float], Any]
"""Sends once on a connection, with a timeout in seconds, and returns the reply."""

Durable = bool | Callable[[Any], bool]
"""Whether replicas must confirm a call's writes, or a function that tells from its reply."""


class Link:
    """Sends commands to the primary that holds `key`, through restarts and failovers.

    Every command must be safe to send twice: whatever may pass is answered by sending it again,
    for up to `patience` seconds, and then by `Unavailable`. A link may be shared by threads, used
    after a fork, and interrupted by any exception. It connects on first use.
    """

    def __init__(
        self,
        url: Url,
        key: str,
        *,
        credentials: Credentials | None = None,
        dialer: Dialer | None = None,
    ) -> None:
        self.label = str(url)
        self.is_cluster = url.kind == "cluster"
        self.failures = 0
        """How often a request has had to be sent again. Redis may have lost writes each time."""
        self._url = url
        self._fails_fast = False
        self._silent_at: dict[Address, float] = {}
        """When each server that has not answered since last fell silent. Siblings share it."""
        self._slot = slot_of(key)
        self._dialer = dialer or Dialer(url, credentials)
        self._topology = topology_of(self._dialer)
        self._replicas = ReplicaWatch(self._dialer, self._topology, self._slot)
        self._start_afresh()

    def run(
        self,
        script: Script,
        keys: Sequence[bytes],
        args: Sequence[bytes | str | int],
        *,
        before: Sequence[Command] = (),
        durable: Durable = False,
        patience: float = 4.0,
    ) -> Any:
        """Run a script. If `durable`, return only once every healthy replica has its writes.

        The commands in `before` precede it in the same write, and are resent with it. The script
        runs even if one of them is refused, but then that refusal is raised.
        """
        request = partial(script.run, (len(keys), *keys, *args), before)
        return self._deliver(request, durable, 0, patience)

    async def arun(
        self,
        script: Script,
        keys: Sequence[bytes],
        args: Sequence[bytes],
        *,
        before: Sequence[Command] = (),
    ) -> Any:
        """A durable `run` that does not block the event loop. shortcut.py says how."""
        shortcut = self._shortcuts.usable() if self._pid == os.getpid() else None
        # A link that fails fast must know whether a request may have run, so it takes no shortcut.
        if shortcut and shortcut.address == self._replicas.primary and not self._fails_fast:
            try:
                arguments: Command = (len(keys), *keys, *args)
                return await shortcut.run(script, arguments, before, self._replicas.expected)
            except Transient:
                self._close_idle()
            except (UnknownScript, LoginRefused, Forbidden, Full):
                shortcut.until = 0.0
        reply = await asyncio.to_thread(self.run, script, keys, args, before=before, durable=True)
        # On Python 3.13, a thread that has ended at once gives the other tasks no turn.
        await asyncio.sleep(0)
        with suppress(IndexError):
            await self._shortcuts.allow(self._idle[-1])
        return reply

    def call(self, *command: Argument, blocks: float = 0, patience: float = 4.0) -> Any:
        """Return the raw reply to a command, which may block for `blocks` seconds."""
        return self._deliver(lambda wire, limit: wire.ask(command, limit), False, blocks, patience)

    def pipeline(self, commands: Sequence[Command], *, patience: float = 4.0) -> list[Any]:
        """Return the raw replies to commands in one round trip, or raise the first error."""
        if not commands:
            return []
        replies: list[Any] = self._deliver(
            lambda wire, limit: wire.ask_all(commands, limit), False, 0, patience
        )
        return replies

    def sibling(self, key: str) -> "Link":
        """A link for another key. The two share their login and what they know of the servers."""
        other = copy.copy(self)
        other._slot = slot_of(key)
        other._replicas = ReplicaWatch(self._dialer, self._topology, other._slot)
        other._start_afresh()
        return other

    def fail_fast(self) -> "Link":
        """This link, for a caller that can turn to another server.

        It raises `NotSent` at the first failure that shows a request to have had no effect. A
        request that may have run is sent again as usual.
        """
        other = copy.copy(self)
        other._fails_fast = True
        return other

    def node(self) -> str:
        """The address of the primary, as far as it is known."""
        try:
            return str(self._topology.primary(self._slot, time.monotonic() + BRIEF).address)
        except Transient as failure:
            raise self._unavailable(failure) from None

    def rotating_login(self) -> Login | None:
        """The login that the credentials function gives at present, if there is one that works."""
        with suppress(Transient, ConfigError):
            return self._dialer.rotating.current() if self._dialer.rotating else None
        return None

    def close(self) -> None:
        """Close the connections that are not in use. A later call opens new ones."""
        self._close_idle()
        self._topology.close()

    def _start_afresh(self) -> None:
        """Own nothing of another process: its sockets, or the permits that its threads held."""
        self._permits = Permits(MAX_CONNECTIONS)
        self._idle: deque[Wire] = deque()
        self._shortcuts = Shortcuts(self._url, MAX_CONNECTIONS)
        self._topology.close()
        self._pid = os.getpid()

    def _deliver(self, request: _Request, durable: Durable, blocks: float, patience: float) -> Any:
        """Send until the request succeeds, fails for good, or has used up its time."""
        if self._pid != os.getpid():
            self._start_afresh()
        # A command that is cut off late in a long block still deserves to be sent again.
        deadline = time.monotonic() + (max(patience, blocks + BRIEF) if blocks else patience)
        pause, may_have_run, added = _FIRST_PAUSE, False, 0.0
        while True:
            try:
                return self._attempt(request, durable, blocks, deadline)
            except LoginRefused:
                if self._dialer.rotating is None:
                    raise
                self._dialer.rotating.refresh_soon()
                failure: Transient = Refused("it refuses the login from the credentials function")
                may_have_run = True  # The refusal may have come while replicas were being asked.
            except Transient as error:
                failure = error
            self.failures += 1
            # What broke one connection has most likely broken its idle siblings.
            self._close_idle()
            self._topology.forget(self._slot, failure)
            now = time.monotonic()
            if isinstance(failure, Silent):
                self._silent_at[failure.address] = now
            may_have_run |= failure.may_have_run
            # Time that went into the caller's own work was no wait for Redis.
            worked = min(seconds_worked(), _MOST_ADDED_FOR_WORK)
            deadline, added = deadline + worked - added, worked
            if self._fails_fast and not may_have_run:
                raise NotSent(*self._unavailable(failure).args)
            if isinstance(failure, Absent) and self._url.kind in ("plain", "unix"):
                # No failover will help, and most often Redis was never started.
                deadline = min(deadline, now + patience / 4)
            if now + pause >= deadline:
                raise self._unavailable(failure)
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _attempt(self, request: _Request, durable: Durable, blocks: float, deadline: float) -> Any:
        """Send once, holding one of the pool's permits meanwhile."""
        permits = self._permits
        held: list[None] = []  # `Permits` says why this is no `with` block.
        primary = wire = None
        has_run = False
        try:
            if not permits.take(held, deadline):
                raise self._unavailable(Transient(f"all {MAX_CONNECTIONS} connections stayed busy"))
            primary = self._topology.primary(self._slot, deadline)
            wire = self._wire_to(primary.address, deadline)
            if self._dialer.rotating:
                self._dialer.renew_login(wire, allowance(deadline))
            reply = request(wire, allowance(deadline) + blocks)
            has_run = True
            if durable(reply) if callable(durable) else durable:
                self._replicas.confirm(wire, primary, deadline)
        except BaseException as error:
            if wire and isinstance(error, Rejected):
                self._idle.append(wire)
            elif wire:
                wire.close()
            if primary and isinstance(error, Transient):
                self._topology.ask_another_source(primary)
                # Only a refusal of the command itself shows that it has had no effect.
                error.may_have_run = has_run or bool(wire and not isinstance(error, Refused))
            raise
        else:
            self._idle.append(wire)
        finally:
            permits.free.extend(held)
        if self._silent_at:
            self._silent_at.pop(primary.address, None)
        if permits.waiters:
            permits.wake_next()
        return reply

    def _wire_to(self, address: Address, deadline: float) -> Wire:
        """A link that fails fast sends nothing into a connection that is likely to swallow it."""
        if self._fails_fast and (silent_at := self._silent_at.get(address)):
            if time.monotonic() < silent_at + _AVOID_SILENT_FOR:
                raise Transient(f"{address} has stopped answering")
            return self._dialer.open(address, BRIEF)
        try:
            while True:
                wire = self._idle.pop()
                if wire.address == address and not (self._fails_fast and wire.is_closed):
                    return wire
                wire.close()
        except IndexError:
            wire = self._dialer.open(address, allowance(deadline))
        if self._url.kind == "sentinel" and wire.role != b"master":
            wire.close()
            raise Refused(f"a Sentinel names {address} as the primary, but it is a replica")
        return wire

    def _close_idle(self) -> None:
        self._shortcuts.close()
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _unavailable(self, cause: Transient) -> Unavailable:
        text = f"Redis at {self.label} is unavailable: {cause}."
        if not isinstance(cause, Refused):
            tls = "with" if self._url.tls else "without"
            text += f" Check that it is running, at that address and {tls} TLS."
        return Unavailable(text)
