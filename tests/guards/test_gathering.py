"""Jobs that are handled in bulk."""

import asyncio
import json

import pytest
from pydantic import SecretStr

import jobqueue
from jobqueue import (
    CircuitBreaker,
    Concurrency,
    ConfigError,
    Fail,
    Gather,
    Job,
    RateLimit,
    Throttled,
    batch,
    dispatch_many,
)
from jobqueue.contrib.masking import masked
from jobqueue.engine.transitions import leases
from jobqueue.engine.transitions.holder import LeaseLost
from jobqueue.engine.transitions.messages import Report
from jobqueue.model.masking import MASK


@pytest.fixture
def calls():
    return []


@pytest.fixture
def gathered(fleet, calls):
    """Makes a class whose calls are recorded, and answered by `answer(jobs)`."""

    def make(size=3, answer=lambda jobs: None, by=None, **options):
        def handle_many(cls, jobs) -> list[int | Exception] | None:
            calls.append((fleet.now, [job.n for job in jobs]))
            return answer(jobs)

        fields = {"n": int, "tenant": str, "token": SecretStr, "text": str}
        body = {"__annotations__": fields, "tenant": "a", "token": SecretStr(""), "text": ""}
        body |= {"gather": Gather(size, within=2, by=by), "handle_many": classmethod(handle_many)}
        return type("Index", (Job,), {**body, "__module__": __name__, "backoff": 1, **options})

    return make


def groups(calls):
    return [numbers for _, numbers in calls]


def errors(fleet):
    return {job.payload["n"]: job.errors[-1].message for job in fleet.client.failed()}


def test_a_full_group_goes_at_once_and_the_rest_when_its_first_has_waited(fleet, gathered, calls):
    kind = gathered()
    refs = [kind(n=n).dispatch() for n in range(4)]
    fleet.run(1)
    kind(n=4).dispatch()
    assert "to be handled together" in fleet.client.explain(fleet.client.show(refs[3].id))
    fleet.drain()

    assert calls == [(0, [0, 1, 2]), (2, [3, 4])]
    assert {str(ref.status()) for ref in refs} == {"succeeded"}
    assert fleet.exists("jobs", "records", "waiting", "lines", "timers") == []


def test_jobs_meet_only_those_of_their_key_and_priority(fleet, gathered, calls):
    kind = gathered(2, by="{tenant}")
    dispatch_many(kind(n=n, tenant="ab"[n % 2]) for n in range(4))
    dispatch_many((kind(n=n) for n in (4, 5)), priority=5)
    fleet.drain()

    assert groups(calls)[0] == [4, 5]
    assert sorted(groups(calls)[1:]) == [[0, 2], [1, 3]]


def test_each_job_gets_its_own_result_or_exception(fleet, gathered, calls):
    def answer(jobs):
        wrong = {1: Fail("bad"), 2: OSError()}
        return [wrong.get(job.n, job.n) if job.attempt.number == 1 else 20 for job in jobs]

    kind = gathered(answer=answer, keep_result="1h")
    refs = dispatch_many(kind(n=n) for n in range(3))
    fleet.drain()

    assert groups(calls) == [[0, 1, 2], [2]]
    assert (refs[0].result(), errors(fleet), refs[2].result()) == (0, {1: "bad"}, 20)


@pytest.mark.parametrize(
    ("error", "tries", "shared"), [(OSError, 3, 2), (Fail, 3, 1), (OSError, None, 2)]
)
def test_one_bad_job_fails_no_other(fleet, gathered, calls, error, tries, shared):
    def answer(jobs):
        if any(job.n == 1 for job in jobs):
            raise error("bad")

    kind = gathered(answer=answer, tries=tries)
    refs = dispatch_many(kind(n=n) for n in range(3))
    fleet.run(10)

    assert [len(group) for group in groups(calls)[: shared + 3]] == [3] * shared + [1] * 3
    states = [str(ref.status()) for ref in refs]
    assert states == ["succeeded", "failed" if tries else "delayed", "succeeded"]


@pytest.mark.parametrize(("returned", "what"), [([1], "1 result"), ({}, "a dict")])
def test_a_wrong_number_of_results_fails_clearly(fleet, gathered, calls, returned, what):
    kind = gathered(answer=lambda jobs: returned)
    dispatch_many(kind(n=n) for n in range(3))
    fleet.drain()

    assert len(calls) == 1
    assert [f"returned {what} for 3 jobs" in text for text in errors(fleet).values()] == [True] * 3


def test_an_error_shows_the_secrets_of_no_job_of_the_call(fleet, gathered):
    def answer(jobs):
        return [Fail(" ".join(job.token.get_secret_value() for job in jobs))] * len(jobs)

    kind = gathered(answer=answer)
    dispatch_many(kind(n=n, token=SecretStr(f"hidden-text-{n}")) for n in range(3))
    fleet.drain()

    assert len(errors(fleet)) == 3
    assert "hidden" not in str(errors(fleet))


def test_integrations_mask_the_secrets_of_the_whole_call_in_it_and_in_hooks(fleet, gathered):
    def answer(jobs):
        return [Fail(" ".join(job.token.get_secret_value() for job in jobs))] * len(jobs)

    @jobqueue.use
    def report_the_call(job, call_next):
        reported.append(masked(str((errors := call_next())[0]), job))
        return errors

    reported = []
    kind = gathered(answer=answer)
    jobqueue.on("failed", lambda job, error: reported.append(masked(str(error), job)))
    for n in range(3):
        with jobqueue.context(n=n):
            kind(n=n, token=SecretStr(f"hidden-text-{n}")).dispatch()
    fleet.drain()

    assert reported == [" ".join([MASK] * 3)] * 4


def test_a_call_is_one_start_at_a_guard(fleet, gathered, calls):
    kind = gathered(guards=[RateLimit("api", "1/10s"), Concurrency("api", 1)])
    dispatch_many(kind(n=n) for n in range(9))
    fleet.drain()

    assert [(round(at), len(group)) for at, group in calls] == [(0, 3), (10, 3), (20, 3)]


def test_a_call_costs_the_sum_and_shrinks_to_what_its_limit_can_give(fleet, gathered, calls):
    kind = gathered(guards=[RateLimit("api", "10/m", cost="{n}")])
    dispatch_many(kind(n=n) for n in (1, 2, 3, 4, 5, 6, 11, 2, 1))
    fleet.drain()

    assert [(round(at), group) for at, group in calls] == [
        (0, [1, 2, 3]),
        (60, [4, 5]),
        (120, [6, 2, 1]),
    ]
    assert list(errors(fleet)) == [11]


def test_a_group_pays_for_the_latest_payload_of_a_debounced_job(fleet, gathered, calls):
    kind = gathered(guards=[RateLimit("api", "10/m", cost="{n}")], unique="{text}", debounce=1)
    kind(n=10, text="first").dispatch()
    fleet.run(10)
    dispatch_many([kind(n=5, text="second"), kind(n=1, text="third")])
    fleet.run(10)
    assert kind(n=9, text="third").dispatch().duplicate
    fleet.drain()

    assert sorted(groups(calls)) == [[5], [9], [10]]
    assert [round(at / 60) for at, _ in calls] == [0, 1, 2]


def test_a_waiting_group_pays_by_the_formula_of_a_new_deploy(fleet, gathered, calls):
    kind = gathered(guards=[RateLimit("api", "10/m", cost=3)])
    dispatch_many(kind(n=n) for n in (0, 0, 0, 3, 6, 7))
    fleet.run(5)
    gathered(guards=[RateLimit("api", "10/m", cost="{n}")])
    fleet.crash()
    fleet.drain()

    assert groups(calls) == [[0, 0, 0], [3, 6], [7]]


def test_a_throttled_group_spends_no_try_and_comes_back_whole(fleet, gathered, calls):
    def answer(jobs):
        if len(calls) == 1:
            raise Throttled(30)
        return [job.attempt.number for job in jobs]

    kind = gathered(answer=answer, guards=[RateLimit("api", "9/s", cost=1)], keep_result="1h")
    refs = dispatch_many(kind(n=n) for n in range(3))
    fleet.drain()

    assert [(round(at), group) for at, group in calls] == [(0, [0, 1, 2]), (30, [0, 1, 2])]
    assert [ref.result() for ref in refs] == [1, 1, 1]


def test_behind_a_breaker_an_outage_fails_none_of_a_group(fleet, gathered):
    def answer(jobs):
        if fleet.now < 60:
            raise OSError

    kind = gathered(answer=answer, guards=[CircuitBreaker("api")])
    dispatch_many(kind(n=n) for n in range(3))
    fleet.drain(within=700)

    assert errors(fleet) == {}


@pytest.mark.parametrize(
    ("outcomes", "state"),
    [
        ([OSError(), 1, 1], "closed"),
        ([1, OSError(), OSError()], "open"),
        ([jobqueue.Skip(), jobqueue.Skip(), OSError()], "open"),
    ],
)
def test_a_breaker_judges_a_call_by_most_of_its_jobs(fleet, gathered, outcomes, state):
    kind = gathered(answer=lambda jobs: outcomes, guards=[CircuitBreaker("api", window=1)])
    dispatch_many(kind(n=n) for n in range(3))
    fleet.run(0.5)

    assert fleet.guard("breaker").state == state
    assert state == "open" or fleet.guard("breaker").detail == "0 of the last 1 calls failed"


def test_a_group_that_has_asked_in_parts_gives_a_breaker_all_its_room_back(fleet, gathered):
    kind = gathered(guards=[CircuitBreaker("api")])
    dispatch_many(kind(n=n) for n in range(3))
    fleet.claim()
    fleet._loop.finish(fleet._running.pop()[2])
    holder, admitted = fleet._holder, []
    for request in fleet._loop.report().asking:
        admitted += holder.exchange(Report(asking=[request]), 0).admitted
    assert len(admitted) == 3
    holder.exchange(Report(succeeded=admitted), 0)

    assert (
        json.loads(fleet.store.call("HGET", fleet.store.keys["guards"], "breaker:api"))["running"]
        == 0
    )


def test_a_cancelled_or_expired_job_leaves_its_group(fleet, gathered, calls):
    kind = gathered(5)
    first = kind(n=0).dispatch()
    kind(n=1).dispatch(expires=1)
    kind(n=2).dispatch()
    first.cancel()
    fleet.drain()

    assert groups(calls) == [[2]]


def test_a_workflows_members_are_gathered_and_keep_their_results(fleet, gathered, calls):
    kind = gathered(answer=lambda jobs: [job.n * 10 for job in jobs])
    ref = batch([kind(n=n) for n in range(3)], results=True).dispatch()
    fleet.drain()

    assert (groups(calls), list(ref.results())) == ([[0, 1, 2]], [0, 10, 20])


def test_a_group_is_bounded_in_bytes(fleet, gathered, calls):
    kind = gathered(12)
    for n in range(12):
        kind(n=n, text="x" * 900_000).dispatch()
    fleet.drain()

    assert [len(group) for group in groups(calls)] == [5, 5, 2]


def test_queued_jobs_follow_a_deploy_that_changes_or_removes_gather(fleet, gathered, calls):
    dispatch_many(gathered()(n=n, tenant="aab"[n]) for n in range(3))
    kind = gathered(by="{tenant}")
    fleet.drain()
    dispatch_many(kind(n=n) for n in range(3, 6))
    gathered(gather=None, handle=lambda job: calls.append((0, job.n)))
    fleet.crash()
    fleet.drain()

    assert groups(calls)[:2] == [[0, 1], [2]]
    assert sorted(groups(calls)[2:]) == [3, 4, 5]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"tries": 1}, "a last try runs alone"),
        ({"idempotent": False}, "would fail a whole group"),
        ({"expires": 2}, "would expire while they wait"),
        ({"guards": [Concurrency("db:{tenant}", 1)]}, "Put its fields in Gather's by"),
        ({"ordered_by": "{tenant}", "by": "{tenant}"}, "no two would meet"),
        ({"by": "{missing}"}, "no field of Index"),
        ({"gather": 100}, "gather is 100"),
        ({"gather": None}, "handle_many needs the option"),
        ({"handle": lambda self: None}, "and no handle"),
        ({"handle_many": lambda self, jobs: None}, "@classmethod"),
        ({"size": 0}, "Gather's size is 0"),
    ],
)
def test_what_cannot_be_right_is_refused_at_import(gathered, options, says):
    with pytest.raises(ConfigError, match=says):
        gathered(**options)


def test_the_fixture_gathers_async_jobs_and_one_can_be_called_alone(jobs):
    class Square(Job):
        n: int
        gather = Gather(3, within="1h")
        keep_result = "1d"

        @classmethod
        async def handle_many(cls, many) -> list[tuple[int, int]]:
            await asyncio.sleep(0)
            return [(job.n**2, len(many)) for job in many]

    refs = dispatch_many(Square(n=n) for n in range(4))

    assert [job.n for job in jobs.drain().succeeded] == [0, 1, 2, 3]
    assert [ref.result() for ref in refs] == [(0, 3), (1, 3), (4, 3), (9, 1)]
    assert asyncio.run(Square(n=5).handle()) == (25, 1)


def test_middleware_wraps_the_call_once_and_listeners_hear_of_each_job(fleet, gathered):
    heard = []

    def around(job, call_next):
        heard.append("around")
        return call_next()

    kind = gathered(2, middleware=[around])
    listener = jobqueue.on("succeeded", lambda job: heard.append(job.n))
    try:
        dispatch_many(kind(n=n) for n in range(2))
        fleet.drain()
    finally:
        jobqueue.off("succeeded", listener)

    assert heard == ["around", 0, 1]


def test_a_call_and_its_middleware_get_only_the_context_that_all_its_jobs_share(fleet, gathered):
    seen = []

    def around(job, call_next):
        seen.append((job.tenant, job.attempt.context))
        return call_next()

    def answer(jobs):
        seen.append(jobqueue.current().context)
        seen.append([job.attempt.context["user"] for job in jobs])

    kind = gathered(2, answer, middleware=[around])
    for n in range(2):
        with jobqueue.context(regions=["eu"], user=n):
            kind(n=n).dispatch()
    fleet.drain()

    assert seen == [("a", {"regions": ["eu"]}), {"regions": ["eu"]}, [0, 1]]


@pytest.mark.parametrize("by", [None, "{tenant}"])
def test_no_job_runs_under_middleware_that_acts_for_another_tenant(fleet, gathered, calls, by):
    entered, served = [], []

    def for_tenant(job, call_next):
        entered.append(getattr(job, "tenant", None))
        return call_next()

    def answer(jobs):
        served.extend((entered[-1], job.tenant) for job in jobs)

    kind = gathered(4, answer, by, middleware=[for_tenant])
    refs = [kind(n=n, tenant=tenant).dispatch() for n, tenant in enumerate("abab")]
    fleet.drain()

    assert sorted(served) == [("a", "a"), ("a", "a"), ("b", "b"), ("b", "b")]
    assert len(calls) == (2 if by else 4)
    errors = fleet.client.show(refs[0].id).errors
    assert ["Put {tenant} in Gather's by" in each.message for each in errors] == [True] * (not by)


@pytest.mark.parametrize("by_middleware", [False, True])
def test_no_job_is_skipped_for_a_step_that_another_call_has_stored(fleet, gathered, by_middleware):
    """The first job's retry meets a newer job."""
    paid = []

    def answer(jobs):
        def pay():
            paid.extend(job.n for job in jobs)

        pay() if by_middleware else jobqueue.current().step("pay", pay)
        return [OSError() if job.n == 0 and job.attempt.number == 1 else 1 for job in jobs]

    def once(job, call_next):
        return job.step("pay", lambda: call_next() and None) or fail_at_first(job)

    def fail_at_first(job):
        if paid == [0] and job.attempt.number == 1:
            raise OSError

    kind = gathered(2, answer, tries=5, middleware=[once] * by_middleware)
    kind(n=0).dispatch()
    fleet.run(3.5)
    kind(n=1).dispatch()
    fleet.drain()
    assert sorted(paid) == [0, 1]


def test_progress_of_the_call_is_that_of_each_job(fleet, gathered):
    def answer(jobs):
        jobqueue.current().progress(1, 2)
        return [Fail("no") for _ in jobs]

    refs = dispatch_many([gathered(2, answer)(n=1)] * 2)
    fleet.drain()
    assert [fleet.client.show(ref.id).progress[:2] for ref in refs] == [(1, 2), (1, 2)]


def test_a_skipped_job_keeps_its_reason(fleet, gathered):
    kind = gathered(2, lambda jobs: [jobqueue.Skip("no address"), 1])
    refs = dispatch_many(kind(n=n) for n in range(2))
    fleet.drain()
    assert "no address" in repr(fleet.client.show(refs[0].id))


def test_an_error_masks_what_a_step_has_given_since_the_last_line(fleet, gathered):
    def answer(jobs):
        jobs[0].attempt.log("logging in")
        session = jobs[0].step("log in", lambda: {"token": "hunter2"})
        raise Fail(f"{session['token']} has expired")

    gathered(1, answer)(n=0).dispatch()
    fleet.drain()
    assert errors(fleet) == {0: f"{MASK} has expired"}


def test_a_worker_that_freezes_before_the_call_does_not_make_it(fleet, gathered, calls):
    def freeze(job):
        leases.recover(fleet.store, leases.Death(fleet._holder.id, "it fell silent", {}))
        fleet._loop.start_before = 0

    dispatch_many([gathered(2)(n=1)] * 2)
    jobqueue.on("started", freeze)
    try:
        with pytest.raises(LeaseLost):
            fleet.run(1)
    finally:
        jobqueue.off("started", freeze)
    assert calls == []


_APP = """
    import os

    class Index(Job):
        n: int
        does: str = ""
        gather = jobqueue.Gather(4, within=0.2)
        guards = [RateLimit("api", "1000/s", cost="{n}"), Concurrency("api", 8)]
        timeout = 0.3
        tries = 2
        backoff = 0

        @classmethod
        def handle_many(cls, jobs):
            does = {job.does for job in jobs}
            record("call", size=len(jobs))
            if "crash" in does:
                os._exit(1)
            while "hang" in does:
                time.sleep(0.01)
            if "get stuck" in does and len(jobs) > 1:
                time.sleep(2)
            if "meet an outage" in does and len(jobs) > 1:
                jobqueue.Client().store.link.call("CLIENT", "PAUSE", 1000)
                jobs[1].attempt.step("stored late", int)

        def failed(self, error):
            record("failed", n=self.n, reason=str(self.attempt.reason))
"""


@pytest.mark.parametrize(
    ("does", "failed"), [("crash", ["crash"]), ("hang", ["timeout"]), ("get stuck", [])]
)
def test_a_crash_or_a_timeout_in_a_real_worker_fails_only_its_cause(project, does, failed):
    app = project.app(_APP)
    refs = app.dispatch_many(app.Index(n=n, does=does * (n == 2)) for n in range(4))
    project.worker()
    project.await_idle()

    calls = [entry.size for entry in project.records() if entry.event == "call"]
    assert (calls[0], set(calls[1:])) == (4, {1})
    assert [entry.reason for entry in project.records() if entry.event == "failed"] == failed
    assert [str(refs[n].status()) for n in (0, 1, 3)] == ["succeeded"] * 3


def test_a_call_does_not_time_out_while_one_of_its_jobs_waits_for_redis(project):
    app = project.app(_APP.replace("timeout = 0.3", "timeout = 0.6"))
    app.dispatch_many(app.Index(n=n, does="meet an outage") for n in range(4))
    project.worker()
    project.await_idle()

    assert [entry.size for entry in project.records("call")] == [4]


def test_a_running_call_is_stopped_once_all_of_its_jobs_are_cancelled(project):
    app = project.app(_APP.replace("timeout = 0.3", "timeout = 60"))
    refs = app.dispatch_many(app.Index(n=n, does="hang") for n in range(4))
    project.worker()
    project.await_records("call")
    for ref in refs:
        project.client.cancel(ref.id, running=True)
    project.await_idle()

    assert {str(ref.status()) for ref in refs} == {"cancelled"}
    assert project.leftovers() == []
