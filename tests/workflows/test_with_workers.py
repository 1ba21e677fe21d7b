"""Workflows and schedules with real workers, and real kills."""

import random
import subprocess
import sys
from collections import defaultdict

from jobqueue import State, batch, chain
from jobqueue.engine.queries.reading import scan
from jobqueue.testing import Drainer
from tests.support.waiting import wait_until

APP = """
class Part(Job):
    label: str
    keep_result = "1h"

    def handle(self) -> tuple[str, int]:
        record("run", label=self.label, id=self.attempt.job_id)
        time.sleep(0.01)
        return self.label, 1

class Held(Part):
    queue = "held"

    def handle(self):
        record("run", label=self.label, id=self.attempt.job_id)
        gate(self.label)
        record("done", label=self.label)
"""


def test_a_batch_of_chains_under_kills_calls_back_once_and_last(project):
    app, chance = project.app(APP), random.Random(1)
    links = [(app.Part(label=f"a{i}"), app.Part(label=f"b{i}")) for i in range(200)]
    members = [*(chain(*pair) for pair in links), app.Held(label="last")]
    callbacks = {name: app.Part(label=name) for name in ("then", "catch", "always")}
    ref = batch(members, **callbacks).dispatch()

    workers = [project.worker("--lease", "2s", "--concurrency", 3) for _ in range(2)]
    for runs in sorted(chance.sample(range(20, 350), 2)):
        project.await_records("run", runs)
        workers.pop(0).kill()
        workers.append(project.worker("--lease", "2s", "--concurrency", 3))
    wait_until(lambda: ref.progress().pending == 1, 90)
    assert not project.records("run", label="always")
    project.open_gate("last")
    assert ref.result(timeout=60).succeeded == 201
    project.await_idle()

    positions = defaultdict(list)
    for position, run in enumerate(project.records("run")):
        positions[run.label].append(position)
    assert all(max(positions[a.label]) < min(positions[b.label]) for a, b in links)
    assert sorted(positions["then"] + positions["always"]) == [position - 1, position]
    assert not positions["catch"]
    assert project.leftovers() == []


def test_cancelling_lets_the_running_job_finish_and_starts_no_other(project):
    app = project.app(APP)
    members = [app.Held(label=label) for label in "abc"]
    ref = batch(members, then=app.Part(label="then"), always=app.Part(label="always")).dispatch()
    project.worker("--concurrency", 1)
    project.await_records("run")
    assert ref.cancel() and ref.status() is State.CANCELLED
    project.open_gate("a")
    project.await_idle()
    assert [(entry.event, entry.label) for entry in project.records()] == [
        ("run", "a"),
        ("done", "a"),
        ("run", "always"),
    ]
    assert app.Part(label="typed").dispatch().result(timeout=60) == ("typed", 1)


def test_the_workflow_of_a_producer_that_dies_never_runs_and_is_removed(project):
    project.app(APP)
    project.write(
        """
        from app import Part

        def members():
            yield from (chain(Part(label="a")) for _ in range(700))
            os.kill(os.getpid(), signal.SIGKILL)

        batch(members(), always=Part(label="always")).dispatch()
        """,
        name="producer",
    )
    subprocess.run([sys.executable, "producer.py"], cwd=project.folder, env=project.environment)
    drainer = Drainer(project.client.store)
    assert drainer.drain(within="59m").tries == [] and project.unfinished() > 0
    assert drainer.drain(within="2m").tries == [] and project.leftovers() == []


TICKING = """
class Ticking(Job):
    def handle(self):
        record("tick", tick=self.attempt.scheduled_for.timestamp())
"""


def test_five_workers_fire_each_tick_once_and_a_removed_schedule_stops(project):
    project.write(APP + TICKING + 'schedule(Ticking(), every="250ms", queue="ticks")')
    workers = [project.worker("--queue", "other") for _ in range(5)]
    wait_until(lambda: len(project.client.status().workers) == 5, 60)

    def ticks():
        return project.client.status().queues["ticks"].ready

    wait_until(lambda: "ticks" in project.client.status().queues and ticks() >= 8)
    for worker in workers:
        worker.process.terminate()
    assert [worker.wait() for worker in workers] == [0] * 5
    count = ticks()
    project.write(APP + TICKING)
    project.worker("--queue", "other")
    wait_until(lambda: not project.client.schedules(), 60)
    assert ticks() == count
    project.worker("--queue", "ticks")
    times = [entry.tick for entry in project.await_records("tick", count)]
    assert len(set(times)) == count


LISTENING = """
for event in ("dispatching", "dispatched"):
    on(event, lambda job, event=event: record(event, id=job.attempt.job_id))
on("worker_started", lambda: record("up"))
schedule(Part(label="tick"), every="200ms", queue="ticks", name="tick")
"""


def test_ticks_fire_beside_a_later_releases_records_with_listeners_in_a_child(project):
    project.write(APP + LISTENING)
    store = project.client.store
    first = project.worker("--queue", "other")
    project.await_records("dispatched")
    [(_, stored)] = wait_until(lambda: list(scan(store, "workers")))
    later = stored.replace(b'"lease":15.0', b'"lease":600,"colour":"red"')
    assert later != stored
    store.call("HSET", store.keys["workers"], "later", later)

    second = project.worker("--queue", "other")
    children = {entry.pid for entry in project.await_records("up", 2)}
    project.await_records("dispatched", len(project.records("dispatched")) + 5)
    assert first.stop() == 0
    project.await_records("dispatched", pid=second.children()[0].pid)
    assert second.stop() == 0
    before, after = project.records("dispatching"), project.records("dispatched")
    assert sorted(entry.id for entry in before) == sorted(entry.id for entry in after)
    assert len(after) == project.client.status().queues["ticks"].ready
    assert {entry.pid for entry in after} <= children
