"""What 0.2.0 leaves in partitions and in an outbox, encrypted, is migrated without the key."""

from collections import Counter
from pathlib import Path

import pytest

import jobqueue
from jobqueue.model.encryption import new_key
from tests.partitions.conftest import leftovers
from tests.support.waiting import wait_until

APP = """
    import sqlalchemy as sa
    from sqlalchemy.orm import Session
    from jobqueue.contrib.sqlalchemy import after_commit, use_outbox

    engine, metadata = sa.create_engine("sqlite:///shop.db"), sa.MetaData()
    if "WITHOUT_OUTBOX" not in os.environ:
        use_outbox(engine, metadata)

    COUNT_ROWS = sa.text("SELECT COUNT(*) FROM jobqueue_outbox WHERE LENGTH(envelopes) > 0")

    def commit(jobs):
        with Session(engine) as session, after_commit(session), session.begin():
            jobqueue.dispatch_many(jobs)

    class Keyed(Job):
        n: int
        tenant: int
        filler: str = ""
        partition_by = "{tenant}"

        def handle(self):
            record("done", n=self.n, size=len(self.filler))

    class Limited(Keyed):
        guards = [Concurrency("slot:{tenant}", 1)]

    class Ordered(Keyed):
        ordered_by = "row:{tenant}"

    class Stepped(Keyed):
        queue, tries = "steps", 1

        def handle(self):
            is_old = "WITHOUT_OUTBOX" in os.environ
            for name in ("charge", "ship"):
                assert self.step(name, lambda: name if is_old else "again") == name
            if is_old:
                raise OSError("down")
            super().handle()
"""


@pytest.mark.parametrize("old", ["0.2.0"], indirect=True)
def test_every_job_runs_once_in_its_partition(project, server, old):
    project.write(APP)
    key = {"JOBQUEUE_ENCRYPTION_KEYS": new_key()}
    left = old.run(Path(__file__).with_name("old_partitions.py"), **key)
    old.evaluate("client.status().failed", **key)

    assert "in 4 partitions" in project.cli("migrate").stdout
    # Redis refuses it, and its row waits for a new worker.
    old.evaluate("commit([Keyed(n=34, tenant=1)])")
    with jobqueue.Client(server.url, encryption_keys=[*key.values()]) as client:
        for id in left["failed"]:
            failed = client.show(id)
            assert (failed.steps, failed.error.message) == (["charge", "ship"], "down")
        stored = client.schedule("stored")
        assert (stored.when, stored.paused) == ("0 0 1 1 * Asia/Tokyo", True)
        client.retry_all()
        client.run_schedule("stored")
        project.worker(**key)
        project.await_records("done", 35)
        assert client.workflow(left["chain"]).result(60).succeeded == 2
    project.await_idle()
    wait_until(lambda: old.evaluate("engine.connect().scalar(COUNT_ROWS)") == 0)
    project.await_idle()

    numbers = [run.n for run in project.records("done")]
    assert Counter(numbers) == Counter(range(35))
    assert [n for n in numbers if 22 <= n < 30] == [*range(22, 30)]
    assert project.records("done", n=30)[0].size == 50_000
    assert leftovers(project) == []
    with server.client() as redis:
        assert redis.keys("*:old:*") == []
        assert max(map(redis.ttl, redis.keys("*:receipt:*"))) <= 31 * 24 * 3600
