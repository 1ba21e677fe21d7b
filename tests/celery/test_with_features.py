"""Celery's calls where they meet transactions, keys, secrets and operators."""

import sqlite3
from contextlib import closing

from jobqueue.model.encryption import new_key
from tests.support.waiting import wait_until

APP = """
import django, jobqueue, pytest
from celery import Celery, group, shared_task, signals
from celery.exceptions import Reject, Retry
from django.conf import settings
from django.db import transaction

settings.configure(
    INSTALLED_APPS=["jobqueue.contrib.django"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    JOBQUEUE={"OUTBOX": False},
)
django.setup()
app = Celery("app", backend="redis://")

@shared_task
def double(number):
    return 2 * number

@shared_task(unique="{order_id}")
def charge(order_id):
    return order_id

@shared_task(unique="{sku}", debounce="5s")
def index(sku, version):
    return version

def test_a_task_revoked_before_its_commit_never_runs(jobs):
    double.delay(1), jobs.drain()
    with transaction.atomic():
        revoked, kept = double.delay(2), double.delay(3)
        revoked.revoke()
    jobs.drain()
    assert (revoked.state, kept.state) == ("REVOKED", "SUCCESS")

def test_a_replacement_outlives_the_rollback_that_it_causes(jobs):
    @shared_task(bind=True)
    def delegate(self):
        with transaction.atomic():
            raise self.replace(double.s(2))

    result = (delegate.s() | double.s()).delay()
    jobs.drain()
    assert result.get(timeout=0.1) == 8

@pytest.mark.parametrize("task_id", [None, "own"])
def test_a_duplicate_found_at_the_commit_has_the_earlier_result(jobs, task_id):
    charge.apply_async([7], task_id=task_id and "first")
    with transaction.atomic():
        id = charge.apply_async([7], task_id=task_id).id
        assert app.AsyncResult(id).state == "PENDING"
    assert len(jobs.drain().tries) == 1
    assert app.AsyncResult(id).get(timeout=0.1) == 7

@pytest.mark.parametrize("ids", [("a", "b", "c"), (None, "b", "c"), ("a", "b", None)])
def test_every_debounced_call_gets_the_last_result(jobs, ids):
    results = [index.apply_async(["mug", n], task_id=id) for n, id in enumerate(ids)]
    assert len(jobs.drain().tries) == 1
    assert [each.get(timeout=0.1) for each in results] == [2, 2, 2]

def test_a_retry_with_other_arguments_is_not_overtaken_on_its_ordering_key(jobs):
    applied = []

    @shared_task(bind=True, ordered_by="{account}")
    def post(self, account, entry, is_again=False):
        if entry == 1 and not is_again:
            raise self.retry(kwargs={"is_again": True})
        applied.append(entry)

    first, _ = post.delay("ann", 1), post.delay("ann", 2)
    [failed] = jobs.drain(allow_failures=True).failed
    assert "ordered_by" in str(failed.error)
    assert (applied, first.state) == ([], "FAILURE")

def test_a_retry_that_nothing_has_queued_keeps_the_task(jobs):
    @shared_task(bind=True)
    def inner(self):
        raise self.retry()

    result = shared_task(name="outer")(lambda: inner()).delay()
    [failed] = jobs.drain(allow_failures=True).failed
    assert isinstance(failed.error.__cause__, Retry) and result.state == "FAILURE"

def test_an_edit_is_refused_unless_it_reaches_the_task(jobs):
    @shared_task(ordered_by="{shop}")
    def mail(shop, address):
        assert "@" in address
        return address

    result = mail.delay("main", "ann")
    jobs.drain(allow_failures=True)
    for changes in ({"address": "a@b"}, {"args.0": "other"}):
        with pytest.raises(jobqueue.PayloadError, match="copy of an argument"):
            jobs.client.retry(result.job_id, set=changes)
    jobs.client.retry(result.job_id, set={"address": "a@b", "args.1": "a@b"})
    jobs.drain()
    assert result.get(timeout=0.1) == "a@b"

def test_odd_values_are_their_own_copies(jobs):
    from datetime import date
    for value in (float("nan"), {"$type": 1, "a": 2}, {1: b"a"}, date(2027, 1, 2), 10**30, 1.0):
        shared_task(name="keyed", fair_by="{tenant}")(lambda tenant, value: None).delay("a", value)
        assert len(jobs.drain().succeeded) == 1

def test_no_secret_is_in_a_stored_error_or_a_logged_one(jobs, caplog):
    class Telling(app.Task):
        def on_failure(self, error, *_):
            raise OSError(f"could not report {error}")

    @shared_task(base=Telling)
    def log_in(password):
        raise ValueError(f"{password} is wrong")

    result = (group(log_in.s("hunter" + "2"), double.s(1)) | double.s()).delay()
    jobs.drain(allow_failures=True)
    member = result.parent[0]
    assert isinstance(member.result, ValueError) and "could not report" in caplog.text
    assert "hunter2" not in repr([member.result, member.traceback, result.result, caplog.text])

def test_a_countdown_goes_by_the_queues_clock(jobs):
    jobs.drain(within="1h")
    double.apply_async([1], countdown=60)
    assert not jobs.drain(within="30s").tries
    jobs.assert_dispatched(double, delay=60)

def test_an_edit_of_a_default_is_refused_unless_it_reaches_the_task(jobs):
    @shared_task(unique="{to}")
    def ship(to, carrier="closed"):
        assert carrier != "closed"
        return carrier

    result = ship.delay("ann")
    jobs.drain(allow_failures=True)
    with pytest.raises(jobqueue.PayloadError, match="copy of an argument"):
        jobs.client.retry(result.job_id, set={"carrier": "post"})
    jobs.client.retry(result.job_id, set={"carrier": "post", "kwargs": {"carrier": "post"}})
    jobs.drain()
    assert result.get(timeout=0.1) == "post"

@pytest.mark.parametrize("task_ids", [(None, None), ("a", "b"), ("a", None)])
def test_a_repeat_under_an_idempotency_key_has_the_first_result(jobs, task_ids):
    double.apply_async([1], task_id=task_ids[0], idempotency_key="k")
    with transaction.atomic():
        repeat = double.apply_async([2], task_id=task_ids[1], idempotency_key="k")
    assert len(jobs.drain().tries) == 1
    assert repeat.get(timeout=0.1) == 2

def test_an_idempotency_key_never_drops_part_of_a_canvas(jobs):
    for canvas in (group(double.s(1), double.s(2)), double.s(1) | double.s()):
        with pytest.raises(jobqueue.ConfigError, match="idempotency_key"):
            canvas.apply_async(idempotency_key="k")
    assert not jobs.drain().tries

def test_a_task_that_skips_has_succeeded(jobs):
    @shared_task(autoretry_for=[Exception])
    def cached():
        raise jobqueue.Skip("nothing to do")

    result = (cached.s() | double.si(2)).delay()
    assert len(jobs.drain().tries) == 2
    assert (result.parent.state, result.get(timeout=0.1)) == ("SUCCESS", 4)
    assert jobs.client.show(result.parent.job_id).skipped == "nothing to do"

@pytest.mark.parametrize("error", [jobqueue.Fail("for good"), Reject("for good")])
def test_a_task_that_gives_up_has_failed(jobs, error):
    @shared_task(autoretry_for=[Exception], dont_autoretry_for=[Reject])
    def give_up():
        raise error

    result = (give_up.s() | double.s()).delay()
    assert len(jobs.drain(allow_failures=True).tries) == 1
    assert (result.parent.state, result.state) == ("FAILURE", "FAILURE")

def test_a_failure_that_only_another_process_can_report_is_stored(jobs, monkeypatch):
    @shared_task
    def refused():
        raise Reject("no tenant")

    recorded = jobqueue.JobFailed("Reject", "no tenant")
    monkeypatch.setattr("jobqueue.worker.execution.hooks.announced_error", lambda *_: recorded)
    result = refused.delay()
    jobs.drain(allow_failures=True)
    assert result.state == "FAILURE"

def test_a_secret_that_an_operator_gives_by_position_is_masked(jobs):
    @shared_task
    def connect(user, password):
        assert len(password) > 3

    id = connect.delay("ann", "bad").job_id
    jobs.drain(allow_failures=True)
    jobs.client.retry(id, set={"args": ["ann", "hunter2"]})
    jobs.client.send(connect.name, {"args": ["bob", "hunter3"]})
    assert "hunter" not in repr(list(jobs.client.jobs()))
    assert len(jobs.drain().succeeded) == 2

def test_a_wait_is_no_failure(jobs):
    nap, seen = shared_task(name="nap")(lambda: jobqueue.current().sleep("nap", 60)), []
    signals.task_postrun.connect(lambda state, **_: seen.append(state), sender=nap)
    nap.delay(), jobs.drain()
    assert seen == ["IGNORED", "SUCCESS"]

def test_an_error_callback_outlives_the_rollback_of_a_middleware(jobs):
    def in_a_transaction(job, call_next):
        with transaction.atomic():
            return call_next()

    broken = shared_task(name="broken", middleware=[in_a_transaction])(lambda: 1 / 0)
    broken.apply_async(link_error=double.si(1))
    assert len(jobs.drain(allow_failures=True).succeeded) == 1

def test_a_link_on_a_group_gets_no_result_and_spares_the_members_own(jobs):
    calls = []
    note = shared_task(name="note")(lambda *args: calls.append(args))
    members = group(double.s(1).set(link=note.s("own")))
    members.link(note.s("group"))
    members.delay(), jobs.drain()
    assert sorted(calls, key=len) == [("group",), (2, "own")]

def test_a_periodic_task_keeps_its_arguments_out_of_its_name():
    names = {app.add_periodic_task(60, double.s(password)) for password in ("hunter2", "hunter3")}
    app.conf.beat_schedule.clear()
    assert len(names) == 2 and "hunter" not in repr(names)

def test_a_task_revoked_as_its_commit_lands_never_runs(jobs, monkeypatch):
    result = double.delay(1)
    monkeypatch.setattr(jobqueue.JobRef, "cancel", lambda *_, **__: False)  # It came too early.
    result.revoke(), jobs.drain()
    assert result.state == "REVOKED"
"""


def test_calls_keep_their_meaning_beside_our_features(write, python):
    write(APP)
    assert "28 passed" in python("", "-m", "pytest", "-q", "--tb=short", "app.py")


def test_a_canvas_runs_encrypted_over_partitions(project, write, python, server):
    project.environment["JOBQUEUE_ENCRYPTION_KEYS"] = new_key()
    project.client.set_partitions(3)
    write("""
        from celery import Celery, chord
        from tests.support.ledger import record
        app = Celery("app", backend="redis://")

        @app.task(bind=True)
        def shout(self, word):
            if not self.request.retries:
                raise self.retry(countdown=0.01)
            return word.upper()

        @app.task(unique="{word}", partition_by="{word}")
        def once(word):
            return word

        @app.task
        def join(words):
            record("joined", words=words)
            return words
    """)
    python("""
        from app import *
        chord([shout.s("private") for _ in range(6)], join.s()).apply_async(task_id="c")
        once.apply_async(["private"], task_id="a"), once.apply_async(["private"], task_id="b")
    """)
    project.drain()

    assert [each.words for each in project.records("joined")] == [["PRIVATE"] * 6]
    read = "from app import *; print(*(len(app.AsyncResult(id).get(5)) for id in 'abc'))"
    assert python(read) == "7 7 6"
    with server.client() as redis:
        redis.config_set("rdbcompression", "no")
        stored = b"".join(redis.dump(key) or b"" for key in redis.scan_iter())
        redis.config_set("rdbcompression", "yes")
    assert b"private" not in stored.lower()


DEPLOYED = """
from celery import Celery
from tests.support.ledger import record
app = Celery("app", backend="redis://")
"""


def test_a_waiting_task_outlasts_the_removal_of_its_key_or_of_a_parameter(project, write, python):
    write(
        DEPLOYED
        + """
freed = app.task(name="freed", unique="{user}")(lambda user: None)
shorter = app.task(name="shorter", unique="{user}")(lambda user, old=1, size=1: None)
"""
    )
    python("from app import *; freed.delay('ann'), shorter.delay('bob')")
    write(
        DEPLOYED
        + """
app.task(name="freed")(lambda user: record(user))
app.task(name="shorter", unique="{user}")(lambda user, size=2: record(f"{user} {size}"))
"""
    )
    project.worker()
    project.await_records("ann"), project.await_records("bob 2")


def test_an_unreadable_task_has_failed_and_so_have_those_after_it(write, python):
    write(
        DEPLOYED
        + """
import pytest, jobqueue
from jobqueue.jobs.definition import registry

def test(jobs, monkeypatch):
    monkeypatch.setattr("jobqueue.worker.execution.unreadable.UNREADABLE_FOR", 0)
    gone, later = (app.task(name=name)(lambda *_: 1) for name in ("gone", "later"))
    result = (gone.s() | later.s()).delay()
    del registry["gone"]
    jobs.drain(allow_failures=True)
    for each in (result.parent, result):
        with pytest.raises(jobqueue.JobFailed, match="no job named 'gone'"):
            each.get(timeout=0.1)
"""
    )
    assert "1 passed" in python("", "-m", "pytest", "-q", "--tb=short", "app.py")


def test_a_duplicate_that_a_worker_takes_from_the_outbox_has_the_result(project, write, python):
    write(
        DEPLOYED
        + """
import os, sqlalchemy as sa
from sqlalchemy.orm import Session
from jobqueue.contrib.sqlalchemy import after_commit, use_outbox

engine, metadata = sa.create_engine("sqlite:///db"), sa.MetaData()
use_outbox(engine, metadata)
once = app.task(name="once", unique=True)(lambda: 7)
"""
    )
    first, *ids = python("""
        from app import *
        metadata.create_all(engine)
        print(once.apply_async(countdown=600).job_id)
        with Session(engine) as session, after_commit(session):
            print(once.delay().id, once.apply_async(task_id="own").id, flush=True)
            sa.event.listen(session, "after_commit", lambda _: os._exit(0))
            session.commit()
    """).split()
    project.worker()
    with closing(sqlite3.connect(project.folder / "db")) as database:
        wait_until(lambda: not database.execute("SELECT 1 FROM jobqueue_outbox").fetchall(), 20)
    project.client.run(first)

    read = f"from app import *; print(*(app.AsyncResult(id).get(5) for id in {ids}))"
    assert python(read) == "7 7"


def test_beat_calls_a_task_of_another_app(project, write):
    write(DEPLOYED + "app.task(name='note')(lambda: record('noted'))", "other")
    project.worker("--queue", "other", app="other")
    entry = {"task": "note", "schedule": 0.2, "options": {"queue": "other"}}
    write(DEPLOYED + f"app.conf.beat_schedule = {{'note': {entry}}}")
    project.worker("--queue", "celery")

    project.await_records("noted")


def test_a_tick_is_kept_if_its_worker_lacks_the_entry(write, python):
    write(
        DEPLOYED
        + """
from celery.beat import Tick

def test(jobs):
    jobs.client.set_schedule("new", Tick(entry="new"), every="30d")
    Tick(entry="new").dispatch(), Tick(entry="removed").dispatch()
    [failed] = jobs.drain(within="1h", allow_failures=True).failed
    assert "has no 'new'" in str(failed.error) and next(jobs.client.failed()).attempts == 10
"""
    )
    assert "1 passed" in python("", "-m", "pytest", "-q", "--tb=short", "app.py")
