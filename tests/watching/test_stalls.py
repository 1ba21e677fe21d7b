import json
import re
from pathlib import Path

from starlette.testclient import TestClient

import jobqueue
from jobqueue import State
from jobqueue.admin import stalls
from jobqueue.dashboard import create_app
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from tests.support.waiting import wait_until

JOBS = """
    @jobqueue.on("stalled")
    async def note(stall):
        record("stalled", kind=stall.kind, name=stall.name, since=stall.since.timestamp())

    class Plain(Job):
        def handle(self): ...

    class Loops(Job):
        queue = "loops"

        def handle(self):
            raise jobqueue.Release(0.05)

    class Ordered(Job):
        fails: bool
        ordered_by, tries = "account", 1

        def handle(self):
            assert not self.fails

    class Hangs(Job):
        unique = True

        def handle(self):
            gate("go")

    class LastTry(Job):
        ordered_by, tries, backoff = "webhooks", 2, 0
        guards = [jobqueue.CircuitBreaker("api")]

        def handle(self):
            assert self.attempt.number > 1
"""
DEPLOY = Path(__file__).parents[2] / "deploy"


def announced(project):
    return sorted((each.kind, each.name) for each in project.records("stalled"))


def test_each_stall_is_announced_once_and_again_only_after_it_has_ended(project):
    app, client = project.app(JOBS), project.client
    jobqueue.configure(stall_after=1)
    soon = {"JOBQUEUE_STALL_AFTER": "1s"}
    for _ in range(2):
        project.worker("-q", "default", "-q", "loops", **soon)
    wait_until(lambda: len(client.status().workers) == 2)
    unserved, loops = app.Plain().dispatch(queue="unserved"), app.Loops().dispatch()
    failed, _ = (app.Ordered(fails=fails).dispatch() for fails in (True, False))
    client.set_schedule("sync", app.Hangs(), every="1s")

    project.await_records("stalled", 4)
    expected = [("key", "account"), ("queue", "loops"), ("queue", "unserved"), ("schedule", "sync")]
    assert announced(project) == sorted((s.kind, s.name) for s in client.stalls()) == expected
    assert client.status().queues["loops"].oldest_wait > 1
    assert sum(each.check == "stalls" for each in client.doctor(payloads=False)) == 4
    assert "Stalled: The " in project.cli("health", env=project.environment | soon).stdout

    unserved.cancel()
    loops.cancel(running=True)
    client.forget(failed.id)
    project.open_gate("go")
    wait_until(lambda: not client.store.call("EXISTS", client.store.keys["stalls"]))
    assert announced(project) == expected
    app.Plain().dispatch(queue="unserved")
    project.await_records("stalled", 2, name="unserved")

    metrics = (
        TestClient(create_app(client, auth=lambda _: True), "http://localhost").get("/metrics").text
    )
    assert 'jobqueue_stalled{kind="queue"} 1' in metrics
    labels = r'\{job_name="app.Hangs",schedule="sync"\} [1-9]'
    assert re.search(f"jobqueue_schedule_skipped_ticks_total{labels}", metrics)
    assert re.search(f"jobqueue_schedule_last_success_timestamp_seconds{labels}", metrics)
    known = set(re.findall(r"^(?:# TYPE )?(jobqueue_\w+)", metrics, re.MULTILINE))
    panels = json.loads((DEPLOY / "grafana.json").read_text())
    for text in (json.dumps(panels), (DEPLOY / "prometheus/alerts.yaml").read_text()):
        named = set(re.findall(r"jobqueue_\w+", text))
        assert named
        assert named - known == set()


def test_a_keys_stall_does_not_end_while_its_job_is_ready_between_two_runs(jobs):
    class Fails(jobqueue.Job):
        ordered_by = "account"

        def handle(self):
            raise jobqueue.Fail

    def new_stalls_of_keys():
        return [s.name for s in stalls.take_unannounced(jobs.store, 0) if s.kind == "key"]

    first, _ = Fails().dispatch(), Fails().dispatch()
    for expected in (["account"], []):
        assert new_stalls_of_keys() == []
        jobs.drain(allow_failures=True)
        assert new_stalls_of_keys() == expected
        jobs.client.retry(first.id)


def test_a_last_try_behind_a_breaker_blocks_its_key_until_it_is_sent(project):
    app, client = project.app(JOBS), project.client
    ref = app.LastTry().dispatch()
    project.worker()
    wait_until(lambda: ref.status() is State.WAITING and client.show(ref.id).keeps_last_try)

    job = client.show(ref.id)
    assert (job.blocks_key, client.status().queues["default"].blocked_keys) == (True, 1)
    assert 500 < (job.last_try_at - client.now()).total_seconds() <= 600
    assert f"`jobqueue run {ref.id}` sends it now" in client.explain(job)
    client.run(ref.id)

    assert list(ref.watch(30))[-1].state is State.SUCCEEDED
    assert client.status().queues["default"].blocked_keys == 0


def test_a_worker_that_froze_after_its_look_ends_no_later_stall(project, monkeypatch):
    store = project.client.store
    project.app(JOBS).Plain().dispatch()
    find = stalls.find

    def freeze_after_finding(*arguments):
        monkeypatch.setattr(stalls, "find", find)
        found = find(*arguments)
        store.skew += 61
        assert [stall.name for stall in stalls.take_unannounced(store, 60)] == ["default"]
        return found

    monkeypatch.setattr(stalls, "find", freeze_after_finding)
    assert stalls.take_unannounced(store, 60) == []
    assert stalls.take_unannounced(store, 60) == []


def test_a_stall_goes_on_while_its_job_is_claimed_ahead_and_handed_back(project):
    store = project.client.store
    project.app(JOBS).Plain().dispatch()
    store.skew += 61
    assert [stall.name for stall in stalls.take_unannounced(store, 60)] == ["default"]
    holder = Holder(store, "busy", 60)
    claimed = holder.exchange(Report(), 1).ids
    store.skew += 6
    assert stalls.take_unannounced(store, 60) == []
    holder.exchange(Report(handed_back=claimed), 0)
    assert stalls.take_unannounced(store, 60) == []
