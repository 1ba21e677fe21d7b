"""Making sense of a job's progress, lines and result as they are stored."""

from collections.abc import Iterable

from jobqueue.engine.cipher import cipher_of
from jobqueue.engine.queries.reading import loads, moment
from jobqueue.engine.store import Store
from jobqueue.model.records import Line, Progress

TIME_DIGITS = 13
"""A line begins with its time."""


def progress_in(store: Store, stored: str | bytes) -> Progress:
    done, total, *text = loads(stored if isinstance(stored, bytes) else stored.encode())
    return Progress(done, total, *map(cipher_of(store).show, text))


def lines_in(store: Store, stored: Iterable[str]) -> list[Line]:
    show = cipher_of(store).show
    return [Line(moment(int(line[:TIME_DIGITS])), show(line[TIME_DIGITS:])) for line in stored]


def result_in(store: Store, stored: bytes) -> bytes:
    return cipher_of(store).open(stored)
