"""Very many jobs at once: counts are exact, and each call to Redis does a bounded part."""

import sys
from contextlib import contextmanager

import jobqueue
from jobqueue.engine.transitions import leases
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.outcomes import Errored

MOST_PER_CALL = 1000
MOST_OBJECTS = 30_000

INSTANT = """
    class Instant(Job):
        text: str = "x" * 100
        def handle(self): ...
"""


def counts(project):
    queue = project.client.status().queues["default"]
    return queue.ready, queue.delayed, queue.running, queue.failed


@contextmanager
def bounded(project, monkeypatch):
    """Checks that no script moves many jobs, and that the client's memory stays flat."""
    link, observer = project.client.store.link, jobqueue.Client(project.environment["JOBQUEUE_URL"])
    run, moved, objects = link.run, [], [sys.getallocatedblocks()]

    def snapshot():
        queue = observer.status().queues.get("default")
        return (queue.ready, queue.delayed, queue.running, queue.failed) if queue else (0,) * 4

    def watched(*arguments, **options):
        before, reply = snapshot(), run(*arguments, **options)
        moved.extend(abs(a - b) for a, b in zip(before, snapshot(), strict=True))
        objects.append(sys.getallocatedblocks())
        return reply

    with monkeypatch.context() as patch, observer:
        patch.setattr(link, "run", watched)
        yield
    assert max(objects) - objects[0] < MOST_OBJECTS
    assert 0 < max(moved) <= MOST_PER_CALL


def test_a_hundred_thousand_jobs_are_dispatched_and_fall_due_at_once(project, monkeypatch):
    job, client = project.app(INSTANT).Instant(), project.client
    with bounded(project, monkeypatch):
        refs = client.dispatch_many((job for _ in range(100_000)), delay="1ms")
    assert (len(refs), counts(project)) == (100_000, (0, 100_000, 0, 0))
    with bounded(project, monkeypatch):
        Holder(client.store, "early", lease=60).exchange(Report(), want=0)
    project.drain("--log-level", "warning")
    assert client.status().queues["default"].totals["succeeded"] == 100_000
    assert project.leftovers() == []


def test_masses_of_jobs_are_recovered_retried_and_flushed_in_bounded_steps(project, monkeypatch):
    job, client, total = project.app(INSTANT).Instant(), project.client, 5000
    client.dispatch_many([job] * total)

    doomed = Holder(client.store, "doomed", lease=60)
    while doomed.exchange(Report(), want=1000).work_left:
        pass
    with bounded(project, monkeypatch):
        assert leases.recover(client.store, leases.Death("doomed", "a test")) == total

    holder, failure = Holder(client.store, "holder", lease=60), ErrorInfo("Broken", "no")

    def fail_all():
        while ids := holder.exchange(Report(), want=200).ids:
            decided = [(id, Errored(failure, reason=Reason.ERROR)) for id in ids]
            notices = holder.exchange(Report(decided=decided), want=0).ids
            holder.exchange(Report(succeeded=notices), want=0)
        assert counts(project) == (0, 0, 0, total)

    fail_all()
    with bounded(project, monkeypatch):
        assert client.retry_all(rate=None).count == total
    assert counts(project) == (total, 0, 0, 0)
    fail_all()
    with bounded(project, monkeypatch):
        assert client.flush() == total
    assert project.leftovers() == []
