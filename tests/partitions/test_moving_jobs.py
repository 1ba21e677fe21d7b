"""A job whose class has gained a guard goes on in another partition, and stays one job."""

import pytest

from jobqueue import State
from jobqueue.engine.queries import listing
from jobqueue.engine.transitions import dispatching, leases, operating
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.partitions import moving, pointers
from jobqueue.partitions.addresses import new_id_in
from jobqueue.partitions.partition import Partition
from tests.faults.common import once_each, runs
from tests.partitions.conftest import leftovers, spread
from tests.support.envelopes import envelope_of

DAY = 24 * 3600

GAINS_A_GUARD = """
    class Charge(Job):
        n: int
        text: str = ""
        tries = 2
        keep_result = "1h"
        guards = [Concurrency("gateway", 1)] if os.environ.get("GUARDED") else []

        def handle(self):
            self.attempt.log(f"try {self.attempt.number}")
            self.step("charge", lambda: record("charged", n=self.n))
            if not self.guards:
                raise Retry("1h")
            record("began")
            record("ended")
            record("done", n=self.n, number=self.attempt.number, id=self.attempt.job_id)
            return len(self.text)
"""


def test_it_keeps_its_id_its_past_and_its_idempotency_key(project):
    app, client = project.app(GAINS_A_GUARD), project.client
    client.set_partitions(3)
    jobs = [app.Charge(n=n, text="x" * 5000 * n) for n in range(6)]
    refs = [client.dispatch(job, idempotency_key=f"order:{job.n}") for job in jobs]
    project.drain()
    assert spread(project) == [2, 2, 2]
    for ref in refs:
        client.run(ref.id)
    watches = [ref.watch(60) for ref in refs]
    assert [next(watch).lines for watch in watches] == [["try 1"]] * 6

    project.drain(GUARDED="yes")
    for *earlier, last in watches:
        assert [line for update in (*earlier, last) for line in update.lines] == ["try 2"]
        assert last.state is State.SUCCEEDED
    assert runs(project) == runs(project, "charged") == once_each(6)
    assert {(e.id, e.number) for e in project.records("done")} == {(ref.id, 2) for ref in refs}
    overlaps = [e.event for e in project.records() if e.event in ("began", "ended")]
    assert overlaps == ["began", "ended"] * 6
    assert [ref.result(0) for ref in refs] == [5000 * n for n in range(6)]
    assert {client.show(ref.id).state for ref in refs} == {State.SUCCEEDED}
    repeats = [client.dispatch(job, idempotency_key=f"order:{job.n}") for job in jobs]
    assert [(ref.id, ref.duplicate) for ref in repeats] == [(ref.id, True) for ref in refs]
    assert client.status().queues["default"].totals["succeeded"] == 6
    assert leftovers(project) == []


class Move:
    """A held job in partition 1, whose guard is at home."""

    def __init__(self, project, app, **options):
        project.client.set_partitions(2)
        self.home, self.source = project.client.store.routes()
        envelope = envelope_of(project.client, app.Plain())
        envelope = envelope._replace(id=new_id_in(1), options=options)
        dispatching.dispatch(project.client.store, [envelope])
        self.ref = project.client.job(envelope.id)
        Holder(self.source, "holder", 60).exchange(Report(), 1)

    def make(self):
        report = Report(asking=[(self.ref.id.encode(), {"guards": [{}]})])
        moving.send_on_asking(self.source, "holder", report)
        return report

    def die_before(self, action):
        run = Partition.run

        def run_or_die(partition, name, request, *arguments, **options):
            if request.get("action") == action:
                raise SystemExit
            return run(partition, name, request, *arguments, **options)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Partition, "run", run_or_die)
            self.make()
        leases.recover(self.source, leases.Death("holder", "it was killed"))


def test_a_job_whose_class_has_lost_its_guards_stays_where_it_is(project, app):
    move = Move(project, app)
    asking = [(move.ref.id.encode(), {"guards": []})]
    report = Report(asking=list(asking))
    moving.send_on_asking(move.source, "holder", report)
    assert (report.asking, spread(project)) == (asking, [0, 1])


STEPS = pytest.mark.parametrize("step", ["read", "arrive", "depart"])


@STEPS
def test_after_a_crash_any_worker_finishes_the_move(project, app, step):
    """This one's code has no guard, and the number has grown meanwhile."""
    move = Move(project, app)
    move.die_before(step)
    project.client.set_partitions(3)
    worker = project.worker()
    project.await_idle()
    assert worker.stop() == 0
    assert (runs(project), move.ref.status()) == (once_each(1), State.SUCCEEDED)
    assert leftovers(project) == []


@STEPS
@pytest.mark.parametrize("in_bulk", [False, True])
def test_a_job_can_be_cancelled_halfway(project, app, step, in_bulk):
    move = Move(project, app)
    move.die_before(step)
    assert (project.client.cancel_all() if in_bulk else move.ref.cancel()) == 1
    assert (move.ref.status(), spread(project)) == (State.CANCELLED, [0, 0])


def test_a_cancellation_does_not_say_yes_while_the_copy_runs(project, app):
    move = Move(project, app)
    move.die_before("depart")
    assert Holder(move.home, "next", 60).exchange(Report(), 1).ids
    assert not move.ref.cancel()
    assert move.ref.status() is State.RUNNING


@pytest.mark.parametrize("script", ["listing", "cancel"])
def test_cancel_all_finds_a_job_that_moves_to_where_it_has_been(project, app, monkeypatch, script):
    move = Move(project, app)
    module, name = (listing, "every_id") if script == "listing" else (operating, "cancel_jobs")
    function, every = getattr(module, name), project.client.store.every

    def moving_after_the_home():
        monkeypatch.setattr(project.client.store, "every", every)
        yield move.home
        move.make()
        yield move.source

    def with_a_move(*arguments, **options):
        monkeypatch.setattr(project.client.store, "every", moving_after_the_home)
        return function(*arguments, **options)

    monkeypatch.setattr(module, name, with_a_move)
    assert project.client.cancel_all() == 1
    assert spread(project) == [0, 0]


def test_a_job_that_was_cancelled_while_held_goes_nowhere(project, app):
    move = Move(project, app)
    project.client.cancel_all()
    move.make()
    assert (move.ref.status(), spread(project)) == (State.CANCELLED, [0, 0])


def test_a_job_that_is_to_be_stopped_stays_with_its_holder(project, app):
    move = Move(project, app)
    assert move.ref.cancel(running=True)
    assert (len(move.make().asking), spread(project)) == (1, [0, 1])


def test_it_keeps_its_options(project, app):
    state = {"priority": 5, "start_within": 60_000, "tenant": "acme", "order": "line"}
    move = Move(project, app, state=state)
    before = project.client.show(move.ref.id)
    move.make()
    after = project.client.show(move.ref.id)
    assert (after.priority, after.tenant, after.ordering_key) == (5, "acme", "line")
    assert (after.start_by, after.dispatched_at) == (before.start_by, before.dispatched_at)
    assert (after.state, spread(project)) == (State.READY, [1, 0])


def test_a_callback_is_not_sent_away_from_the_results_that_it_reads(project, app):
    move = Move(project, app, state={"callback_of": "0" * 14, "results": "0" * 14})
    [(_, decision)] = move.make().decided
    assert (spread(project), decision.error.type) == ([0, 1], "WrongPartition")


def test_a_pointer_lasts_as_long_as_its_job(project, app):
    move = Move(project, app)
    move.make()

    def review_after(seconds):
        move.source.skew += seconds
        pointers.review(move.source, "ids")

    review_after(2 * DAY)
    assert move.ref.status() is State.READY
    move.home.call("DEL", *move.home.call("KEYS", move.home.keys.prefix + b"*"))
    review_after(2 * DAY)
    keys = move.source.keys
    assert not move.source.call("EXISTS", keys["pointers:ids"], keys["reviews:ids"])


def test_a_job_whose_unique_key_is_taken_there_runs_after_the_other(project, app):
    move = Move(project, app, state={"unique": "key"})
    other = envelope_of(project.client, app.Plain(n=1))
    other = other._replace(id=new_id_in(0), options={"state": {"unique": "key"}})
    dispatching.store_in(move.home, [other])
    move.make()
    assert (move.ref.status(), spread(project)) == (State.WAITING, [2, 0])
    project.drain()
    assert [each.n for each in project.records("done")] == [1, 0]
    assert (move.ref.status(), leftovers(project)) == (State.SUCCEEDED, [])
