"""`sleep` and `wait_for`, on a real Redis."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, SecretStr

import jobqueue
from jobqueue import Concurrency, ConfigError, Job, PayloadError, WaitTimeout, WrongState, task
from jobqueue.model.encryption import new_key
from jobqueue.testing import Drainer


class Card(BaseModel):
    number: SecretStr
    limit: Decimal


class Does(Job):
    """Runs whatever the test has put in `code`, so that a test can deploy other code."""

    keep_result = "30d"
    tries = 2
    backoff = 0

    def handle(self):
        return code[0](self.attempt)


class DoesAsync(Does):
    async def handle(self):
        return await code[0](self.attempt)


code = []


def deploy(function):
    code[:] = [function]
    return function


def test_a_sleep_holds_nothing_and_counts_from_its_first_call(project, client, drain):
    done = []

    @deploy
    def handle(attempt):
        attempt.step("before", lambda: done.append("before"))
        with suppress(Exception):
            attempt.sleep("nap", "1d")
        done.append("after")

    ref = Does().dispatch()
    drain(within="23h")
    job = client.show(ref.id)
    assert (job.state, job.waiting_for, job.attempts) == ("waiting", "sleep:nap", 0)
    assert client.explain(job).startswith("Asleep in nap, for ")

    [woken] = drain().tries
    assert woken.elapsed == pytest.approx(3600, abs=5) and woken.number == 1
    assert done == ["before", "after"] and project.leftovers() == []


def test_a_sleep_until_a_time_ends_then(client, drain):
    times = [datetime.now(UTC) + timedelta(hours=hours) for hours in (-1, 2)]
    deploy(lambda attempt: [attempt.sleep("nap", until=time) for time in times] and None)
    Does().dispatch()
    assert drain().tries[-1].elapsed == pytest.approx(7200, abs=5)


def test_signals_are_taken_once_each_and_oldest_first_whenever_they_came(project, client, drain):
    deploy(lambda attempt: [attempt.wait_for("item") for _ in range(3)])
    ref = Does().dispatch()
    ref.signal("item", 1)
    ref.signal("other", "unread")
    assert len(drain().tries) == 1
    ref.signal("other")
    assert drain().tries == []
    ref.signal(" Item ", {"at": 2})
    ref.signal("item")

    assert len(drain().tries) == 1
    assert ref.result() == [1, {"at": 2}, None] and project.leftovers() == []


def test_a_signal_that_comes_while_the_job_runs_wakes_it(client, drain):
    @deploy
    def handle(attempt):
        attempt.step("ask", lambda: client.job(attempt.job_id).signal("answer", 42))
        return attempt.wait_for("answer", timeout=0)

    ref = Does().dispatch()
    drain()
    assert ref.result() == 42


@pytest.mark.parametrize(("after", "expected"), [(59, ["x", None]), (61, [None, "x"])])
def test_a_signal_is_taken_only_if_it_beat_the_timeout_however_late_the_worker(
    client, drain, after, expected
):
    def take(attempt):
        with suppress(WaitTimeout):
            return attempt.wait_for("it", "1m")

    deploy(lambda attempt: [take(attempt), take(attempt)])
    ref = Does().dispatch()
    drain(within=0)
    client.store.skew += after
    ref.signal("it", "x")
    client.store.skew += 600
    drain()
    assert ref.result() == expected


def test_a_wait_starts_the_tries_and_retry_for_again(client, drain):
    class Impatient(Does):
        retry_for = "1m"

    numbers = []

    @deploy
    def handle(attempt):
        numbers.append(attempt.number)
        if len(numbers) in (1, 3):
            raise OSError
        attempt.sleep("nap", "1h")

    Impatient().dispatch()
    drain()
    assert numbers == [1, 2, 1, 2]


def test_a_waiting_job_keeps_its_keys_and_frees_its_guards(client, drain):
    class Guarded(Does):
        key: str
        ordered_by = "{key}"
        guards = (Concurrency("one", 1),)

    class Single(Does):
        unique = True

    deploy(lambda attempt: attempt.wait_for("go"))
    first, second, other = (Guarded(key=key).dispatch() for key in "aab")
    single = Single().dispatch()
    assert {each.id for each in drain().tries} == {first.id, other.id, single.id}
    assert Single().dispatch().id == single.id
    second.signal("go")
    assert drain().tries == []
    first.signal("go")
    assert [each.id for each in drain().tries] == [first.id, second.id]


def test_a_deploy_may_add_remove_and_reorder_steps_and_waits(client, drain):
    done = []

    @deploy
    def before(attempt):
        attempt.step("a", lambda: done.append("a"))
        attempt.sleep("gone", "1s")
        attempt.step("b", lambda: done.append("b"))
        return attempt.wait_for("first"), attempt.wait_for("second")

    ref = Does().dispatch()
    ref.signal("first", 1)
    drain()

    @deploy
    def after(attempt):
        for name in "cba":
            attempt.step(name, lambda name=name: done.append(name))
        attempt.sleep("new", "1s")
        return [attempt.wait_for("second"), attempt.wait_for("first")]

    ref.signal("second", 2)
    drain()
    assert (ref.result(), done) == ([2, 1], ["a", "b", "c"])


def test_a_job_that_catches_everything_still_waits_and_runs_no_further_step(client, drain):
    done = []

    @deploy
    def handle(attempt):
        with suppress(BaseException):
            try:
                attempt.wait_for("go")
            finally:
                attempt.step("tidy", lambda: done.append("tidy"))

    ref = Does().dispatch()
    drain()
    assert (ref.status(), done) == ("waiting", [])
    ref.signal("go")
    drain()
    assert (ref.status(), done) == ("succeeded", ["tidy"])


async def under_gather(attempt):
    await asyncio.gather(attempt.asleep("a", 1), attempt.await_for("b"))


async def in_a_task_group(attempt):
    async with asyncio.TaskGroup() as group:
        group.create_task(attempt.arun("a", Does()))


def in_a_thread(attempt):
    with ThreadPoolExecutor() as pool:
        pool.submit(attempt.sleep, "a", 1).result()


@pytest.mark.parametrize(
    ("kind", "handle", "message"),
    [
        (DoesAsync, under_gather, "not under gather"),
        (DoesAsync, in_a_task_group, "not under gather"),
        (Does, in_a_thread, "not under gather"),
        (Does, lambda a: a.step("s", lambda: a.sleep("a", 1)), "its step 's' is under way"),
        (Does, lambda a: a.sleep("a"), "either a duration or until"),
        (Does, lambda a: a.wait_for(""), "Use one line"),
    ],
)
def test_a_wait_that_cannot_work_is_refused(client, drain, kind, handle, message):
    deploy(handle)
    ref = kind().dispatch()
    drain(allow_failures=True)
    assert message in client.show(ref.id).error.traceback


def test_a_plain_call_cannot_wait():
    deploy(lambda attempt: attempt.sleep("nap", 1))
    with pytest.raises(ConfigError, match=r"jobs\.drain"):
        Does().handle()


def sync_layer(job, call_next):
    return call_next()


async def async_layer(job, call_next):
    return await call_next()


@pytest.mark.parametrize("layer", [None, sync_layer, async_layer])
def test_functions_wait_in_the_fixture_sync_and_async_under_any_middleware(jobs, layer):
    options = {"middleware": [layer] if layer else [], "keep_result": "1h"}

    @task(**options)
    def plain() -> int:
        jobqueue.current().sleep("nap", "30d")
        return jobqueue.current().wait_for("n", returns=int)

    @task(**options)
    async def awaited() -> int:
        await jobqueue.current().asleep("nap", "30d")
        return await jobqueue.current().await_for("n", returns=int)

    refs = [plain.dispatch(), awaited.dispatch()]
    jobs.drain()
    assert [ref.status() for ref in refs] == ["waiting", "waiting"]
    refs[0].signal("n", 1)
    asyncio.run(refs[1].asignal("n", 2))
    jobs.drain()
    assert [ref.result() for ref in refs] == [1, 2] and len(jobs.dispatches) == 2


@pytest.mark.parametrize(
    ("value", "returns", "expected"),
    [
        (Card(number="1", limit=2), Card, Card(number="1", limit=2)),
        ([Card(number="1", limit=2)], list[Card], [Card(number="1", limit=2)]),
        ({"number": "1", "limit": Decimal(2)}, Card, Card(number="1", limit=2)),
        (Decimal("9.90"), Decimal, Decimal("9.90")),
        ({"pair": (1, b"\xff")}, None, {"pair": (1, b"\xff")}),
        ("x" * 20_000, str, "x" * 20_000),
    ],
    ids=range(6),
)
def test_a_signal_arrives_as_the_type_that_the_job_expects(client, drain, value, returns, expected):
    got = []
    deploy(lambda attempt: got.append(attempt.wait_for("it", returns=returns)))
    Does().dispatch().signal("it", value)
    drain()
    assert got == [expected]


def test_a_signal_of_the_wrong_type_fails_the_job_and_a_retry_waits_for_the_next(client, drain):
    deploy(lambda attempt: attempt.wait_for("n", returns=int))
    ref = Does().dispatch()
    ref.signal("n", "seven")
    drain(allow_failures=True)
    assert "The signal 'n' does not fit" in client.show(ref.id).error.message

    client.retry(ref.id)
    drain()
    assert {(s.state, s.value) for s in client.timeline(ref.id)} == {
        ("in the mailbox", '"seven"'),
        ("waiting", None),
    }
    ref.signal("n", 7)
    drain()
    assert ref.result() == 7


def test_the_sender_hears_of_a_signal_that_cannot_be_taken(client, drain):
    deploy(lambda attempt: len([attempt.wait_for("n") for _ in range(1001)]))
    ref = Does().dispatch()
    with pytest.raises(PayloadError, match="max_payload"):
        ref.signal("n", "x" * 20_000_000)
    for number in range(1000):
        ref.signal("n", number)
    with pytest.raises(WrongState, match="has 1,000 that it has not taken"):
        ref.signal("n")
    drain()
    ref.signal("n")
    drain()
    assert ref.result() == 1001
    with pytest.raises(WrongState, match="has ended"):
        ref.signal("n")


def test_a_signal_to_a_job_that_never_waits_goes_with_it(project, client, drain):
    deploy(lambda attempt: client.job(attempt.job_id).signal("unread"))
    Does().dispatch()
    Does().dispatch(delay=1).signal("unread")
    cancelled = Does().dispatch()
    cancelled.signal("unread")
    cancelled.cancel()
    drain()
    assert project.leftovers() == []


def test_signals_and_results_are_encrypted_and_masked(server, project):
    class Child(Job):
        def handle(self) -> str:
            return "private result"

    @deploy
    def handle(attempt):
        attempt.run("private child", Child())
        card = attempt.wait_for("private name", returns=Card)
        raise jobqueue.Fail(f"declined: {card.number.get_secret_value()}")

    def with_keys(*keys):
        return jobqueue.Client(server.url, encryption_keys=keys)

    old, new = new_key(), new_key()
    ref = with_keys(old).dispatch(Does())
    Drainer(with_keys(old).store).drain()
    client = with_keys(new, old)
    assert client.show(ref.id).waiting_for == "signal:private name"
    client.job(ref.id).signal("private name", Card(number="4242", limit=5))
    client.job(ref.id).signal("private too", {"token": "t0k3n"})
    Drainer(client.store).drain(allow_failures=True)

    assert client.show(ref.id).error.message == "declined: **********"
    assert [stage.value for stage in client.timeline(ref.id) if stage.value] == [
        '{"number":"**********","limit":"5"}',
        '{"token":"**********"}',
    ]
    notes = client.store.call("HGETALL", client.store.keys.notes(ref.id))
    assert b"private" not in b"".join(notes)


def test_an_operator_can_end_a_sleep_and_no_other_wait(client, drain):
    deploy(lambda attempt: [attempt.sleep("nap", "1d"), attempt.sleep("nap", "1d")])
    ref = Does().dispatch()
    drain(within=0)
    client.run(ref.id)
    assert len(drain(within=0).tries) == 1
    assert [stage.state for stage in client.timeline(ref.id)] == ["ended early", "waiting"]

    deploy(lambda attempt: attempt.wait_for("go"))
    drain()
    with pytest.raises(WrongState, match="Waiting for the signal go"):
        client.run(ref.id)


def test_history_keeps_the_timeline_without_the_values(client, drain):
    @deploy
    def handle(attempt):
        attempt.step("ask", lambda: "private")
        attempt.wait_for("answer")
        attempt.sleep("nap", 1)

    done, cancelled = Does().dispatch(), Does().dispatch()
    done.signal("answer", "private")
    done.signal("answer", "private")
    drain()
    cancelled.cancel()

    states = [[stage.state for stage in client.timeline(ref.id)] for ref in (done, cancelled)]
    assert states == [["done", "received", "done", "never taken"], ["done", "cancelled"]]
    assert b"private" not in client.store.call("GET", client.store.keys["ended"])


NOON = datetime(2030, 7, 1, 12, tzinfo=ZoneInfo("Europe/Berlin"))


@pytest.mark.parametrize(
    ("value", "returns"),
    [
        (Decimal("0.00"), None),
        ([NOON.date()], None),
        (NOON, None),
        (NOON, datetime),
        ({"at": NOON}, dict[str, datetime]),
    ],
)
def test_a_signals_value_keeps_its_type_and_its_zone(jobs, value, returns):
    @task(keep_result="1h")
    def listen():
        return repr(jobqueue.current().wait_for("value", returns=returns))

    ref = listen.dispatch()
    ref.signal("value", value)
    jobs.drain()

    assert ref.result() == repr(value)
