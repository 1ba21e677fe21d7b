"""What is kept of ended jobs, finding jobs in any state, statistics, and mending a payload."""

import json
import unicodedata
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from click.testing import CliRunner
from pydantic import BaseModel, SecretStr

import jobqueue
from jobqueue import ConfigError, Job, PayloadError, WrongState, batch, chain
from jobqueue.cli import main
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.history.statistics import TIME_BOUNDS, Percentiles
from jobqueue.model.encryption import new_key
from jobqueue.testing.drainer import Drainer
from tests.support.waiting import wait_until


class Receipt(Job):
    tries = 2
    backoff = 0
    order_id: int
    name: str = "Ann"
    token: SecretStr | None = None

    def handle(self):
        if self.order_id < 0 or (self.name == "flaky" and self.attempt.number == 1):
            raise OSError("the line is down")


class Quiet(Receipt):
    history = False


class Card(BaseModel):
    number: SecretStr
    year: int = 0
    holder: str = ""


class Pay(Job):
    cards: list[Card]
    tries = 1
    keep_result = "1h"

    def handle(self) -> str:
        [card] = self.cards
        assert card.year
        return f"{card.number.get_secret_value()} {card.year} {sorted(card.model_fields_set)}"


class Single(Receipt):
    unique = "{order_id}"


@pytest.fixture
def client(project):
    return project.client


def work(client):
    Drainer(client.store).drain(allow_failures=True, max_runs=2000)


def ids(jobs):
    return sorted(job.id for job in jobs)


def stored(client, pattern="ended*"):
    names = client.store.call("KEYS", client.store.keys[pattern])
    strings = [name for name in names if client.store.call("TYPE", name) in (b"string", "string")]
    return b"".join(client.store.call("GET", name) for name in strings)


def command(*words):
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_jobs_timeline_outlasts_it(client):
    plain, flaky = Receipt(order_id=1).dispatch(), Receipt(order_id=2, name="flaky").dispatch()
    broken, unwanted = Receipt(order_id=-1).dispatch(), Receipt(order_id=3).dispatch(delay="1h")
    assert unwanted.cancel() and not plain.done()
    work(client)
    refs = (plain, flaky, broken, unwanted, client.job("0" * 14))
    states = ["succeeded", "succeeded", "failed", "cancelled", "unknown"]
    assert [ref.status() for ref in refs] == states and all(ref.done() for ref in refs)

    job = client.show(flaky.id)
    [error] = job.errors
    assert (job.payload["order_id"], job.attempts, error.message) == (2, 2, "the line is down")
    assert job.dispatched_at <= error.at <= job.ready_at <= job.started_at <= job.ended_at
    assert job.worker == error.worker and "Succeeded on try 2" in command("show", job.id)
    client.forget(broken.id)
    assert client.show(broken.id).deleted and client.log(1)[0].job_id == broken.id
    assert client.history_counts() == {"succeeded": 2, "cancelled": 2}
    with pytest.raises(WrongState, match="already ended"):
        client.cancel(plain.id)


@pytest.mark.parametrize("keys", [None, new_key()], ids=["plain", "encrypted"])
@pytest.mark.parametrize("name", ["Ann", "x" * 50_000], ids=["small", "large"])
def test_no_secret_is_kept_or_found(project, server, keys, name):
    client = jobqueue.Client(server.url, encryption_keys=keys)
    kinds = (Receipt, Receipt, Quiet, Quiet)
    jobs = [kind(order_id=4711, name=name, token="hunter2") for kind in kinds]
    ran, cancelled, *quiet = map(client.dispatch, jobs)
    assert ids(client.jobs(text="hunter2")) == ids(client.jobs(payload={"token": "hunter2"})) == []
    cancelled.cancel(), quiet[0].cancel()
    work(client)
    assert b"hunter2" not in stored(client) and (b'"order_id"' in stored(client)) == (not keys)
    assert [ref.status() for ref in quiet] == ["unknown"] * 2 and b"Quiet" not in stored(client)
    [found] = client.jobs(payload={"order_id": 4711})
    assert (found.id, found.payload["token"]) == (ran.id, "**********")
    assert client.show(cancelled.id).unreadable


def test_history_is_bounded_by_size_and_age_and_can_be_turned_off(client):
    jobqueue.configure(history_size="64KiB", history="1h")
    refs = []
    for start in range(0, 1500, 50):
        refs += client.dispatch_many([Receipt(order_id=n) for n in range(start, start + 50)])
        work(client)
    assert 40_000 < len(stored(client)) <= 65_536
    assert (refs[0].status(), refs[-1].status()) == ("unknown", "succeeded")
    client.store.skew += 3500
    assert refs[-1].status() == "succeeded"
    client.store.skew += 300
    recent = client.dispatch(Receipt(order_id=1))
    work(client)
    assert (refs[-1].status(), recent.status()) == ("unknown", "succeeded")

    jobqueue.configure(history="off")
    Receipt(order_id=1).dispatch()
    work(client)
    Receipt(order_id=1).dispatch().cancel()
    assert stored(client) == b""


def test_turning_history_off_deletes_its_large_payloads_too(client, server):
    class Upload(Job):
        text: str

        def handle(self): ...

    Upload(text="x" * 20_000).dispatch()
    work(client)
    assert server.command("KEYS", "*:body:*")
    jobqueue.configure(history="off")
    work(client)
    assert server.command("KEYS", "*:body:*") == []


def test_history_gives_way_when_redis_is_full(client, server):
    jobqueue.dispatch_many([Receipt(order_id=n, name="x" * 20_000) for n in range(200)])
    work(client)
    client.store.call(
        "CONFIG", "SET", "maxmemory", int(server.info("memory")["used_memory"]) - 2_000_000
    )
    assert Receipt(order_id=1).dispatch().status() == "ready"
    assert 0 < client.history_counts()["succeeded"] < 200
    client.store.call("CONFIG", "SET", "maxmemory", 1)
    with pytest.raises(jobqueue.Unavailable, match="memory is full"):
        Receipt(order_id=1).dispatch()
    assert stored(client) == b""


def test_one_search_finds_a_job_in_every_state(client):
    def job(order_id=7):
        return Receipt(order_id=order_id, name=unicodedata.normalize("NFD", 'Zoë "Ö"'))

    found = {"succeeded": job().dispatch(), "failed": job(-7).dispatch()}
    work(client)
    found["running"] = job().dispatch()
    Holder(client.store, "holder", 60).exchange(Report(), 1)
    found |= {"ready": job().dispatch(priority=5), "delayed": job().dispatch(delay="1h")}
    found["cancelled"] = job().dispatch()
    found["cancelled"].cancel()
    flow = chain(Receipt(order_id=8), job()).dispatch()
    found["waiting"] = client.members(flow.id)[1]

    assert {j.state: j.id for j in client.jobs(text='ZOË "ö')} == {
        s: r.id for s, r in found.items()
    }
    assert client.count_jobs(payload={"order_id": "7"}, job="receipt") == 6
    assert ids(client.jobs(text="oserror the line")) == [found["failed"].id]
    assert ids(client.jobs(state="waiting", workflow=flow.id)) == [found["waiting"].id]
    assert client.count_jobs(payload={"order_id": 77}) == client.count_jobs(older_than="1h") == 0
    assert client.count_jobs() == len(command("jobs", "--json").splitlines()) == 8
    assert found["delayed"].id in command("jobs", "--state", "Delayed", "--payload", "order_id=7")


@pytest.mark.parametrize("state", ["ready", "delayed", "succeeded"])
def test_steps_neither_miss_nor_repeat_a_job_while_others_come_and_go(client, state):
    delay = "1h" if state == "delayed" else None
    refs = jobqueue.dispatch_many([Receipt(order_id=n) for n in range(1100)], delay=delay)
    if state == "succeeded":
        work(client)
    seen, cursor = [], None
    while cursor or not seen:
        page = client.search(cursor, most=300, state=state, payload={"name": "ann"})
        seen, cursor = seen + page.jobs, page.cursor
        if page.jobs:  # The last steps meet only the newcomers.
            client.job(page.jobs[-1].id).cancel()
        jobqueue.dispatch_many([Receipt(order_id=0, name="Bob")] * 600, delay=delay)
    assert ids(seen) == ids(refs)
    with pytest.raises(ConfigError, match="no cursor"):
        client.search("nonsense", state=state)


def test_bulk_actions_take_the_same_filters_and_only_what_was_counted(client):
    failed = [Receipt(order_id=-n).dispatch() for n in (1, 2, 3)]
    work(client)
    assert (
        client.flush(payload={"order_id": -1})
        == client.retry_all(payload={"order_id": -2}).count
        == 1
    )
    assert [ref.status() for ref in failed] == ["cancelled", "ready", "failed"]

    early = [Receipt(order_id=5).dispatch(delay=delay) for delay in (None, "1h")]
    counted = client.select(payload={"order_id": 5}).pinned()
    late = [Receipt(order_id=5).dispatch(delay=delay) for delay in (None, "1h")]
    assert counted.cancel().count == 2
    assert [ref.status() for ref in early + late] == ["cancelled"] * 2 + ["ready", "delayed"]
    command("run", late[1].id)
    with pytest.raises(WrongState, match="not delayed: it is ready"):
        client.run(late[1].id)
    assert "Cancelled 2 jobs" in command("cancel", "all", "--payload", "order_id=5")


@jobqueue.task(tries=1)
def refund(order, more=None):
    assert order == Decimal("9.90") and type(order) is Decimal


@pytest.mark.parametrize(
    ("value", "other", "typed"),
    [
        (UUID(int=0xABC), UUID(int=1), "00000000-0000-0000-0000-000000000ABC"),
        (Decimal("9.90"), Decimal("19.90"), "9.90"),
        (date(2027, 1, 31), date(2027, 1, 3), "2027-01-31"),
        (datetime(2027, 1, 31, 9, tzinfo=UTC), date(2027, 1, 31), "2027-01-31T09:00:00+00:00"),
        (timedelta(seconds=5), timedelta(days=5), "PT5S"),
    ],
)
def test_a_value_is_found_though_no_annotation_gives_its_type(client, value, other, typed):
    ref = refund.dispatch(value, more=({"inner": value},))
    spared = refund.dispatch(other, more=({"inner": other},))
    for payload in ({"order": value}, {"order": typed}, {"more.inner": value}):
        assert ids(client.jobs(payload=payload)) == [ref.id]
    assert "Cancelled 1 job" in command("cancel", "all", "--payload", f"order={typed}")
    assert (ref.status(), spared.status()) == ("cancelled", "ready")
    assert ids(client.jobs(payload={"order": value})) == [ref.id]


def test_a_mended_value_keeps_the_type_that_no_annotation_gives(client):
    ref = refund.dispatch(Decimal(1))
    work(client)
    with pytest.raises(PayloadError):
        client.retry(ref.id, set={"order": "much"})
    command("retry", ref.id, "--set", "order=9.90")
    work(client)
    assert ref.status() == "succeeded"


def test_a_selection_of_ids_holds_no_other_job(client):
    first, second = client.dispatch_many([Receipt(order_id=1)] * 2)
    assert client.cancel_all(ids=[]) == client.flush(ids=[first.id]) == 0
    assert client.cancel_all(ids=[first.id.upper(), first.id]) == 1
    assert [job.state for job in client.jobs(ids=[second.id, first.id])] == ["ready", "cancelled"]


def test_a_mended_job_is_checked_and_keeps_its_place_in_its_workflow(client):
    inner = batch([Receipt(order_id=1), Receipt(order_id=-1, token="hunter2")])
    flow = chain(inner, Receipt(order_id=3)).dispatch()
    work(client)
    [listed] = client.workflows("failed")
    [stalled] = client.members(flow.id, state="failed")
    [member] = client.members(stalled.id, state="failed")
    assert (listed.id, member.position, listed.name) == (flow.id, 2, member.job.job)
    for wrong in ({"order_id": "soon"}, {"order": 1}, {"token": "**********"}):
        with pytest.raises(PayloadError):
            client.retry(member.id, set=wrong)

    command("retry", member.id, "--set", "order_id=2", "--set", "name=007")
    work(client)
    job = client.show(member.id)
    assert job.payload == {"order_id": 2, "name": "007", "token": "**********"}
    events = [(event.kind, event.fields) for event in job.events]
    assert events == [("edited", ["order_id", "name"]), ("retried", [])]
    assert [member.state for member in client.members(flow.id)] == ["succeeded"] * 2
    assert (client.workflows("failed"), ids(client.workflows("succeeded"))) == ([], [flow.id])


def test_a_nested_field_is_mended_and_its_neighbours_stay_as_they_were(client):
    ref = Pay(cards=[Card(number="4242")]).dispatch()
    work(client)
    for wrong in ({"cards.1.year": 1}, {"cards.0.yaer": 1}, {"cards": [], "cards.0.year": 1}):
        with pytest.raises(PayloadError):
            client.retry(ref.id, set=wrong)
    command("retry", ref.id, "--set", "cards.0.year=2030")
    work(client)
    assert ref.result(0) == "4242 2030 ['number', 'year']"


def test_a_mended_job_takes_the_unique_key_of_its_new_payload(client):
    ref = Single(order_id=-1).dispatch()
    work(client)
    Single(order_id=1).dispatch()
    with pytest.raises(WrongState, match="same unique key"):
        client.retry(ref.id, set={"order_id": 1})
    assert client.show(ref.id).payload["order_id"] == -1
    client.retry(ref.id, set={"order_id": 2})
    assert Single(order_id=2).dispatch().id == ref.id


def test_stats_count_each_class_for_a_day(client):
    client.store.skew -= 40  # The command has the real clock, and sees no hour after its own.
    client.dispatch_many([Receipt(order_id=n) for n in (-1, 1, 2)])
    client.store.skew += 40
    work(client)
    stats = json.loads(command("stats", "--json"))
    assert [stats[name] for name in ("runs", "succeeded", "retried", "failures")] == [4, 2, 1, 1]
    assert 36 <= stats["wait"]["p50"] <= 70 and "Receipt" in command("stats")
    assert sum(hour.runs for hour in client.stats_by_hour().values()) == 4
    client.store.skew += 25 * 3600
    assert client.stats() == []


def test_percentiles_come_from_the_right_buckets():
    buckets = [{0.01: 90, 1: 8, 60: 2}.get(bound, 0) for bound in TIME_BOUNDS]
    found = Percentiles.of(buckets)
    assert 0.0085 < found.p50 <= 0.01 and 0.85 < found.p95 <= 1 and 50 < found.p99 <= 60


def test_the_option_takes_no_duration():
    with pytest.raises(ConfigError, match="Use True or False"):

        class Kept(Receipt):
            history = "1h"


def test_a_job_is_explained_by_what_really_holds_it_up(client):
    flow = chain(Receipt(order_id=-1), Receipt(order_id=1)).dispatch()
    work(client)
    flow.cancel()
    failed, dropped = client.members(flow.id)
    assert "workflow is cancelled" in client.explain(failed.job) and dropped.state == "cancelled"
    overdue = Receipt(order_id=1).dispatch(delay=1)
    client.store.skew += 5
    assert "No worker serves default" in client.explain(client.show(overdue.id))


def test_a_real_worker_keeps_times_and_sends_its_statistics(project):
    app = project.app("""
        import asyncio
        class Nap(Job):
            async def handle(self): await asyncio.sleep(0.05)
    """)
    ref, client = app.Nap().dispatch(), project.client
    project.worker()
    wait_until(ref.done)
    job = client.show(ref.id)
    assert job.state == "succeeded" and (job.ended_at - job.started_at).total_seconds() >= 0.049
    [stats] = wait_until(client.stats)
    assert stats.runs == 1 and stats.run.p50 >= 0.042
    assert [step["succeeded"] for step in client.throughput().values()] == [1]
    queue = client.status().queues["default"]
    assert sum(queue.run_times[2:]) == sum(queue.run_times) == 1 and queue.run_seconds >= 0.049
    client.remove_queue("default")
    assert client.class_totals() == {}


def test_partitions_share_one_history_and_one_search(project):
    app, client = project.app("class Note(Job):\n n: int\n def handle(self): ..."), project.client
    command("partitions", "3")
    client.store.connect()
    refs = [client.dispatch(app.Note(n=n)) for n in range(30)]
    assert len(client.store.partitions) == 3 and client.count_jobs(payload={"n": 7}) == 1
    project.worker()
    wait_until(lambda: all(ref.status() == "succeeded" for ref in refs))
    page = client.search(most=20)
    found = page.jobs + client.search(page.cursor).jobs
    assert len(found) == len(refs) and ids(found) == ids(refs)
    assert [job.since for job in found] == sorted((job.since for job in found), reverse=True)
    assert all(job.started_at for job in page.jobs)
    wait_until(lambda: sum(stats.runs for stats in client.stats()) == 30)
