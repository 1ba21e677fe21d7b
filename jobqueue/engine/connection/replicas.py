"""Making sure that a write would survive a failover."""

import math
import re
import time
from typing import NamedTuple

from jobqueue.engine.connection.dialer import Dialer
from jobqueue.engine.connection.errors import Forbidden, Refused, Transient
from jobqueue.engine.connection.topology import Fixed, Primary, Topology
from jobqueue.engine.connection.url import Address
from jobqueue.engine.connection.wire import BRIEF, Wire, allowance
from jobqueue.model.errors import ConfigError
from jobqueue.model.log import log

# Seconds for a replica to confirm or answer, if it was well last time and if it was not.
_FULL_WAIT = BRIEF
_SHORT_WAIT = 0.05

# A replica that has caught up may be promoted, so it must soon be waited for again.
_RECHECK_LAGGING_AFTER = 0.5

# Seconds for which a count of a single server's replicas is trusted, by how it was made.
_COUNT_BY_INFO_LASTS = 5.0
_COUNT_BY_WAIT_LASTS = 60.0
_MORE_THAN_ANY = 1000
_HEALTHY_IN_INFO = re.compile(rb"^slave\d+:.*state=online.*lag=[0-5]\b", re.MULTILINE)


class _Lagging(NamedTuple):
    """Only `keeping_up` of this primary's replicas confirm writes; `silent` ones do not answer."""

    primary: Primary
    keeping_up: int
    silent: frozenset[Address]
    until: float


class ReplicaWatch:
    """Waits for every healthy replica, since any of them may be the one that is promoted.

    A replica that does not confirm a write has either been promoted already, which dooms the
    write, or is unwell, which Sentinel and Cluster take many seconds to report. Asking it tells
    the two apart, and an unwell one is left out so that it does not stall each call.

    Behind a plain URL the replicas can be counted, but not reached. There the write is sent once
    more on a new connection, which finds the new primary if the URL's name has moved to one.
    """

    def __init__(self, dialer: Dialer, topology: Topology, slot: int) -> None:
        self._dialer = dialer
        self._topology = topology
        self._slot = slot
        self._required = dialer.url.replicas
        self._is_single_server = isinstance(topology, Fixed)
        self._lagging: _Lagging | None = None
        self._counted, self._count_again_at = 0, -math.inf
        self.primary: Address | None = None
        self.expected = self._required or 0
        """How many replicas of `primary` had to confirm the last write."""

    def confirm(self, wire: Wire, primary: Primary, deadline: float) -> None:
        """Raise `Transient` unless the last write on `wire` is as safe as it can be made."""
        try:
            self.primary = primary.address
            if self._required is None:
                if not self._counted and time.monotonic() < self._count_again_at:
                    return  # A single server, which had no replicas a moment ago.
                self._await_healthy(wire, primary, deadline)
            elif self._required and _wait(wire, self._required, BRIEF, deadline) < self._required:
                raise Refused(f"fewer than {self._required} replicas confirmed the write")
        except Forbidden:
            if self._required:
                raise ConfigError(
                    f"Redis at {self._dialer.url} took the write, but does not allow WAIT. "
                    "Remove replicas= from the URL."
                ) from None
            # Without WAIT there is nothing more to do, and the write has been made.
            self._required = self.expected = 0
            log.warning(
                "Redis does not allow WAIT. A failover can lose the latest jobs. Grant this user "
                "+wait, or accept that with replicas=0 in the URL",
                redis=str(self._dialer.url),
            )

    def _await_healthy(self, wire: Wire, primary: Primary, deadline: float) -> None:
        everyone = self._count(wire, deadline) if self._is_single_server else len(primary.replicas)
        lagging = self._lagging
        if lagging and not lagging.primary.has_servers_of(primary):
            lagging = None
        self.expected = expected = min(lagging.keeping_up, everyone) if lagging else everyone
        if not everyone:
            return
        confirmed = _wait(wire, expected, _FULL_WAIT, deadline) if expected else 0
        if lagging and expected <= confirmed < everyone:
            # As many as before are behind. Now and then, see whether they have caught up.
            if time.monotonic() < lagging.until:
                return
            confirmed = _wait(wire, everyone, _SHORT_WAIT, deadline)
        if confirmed >= everyone:
            self._lagging = None
            return
        were_silent = lagging.silent if lagging else frozenset()
        silent = self._rule_out_failover(primary, were_silent, deadline)
        self._lagging = _Lagging(
            primary, confirmed, silent, time.monotonic() + _RECHECK_LAGGING_AFTER
        )
        if self._is_single_server and confirmed < expected:
            self._count_again_at = -math.inf
            raise Refused("a replica did not confirm the write")

    def _count(self, wire: Wire, deadline: float) -> int:
        """The healthy replicas of a server that no Sentinel or Cluster describes."""
        now = time.monotonic()
        if now >= self._count_again_at:
            try:
                info = wire.ask(("INFO", "replication"), allowance(deadline))
                self._counted, lasts = len(_HEALTHY_IN_INFO.findall(info)), _COUNT_BY_INFO_LASTS
            except Forbidden:
                # This way always takes its full time, so it is used less often.
                self._counted = _wait(wire, _MORE_THAN_ANY, _SHORT_WAIT, deadline)
                lasts = _COUNT_BY_WAIT_LASTS
            self._count_again_at = now + lasts
        return self._counted

    def _rule_out_failover(
        self, primary: Primary, were_silent: frozenset[Address], deadline: float
    ) -> frozenset[Address]:
        """Raise `Transient` if another server has taken over. Return the silent replicas."""
        silent = set()
        for replica in primary.replicas:
            if time.monotonic() >= deadline:
                raise Refused("its replicas did not confirm the write")
            try:
                probe = self._dialer.open(
                    replica, _SHORT_WAIT if replica in were_silent else _FULL_WAIT
                )
            except Transient:
                silent.add(replica)
                continue
            probe.close()
            if probe.role == b"master":
                raise Refused("a failover is under way")
        self._topology.forget(self._slot)
        if self._topology.primary(self._slot, deadline).address != primary.address:
            raise Refused("a failover is under way")
        return frozenset(silent)


def _wait(wire: Wire, replicas: int, seconds: float, deadline: float) -> int:
    # Redis ends the wait on its next tick, so the reply can be a little late.
    timeout = max(allowance(deadline), seconds + BRIEF / 2)
    confirmed: int = wire.ask(("WAIT", replicas, int(seconds * 1000)), timeout)
    return confirmed
