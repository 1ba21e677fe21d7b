"""Looking up and cancelling a job just as it moves, or as its partition does."""

import pytest

import jobqueue
from jobqueue import ResultTimeout, State, Unavailable
from jobqueue.engine.transitions import dispatching, leases, operating
from jobqueue.engine.transitions.holder import Holder, Report
from jobqueue.partitions import forwarding, resizing
from jobqueue.partitions.namespace import Partition
from tests.partitions.conftest import JOBS, spread, tenant_away_from_home
from tests.support.envelopes import envelope_of


@pytest.fixture(autouse=True)
def no_wait_for_other_processes(monkeypatch):
    monkeypatch.setattr(resizing, "TRUST_FOR", 0)


class Move:
    """A held job in partition 1, whose guard is at home. Its forward is made step by step."""

    def __init__(self, project, app):
        project.client.set_partitions(2)
        self.source = project.client.store.routes()[1]
        envelope = envelope_of(project.client, app.Plain())
        dispatching.store_in(self.source, [envelope])
        self.ref = project.client.job(envelope.id)
        self.holder = Holder(self.source, "holder", 60)
        self.holder.exchange(Report(), 1)
        self.report = Report(asking=[(envelope.id.encode(), {"guards": [{}]})])

    def mark(self):
        self.source.run("mark_forward", {"holder": "holder", "id": self.ref.id, "to": 0})

    def copy(self):
        forwarding.forward_asking(self.source, "holder", self.report)

    def finish(self):
        self.copy()
        self.holder.exchange(self.report, 0)


def after_the_first(monkeypatch, script, action):
    """Runs `action` once, when the first call of that script has returned."""
    run, actions = Partition.run, [action]

    def run_and_act(self, name, *arguments, **keywords):
        reply = run(self, name, *arguments, **keywords)
        if name == script and actions:
            actions.pop()()
        return reply

    monkeypatch.setattr(Partition, "run", run_and_act)


def test_a_job_that_is_being_cancelled_is_not_forwarded(project, app):
    move = Move(project, app)
    assert move.ref.cancel(running=True)
    move.copy()
    assert (move.report.decided, spread(project)) == ([], [0, 1])


def test_a_cancellation_waits_for_a_job_that_is_being_forwarded(project, app, monkeypatch):
    move = Move(project, app)
    move.mark()
    monkeypatch.setattr(operating.clock, "sleep", lambda _: move.finish())
    assert move.ref.cancel(running=True)
    assert (move.ref.status(), spread(project)) == (State.CANCELLED, [0, 0])


def test_a_cancellation_gives_up_on_a_forward_that_does_not_end(project, app, monkeypatch):
    move = Move(project, app)
    move.mark()
    monkeypatch.setattr(operating, "_LONGEST_MOVE", 0.1)
    with pytest.raises(Unavailable, match="on its way to another partition"):
        move.ref.cancel(running=True)


def test_a_cancellation_finds_a_job_that_has_moved_behind_it(project, app, monkeypatch):
    move = Move(project, app)
    after_the_first(monkeypatch, "cancel", move.finish)
    assert move.ref.cancel()
    assert spread(project) == [0, 0]


def test_a_look_up_finds_a_job_that_has_moved_behind_it(project, app, monkeypatch):
    move = Move(project, app)
    after_the_first(monkeypatch, "inspect", move.finish)
    assert move.ref.status() is State.READY


@pytest.mark.parametrize("before", [1, 2])
def test_a_result_is_awaited_in_a_partition_that_has_just_been_added(project, app, server, before):
    project.client.set_partitions(before)
    with jobqueue.Client(server.url) as reader:
        reader.status()
        project.client.set_partitions(3)
        number = app.Keyed.__definition__.partitioning.number
        job = next(job for t in range(100) if number(job := app.Keyed(tenant=t)) % 3 == 2)
        with pytest.raises(ResultTimeout):
            reader.job(job.dispatch().id).result(timeout=0.01)


def test_while_a_partition_migrates_no_action_claims_to_be_complete(on_cluster, monkeypatch):
    monkeypatch.setattr("jobqueue.partitions.namespace.TRUST_FOR", 0)
    cluster, project = on_cluster
    app, client = project.app(JOBS), project.client
    job = app.Keyed(tenant=tenant_away_from_home(app, 6))
    client.pause("default", create=True)
    workflow = jobqueue.chain(job, job).dispatch()
    number = app.Keyed.__definition__.partitioning.number(job) % 6
    looks = []

    def act():
        looks.append(client.status().missing_partitions)
        for action in (workflow.cancel, client.retry_all, client.flush):
            with pytest.raises(Unavailable, match="1 of the 6 partitions"):
                action()
        if len(looks) == 1:
            for command in (["clear", "default"], ["cancel", "all"]):
                assert "Error: 1 of the 6 partitions" in project.cli(*command).stderr

    cluster.migrate(client.store.partition(number).keys.prefix, act)
    assert looks and all(missing == [number] for missing in looks)
    assert workflow.cancel()


def test_a_job_whose_holder_dies_right_after_the_mark_runs_once(project, app):
    move = Move(project, app)
    move.mark()
    move.mark()
    leases.recover(move.source, leases.Death("holder", "it was killed"))
    project.drain()
    assert (len(project.records("done")), spread(project)) == (1, [0, 0])
