"""The migration beside real processes of the earlier releases, and through kills."""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import pytest

from jobqueue import IncompatibleFormat
from jobqueue.migrate import old_format
from jobqueue.migrate.migration import migrate, survey
from tests.format import keys
from tests.support.waiting import wait_until

APP = """
    from datetime import datetime
    from zoneinfo import ZoneInfo

    class Plain(Job):
        n: int
        filler: str = ""

        def handle(self):
            record("done", n=self.n, size=len(self.filler))

    def is_refused(action):
        try:
            action()
        except jobqueue.JobQueueError:
            return True

    class Remind(Job):
        at: datetime
        keep_result = "1h"

        def handle(self) -> str:
            return self.at.isoformat()

    reminder = Remind(at=datetime(2027, 3, 27, 9, tzinfo=ZoneInfo("Europe/Berlin")))
    schedule(Plain(n=-1), every="7d")
"""

# It prints the numbers of the jobs that were accepted, until each kind of dispatch is refused.
STILL_SENDING = """
import itertools, json, time
import jobqueue
from app import Plain

ways = [
    lambda n: Plain(n=n).dispatch(),
    lambda n: Plain(n=n).dispatch(queue=f"new-{n % 7}", delay="50ms"),
    lambda n: jobqueue.chain(Plain(n=n)).dispatch(),
]
accepted, refused = [], 0
for n, dispatch in zip(itertools.count(100_000), itertools.cycle(ways)):
    try:
        dispatch(n)
        accepted.append(n)
    except jobqueue.JobQueueError:
        refused += 1
    if n == 100_003:
        print("sending", flush=True)
    if refused == 2 * len(ways):
        break
    time.sleep(0.005)
print(json.dumps(accepted))
"""

# It makes one call for each line that it reads.
SLOWLY = """
import jobqueue
from jobqueue.migrate.migration import migrate

store = jobqueue.Client().store
store.overrides["budget"] = 3
migrate(store, lambda done: input(f"{done}\\n"))
"""


def stored(server):
    with server.client() as client:
        return {key: client.dump(key) for key in client.scan_iter() if client.ttl(key) < 0}


def test_it_refuses_beside_an_old_worker_and_a_new_worker_runs_it_afterwards(project, old):
    app = project.app(APP)
    old_worker = old.worker("--queue", "other")
    ref = project.client.job(old.evaluate("reminder.dispatch().id"))
    wait_until(lambda: old.evaluate("len(client.schedules())"), 60)
    next_tick = old.evaluate("client.schedules()[0].next_at")

    refused = project.cli("migrate")
    assert refused.returncode == 1 and f"-{old_worker.pid}-" in refused.stderr
    new_worker = project.worker()
    assert new_worker.wait() == 1 and "earlier release" in new_worker.output
    with pytest.raises(IncompatibleFormat, match="jobqueue migrate"):
        app.Plain(n=0).dispatch()

    assert old_worker.stop() == 0
    project.drain()
    assert ref.result(0) == "2027-03-27T09:00:00+01:00"
    assert [str(schedule.next_at) for schedule in project.client.schedules()] == [next_tick]
    assert old.worker().wait() == 1


@pytest.mark.parametrize("old", ["0.2.0"], indirect=True)
def test_a_dry_run_changes_nothing_and_a_second_run_finds_nothing(project, server, old):
    project.write(APP)
    old.evaluate("jobqueue.batch([Plain(n=1), Plain(n=2)]).dispatch().id")
    before = stored(server)
    assert "Would migrate 2 jobs and 1 workflow" in project.cli("migrate", "--dry-run").stdout
    assert stored(server) == before
    assert "jobqueue migrate" in project.cli("status").stderr
    assert "Migrated 2 jobs and 1 workflow" in project.cli("migrate").stdout
    assert "Nothing at" in project.cli("migrate").stdout


def test_no_job_is_lost_to_kills_two_runners_and_an_old_producer(project, server, old):
    project.write(APP)
    old.evaluate("len(jobqueue.dispatch_many(Plain(n=n) for n in range(600)))")
    old.evaluate("len(jobqueue.dispatch_many((Plain(n=n) for n in range(600, 900)), delay='1s'))")
    old.evaluate("Plain(n=900, filler='x' * 100_000).dispatch().id")
    producer = old.start(STILL_SENDING, {})
    assert producer.stdout.readline() == "sending\n"

    def start_runner():
        command = [sys.executable, "-c", SLOWLY]
        return subprocess.Popen(command, env=project.environment, stdin=PIPE, stdout=PIPE)

    with start_runner() as first, start_runner() as second:
        for runner in random.choices([first, second], k=random.randrange(2, 60)):
            assert runner.stdout.readline()
            os.write(runner.stdin.fileno(), b"\n")
        first.kill()
        second.kill()
    accepted = json.loads(producer.communicate()[0])
    assert survey(project.client.store).has_begun
    project.worker("--log-level", "warning")

    expected = Counter([*range(901), *accepted])
    project.await_records("done", len(expected))
    project.await_idle()
    for action in ("Plain(n=0).dispatch()", "batch([Plain(n=0)]).dispatch()", "client.pause('a')"):
        assert old.evaluate(f"is_refused(lambda: {action})")
    assert Counter(run.n for run in project.records("done")) == expected
    assert project.records("done", n=900)[0].size == 100_000
    assert project.leftovers() == []
    assert [key for key in stored(server) if b":old:" in key or b":queues:" in key] == []


class Killed(Exception):
    pass


@pytest.mark.parametrize("fixture", ["v1.json", "0.2.0.json"])
def test_kills_and_repeats_do_not_change_the_outcome(project, server, fixture, monkeypatch):
    store, run, chance = project.client.store, old_format.OldStore.run, random.Random(fixture)
    store.overrides |= {"clock": [2_000_000_000, 0], "budget": 1}

    def outcome(migrate):
        with server.client() as client:
            client.flushall()
            keys.load(client, Path(__file__).with_name(fixture))
            migrate()
            names, ids = sorted(client.keys()), sorted(client.hkeys(store.keys["jobs"]))
        return names, [project.client.show(id.decode()) for id in ids], project.client.status()

    def sometimes_twice_or_fatal(*arguments, **request):
        if chance.random() < 0.2:
            run(*arguments, **request)  # Its reply is lost.
        reply = run(*arguments, **request)
        if chance.random() < 0.5:
            raise Killed
        return reply

    def migrate_through_kills():
        monkeypatch.setattr(old_format.OldStore, "run", sometimes_twice_or_fatal)
        while True:
            with suppress(Killed):
                return migrate(store)

    whole = outcome(lambda: migrate(store))
    assert outcome(migrate_through_kills) == whole
