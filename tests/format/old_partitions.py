"""A script that 0.2.0 runs, with its own modules. It leaves jobs with the numbers 0 to 33.

They are encrypted and spread over partitions. One is half forwarded, and some are in an outbox.
"""

import json
import os
from pathlib import Path
from unittest.mock import patch

import app
from jobqueue.store.partitions import forwarding, resizing
from jobqueue.store.transitions import dispatching, leases
from jobqueue.store.transitions.holder import Holder, Report

import jobqueue
from jobqueue.contrib.sqlalchemy.outbox import SqlTable
from tests.support.project import Project

resizing.TRUST_FOR = 0
client, store_in = jobqueue.Client(), dispatching.store_in
place_of = app.Keyed.__definition__.partitioning.number


def tenant_in(partition):
    """Of four."""
    return next(t for t in range(100) if place_of(app.Keyed(n=0, tenant=t)) % 4 == partition)


def one_in_each(first):
    return [app.Keyed(n=first + number, tenant=tenant_in(number)) for number in range(4)]


def commit(jobs, down=()):
    """Its row stays in the outbox, and the partitions that are `down` do not get their shares."""

    def unless_down(partition, *arguments, **keywords):
        if partition.number in down:
            raise jobqueue.Unavailable("Its node is down.")
        return store_in(partition, *arguments, **keywords)

    with (
        patch.object(dispatching, "store_in", unless_down),
        patch.object(SqlTable, "delete", side_effect=OSError),
    ):
        app.commit(jobs)


def forward_by_half(job, ref, send):
    home, queue = client.store.routes()[0], client.show(ref.id).queue
    Holder(home, queue, 60, [queue]).exchange(Report(), 1)
    asking = Report(asking=[(ref.id.encode(), {"guards": [{"partition": place_of(job)}]})])
    with patch.object(dispatching, "store_in", send):
        forwarding.forward_asking(home, queue, asking)
    leases.recover(home, leases.Death(queue, "it was killed"))


def fail(*_, **__):
    raise jobqueue.Unavailable("Its node is down.")


app.metadata.create_all(app.engine)
misplaced = [app.Limited(n=n, tenant=tenant_in(3)) for n in (0, 1)]
refs = [job.dispatch(queue=f"misplaced-{job.n}") for job in misplaced]
commit(one_in_each(2))
client.set_partitions(2)
commit(one_in_each(6), down=[1])
client.set_partitions(4)
commit(one_in_each(10), down=[2, 3])
commit(one_in_each(14), down=range(4))
forward_by_half(misplaced[0], refs[0], store_in)
forward_by_half(misplaced[1], refs[1], fail)

failed = [app.Stepped(n=18 + number, tenant=tenant_in(number)).dispatch() for number in range(4)]
with Project(Path.cwd(), os.environ["JOBQUEUE_URL"]) as project:
    project.environment["WITHOUT_OUTBOX"] = "1"
    project.drain("--queue", "steps")
jobqueue.dispatch_many(app.Ordered(n=n, tenant=tenant_in(1)) for n in range(22, 30))
app.Keyed(n=30, tenant=tenant_in(2), filler="x" * 50_000).dispatch(priority=3)
chain = jobqueue.chain(*(app.Limited(n=n, tenant=tenant_in(2)) for n in (31, 32))).dispatch()
client.set_schedule("stored", app.Keyed(n=33, tenant=tenant_in(3)), cron="@yearly", tz="Asia/Tokyo")
client.pause_schedule("stored")
print(json.dumps({"failed": [ref.id for ref in failed], "chain": chain.id}))
