"""Checkpoints that a job sets from within the iterator that it is dispatching.

A job that has been yielded is not stored yet. If the checkpoint after it counted at once, the next
run could skip that job. So the checkpoint waits until Redis, or a transaction, has the job.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from jobqueue.dispatch.refs import JobRef, JobRefs
from jobqueue.jobs.uncommitted import Entry, dispatches_under_way
from jobqueue.model.envelope import Envelope
from jobqueue.model.errors import HandedBack


class HeldCheckpoints:
    """Those of one bulk dispatch or one workflow."""

    def __init__(self, ref: JobRef | JobRefs) -> None:
        self._ref = ref
        self._yielded = 0
        self._held: deque[tuple[int, Entry]] = deque()
        """Each with the number of jobs that had been yielded before it."""
        self._is_complete = False
        self._is_handed_back = False

    def counting(self, envelopes: Iterable[Envelope]) -> Iterator[Envelope]:
        try:
            for envelope in envelopes:
                self._yielded += 1
                yield envelope
        except HandedBack:
            # The worker is stopping. The jobs so far go first, unless they are half a workflow.
            if not isinstance(self._ref, JobRefs):
                raise
            self._is_handed_back = True

    @contextmanager
    def during_dispatch(self) -> Iterator[None]:
        token = dispatches_under_way.set((*dispatches_under_way.get(), self._after_its_jobs))
        try:
            yield
            self._is_complete = True
        finally:
            dispatches_under_way.reset(token)
            self._release()
        if self._is_handed_back:
            raise HandedBack

    def _after_its_jobs(self, entry: Entry) -> Entry:
        return Entry(partial(self._hold, self._yielded, entry))

    def _hold(self, jobs_before: int, entry: Entry) -> None:
        self._held.append((jobs_before, entry))
        self._release()

    def _release(self) -> None:
        stored: float = math.inf
        if not self._is_complete:
            # No part of a workflow counts before the whole does.
            stored = len(self._ref) if isinstance(self._ref, JobRefs) else -1
        newest = None
        while self._held and self._held[0][0] <= stored:
            _, newest = self._held.popleft()
        if newest:
            newest.store()
