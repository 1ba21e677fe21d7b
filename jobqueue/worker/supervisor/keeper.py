"""The parent's dealings with Redis, on a thread of their own so that an outage delays no signal."""

import math
import os
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple, Protocol

from jobqueue.admin.server import check_server
from jobqueue.engine import scripts
from jobqueue.engine.queries import fleet_queries
from jobqueue.engine.transitions import leases
from jobqueue.engine.transitions.leases import Beat, Death
from jobqueue.model import clock
from jobqueue.model.errors import Unavailable
from jobqueue.model.log import log
from jobqueue.model.names import new_id
from jobqueue.partitions.partition import Home, Partition
from jobqueue.worker.protocol.launch import Loaded
from jobqueue.worker.protocol.options import WorkerOptions
from jobqueue.worker.protocol.remaining import has_work
from jobqueue.worker.supervisor.process import logins
from jobqueue.worker.threads import start_thread

BEATS_PER_LEASE = 6
_LONGEST_GAP = 2
"""In periods between beats. After a longer gap, contact with Redis counts as broken."""
_CONTACT_BEFORE_RECOVERING = 1.9
"""Just under two periods. After an outage every lease has expired, and the living need time."""
_RETRY_IN_AN_OUTAGE = 0.1
_REPEAT_COMPLAINTS_AFTER = 60.0


class Owner(Protocol):
    """The parent, as a keeper calls it from its own thread. See `leases.heartbeat`."""

    def describe(self, keeper: "Keeper") -> dict[str, Any]: ...
    def heard(self, keeper: "Keeper", beat: Beat, work_remains: bool) -> None: ...


class _Contact(NamedTuple):
    """An unbroken series of beats that one partition has answered."""

    first_at: float
    last_at: float


class Keeper:
    """Renews the leases of living children, and recovers the jobs of dead ones anywhere.

    It serves one namespace on one Redis. A worker has two for a while if a reload changes those.
    """

    def __init__(self, app: Loaded, options: WorkerOptions, owner: Owner) -> None:
        host = re.sub(r"[^\w.-]", "", socket.gethostname(), flags=re.ASCII)[:24]
        self.id = f"{host}-{os.getpid()}-{new_id()[:4]}"
        credentials = (lambda: logins[app.url]) if app.has_credentials else None
        self.store = Home(app.url, app.namespace, credentials)
        self.holders: set[str] = set()
        """The living, and the dead whose jobs Redis has not yet taken back."""
        self.deaths: list[Death] = []
        """Each stays here until Redis has taken its jobs back, and the owner has heard of it."""
        self._options, self._owner, self._declared_queues = options, owner, app.queues
        self._numbers = count(1)
        self._period = options.lease / BEATS_PER_LEASE
        self._nudged = threading.Event()
        self._leaving = False
        self._contact: dict[int, _Contact] = {}
        self._has_advised = False
        self._complained_at: dict[str, float] = {}

    def start(self) -> None:
        # A deploy may replace or delete our own files long before these are first needed.
        for script in ("heartbeat", "overview", "recover", "swap_format"):
            scripts.load(script)
        self.thread = start_thread(self._run, "jobqueue-keeper")

    def new_holder(self) -> str:
        holder = f"{self.id}.{next(self._numbers)}"
        self.holders.add(holder)
        self.nudge()
        return holder

    def report_death(self, death: Death) -> None:
        self.deaths.append(death)
        self.nudge()

    def nudge(self) -> None:
        """Starts the next round at once."""
        self._nudged.set()

    def leave(self) -> None:
        self._leaving = True
        self.nudge()

    def _run(self) -> None:
        while not self._leaving:
            self._nudged.clear()
            try:
                with self._despite_errors("could not renew the leases"):
                    self._do_a_round()
            except Unavailable as error:
                # The children say that they are waiting for Redis.
                log.debug("could not renew the leases", error=str(error))
                self._nudged.wait(_RETRY_IN_AN_OUTAGE)
            else:
                self._nudged.wait(self._period)
        self._sign_off()

    def _sign_off(self) -> None:
        """The worker has a lease of its own. Ending that takes it off the list of workers."""
        for partition in self._partitions():
            try:
                for death in (*self.deaths, Death(self.id, "its worker stopped")):
                    self._recover(partition, death)
            except Unavailable as error:
                log.warning("its jobs will be recovered when their lease ends", error=str(error))
        self.store.close()

    def _partitions(self) -> list[Partition]:
        """Each has leases of its own, and one that is down must not hold up the others."""
        return [each.fail_fast for each in self.store.partitions] or [self.store]

    def _do_a_round(self) -> None:
        """One round. No other step's failure keeps the heartbeat from being sent."""
        if not any(partition.number in self._contact for partition in self._partitions()):
            self.store.connect()  # Learns the partitions, even while the home is down.
        deaths, beats, outage = list(self.deaths), [], None
        gone_everywhere = {death.holder for death in deaths}
        for partition in self._partitions():
            try:
                gone = {death.holder for death in deaths if self._recover(partition, death)}
                beats.append(self._beat(partition, gone))
            except Unavailable as error:
                self._contact.pop(partition.number, None)
                gone, outage = set(), error
            gone_everywhere &= gone
        if outage and not beats:
            raise outage
        self.holders -= gone_everywhere
        if not self._has_advised and not outage:
            with self._despite_errors("could not check Redis's settings"):
                self._advise()
            self._has_advised = True
        work_remains = False
        if self._options.stop_when_empty:
            # A partition that is down may have work.
            work_remains = outage is not None or has_work(self.store, self._options.queues)
        self._owner.heard(self, _merged(beats), work_remains)
        for death in deaths:
            if death.holder in gone_everywhere:
                self.deaths.remove(death)

    def _beat(self, partition: Partition, gone: set[str]) -> Beat:
        info, options = self._owner.describe(self), self._options
        holders = list(self.holders - gone)
        beat = leases.heartbeat(partition, self.id, info, holders, options.lease, options.queues)
        if self._extend_contact(partition) >= _CONTACT_BEFORE_RECOVERING * self._period:
            for holder in beat.expired:
                self._recover_expired(partition, holder)
        return beat

    def _extend_contact(self, partition: Partition) -> float:
        """Returns the seconds for which the partition has answered without a break."""
        now = clock.monotonic()
        first_at, last_at = self._contact.get(partition.number, _Contact(now, now))
        if now - last_at > _LONGEST_GAP * self._period:
            first_at = now
        self._contact[partition.number] = _Contact(first_at, now)
        return now - first_at

    def _recover(self, partition: Partition, death: Death) -> bool:
        with self._despite_errors("could not recover the jobs of a process", worker=death.holder):
            leases.recover(partition, death)
            return True
        return False

    def _recover_expired(self, partition: Partition, holder: str) -> None:
        with self._despite_errors("could not recover the jobs of a silent worker", worker=holder):
            if jobs := leases.recover_expired(partition, holder):
                log.warning("recovered the jobs of a silent worker", worker=holder, jobs=jobs)
            # A beat lists only some of the expired leases, so ask again for the rest.
            self.nudge()

    @contextmanager
    def _despite_errors(self, complaint: str, **fields: str) -> Iterator[None]:
        """Logs any error but an outage, once a minute, and leaves the step for the next round."""
        try:
            yield
        except Unavailable:
            raise
        except Exception as error:
            last = self._complained_at.get(complaint, -math.inf)
            if clock.monotonic() - last >= _REPEAT_COMPLAINTS_AFTER:
                self._complained_at[complaint] = clock.monotonic()
                log.error(complaint, error=f"{type(error).__name__}: {error}", **fields)

    def _advise(self) -> None:
        """Once, when Redis first answers."""
        # No worker could save a job that Redis evicts.
        for finding in check_server(fleet_queries.server_info(self.store)):
            if finding.check == "eviction" and finding.verdict in ("warning", "problem"):
                log.warning(finding.text)
        # An unknown queue is no error, since a dispatch may yet name it.
        known = set(self._declared_queues)
        if set(self._options.queues) - known:
            known |= set(fleet_queries.overview(self.store).queues)
        for queue in self._options.queues:
            if queue not in known:
                names = ",".join(sorted(known)[:20])
                log.warning("no job has used this queue; check --queue", queue=queue, known=names)


def _merged(beats: list[Beat]) -> Beat:
    return replace(
        beats[-1],
        restart_asked_at=max(beat.restart_asked_at for beat in beats),
        reload_asked_at=max(beat.reload_asked_at for beat in beats),
        revoked=[holder for beat in beats for holder in beat.revoked],
        has_suspects=any(beat.has_suspects for beat in beats),
    )
