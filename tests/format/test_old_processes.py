"""During an upgrade, the real 0.1.0's producers and workers go on working beside today's."""

import time
from collections import Counter
from itertools import accumulate

import pytest

from jobqueue import Client
from jobqueue.jobs import events
from jobqueue.testing import Drainer
from tests.faults.common import SHORT_LEASE, assert_all_succeed
from tests.support.waiting import wait_until

APP = """
    RELEASE = "new" if hasattr(jobqueue, "Undecryptable") else "old"

    class Plain(Job):
        label: str
        backoff = 0
        timeout = None

        def handle(self):
            record("done", label=self.label, by=RELEASE, kind=type(self).__name__)

    class Stepped(Plain):
        def handle(self):
            assert self.step("charge", lambda: record("charged", label=self.label) or 7) == 7
            if self.attempt.number == 1:
                raise ConnectionError("the first try fails")
            super().handle()

    class Broken(Plain):
        tries = 2

        def handle(self):
            if not os.path.exists("mended.open"):
                raise ValueError("broken")
            super().handle()

        def failed(self, error):
            record("announced", label=self.label)

    class Kept(Plain):
        keep_result = "1h"

        def handle(self) -> str:
            super().handle()
            return self.label

    class Unique(Plain):
        unique = "one"

    class Debounced(Plain):
        unique = "one"
        debounce = "1m"

    class Pair(Plain):
        guards = [Concurrency("pair", 2)]

        def handle(self):
            record("running", change=1)
            time.sleep(0.02)
            record("running", change=-1)
            super().handle()

    class Paced(Plain):
        guards = [RateLimit("paced", "20/s")]

    class Behind(Plain):
        guards = [CircuitBreaker("gateway")]

    class Serial(Plain):
        guards = [Concurrency("serial", 1)]

    class Gated(Serial):
        def handle(self):
            record("began", label=self.label, by=RELEASE)
            gate(self.label)
            super().handle()

    def send(kind, queue, count, **timing):
        labels = [f"{kind.__name__} {n} from {RELEASE} to {queue}" for n in range(count)]
        dispatch_many([kind(label=label) for label in labels], queue=queue, **timing)
        return labels

    def send_everything(queue):
        labels = send(Plain, queue, 50) + send(Kept, queue, 2, delay=0.2)
        for kind, count in ((Pair, 8), (Paced, 6), (Behind, 4), (Stepped, 3), (Broken, 2)):
            labels += send(kind, queue, count)
        first, *middle, last = [Plain(label=f"link {n} from {RELEASE} to {queue}") for n in "1234"]
        chain(first, batch(middle), then=last).dispatch(queue=queue)
        return labels + [job.label for job in (first, *middle, last)]

    on("worker_started", lambda: record("up", by=RELEASE))
"""


@pytest.fixture
def app(project):
    return project.app(APP)


def done(project, **details):
    return Counter(entry.label for entry in project.records("done", **details))


def await_waiting(project, count):
    def waiting():
        return sum(queue.waiting for queue in project.client.status().queues.values())

    wait_until(lambda: waiting() == count, 60, f"{count} parked jobs")


def test_both_releases_share_the_work_and_its_limits(project, app, old):
    """Each worker has a queue of its own as well, so that both meet every kind of job."""
    labels = old.evaluate("send(Plain, 'shared', 1)")
    workers = old.worker("--queue", "old,shared"), project.worker("--queue", "new,shared")
    project.await_records("up", 2)
    began = time.time()
    for queue in ("old", "new", "shared"):
        labels += old.evaluate(f"send_everything({queue!r})") + app.send_everything(queue)
    project.await_records("announced", 12)
    project.await_idle()

    assert old.evaluate("client.count_failed()") == project.client.count_failed() == 12
    assert sorted(cause.count for cause in project.client.causes()) == [4, 4, 4]
    assert old.evaluate("len(client.status().workers)") == len(project.client.status().workers) == 2
    project.open_gate("mended")
    assert old.evaluate("client.retry_all(queue='new').count") == 4
    project.client.retry_all()

    kept = app.Kept(label="kept by new").dispatch(queue="new")
    assert old.evaluate(f"client.job({kept.id!r}).result(60)") == "kept by new"
    id = old.evaluate("Kept(label='kept by old').dispatch(queue='old').id")
    assert project.client.job(id).result(60) == "kept by old"

    unique = app.Unique(label="cancelled").dispatch(delay="1h")
    assert old.evaluate("Unique(label='duplicate').dispatch().id") == unique.id
    assert old.evaluate(f"client.job({unique.id!r}).cancel()")

    wait_until(lambda: done(project).total() == len(labels) + 2, 60, "the retried jobs")
    # 0.1.0 leaves a marker of the cancelled job, which goes when that would have been due.
    events.listeners["worker_started"].clear()
    with Client(project.environment["JOBQUEUE_URL"]) as later:
        assert not Drainer(later.store).drain(queue="default").tries
    assert_all_succeed(project)
    assert [worker.stop() for worker in workers] == [0, 0]
    assert done(project) == Counter([*labels, "kept by new", "kept by old"])
    for event, kind in (("charged", "Stepped"), ("announced", "Broken")):
        assert Counter(entry.label for entry in project.records(event)) == done(project, kind=kind)
    assert max(accumulate(entry.change for entry in project.records("running"))) <= 2
    paced = sorted(entry.time for entry in project.records("done", kind="Paced"))
    assert all(at >= began + earlier / 20 - 0.002 for earlier, at in enumerate(paced))
    assert len(project.records("up")) == 2, "a child was replaced"


def test_jobs_parked_by_either_release_run_whichever_frees_the_guard(project, app, old):
    client = project.client
    old_worker = old.worker("--queue", "old", *SHORT_LEASE)
    new_worker = project.worker("--queue", "new", *SHORT_LEASE)
    labels = []

    def park_on_both_sides(kind):
        for queue in ("old", "new"):
            labels.extend(old.evaluate(f"send({kind.__name__}, {queue!r}, 2)"))
            labels.extend(app.send(kind, queue, 2))

    for holder in ("old", "new"):
        app.Gated(label=holder).dispatch(queue=holder)
        project.await_records("began", by=holder)
        park_on_both_sides(app.Serial)
        await_waiting(project, 8)
        project.open_gate(holder)
        project.await_idle()

    # The old worker dies with the slot, and leaves jobs parked there and at a breaker.
    app.Behind(label="first").dispatch(queue="old")
    app.Gated(label="interrupted").dispatch(queue="old")
    project.await_records("done", label="first")
    project.await_records("began", label="interrupted")
    client.open_breaker("gateway")
    park_on_both_sides(app.Serial)
    park_on_both_sides(app.Behind)
    await_waiting(project, 16)
    old_worker.kill()
    assert new_worker.stop() == 0

    project.open_gate("interrupted")
    project.worker()
    client.reset_breaker("gateway")
    assert_all_succeed(project)
    assert done(project) == Counter([*labels, "old", "new", "first", "interrupted"])


@pytest.mark.parametrize("order", ["old new old", "new old new"])
def test_debounced_dispatches_of_both_releases_make_one_run(project, app, old, order, monkeypatch):
    monkeypatch.chdir(project.folder)
    ids, store = set(), project.client.store
    for number, release in enumerate(order.split()):
        store.skew = number * 20
        if release == "old":
            old.evaluate(f"setattr(client.store, 'skew', {store.skew})")
            ids.add(old.evaluate(f"Debounced(label='{number}').dispatch().id"))
        else:
            ids.add(project.client.dispatch(app.Debounced(label=str(number))).id)
    assert len(ids) == 1
    assert [job.label for job in Drainer(store).drain().succeeded] == [str(number)]
    assert project.leftovers() == []
