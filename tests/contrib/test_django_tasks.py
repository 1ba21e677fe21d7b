"""The backend for django.tasks. `make test-newest` runs this where Django 6 can be installed."""

import pytest

from tests.contrib.django_site import Site

pytest.importorskip("django.tasks", reason="Django 6 needs Python 3.12: run make test-newest")

SETTINGS = """
    BACKEND = "jobqueue.contrib.django.backend.TaskBackend"
    TASKS = {
        "default": {"BACKEND": BACKEND, "QUEUES": ["default", "Mail"], "OPTIONS": {"backoff": 0}},
        "once": {"BACKEND": BACKEND, "QUEUES": [], "OPTIONS": {"TRIES": 1, "keep_result": None}},
        "soon": {"BACKEND": BACKEND, "OPTIONS": {"expires": "1ms"}},
    }
"""
BACKENDS = """
    from jobqueue.contrib.django.backend import TaskBackend

    class Own(TaskBackend): ...
"""
TASKS = """
    import sys
    from django.tasks import signals, task

    class Declined(Exception): ...

    @task
    def add(a, b=0):
        return a + b

    @task(queue_name="Mail")
    async def greet(name):
        return {"to": (name,)}

    @task(takes_context=True)
    def flaky(context):
        if context.attempt == 1:
            raise OSError
        return [context.attempt, flaky.get_result(context.task_result.id).status]

    @task
    def decline():
        raise Declined("no")

    @task
    def unstorable():
        return object()

    def undeclared():
        record("undeclared")

    def note(signal, task_result, **_):
        name = next(name for name, value in vars(signals).items() if value is signal)
        facts = {"handling": repr(sys.exception()), "has_started": bool(task_result.started_at)}
        record("signal", name=name, id=task_result.id, status=task_result.status, **facts)

    for each in (signals.task_enqueued, signals.task_started, signals.task_finished):
        each.connect(note)
"""
WITH_A_WORKER = """
    import subprocess, sys
    from datetime import timedelta
    import pytest
    from django.db import transaction
    from django.tasks import default_task_backend
    from django.tasks.exceptions import *
    from django.utils import timezone
    from jobqueue.model.envelope import Envelope
    from jobqueue.model.body import header_of
    from jobqueue.engine.transitions import dispatching
    from shop.tasks import *
    from tests.support import ledger
    from tests.support.waiting import wait_until

    with pytest.raises(InvalidTask, match="priority"):
        add.using(priority=101)
    with pytest.raises(InvalidTask, match="not a queue name"):
        add.using(backend="once", queue_name="a b")
    with pytest.raises(PayloadError):
        add.enqueue({1: "an integer key would arrive as text"})

    with transaction.atomic():
        dropped = add.enqueue(0)
        transaction.set_rollback(True)
    for id in (dropped.id, "nonsense"):
        with pytest.raises(TaskResultDoesNotExist):
            add.get_result(id)

    tomorrow = timezone.now() + timedelta(days=1)
    later = add.using(run_after=tomorrow, priority=5).enqueue(1)
    added, greeted = add.enqueue(1, b=2), asyncio.run(greet.aenqueue("An"))
    retried, declined, refused = flaky.enqueue(), decline.enqueue(), unstorable.enqueue()
    once = decline.using(backend="once").enqueue()
    stale = add.using(backend="soon").enqueue(1)
    assert add.get_result(added.id) == added and added.status == "READY"
    assert Client().status().queues["mail"].ready == 1

    body = header_of("shop.tasks.undeclared", "default") + b"\\n\\n{}"
    dispatching.dispatch(Client().store, [Envelope("0" * 14, "default", body, {})])

    # As release 0.1.0 stored it.
    body = header_of("shop.tasks.add", "default") + (
        b'\\n\\n{"args":[[{"$type":1}]],"kwargs":{"b":[2]},"queue_name":"default",'
        b'"run_after":null,"enqueued_at":"2026-01-01T00:00:00Z"}'
    )
    dispatching.dispatch(Client().store, [Envelope("1" * 14, "default", body, {})])

    worker = subprocess.Popen([sys.executable, "manage.py", "jobqueue", "work"])
    try:
        wait_until(lambda: len(ledger.read(".", "signal", name="task_finished")) >= 8, 90)
    finally:
        worker.terminate()
        worker.wait()

    for result in (later, added, greeted, retried, declined, refused, stale):
        result.refresh()
    assert (later.status, add.get_result(later.id).task.run_after) == ("READY", tomorrow)
    assert add.get_result(later.id).task.priority == 5
    assert add.get_result("1" * 14).return_value == [{"$type": 1}, 2]
    assert (added.return_value, added.attempts) == (3, 1)
    assert added.enqueued_at <= added.started_at <= added.finished_at
    stored = default_task_backend.get_result(added.id)
    assert (stored.task, stored.args, stored.kwargs) == (add, [1], {"b": 2})
    assert asyncio.run(greet.aget_result(greeted.id)).return_value == {"to": ["An"]}
    assert retried.return_value == [2, "RUNNING"]
    assert (declined.status, declined.attempts) == ("FAILED", 3)
    assert declined.errors[0].exception_class is Declined
    times = declined.enqueued_at, declined.started_at, declined.last_attempted_at
    assert [*times, declined.finished_at] == sorted([*times, declined.finished_at])
    [finished] = ledger.read(".", "signal", id=declined.id, name="task_finished")
    assert (finished.handling, finished.has_started) == ("Declined('no')", True)
    assert (refused.status, refused.attempts) == ("FAILED", 1)
    assert (stale.status, stale.attempts) == ("FAILED", 0)
    assert "Expired" in stale.errors[0].traceback
    assert decline.get_result(once.id).attempts == 1
    with pytest.raises(NotImplementedError, match="keep_result"):
        once.refresh()
    with pytest.raises(TaskResultMismatch):
        greet.get_result(added.id)
    with pytest.raises(TaskResultDoesNotExist):
        add.get_result("0" * 14)
    assert not ledger.read(".", "undeclared")

    def signals_of(result):
        return [(each.name, each.status) for each in ledger.read(".", "signal", id=result.id)]

    begun = [("task_enqueued", "READY"), ("task_started", "RUNNING")]
    assert signals_of(greeted) == [*begun, ("task_finished", "SUCCESSFUL")]
    assert signals_of(once) == [*begun, ("task_finished", "FAILED")]
"""


def test_tasks_get_the_guarantees_of_jobs_and_report_their_results(project):
    subclass = SETTINGS.replace("jobqueue.contrib.django.backend.TaskBackend", "backends.Own")
    site = Site(project, subclass)
    site.write("backends.py", BACKENDS)
    site.write("shop/tasks.py", TASKS)
    site.write("scenario.py", WITH_A_WORKER)

    site.manage("shell", "--no-imports", "-c", "import scenario")

    assert project.client.status().failed == 4


def test_a_secret_is_masked_by_its_position_too_and_comes_back_whole(project):
    site = Site(project, SETTINGS)
    site.write(
        "shop/tasks.py",
        """
        from django.tasks import task

        @task(takes_context=True)
        def log_in(context, user, password, token):
            assert context.task_result.args == ["ann", password]
            return len(password + token)
        """,
    )
    site.write(
        "scenario.py",
        """
        from shop.tasks import log_in

        id = log_in.enqueue("ann", "hunter2", token="hunter33").id
        assert "hunter" not in repr(list(Client().jobs()))
        waiting = log_in.get_result(id)
        assert (waiting.args, waiting.kwargs) == (["ann", "hunter2"], {"token": "hunter33"})

        from jobqueue.testing import Drainer
        Drainer(Client().store).drain()
        done = log_in.get_result(id)
        assert (done.args, done.return_value) == (["ann", "hunter2"], 15)
        assert "hunter" not in repr([*Client().jobs(), Client().shown_result(id)])
        """,
    )
    site.manage("shell", "--no-imports", "-c", "import scenario")


def test_an_unknown_option_is_named_at_start_up(project):
    site = Site(project, SETTINGS.replace("backoff", "retries"))

    assert "TASKS['default'] has no option 'retries'. Use tries" in site.manage("check", code=1)
