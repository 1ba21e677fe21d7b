"""`jobqueue import-celery`, on messages that real Celery has written."""

import json
import random
import subprocess
import sys

import pytest
import redis

from tests.support.waiting import wait_until

APP = """
import os
from celery import Celery, chord, group
from tests.support.ledger import record
app = Celery("app", broker=os.environ["JOBQUEUE_URL"], backend=os.environ["JOBQUEUE_URL"])

@app.task(bind=True, name="note", acks_late=True)
def note(self, *values):
    request = self.request
    record(values[-1], values=repr(values[:-1]), id=request.id, retries=request.retries,
           tenant=request.get("tenant"))
    return values[-1]
"""


@pytest.fixture
def broker(project, server, write):
    write(APP)
    (project.folder / "old.py").write_text(APP)
    with redis.Redis.from_url(server.url) as client:
        yield client


@pytest.fixture
def move(project, server):
    return lambda *flags: project.cli("import-celery", server.url, "--app", "app", *flags)


def start_moving(project, server, *flags):
    command = [sys.executable, "-m", "jobqueue", "import-celery", server.url, "--app", "app"]
    return subprocess.Popen([*command, *flags], cwd=project.folder, env=project.environment)


def test_messages_arrive_whole(project, broker, python, move):
    python("""
        from decimal import Decimal
        from old import *
        note.apply_async(["low"], priority=9)
        note.apply_async([Decimal("1.5"), "rich"], task_id="mine", retries=2,
                         headers={"tenant": "acme"}, compression="zlib", link=note.s("linked"))
        note.apply_async(["later"], countdown=3600)
        note.apply_async(["expired"], expires=0.001)
        (note.s("a") | note.s("b") | group(note.s("c"), note.s("d")) | note.s("end")).delay()
        app.send_task("note", kwargs={"misfit": 1})
        note.apply_async(["elsewhere"], queue="mail")
    """)
    assert move("--dry-run").stdout == "Would move 6 messages; 0 left in the broker.\n"
    assert project.unfinished() == 0

    moved = move("--queue", "celery,mail")
    assert (moved.returncode, moved.stdout) == (0, "Moved 7 messages; 0 left in the broker.\n")
    project.drain("--queue", "celery,mail")

    ran = [each.event for each in project.records()]
    assert sorted(ran) == ["a", "b", "c", "d", "elsewhere", "end", "linked", "low", "rich"]
    assert ran.index("low") > ran.index("a") > ran.index("rich")
    [rich] = project.records("rich", id="mine", retries=2, tenant="acme")
    assert rich.values == "(Decimal('1.5'),)"
    assert project.records("end")[0].values == "(['c', 'd'],)"
    [later] = project.client.jobs(state="delayed")
    assert 3500 < later.due_at.timestamp() - rich.time < 3600
    [misfit] = project.client.failed()
    assert misfit.payload["kwargs"] == {"misfit": 1}


def test_what_cannot_move_stays_and_is_named(project, broker, python, move):
    python("""
        from old import *
        note.apply_async(["pickled"], serializer="pickle", task_id="pickled")
        app.send_task("unknown", task_id="unknown")
        chord([note.s("member").set(task_id="member")], note.s("body")).delay()
        note.apply_async(["held"], task_id="held", countdown=600)
    """)
    held = json.loads(broker.lpop("celery"))
    broker.hset("unacked", "tag", json.dumps([held, "", "celery"]))
    broker.lpush("celery", "nonsense")
    before = broker.lrange("celery", 0, -1)
    python("from old import *; note.delay('fine')")

    moved = move()
    assert (moved.returncode, moved.stdout) == (1, "Moved 1 message; 5 left in the broker.\n")
    for name in ("note[pickled]", "unknown[unknown]", "note[member]", "note[held]", "of 8 bytes"):
        assert name in moved.stderr
    assert broker.lrange("celery", 0, -1) == before

    assert move("--unacked").stdout == "Moved 1 message; 4 left in the broker.\n"
    assert not broker.exists("unacked")


def test_killing_it_loses_and_doubles_nothing(project, server, broker, python, move):
    python("from old import *\nfor n in range(600): note.apply_async([str(n)], ignore_result=True)")
    for _ in range(5):
        goal = max(0, broker.llen("celery") - random.randrange(1, 40))
        with start_moving(project, server) as process:
            wait_until(lambda goal=goal: broker.llen("celery") <= goal, 60)
            process.kill()
    # As after a kill between a dispatch and the removal of its message.
    python("from old import *; note.delay('600')")
    last = broker.lindex("celery", 0)
    assert move().returncode == 0
    broker.rpush("jobqueue-import:celery", last)
    assert move().returncode == 0
    project.drain()

    assert sorted(int(each.event) for each in project.records()) == list(range(601))
    assert not broker.exists("celery", "jobqueue-import:celery")


def test_follow_serves_old_producers_without_the_app(project, server, broker, python):
    project.worker()
    command = [sys.executable, "-m", "jobqueue", "import-celery", server.url, "--follow"]
    with subprocess.Popen(command, cwd=project.folder, env=project.environment) as process:
        try:
            for key in ("first", "second"):
                python(f"from old import *; note.delay({key!r})")
                project.await_records(key)
        finally:
            process.kill()
