"""Finding the primary that holds a key.

Nothing here takes a lock, since a caller may be interrupted anywhere. Threads that ask at the same
time may overwrite a newer answer with an older one; the next refresh puts that right.
"""

import math
import re
import time
from abc import ABC, abstractmethod
from binascii import crc_hqx
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

from jobqueue.engine.connection.dialer import Dialer
from jobqueue.engine.connection.errors import Moved, Transient
from jobqueue.engine.connection.url import Address
from jobqueue.engine.connection.wire import BRIEF, Wire
from jobqueue.model.errors import ConfigError, JobQueueError

SLOTS = 16384

_REFRESH = 1.0


def slot_of(key: str) -> int:
    """A key's Cluster slot, which depends only on its hash tag if it has one."""
    tag = re.match(r"[^{]*\{([^}]+)\}", key)
    return crc_hqx((tag[1] if tag else key).encode(), 0) % SLOTS


class Primary(NamedTuple):
    """Where to write, and the healthy replicas that could take its place, as far as known."""

    address: Address
    replicas: tuple[Address, ...] = ()
    source: Address | None = None
    """The Sentinel or Cluster node that said so."""

    def has_servers_of(self, other: "Primary") -> bool:
        return self.address == other.address and set(self.replicas) == set(other.replicas)


class Fixed:
    """A single server, which is always where the URL says."""

    def __init__(self, address: Address) -> None:
        self._primary = Primary(address)

    def primary(self, slot: int, deadline: float) -> Primary:
        return self._primary

    def forget(self, slot: int, failure: Transient | None = None) -> None:
        """There is nowhere else to look."""

    def ask_another_source(self, failed: Primary) -> None:
        """There is nobody to ask."""

    def close(self) -> None:
        """There is no connection to close."""


class Discovered(ABC):
    """Primaries that other servers, the sources, know the way to."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._url = dialer.url
        self._sources = dialer.url.addresses
        self._idle: deque[Wire] = deque(maxlen=1)
        self._primaries: dict[int, Primary] = {}
        self._refresh_at = -math.inf

    def primary(self, slot: int, deadline: float) -> Primary:
        """The primary as of about a second ago, or as of now after `forget`."""
        known, now = self._primaries.get(slot), time.monotonic()
        if known is None:
            return self._locate(slot, deadline)
        if now >= self._refresh_at:
            # A demoted primary goes on taking writes, so only asking reveals a failover.
            # While no source answers, the primary that works is still the best guess.
            self._refresh_at = now + BRIEF + _REFRESH
            with suppress(Transient, JobQueueError):
                return self._locate(slot, now + BRIEF)
        return known

    def forget(self, slot: int, failure: Transient | None = None) -> None:
        """Have the next request look for the primary first."""
        self._primaries.pop(slot, None)
        if isinstance(failure, Moved):
            self._sources = (failure.owner, *self._others(failure.owner))

    def ask_another_source(self, failed: Primary) -> None:
        """A source that is cut off from the others goes on naming a primary that is gone."""
        if failed.source:
            self._sources = (*self._others(failed.source), failed.source)

    def close(self) -> None:
        with suppress(IndexError):
            self._idle.pop().close()

    @abstractmethod
    def _read(self, source: Wire, slots: list[int]) -> dict[int, Primary]:
        """Ask one source about these slots."""

    def _locate(self, slot: int, deadline: float) -> Primary:
        failures: list[Exception] = []
        for address in self._sources:
            try:
                primaries = self._consult(address, [slot, *self._primaries])
                if slot not in primaries:
                    raise Transient(f"{address} knows no owner of slot {slot}")
            except (Transient, JobQueueError) as failure:
                failures.append(failure)
                self._sources = (*self._others(address), address)
                if time.monotonic() >= deadline:
                    break
            else:
                self._primaries, self._refresh_at = primaries, time.monotonic() + _REFRESH
                return primaries[slot]
        for mistake in failures:
            if isinstance(mistake, ConfigError):
                raise mistake
        raise Transient(f"no server could name the primary: {failures[-1]}")

    def _consult(self, address: Address, slots: list[int]) -> dict[int, Primary]:
        try:
            wire = self._idle.pop()
        except IndexError:
            wire = None
        if wire is not None and wire.address != address:
            wire.close()
            wire = None
        wire = wire or self._dialer.open(address, BRIEF, sentinel=self._url.kind == "sentinel")
        try:
            primaries = self._read(wire, slots)
        except BaseException:
            wire.close()
            raise
        self._idle.append(wire)
        return primaries

    def _others(self, address: Address) -> list[Address]:
        return [other for other in self._sources if other != address]


class SentinelService(Discovered):
    """The one primary that the Sentinels name."""

    def _read(self, source: Wire, slots: list[int]) -> dict[int, Primary]:
        # Replicas first: a failover between the two questions must not pair the old primary with
        # the new one's replicas, which count as unhealthy at first and so would not be waited for.
        rows = source.ask(("SENTINEL", "REPLICAS", self._url.service), BRIEF)
        named = source.ask(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._url.service), BRIEF)
        if named is None:
            raise Transient(f"{source.address} has stopped watching the service")
        primary = Address(named[0].decode(), int(named[1]))
        replicas = [dict(zip(row[::2], row[1::2], strict=True)) for row in rows]
        # "disconnected" is no sign of ill health: being promoted cuts a replica's connections.
        healthy = [
            Address(replica[b"ip"].decode(), int(replica[b"port"]))
            for replica in replicas
            if replica[b"master-link-status"] == b"ok"
            and replica[b"slave-priority"] != b"0"
            and b"s_down" not in replica[b"flags"]
        ]
        others = tuple(address for address in healthy if address != primary)
        return dict.fromkeys(slots, Primary(primary, others, source.address))


class Cluster(Discovered):
    """The nodes that own the slots."""

    def _read(self, source: Wire, slots: list[int]) -> dict[int, Primary]:
        def address(node: list[Any]) -> Address:
            return Address(node[0].decode() if node[0] else source.address.host, node[1])

        self._dialer.renew_login(source, BRIEF)
        ranges = source.ask(("CLUSTER", "SLOTS"), BRIEF)
        # Any node can be a source, so the link outlives the ones in its URL.
        nodes = [address(node) for _, _, *owners in ranges for node in owners]
        known = dict.fromkeys([*nodes, *self._url.addresses])
        # The order is kept, so that a source that has misled us stays last.
        in_order = [each for each in self._sources if each in known]
        self._sources = tuple(dict.fromkeys([source.address, *in_order, *known]))
        return {
            slot: Primary(address(primary), tuple(map(address, replicas)), source.address)
            for first, last, primary, *replicas in ranges
            for slot in slots
            if first <= slot <= last
        }


Topology = Fixed | Discovered


def topology_of(dialer: Dialer) -> Topology:
    if dialer.url.kind == "sentinel":
        return SentinelService(dialer)
    if dialer.url.kind == "cluster":
        return Cluster(dialer)
    return Fixed(dialer.url.addresses[0])
