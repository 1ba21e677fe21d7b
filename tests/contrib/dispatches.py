"""Every kind of dispatch, for the tests of transactions."""

import asyncio

import pytest

import jobqueue
from jobqueue import Job
from jobqueue.engine.queries import job_queries, listing


class Note(Job):
    text: str = ""

    def handle(self): ...


class UniqueNote(Note):
    unique = True


class DebouncedNote(UniqueNote):
    debounce = "1h"


class OrderedNote(Note):
    key: str = ""

    ordered_by = "{key}"


SYNC = {
    "single": (1, lambda: Note().dispatch()),
    "delayed": (1, lambda: Note().dispatch(delay="1h")),
    "unique": (1, lambda: UniqueNote().dispatch()),
    "debounced": (1, lambda: DebouncedNote().dispatch()),
    "client": (1, lambda: jobqueue.Client().dispatch(Note())),
    "bulk": (3, lambda: jobqueue.dispatch_many(Note() for _ in range(3))),
    "chain": (2, lambda: jobqueue.chain(Note(), Note()).dispatch()),
    "batch": (3, lambda: jobqueue.batch([Note(), Note()], then=Note()).dispatch()),
}
ASYNC = {
    "single": (1, lambda: Note().adispatch()),
    "bulk": (3, lambda: jobqueue.adispatch_many(Note() for _ in range(3))),
    "chain": (2, lambda: jobqueue.chain(Note(), Note()).adispatch()),
    "batch": (2, lambda: jobqueue.batch([Note(), Note()]).adispatch()),
}


def _run(start):
    return lambda: asyncio.run(start())


_ALL = SYNC | {f"async {name}": (count, _run(start)) for name, (count, start) in ASYNC.items()}

every_kind = pytest.mark.parametrize(("count", "dispatch"), _ALL.values(), ids=_ALL)
async_kinds = pytest.mark.parametrize(("count", "dispatch"), ASYNC.values(), ids=ASYNC)


def keys(project):
    """All that Redis holds, beyond what connecting writes."""
    store = project.client.store
    store.connect()
    return set(store.call("KEYS", "*"))


def texts(project):
    """The text of each ready note, in order."""
    ids = list(listing.all_ids(project.client.store, jobqueue.State.READY, "default"))
    ids.reverse()  # The listing starts at the back of the queue.
    return [job.payload["text"] for job in job_queries.read_jobs(project.client.store, ids, True)]
