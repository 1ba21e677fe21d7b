"""A job's waits and signals, read from its notes, and the calls of lua/scripts/mailbox.lua."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import Any

from pydantic_core import to_json

from jobqueue.engine import fanout, sealing
from jobqueue.engine.cipher import cipher_of
from jobqueue.engine.queries.note_queries import read_notes, steps_in, steps_in_order
from jobqueue.engine.queries.reading import loads
from jobqueue.engine.store import Request, Store
from jobqueue.model.errors import ConfigError

CAPACITY = 1000
"""Of signals that no wait has taken. lua/mailbox.lua has the same number."""
_LONGEST_NAME = 200


def to_name(name: object) -> str:
    """Of a wait or a signal."""
    text = name.strip() if isinstance(name, str) else ""
    if not (0 < len(text) <= _LONGEST_NAME and text.isprintable()):
        raise ConfigError(
            f"The name is {name!r:.80}. Use one line of at most {_LONGEST_NAME} characters, "
            "as in 'approval'."
        )
    return text


@lru_cache(maxsize=256)
def key_of(name: str) -> str:
    """What scripts match a signal by. It is the same under any encryption key, and in any case."""
    return "s" + sha256(name.casefold().encode()).hexdigest()[:16]


@dataclass
class Wait:
    """One call of `sleep`, `wait_for` or `run`. Times are milliseconds, or 0 if there is none."""

    number: int
    kind: str
    """`sleep`, `signal`, `job` or `workflow`."""
    name: str
    began: int = 0
    steps: int = 0
    """How many steps the job had stored by then."""
    due: int = 0
    ended: int = 0
    took: int = 0
    """The number of the signal that it has taken."""
    child: str = ""
    owns: int = 0
    """1 if the child is dispatched by this wait, and 0 if it was given as a ref."""
    raised: int = 0
    """The number of the last signal whose failure it has raised."""
    failed_as: str = ""
    """The reason with which the job has failed of that, or by resuming past it. Empty if caught."""
    passed: int | None = None
    """Once a checkpoint has completed its row: how many steps the job had stored by then."""

    @property
    def key(self) -> str:
        return key_of(self.name) if self.kind == "signal" else f"w{self.number}:"

    def idempotency_key(self, parent: str) -> str:
        return f"child {self.name!r} of {parent}"


@dataclass
class Signal:
    number: int
    key: str
    at: int
    outcome: dict[str, Any] | None = None
    """If it is a child's outcome or the end of a sleep, and so is not from the app."""


class Mailbox:
    """A job's waits and signals at one moment."""

    def __init__(self, store: Store, notes: dict[bytes, bytes]) -> None:
        self.notes, self._store, self._cipher = notes, store, cipher_of(store)
        numbers = sorted([int(field[5:]) for field in notes if field.startswith(b"wait:")])
        self.waits = list(map(self._wait, numbers))
        self.signals = [
            Signal(number, **loads(notes[b"signal:%d" % number]))
            for number in range(1, int(notes.get(b"signals", 0)) + 1)
        ]

    @cached_property
    def by_key(self) -> dict[str, list[Signal]]:
        found = defaultdict(list)
        for signal in self.signals:
            found[signal.key].append(signal)
        return found

    def body(self, number: int) -> bytes:
        """A signal from the app is stored as a job's body is, with its name in the context."""
        return sealing.opened_body(self._store, self.notes[b"value:%d" % number])

    def result(self, signal: Signal) -> bytes:
        """A child's class, and on a second line its result, if it has sent that."""
        return self._cipher.open(self.notes[b"value:%d" % signal.number])

    def has_stopped_at(self, wait: Wait) -> bool:
        """Whether one of the latest runs has ended there; see `note_stop` in lua/mailbox.lua."""
        stops = (gate for field, gate in self.notes.items() if field.startswith(b"stop:"))
        return self.notes[b"wait:%d" % wait.number] in stops

    def step_results(self) -> dict[str, str]:
        return steps_in(self._store, self.notes)

    def step_names(self) -> list[str]:
        """In the order in which they were stored."""
        return [name for name, _ in steps_in_order(self._store, self.notes)]

    def show(self, sealed: str) -> str:
        return self._cipher.show(sealed)

    def describe(self, wait: Wait, facts: Request) -> bytes:
        """Says what the wait is, and adds `facts`; see `note_wait` in lua/mailbox.lua."""
        name = self._cipher.seal_text(wait.name)
        what = {"wait": f"{wait.kind}:{name}", "began": str(wait.began), "steps": str(wait.steps)}
        return to_json(facts | what)

    def _wait(self, number: int) -> Wait:
        fact, suffix = self.notes.get, b":%d" % number
        kind, _, name = self.notes[b"wait" + suffix].decode().partition(":")
        return Wait(
            number,
            kind,
            self.show(name),
            began=int(fact(b"began" + suffix, 0)),
            steps=int(fact(b"steps" + suffix, 0)),
            due=int(fact(b"due" + suffix, 0)),
            ended=int(fact(b"ended" + suffix, 0)),
            took=int(fact(b"took" + suffix, 0)),
            child=fact(b"child" + suffix, b"").decode(),
            owns=int(fact(b"owns" + suffix, 0)),
            raised=int(fact(b"raised" + suffix, 0)),
            failed_as=fact(b"failed_as" + suffix, b"").decode(),
            passed=int(passed) if (passed := fact(b"passed" + suffix)) else None,
        )


def read(store: Store, id: str) -> Mailbox:
    return Mailbox(store, _read_notes(store, id) or {})


@fanout.where_found
def _read_notes(store: Store, id: str) -> dict[bytes, bytes] | None:
    notes = read_notes(store, id)
    # An errand counts itself among the notes of a job that is in another store.
    return notes if notes.keys() - {b"hooks"} else None


@fanout.where_found
def waiters_of(store: Store, id: str) -> list[str] | None:
    """The jobs that have begun to wait for this job or workflow, with `attempt.run`."""
    found = (store.call("HGET", store.keys[table], id) for table in ("records", "flows"))
    stored = next(filter(None, found), None)
    return stored and [waiter["id"] for waiter in loads(stored).get("waiters", ())]


@fanout.from_all(any)
def is_any_child_awaited(store: Store) -> bool:
    key = store.keys["waiting"]
    # ";" is the character after ":", so each range holds all the gates of one kind.
    return any(store.call("ZLEXCOUNT", key, f"[{k}:", f"({k};") for k in ("job", "workflow"))


def deliver(store: Store, id: str, signal: Request) -> bool:
    """Returns whether the job is still stored."""
    return _call(store, id, {"action": "deliver", "signal": signal})


def deliver_outcome(
    store: Store, id: str, wait: Wait, outcome: Request, result: bytes = b""
) -> None:
    deliver(
        store, id, {"key": wait.key, "outcome": outcome, "value": cipher_of(store).seal(result)}
    )


@fanout.where_found
def end_sleep(store: Store, id: str) -> bool:
    """Returns whether the job was asleep."""
    record = loads(store.call("HGET", store.keys["records"], id) or b"{}")
    if not record.get("gate", "").startswith("sleep:"):
        return False
    return deliver(store, id, {"key": record["rank"], "outcome": {"state": "ended early"}})


def add_waiter(store: Store, id: str, waiter: Request) -> bool:
    """Returns whether the job or workflow is still stored, and so will tell of its outcome."""
    return _call(store, id, {"action": "add_waiter", "waiter": waiter})


def remove_waiter(store: Store, workflow: str, waiter: str) -> None:
    _call(store, workflow, {"action": "remove_waiter", "waiter": waiter})


def _call(store: Store, id: str, request: Request) -> bool:
    """A job that is between two stores is absent from both, so its move is finished first."""
    for each in store.stores_of(id):
        if each.run("mailbox", request | {"id": id}, durable=True):
            return True
        if each.count > 1:
            store.finish_moves([id])
    return False
