"""Django in this process: settings, transactions and the command."""

import asyncio
import sys
import threading
from contextlib import contextmanager, suppress
from functools import partial
from typing import ClassVar

import django
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.apps import apps
from django.conf import settings as django_settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.handlers.base import BaseHandler
from django.core.management import CommandError, call_command
from django.db import connection, connections, transaction
from django.test import RequestFactory, override_settings
from django.test import TestCase as DjangoTestCase
from django.test.utils import CaptureQueriesContext

import jobqueue
from jobqueue import settings
from jobqueue.contrib.django import immediately
from jobqueue.dispatch import producer
from jobqueue.jobs import events
from jobqueue.model.encryption import new_key
from jobqueue.outbox import access, commit, relay
from tests.contrib.dispatches import Note, OrderedNote, async_kinds, every_kind, keys, texts


def start(**options):
    events.deferrers.clear()
    with override_settings(JOBQUEUE=options):
        apps.get_app_config("jobqueue").ready()


@pytest.fixture(autouse=True)
def site(tmp_path_factory):
    if not django_settings.configured:
        folder = tmp_path_factory.mktemp("django")
        django_settings.configure(
            INSTALLED_APPS=["jobqueue.contrib.django"],
            DATABASES={
                alias: {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / alias}
                for alias in ("default", "other")
            },
            LOGGING_CONFIG=None,
        )
        django.setup()
        for alias in connections:
            call_command("migrate", database=alias, verbosity=0)
    start()
    yield
    for alias in connections:
        connections[alias].close()
        outbox_rows(alias).delete()
    connections.close_all()


def outbox_rows(alias="default"):
    return apps.get_model("jobqueue", "OutboxRow").objects.using(alias)


def relay_once():
    for table in access.tables():
        relay.Relay(table, producer.default().store).step()


@contextmanager
def rolled_back(using="default", **options):
    with suppress(ZeroDivisionError), transaction.atomic(using, **options):
        yield
        raise ZeroDivisionError


@every_kind
def test_a_dispatch_waits_for_the_commit_and_a_rollback_leaves_no_key(project, count, dispatch):
    before = keys(project)
    with rolled_back():
        dispatch()
    with transaction.atomic():
        dispatch()
        assert keys(project) == before
    assert project.unfinished() == count


@async_kinds
def test_async_code_called_from_a_transaction_is_part_of_it(project, count, dispatch):
    async def view():
        await dispatch()

    with transaction.atomic():
        async_to_sync(view)()
        assert project.unfinished() == 0
    assert project.unfinished() == count


def test_a_savepoint_that_is_rolled_back_drops_only_its_own_dispatches(project):
    with transaction.atomic():
        Note(text="first").dispatch()
        with rolled_back(), transaction.atomic():
            Note(text="dropped").dispatch()
        with transaction.atomic():
            Note(text="second").dispatch()
        assert texts(project) == []
    assert texts(project) == ["first", "second"]


def test_with_two_databases_a_dispatch_needs_both_commits(project):
    with rolled_back("other"), transaction.atomic():
        Note(text="outer rolled back").dispatch()
    with transaction.atomic("other"), rolled_back():
        Note(text="inner rolled back").dispatch()
    with transaction.atomic("other"):
        with transaction.atomic():
            Note(text="both").dispatch()
        Note(text="other alone").dispatch()
        assert texts(project) == []
    assert texts(project) == ["both", "other alone"]


def test_a_dispatch_from_an_on_commit_callback_goes_out(project):
    with transaction.atomic():
        transaction.on_commit(Note(text="callback").dispatch)
    assert texts(project) == ["callback"]


@pytest.mark.parametrize(
    "dispatch",
    [lambda job: job.dispatch(), lambda job: asyncio.run(job.adispatch())],
    ids=["sync", "async"],
)
def test_a_dispatch_from_a_callback_outlasts_an_outage_of_redis(project, server, dispatch):
    server.kill()
    with transaction.atomic("other"):
        transaction.on_commit(lambda: dispatch(Note(text="callback")), "other")
    server.start()
    assert outbox_rows("other").count() == 1
    relay_once()
    assert texts(project) == ["callback"]


def test_a_callback_that_is_only_a_dispatch_is_saved_by_the_commit(project, monkeypatch):
    monkeypatch.setattr(commit.Commit, "finish", lambda *_: sys.exit())
    with pytest.raises(SystemExit), transaction.atomic():
        transaction.on_commit(Note(text="method").dispatch)
        with rolled_back():
            transaction.on_commit(Note(text="dropped").dispatch)
        transaction.on_commit(partial(Note(text="partial").dispatch, priority=0))
    relay_once()
    assert texts(project) == ["method", "partial"]


def test_callbacks_keep_their_order_and_their_errors_leave_the_commit_standing(project):
    seen = []
    with transaction.atomic():
        transaction.on_commit(lambda: seen.extend(texts(project)))
        transaction.on_commit(Note(text="later").dispatch)
        transaction.on_commit(lambda: asyncio.run(Note(text="async").adispatch()))
    with pytest.raises(jobqueue.ConfigError, match="priority"), transaction.atomic():
        Note(text="committed").dispatch()
        transaction.on_commit(partial(Note().dispatch, priority=999))
    assert (seen, texts(project)) == ([], ["later", "async", "committed"])


def test_a_coroutine_does_not_join_its_neighbours_transaction(project):
    entered, dispatched = threading.Event(), threading.Event()

    def neighbour():
        with rolled_back():
            entered.set()
            dispatched.wait(60)
        connections.close_all()

    async def main():
        running = asyncio.ensure_future(sync_to_async(neighbour)())
        await asyncio.to_thread(entered.wait, 60)
        await Note(text="mine").adispatch()
        dispatched.set()
        await running

    asyncio.run(main())
    assert texts(project) == ["mine"]


def test_deferring_can_be_turned_off_for_a_block_or_for_the_project(project):
    with rolled_back():
        with immediately():
            Note(text="block").dispatch()
        Note(text="dropped").dispatch()
    start(ON_COMMIT=False)
    with rolled_back():
        Note(text="project").dispatch()
    assert texts(project) == ["block", "project"]


def test_a_bad_payload_is_refused_while_the_transaction_can_still_roll_back(project):
    start(MAX_PAYLOAD=100)
    with transaction.atomic(), pytest.raises(jobqueue.PayloadError):
        jobqueue.dispatch_many(Note(text=text) for text in ("fits", "x" * 200))
    assert texts(project) == []


def test_a_savepoint_made_by_hand_counts_too(project):
    with transaction.atomic():
        Note(text="kept").dispatch()
        savepoint = transaction.savepoint()
        ref = Note(text="dropped").dispatch()
        assert ref.status() == "pending"
        transaction.savepoint_rollback(savepoint)
        assert ref.status() != "pending"
    with transaction.atomic():
        Note(text="marked for rollback").dispatch()
        transaction.set_rollback(True)
    assert texts(project) == ["kept"]


def test_a_request_gains_one_insert_and_its_jobs_go_before_other_callbacks(project, monkeypatch):
    def view(request):
        transaction.on_commit(lambda: 1 / 0)
        Note(text="receipt").dispatch()
        jobqueue.chain(Note(text="charge")).dispatch()

    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    with CaptureQueriesContext(connection) as queries, pytest.raises(ZeroDivisionError):
        BaseHandler().make_view_atomic(view)(RequestFactory().get("/"))
    assert [query["sql"].split()[0] for query in queries][:3] == ["BEGIN", "INSERT", "COMMIT"]
    assert (texts(project), outbox_rows().count()) == (["receipt", "charge"], 0)


def test_with_redis_down_the_last_database_to_commit_keeps_the_jobs(project, server):
    called = []
    server.kill()
    with transaction.atomic("other"), transaction.atomic():
        Note(text="receipt").dispatch()
        Note(text="charge").dispatch()
        transaction.on_commit(lambda: called.append(True), "other")
    assert (called, outbox_rows().count(), outbox_rows("other").count()) == ([True], 0, 1)
    server.start()
    relay_once()
    assert (texts(project), outbox_rows("other").count()) == (["receipt", "charge"], 0)


def in_a_transaction_that_is_rolled_back(job):
    with rolled_back(), immediately():
        job.dispatch()


@pytest.mark.parametrize(
    "dispatch",
    [
        lambda job: job.dispatch(),
        lambda job: async_to_sync(job.adispatch)(),
        in_a_transaction_that_is_rolled_back,
    ],
    ids=["sync", "async", "immediately"],
)
def test_a_dispatch_that_goes_at_once_overtakes_no_row(project, monkeypatch, dispatch):
    monkeypatch.setattr(commit._Sender, "send", lambda *_: None)  # As during an outage.
    with transaction.atomic():
        first = OrderedNote(text="first").dispatch()
    assert first.status() == "pending"
    dispatch(OrderedNote(text="second"))
    assert (texts(project), project.unfinished(), outbox_rows().count()) == (["first"], 2, 0)


def test_without_an_outbox_a_transactions_dispatches_go_all_or_none(project):
    start(OUTBOX=False)
    store, called = project.client.store, []
    Note(text="before").dispatch()
    store.call("SADD", store.keys["queue_names"], *(f"q{n}" for n in range(999)))
    with pytest.raises(jobqueue.ConfigError, match="commit stands"), transaction.atomic():
        jobqueue.dispatch_many(Note() for _ in range(600))
        jobqueue.chain(Note(), Note()).dispatch()
        Note().dispatch(queue="one-too-many")
        transaction.on_commit(lambda: called.append(True))
    assert (called, texts(project), outbox_rows().count()) == ([True], ["before"], 0)


class OnlyDefault:
    def allow_migrate(self, alias, app_label, **_):
        return alias == "default"


def test_a_database_that_a_router_keeps_the_table_out_of_has_no_outbox(project):
    with override_settings(DATABASE_ROUTERS=[OnlyDefault()]):
        with CaptureQueriesContext(connections["other"]) as queries, transaction.atomic("other"):
            Note(text="direct").dispatch()
        assert [table.label for table in access.tables()] == ["default"]
    assert ([query["sql"] for query in queries], texts(project)) == (
        ["BEGIN", "COMMIT"],
        ["direct"],
    )


def test_a_missing_table_is_found_by_a_check_and_rolls_the_transaction_back(project, monkeypatch):
    call_command("makemigrations", "jobqueue", check=True, verbosity=0)
    assert checks.run_checks(databases=["default", "other"]) == []
    call_command("migrate", "jobqueue", "zero", database="other", verbosity=0)
    try:
        (warning,) = checks.run_checks(databases=["default", "other"])
        assert warning.id == "jobqueue.W001"
        monkeypatch.setattr("sys.argv", ["manage.py", "migrate"])
        assert checks.run_checks(databases=["other"]) == []
        advice = "manage.py migrate --database other"
        with pytest.raises(jobqueue.ConfigError, match=advice), transaction.atomic("other"):
            connections["other"].cursor().execute("create table lost (id)")
            Note().dispatch()
        assert "lost" not in connections["other"].introspection.table_names()
        assert texts(project) == []
    finally:
        call_command("migrate", database="other", verbosity=0)


class PlaceOrder(jobqueue.Job):
    charges: ClassVar[list] = []

    def handle(self):
        with transaction.atomic():
            self.step("charge", self.charge)
            self.step("order", self.create)
            if self.attempt.number == 1:
                raise ConnectionError
        if self.attempt.number == 2:
            raise ConnectionError

    def charge(self):
        self.charges.append(connection.cursor().execute("select 1").fetchone())

    def create(self):
        return connection.cursor().execute("insert into orders values (null)").lastrowid


def test_a_step_that_wrote_to_a_transaction_is_done_only_once_that_commits(jobs):
    connection.cursor().execute("create table orders (id integer primary key)")
    PlaceOrder().dispatch()
    jobs.drain()
    assert connection.cursor().execute("select count(*) from orders").fetchone() == (1,)
    assert len(PlaceOrder.charges) == 1


def test_a_checkpoint_counts_once_its_transaction_commits():
    attempt = Note().attempt
    with transaction.atomic():
        attempt.checkpoint(1)
        assert attempt.cursor is None
    with rolled_back():
        attempt.checkpoint(2)
    assert attempt.cursor == 1


def test_with_autocommit_off_a_dispatch_is_refused_and_not_lost(project):
    transaction.set_autocommit(False)
    with pytest.raises(jobqueue.ConfigError, match="immediately"):
        Note().dispatch()
    with transaction.atomic(), pytest.raises(jobqueue.ConfigError, match="immediately"):
        Note().dispatch()


def test_under_testcase_leaving_the_apps_outermost_block_counts_as_the_commit(project):
    class Case(DjangoTestCase):
        databases = {"default", "other"}

    atomics = Case._enter_atomics()
    try:
        Note(text="plain").dispatch()
        with rolled_back():
            Note(text="rolled back").dispatch()
        with transaction.atomic():
            with transaction.atomic():
                Note(text="in a block").dispatch()
            assert texts(project) == ["plain"]
        assert texts(project) == ["plain", "in a block"]
    finally:
        Case._rollback_atomics(atomics)


class Query(jobqueue.Job):
    def handle(self):
        connection.cursor().execute("insert into seen values (1)")


class AsyncQuery(Query):
    async def handle(self):
        await sync_to_async(super().handle)()


def test_jobs_that_a_test_drains_work_inside_that_tests_transaction(jobs):
    Query().dispatch()
    AsyncQuery().dispatch(queue="async")
    with rolled_back():
        connection.cursor().execute("create table seen (id)")
        jobs.drain(queue="default")
        async_to_sync(jobs.adrain)()
        assert connection.cursor().execute("select count(*) from seen").fetchone() == (2,)


def test_settings_are_read_in_any_case_and_django_is_the_first_app_module():
    start(url="redis://cache:1/2", NAMESPACE="shop", App="extra.jobs")
    assert settings.current() == settings.Settings(
        "redis://cache:1/2", "shop", ("jobqueue.contrib.django.app", "extra.jobs")
    )


def test_every_argument_of_configure_is_a_setting():
    start(HISTORY="1h", HISTORY_SIZE="1MiB")
    assert (settings.current().history, settings.current().history_size) == (3600, 2**20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"BROKER": "x"}, "no setting 'BROKER'. Use URL"),
        ({"NAMESPACE": "a b"}, "namespace is 'a b'"),
        ({"ON_COMMIT": "no"}, "Use True or False"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(ImproperlyConfigured, match=f"settings.JOBQUEUE.*{message}"):
        start(**options)


def test_call_command_returns_or_raises(project):
    Note().dispatch()
    call_command("jobqueue", "pause", "default")
    assert project.client.status().queues["default"].paused
    with pytest.raises(CommandError):
        call_command("jobqueue", "show", "00000000000000")


def test_with_no_key_nothing_is_committed_while_redis_is_down(project, server):
    store = project.client.store
    with jobqueue.Client(encryption_keys=new_key()) as with_key:
        with_key.dispatch(Note())
    store.call("HINCRBY", store.keys["meta"], "encrypted_since", -3_601_000)
    relay_once()
    server.kill()
    with pytest.raises(jobqueue.ConfigError, match="has no key"), transaction.atomic():
        Note(text="PRIVATE").dispatch()
    assert [bytes(row.envelopes) for row in outbox_rows()] == [b""]
