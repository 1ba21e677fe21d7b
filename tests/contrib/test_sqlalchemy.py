import asyncio
import threading
from contextlib import suppress
from typing import ClassVar

import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from sqlalchemy import NullPool, create_engine, func, insert, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    Session,
    mapped_column,
    scoped_session,
    sessionmaker,
)

import jobqueue
from jobqueue.contrib.sqlalchemy import after_commit, outbox
from tests.contrib.dispatches import Note, async_kinds, every_kind, keys, texts


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    total: Mapped[int | None]


@pytest.fixture
def engine(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/db")
    Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def session(engine):
    with Session(engine) as session:
        yield session


def run_async(engine, scenario):
    async def main():
        async_engine = create_async_engine(engine.url.set(drivername="sqlite+aiosqlite"))
        try:
            async with AsyncSession(async_engine) as session:
                await scenario(session)
        finally:
            await async_engine.dispose()

    asyncio.run(main())


@every_kind
def test_a_dispatch_waits_for_the_commit_and_a_rollback_leaves_no_key(
    project, session, count, dispatch
):
    before = keys(project)
    with after_commit(session):
        dispatch()
        session.rollback()
        dispatch()
    assert keys(project) == before
    session.commit()
    assert project.unfinished() == count


@async_kinds
def test_an_async_session_sends_at_its_commit_and_off_the_loop(project, engine, count, dispatch):
    threads = set()
    jobqueue.on("dispatched", lambda job: threads.add(threading.current_thread()))

    async def scenario(session):
        with after_commit(session):
            async with session.begin():
                session.add(Order())
                await dispatch()
                savepoint = await session.begin_nested()
                await dispatch()
                await savepoint.rollback()
                assert project.unfinished() == 0
            await dispatch()
            await session.rollback()

    run_async(engine, scenario)
    assert project.unfinished() == count
    assert threads and threading.current_thread() not in threads


def test_a_savepoint_hands_its_dispatches_to_the_transaction_around_it(project, session):
    with after_commit(session):
        Note(text="first").dispatch()
        outer = session.begin_nested()
        with session.begin_nested():
            Note(text="released, then rolled back").dispatch()
        outer.rollback()
        with session.begin_nested():
            Note(text="released").dispatch()
        session.begin_nested()
        Note(text="left open").dispatch()
    assert texts(project) == []
    session.commit()
    session.commit()
    assert texts(project) == ["first", "released", "left open"]


def test_a_commit_that_fails_and_a_session_that_is_closed_send_nothing(project, session):
    with after_commit(session):
        with pytest.raises(IntegrityError), session.begin():
            session.add_all([Order(id=1), Order(id=1)])
            Note().dispatch()
        session.begin_nested()
        Note().dispatch()
        session.close()
    session.commit()
    assert texts(project) == []


def test_only_dispatches_in_the_block_wait_and_each_for_its_own_session(project, engine, session):
    scoped = scoped_session(sessionmaker(engine))
    with after_commit(session):
        with after_commit(scoped):
            Note(text="scoped").dispatch()
        Note(text="uncommitted").dispatch()
    Note(text="outside").dispatch()
    scoped.commit()
    assert texts(project) == ["outside", "scoped"]
    session.rollback()


def test_a_task_that_outlives_its_block_dispatches_at_once(project, engine):
    async def later(block_has_ended):
        await block_has_ended.wait()
        await Note(text="later").adispatch()

    async def scenario(session):
        with after_commit(session):
            task = asyncio.create_task(later(block_has_ended := asyncio.Event()))
            await session.commit()
        block_has_ended.set()
        await task

    run_async(engine, scenario)
    assert texts(project) == ["later"]


def test_a_dispatch_after_the_last_commit_makes_closing_raise(project, engine):
    refusal = pytest.raises(jobqueue.WrongState, match=r"session.commit\(\) after the last")
    with refusal, Session(engine) as session, after_commit(session):
        session.add(order := Order())
        session.commit()
        Note(text=str(order.id)).dispatch()  # Reading the id begins a transaction.

    async def scenario(session):
        with after_commit(session):
            await session.commit()
            await Note().adispatch()

    with pytest.raises(jobqueue.WrongState):
        run_async(engine, scenario)
    assert texts(project) == []


@pytest.mark.parametrize(
    "abandon",
    [
        lambda session: session.add(Order()),
        lambda session: (session.add(Order()), session.flush()),
        lambda session: session.execute(insert(Order)),
        lambda session: session.rollback(),
        lambda session: 1 / 0,
    ],
    ids=["an unflushed write", "a flush", "a statement", "a rollback", "an error"],
)
@pytest.mark.parametrize("is_in_the_block", [True, False], ids=["in the block", "after it"])
def test_closing_is_quiet_if_there_is_more_to_it_than_dispatches(
    project, engine, abandon, is_in_the_block
):
    def work(session):
        with after_commit(session):
            Note().dispatch()
            if is_in_the_block:
                abandon(session)
        if not is_in_the_block:
            abandon(session)

    with suppress(ZeroDivisionError), Session(engine) as session:
        work(session)
    with suppress(ZeroDivisionError):
        run_async(engine, lambda session: session.run_sync(work))
    assert texts(project) == []


def test_a_sync_fastapi_dependency_is_refused_with_a_form_that_works(project, engine):
    app = FastAPI()

    def get_session():
        with Session(engine) as session, session.begin():
            yield session

    session_of_request = Depends(get_session)

    def on_a_thread(session=session_of_request):
        with after_commit(session):
            yield

    async def jobs(session=session_of_request):
        with after_commit(session):
            yield

    @app.get("/refused", dependencies=[Depends(on_a_thread)])
    @app.get("/works", dependencies=[Depends(jobs)])
    def view(number: int):
        Note(text=str(number)).dispatch()
        return 1 / number

    with pytest.raises(jobqueue.ConfigError, match="async def jobs"):
        TestClient(app).get("/refused?number=2")
    with pytest.raises(ZeroDivisionError):
        TestClient(app).get("/works?number=0")
    TestClient(app).get("/works?number=1")
    assert texts(project) == ["1"]


def test_what_a_dispatched_listener_dispatches_is_not_held(project, session):
    jobqueue.on("dispatched", lambda job: job.text == "first" and Note(text="second").dispatch())
    with after_commit(session), session.begin():
        Note(text="first").dispatch()
    assert texts(project) == ["first", "second"]


def test_redis_down_at_the_commit_reaches_the_caller_and_the_session_lives(
    project, server, engine, session
):
    server.kill()
    with pytest.raises(jobqueue.Unavailable, match="commit stands"), session.begin():
        session.add(Order())
        with after_commit(session):
            Note().dispatch()

    async def scenario(session):
        session.add(Order())
        with after_commit(session):
            await Note().adispatch()
        with pytest.raises(jobqueue.Unavailable, match="commit stands"):
            await session.commit()

    run_async(engine, scenario)
    assert session.scalar(select(func.count(Order.id))) == 2


class PlaceOrder(jobqueue.Job):
    url: str
    charges: ClassVar[list] = []

    def handle(self):
        engine = create_engine(self.url, poolclass=NullPool)
        with Session(engine) as session, after_commit(session), session.begin():
            self.step("added", lambda: session.add(Order()))
            self.step("charge", lambda: self.charges.append(session.scalar(select(Order.id))))
            self.step("inserted", lambda: session.execute(insert(Order)).close())
            if self.attempt.number == 1:
                raise ConnectionError
        if self.attempt.number == 2:
            raise ConnectionError


def test_a_step_that_wrote_to_the_session_is_done_only_once_that_commits(jobs, engine, session):
    PlaceOrder(url=str(engine.url)).dispatch()
    jobs.drain()
    assert (session.scalar(select(func.count(Order.id))), len(PlaceOrder.charges)) == (2, 1)


WRITES = {
    "on its connection": lambda session, _: session.connection().execute(
        insert(Order), {"total": 2}
    ),
    "in bulk": lambda session, _: session.bulk_insert_mappings(Order, [{"total": 2}]),
    "to a new object": lambda _, order: setattr(order, "total", 3),
    "and flushed": lambda session, order: (setattr(order, "total", 3), session.flush()),
}


class Amend(jobqueue.Job):
    url: str
    how: str

    def handle(self):
        engine = create_engine(self.url, poolclass=NullPool)
        with Session(engine) as session, after_commit(session), session.begin():
            session.add(order := Order(total=1))
            self.step("write", lambda: WRITES[self.how](session, order) and None)
            if self.attempt.number == 1:
                raise ConnectionError


@pytest.mark.parametrize("how", WRITES)
def test_a_step_is_repeated_after_a_rollback_however_it_wrote(jobs, engine, session, how):
    Amend(url=str(engine.url), how=how).dispatch()
    jobs.drain()
    assert session.scalar(select(func.sum(Order.total))) == 3


def test_a_checkpoint_counts_once_its_transaction_commits(session):
    attempt = Note().attempt
    with after_commit(session), session.begin():
        attempt.checkpoint(1)
        assert attempt.cursor is None
    with after_commit(session), session.begin():
        attempt.checkpoint(2)
        session.rollback()
    assert attempt.cursor == 1


def test_a_session_factory_is_refused(engine):
    with pytest.raises(jobqueue.ConfigError, match="Pass a Session"):
        after_commit(sessionmaker(engine)).__enter__()


def test_a_worker_sees_the_committed_row(project, session):
    app = project.app("""
        import sqlite3

        class Ship(Job):
            def handle(self):
                rows = sqlite3.connect("db").execute("SELECT id FROM orders")
                record("rows", rows=list(rows))
    """)
    with after_commit(session), session.begin():
        app.Ship().dispatch()
        session.add(Order(id=7))
    project.drain()
    assert [entry.rows for entry in project.records("rows")] == [[[7]]]


def test_a_commit_without_an_outbox_warns_once_that_it_can_lose_jobs(project, engine, caplog):
    outbox._warn_of_missing_outbox.cache_clear()
    for _ in range(2):
        with Session(engine) as session, after_commit(session), session.begin():
            Note().dispatch()
    assert caplog.text.count("call use_outbox") == 1
