"""A schedule fires in its job's partition, and once, whatever becomes of the others."""

import pytest

from jobqueue.partitions import growing
from jobqueue.partitions.partition import Partition
from jobqueue.schedules import timetable
from jobqueue.schedules.scheduler import Scheduler
from tests.partitions.conftest import JOBS, spread, tenant_away_from_home
from tests.support.waiting import wait_until

KEYED = """
    class Debounced(Unique):
        debounce = "10ms"

        def handle(self):
            record("began", n=self.n)
            gate("debounced")
            super().handle()

    class Ordered(Keyed):
        ordered_by = "row:{tenant}"
"""


@pytest.fixture
def app(project, monkeypatch):
    monkeypatch.setattr(growing, "TRUST_FOR", 0)
    project.client.set_partitions(2)
    return project.app(JOBS + KEYED)


def set_due(project, **jobs):
    """Their ticks were due a moment ago."""
    store = project.client.store
    for name, job in jobs.items():
        project.client.set_schedule(name, job, every="1h")
        timetable.change(store, [timetable.Change(name, {"next": int(store.now() * 1000) - 1})])
        store.call("ZADD", store.keys["ticks:"], 0, name)


def fire(project):
    Scheduler(project.client.store, 10_000, [], "app", "worker").fire_due()


def test_a_debounced_tick_follows_the_running_job_of_its_key(project, app):
    away = tenant_away_from_home(app, 2)
    app.Debounced(n=1, tenant=away).dispatch()
    project.worker()
    project.await_records("began")
    set_due(project, debounced=app.Debounced(n=2, tenant=away))
    wait_until(lambda: spread(project) == [0, 2])
    project.open_gate("debounced")
    assert [run.n for run in project.await_records("done", 2)] == [1, 2]
    assert wait_until(lambda: project.client.schedule("debounced").succeeded_at)


def test_an_ordered_tick_is_not_overtaken(project, app):
    away = tenant_away_from_home(app, 2)
    set_due(project, ordered=app.Ordered(n=1, tenant=away))
    fire(project)
    app.Ordered(n=2, tenant=away).dispatch()
    project.drain()
    assert [run.n for run in project.records("done")] == [1, 2]


def test_a_tick_is_stored_once_when_a_failover_takes_the_home_back(project, server, app):
    set_due(project, away=app.Keyed(tenant=tenant_away_from_home(app, 2)), any=app.Plain())
    home = project.client.store.keys.prefix + b"*"
    with server.client() as redis:
        before = {key: redis.dump(key) for key in redis.keys(home)}
        fire(project)
        ids = {job.id for job in project.client.jobs()}
        redis.delete(*redis.keys(home))
        for key, value in before.items():
            redis.restore(key, 0, value)
    fire(project)
    assert sum(spread(project)) == len(ids) == 2
    assert {job.id for job in project.client.jobs()} == ids


def test_a_partition_that_is_down_holds_up_only_its_own_ticks(project, app, monkeypatch):
    plain = {f"plain {n}": app.Plain(n=n) for n in range(8)}
    set_due(project, away=app.Keyed(tenant=tenant_away_from_home(app, 2)), **plain)
    with monkeypatch.context() as patch:
        patch.setattr("jobqueue.partitions.partition.TRUST_FOR", 0)
        patch.setattr(Partition, "answers", lambda partition: partition.number == 0)
        fire(project)
    project.client.store.every()
    assert project.client.due_work()["ready", "default"] == 8
    assert [each.name for each in project.client.schedules() if not each.last_at] == ["away"]
