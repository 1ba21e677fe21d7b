"""`run`, on a real Redis."""

import json

import pytest
from pydantic import BaseModel

from jobqueue import (
    Client,
    Fail,
    Job,
    JobFailed,
    JobTimeout,
    WrongState,
    batch,
    chain,
    context,
    task,
)
from jobqueue.dispatch.idempotency import name_of
from jobqueue.dispatch.signalling import OutgoingSignal
from jobqueue.durable import mailbox
from jobqueue.partitions import growing, routing
from tests.durable.test_waits import Does, DoesAsync, deploy
from tests.partitions.conftest import leftovers
from tests.support.waiting import wait_until

ran, broken = [], set()


class Page(BaseModel):
    n: int


class Read(Job):
    n: int
    tries = 1

    def handle(self) -> Page:
        ran.append(self.n)
        if self.n in broken:
            raise OSError(f"page {self.n} is torn")
        return Page(n=self.n)


class Charge(Job):
    idempotent = False

    def handle(self) -> None:
        ran.append("charge")
        if "gateway" in broken:
            raise JobTimeout


class Hangs(Job):
    depth: int = 0

    def handle(self):
        if self.depth:
            self.attempt.run("deeper", Hangs(depth=self.depth - 1))
        self.attempt.wait_for("never")


@pytest.fixture(autouse=True)
def _start_afresh():
    ran.clear()
    broken.clear()


def test_children_run_once_and_their_typed_results_outlast_a_long_sleep(project, client, drain):
    got = []

    @deploy
    async def handle(attempt):
        one = await attempt.arun("one", Read(n=0), queue="other")
        many = await attempt.arun("many", batch(Read(n=n) for n in (1, 2)))
        last = await attempt.arun("last", chain(Read(n=3), Read(n=4)))
        none = await attempt.arun("none", batch([]))
        await attempt.asleep("nap", "30d")
        got.extend([one, many, last, none])

    DoesAsync().dispatch()
    drain()
    assert got == [Page(n=0), [Page(n=1), Page(n=2)], Page(n=4), []]
    assert ran == [0, 1, 2, 3, 4]
    assert project.leftovers() == [] and not client.store.call("HLEN", client.store.keys["flows"])


@pytest.mark.parametrize("as_batch", [False, True])
def test_a_childs_failure_fails_the_parent_and_a_retry_repeats_only_what_failed(
    client, drain, as_batch
):
    @deploy
    def handle(attempt):
        if as_batch:
            return len(attempt.run("all", batch(Read(n=n) for n in range(3))))
        return len([attempt.run(f"page {n}", Read(n=n)) for n in range(3)])

    broken.add(1)
    ref = Does().dispatch()
    for _ in range(2):
        drain(allow_failures=True)
        job = client.show(ref.id)
        assert (job.state, job.attempts) == ("failed", 1)
        assert job.error.message == "OSError: page 1 is torn"
        client.retry(ref.id)
    broken.clear()
    drain()
    assert (ref.result(), sorted(ran)) == (3, [0, 1, 1, 1, 2])


def test_a_failure_that_was_caught_stays_one_on_later_runs(client, drain):
    @deploy
    def handle(attempt):
        try:
            attempt.run("read", Read(n=1))
        except JobFailed as error:
            attempt.wait_for("go")
            return error.type

    broken.add(1)
    ref = Does().dispatch()
    drain(allow_failures=True)
    broken.clear()
    client.retry_all()
    drain()
    ref.signal("go")
    drain()
    assert ref.result() == "OSError"


@pytest.mark.parametrize("within_except", [False, True])
def test_a_retry_of_the_parent_leaves_a_child_that_it_has_replaced(client, drain, within_except):
    @deploy
    def handle(attempt):
        try:
            page = attempt.run("first choice", Read(n=1))
        except JobFailed:
            page = attempt.run("second choice", Read(n=2))
            if within_except:
                attempt.run("then", Read(n=3))
        if not within_except:
            attempt.run("then", Read(n=3))
        return page.n

    broken.update([1, 3])
    ref = Does().dispatch()
    drain(allow_failures=True)
    broken.clear()
    client.retry(ref.id)
    drain()
    assert (ref.result(), ran) == (2, [1, 2, 3, 3])


@pytest.mark.parametrize("how", ["again", "from", "in a group", "another at once"])
def test_a_retry_of_the_parent_retries_a_child_that_it_caught_and_failed_of(client, drain, how):
    @deploy
    def handle(attempt):
        try:
            return attempt.run("read", Read(n=1)).n
        except JobFailed as error:
            if how == "another at once":
                raise Fail("no page") from None
            attempt.step("alert", lambda: None)
            if how == "from":
                raise OSError("no page") from error
            if how == "in a group":
                raise ExceptionGroup("no pages", [error]) from None
            raise

    broken.add(1)
    ref = Does().dispatch()
    drain(allow_failures=True)
    broken.clear()
    client.retry(ref.id)
    drain()
    assert (ref.result(), ran) == (1, [1, 1])


@pytest.mark.parametrize("how", ["as it is", "as another error", "behind another member"])
def test_no_bulk_retry_of_a_parent_repeats_a_child_whose_outcome_is_unknown(client, drain, how):
    @deploy
    def handle(attempt):
        first = [Read(n=1)] if how == "behind another member" else []
        try:
            attempt.run("all", batch([*first, Charge()]) if first else Charge())
        except JobFailed:
            if how == "as another error":
                raise Fail("not paid") from None
            raise
        return 1

    broken.update([1, "gateway"])
    ref = Does().dispatch()
    drain(allow_failures=True)
    broken.clear()
    for _ in range(2):
        client.retry_all()
        drain(allow_failures=True)
    assert (client.show(ref.id).reason, ran.count("charge")) == ("outcome_unknown", 1)

    client.retry(ref.id)
    drain()
    assert (ref.result(), ran.count("charge")) == (1, 2)


@pytest.mark.parametrize("as_batch", [False, True])
def test_an_edit_of_the_parent_repeats_no_child_with_the_old_values(client, drain, as_batch):
    class Parent(Job):
        n: int

        def handle(self) -> None:
            self.attempt.run("read", batch([Read(n=self.n)]) if as_batch else Read(n=self.n))

    broken.add(1)
    ref = Parent(n=1).dispatch()
    drain(allow_failures=True)
    with pytest.raises(WrongState, match="old values"):
        client.retry(ref.id, set={"n": 2})

    [child] = client.failed(job="Read")
    client.retry(child.id, set={"n": 2})
    client.retry(ref.id, set={"n": 2})
    drain()
    assert (ref.status(), ran) == ("succeeded", [1, 2])


def test_a_failure_hook_gets_the_last_checkpoint(drain):
    class Stops(Job):
        def handle(self) -> None:
            self.attempt.checkpoint(7)
            raise Fail

        def failed(self, error) -> None:
            ran.append(self.attempt.cursor)

    Stops().dispatch()
    drain(allow_failures=True)
    assert ran == [7]


@pytest.mark.parametrize("child", [Hangs(depth=1), batch([Hangs(), Hangs(depth=1)])])
@pytest.mark.parametrize("in_bulk", [False, True])
def test_cancelling_a_job_cancels_all_below_it(project, client, drain, child, in_bulk):
    deploy(lambda attempt: attempt.run("child", child))
    ref = Does().dispatch()
    drain()
    assert client.cancel_all(job="Does") if in_bulk else ref.cancel()
    if not in_bulk:
        assert client.count_jobs(job="Hangs", state="waiting") <= 1
    assert drain().tries == [] and project.leftovers() == []


def test_a_cancelled_child_fails_its_parent(client, drain):
    deploy(lambda attempt: attempt.run("child", Hangs()))
    ref = Does().dispatch()
    drain()
    [stage] = client.timeline(ref.id)
    assert client.show(stage.child).parent == ref.id
    client.cancel(stage.child)
    drain(allow_failures=True)
    assert client.show(ref.id).error.message == f"Cancelled: {stage.child} was cancelled."


class Single(Read):
    unique = True


class Kept(Read):
    keep_result = "1h"


def test_a_job_that_is_not_its_own_is_waited_for_and_never_cancelled(client, drain):
    given, earlier = Read(n=1).dispatch(delay="1h"), Single(n=2).dispatch(delay="2h")
    flow = batch([Read(n=3)], results=True).dispatch(delay="3h")
    children = [given, Single(n=2), flow]
    deploy(lambda a: str(a.run("it", children[a.context["n"]])))
    refs = []
    for n in (0, 1, 2) * 2:
        with context(n=n):
            refs.append(Does().dispatch())
    drain(within=0)
    assert all(ref.cancel() for ref in refs[:3])
    drain()
    assert [ref.result() for ref in refs[3:]] == ["n=1", "n=2", "[Page(n=3)]"]
    assert (earlier.status(), ran) == ("succeeded", [1, 2, 3])


def test_a_ref_whose_job_has_ended_gives_its_kept_result_or_an_error(client, drain):
    broken.add(3)
    refs = [Kept(n=1).dispatch(), Read(n=2).dispatch(), Read(n=3).dispatch()]
    drain(allow_failures=True)
    errors = []
    for ref in refs:
        deploy(lambda attempt, ref=ref: attempt.run("it", ref).n)
        parent = Does().dispatch()
        drain(allow_failures=True)
        errors.append(str(client.show(parent.id).error))
    assert errors[0] == "None" and "keep_result" in errors[1] and "page 3 is torn" in errors[2]


class Maybe(Job):
    def handle(self) -> int | None:
        return 1


class Untyped(Job):
    def handle(self):
        return 1


class Mute(Job):
    def handle(self) -> None: ...


@task
def mute() -> None: ...


@pytest.mark.parametrize(
    ("child", "told"),
    [
        (Maybe, "keep_result"),
        (Untyped, "keep_result"),
        (lambda: batch([Maybe()]), "results=True"),
        (Mute, None),
        (mute.job, None),
    ],
)
def test_a_result_that_was_not_kept_is_never_taken_for_none(client, drain, child, told):
    given = child().dispatch()
    drain()
    deploy(lambda attempt: repr(attempt.run("it", given)))
    parent = Does().dispatch()
    drain(allow_failures=True)
    assert told in client.show(parent.id).error.message if told else parent.result() == "None"


class Large(Job):
    size: int

    def handle(self) -> str:
        return "x" * self.size


@pytest.mark.parametrize(("waiters", "size", "at_once"), [(130, 1, 100), (8, 200_000, 6)])
def test_an_end_tells_only_some_waiters_at_once_and_errands_the_rest(
    client, drain, monkeypatch, waiters, size, at_once
):
    by_errand, deliver = [], mailbox.deliver
    monkeypatch.setattr(mailbox, "deliver", lambda *a: by_errand.append(a[1]) or deliver(*a))
    given = Large(size=size).dispatch(delay="1h")
    deploy(lambda attempt: len(attempt.run("it", given)))
    parents = [Does().dispatch(queue=f"q{n % 2}") for n in range(waiters)]
    drain()
    assert [parent.result() for parent in parents] == [size] * waiters
    assert len(by_errand) == waiters - at_once


def test_a_waiter_too_many_fails_and_its_retry_gets_the_result(client, drain):
    given = Large(size=3).dispatch(delay="1h")
    others = [{"id": f"{n:014}", "queue": "default", "key": "w1:"} for n in range(10_000)]
    change_record(client, given.id, waiters=others)
    deploy(lambda attempt: len(attempt.run("it", given)))
    parent = Does().dispatch()
    drain(within="1m", allow_failures=True)
    assert f"10,000 jobs wait for {given.id} already" in client.show(parent.id).error.message

    change_record(client, given.id, waiters=others[:1])
    client.retry(parent.id)
    drain()
    assert parent.result() == 3


@pytest.mark.parametrize("ending", ["success", "cancel"])
def test_keys_beyond_those_in_a_unique_jobs_record_last_as_long_as_the_others(
    client, drain, ending
):
    store, keys = client.store, [f"further {n}" for n in range(7)]

    def lifetimes():
        receipts = (store.keys.receipt(name_of(key)) for key in keys)
        return [store.call("TTL", receipt) for receipt in receipts]

    deploy(lambda attempt: None)
    first = Alone().dispatch(idempotency_key="first")
    change_record(client, first.id, names=[f"key {n}" for n in range(10_000)])
    for key in keys:
        assert Alone().dispatch(idempotency_key=key).id == first.id
    assert len(change_record(client, first.id)["names"]) == 10_000
    assert set(lifetimes()) == {-1}

    store.overrides["budget"] = 3
    if ending == "cancel":
        first.cancel()
        assert -1 in lifetimes()  # One call does only so much.
    for _ in keys:
        drain()  # A worker's every call goes on with them.
    assert all(23 * 3600 < left < 25 * 3600 for left in lifetimes())
    assert client.job(idempotency_key=keys[-1]).id == first.id
    assert not store.call("EXISTS", store.keys[f"names:{first.id}"], store.keys["timers"])


def change_record(client, id, **fields):
    """To reach a limit by dispatching would take minutes."""
    store = client.store
    record = json.loads(store.call("HGET", store.keys["records"], id)) | fields
    store.call("HSET", store.keys["records"], id, json.dumps(record))
    return record


class InOrder(Does):
    ordered_by = "all"


class Alone(Does):
    unique = True


@pytest.mark.parametrize(
    ("kind", "handle", "message"),
    [
        (InOrder, lambda a: a.run("it", InOrder()), "parent's ordering key"),
        (Alone, lambda a: a.run("it", Alone()), "wait for itself"),
        (Does, lambda a: [a.run("it", Read(n=1)) for _ in "12"], "comes twice"),
        (Does, lambda a: a.run("it", Read), "Pass a job"),
    ],
)
def test_a_child_that_cannot_work_is_refused(client, drain, kind, handle, message):
    deploy(handle)
    ref = kind().dispatch()
    drain(allow_failures=True)
    assert message in client.show(ref.id).error.message


FAMILY = """
    class Child(Job):
        n: int
        partition_by = "{n}"
        guards = [Concurrency("child:{n}", 1)]

        def handle(self) -> int:
            record("child", n=self.n)
            if self.n >= 100:
                self.attempt.wait_for("never")
            if not os.path.exists("mended.open") and self.n == 2:
                raise Fail("torn")
            return self.n

    class Parent(Job):
        first: int = 0
        keep_result = "1h"

        def handle(self) -> int:
            total = sum(self.attempt.run(f"child {n}", Child(n=self.first + n)) for n in range(4))
            total += sum(self.attempt.run("batch", batch([Child(n=10), Child(n=10)])))
            return total + self.attempt.wait_for("more")
"""


def test_signals_results_retries_and_cancellations_cross_partitions(project, monkeypatch):
    monkeypatch.setattr(growing, "TRUST_FOR", 0)
    app, client = project.app(FAMILY), project.client
    client.set_partitions(4)
    refs = [client.dispatch(app.Parent()) for _ in range(4)]
    doomed = [client.dispatch(app.Parent(first=100)) for _ in range(4)]
    project.worker("--processes", 1)
    wait_until(lambda: all(ref.status() == "failed" for ref in refs))
    project.await_records("child", 4, n=100)
    assert client.cancel_all(ids=[ref.id for ref in doomed]) >= 1
    for ref in doomed:
        ref.cancel(running=True)
    project.open_gate("mended")
    for ref in refs:
        ref.signal("more", 1000)
        client.retry(ref.id)

    assert [ref.result(timeout=30) for ref in refs] == [1026] * 4
    assert [len(project.records("child", n=n)) for n in (0, 1, 2, 3, 10)] == [4, 4, 8, 4, 8]
    project.await_idle()
    assert leftovers(project) == []


def test_a_process_whose_first_call_is_a_signal_finds_the_jobs_partition(
    server, client, monkeypatch
):
    class Keyed(Does):
        n: int
        partition_by = "{n}"

    def first_call(action):
        with Client(server.url, namespace=client.store.namespace) as new:
            return action(new)

    monkeypatch.setattr(growing, "TRUST_FOR", 0)
    client.set_partitions(4)
    # As in a transaction, each keeps an id that was made before the partitions were known.
    monkeypatch.setattr(routing._Router, "_readdressed", lambda _, unit: unit)
    ids = [first_call(lambda new, n=n: new.dispatch(Keyed(n=n)).id) for n in range(4)]
    for id in ids:
        first_call(lambda new, id=id: new.job(id).signal("go", 1))
    assert [len(mailbox.read(client.store, id).signals) for id in ids] == [1] * 4

    client.job(ids[0]).cancel()
    with pytest.raises(WrongState, match="has ended"):
        first_call(lambda new: new.job(ids[0]).signal("go", 1))


def test_an_errand_after_a_rollback_is_not_taken_for_a_repeat_of_an_earlier_one(
    project, monkeypatch
):
    monkeypatch.setattr(growing, "TRUST_FOR", 0)
    app = project.app("""
    class Adds(Job):
        keep_result = "1h"

        def handle(self) -> int:
            return self.attempt.wait_for("term") + self.attempt.wait_for("term")
    """)
    client, home = project.client, project.client.store
    client.set_partitions(2)
    refs = [client.dispatch(app.Adds()) for _ in range(8)]
    away = next(ref for ref in refs if next(home.stores_of(ref.id)).number)
    # Each signal then goes to the home, and on from there by an errand.
    monkeypatch.setattr(OutgoingSignal, "_named_partition", lambda _: None)
    project.worker("--processes", 1)
    wait_until(lambda: all(ref.status() == "waiting" for ref in refs))
    for count in (1, 2):
        home.call("HSET", home.keys["meta"], "serial", 100)
        away.signal("term", count)
        wait_until(lambda: not client.count_jobs(state=("ready", "running")))
    assert away.result(timeout=5) == 3
