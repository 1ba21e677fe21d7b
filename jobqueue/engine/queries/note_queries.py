"""Reading a job's notes: its steps, progress, lines and result."""

from collections.abc import Iterable
from datetime import datetime

from jobqueue.engine import fanout
from jobqueue.engine.cipher import cipher_of
from jobqueue.engine.queries.reading import as_dict, loads, moment
from jobqueue.engine.store import Store
from jobqueue.model.records import Line, Progress

TIME_DIGITS = 13
"""A line begins with its time."""


def read_notes(store: Store, id: str) -> dict[bytes, bytes]:
    """All that one store has."""
    return as_dict(store.call("HGETALL", store.keys.notes(id)))


@fanout.where_found
def read_note(store: Store, id: str, name: str) -> bytes | None:
    """One of the notes that docs/format.md lists."""
    note: bytes | None = store.call("HGET", store.keys.notes(id), name)
    return note


def read_traceback(store: Store, id: str) -> str:
    """That of the job's last error, or an empty text."""
    return cipher_of(store).show((read_note(store, id, "traceback") or b"").decode())


def steps_in(store: Store, notes: dict[bytes, bytes]) -> dict[str, str]:
    """Each step's result by its name."""
    cipher = cipher_of(store)
    return {
        cipher.open(name.removeprefix(b"step:")).decode(): cipher.open(result).decode()
        for name, result in notes.items()
        if name.startswith(b"step:")
    }


def steps_in_order(store: Store, notes: dict[bytes, bytes]) -> list[tuple[str, datetime]]:
    """Each step's name for people to read, and when it was stored."""
    steps = []
    for field, stored in notes.items():
        if field.startswith(b"at:"):
            number, at = stored.split()
            steps.append((int(number), field.removeprefix(b"at:").decode(), moment(at)))
    return [(cipher_of(store).show(name), at) for _, name, at in sorted(steps)]


def progress_in(store: Store, stored: str | bytes) -> Progress:
    done, total, *text = loads(stored if isinstance(stored, bytes) else stored.encode())
    return Progress(done, total, *map(cipher_of(store).show, text))


def lines_in(store: Store, stored: Iterable[str]) -> list[Line]:
    show = cipher_of(store).show
    return [Line(moment(int(line[:TIME_DIGITS])), show(line[TIME_DIGITS:])) for line in stored]


def result_in(store: Store, stored: bytes) -> bytes:
    return cipher_of(store).open(stored)
