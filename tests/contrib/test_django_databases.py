"""Django on PostgreSQL and MariaDB. Each test runs a script in a project of its own."""

import pytest
import sqlalchemy as sa

from tests.contrib.django_site import Site
from tests.contrib.shop import on
from tests.support.databases import django_database

_SCRIPT = """
    from contextlib import nullcontext, suppress
    from django.core.management import call_command
    from django.db import DatabaseError, connection, connections, transaction
    import jobqueue
    from jobqueue.dispatch import producer
    from jobqueue.outbox import access, commit, relay
    from tests.contrib.dispatches import Note, OrderedNote

    call_command("migrate", verbosity=0)

    def execute(sql):
        with connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def die_after_each_commit():
        commit.Commit.finish = lambda *_: None

    def relay_once():
        relay.Relay(access.tables()[0], producer.default().store).step()
"""


def site_on(project, database, settings="", **options):
    entry = django_database(sa.make_url(database)) | options
    driver = "import pymysql; pymysql.install_as_MySQLdb()"
    return Site(project, f"{driver}\nDATABASES = {{'default': {entry!r}}}\n{settings}")


def run(site, script):
    site.write("script.py", _SCRIPT + script)
    site.manage("shell", "--command", "import script")


def queued(project):
    return sorted(job.payload["text"] for job in project.client.jobs())


@on("mariadb")
def test_on_mariadb_deadlocks_large_rows_and_namespaces_give_no_wrong_job(project, database):
    script = f"""
    import pytest
    from tests.support.deadlocks import DEADLOCK_TABLE, lose_a_deadlock

    for sql in DEADLOCK_TABLE:
        execute(sql)
    for inner_block in (transaction.atomic, nullcontext):
        with transaction.atomic():
            Note(text="undone").dispatch()
            with suppress(DatabaseError), inner_block():
                lose_a_deadlock({database!r}, execute)

    with pytest.raises(jobqueue.PayloadError, match="max_allowed_packet"), transaction.atomic():
        jobqueue.dispatch_many(Note(text="x" * 50_000) for _ in range(30))

    die_after_each_commit()
    for namespace in ("Jobqueue", "jobqueue"):
        jobqueue.configure(namespace=namespace)
        with transaction.atomic():
            Note(text=namespace).dispatch()
    relay_once()
    """
    run(site_on(project, database), script)
    assert queued(project) == ["jobqueue"]


@on("postgresql")
def test_a_commit_that_waits_on_a_deferred_key_comes_second(project, database):
    script = """
    from concurrent.futures import ThreadPoolExecutor
    from tests.support.waiting import wait_until

    def add_a_line():
        with transaction.atomic():
            execute("INSERT INTO lines VALUES (1)")
            OrderedNote(text="second").dispatch()

    execute("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)")
    execute("CREATE TABLE lines (of_order int REFERENCES orders DEFERRABLE INITIALLY DEFERRED)")
    die_after_each_commit()
    with ThreadPoolExecutor(1) as pool, transaction.atomic():
        execute("SELECT id FROM orders FOR UPDATE")
        pool.submit(add_a_line)
        wait_until(lambda: execute("SELECT pid FROM pg_locks WHERE NOT granted"))
        OrderedNote(text="first").dispatch()
    relay_once()
    """
    run(site_on(project, database), script)
    states = {job.payload["text"]: job.state for job in project.client.jobs()}
    assert states == {"first": "ready", "second": "waiting"}


@on("sqlite", "postgresql")
def test_a_transaction_on_a_replica_saves_its_jobs_where_the_router_writes(project, database):
    url = sa.make_url(database)
    read_only = (
        {"OPTIONS": {"options": "-c default_transaction_read_only=on"}}
        if url.host
        else {"NAME": f"file:{url.database}?mode=ro"}
    )
    script = """
    die_after_each_commit()
    with suppress(ZeroDivisionError), transaction.atomic("replica"):
        Note(text="rolled back").dispatch()
        1 / 0
    with transaction.atomic("replica"):
        Note(text="committed").dispatch()
    relay_once()
    """
    run(
        site_on(project, database, f"DATABASES['replica'] = DATABASES['default'] | {read_only}"),
        script,
    )
    assert queued(project) == ["committed"]


@on("postgresql")
@pytest.mark.parametrize("job", ["Sync", "Async"])
def test_listeners_give_their_connections_back_to_a_small_pool(project, database, job):
    site = site_on(
        project, database, OPTIONS={"pool": {"min_size": 1, "max_size": 1, "timeout": 5}}
    )
    site.write(
        "shop/jobs.py",
        f"""
        from asgiref.sync import sync_to_async
        from django.db import connection

        def query(*_):
            connection.cursor().execute("SELECT 1")
            record("queried")

        async def aquery(*_):
            await sync_to_async(query)()

        class Sync(Job):
            tries = 1

            def handle(self):
                query()

        class Async(Sync):
            async def handle(self):
                await aquery()

        for event in ("started", "succeeded"):
            on(event, aquery)
            if {job} is Sync:
                on(event, query)
        on("worker_started", query)
        on("worker_started", aquery)
        on("worker_started", lambda: dispatch_many({job}() for _ in range(6)))
        """,
    )
    site.manage("migrate")
    site.manage("jobqueue", "work", "--stop-when-empty", "-c", "3")
    assert len(project.records("queried")) == 2 + 6 * (5 if job == "Sync" else 3)
