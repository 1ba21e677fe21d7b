"""A child's holder for a namespace that has, or may come to have, several partitions.

It splits each report among the partitions that the jobs came from, and merges their replies.
Partitions take turns at filling the free slots. One that is down keeps its part of the reports
until it is back, and holds up no other.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from jobqueue.engine.store import Request, Store
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Reply, Report
from jobqueue.model import clock
from jobqueue.model.envelope import HOME
from jobqueue.model.errors import ConfigError, JobQueueError, Unavailable
from jobqueue.model.log import log
from jobqueue.partitions import moving, pointers
from jobqueue.partitions.namespace import Namespace
from jobqueue.partitions.partition import Partition, Repartitioned
from jobqueue.worker.loop.pacing import CALL_EVERY, Pace
from jobqueue.worker.loop.wakeups import BLOCK, POLL
from jobqueue.worker.threads import start_thread

TURN = 0.25
"""How long one partition goes first. Meanwhile a single call can both settle and claim."""
_REVIEW_EVERY = 60.0
"""Seconds between two looks for pointers that are due for review."""

_BY_JOB = ("succeeded", "decided", "handed_back", "stopped", "asking", "notes")
_JOINED = (
    "ids",
    "claims",
    "admitted",
    "refused_notes",
    "watched",
    "cancelling",
    "probes",
    "events",
    "bodiless",
)


class PartitionedHolder(Holder):
    """While the namespace has no partitions, it is just a `Holder`."""

    def __init__(self, namespace: Namespace, *arguments: Any, **options: Any) -> None:
        super().__init__(namespace, *arguments, **options)
        self._namespace = namespace
        self._arguments, self._options = arguments, options
        self._history_bounds: tuple[float, int] | None = None
        self._guards: tuple[str, Mapping[str, Request]] | None = None
        self._partitions: Sequence[Partition] = ()
        self._shares: list[_Share] = []
        self._origins: dict[bytes, _Share] = {}
        """Where each held job has come from, if it came since there were partitions."""
        self._probe_origins: dict[str, _Share] = {}
        self._first, self._turn_ends = 0, 0.0
        self._clock_offset = clock.time() - clock.monotonic()
        self._found: set[bytes] = set()

    def exchange(self, report: Report, want: int) -> Reply:
        if not self._shares and not self._namespace.needs_routing:
            with suppress(Repartitioned):
                return super().exchange(report, want)
        self._follow_layout()
        fresh = self._split(report)
        merged = Reply(0, None, False, [], [], admitted=[])
        for share in self._to_call(lambda: want > len(merged.ids)):
            self._call(share, want - len(merged.ids), fresh.get(share), merged)
        for share in self._shares if want else ():
            share.listen()
        return self._completed(merged)

    @property
    def has_unsent_reports(self) -> bool:
        return any(any(share.unsent) for share in self._shares)

    def declare_guards(self, app: str, declared: Mapping[str, Request]) -> None:
        super().declare_guards(app, declared)
        self._guards = app, declared

    def keep_history(self, age: float, size: int) -> None:
        super().keep_history(age, size)
        self._history_bounds = age, size

    def wait_for_wakeup(self, seconds: float) -> bool:
        if not self._shares:
            return super().wait_for_wakeup(seconds)
        clock.sleep(seconds)  # Each partition has a listener of its own.
        return False

    def held(self) -> set[bytes]:
        if not self._shares:
            return super().held()
        found, self._found = self._found, set()
        return found

    def store_of(self, id: bytes) -> Store:
        if share := self._origins.get(id):
            return share.partition
        # A hook job reads the notes of the job that has failed.
        stores = self.store.stores_of(id.decode()) if self._shares else ()
        with_notes = (each for each in stores if each.call("EXISTS", each.keys.notes(id.decode())))
        return next(with_notes, self.store)

    def _follow_layout(self) -> None:
        partitions = self._namespace.routes()
        if partitions == self._partitions:
            return
        for partition in partitions[len(self._shares) :]:
            holder = Holder(partition, *self._arguments, **self._options)
            if self._guards:
                holder.declare_guards(*self._guards)
            if partition.number == HOME:
                holder.calls = self.calls  # It may have been called before there were partitions.
            self._shares.append(_Share(holder, partition, self))
        for share, partition in zip(self._shares, partitions, strict=True):
            share.partition, share.holder.store = partition, partition.fail_fast
            if self._history_bounds:
                share.holder.keep_history(*self._history_bounds)
        self._partitions, self._first = partitions, 0

    def _split(self, report: Report) -> dict["_Share", Report]:
        parts: dict[_Share, Report] = defaultdict(Report)
        home = self._shares[0]
        for name in _BY_JOB:
            for item in getattr(report, name):
                id = item if isinstance(item, bytes) else item[0]
                getattr(parts[self._origins.get(id, home)], name).append(item)
        for run in report.runs:
            parts[self._origins.get(run.id, home)].runs.append(run)
        for guard, is_up in report.probed.items():
            parts[self._probe_origins.pop(guard, home)].probed[guard] = is_up
        for share in {home, *self._origins.values()} if report.lists_cancelling else ():
            if share.is_up:
                parts[share].lists_cancelling = True
        if report.statistics:
            # Any partition will do, as queries add them up.
            part = parts[next(iter(parts), self._shares[self._first])]
            part.statistics = report.statistics
        for share, part in parts.items():
            share.unsent.append(part)
        return parts

    def _to_call(self, has_room: Callable[[], bool]) -> Iterator["_Share"]:
        now, count = clock.monotonic(), len(self._shares)
        if now >= self._turn_ends and has_room():
            later = (number % count for number in range(self._first + 1, self._first + count))
            self._first = next((n for n in later if self._shares[n].has_work), self._first)
            self._turn_ends = now + TURN
        for share in self._shares[self._first :] + self._shares[: self._first]:
            is_due = share.unsent or now >= share.call_at
            if share.is_up and (is_due or (share.has_work and has_room())):
                yield share

    def _call(self, share: "_Share", want: int, fresh: Report | None, merged: Reply) -> None:
        if not share.unsent:
            # Redis takes the next call for a repeat of one that fails, so an empty one is kept too.
            share.unsent.append(Report())
        report = share.unsent[0]
        if len(share.unsent) > 1:
            want = 0  # More jobs would bring more reports, and it would never catch up.
        share.holder.probes = self.probes
        try:
            # Each is about to be admitted anew, parked or sent on.
            self._forget_origins(share, [id for id, _ in report.asking])
            reply = share.exchange(report, want, len(self._origins))
            self._clock_offset = reply.now - clock.monotonic()
            self._note_origins(share, report, reply)
            if report is not fresh and reply.admitted:
                # The child has long taken these jobs for parked.
                share.unsent.append(Report(handed_back=list(reply.admitted)))
                reply.admitted = ()
            for name in _JOINED:
                if items := getattr(reply, name):
                    setattr(merged, name, [*getattr(merged, name), *items])
            if not share.in_step:
                self._compare(share)
        except Repartitioned:
            share.call_at = 0
        except (Unavailable, ConfigError) as error:
            share.go_down(error)

    def _compare(self, share: "_Share") -> None:
        found = share.compare()
        # The original of a job that has been sent on has the same id as the job itself.
        if originals := {id for id in found if self._origins.get(id, share) is not share}:
            share.unsent.append(Report(handed_back=list(originals)))
        self._origins.update(dict.fromkeys(found - originals, share))
        self._found |= found - originals

    def _note_origins(self, share: "_Share", report: Report, reply: Reply) -> None:
        ended = [id for id, how in report.decided if not getattr(how, "still_running", False)]
        left = [*report.succeeded, *report.handed_back, *report.stopped, *ended]
        self._forget_origins(share, left)
        self._origins.update(dict.fromkeys((*reply.ids, *reply.admitted), share))
        self._probe_origins.update((probe.guard, share) for probe in reply.probes)

    def _forget_origins(self, share: "_Share", ids: list[bytes]) -> None:
        for id in ids:
            if self._origins.get(id) is share:
                del self._origins[id]

    def _completed(self, merged: Reply) -> Reply:
        now, up = clock.monotonic(), [share for share in self._shares if share.is_up]
        call_at = min((now if each.unsent else each.call_at for each in up), default=now + POLL)
        merged.now, merged.next_due = now + self._clock_offset, call_at + self._clock_offset
        merged.work_left = any(share.has_work for share in up)
        merged.in_step = not self._found
        merged.unsent_notes = [
            note.id for share in self._shares for part in share.unsent for note in part.notes
        ]
        return merged


class _Share:
    """The holder's dealings with one partition. Its thread waits for work, or for the node."""

    def __init__(self, holder: Holder, partition: Partition, owner: PartitionedHolder) -> None:
        self.holder, self.partition = holder, partition
        self.unsent: deque[Report] = deque()
        self.is_up = self.has_work = self.in_step = True
        self.call_at = 0.0
        self._owner = owner
        self._pace = Pace(slots=1)
        """Says when jobs come so steadily that it polls, and does not wake for each."""
        self._review_at = 0.0
        self._wanted = threading.Event()
        start_thread(self._watch, f"jobqueue-partition-{partition.number}")

    def exchange(self, report: Report, want: int, held: int) -> Reply:
        """`held` counts the child's jobs from all partitions."""
        if report.asking:
            moving.send_on_asking(self.partition, self.holder.id, report)
        # Set before the call, so that a wake-up that comes during it is not overwritten.
        self.call_at = clock.monotonic() + POLL
        reply = self.holder.exchange(report, want)
        self.unsent.popleft()
        if reply.next_due is not None:
            self.call_at = min(self.call_at, clock.monotonic() + reply.next_due - reply.now)
        self._pace.note_reply(
            bool(reply.ids), reply.work_left, held + len(reply.ids) - len(report.succeeded)
        )
        if self._pace.is_polling:
            self.call_at = min(self.call_at, clock.monotonic() + CALL_EVERY)
        self.has_work = reply.work_left
        self.in_step &= reply.in_step
        if left_over := moving.send_on_claimed(self.partition, self.holder.id, reply):
            self.unsent.append(left_over)
        if clock.monotonic() >= self._review_at:
            self._review_pointers()
        return reply

    def _review_pointers(self) -> None:
        self._review_at = clock.monotonic() + _REVIEW_EVERY
        with suppress(JobQueueError, Repartitioned):  # They come up again.
            has_more = pointers.review(self.partition.fail_fast, "ids")
            if self.partition.number == HOME:
                has_more |= pointers.review(self.partition.fail_fast, "names")
            if has_more:
                self._review_at = self.call_at = 0

    def compare(self) -> set[bytes]:
        """What Redis takes to be held here, but for the jobs that it has yet to hear about."""
        found = self.holder.held()
        for report in self.unsent:
            found -= {*report.succeeded, *report.handed_back, *report.stopped}
            found -= {id for id, _ in (*report.decided, *report.asking)}
        self.in_step = True
        return found

    def listen(self) -> None:
        if not (self.has_work or self._pace.is_polling or self._wanted.is_set()):
            self._wanted.set()

    def go_down(self, error: Exception) -> None:
        self._outage, self.is_up = str(error), False
        self._wanted.set()

    def _watch(self) -> None:
        while self._wanted.wait():
            if not self.is_up:
                self._await_node()
            elif not self.holder.wait_for_wakeup(BLOCK):
                continue
            self._wanted.clear()
            self.call_at, self.is_up = 0, True
            self._owner.on_wakeup()

    def _await_node(self) -> None:
        number, has_complained = self.partition.number, False
        while True:
            clock.sleep(0.1)
            with suppress(JobQueueError):
                self.partition.catch_up()
                break
            if not has_complained:
                log.warning("waiting for Redis", partition=number, error=self._outage)
                has_complained = True
        if has_complained:
            log.info("Redis is back", partition=number)
