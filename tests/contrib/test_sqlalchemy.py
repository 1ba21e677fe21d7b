import asyncio
import threading
from typing import ClassVar

import pytest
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
                rows = sqlite3.connect("db").execute("select * from orders")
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
