"""What the outbox has to know of each database, and of its connections, through SQLAlchemy."""

import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress

import asyncpg
import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import jobqueue
from jobqueue.contrib.sqlalchemy import after_commit, outbox, use_outbox
from jobqueue.dispatch import producer
from jobqueue.outbox import access, commit, relay
from tests.contrib.dispatches import Note, OrderedNote, texts
from tests.contrib.shop import on, on_every_database
from tests.support.databases import MariaDBServer, async_url
from tests.support.deadlocks import DEADLOCK_TABLE, lose_a_deadlock
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


@on("postgresql", "mariadb")
@pytest.mark.parametrize("mode", ["conditional_savepoint", "create_savepoint"])
@pytest.mark.parametrize("has_outbox", [True, False], ids=["outbox", "no outbox"])
def test_a_session_inside_a_connections_transaction_shares_its_fate(
    project, shop, mode, has_outbox
):
    def place_order(text):
        with Session(connection, join_transaction_mode=mode) as session, after_commit(session):
            Note(text=text).dispatch()
            session.commit()

    if not has_outbox:
        outbox._outboxes.clear()
    with shop.engine.connect() as connection:
        with connection.begin() as transaction:
            place_order("rolled back")
            transaction.rollback()
        with connection.begin():
            place_order("committed")
            with connection.begin_nested() as savepoint:
                place_order("in a savepoint")
                savepoint.rollback()
            assert texts(project) == []
        place_order("the session's own transaction")
    assert (texts(project), shop.rows()) == (["committed", "the session's own transaction"], 0)


@on_every_database
def test_an_async_session_inside_a_connections_transaction_does_too(project, shop):
    async def main():
        engine = create_async_engine(async_url(shop.engine.url))
        for ending in ("rollback", "commit"):
            async with engine.connect() as connection, connection.begin() as transaction:
                async with AsyncSession(connection) as session, session.begin():
                    with after_commit(session):
                        await Note(text=ending).adispatch()
                await getattr(transaction, ending)()
        await engine.dispose()

    asyncio.run(main())
    assert (texts(project), shop.rows()) == (["commit"], 0)


def test_on_the_in_memory_queue_a_tests_outer_transaction_does_not_count(jobs, shop):
    with shop.engine.connect() as connection, connection.begin() as around_the_test:
        with Session(connection) as session, after_commit(session), session.begin():
            Note().dispatch()
        jobs.assert_dispatched(Note)
        around_the_test.rollback()


ORDERS_AND_LINES = (
    "CREATE TABLE orders (id int PRIMARY KEY)",
    "CREATE TABLE lines (of_order int REFERENCES orders DEFERRABLE INITIALLY DEFERRED)",
    "INSERT INTO orders VALUES (1)",
)


@on("postgresql")
def test_a_connections_commit_that_fails_sends_nothing(project, shop):
    shop.execute(*ORDERS_AND_LINES)
    with (
        pytest.raises(sa.exc.IntegrityError),
        shop.engine.begin() as connection,
        Session(connection) as session,
        after_commit(session),
    ):
        session.execute(sa.text("INSERT INTO lines VALUES (404)"))
        Note().dispatch()
        session.commit()
    assert (texts(project), shop.rows()) == ([], 0)


@on("postgresql")
def test_a_commit_that_waits_on_a_deferred_key_comes_after_the_one_that_it_waits_for(
    jobs, shop, monkeypatch
):
    def add_a_line():
        with shop.transaction() as session:
            session.execute(sa.text("INSERT INTO lines VALUES (1)"))
            OrderedNote(text="second").dispatch()

    shop.execute(*ORDERS_AND_LINES)
    monkeypatch.setattr(commit.Commit, "finish", lambda *_: None)
    with ThreadPoolExecutor(1) as pool:
        with shop.transaction() as session:
            session.execute(sa.text("SELECT id FROM orders FOR UPDATE"))
            waiting = pool.submit(add_a_line)
            wait_until(lambda: shop.execute("SELECT pid FROM pg_locks WHERE NOT granted"))
            OrderedNote(text="first").dispatch()
        waiting.result()
    shop.relay()
    assert [each.job.text for each in jobs.dispatches] == ["first", "second"]


def deadlock(shop, session, in_savepoint):
    with suppress(sa.exc.DBAPIError), session.begin_nested() if in_savepoint else nullcontext():
        lose_a_deadlock(shop.engine.url, lambda sql: session.execute(sa.text(sql)))


@on("mariadb")
@pytest.mark.parametrize("in_savepoint", [True, False], ids=["in a savepoint", "in none"])
def test_a_deadlock_that_is_caught_leaves_no_job_for_what_it_undid(project, shop, in_savepoint):
    shop.execute(*DEADLOCK_TABLE, "CREATE TABLE orders (id int)")
    with shop.transaction() as session:
        session.execute(sa.text("INSERT INTO orders VALUES (1)"))
        Note(text="before").dispatch()
        deadlock(shop, session, in_savepoint)
        Note(text="after").dispatch()
    with pytest.raises(jobqueue.WrongState, match="deadlock"), shop.transaction() as session:
        deadlock(shop, session, in_savepoint)
        session.execute(sa.text("INSERT INTO orders VALUES (2)"))
        Note(text="for half a transaction").dispatch()
    assert (texts(project), shop.rows(), shop.execute("SELECT id FROM orders")) == ([], 0, [])


@on_every_database
def test_namespaces_that_differ_in_case_keep_their_rows_apart(project, shop):
    with shop.dying_after_the_commit():
        Note().dispatch()
    jobqueue.configure(namespace="Jobqueue")
    shop.relay()
    assert shop.rows() == 1


@on("mariadb")
def test_a_row_over_the_packet_limit_names_it(project, shop):
    limit = f"max_allowed_packet .* is {MariaDBServer.MAX_ALLOWED_PACKET:,}"
    with pytest.raises(jobqueue.PayloadError, match=limit), shop.transaction():
        jobqueue.dispatch_many(Note(text="x" * 50_000) for _ in range(30))
    assert (texts(project), shop.rows()) == ([], 0)


def test_a_freeze_during_a_query_is_not_put_down_to_the_database(project, shop, monkeypatch):
    def thaw_after_the_time_is_up(*_):
        monkeypatch.setattr(Future, "result", result)
        raise TimeoutError

    result, table = Future.result, access.shared()[0]
    monkeypatch.setattr(Future, "result", thaw_after_the_time_is_up)
    assert table.measure("jobqueue") == (0, None)
    assert Future.result is result


@on("postgresql")
def test_a_relay_whose_connection_goes_silent_says_so_and_reconnects(
    project, shop, monkeypatch, caplog
):
    monkeypatch.setattr(access, "LONGEST_WAIT", 1.0)
    with Proxy(shop.engine.url.port) as proxy:
        through_proxy = sa.create_engine(shop.engine.url.set(port=proxy.port))
        use_outbox(shop.engine, shop.metadata, relay_engine=through_proxy)
        watcher = relay.Relay(access.shared()[0], producer.default().store)
        wait_until(lambda: watcher.step() or proxy.open_connections)
        proxy.go_silent()
        watcher.step()
        assert "did not answer" in caplog.text
        proxy.restore()
        with shop.dying_after_the_commit():
            Note(text="relayed").dispatch()
        assert wait_until(lambda: watcher.step() or texts(project)) == ["relayed"]


@on("postgresql")
@pytest.mark.parametrize("kind", ["execution options", "a connector tied to its loop"])
def test_the_relay_keeps_out_of_an_async_engines_loop(project, shop, monkeypatch, kind):
    url, app_thread = shop.engine.url, threading.current_thread()

    def connect():
        assert threading.current_thread() is app_thread
        return asyncpg.connect(host=url.host, port=url.port, user="app", database=url.database)

    async def main():
        if kind == "execution options":
            engine = create_async_engine(async_url(url)).execution_options(logging_token="shop")
            use_outbox(engine, shop.metadata)
        else:
            engine = create_async_engine(async_url(url), async_creator=connect)
            use_outbox(engine, shop.metadata, relay_engine=shop.engine)
        pool = engine.pool
        for text in ("first", "second"):
            async with AsyncSession(engine) as session, session.begin():
                with after_commit(session):
                    await Note(text=text).adispatch()
            await asyncio.to_thread(shop.relay)
        assert engine.pool is pool
        await engine.dispose()

    monkeypatch.setattr(commit.Commit, "finish", lambda *_: None)
    asyncio.run(main())
    assert texts(project) == ["first", "second"]


@on("postgresql")
def test_each_translated_schema_has_its_own_outbox(project, shop, monkeypatch):
    shop.execute("CREATE SCHEMA tenant")
    tenant = shop.engine.execution_options(schema_translate_map={None: "tenant"})
    use_outbox(tenant, shop.metadata)
    shop.metadata.create_all(tenant)
    monkeypatch.setattr(commit.Commit, "finish", lambda *_: None)
    for text, engine in (("public", shop.engine), ("tenant", tenant)):
        with Session(engine) as session, after_commit(session), session.begin():
            Note(text=text).dispatch()
    for table in access.shared():
        relay.Relay(table, producer.default().store).step()
    assert texts(project) == ["public", "tenant"]
