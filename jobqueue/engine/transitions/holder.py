"""The transitions of a process that holds jobs: settling, claiming and keeping notes."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby, repeat
from typing import Any

from pydantic_core import to_json

from jobqueue.engine import sealing
from jobqueue.engine.bodies import fetch
from jobqueue.engine.cipher import Cipher, cipher_of
from jobqueue.engine.connection.link import Rejected
from jobqueue.engine.queries.note_queries import TIME_DIGITS, read_notes, steps_in
from jobqueue.engine.queries.reading import loads, scan
from jobqueue.engine.store import Request, Store, milliseconds
from jobqueue.engine.transitions.messages import Claim, Note, Probe, Reply, Report
from jobqueue.engine.transitions.outcomes import outcome_of, read_record
from jobqueue.history import packing as history
from jobqueue.model import clock
from jobqueue.model.errors import JobQueueError
from jobqueue.model.outcomes import Cancelled, Errored, Record, Skipped

_TIMERS_EVERY = 20
"""While there are jobs to claim, an exchange looks at the timers only this many ms apart."""
_TIMERS_AT_THE_LATEST = 30
"""After this many ms with no other reason to call, a holder calls just to check the timers."""
_TIMERS_NOT_CHECKED = -1
_PAUSE_AFTER_AN_ERROR = 0.1


class LeaseLost(JobQueueError):
    """This holder's jobs have been given to others."""


class Holder:
    def __init__(
        self,
        store: Store,
        id: str,
        lease: float,
        served: Sequence[str] = (),
        alone: bool = False,
        weights: Mapping[str, int] | None = None,
    ) -> None:
        """Without `served` it claims from every queue, and without `weights` in strict order."""
        self.store = store
        self.id = id
        self.served = served
        self.weights = weights
        self.probes: Sequence[str] = ()
        """The templates of the breakers whose `probe` functions this process can call."""
        self.calls = 0
        self.on_wakeup: Callable[[], None] = lambda: None
        """For a holder that learns of work outside `wait_for_wakeup`."""
        self._constants: Request = {"holder": id, "lease": milliseconds(lease)}
        self._constants |= {"alone": True} if alone else {}
        self._unpublished: Request | None = None
        self._check_timers_at = self._call_for_timers_at = 0
        self._history: Request = {}
        self._saved_slot: Request | None = None
        self._overrunning: set[bytes] = set()
        """The runs that it has reported as going on after their outcome, and not yet as stopped."""
        self._usage = dict.fromkeys(weights or (), 0.0)
        """How many jobs each weighted queue has had, divided by its weight."""

    def exchange(self, report: Report, want: int) -> Reply:
        """Settles and claims. If it raises `Unavailable`, call again with the same report."""
        if self._unpublished:
            self.store.run("publish_guards", self._unpublished)
            self._unpublished, self._check_timers_at = None, 0
        cipher = cipher_of(self.store)
        request = {**self._constants, "call": self.calls + 1, "want": want}
        request["check_timers_at"] = self._check_timers_at
        self._add_sources(request)
        if report.succeeded:
            request["succeeded"] = report.succeeded
        if report.lists_cancelling:
            request["lists_cancelling"] = True
        if report.statistics:
            request["statistics"] = report.statistics
        if report.decided or report.handed_back:
            request["connection"] = self.store.link.label
            request["outcomes"] = [outcome_of(*decided, cipher) for decided in report.decided]
            self._overrunning.update(o["id"] for o in request["outcomes"] if o.get("still_running"))
            request["outcomes"] += [
                {"id": id, "action": "hand_back"} for id in reversed(report.handed_back)
            ]
        if report.asking:
            request["asking"] = _asked_alike(report.asking)
        if report.stopped or report.probed:
            request |= {"stopped": report.stopped, "probed": report.probed}
            self._overrunning.difference_update(report.stopped)
        if self._overrunning:
            request["overrunning"] = list(self._overrunning)
        values: list[bytes] = []
        must_survive_failover = False
        if report.notes:
            request["notes"] = [_note(note, cipher) for note in report.notes]
            values = [_note_value(note, cipher) for note in report.notes]
            must_survive_failover = any(note.must_survive_failover for note in report.notes)
        if self._history:
            self._add_history(report, request, values)
        try:
            durable = must_survive_failover or _gives_an_ordered_job
            reply = self.store.run("exchange", request, values, durable)
        except Rejected as rejection:
            raise LeaseLost(str(rejection)) from None
        if b"has_large_bodies" in reply[4]:
            for _, ids, bodies, *_ in reply[2]:
                fetch(self.store, ids, bodies)
        if cipher:
            for _, _, bodies, *_ in reply[2]:
                bodies[:] = [sealing.opened_body(self.store, body) for body in bodies]
        self.calls += 1
        if self._history and reply[0] >= self._history["tidy_at"]:
            self._history["tidy_at"] = history.next_tidying(self._history, reply[0])
        return self._read_reply(*reply)

    @property
    def has_unsent_reports(self) -> bool:
        return False

    def declare_guards(self, app: str, declared: Mapping[str, Request]) -> None:
        """Has the next exchange publish the app's guards, so that changes reach parked jobs."""
        self._unpublished = {"app": app, "guards": declared}
        self.probes = [template for template, guard in declared.items() if guard["has_probe"]]

    def keep_history(self, age: float, size: int) -> None:
        """`size` is the whole namespace's."""
        self._history = history.bounds(age, size // self.store.count)

    def wait_for_wakeup(self, seconds: float) -> bool:
        """Blocks until there may be work. A lost wake-up costs only time, as holders also poll."""
        keys = self.store.keys
        wake_keys = [keys.wake(queue) for queue in self.served] or [keys["wake"]]
        try:
            return self.store.link.call("BZPOPMIN", *wake_keys, seconds, blocks=seconds) is not None
        except JobQueueError:
            clock.sleep(_PAUSE_AFTER_AN_ERROR)  # The next exchange meets it too, and reports it.
            return False

    def held(self) -> set[bytes]:
        """The jobs that Redis takes to be this holder's."""
        prefix = f"{self.id} ".encode()
        return {id for id, entry in scan(self.store, "running") if entry.startswith(prefix)}

    def store_of(self, id: bytes) -> Store:
        return self.store

    def journal(
        self, id: bytes, notes: dict[bytes, bytes] | None = None
    ) -> tuple[dict[str, str], bytes | None, dict[bytes, bytes]]:
        """What earlier runs have stored: the steps' results, the checkpoint, and all the notes.

        `notes` are those that have come with the claim, if any.
        """
        store = self.store_of(id)
        notes = notes or read_notes(store, id.decode())
        checkpoint = notes.get(b"checkpoint")
        return steps_in(store, notes), checkpoint and cipher_of(store).open(checkpoint), notes

    def _add_history(self, report: Report, request: Request, values: list[bytes]) -> None:
        """Packs the jobs that end, as history/lua/entries.lua takes them."""
        request["history"] = self._history
        batches = [(report.succeeded, report.runs)]
        if report.decided or [run.id for run in report.runs] != report.succeeded:
            runs = {run.id: run for run in report.runs}
            batches = [(report.succeeded, [runs[id] for id in report.succeeded if id in runs])]
            for (id, decision), outcome in zip(
                report.decided, request.get("outcomes", ()), strict=False
            ):
                if id in runs and isinstance(decision, Errored):
                    started_at = round(runs[id].started_at * 1000)
                    outcome["error"] |= {"started_at": started_at, "ready_at": runs[id].ready_at}
                elif id in runs and isinstance(decision, Skipped | Cancelled):
                    batches.append(([id], [runs[id]]))
        for ids, ended in batches:
            if ended and self._history["age"]:
                kept, batch, large = history.pack(ended, self._history["segment"], self.store)
                values.append(batch)
                packed = request.setdefault("packed", {})
                packed[ids[0].decode()] = len(ids), kept, len(values) + 1, large

    def _add_sources(self, request: Request) -> None:
        """Says where the jobs are to come from."""
        if self.weights:
            request["served"] = sorted(self._usage, key=self._usage.__getitem__)
            request["weights"] = self.weights
        elif self.served:
            request["served"] = self.served
        if self._saved_slot:
            request["saved_slot"] = self._saved_slot
        if self.probes:
            request["probes"] = self.probes

    def _count_usage(self, weights: Mapping[str, int], groups: list[Any]) -> None:
        """The queue that has had least goes first next time. An idle one saves up no turns."""
        least_served = min(self._usage.get(queue.decode(), math.inf) for queue, *_ in groups)
        for queue, usage in self._usage.items():
            self._usage[queue] = max(usage, least_served)
        for queue, ids, *_ in groups:
            self._usage[queue.decode()] += len(ids) / weights[queue.decode()]

    def _read_reply(
        self, now: int, work_left: int, groups: list[Any], call_at: int, rare_json: bytes
    ) -> Reply:
        ids: list[bytes] = []
        claims: list[Claim] = []
        for queue, group_ids, bodies, states, ready_times, notes in groups:
            records: list[Record | None] = [None] * len(group_ids)
            notes_at = dict(zip(notes[::2], notes[1::2], strict=True))
            for position, state in zip(states[::2], states[1::2], strict=True):
                records[position] = record = read_record(loads(state), cipher_of(self.store))
                if flat := notes_at.get(position):
                    record.notes = dict(zip(flat[::2], flat[1::2], strict=True))
            ids += group_ids
            claims += zip(group_ids, bodies, records, repeat(queue.decode()), ready_times)
        if self.weights and groups:
            self._count_usage(self.weights, groups)

        rare = loads(rare_json) if rare_json else {}
        if call_at == _TIMERS_NOT_CHECKED:
            call_at = self._call_for_timers_at
        else:
            latest = now + _TIMERS_AT_THE_LATEST
            self._call_for_timers_at = min(latest, call_at or latest)
            self._check_timers_at = min(now + _TIMERS_EVERY, self._call_for_timers_at)
        if saved_slot := rare.get("saved_slot"):
            gives_up_at = saved_slot["until_time"] + 1
            call_at = min(call_at or gives_up_at, gives_up_at)
        self._saved_slot = saved_slot

        reply = Reply(now / 1000, call_at / 1000 or None, bool(work_left), ids, claims)
        if rare:
            if out_of_step := rare.get("out_of_step"):
                # Redis is ahead if this holder has called it before, under another layout.
                reply.in_step, self.calls = False, max(self.calls, out_of_step["last_call"])
            reply.admitted = [id.encode() for id in rare.get("admitted", ())]
            reply.refused_notes = [id.encode() for id in rare.get("refused_notes", ())]
            reply.watched = [id.encode() for id in rare.get("watched", ())]
            reply.cancelling = [id.encode() for id in rare.get("cancelling", ())]
            reply.bodiless = [id.encode() for id in rare.get("bodiless", ())]
            reply.probes = [Probe(*probe) for probe in rare.get("probes", ())]
            reply.events = [(event, name) for event, name in rare.get("events", ())]
        return reply


def _asked_alike(asking: list[tuple[bytes, Request]]) -> list[Request]:
    """Jobs that differ only in their costs ask together."""
    asks = []
    for ask, alike in groupby(asking, _without_costs):
        jobs = dict(alike)
        asks.append({**ask, "ids": list(jobs)})
        if "costs" in ask:
            asks[-1]["costs"] = {id.decode(): own["costs"] for id, own in jobs.items()}
    return asks


def _without_costs(asking: tuple[bytes, Request]) -> Request:
    return {**asking[1], "costs": None} if "costs" in asking[1] else asking[1]


def _gives_an_ordered_job(reply: list[Any]) -> bool:
    """Replicas must know that the job before it has ended, or a failover could rerun that one."""
    return any(
        b'"lock":"order:' in b"".join(states[1::2]) for _, _, _, states, *_ in reply[2] if states
    )


def _note(note: Note, cipher: Cipher) -> Request:
    request: Request = {"id": note.id, "kind": note.kind, **(note.details or {})}
    if note.kind == "step":
        # The script knows a step that is sent twice by its name, so that is sealed alike each time.
        request["name"] = cipher.labels(note.name)[0]
    elif note.name:
        request["name"] = note.name
    if note.keep:
        request["keep"] = milliseconds(note.keep)
    return request


def _note_value(note: Note, cipher: Cipher) -> bytes:
    """Scripts read a wait and count lines. The numbers of progress are shown without a key."""
    if not cipher or note.kind == "wait":
        return note.value
    seal = cipher.seal_text
    if note.kind == "progress":
        done, total, *text = loads(note.value)
        return to_json((done, total, *map(seal, text)))
    if note.kind == "lines":
        lines = loads(note.value)
        return to_json([line[:TIME_DIGITS] + seal(line[TIME_DIGITS:]) for line in lines])
    return cipher.seal(note.value)
