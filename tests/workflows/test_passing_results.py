"""Results that pass from a workflow's members to later links and to callbacks."""

from datetime import date
from decimal import Decimal

import pytest

import jobqueue
from jobqueue import ConfigError, Job, NotFound, Skip, batch, chain, current, task

seen = {}
broken = set()


@pytest.fixture(autouse=True)
def forget():
    seen.clear()
    broken.clear()


@task(tries=1)
def give(value):
    if repr(value) in broken:
        raise OSError(f"no {value}")
    return value


@task(tries=1)
def look(name):
    if name in broken:
        raise OSError
    seen[name] = current().previous, list(current().results())
    return name


@task
def catch(name):
    failed = [(job.payload["value"], str(job.error), job.reason) for job in current().failures()]
    seen[name] = failed, current().workflow.id


class Price(Job):
    cents: int

    def handle(self) -> Decimal:
        if not self.cents:
            raise Skip
        return Decimal(self.cents) / 100


def keys_of_results(store):
    return store.call("KEYS", store.keys["results:*"])


def pass_an_hour(jobs):
    jobs.drain(within="61m", allow_failures=True)


def test_each_job_gets_the_typed_result_that_comes_before_it(jobs):
    day = date(2030, 1, 1)
    ref = chain(
        look.job("first"),
        Price(cents=990),
        batch(
            [
                look.job("side"),
                chain(give.job(1), give.job((day,))),
                batch([Price(cents=0)]),
                chain(),
            ],
            then=look.job("inner then"),
        ),
        look.job("after"),
        look.job("last"),
        then=look.job("then"),
        results=True,
    ).dispatch()
    jobs.drain()

    middle = ["side", (day,), [None], None]
    whole = ["first", Decimal("9.9"), middle, "after", "last"]
    assert seen == {
        "first": (None, []),
        "side": (Decimal("9.9"), whole[:2]),
        "inner then": (middle, middle),
        "after": (middle, middle),
        "last": ("after", whole[:4]),
        "then": ("last", whole),
    }
    assert list(ref.results()) == whole
    pass_an_hour(jobs)
    assert keys_of_results(jobs.store) == []
    with pytest.raises(NotFound):
        ref.results()


def test_results_come_in_the_members_order_over_many_pages(jobs):
    @task
    async def collect():
        seen["async"] = [value async for value in current().aresults()], await current().aprevious()

    values = ["x" * 600_000, "y" * 600_000, *range(60)]
    members = [give.job(value) for value in values]
    batch(members, then=collect.job(), results=True).dispatch()
    jobs.store.overrides["budget"] = 7
    jobs.drain()

    assert seen["async"] == (values, values)


def test_catch_learns_which_jobs_failed_and_a_retry_fills_the_gaps(jobs):
    broken.update(map(repr, range(1, 60)))
    members = [give.job(0), chain(give.job(1), give.job(100)), *map(give.job, range(2, 60))]
    callbacks = {
        "then": look.job("then"),
        "catch": catch.job("catch"),
        "always": look.job("always"),
    }
    ref = batch(members, **callbacks, results=True).dispatch()
    jobs.drain(allow_failures=True)

    failed = [(n, f"OSError: no {n}", "error") for n in range(1, 60)]
    assert (seen["catch"], seen["always"]) == ((failed, ref.id), ([0], [0]))
    broken.clear()
    jobs.client.retry_all()
    assert list(ref.failures()) == []
    jobs.drain()
    assert seen["then"][1] == [0, 100, *range(2, 60)]


def test_results_stay_until_a_failed_callback_has_succeeded_or_been_deleted(jobs):
    broken.update(("inner", "outer"))
    inner = batch([give.job(1)], then=look.job("inner"))
    batch([inner], then=look.job("outer"), results=True).dispatch()
    failed = {each.job.name: each.id for each in jobs.drain(allow_failures=True).failed}
    pass_an_hour(jobs)

    jobs.client.forget(failed["outer"])
    broken.clear()
    jobs.client.retry(failed["inner"])
    jobs.drain()

    assert seen == {"inner": ([1], [1])}
    assert keys_of_results(jobs.store) == []
    assert not jobs.store.call("EXISTS", jobs.store.keys["flows"])
    assert not jobs.store.call("KEYS", jobs.store.keys["notes:*"])


def test_a_cancelled_workflow_leaves_no_results(jobs):
    broken.add("2")
    ref = chain(give.job(1), give.job(2), then=look.job("then"), results=True).dispatch()
    jobs.drain(allow_failures=True)

    jobs.client.forget(next(ref.failures()).id)
    pass_an_hour(jobs)

    assert keys_of_results(jobs.store) == []


def test_without_results_a_workflow_still_tells_of_failures(jobs):
    broken.add("1")
    ref = batch([give.job(1), give.job(2)], catch=catch.job("catch")).dispatch()
    look.dispatch("alone")
    jobs.drain(allow_failures=True)

    assert seen == {"catch": ([(1, "OSError: no 1", "error")], ref.id), "alone": (None, [])}
    with pytest.raises(ConfigError, match="results=True"):
        ref.results()


def test_a_result_that_cannot_be_kept_fails_its_job(jobs):
    @task
    def unstorable():
        return object()

    ref = chain(unstorable.job(), look.job("next"), results=True).dispatch()

    assert len(jobs.drain(allow_failures=True).tries) == 1
    assert (ref.status(), list(ref.results()), seen) == (jobqueue.State.FAILED, [], {})


KILLED = """
    @task
    def give(n: int) -> int:
        return n if os.path.exists("died") else -n

    @on("succeeded")
    def die(job):
        if not os.path.exists("died"):
            open("died", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)

    @task
    def total():
        record("total", results=list(current().results()))
"""


def test_only_the_run_that_succeeds_gives_its_result(project):
    app = project.app(KILLED)
    batch([app.give.job(1), app.give.job(2)], then=app.total.job(), results=True).dispatch()

    project.drain("--concurrency", 1)

    assert [each.results for each in project.records("total")] == [[1, 2]]
    assert project.leftovers() == []


@pytest.mark.parametrize("state", ["waiting", "ready"])
def test_cancelling_a_callback_lets_the_results_go(jobs, state):
    ref = batch([give.job(1)], then=look.job("then"), results=True).dispatch(queue="work")
    callback = jobs.client.job(ref.progress().callbacks["then"])
    if state == "ready":
        with pytest.raises(AssertionError, match="not empty"):
            jobs.drain(max_runs=1)

    assert (callback.status(), callback.cancel()) == (state, True)
    pass_an_hour(jobs)

    assert (seen, keys_of_results(jobs.store)) == ({}, [])
