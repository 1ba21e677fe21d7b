"""A shop whose every order dispatches jobs. SHOP_STACK and SHOP_DATABASE say what it runs on."""

import asyncio
import os

import sqlalchemy as sa

import jobqueue
from jobqueue import Job
from tests.support.databases import async_url, django_database
from tests.support.ledger import record

URL = sa.make_url(os.environ["SHOP_DATABASE"])
INSERT_ORDER = "INSERT INTO orders VALUES ({number})"


class Declined(Exception):
    pass


class Work(Job):
    order: int
    part: str

    def handle(self):
        record("ran", order=self.order, part=self.part)


def dispatch_and_decide(number):
    """Every order has the parts a, b and c. Every seventh is rolled back."""
    a, b, c = (Work(order=number, part=part) for part in "abc")
    a.dispatch()
    kind = number // 3 % 3
    if kind == 0:
        jobqueue.dispatch_many([b, c])
    elif kind == 1:
        jobqueue.chain(b, c).dispatch()
    else:
        b.dispatch(delay="100ms")
        c.dispatch()
    if number % 7 == 0:
        raise Declined


def on_django():
    import django
    import pymysql
    from django.conf import settings
    from django.core.management import call_command
    from django.db import connection, transaction

    pymysql.install_as_MySQLdb()
    databases = {"default": django_database(URL)}
    settings.configure(INSTALLED_APPS=["jobqueue.contrib.django"], DATABASES=databases)
    django.setup()

    def migrate():
        call_command("migrate", verbosity=0)
        connection.close()

    def place_order(number):
        with transaction.atomic():
            connection.cursor().execute(INSERT_ORDER.format(number=number))
            dispatch_and_decide(number)

    return migrate, place_order


def on_sqlalchemy(is_async=False):
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
    from sqlalchemy.orm import Session

    from jobqueue.contrib.sqlalchemy import after_commit, use_outbox

    options = {"poolclass": sa.NullPool, "connect_args": {} if URL.host else {"timeout": 60}}
    sync_engine, metadata = sa.create_engine(URL, **options), sa.MetaData()
    engine = create_async_engine(async_url(URL), **options) if is_async else sync_engine
    use_outbox(engine, metadata)

    def place_order(number):
        with Session(engine) as session, after_commit(session), session.begin():
            session.execute(sa.text(INSERT_ORDER.format(number=number)))
            dispatch_and_decide(number)

    async def aplace_order(number):
        async with AsyncSession(engine) as session, session.begin():
            with after_commit(session):
                await session.execute(sa.text(INSERT_ORDER.format(number=number)))
                dispatch_and_decide(number)

    return (
        lambda: metadata.create_all(sync_engine),
        (lambda number: asyncio.run(aplace_order(number))) if is_async else place_order,
    )


_STACK = os.environ["SHOP_STACK"]
migrate, place_order = on_django() if _STACK == "django" else on_sqlalchemy(_STACK == "async")
