"""The outbox's own logic, through SQLAlchemy, on SQLite, PostgreSQL and MariaDB."""

import asyncio
import base64
import shutil
import time
from contextlib import closing, nullcontext
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import jobqueue
from jobqueue.contrib.sqlalchemy import after_commit, use_outbox
from jobqueue.dashboard.metrics import metrics
from jobqueue.dispatch import producer
from jobqueue.engine import keyless
from jobqueue.engine.transitions import backlogs, dispatching
from jobqueue.engine.transitions.dispatching import TooLate
from jobqueue.jobs.context import context
from jobqueue.model.encryption import new_key
from jobqueue.outbox import access, commit, relay
from jobqueue.outbox.delivery import BATCH_ROWS, Delivery
from jobqueue.testing import Drainer
from tests.contrib.dispatches import Note, OrderedNote, UniqueNote, every_kind, keys, texts
from tests.contrib.shop import on_every_database
from tests.partitions.conftest import on_cluster  # noqa: F401
from tests.support.databases import async_url
from tests.support.waiting import wait_until
from trials.outbox.run import run


@on_every_database
def test_a_transaction_gains_one_insert_and_its_row_goes_once_sent(project, shop):
    with shop.transaction():
        first = UniqueNote().dispatch()
    shop.statements.clear()
    with shop.transaction() as session:
        with session.begin_nested():
            duplicate = UniqueNote().dispatch()
        refs = jobqueue.dispatch_many(Note() for _ in range(600))
        flow = jobqueue.chain(Note(), Note()).dispatch()
        assert (duplicate.status(), flow.status()) == ("pending", "pending")
    assert [s for s in shop.statements if s not in ("SAVEPOINT", "RELEASE")] == ["INSERT", "DELETE"]
    assert (duplicate.id, duplicate.duplicate, refs[599].status()) == (first.id, True, "ready")
    assert (project.unfinished(), shop.rows()) == (603, 0)


@on_every_database
@pytest.mark.parametrize("is_relayed", [False, True])
def test_a_bulk_dispatch_has_its_refs_before_the_commit(project, shop, monkeypatch, is_relayed):
    first = UniqueNote().dispatch()
    if is_relayed:
        monkeypatch.setattr(commit._Sender, "send", lambda *_: None)  # As during an outage.
    with shop.transaction() as session:
        new, duplicate = refs = jobqueue.dispatch_many([Note(), UniqueNote()])
        id = new.id
        savepoint = session.begin_nested()
        (dropped,) = dropped_refs = jobqueue.dispatch_many(Note() for _ in range(1))
        assert {new.status(), duplicate.status(), dropped.status()} == {"pending"}
        savepoint.rollback()
    if is_relayed:
        assert new.status() == "pending"
        shop.relay()
    else:
        assert (duplicate.id, duplicate.duplicate) == (first.id, True)
    assert [ref.status() for ref in (new, duplicate, *refs)] == ["ready"] * 4
    assert (new.id, refs[0].id, duplicate.id) == (id, id, first.id)
    assert (dropped.status(), len(dropped_refs)) == ("unknown", 0)


@every_kind
def test_a_relay_sends_what_a_dead_producer_left(project, shop, count, dispatch):
    with shop.dying_after_the_commit():
        dispatch()
    assert (project.unfinished(), shop.rows()) == (0, 1)
    shop.relay()
    assert (project.unfinished(), shop.rows()) == (count, 0)


@on_every_database
def test_a_commit_that_releases_an_open_savepoint_keeps_its_dispatches(project, shop, monkeypatch):
    monkeypatch.setattr(commit.Commit, "finish", lambda *_: None)
    with shop.transaction() as session:
        session.begin_nested()
        Note(text="open").dispatch()
    shop.relay()
    assert texts(project) == ["open"]


@on_every_database
def test_redis_down_at_the_commit_raises_nothing_and_loses_nothing(project, server, shop):
    server.kill()
    with shop.transaction():
        ref = Note(text="first").dispatch()
    with shop.transaction():
        refs = jobqueue.dispatch_many([Note(text="second")])
    server.start()
    assert (ref.status(), refs[0].status(), shop.rows()) == ("pending", "pending", 2)
    shop.relay()
    assert (ref.status(), refs[0].status()) == ("ready", "ready")
    assert texts(project) == ["first", "second"]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(dispatching, "CHUNK_JOBS", 3)


@on_every_database
def test_a_row_sent_again_after_its_jobs_have_finished_adds_nothing(jobs, shop, small_chunks):
    with shop.dying_after_the_commit():
        Note().dispatch()
        jobqueue.batch(Note() for _ in range(6)).dispatch()
    with closing(access.tables()[0]) as table:
        dead = Delivery(table, jobs.store)
        dead.relay(dead.read())
    assert len(jobs.drain().succeeded) == 7
    shop.relay()
    assert (len(jobs.drain().succeeded), shop.rows()) == (0, 0)


def test_a_large_workflow_whose_sender_died_halfway_is_completed_hours_later(
    jobs, shop, small_chunks, monkeypatch
):
    with shop.dying_after_the_commit():
        jobqueue.batch(Note() for _ in range(6)).dispatch()
    once, calls = jobs.store.once, iter(range(1))
    with monkeypatch.context() as patch:
        patch.setattr(jobs.store, "once", lambda *a, **k: (next(calls), once(*a, **k))[1])
        shop.relay()
    assert len(jobs.drain(within="3h").succeeded) == 0
    shop.relay()
    assert len(jobs.drain().succeeded) == 6


@on_every_database
def test_a_relay_that_stalls_until_the_row_and_its_receipt_have_gone_adds_nothing(project, shop):
    with shop.dying_after_the_commit():
        Note().dispatch()
    store = producer.default().store
    with closing(access.tables()[0]) as table:
        stalled = Delivery(table, store)
        rows = stalled.read()
        shop.relay()
        receipt = store.keys[f"receipt:{rows[0].name}.0"]
        store.skew = store.call("TTL", receipt)
        assert 60 < store.skew <= 120
        store.call("DEL", receipt)
        with pytest.raises(TooLate):
            stalled.relay(rows)
    assert project.unfinished() == 1


def test_a_producer_whose_reading_of_the_clock_is_old_still_sends_at_once(project, shop):
    for text in ("first", "second"):
        with shop.transaction():
            Note(text=text).dispatch()
        producer.default().store.skew += 3600
    assert (texts(project), shop.rows()) == (["first", "second"], 0)


def sent(jobs):
    return [each.job.text for each in jobs.dispatches]


@on_every_database
def test_a_later_transaction_sends_the_ordered_rows_before_it_first(jobs, shop):
    with shop.dying_after_the_commit():
        OrderedNote(text="first").dispatch()
    with shop.dying_after_the_commit():
        Note(text="unordered").dispatch()
    with shop.transaction():
        OrderedNote(text="second").dispatch()
    assert (sent(jobs), shop.rows()) == (["first", "second"], 1)


def ordered(project):
    """The texts of one key's jobs, in the order in which they run."""
    seen = []
    jobqueue.on("started", lambda job: seen.append(job.text))
    Drainer(project.client.store).drain()
    return seen


@on_every_database
def test_transactions_keep_their_order_when_the_first_could_not_reach_redis(project, server, shop):
    server.kill()
    with shop.transaction():
        OrderedNote(text="first").dispatch()
    server.start()
    commit._contacts.clear()  # As in another process, which has not met the outage.
    with shop.transaction():
        OrderedNote(text="second").dispatch()
    assert (shop.rows(), ordered(project)) == (0, ["first", "second"])


@pytest.mark.parametrize(
    ("earlier", "dispatch"),
    [
        (1, lambda job: job.dispatch()),
        (1, lambda job: asyncio.run(job.adispatch())),
        (BATCH_ROWS + 1, lambda job: jobqueue.dispatch_many(iter([job]))),
    ],
    ids=["sync", "async", "bulk behind a backlog"],
)
def test_a_dispatch_outside_a_transaction_overtakes_no_row(project, shop, earlier, dispatch):
    numbers = [str(n) for n in range(earlier + 1)]
    for text in numbers[:-1]:
        with shop.dying_after_the_commit():
            OrderedNote(text=text).dispatch()
    dispatch(OrderedNote(text=numbers[-1]))
    assert (shop.rows(), ordered(project)) == (0, numbers)


def test_a_schedules_job_overtakes_no_row(project, shop):
    project.client.set_schedule("note", OrderedNote(text="later"), every="1h")
    with shop.dying_after_the_commit():
        OrderedNote(text="earlier").dispatch()
    jobqueue.Client().run_schedule("note")
    assert (shop.rows(), ordered(project)) == (0, ["earlier", "later"])


class DebouncedNote(Note):
    unique = "one key"
    debounce = "1h"


@pytest.mark.parametrize("changes_key", [False, True], ids=["one key", "a new encryption key"])
@pytest.mark.parametrize("how", ["in a transaction", "sync", "async"])
def test_a_late_row_does_not_replace_a_newer_debounced_payload(project, shop, how, changes_key):
    old_key, job = new_key(), DebouncedNote(text="newer")
    jobqueue.configure(encryption_keys=old_key)
    with shop.dying_after_the_commit():
        DebouncedNote(text="older").dispatch()
    if changes_key:
        jobqueue.configure(encryption_keys=f"{new_key()},{old_key}")
    with shop.transaction() if how == "in a transaction" else nullcontext():
        asyncio.run(job.adispatch()) if how == "async" else job.dispatch()
    shop.relay()
    assert [each.payload["text"] for each in jobqueue.Client().jobs()] == ["newer"]
    assert shop.rows() == 0


@on_every_database
def test_a_dispatch_is_refused_if_an_earlier_row_of_its_key_may_have_to_wait(project, shop):
    store = project.client.store
    store.call("SADD", store.keys["queue_names"], "default", *(f"q{n}" for n in range(999)))
    with shop.transaction():
        OrderedNote(key="a").dispatch(queue="one-too-many")
    with pytest.raises(jobqueue.Unavailable, match="earlier job of the ordering key 'a'"):
        OrderedNote(key="a").dispatch()
    OrderedNote(key="b", text="another key").dispatch()

    with shop.engine.begin() as connection:
        connection.execute(sa.text("ALTER TABLE jobqueue_outbox DROP COLUMN has_order"))
    with pytest.raises(jobqueue.Unavailable, match="cannot be read"):
        OrderedNote(key="c").dispatch()
    Note(text="no key").dispatch()
    shop.metadata.drop_all(shop.engine)
    OrderedNote(key="d", text="no table").dispatch()
    assert sorted(texts(project)) == ["another key", "no key", "no table"]


def test_a_replica_that_shows_an_old_row_is_passed_over(project, shop, tmp_path):
    with shop.dying_after_the_commit():
        OrderedNote(text="first").dispatch()
    shutil.copy(tmp_path / "shop.db", tmp_path / "replica.db")
    replica = sa.create_engine(f"sqlite:///file:{tmp_path}/replica.db?mode=ro&uri=true")
    use_outbox(replica, shop.metadata)
    OrderedNote(text="second").dispatch()
    assert ordered(project) == ["first", "second"]


def test_the_receipt_of_a_sender_that_dies_after_deleting_its_row_expires(project, shop):
    with shop.dying_after_the_commit():
        Note().dispatch()
    store = producer.default().store
    with closing(access.tables()[0]) as table:
        dead = Delivery(table, store)
        dead.relay(rows := dead.read())
        table.delete([rows[0].name])
    assert 30 < store.call("TTL", store.keys.receipt(f"{rows[0].name}.0")) / 86400 <= 31


def test_a_row_that_has_outlasted_its_receipt_is_kept_and_not_stored_twice(jobs, shop, caplog):
    with shop.dying_after_the_commit():
        Note(text="sent, but not deleted").dispatch()
    with closing(access.tables()[0]) as table:
        dead = Delivery(table, jobs.store)
        dead.relay(rows := dead.read())
    receipt = jobs.store.keys.receipt(f"{rows[0].name}.0")
    lasts = jobs.store.call("PTTL", receipt)
    jobs.store.call("DEL", receipt)
    shop.execute(f"UPDATE jobqueue_outbox SET written_at = written_at - {lasts}")
    jobs.drain()
    with shop.dying_after_the_commit():
        Note(text="later").dispatch()
    shop.relay()
    assert ([job.text for job in jobs.drain().succeeded], shop.rows()) == (["later"], 1)
    assert "waited over 30 days" in caplog.text


class Unrecorded(Note):
    history = False


@on_every_database
def test_a_ref_learns_what_became_of_a_row_that_a_worker_sent(project, shop, monkeypatch):
    first = UniqueNote().dispatch(delay="1h")
    monkeypatch.setattr(commit._Sender, "send", lambda *_: None)  # As during an outage.
    with shop.transaction():
        ref, refs = UniqueNote().dispatch(), jobqueue.dispatch_many([UniqueNote()])
        unrecorded = Unrecorded().dispatch()
    assert {ref.status(), refs[0].status(), unrecorded.status()} == {"pending"}
    updates = ref.watch(30)
    assert next(updates).state == "pending"
    shop.relay()
    Drainer(project.client.store).drain(within=0)
    assert next(updates).state == "delayed"
    updates.close()
    for duplicate in (ref, refs[0]):
        assert duplicate.status() == "delayed"
        assert (duplicate.id, duplicate.duplicate) == (first.id, True)
    assert unrecorded.done()


def test_a_workflow_under_a_jobs_idempotency_key_is_reported_and_costs_no_other_job(
    project, server, shop, caplog
):
    Note(text="first").dispatch(idempotency_key="order:7")
    elsewhere = jobqueue.Client(server.url, "other")
    with pytest.raises(jobqueue.JobQueueError, match="commit stands"), shop.transaction():
        jobqueue.chain(Note()).dispatch(idempotency_key="order:7")
        repeat = Note().dispatch(idempotency_key="order:7")
        direct = elsewhere.dispatch(Note())
    assert (repeat.duplicate, direct.status()) == (True, "ready")
    with shop.dying_after_the_commit():
        jobqueue.chain(Note()).dispatch(idempotency_key="order:7")
    shop.relay()
    assert (texts(project), shop.rows()) == (["first"], 0)
    assert "was not queued" in caplog.text


class TenantNote(Note):
    key: str

    ordered_by = "tenant:{key}"
    partition_by = "{key}"


def test_a_node_that_is_down_holds_up_only_its_own_rows(on_cluster, shop):  # noqa: F811
    cluster, project = on_cluster
    store, down = producer.default().store, []
    for number in range(24):
        job = TenantNote(key=str(number))
        with shop.dying_after_the_commit():
            job.dispatch()
        down.append(job.__definition__.partitioning.number(job) % 6 in (1, 4))
    node = cluster.node_for(store.partition(1).keys.prefix.decode())
    node.stop()
    began = time.monotonic()
    shop.relay()
    assert shop.rows() == sum(down) > 3
    assert time.monotonic() - began < 3 * sum(down), "it does not wait for the node at each row"
    node.start()
    wait_until(lambda: shop.relay() or shop.rows() == 0)
    wait_until(lambda: sum(each.jobs or 0 for each in project.client.partitions()) == 24)


def test_behind_a_long_backlog_an_ordered_row_waits_for_the_relay(jobs, shop):
    numbers = [str(n) for n in range(BATCH_ROWS + 1)]
    for text in numbers[:-1]:
        with shop.dying_after_the_commit():
            OrderedNote(text=text).dispatch()
    with shop.transaction():
        OrderedNote(text=numbers[-1]).dispatch()
    assert sent(jobs) == []
    shop.relay()
    assert sent(jobs) == numbers


@on_every_database
def test_a_refused_row_stays_and_holds_up_only_its_own_ordering_keys(project, shop, caplog):
    Note(text="known queue").dispatch()
    store = project.client.store
    store.call("SADD", store.keys["queue_names"], *(f"q{n}" for n in range(999)))
    with shop.transaction():
        OrderedNote(key="a").dispatch(queue="one-too-many")
    with shop.dying_after_the_commit():
        Note(text="damaged").dispatch()
    with shop.engine.begin() as connection:
        connection.execute(shop.table.update().filter_by(has_order=False).values(envelopes=b"?"))
    for key in "ab":
        with shop.dying_after_the_commit():
            OrderedNote(key=key, text=key).dispatch()
    shop.relay()
    assert (texts(project), shop.rows()) == (["known queue", "b"], 3)
    assert caplog.text.count("could not send an outbox row") == 2


@on_every_database
def test_with_a_key_a_row_holds_nothing_in_the_clear(project, shop):
    jobqueue.configure(encryption_keys=base64.urlsafe_b64encode(bytes(32)).decode())
    with shop.dying_after_the_commit(), context(user="PRIVATE"):
        ref = UniqueNote(text="PRIVATE").dispatch()
        jobqueue.chain(Note(text="PRIVATE")).dispatch()
    with shop.engine.connect() as connection:
        assert "PRIVATE" not in str([tuple(row) for row in connection.execute(shop.table.select())])
    shop.relay()
    assert jobqueue.Client().show(ref.id).payload == {"text": "PRIVATE"}


def test_with_no_key_a_transaction_is_refused_as_a_dispatch_would_be(project, server, shop):
    with jobqueue.Client(encryption_keys=new_key()) as with_key:
        with_key.dispatch(Note(text="first"))
    producer.default().store.skew = 3601
    with pytest.raises(jobqueue.ConfigError, match="has no key"), shop.transaction():
        Note(text="PRIVATE").dispatch()
    assert "INSERT" not in shop.statements

    project.client.turn_off_encryption()
    with shop.transaction():
        ref = Note().dispatch()
    assert ref.status() == "ready"


@on_every_database
def test_with_no_key_a_transaction_is_refused_while_redis_is_down_too(project, shop, monkeypatch):
    def commit_during_an_outage():
        with monkeypatch.context() as patch:
            patch.setattr(keyless, "encrypted_since", Mock(side_effect=jobqueue.Unavailable))
            patch.setattr(keyless, "_allowed_until", {})
            with shop.dying_after_the_commit():
                Note(text="PRIVATE").dispatch()

    with jobqueue.Client(encryption_keys=new_key()) as with_key:
        with_key.dispatch(Note(text="first"))
    shop.relay()
    commit_during_an_outage()  # It is within the hour of grace.
    store = project.client.store
    store.call("HINCRBY", store.keys["meta"], "encrypted_since", -3_601_000)
    shop.execute("DELETE FROM jobqueue_outbox WHERE LENGTH(envelopes) > 0")
    shop.relay()
    with pytest.raises(jobqueue.ConfigError, match="has no key"):
        commit_during_an_outage()
    assert (shop.rows(), len(shop.execute("SELECT id FROM jobqueue_outbox"))) == (0, 1)
    assert access.waiting_rows(store) == []

    project.client.turn_off_encryption()
    shop.relay()
    assert shop.execute("SELECT id FROM jobqueue_outbox") == []
    commit_during_an_outage()
    assert shop.rows() == 1


@on_every_database
def test_a_delay_counts_from_the_commit(project, shop):
    with shop.dying_after_the_commit():
        overdue, later = Note().dispatch(delay="10m"), Note().dispatch(delay="3h")
    with shop.engine.begin() as connection:
        an_hour_ago = shop.table.c.written_at - 3_600_000
        connection.execute(shop.table.update().values(written_at=an_hour_ago))
    shop.relay()
    assert overdue.status() == "ready"
    left = project.client.show(later.id).due_at - datetime.now(UTC)
    assert timedelta(minutes=115) < left < timedelta(minutes=121)


def test_a_relay_asks_once_a_pass_and_steps_in_when_a_row_stays(project, shop):
    store = producer.default().store
    with closing(access.tables()[0]) as table:
        watcher = relay.Relay(table, store)
        watcher.step()  # The first also reads what the table knows of encryption.
        shop.statements.clear()
        watcher.step()
        watcher.step()
        assert shop.statements == ["SELECT", "SELECT"]
        with shop.dying_after_the_commit():
            Note().dispatch()
        watcher.step()
        (backlog,) = backlogs.reported(store, time.time())
        assert (backlog.rows, project.unfinished()) == (1, 0)
        watcher.step()
    assert (backlogs.reported(store, time.time()), project.unfinished()) == ([], 1)


def scrape(project):
    request = SimpleNamespace(client=project.client, status=project.client.status())
    return metrics(request).body.decode()


@on_every_database
def test_the_doctor_and_the_metrics_show_a_backlog(project, shop):
    def verdicts():
        return [(f.verdict, f.text) for f in project.client.doctor() if f.check == "outbox"]

    assert [verdict for verdict, _ in verdicts()] == ["ok"]
    with shop.dying_after_the_commit():
        Note().dispatch()
    with shop.engine.begin() as connection:
        connection.execute(shop.table.update().values(written_at=(time.time() - 600) * 1000))
    ((verdict, text),) = verdicts()
    assert verdict == "problem" and "10m" in text
    assert "jobqueue_outbox_rows 1.0" in scrape(project), "with no worker, from the table"
    with closing(access.tables()[0]) as table, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Delivery, "drain", lambda _: ())
        relay.Relay(table, project.client.store).step()
    access.sources.clear()  # As in a process that has not imported the app.
    assert [verdict for verdict, _ in verdicts()] == ["problem"]
    page = scrape(project)
    assert "jobqueue_outbox_rows 1.0" in page
    assert "jobqueue_outbox_oldest_wait_seconds 6" in page


def test_rows_belong_to_their_namespace_and_other_connections_get_none(project, server, shop):
    other = jobqueue.Client(server.url, "other")
    with shop.dying_after_the_commit():
        other.dispatch(Note())
    assert shop.rows() == 0
    with shop.dying_after_the_commit():
        Note().dispatch()
    jobqueue.configure(namespace="other")
    shop.relay()
    assert shop.rows() == 1


@on_every_database
def test_a_missing_table_stops_the_commit_and_alembic_finds_it(project, shop):
    shop.metadata.drop_all(shop.engine)
    before = keys(project)
    with pytest.raises(jobqueue.ConfigError, match="alembic upgrade head"), shop.transaction():
        Note().dispatch()
    assert keys(project) == before
    with shop.engine.connect() as connection:
        ((change, table),) = compare_metadata(MigrationContext.configure(connection), shop.metadata)
    assert (change, table.name) == ("add_table", "jobqueue_outbox")


@on_every_database
def test_an_async_engine_writes_sends_and_relays(project, server, shop):
    engine = create_async_engine(async_url(shop.engine.url))
    use_outbox(engine, shop.metadata)

    async def main():
        for text in ("lost with Redis", "relayed"):
            async with AsyncSession(engine) as session, session.begin():
                with after_commit(session):
                    await jobqueue.adispatch_many([Note(text=text)])
            if server.running:
                assert (texts(project), shop.rows()) == ([text], 0)
                server.kill()
        server.start()
        await asyncio.to_thread(shop.relay)  # The app's pool is in use on this loop meanwhile.
        await engine.dispose()

    asyncio.run(main())
    assert (texts(project)[-1], shop.rows()) == ("relayed", 0)


@pytest.mark.parametrize(
    ("stack", "database"),
    [("django", "postgresql"), ("sync", "mariadb"), ("async", "sqlite")],
    indirect=["database"],
)
def test_killed_producers_lose_and_double_nothing(project, stack, database):
    outcome = run(project, stack, database, transactions=60, relays=2, producers=1)
    assert outcome.committed > 30 and outcome.kills > 10 and outcome.relayed > 0
    assert (outcome.lost, outcome.doubled, outcome.from_a_rollback) == (0, 0, 0)
