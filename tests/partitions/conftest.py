import pytest

from jobqueue.engine.transitions import dispatching
from jobqueue.partitions import growing
from jobqueue.partitions.addresses import new_id_in
from jobqueue.partitions.layout import SINGLE, Layout
from tests.support.envelopes import envelope_of
from tests.support.project import JOB_KEYS, Project
from tests.support.topologies import Cluster

JOBS = """
    class Plain(Job):
        n: int = 0
        tries = 1

        def handle(self):
            record("done", n=self.n)

    class Keyed(Plain):
        tenant: int
        partition_by = "{tenant}"

    class Limited(Keyed):
        guards = [Concurrency("slot:{tenant}", 1)]

        def handle(self):
            record("began", tenant=self.tenant)
            time.sleep(0.01)
            record("ended", tenant=self.tenant)
            super().handle()

    class Unique(Keyed):
        unique = "{tenant}"

    class Failing(Plain):
        def handle(self):
            if not os.path.exists("mended.open"):
                raise OSError("odd" if self.n % 2 else "even")
            super().handle()
"""


def spread(project):
    """How many jobs each partition stores."""
    return [partition.jobs for partition in project.client.partitions()]


def tenant_away_from_home(app, partitions):
    number = app.Keyed.__definition__.partitioning.number
    return next(tenant for tenant in range(100) if number(app.Keyed(tenant=tenant)) % partitions)


def leftovers(project):
    return [
        (partition.number, name)
        for partition in project.client.store.routes()
        for name in JOB_KEYS
        if partition.call("KEYS", partition.keys[name])
    ]


def store_in(partition, client, jobs):
    """Whether or not they belong there. Returns their ids."""
    envelopes = [envelope_of(client, job)._replace(id=new_id_in(partition.number)) for job in jobs]
    dispatching.store_in(partition, envelopes)
    return [envelope.id for envelope in envelopes]


def script_calls(server):
    statistics = server.info("commandstats")
    names = ("cmdstat_fcall", "cmdstat_evalsha")
    return sum(statistics[name]["calls"] for name in names if name in statistics)


def inherit(project, count):
    """Leaves the layout as `jobqueue migrate` does."""
    store = project.client.store
    store.swap_layout(SINGLE, Layout(1, (count,), inherited=count))
    store.every()


def tenant_in(app, partition, of=12):
    number = app.Keyed.__definition__.partitioning.number
    return next(t for t in range(1000) if number(app.Keyed(tenant=t)) % of == partition)


@pytest.fixture(autouse=True)
def no_wait_for_other_processes(monkeypatch):
    monkeypatch.setattr(growing, "TRUST_FOR", 0)


@pytest.fixture
def app(project):
    return project.app(JOBS)


@pytest.fixture
def on_cluster(tmp_path):
    """A Cluster without replicas that serves what it can, and a project with six partitions."""
    config = ("--cluster-require-full-coverage", "no", "--appendonly", "yes")
    with Cluster(tmp_path, config=config) as cluster, Project(tmp_path, cluster.url) as project:
        project.client.set_partitions(6)
        yield cluster, project
