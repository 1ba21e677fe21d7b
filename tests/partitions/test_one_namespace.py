"""Several partitions behave as one namespace. One server is enough to show that."""

import json
from collections import Counter
from itertools import pairwise

import pytest

import jobqueue
from jobqueue import ConfigError, State, Unavailable, WrongState
from jobqueue.engine.connection.topology import slot_of
from jobqueue.engine.transitions import dispatching, leases
from jobqueue.engine.transitions.dispatching import Receipt
from jobqueue.engine.transitions.holder import Holder, Report
from jobqueue.model.encryption import new_key
from jobqueue.model.names import new_id
from jobqueue.partitions import forwarding, resizing
from jobqueue.partitions.layout import MAX_PARTITIONS, tag_of
from jobqueue.worker.loop.partitions import PartitionedHolder
from tests.faults.common import await_failures, once_each, runs
from tests.partitions.conftest import JOBS, leftovers, spread, tenant_away_from_home
from tests.support.envelopes import envelope_of
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def no_wait_for_other_processes(monkeypatch):
    monkeypatch.setattr(resizing, "TRUST_FOR", 0)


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
    """The default client and the worker are never told."""
    early = [app.Limited(n=n, tenant=n % 4).dispatch(queue="held") for n in range(12)]
    project.client.pause("held")
    worker = project.worker("-c", 4)
    app.Plain(n=12).dispatch()
    project.await_records("done")

    assert "has 6 partitions" in project.cli("partitions", 6).stdout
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
    assert sum(step["failed"] for step in client.throughput().values()) == 12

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

    wait_until(lambda: project.client.schedules()[0].skipped_at)
    by_hand = project.client.run_schedule(project.client.schedules()[0].name)
    assert (by_hand.id, by_hand.duplicate) == (blocker.id, True)
    assert project.records("tick") == []
    blocker.cancel()
    project.await_records("tick")


GAINS_A_GUARD = """
    class Charge(Job):
        n: int
        tries = 2
        guards = [Concurrency("gateway", 1)] if os.environ.get("GUARDED") else []

        def handle(self):
            self.step("charge", lambda: record("charged", n=self.n))
            if not self.guards:
                raise Retry("1h")
            record("began")
            record("ended")
            record("done", n=self.n, number=self.attempt.number)
"""


def test_a_job_whose_class_gains_a_guard_is_forwarded_with_its_past(project):
    app = project.app(GAINS_A_GUARD)
    project.client.set_partitions(3)
    for n in range(9):
        app.Charge(n=n).dispatch()
    project.drain()
    assert spread(project) == [3, 3, 3]
    for partition in project.client.store.routes():
        alarms = partition.keys["delayed:default"]
        for id in partition.call("ZRANGE", alarms, 0, -1):
            partition.call("ZADD", alarms, 1, id)
        partition.call("ZADD", partition.keys["alarms"], 1, "delayed:default")

    project.drain(GUARDED="yes")
    assert runs(project) == runs(project, "charged") == once_each(9)
    assert {entry.number for entry in project.records("done")} == {2}
    assert [e.event for e in project.records() if e.event in ("began", "ended")] == [
        "began",
        "ended",
    ] * 9
    assert project.client.status().queues["default"].totals["succeeded"] == 9
    assert leftovers(project) == []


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
        dispatching.store_in(partition, [envelope_of(project.client, job) for job in jobs])
    project.worker("-c", 1)
    served = Counter(entry.partition for entry in project.await_records("done", 60))
    assert len(served) == 4


def test_a_change_that_would_split_state_is_refused_and_leaves_no_trace(project, app, server):
    client = project.client
    ref = app.Unique(tenant=tenant_away_from_home(app, 4)).dispatch()
    with pytest.raises(WrongState, match=f"{ref.id}.*Stop dispatching"):
        client.set_partitions(4)
    assert server.command("HGET", "{jobqueue}:meta", "format") == b"1"
    ref.cancel()

    info = {"host": "h", "pid": 1, "queues": None, "processes": 1, "concurrency": 1, "running": 0}
    info |= {"stopping": False, "schedules": [], "started_at": 0, "lease": 60}
    leases.heartbeat(client.store, "old", info, [], 60)
    with pytest.raises(WrongState, match=r"old runs jobqueue 0\.1\.0"):
        client.set_partitions(4)
    leases.recover(client.store, leases.Death("old", "it stopped"))

    for count in (0, 65, "12", True):
        with pytest.raises(ConfigError, match="1 to 64"):
            client.set_partitions(count)
    client.set_partitions(4)
    refs = [app.Plain().dispatch() for _ in range(4)]
    with pytest.raises(WrongState, match="partition 2 still has jobs"):
        client.set_partitions(2)
    assert all(ref.cancel() for ref in refs)
    client.set_partitions(2)
    for _ in range(4):
        app.Plain().dispatch()
    listed = project.cli("partitions", "--json").stdout.splitlines()
    assert [json.loads(line)["jobs"] for line in listed] == [2, 2]


def test_a_guard_with_state_keeps_its_partition(project):
    app = project.app("""
        class Rare(Job):
            tenant: int
            partition_by = "{tenant}"
            guards = [RateLimit("api:{tenant}", "1/h")]
            def handle(self): pass
    """)
    jobqueue.dispatch_many(app.Rare(tenant=tenant) for tenant in range(5))
    project.drain()
    refused = project.cli("partitions", 12)
    assert refused.returncode == 1
    assert "split the state of the guard 'rate:api:" in refused.stderr


def test_keyed_state_that_comes_after_the_check_cancels_the_change(project, app, monkeypatch):
    job = app.Unique(tenant=tenant_away_from_home(app, 4))
    monkeypatch.setattr(resizing, "_copy_pauses", lambda *_: job.dispatch())
    with pytest.raises(WrongState, match="keep arriving"):
        project.client.set_partitions(4)
    assert spread(project) == [1]
    assert job.dispatch().duplicate


def test_a_dispatch_whose_reply_is_lost_is_stored_in_one_partition(project, app, server):
    project.client.set_partitions(3)
    with Proxy(server.port) as proxy, jobqueue.Client(proxy.url) as client:
        client.ping()
        for _ in range(3):
            proxy.drop_next_reply(b'"groups"')
            client.dispatch(app.Plain())
    assert (proxy.dropped, spread(project)) == (3, [1, 1, 1])


def test_a_receipt_holds_for_every_sender_and_across_a_change(project, app, server):
    def send(name):
        with jobqueue.Client(server.url) as sender:
            dispatching.send_once(sender.store, rows[name], Receipt(name, written_at=now))

    now = project.client.store.now()
    jobs = [app.Plain(), *(app.Keyed(tenant=tenant) for tenant in range(3))]
    rows = {name: [envelope_of(project.client, job) for job in jobs] for name in "abc"}
    for name, count in zip(rows, (3, 12, 12), strict=True):
        send(name)
        project.client.set_partitions(count)
        send(name)
    assert project.unfinished() == 12


def row_for_every_partition(project, app):
    """Its first job is for partition 0. Returns its envelopes, and a way to send it."""
    jobs = [envelope_of(project.client, app.Keyed(tenant=tenant)) for tenant in range(48)]
    jobs.sort(key=lambda job: job.options["partition"] % 12)
    assert jobs[0].options["partition"] % 12 == 0
    receipt = Receipt("row", written_at=project.client.store.now())
    return jobs, lambda store=project.client.store: dispatching.send_once(store, jobs, receipt)


@pytest.mark.parametrize(
    ("before", "after"),
    [([12], []), ([3, 12], []), ([12, 3], []), ([3], [12]), ([3], [6, 12])],
    ids=str,
)
def test_a_row_that_was_partly_sent_around_a_change_is_completed(
    project, app, monkeypatch, before, after
):
    store_in = dispatching.store_in

    def only_at_home(partition, *arguments, **keywords):
        if partition.number:
            raise Unavailable("Its node is down.")
        return store_in(partition, *arguments, **keywords)

    for count in before:
        project.client.set_partitions(count)
    jobs, send = row_for_every_partition(project, app)
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(dispatching, "store_in", only_at_home)
        send()
    assert 0 < sum(spread(project)) < len(jobs)

    for count in after:
        project.client.set_partitions(count)
    assert send() == send() == {}
    assert sorted(job.id for job in project.client.jobs()) == sorted(job.id for job in jobs)
    assert sum(spread(project)) == len(jobs)


def test_a_sender_that_has_not_heard_of_a_change_does_not_store_a_row_again(
    project, app, server, monkeypatch
):
    """It comes between another sender's look for receipts and that sender's first call."""
    project.client.set_partitions(3)
    jobs, send = row_for_every_partition(project, app)
    jobs[:] = [job for job in jobs if job.options["partition"] % 3]
    store_in = dispatching.store_in

    def after_the_other_sender(*arguments, **keywords):
        monkeypatch.setattr(dispatching, "store_in", store_in)
        send(behind.store)
        return store_in(*arguments, **keywords)

    with jobqueue.Client(server.url) as behind:
        behind.store.connect()
        # The command dies when only the home has the new number.
        layout = project.client.store.layout
        now = int(project.client.store.now())
        project.client.store.swap_layout(
            layout, layout.next(partitions=12, former=3, changed_at=now)
        )
        project.client.store.connect()
        monkeypatch.setattr(dispatching, "store_in", after_the_other_sender)
        send()
    assert sum(spread(project)) == len(jobs)


def test_a_home_that_has_lost_its_data_is_told_the_layout_again(project, app, server):
    project.client.set_partitions(3)
    server.command("HSET", "{jobqueue}:meta", "format", "1")
    for _ in range(3):
        project.client.dispatch(app.Plain())
    assert len(jobqueue.Client(server.url).partitions()) == 3


def forward_with(project, app, **state):
    """Has a held job with this state record forwarded from home. Returns what was decided."""
    project.client.set_partitions(2)
    home = project.client.store.routes()[0]
    envelope = envelope_of(project.client, app.Plain())
    dispatching.store_in(home, [envelope._replace(options={"state": state})])
    Holder(home, "holder", 60).exchange(Report(), 1)
    report = Report(asking=[(envelope.id.encode(), {"guards": [{"partition": 1}]})])
    forwarding.forward_asking(home, "holder", report)
    return report.decided[0][1]


def test_a_forwarded_job_leaves_its_hook_jobs_behind(project, app):
    forward_with(project, app, tries=2, hooks=["0" * 14])
    target = project.client.store.routes()[1]
    (state,) = map(json.loads, target.call("HVALS", target.keys["states"]))
    assert (state["tries"], "hooks" in state) == (2, False)


def test_a_callback_is_not_forwarded_away_from_the_results_that_it_reads(project, app):
    decision = forward_with(project, app, callback_of="0" * 14, results="0" * 14)
    assert (spread(project), decision.error.type) == ([1, 0], "WrongPartition")


BULKY_AT_HOME = """
    class Bulky(Plain):
        text: str
        unique = True
"""


def test_the_history_of_every_partition_on_a_full_node_gives_way(project, server):
    app = project.app(JOBS + BULKY_AT_HOME)
    client, job = project.client, app.Keyed(tenant=tenant_away_from_home(app, 2))
    client.set_partitions(2)
    for _ in range(200):
        assert app.Bulky(text="x" * 20_000).dispatch().cancel()
    server.command("CONFIG", "SET", "maxmemory", int(server.info("memory")["used_memory"]) - 10**6)
    assert job.dispatch().status() is State.READY
    assert 0 < client.history_counts()["cancelled"] < 200
    server.command("CONFIG", "SET", "maxmemory", 1)
    with pytest.raises(jobqueue.Unavailable, match="memory is full"):
        job.dispatch()


def test_a_cause_stays_one_group_across_partitions_and_a_change_of_keys(project, app, server):
    old, new = new_key(), new_key()
    project.client.set_partitions(2)
    for number, keys in enumerate(([old], [new, old])):
        with jobqueue.Client(server.url, encryption_keys=keys) as client:
            jobs = [envelope_of(client, app.Failing(n=n)) for n in (0, 1, 3)]
            dispatching.store_in(project.client.store.routes()[number], jobs)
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


def test_a_keyed_bulk_dispatch_fills_its_calls_and_keeps_its_refs_in_order(project, app, server):
    project.client.set_partitions(4)
    project.client.dispatch(app.Plain())
    server.command("CONFIG", "RESETSTAT")
    refs = project.client.dispatch_many(app.Keyed(n=n, tenant=n) for n in range(2000))
    assert server.info("commandstats")["cmdstat_fcall"]["calls"] <= 4 + 3
    assert [project.client.show(refs[n].id).payload["n"] for n in (0, 777, 1999)] == [0, 777, 1999]
    assert sum(spread(project)) == 2001


def test_a_partition_that_comes_back_is_served_at_once(project, app):
    """Redis still has the number of the holder's last call there, and ignores lower ones."""
    client, job = project.client, app.Keyed(tenant=tenant_away_from_home(app, 2))
    client.set_partitions(2)
    holder = PartitionedHolder(client.store, "holder", 60)
    client.dispatch(job)
    (id,) = holder.exchange(Report(), 1).ids
    holder.exchange(Report(succeeded=[id]), 0)
    client.set_partitions(1)
    holder.exchange(Report(), 0)
    client.set_partitions(2)
    ref = client.dispatch(job)
    assert holder.exchange(Report(), 1).ids == [ref.id.encode()]
