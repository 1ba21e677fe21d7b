"""Real workers behind TLS, ACLs, Sentinel and Cluster, with failovers under load."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import jobqueue
from tests.faults.common import JOBS, assert_all_succeed, once_each, runs
from tests.support.project import Project
from tests.support.servers import RedisServer
from tests.support.topologies import Cluster, SentinelGroup
from tests.support.waiting import wait_until

TAG = "{jobqueue}"


@contextmanager
def under_load(project):
    """Dispatches throughout the block, and then checks that every accepted job has run.

    Yields a function that waits until newly dispatched jobs are being run.
    """
    app, accepted, stop = project.app(JOBS), set(), threading.Event()
    project.worker("--log-level", "warning")
    project.await_records("up")

    def dispatch():
        for n in itertools.count():
            if stop.wait(0.01):
                return
            with suppress(jobqueue.Unavailable):
                app.Quick(n=n, seconds=0.03).dispatch()
                accepted.add(n)

    def await_progress():
        goal = max(accepted.copy(), default=0) + 20
        wait_until(lambda: max(runs(project), default=0) > goal, 60, "work to go on")

    with ThreadPoolExecutor() as pool:
        producer = pool.submit(dispatch)
        try:
            await_progress()
            yield await_progress
            await_progress()
        finally:
            stop.set()
            producer.result()
    assert_all_succeed(project)
    assert accepted <= runs(project).keys()
    assert len(project.records("up")) == 1


def test_a_restricted_user_works_over_tls_and_a_wrong_password_is_named(tmp_path):
    with (
        RedisServer(tmp_path, acl=True, tls=True, password="p@ss/word") as server,
        Project(tmp_path, server.url) as project,
    ):
        app = project.app(JOBS)
        jobqueue.dispatch_many([app.Quick(n=0), app.Quick(n=1)], delay=0.1)
        worker = project.drain()
        assert runs(project) == once_each(2)
        assert {line["level"] for line in worker.logs()} == {"info"}

        refused = project.worker(JOBQUEUE_URL=server.url.replace("word", "wrong"))
        assert refused.wait() != 0
        assert "password" in refused.output
        assert "Traceback" not in refused.output
        assert "p%40ss" not in worker.output + refused.output


def test_sentinel_failovers_lose_no_accepted_job(tmp_path):
    with (
        SentinelGroup(tmp_path, replicas=2, sentinels=1) as group,
        Project(tmp_path, group.url) as project,
        under_load(project) as await_progress,
    ):
        new = group.failover()
        wait_until(lambda: new.info("replication")["connected_slaves"], 60, "a replica to follow")
        await_progress()


def test_no_accepted_job_is_lost_when_sentinels_replace_a_killed_primary(tmp_path):
    with (
        SentinelGroup(tmp_path) as group,
        Project(tmp_path, group.url) as project,
        under_load(project),
    ):
        group.kill_primary()


def test_cluster_failovers_lose_no_accepted_job(tmp_path):
    with (
        Cluster(tmp_path, replicas=1) as cluster,
        Project(tmp_path, cluster.url) as project,
        under_load(project) as await_progress,
    ):
        cluster.failover(TAG)
        await_progress()
        cluster.kill_primary(TAG)


def test_a_slot_migration_loses_and_repeats_no_job(tmp_path):
    with Cluster(tmp_path) as cluster, Project(tmp_path, cluster.url) as project:
        with under_load(project) as await_progress:
            cluster.migrate(TAG)
            await_progress()
            cluster.migrate(TAG)
        assert set(runs(project).values()) == {1}


def test_namespaces_on_three_nodes_of_a_cluster_work_side_by_side(tmp_path):
    with Cluster(tmp_path) as cluster, Project(tmp_path, cluster.url) as project:
        app = project.app(JOBS)
        clients = {name: jobqueue.Client(cluster.url, name) for name in "abc"}
        assert len({cluster.node_for(f"{{{name}}}") for name in clients}) == 3
        for n, (name, client) in enumerate(clients.items()):
            client.dispatch(app.Gated(n=n))
            project.worker("--stop-when-empty", JOBQUEUE_NAMESPACE=name)
        assert len({run.pid for run in project.await_records("began", 3)}) == 3
        for name in clients:
            keys = cluster.node_for(f"{{{name}}}").command("KEYS", "*")
            assert {key[:3].decode() for key in keys} == {f"{{{name}}}"}
        project.open_gate("go")
        assert [worker.wait() for worker in project.workers] == [0, 0, 0]
        assert runs(project) == once_each(3)
