"""Celery's calls where they meet transactions, keys, secrets and operators."""

from jobqueue.model.encryption import new_key

APP = """
import django, jobqueue, pytest
from celery import Celery, group, shared_task
from celery.exceptions import Retry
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
"""


def test_calls_keep_their_meaning_beside_our_features(write, python):
    write(APP)
    assert "13 passed" in python("", "-m", "pytest", "-q", "--tb=short", "app.py")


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
