"""The way to a namespace's primary: a bounded pool of connections, and resending."""

import copy
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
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
from jobqueue.engine.connection.topology import slot_of, topology_of
from jobqueue.engine.connection.url import Address, Login, Url
from jobqueue.engine.connection.wire import BRIEF, Argument, Wire, allowance, seconds_worked
from jobqueue.model.errors import ConfigError, Unavailable
from jobqueue.model.on_demand import asyncio

__all__ = ["MAX_CONNECTIONS", "Credentials", "Link", "NotSent", "Rejected"]

MAX_CONNECTIONS = 16

_MOST_ADDED_FOR_WORK = 240.0
"""A call must not be sent again after its receipt, which lasts 300 s, has expired."""

_FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 0.2
_AVOID_SILENT_FOR = 5.0
_SHORTCUT_LASTS = 0.25
"""Seconds after an ordinary call for which an event loop may send by itself. See `arun`."""

Command = tuple[Argument, ...]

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
        self._url = url
        self._is_hurried = False
        self._silent_at: dict[Address, float] = {}
        """When each server that has not answered since last fell silent. Siblings share it."""
        self._slot = slot_of(key)
        self._dialer = dialer or Dialer(url, credentials)
        self._topology = topology_of(self._dialer)
        self._replicas = ReplicaWatch(self._dialer, self._topology, self._slot)
        self._shortcut_until = 0.0
        self._pid = os.getpid()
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

        The commands in `before` precede it on its connection, and are resent with it.
        """
        return self._deliver((len(keys), *keys, *args), script, durable, 0, patience, before)[-1]

    async def arun(
        self,
        script: Script,
        keys: Sequence[bytes],
        args: Sequence[bytes],
        *,
        before: Sequence[Command] = (),
    ) -> Any:
        """A durable `run` that does not block the event loop.

        A thread costs more than the call itself. So for a short while after `run` has found all to
        be well, the loop sends by itself, and it hands whatever goes wrong back to `run`.
        """
        if not before and time.monotonic() < self._shortcut_until and self._pid == os.getpid():
            with suppress(Transient, UnknownScript, LoginRefused, Forbidden, Full):
                return await self._shortcut(script, (len(keys), *keys, *args))
        self._shortcut_until = 0.0
        reply = await asyncio.to_thread(self.run, script, keys, args, before=before, durable=True)
        # On Python 3.13, a thread that has ended at once gives the other tasks no turn.
        await asyncio.sleep(0)
        # A hurried link must know whether a request may have run, so it takes no shortcut.
        if not self._is_hurried:
            self._shortcut_until = time.monotonic() + _SHORTCUT_LASTS
        return reply

    def call(self, *command: Argument, blocks: float = 0, patience: float = 4.0) -> Any:
        """Return the raw reply to a command, which may block for `blocks` seconds."""
        return self._deliver(command, None, False, blocks, patience, ())[-1]

    def pipeline(self, commands: Sequence[Command], *, patience: float = 4.0) -> list[Any]:
        """Return the raw replies to several commands, or raise the first one's error."""
        if not commands:
            return []
        return self._deliver(commands[-1], None, False, 0, patience, commands[:-1])

    def sibling(self, key: str) -> "Link":
        """A link for another key. The two share their login and what they know of the servers."""
        other = copy.copy(self)
        other._slot = slot_of(key)
        other._replicas = ReplicaWatch(self._dialer, self._topology, other._slot)
        other._start_afresh()
        return other

    def hurried(self) -> "Link":
        """This link, for a caller that can turn to another server.

        It raises `NotSent` at the first failure that shows a request to have had no effect. A
        request that may have run is sent again as usual.
        """
        twin = copy.copy(self)
        twin._is_hurried, twin._shortcut_until = True, 0.0
        return twin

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
        self._topology.close()
        self._pid = os.getpid()

    async def _shortcut(self, script: Script, arguments: tuple[Argument, ...]) -> Any:
        wire = self._idle_wire_for_a_loop()
        replicas = self._replicas.expected
        # A time limit that costs less than `asyncio.timeout`: the call then raises `Transient`.
        timer = asyncio.get_running_loop().call_later(BRIEF, wire.shut)
        try:
            reply = await wire.aask(script.command(wire, arguments))
            if replicas and await wire.aask(("WAIT", replicas, int(BRIEF * 1000))) < replicas:
                raise Transient("a replica did not confirm the write")
        except BaseException:
            wire.close()
            raise
        finally:
            timer.cancel()
        self._idle.append(wire)
        return reply

    def _idle_wire_for_a_loop(self) -> Wire:
        with suppress(IndexError):
            wire = self._idle.pop()
            if wire.suits_a_loop and wire.address == self._replicas.primary:
                return wire
            self._idle.append(wire)
        raise Transient("no idle connection suits an event loop")

    def _deliver(
        self,
        command: tuple[Argument, ...],
        script: Script | None,
        durable: Durable,
        blocks: float,
        patience: float,
        before: Sequence[Command],
    ) -> list[Any]:
        """With a `script`, `command` is only its arguments."""
        if self._pid != os.getpid():
            self._start_afresh()
        # A command that is cut off late in a long block still deserves to be sent again.
        deadline = time.monotonic() + (max(patience, blocks + BRIEF) if blocks else patience)
        pause, may_have_run, added = _FIRST_PAUSE, False, 0.0
        while True:
            try:
                return self._attempt(command, script, durable, blocks, deadline, before)
            except LoginRefused:
                if self._dialer.rotating is None:
                    raise
                self._dialer.rotating.doubt()
                failure: Transient = Refused("it refuses the login from the credentials function")
                may_have_run = True  # The refusal may have come while replicas were being asked.
            except Transient as error:
                failure = error
            # What broke one connection has most likely broken its idle siblings.
            self._close_idle()
            self._topology.doubt(self._slot, failure)
            now = time.monotonic()
            if isinstance(failure, Silent):
                self._silent_at[failure.address] = now
            may_have_run |= failure.may_have_run
            # Time that went into the caller's own work was no wait for Redis.
            worked = min(seconds_worked(), _MOST_ADDED_FOR_WORK)
            deadline, added = deadline + worked - added, worked
            if self._is_hurried and not may_have_run:
                raise NotSent(*self._unavailable(failure).args)
            if isinstance(failure, Absent) and self._url.kind in ("plain", "unix"):
                # No failover will help, and most often Redis was never started.
                deadline = min(deadline, now + patience / 4)
            if now + pause >= deadline:
                raise self._unavailable(failure)
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _attempt(
        self,
        command: tuple[Argument, ...],
        script: Script | None,
        durable: Durable,
        blocks: float,
        deadline: float,
        before: Sequence[Command],
    ) -> list[Any]:
        """Send once, holding one of the pool's permits meanwhile."""
        permits = self._permits
        held: list[None] = []  # `Permits` says why this is no `with` block.
        try:
            if not permits.take(held, deadline):
                raise self._unavailable(Transient(f"all {MAX_CONNECTIONS} connections stayed busy"))
            primary = self._topology.primary(self._slot, deadline)
            wire = self._wire_to(primary.address, deadline)
            has_run = False
            try:
                if self._dialer.rotating:
                    self._dialer.renew_login(wire, allowance(deadline))
                timeout = allowance(deadline) + blocks
                replies = [wire.ask(earlier, timeout) for earlier in before]
                reply = script.run(wire, command, timeout) if script else wire.ask(command, timeout)
                has_run = True
                if durable(reply) if callable(durable) else durable:
                    self._replicas.confirm(wire, primary, deadline)
            except Rejected:
                self._idle.append(wire)
                raise
            except BaseException as error:
                wire.close()
                if isinstance(error, Transient):
                    # Only a refusal of the command itself shows that it has had no effect.
                    error.may_have_run = has_run or not isinstance(error, Refused)
                raise
            self._idle.append(wire)
            if self._silent_at:
                self._silent_at.pop(primary.address, None)
        finally:
            permits.free.extend(held)
        if permits.waiters:
            permits.wake_next()
        return [*replies, reply]

    def _wire_to(self, address: Address, deadline: float) -> Wire:
        """A hurried link sends nothing into a connection that is likely to swallow it."""
        if self._is_hurried and (silent_at := self._silent_at.get(address)):
            if time.monotonic() < silent_at + _AVOID_SILENT_FOR:
                raise Transient(f"{address} has stopped answering")
            return self._dialer.open(address, BRIEF)
        try:
            while True:
                wire = self._idle.pop()
                if wire.address == address and not (self._is_hurried and wire.is_closed):
                    return wire
                wire.close()
        except IndexError:
            return self._dialer.open(address, allowance(deadline))

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _unavailable(self, cause: Transient) -> Unavailable:
        text = f"Redis at {self.label} is unavailable: {cause}."
        if not isinstance(cause, Refused):
            tls = "with" if self._url.tls else "without"
            text += f" Check that it is running, at that address and {tls} TLS."
        return Unavailable(text)
