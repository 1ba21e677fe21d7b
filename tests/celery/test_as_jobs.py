"""A Celery task is an ordinary job, and what cannot be honoured is never passed over."""

import json
import signal

import pytest

from tests.support.waiting import wait_until

HEAD = """
import os, jobqueue
from celery import Celery, chord, shared_task
from celery.schedules import BaseSchedule, crontab
from tests.support.ledger import record
from tests.support.project import gate
app = Celery("app", backend="redis://")
"""


def test_a_killed_worker_repeats_only_what_acks_late_and_finishes_its_chord(project, write, python):
    write(
        HEAD
        + """
def work(key):
    record(key)
    gate("go")
    return 1

early = app.task(name="early")(lambda: work("early"))
late = app.task(name="late", acks_late=True)(lambda: work("late"))
total = app.task(name="total")(lambda numbers: record("total", sum=sum(numbers)))
"""
    )
    id = python("from app import *; chord([late.s()], total.s())(); print(early.delay().id)")
    worker = project.worker("--concurrency", 2)
    [run], _ = project.await_records("early"), project.await_records("late")
    [child] = [child for child in worker.children() if child.pid == run.pid]
    child.send_signal(signal.SIGKILL)
    project.open_gate("go")

    assert [each.sum for each in project.await_records("total")] == [1]
    project.await_idle()
    assert (len(project.records("early")), len(project.records("late"))) == (1, 2)
    [failed] = project.client.failed()
    assert (failed.job, failed.reason) == ("early", "outcome_unknown")
    state = f"from app import *; r = app.AsyncResult('{id}'); print(r.job_id, repr(r.result))"
    assert python(state).startswith(f"{failed.id} WorkerLostError")


def test_a_task_that_a_middleware_stops_has_failed(project, write, python):
    write(
        HEAD
        + """
@jobqueue.use
def refuse(job, call_next):
    raise PermissionError("no tenant")

task = app.task(name="task")(lambda: 1)
"""
    )
    id = python("from app import *; print(task.delay().id)")
    project.drain()
    state = f"from app import *; r = app.AsyncResult('{id}'); print(r.state, repr(r.result))"
    assert python(state) == "FAILURE PermissionError('no tenant')"


def test_the_fixture_and_our_options_work(project, write, python):
    write(
        HEAD
        + """
import pytest
from unittest import mock
from celery.exceptions import TaskRevokedError

@shared_task(unique="order:{order_id}", guards=[jobqueue.Concurrency("shop:{shop}", 1)])
def charge(order_id, shop="main"):
    return order_id

@shared_task(unique=True, rate_limit="10/m")
def ping(): ...

@shared_task(bind=True)
def flaky(self):
    if self.request.retries < 2:
        raise self.retry()

broken = [True]

@shared_task
def member():
    assert not broken
    return 2

def test_unique(jobs):
    first, second = charge.delay(7), charge.delay(order_id=7, shop="other")
    charge.delay(8), ping.delay(), ping.delay()
    jobs.assert_dispatched(charge, {"order_id": 7})
    assert len(jobs.drain().tries) == 3
    assert first == second and second.get() == 7
    with pytest.raises(jobqueue.ConfigError, match="unique"):
        (charge.s(1) | flaky.si()).delay()

def test_retries_take_no_time(jobs):
    flaky.apply_async(priority=3)
    jobs.assert_dispatched(flaky, queue="celery", priority=-3)
    assert [round(each.elapsed) for each in jobs.drain().tries] == [0, 180, 360]

def test_retrying_a_failed_member_resumes_its_chord(jobs):
    result = chord([member.s()], shared_task(name="sum")(lambda all: sum(all)).s()).delay()
    jobs.drain(allow_failures=True)
    assert app.AsyncResult(result.id).state == "FAILURE"
    broken.clear()
    jobqueue.Client().retry_all(rate=None)
    jobs.drain()
    assert result.get() == 2

def test_a_revoked_link_never_runs(jobs):
    result = (flaky.si() | member.si()).delay()
    result.revoke()
    jobs.drain()
    assert result.state == "REVOKED"

@pytest.mark.parametrize("cancel", [lambda c: c.cancel_all(), lambda c: c.clear("celery")])
def test_a_bulk_cancel_ends_results_and_those_that_wait_for_them(jobs, cancel):
    retried = flaky.delay()
    jobs.drain(within=0)
    revoked = [retried, member.delay(), member.apply_async(task_id="own", countdown=60)]
    chained = (member.si() | member.si() | member.si()).delay()
    joined = chord([member.si(), member.si() | member.si()], member.si()).delay()
    revoked.append(chained.parent.parent)
    assert [each.state for each in (retried, chained, joined)] == ["RETRY", "PENDING", "PENDING"]
    cancel(jobs.client)
    assert [app.AsyncResult(each.id).state for each in revoked] == ["REVOKED"] * 4
    for each in (chained, chained.parent, joined):
        with pytest.raises(TaskRevokedError):
            app.AsyncResult(each.id).get(timeout=1)

def test_patching():
    with mock.patch("app.member.delay") as delay:
        member.delay(1)
    delay.assert_called_once_with(1)
    assert "delay" not in vars(member)
"""
    )
    assert "7 passed" in python("", "-m", "pytest", "-q", "app.py")


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("app.conf.task_serializer = 'pickle'", "Nothing is ever pickled"),
        ("app.conf.beat_schedule = {'a': {'relative': True}}", "cannot be relative"),
        ("app.task(serializer='pickle')(print)", "Nothing is ever pickled"),
        ("app.config_from_object({'CELERY_RESULT_SERIALIZER': 'yaml'})", 'Use "json"'),
        ("app.task(tries=3)(print)", "max_retries"),
        ("from celery.signals import task_unknown", "jobqueue.on"),
        ("app.conf.beat_scheduler = 'beat:DatabaseScheduler'", "set_schedule"),
        ("app.conf.broker_url = 'amqp://'; del os.environ['JOBQUEUE_URL']", "Set JOBQUEUE_URL"),
        ("Celery(broker='amqp://a'), Celery(broker='amqp://b')", "different brokers"),
    ],
)
def test_what_cannot_be_honoured_stops_the_worker(project, write, line, remedy):
    write(HEAD + line)
    worker = project.worker()
    assert worker.wait() == 2
    assert remedy in worker.output


def test_doctor_lists_what_has_no_effect(project, write):
    write(
        HEAD
        + """
app.conf.update(worker_prefetch_multiplier=1, worker_concurrency=4, my_own=1, task_acks_late=True)
app.task(compression="zlib")(print)
"""
    )
    lines = project.cli("doctor", "--json", "--app", "app").stdout.splitlines()
    assert {each["text"] for each in map(json.loads, lines) if each["check"] == "celery"} == {
        "The setting worker_prefetch_multiplier has no effect.",
        "For worker_concurrency, give `jobqueue work` --processes.",
        "The task option compression has no effect.",
    }


def test_beat_follows_celerys_rules(project, write):
    write(
        HEAD
        + """
from datetime import datetime
from zoneinfo import ZoneInfo

class Custom(BaseSchedule):
    def is_due(self, last_run_at):
        return True, 3600

note = app.task(name="note", queue="notes")(lambda key: record(key))
today = datetime.now(ZoneInfo("Asia/Tokyo")).isoweekday() % 7
app.conf.timezone = "Asia/Tokyo"
app.conf.beat_schedule = {
    name: {"task": "note", "schedule": schedule, "args": [name]}
    for name, schedule in {
        "weekdays": crontab(30, 7, "mon-wed"),
        "today": crontab(0, 0, [today, (today + 1) % 7], "1,15"),
        "not today": crontab(0, 0, (today + 3) % 7, "1,15"),
        "custom": Custom(),
    }.items()
}
"""
    )
    project.worker()
    schedules = wait_until(lambda: {each.name: each for each in project.client.schedules()})
    assert schedules["weekdays"].cron == "30 7 * * 1,2,3"
    assert (schedules["today"].cron, schedules["today"].tz) == ("0 0 1,15 * *", "Asia/Tokyo")

    for name in ("not today", "today", "custom", "custom"):
        project.client.run_schedule(name)
        project.await_idle()
    assert [each.event for each in project.records()] == ["today", "custom"]


def test_a_django_project_is_set_up_and_gets_the_outbox(project, write, python, server):
    del project.environment["JOBQUEUE_URL"]
    write("from .celery import app", "proj/__init__")
    write(
        """
        import os
        from celery import Celery

        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "proj.settings")
        app = Celery("proj")
        app.config_from_object("django.conf:settings", namespace="CELERY")
        app.autodiscover_tasks()
        """,
        "proj/celery",
    )
    write(
        f"""
        INSTALLED_APPS = ["jobqueue.contrib.django", "shop"]
        DATABASES = {{"default": {{"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}}}}
        CELERY_BROKER_URL = {server.url!r}
        CELERY_TASK_DEFAULT_QUEUE = "shop"
        """,
        "proj/settings",
    )
    write("", "shop/__init__")
    write(
        """
        from celery import shared_task
        from tests.support.ledger import record

        @shared_task(bind=True)
        def note(self, key):
            record(key, queue=self.request.delivery_info["routing_key"])
        """,
        "shop/tasks",
    )
    python("""
        import os, proj, django
        from django.core.management import call_command
        from django.db import transaction

        django.setup()
        call_command("migrate")
        from shop.tasks import note

        with transaction.atomic():
            note.delay("rolled back")
            transaction.set_rollback(True)
        with transaction.atomic():
            transaction.on_commit(lambda: os._exit(0))
            note.delay("committed")
            note.delay_on_commit("on commit")
    """)
    project.worker(app="proj.celery")

    assert project.await_records("committed")[0].queue == "shop"
    project.await_records("on commit")
    assert not project.records("rolled back")


def test_secrets_duplicates_and_hooks_that_raise(write, python):
    write(
        HEAD
        + """
from celery import Task, group

@shared_task(unique="user:{user}")
def log_in(user, password):
    return password[::-1]

@shared_task
def sign(text, api_key):
    return f"{text} {len(api_key)}"

class Clumsy(Task):
    def on_retry(self, *_): raise OSError
    def on_success(self, *_): raise OSError

@shared_task(base=Clumsy, bind=True)
def flaky(self):
    if not self.request.retries:
        raise self.retry()
    return "done"

def test_positional_secrets_are_masked(jobs):
    first = log_in.delay("ann", "hunter2")
    second = (sign.s("a", "hunter3") | sign.s("hunter44") | sign.si("b", "hunter555")).delay()
    assert "hunter" not in repr(list(jobqueue.Client().jobs()))
    jobs.drain()
    assert "hunter" not in repr(list(jobqueue.Client().jobs()))
    assert (first.get(), second.parent.get(), second.get()) == ("2retnuh", "a 7 8", "b 9")

def test_a_duplicate_has_the_result_of_the_earlier_call(jobs):
    result = group(log_in.s("ann", "ab"), log_in.s("ann", "cd")).delay()
    assert len(jobs.drain().tries) == 1
    assert result.get(timeout=1) == ["ba", "ba"]

def test_a_hook_that_raises_changes_no_outcome(jobs):
    result = flaky.delay()
    jobs.drain()
    assert result.get(timeout=1) == "done"
"""
    )
    assert "3 passed" in python("", "-m", "pytest", "-q", "app.py")


def test_a_crontab_goes_by_the_zone_of_its_nowfun(project, write):
    write(
        HEAD
        + """
from datetime import datetime
from zoneinfo import ZoneInfo

ping = app.task(name="ping")(lambda: None)
in_tokyo = crontab(0, 7, nowfun=lambda: datetime.now(ZoneInfo("Asia/Tokyo")))
app.conf.beat_schedule = {"morning": {"task": "ping", "schedule": in_tokyo}}
"""
    )
    project.worker()
    [schedule] = wait_until(project.client.schedules)
    assert (schedule.tz, schedule.next_at.hour) == ("Asia/Tokyo", 22)


def test_a_caller_that_lacks_the_task_masks_its_secrets_and_makes_its_keys(project, write, python):
    write(
        HEAD
        + """
@app.task(name="sign")
def sign(text, api_key):
    record("signed", text=text, length=len(api_key))
    return text

@app.task(name="limited", unique="{user} at {shop}")
def limited(user, password, shop="main"):
    record("signed", text=user, length=len(password))
"""
    )
    write(
        """
        from celery import Celery, signature
        app = Celery("caller")
        app.send_task("sign", ["a", "hunter2"])
        (signature("sign", ["b", "hunter33"]) | signature("sign", ["hunter444"])).delay()
        first = app.send_task("limited", ["c", "hunter5555"])
        assert app.send_task("limited", ["c", "again"], {"shop": "main"}) == first
        app.send_task("limited", ["c", "hunter66666", "other"])
        """,
        "caller",
    )
    project.drain()
    python("import caller")
    python("import app; app.limited.delay('c', 'a duplicate too')")
    assert "hunter" not in repr(list(project.client.jobs()))
    project.drain()
    signed = sorted((each.text, each.length) for each in project.records("signed"))
    assert signed == [("a", 7), ("b", 8), ("b", 9), ("c", 10), ("c", 11)]
