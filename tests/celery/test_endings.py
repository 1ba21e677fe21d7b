"""A task's result, and what follows it, agree with how its job has ended."""

APP = """
import django, jobqueue, pytest, time
from celery import Celery, backend, chord, shared_task, signals
from django.conf import settings
from django.db import transaction
from jobqueue.jobs import middleware

settings.configure(
    INSTALLED_APPS=["jobqueue.contrib.django"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    JOBQUEUE={"OUTBOX": False},
)
django.setup()
app = Celery("app", backend="redis://")
echo = shared_task(name="echo")(lambda value: value)

@pytest.fixture(autouse=True)
def no_middleware_is_left():
    yield
    middleware.everywhere.clear()

@pytest.mark.parametrize("failing", [1, 2])
def test_a_chord_waits_for_the_commits_of_its_members(jobs, failing):
    failures, bodies = [failing], []

    @jobqueue.use
    def in_a_transaction(job, call_next):
        with transaction.atomic():
            call_next()
            if job.args == failures:
                raise OSError(f"commit {failures.pop()} failed")

    body = shared_task(name=f"body{failing}")(lambda values: bodies.append(values))
    result = chord([echo.s(1), echo.s(2)], body.s()).delay()
    jobs.drain(allow_failures=True)
    assert (app.AsyncResult(result.id).state, bodies) == ("FAILURE", [])
    jobs.client.retry_all(rate=None), jobs.drain()
    assert (result.state, bodies) == ("SUCCESS", [[1, 2]])

def test_a_result_waits_for_the_commit(jobs):
    seen = []

    @jobqueue.use
    def look(job, call_next):
        call_next()
        seen.append(app.AsyncResult(result.id).state)

    result = echo.delay(1)
    jobs.drain()
    assert (seen, result.result) == (["PENDING"], 1)

def skip(job, call_next):
    raise jobqueue.Skip("not today")

def swallow(job, call_next):
    try:
        return call_next()
    except Exception:
        return None

async def swallow_async(job, call_next):
    try:
        return await call_next()
    except Exception:
        return None

def leave_out(job, call_next): ...

def answer(job, call_next):
    return "cached"

@pytest.mark.parametrize("layer", [skip, swallow, swallow_async, leave_out, answer])
def test_a_task_that_a_middleware_ends_well_has_succeeded(jobs, layer):
    broken = shared_task(name=layer.__name__, middleware=[layer])(lambda: 1 / 0)
    result = (broken.s() | echo.s()).delay()
    assert len(jobs.drain().tries) == 2
    assert (result.parent.state, result.state) == ("SUCCESS", "SUCCESS")
    assert result.result == ("cached" if layer is answer else None)

def test_a_middleware_cannot_swallow_a_retry(jobs):
    @shared_task(bind=True, middleware=[swallow])
    def flaky(self):
        if not self.request.retries:
            raise self.retry()
        return "done"

    result = (flaky.s() | echo.s()).delay()
    jobs.drain()
    assert result.result == "done"

def test_a_middleware_may_call_a_task_again(jobs):
    ids = []

    @shared_task(bind=True, middleware=[lambda job, again: swallow(job, again) or again()])
    def deadlocked(self):
        ids.append(self.request.id)
        return 1 / (len(ids) - 1)

    result = deadlocked.delay()
    jobs.drain()
    assert (ids, result.result) == ([result.id] * 2, 1)

def test_a_replacement_keeps_the_transaction_of_a_middleware(jobs):
    commits = []

    def in_a_transaction(job, call_next):
        with transaction.atomic():
            transaction.on_commit(lambda: commits.append(job))
            return call_next()

    @shared_task(bind=True, middleware=[in_a_transaction])
    def delegate(self):
        raise self.replace(echo.s(2))

    result = delegate.delay()
    jobs.drain()
    assert (len(commits), result.result) == (1, 2)

@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_success_outlasts_a_late_termination(jobs, monkeypatch, is_stopped):
    store = backend.store

    def store_and_terminate(id, state, *more):
        store(id, state, *more)
        if (id, state) == (result.parent.id, "SUCCESS"):
            app.control.revoke(id, terminate=True)
            if is_stopped:
                raise jobqueue.JobCancelled

    monkeypatch.setattr("jobqueue.contrib.celery.running._store", store_and_terminate)
    result = (echo.s(1) | echo.s()).delay()
    jobs.drain()
    assert (result.parent.state, result.state, result.result) == ("SUCCESS", "SUCCESS", 1)

def test_a_success_outlasts_a_time_limit_in_its_hook(jobs):
    class Slow(app.Task):
        def on_success(self, *_):
            raise jobqueue.JobTimeout

    result = (shared_task(name="slow", base=Slow)(lambda: 1).s() | echo.s()).delay()
    jobs.drain(allow_failures=True)
    assert (result.parent.state, result.result) == ("SUCCESS", 1)

def test_an_earlier_success_under_the_same_id_does_not_outlast_a_revocation(jobs):
    echo.apply_async([1], task_id="again"), jobs.drain()
    echo.apply_async([2], task_id="again").revoke()
    assert app.AsyncResult("again").state == "REVOKED"

def test_each_revocation_waits_until_workers_have_seen_the_flag(jobs, monkeypatch):
    waits = []

    def revoke_meanwhile(seconds):
        waits.append(seconds)
        if len(waits) == 1:
            second.revoke()

    first, second, third = (echo.delay(number) for number in range(3))
    monkeypatch.setattr(jobqueue.JobRef, "cancel", lambda *_, **__: False)  # A worker holds them.
    monkeypatch.setattr(time, "sleep", revoke_meanwhile)
    first.revoke(), third.revoke()
    assert [seconds for seconds in waits if seconds] == [0.25, 0.25]
"""


def test_middleware_and_revocations_leave_the_right_result(write, python):
    write(APP)
    assert "16 passed" in python("", "-m", "pytest", "-q", "--tb=short", "app.py")
