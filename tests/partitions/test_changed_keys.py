"""A deploy that changes a class's `partition_by` never splits its keys or guards."""

import pytest

import jobqueue
from jobqueue import ConfigError, WrongState
from jobqueue.jobs.definition import registry
from jobqueue.schedules.declaring import declarations
from jobqueue.schedules.scheduler import RECONCILE_EVERY, Scheduler
from tests.faults.common import await_log
from tests.partitions.conftest import leftovers, spread, tenant_away_from_home
from tests.support.project import Project
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until

GAINS_A_KEY = """
    class Sync(Job):
        tenant: int
        partition_by = os.environ.get("KEY")
        unique = "{tenant}"
        guards = [RateLimit("api:{tenant}", "1/h")]

        def handle(self): pass
"""


def test_a_worker_refuses_a_new_partition_by_while_the_class_has_state(project):
    def refusal():
        worker = project.worker("--stop-when-empty", KEY="{tenant}")
        assert worker.wait() != 0
        return worker.output

    app = project.app(GAINS_A_KEY)
    project.client.set_partitions(2)
    app.Sync(tenant=1).dispatch()
    project.drain()
    ref = app.Sync(tenant=2).dispatch(delay="1h")
    assert f"from None to '{{tenant}}' while its job {ref.id} is stored" in refusal()
    ref.cancel()
    assert "its guard 'rate:api:1" in refusal()
    project.client.store.call("DEL", project.client.store.keys["guards"])
    project.drain(KEY="{tenant}")


def test_a_producer_that_is_deployed_first_is_refused_until_the_workers_agree(project, monkeypatch):
    monkeypatch.setattr("jobqueue.partitions.changed_keys.TRUST_FOR", 0)
    monkeypatch.setenv("KEY", "{tenant}")
    job = project.app(GAINS_A_KEY).Sync(tenant=1)
    project.client.set_partitions(2)
    project.drain()
    with pytest.raises(jobqueue.ConfigError, match=r"'\{tenant\}', but its workers have None"):
        job.dispatch()
    assert spread(project) == [0, 0]
    project.drain(KEY="{tenant}")
    assert job.dispatch().status() == "ready"


def test_a_schedule_is_not_fired_by_another_partition_by_than_the_workers(project, monkeypatch):
    monkeypatch.setenv("KEY", "{tenant}")
    job = project.app(GAINS_A_KEY).Sync(tenant=1)
    monkeypatch.delenv("KEY")
    project.client.set_partitions(2)
    project.drain()
    project.client.set_schedule("sync", job, every="1h")
    with pytest.raises(ConfigError, match="but its workers have None"):
        project.client.run_schedule("sync")
    # This process lacks the class, and has only the schedule's stored job to go by.
    monkeypatch.delitem(registry, job.__definition__.name)
    with pytest.raises(ConfigError, match="but its workers have None"):
        project.client.run_schedule("sync")
    assert spread(project) == [0, 0]


KEYED_IN_THE_PRODUCER = """
    class Keyed(Job):
        tenant: int
        guards = [Concurrency("sync:{tenant}", 1)]
        if os.environ.get("KEYED"):
            partition_by = unique = "{tenant}"

        def handle(self):
            record("done")
"""


def test_a_job_whose_key_and_guard_are_apart_runs_where_its_guard_is(project, monkeypatch):
    monkeypatch.setenv("KEYED", "yes")
    app = project.app(KEYED_IN_THE_PRODUCER)
    project.client.set_partitions(2)
    app.Keyed(tenant=tenant_away_from_home(app, 2)).dispatch()
    assert spread(project) == [0, 1]
    project.worker(KEYED="")
    project.await_records("done")
    project.await_idle()
    assert (len(project.records("done")), leftovers(project)) == (1, [])


def test_partitions_wait_for_a_key_that_is_older_than_its_classs_partition_by(project):
    ref = project.app(GAINS_A_KEY).Sync(tenant=1).dispatch(delay="1h")
    project.drain(KEY="{tenant}")
    with pytest.raises(WrongState, match=f"{ref.id}.*Stop dispatching"):
        project.client.set_partitions(2)
    ref.cancel()
    project.client.set_partitions(2)


RELEASE = """
    class Sync(Job):
        tenant: int
        partition_by = {key!r}
        unique = "{{tenant}}"

        def handle(self):
            record("done", tenant=self.tenant)

    class Plain(Job):
        def handle(self):
            record("plain")

    on("worker_started", lambda: record("up"))
"""
OLD, NEW = RELEASE.format(key=None), RELEASE.format(key="{tenant}")
REFUSAL = "has changed its partition_by from None to '{tenant}'"


@pytest.mark.parametrize(
    ("release", "flags"),
    [(OLD, []), (NEW, []), (NEW, ["--once"])],
    ids=["unchanged", "changed", "once"],
)
def test_a_worker_that_starts_in_an_outage_checks_before_it_works(tmp_path, release, flags):
    with RedisServer(tmp_path, aof=True) as server, Project(tmp_path, server.url) as project:
        app = project.app(OLD)
        project.client.set_partitions(2)
        project.drain()
        ref = app.Sync(tenant=1).dispatch()
        server.stop()
        project.write(release)
        worker = project.worker(*flags)
        # Sooner than the 30 s after which a parent prints the lines that no child has taken.
        wait_until(lambda: "waiting for Redis" in worker.output, 20)
        await_log(worker, "worker started")
        server.start()
        if release == OLD:
            project.await_records("done")
            return
        assert worker.wait() != 0
        assert f"{REFUSAL} while its job {ref.id} is stored" in worker.output
        assert project.records("done") == []
        assert app.Sync(tenant=1).dispatch().duplicate


def test_a_process_that_replaces_another_checks_the_code_that_it_finds(project):
    app = project.app(OLD)
    project.client.set_partitions(2)
    worker = project.worker("--max-jobs", 1)
    project.await_records("up")
    app.Sync(tenant=1).dispatch(delay="1h")
    project.write(NEW)
    app.Plain().dispatch()
    assert worker.wait() != 0
    assert REFUSAL in worker.output
    assert app.Sync(tenant=1).dispatch().duplicate


def test_without_its_home_a_worker_checks_its_code_elsewhere(on_cluster):
    cluster, project = on_cluster
    app = project.app(OLD)
    project.drain()
    app.Sync(tenant=1).dispatch(delay="1h")
    home = cluster.node_for("{jobqueue}")
    home.stop()
    project.worker()
    app.Plain().dispatch()
    project.await_records("plain")
    project.write(NEW)
    worker = project.worker()
    assert worker.wait() != 0
    assert REFUSAL in worker.output
    home.start()
    assert app.Sync(tenant=1).dispatch().duplicate


def test_a_change_is_refused_while_a_partition_cannot_be_looked_at(on_cluster):
    cluster, project = on_cluster
    project.write(OLD)
    project.drain()
    away = cluster.node_for("{jobqueue}")
    next(node for node in cluster.nodes if node is not away).stop()
    project.write(NEW)
    worker = project.worker()
    assert worker.wait() != 0
    assert f"{REFUSAL}, which cannot be checked" in worker.output


@pytest.mark.filterwarnings("ignore:schedule.. takes effect only")
def test_a_worker_with_the_former_code_leaves_its_tick_until_the_keys_agree(project, monkeypatch):
    monkeypatch.setattr("jobqueue.partitions.changed_keys.TRUST_FOR", 0)
    store = project.client.store
    jobqueue.schedule(project.app(GAINS_A_KEY).Sync(tenant=1), every="1h")
    project.client.set_partitions(2)
    scheduler = Scheduler(store, 10_000, list(declarations.values()), "shop", "worker")

    def jobs_after(seconds):
        for each in (store, *store.routes()):
            each.skew += seconds
        scheduler.fire_due()
        return sum(spread(project))

    assert jobs_after(0) == 0
    project.drain(KEY="{tenant}")
    assert jobs_after(3601) == 0
    project.drain()
    assert jobs_after(RECONCILE_EVERY + 1) == 1
