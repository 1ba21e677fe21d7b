"""What was asked for is what runs: each step, the right function, and the call as written."""

import asyncio
import functools
import importlib
import sys
from textwrap import dedent

import pytest

from jobqueue import ConfigError, Job, chain, current, task
from jobqueue.jobs.definition import registry
from jobqueue.schedules import declaring


def test_a_step_that_repeats_its_name_fails_the_job_at_once(jobs):
    paid = []

    @task
    def pay_all():
        for who in "abc":
            current().step("pay", functools.partial(paid.append, who))

    pay_all.dispatch()
    drained = jobs.drain(allow_failures=True)
    jobs.client.retry(drained.failed[0].id)
    again = jobs.drain(allow_failures=True)

    assert (paid, len(drained.tries), len(again.failed)) == (["a"], 1, 1)
    assert 'f"pay:{who}"' in str(drained.failed[0].error)


def test_steps_that_run_side_by_side_may_not_share_a_name(jobs):
    @task
    async def pay_all():
        await asyncio.gather(*(current().astep("pay", lambda: asyncio.sleep(0)) for _ in "ab"))

    pay_all.dispatch()

    assert "comes twice" in str(jobs.drain(allow_failures=True).failed[0].error)


def test_a_step_that_has_raised_may_be_tried_again_in_the_same_run():
    class Divide(Job):
        def handle(self):
            try:
                return self.step("divide", lambda: 1 // 0)
            except ZeroDivisionError:
                return self.step("divide", lambda: 1)

    assert Divide().handle() == 1


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports source text as a module."""
    monkeypatch.syspath_prepend(tmp_path)
    known = dict(registry)

    def load(name, source):
        (tmp_path / f"{name}.py").write_text(dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    load("makers", MAKERS)
    yield load
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)
    registry.clear()
    registry.update(known)


MAKERS = """
    from jobqueue import Job, task

    def logged(function):
        def wrapper(*args): return function(*args)
        return wrapper

    def make_task(action, **options):
        @task(**options)
        def run(user): action(user)
        return run

    def make_class(action):
        class Run(Job):
            def handle(self): action()
        return Run
"""


@pytest.mark.parametrize(
    "line",
    ["task(logged(lambda: 1))", "make_task(print)", "make_class(print)", "task(lambda: 1)"],
)
def test_two_jobs_of_one_name_are_refused_at_import(load, line):
    with pytest.raises(ConfigError, match="Give each its own job_name"):
        load("twice", f"from makers import *\nfor _ in range(2): {line}")


def test_a_module_may_be_imported_again_but_no_other_may_take_its_names(load, jobs):
    source = "from makers import *\nremind = make_task(print)"
    module = load("first", source)
    before = module.remind
    importlib.reload(module)

    before.dispatch(7)
    assert len(jobs.drain().succeeded) == 1
    with pytest.raises(ConfigError, match="that first has defined"):
        load("second", source)


def test_a_job_whose_name_is_taken_after_import_cannot_be_dispatched(load, jobs):
    make_task, ran = sys.modules["makers"].make_task, []
    remind, named = make_task(print), make_task(ran.append, job_name="remind")
    make_task(print)

    with pytest.raises(ConfigError, match="would run in place of this one"):
        remind.dispatch(7)
    named.dispatch(7)
    jobs.drain()
    assert ran == [7]


class Session:
    """No payload can hold one."""


def with_session(calls):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            calls.append((args, dict(kwargs)))
            kwargs.setdefault("session", Session())
            return function(*args, **kwargs)

        return wrapper

    return decorate


CALLS = [
    ((7,), {}),
    ((), {"order": 7}),
    ((7, "eu"), {}),
    ((7,), {"region": "eu"}),
    ((7, "us", 1, (2,)), {"note": "x", "session": None}),
]


@pytest.mark.parametrize(("args", "kwargs"), CALLS)
def test_a_wrapper_sees_what_a_plain_call_gives_it(jobs, args, kwargs):
    calls = []

    @task
    @with_session(calls)
    def ship(order: int, region="eu", *rest, session=None, **more): ...

    ship.dispatch(*args, **kwargs)
    chain(ship.job(*args, **kwargs)).dispatch()
    jobs.drain()

    assert calls == [(args, kwargs)] * 2


def test_a_wrapper_supplies_what_no_payload_could_hold(jobs):
    sessions = []

    @task(unique=True)
    @with_session([])
    def ship(order: int, session: Session):
        sessions.append(session)

    ship.dispatch(7)

    assert ship.dispatch(order=7).duplicate
    with pytest.raises(TypeError, match="'order'"):
        ship.dispatch()
    jobs.drain()
    assert [type(each) for each in sessions] == [Session]


def test_a_wrapper_gets_edited_and_sent_arguments_but_no_defaults(jobs):
    calls = []

    @task(tries=1, job_name="ship")
    @with_session(calls)
    def ship(order: int, region="eu", session=None):
        assert region == "us"

    ref = ship.dispatch(7)
    jobs.drain(allow_failures=True)
    jobs.client.retry(ref.id, set={"region": "us", "order": 8})
    jobs.client.send("ship", {"order": 9, "region": "us"})
    jobs.drain()

    assert calls[1:] == [((8,), {"region": "us"}), ((), {"order": 9, "region": "us"})]


def test_a_task_under_a_decorator_can_be_scheduled(load, monkeypatch):
    monkeypatch.setattr(declaring, "declarations", {})
    load(
        "nightly",
        """
        from functools import cache
        from jobqueue import schedule, task

        @task
        @cache
        def purge(days, dry=False): ...

        schedule(purge.job(30), every="1d")
        schedule(purge.job(days=90), every="1d")
        """,
    )
    assert [each.job.days for each in declaring.declarations.values()] == [30, 90]
