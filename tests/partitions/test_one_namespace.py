"""Several partitions behave as one namespace. One server is enough to show that."""

from collections import Counter
from itertools import pairwise

import pytest

import jobqueue
from jobqueue import ConfigError, State, Unavailable
from jobqueue.engine.connection.topology import slot_of
from jobqueue.engine.queries.job_queries import read_body
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.model.body import Body
from jobqueue.model.encryption import new_key
from jobqueue.model.names import new_id
from jobqueue.partitions.layout import MAX_PARTITIONS, tag_of
from jobqueue.worker.loop.partitions import PartitionedHolder
from tests.faults.common import await_failures, once_each, runs
from tests.partitions.conftest import (
    JOBS,
    leftovers,
    script_calls,
    spread,
    store_in,
    tenant_away_from_home,
)
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


@pytest.mark.parametrize("namespace", ["jobqueue", "shop", "a", "billing-staging"])
def test_partitions_are_spread_evenly_over_the_nodes(namespace):
    slots = [slot_of(tag_of(namespace, number)) for number in range(MAX_PARTITIONS)]
    assert len(set(slots)) == MAX_PARTITIONS
    for partitions, nodes in [(3, 3), (12, 2), (12, 3), (12, 4), (12, 6), (24, 8), (48, 12)]:
        shares = Counter(slot * nodes // 16384 for slot in slots[:partitions])
        assert set(shares.values()) == {partitions // nodes}


def test_tags_are_part_of_the_stored_format():
    assert [tag_of("jobqueue", number) for number in (0, 1, 63)] == [
        "jobqueue",
        "jobqueue#1.401",
        "jobqueue#63.70",
    ]


def test_a_running_namespace_is_partitioned_with_its_jobs_in_place(project, app):
    """The default client is never told."""
    early = [app.Limited(n=n, tenant=n % 4).dispatch(queue="held") for n in range(12)]
    project.client.pause("held")
    app.Plain(n=12).dispatch()
    project.drain()

    assert "has 6 partitions" in project.cli("partitions", 6).stdout
    worker = project.worker("-c", 4)
    for n in range(13, 25):
        app.Plain(n=n).dispatch(queue="held")
    assert spread(project) == [14, 2, 2, 2, 2, 2]
    assert project.client.status().queues["held"].ready == 24
    assert {ref.status() for ref in early} == {State.READY}
    jobqueue.dispatch_many(app.Limited(n=n, tenant=n % 4) for n in range(25, 45))
    project.await_records("done", 21)
    assert len(project.records("done")) == 21

    project.client.resume("held")
    project.await_idle()
    assert runs(project) == once_each(45)
    for tenant in range(4):
        events = [e.event for e in project.records(tenant=tenant)]
        assert events == ["began", "ended"] * 8
    assert project.client.status().queues["held"].totals["succeeded"] == 24
    assert leftovers(project) == []
    assert worker.stop() == 0
    assert {ref.status() for ref in early} == {State.SUCCEEDED}
    assert sorted(job.payload["n"] for job in project.client.jobs(state="succeeded")) == [
        *range(45)
    ]
    assert sum(each.runs for each in project.client.stats()) == 45
    assert project.client.status().workers == []


def test_failures_are_listed_retried_and_flushed_as_one(project, app):
    client = project.client
    client.set_partitions(4)
    refs = [app.Failing(n=n).dispatch() for n in range(12)]
    worker = project.worker()
    failed = await_failures(project, 12)
    assert worker.stop() == 0
    assert spread(project) == [3, 3, 3, 3]
    assert {job.id for job in failed} == {ref.id for ref in refs}
    assert [job.failed_at for job in failed] == sorted((j.failed_at for j in failed), reverse=True)
    assert [(cause.message, cause.count) for cause in client.causes(error="odd")] == [("odd", 6)]
    assert [cause.count for cause in client.causes()] == [6, 6]
    assert len([entry for entry in client.log(50) if entry.event == "failed"]) == 12
    wait_until(lambda: sum(step.get("failed", 0) for step in client.throughput().values()) == 12)

    assert {job.id for job in client.jobs(state="failed")} == {ref.id for ref in refs}
    assert {client.show(ref.id).payload["n"] for ref in refs} == set(range(12))
    client.forget(refs[1].id)
    assert client.flush(error="odd") == 5
    assert client.retry_all(rate="1/h").count == 6
    due = sorted(filter(None, (client.show(ref.id).due_at for ref in refs[::2])))
    assert {round((b - a).total_seconds()) for a, b in pairwise(due)} == {3600}
    assert refs[0].cancel()
    assert client.clear("default") == 5
    client.remove_queue("default")
    assert (client.status().queues, leftovers(project)) == ({}, [])


FEATURES = """
    class Answer(Keyed):
        tries = 2
        keep_result = "1h"
        idempotent = False

        def handle(self):
            if self.step("first", lambda: self.attempt.number) == self.attempt.number:
                raise Retry(0)
            return self.tenant

    class Ordered(Keyed):
        ordered_by = "line:{tenant}"

        def handle(self):
            record("in line", n=self.n, tenant=self.tenant)

    class Tick(Keyed):
        unique = "{tenant}"

        def handle(self):
            record("tick")

    class Announced(Job):
        tries = 1

        def handle(self):
            self.step("charge", lambda: "paid")
            raise OSError("down")

        def failed(self, error):
            record("hook", step=self.step("charge", lambda: "again"))

    schedule(Tick(tenant=AWAY), every="1s")
"""


def test_keys_workflows_steps_and_schedules_hold(project, app):
    away = tenant_away_from_home(app, 4)
    app = project.app(JOBS + FEATURES.replace("AWAY", str(away)))
    project.client.set_partitions(4)
    assert [app.Unique(n=n, tenant=n % 4).dispatch().duplicate for n in range(8)].count(True) == 4
    jobqueue.dispatch_many(app.Ordered(n=n, tenant=n % 4) for n in range(40))
    answers = [app.Answer(tenant=tenant).dispatch() for tenant in range(4)]
    members = [app.Limited(n=10, tenant=away), app.Plain(n=11)]
    small = jobqueue.chain(app.Plain(n=12), jobqueue.batch(members)).dispatch()
    large = jobqueue.batch([*members, *(app.Plain(n=-1) for _ in range(600))]).dispatch()
    for _ in range(4):
        app.Announced().dispatch()
    blocker = app.Tick(tenant=away).dispatch(delay="1h")

    project.worker("--log-level", "warning")
    assert [ref.result(60) for ref in answers] == [0, 1, 2, 3]
    assert (small.result(60).succeeded, large.result(60).succeeded) == (2, 602)
    assert [entry.step for entry in project.await_records("hook", 4)] == ["paid"] * 4
    project.await_records("in line", 40)
    for tenant in range(4):
        assert [e.n for e in project.records("in line", tenant=tenant)] == [*range(tenant, 40, 4)]

    # A tick meets the unique key in its job's partition.
    wait_until(lambda: project.client.schedules()[0].skipped_at)
    by_hand = project.client.run_schedule(project.client.schedules()[0].name)
    assert (by_hand.id, by_hand.duplicate) == (blocker.id, True)
    assert project.records("tick") == []
    blocker.cancel()
    project.await_records("tick")


DEBOUNCED = """
    class Refresh(Keyed):
        unique = "{tenant}"
        debounce = "0.05s"

        def handle(self):
            record("began", n=self.n)
            gate("go")
            super().handle()

    class Ordered(Keyed):
        ordered_by = "line:{tenant}"
"""


def test_a_scheduled_job_meets_its_keys_as_any_other_does(project):
    app, client = project.app(JOBS + DEBOUNCED), project.client
    tenant = tenant_away_from_home(app, 2)
    client.set_partitions(2)
    client.set_schedule("refresh", app.Refresh(n=1, tenant=tenant), every="1h")
    client.set_schedule("ordered", app.Ordered(n=2, tenant=tenant), every="1h")
    client.run_schedule("ordered")
    assert app.Ordered(n=3, tenant=tenant).dispatch().status() is State.WAITING
    app.Refresh(n=0, tenant=tenant).dispatch()
    project.worker("-c", 4)
    project.await_records("began")
    assert not client.run_schedule("refresh").duplicate
    project.open_gate("go")
    project.await_records("done", 4)
    assert runs(project) == once_each(4)


def test_a_worker_with_one_slot_serves_every_partition_in_turn(project):
    app = project.app("""
        class Slow(Job):
            partition: int
            def handle(self):
                time.sleep(0.03)
                record("done", partition=self.partition)
    """)
    project.client.set_partitions(4)
    for partition in project.client.store.routes():
        jobs = [app.Slow(partition=partition.number) for _ in range(200)]
        store_in(partition, project.client, jobs)
    project.worker("-c", 1)
    served = Counter(entry.partition for entry in project.await_records("done", 60))
    assert len(served) == 4


def test_a_dispatch_whose_reply_is_lost_is_stored_in_one_partition(project, app, server):
    project.client.set_partitions(3)
    with Proxy(server.port) as proxy, jobqueue.Client(proxy.url) as client:
        client.ping()
        for _ in range(3):
            proxy.drop_next_reply(b'"groups"')
            client.dispatch(app.Plain())
    assert (proxy.dropped, spread(project)) == (3, [1, 1, 1])


def test_a_home_that_has_lost_its_data_is_told_the_layout_again(project, app, server):
    project.client.set_partitions(3)
    server.command("HSET", "{jobqueue}:meta", "format", "2")
    for _ in range(3):
        project.client.dispatch(app.Plain())
    assert len(jobqueue.Client(server.url).partitions()) == 3


BULKY_AT_HOME = """
    class Bulky(Plain):
        text: str
        unique = True
"""


def test_the_history_of_every_partition_on_a_full_node_gives_way(project, server):
    app = project.app(JOBS + BULKY_AT_HOME)
    client, job = project.client, app.Keyed(tenant=tenant_away_from_home(app, 2))
    client.set_partitions(2)
    for _ in range(500):
        assert app.Bulky(text="x" * 8000).dispatch().cancel()
    server.command("CONFIG", "SET", "maxmemory", int(server.info("memory")["used_memory"]) - 10**6)
    assert job.dispatch().status() is State.READY
    assert 0 < client.history_counts()["cancelled"] < 500
    server.command("CONFIG", "SET", "maxmemory", 1)
    with pytest.raises(jobqueue.Unavailable, match="memory is full"):
        job.dispatch()


def test_a_cause_stays_one_group_across_partitions_and_a_change_of_keys(project, app, server):
    old, new = new_key(), new_key()
    project.client.set_partitions(2)
    for number, keys in enumerate(([old], [new, old])):
        with jobqueue.Client(server.url, encryption_keys=keys) as client:
            jobs = [app.Failing(n=n) for n in (0, 1, 3)]
            store_in(project.client.store.routes()[number], client, jobs)
        project.drain(JOBQUEUE_ENCRYPTION_KEYS=",".join(keys))

    assert [cause.count for cause in project.client.causes()] == [2, 2, 1, 1]
    with jobqueue.Client(server.url, encryption_keys=[new, old]) as client:
        odd, even = client.causes()
        assert [(each.message, each.count) for each in (odd, even)] == [("odd", 4), ("even", 2)]
        for filters in ({"error": "odd"}, {"cause": odd.id}, {"cause": odd.id, "queue": "default"}):
            assert client.causes(**filters) == [odd]
        assert client.flush(cause=odd.id) == 4
        assert client.causes(queue="default") == [even]


def test_a_call_whose_reply_was_lost_is_repeated_before_later_outcomes(project, app, monkeypatch):
    project.client.set_partitions(2)
    holder = PartitionedHolder(project.client.store, new_id(), 15)
    ref = project.client.dispatch(app.Plain())
    (id,) = holder.exchange(Report(), 1).ids

    exchange, lost = Holder.exchange, []

    def lose_the_reply(self, report, want):
        exchange(self, report, want)
        self.calls -= 1
        lost.append(self.store.number)
        raise Unavailable("the node died before it answered")

    with monkeypatch.context() as patch:
        patch.setattr(Holder, "exchange", lose_the_reply)
        partition = holder.store_of(id)
        partition.call("ZADD", partition.keys["wake"], 0, "")
        wait_until(lambda: holder.exchange(Report(), 1) and partition.number in lost)
    holder.exchange(Report(succeeded=[id]), 0)
    wait_until(lambda: holder.exchange(Report(), 0) and not holder.has_unsent_reports)
    assert ref.status() is State.SUCCEEDED


def test_a_worker_claims_nothing_from_a_partition_until_its_late_reports_are_sent(
    project, app, monkeypatch
):
    """Each claim would bring another report, so it would stay behind for ever."""
    project.client.set_partitions(2)
    store_in(project.client.store.routes()[1], project.client, [app.Plain() for _ in range(3)])
    holder = PartitionedHolder(project.client.store, new_id(), 15)
    first, second = holder.exchange(Report(), 2).ids

    exchange, wants = Holder.exchange, []

    def fail_once(self, report, want):
        if report.succeeded:
            wants.append(want)
            if len(wants) == 1:
                raise Unavailable("the node is out of reach")
        return exchange(self, report, want)

    monkeypatch.setattr(Holder, "exchange", fail_once)
    holder.exchange(Report(succeeded=[first]), 0)
    holder.exchange(Report(succeeded=[second]), 0)
    wait_until(lambda: holder.exchange(Report(), 1).ids)
    assert wants == [0, 0, 1] and not holder.has_unsent_reports


def test_a_keyed_bulk_dispatch_fills_its_calls_and_keeps_its_refs_in_order(project, app, server):
    project.client.set_partitions(4)
    project.client.dispatch(app.Plain())
    server.command("CONFIG", "RESETSTAT")
    refs = project.client.dispatch_many(app.Keyed(n=n, tenant=n) for n in range(2000))
    assert script_calls(server) <= 4 + 3
    assert [project.client.show(refs[n].id).payload["n"] for n in (0, 777, 1999)] == [0, 777, 1999]
    assert sum(spread(project)) == 2001


def test_one_encrypted_job_makes_every_partition_refuse_the_others(project, app, server):
    keyless = project.client
    keyless.set_partitions(3)
    with jobqueue.Client(server.url, encryption_keys=[new_key()]) as keyed:
        assert not keyed.dispatch(app.Plain()).duplicate
    keyless.set_partitions(4)
    keyless.store.skew = 3601
    for number in range(4):
        with pytest.raises(ConfigError, match="jobqueue encryption off"):
            store_in(keyless.store.partition(number), keyless, [app.Plain()])

    assert keyless.turn_off_encryption()
    for number in range(4):
        store_in(keyless.store.partition(number), keyless, [app.Plain()])
    assert sum(spread(project)) == 5


def test_a_workflows_members_keep_the_context_in_which_they_were_yielded(project):
    @jobqueue.task
    def note(name): ...

    def members():
        for tenant in "ab":
            with jobqueue.context(tenant=tenant):
                yield note.job(tenant)
                yield jobqueue.chain(note.job(f"link of {tenant}"))

    project.client.set_partitions(2)
    jobqueue.batch(members(), then=note.job("callback")).dispatch(client=project.client)

    bodies = [Body.read(read_body(project.client.store, job.id)) for job in project.client.jobs()]
    assert {body.payload["name"]: body.context.get("context") for body in bodies} == {
        "callback": None,
        **{name: {"tenant": name[-1]} for name in ("a", "b", "link of a", "link of b")},
    }


@pytest.mark.parametrize("is_workflow", [False, True])
def test_jobs_keep_the_values_with_which_they_were_yielded(project, is_workflow):
    @jobqueue.task
    def note(name: str, seen: dict[str, list[str]]): ...

    def members():
        job = note.job("", {"names": []})
        for job.name in "ab":
            job.seen["names"].append(job.name)
            yield job

    project.client.set_partitions(2)
    announced = []

    def listener(job):
        announced.append((job.name, "".join(job.seen["names"])))

    jobqueue.on("dispatched", listener)
    if is_workflow:
        jobqueue.batch(members()).dispatch(client=project.client)
    else:
        project.client.dispatch_many(members())

    payloads = (job.payload for job in project.client.jobs())
    stored = sorted((each["name"], "".join(each["seen"]["names"])) for each in payloads)
    assert stored == announced == [("a", "a"), ("b", "ab")]
