"""With a key set, users' data is unreadable in Redis, and no change of keys loses a job."""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, SecretStr
from starlette.testclient import TestClient

import jobqueue
from jobqueue import Client, Concurrency, ConfigError, State, Undecryptable, batch, chain
from jobqueue.dashboard import create_app
from jobqueue.engine import memos
from jobqueue.engine.cipher import Cipher
from jobqueue.engine.sealing import resealed
from jobqueue.engine.transitions import classes, dispatching
from jobqueue.jobs.context import context
from jobqueue.jobs.definition import registry
from jobqueue.payload.templates import digest
from jobqueue.schedules.scheduler import RESEAL_EVERY, Scheduler
from jobqueue.testing.drainer import Drainer
from tests.support.envelopes import envelope_of
from tests.support.project import Project
from tests.support.servers import RedisServer

OLD, NEW = "0ld_" * 10 + "keY=", "n3w-" * 10 + "keY="

# A feature that stores users' data belongs in `test_a_dump_of_redis_holds_none_of_it`. Give it
# text that begins with "PRIVATE", and leave that stored when the dump is taken.
APP = """
    from pydantic import SecretStr

    class Mail(Job):
        text: str
        token: SecretStr = SecretStr("PRIVATE token")
        tries = 2
        backoff = 0
        keep_result = "1h"

        def handle(self) -> str:
            self.attempt.checkpoint("PRIVATE cursor")
            kept = self.step("PRIVATE step name", lambda: record("step") or "PRIVATE step result")
            if "bad" in self.text and not os.path.exists("mended.open"):
                raise ValueError(f"{self.text} with {self.token.get_secret_value()}")
            record("done", text=self.text, context=dict(self.attempt.context or {}))
            return kept

        def failed(self, error):
            record("announced", text=self.text, error=str(error))

    class SlowHook(Mail):
        def failed(self, error):
            super().failed(error)
            gate("hook")

    class Pin(Mail):
        hint: str = "PRIVATE default"
        unique = True

    class Debounced(Mail):
        unique = "all"
        debounce = "1s"

    class NamedBySecret(Mail):
        guards = [Concurrency("api:{token}", 1)]

    class OrderedBySecret(Mail):
        ordered_by = "{token}"

    class FairBySecret(Mail):
        fair_by = "{token}"

    class UniqueBySecret(Mail):
        unique = "{token}"
"""


@pytest.fixture
def app(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return project.app(APP)


@pytest.fixture
def with_keys(server):
    return lambda *keys: Client(server.url, encryption_keys=keys)


def drain(client, **options):
    return Drainer(client.store).drain(allow_failures=True, **options)


@contextmanager
def recorded_project(folder):
    """Its Redis writes an uncompressed dump, and a log of every write that it has ever made."""
    with (
        RedisServer(folder, "--rdbcompression", "no", aof=True) as server,
        Project(folder, server.url) as project,
    ):
        yield server, project


def on_disk(server):
    server.command("SAVE")
    return b"".join(path.read_bytes() for path in server.directory.rglob("*") if path.is_file())


def test_a_dump_of_redis_holds_none_of_it(tmp_path):
    with recorded_project(tmp_path) as (server, project):
        key = project.cli("keygen").stdout.strip()
        jobqueue.configure(encryption_keys=key)
        app, client = project.app(APP), Client()
        project.write('from app import *\nschedule(Mail(text="PRIVATE tick"), every=0.5)', "ticks")
        worker = project.worker("ticks", JOBQUEUE_ENCRYPTION_KEYS=key)

        with context(user="PRIVATE context"):
            succeeded = app.Mail(text="PRIVATE good").dispatch()
            failed = app.SlowHook(text="PRIVATE bad").dispatch()
        pin = app.Pin(text="PRIVATE 1234")
        pin.dispatch(delay="1h")
        app.Debounced(text="PRIVATE first").dispatch(delay="1h")
        app.Debounced(text="PRIVATE second").dispatch(delay="1h")
        jobqueue.dispatch_many([app.Mail(text="PRIVATE bulk")], queue="other", delay="1h")
        members = batch([app.Mail(text="PRIVATE member")], then=app.Mail(text="PRIVATE callback"))
        chain(app.Mail(text="PRIVATE bad link"), members).dispatch()
        assert succeeded.result(60) == "PRIVATE step result"
        assert project.records("done", text="PRIVATE good")[0].context == {
            "user": "PRIVATE context"
        }
        project.await_records("announced", 2)
        project.await_records("done", text="PRIVATE tick")

        stored = on_disk(server)
        assert b"app.SlowHook" in stored and b"ValueError" in stored, "the search can find text"
        for text in ("PRIVATE", "Traceback", key, digest(["app.Pin", pin])):
            assert text.encode() not in stored
        assert key not in worker.output
        assert b"PRIVATE default" in classes.description_of(client.store, "app.Pin")
        keyless = Client(encryption_keys=OLD).store
        assert b'"hint"' in classes.description_of(keyless, "app.Pin")

        job = client.show(failed.id)
        assert job.payload == {"text": "PRIVATE bad", "token": "**********"}
        assert job.steps == ["PRIVATE step name"]
        assert {past.message for past in (job.error, *job.errors)} == {
            "PRIVATE bad with **********"
        }
        assert job.error.traceback.endswith("ValueError: PRIVATE bad with **********\n")
        assert client.count_failed(error="bad link") == 1


def test_jobs_steps_and_results_outlast_each_change_of_keys(project, app, with_keys):
    clients = [with_keys(), with_keys(OLD), with_keys(NEW, OLD)]
    refs = []
    for client in clients:
        refs.append(client.dispatch(app.Mail(text="bad")))
        drain(client)
    project.open_gate("mended")
    clients[-1].retry_all()
    drain(clients[-1])
    assert len(project.records("step")) == len(project.records("done")) == 3
    assert {with_keys(NEW).job(ref.id).result(0) for ref in refs} == {"PRIVATE step result"}


def test_a_unique_key_holds_across_changes_of_keys(project, app, with_keys):
    keyless, before, staged, after = (with_keys(*k) for k in ([], [OLD], [OLD, NEW], [NEW, OLD]))
    for first, second in ((keyless, before), (before, after), (after, staged), (after, before)):
        ref = first.dispatch(app.Pin(text="1234"))
        assert second.dispatch(app.Pin(text="1234")).id == ref.id
        assert not second.dispatch(app.Pin(text="4321")).duplicate
        first.dispatch(app.Debounced(text="earlier"))
        second.dispatch(app.Debounced(text="later"))
        texts = [job.text for job in drain(after).succeeded]
        assert sorted(texts) == ["1234", "4321", "later"]
        assert project.leftovers() == []


def test_a_failed_job_is_not_retried_beside_its_twin_under_a_newer_key(app, with_keys):
    before, after = with_keys(OLD), with_keys(NEW, OLD)
    failed = before.dispatch(app.Pin(text="bad"))
    drain(before)
    after.dispatch(app.Pin(text="bad"))
    with pytest.raises(jobqueue.WrongState, match="same unique key"):
        after.retry(failed.id)


def test_failures_of_one_cause_stay_together_across_a_change_of_keys(app, with_keys):
    refs = []
    for number, client in enumerate((with_keys(OLD), with_keys(NEW, OLD))):
        refs.append(client.dispatch(app.Mail(text=f"bad order {number}")))
        drain(client)
    (cause,) = client.causes()
    assert (cause.count, cause.message) == (2, "bad order … with **********")

    client.forget(refs[0].id)
    for filters in ({}, {"cause": cause.id}, {"error": "order"}):
        assert [left.message for left in with_keys(NEW).causes(**filters)] == [cause.message]


@pytest.mark.parametrize("keys", [[], [NEW]], ids=["missing", "wrong"])
def test_a_worker_without_the_key_loses_nothing_and_names_the_cause(project, app, with_keys, keys):
    owner, stranger = with_keys(OLD), with_keys(*keys)
    ref = owner.dispatch(app.Mail(text="good"))
    drain(stranger, within="9m")
    assert ref.status() is State.DELAYED
    drain(stranger)
    job = stranger.show(ref.id)
    assert (job.reason, job.attempts) == ("unreadable", 0)
    assert "encrypted with the key" in job.error.message
    assert "JOBQUEUE_ENCRYPTION_KEYS" in job.error.message

    stranger.retry(ref.id)
    owner.store.skew = stranger.store.skew
    drain(owner)
    assert ref.result(0) == "PRIVATE step result"
    assert stranger.job(ref.id).status() is State.SUCCEEDED
    with pytest.raises(Undecryptable, match="encrypted with the key"):
        stranger.job(ref.id).result(0)


def test_a_hook_waits_for_a_worker_with_the_key_and_gets_the_error(project, app, with_keys):
    owner, stranger = with_keys(OLD), with_keys()
    owner.dispatch(app.SlowHook(text="bad"))
    worker = project.worker("--grace", "100ms", JOBQUEUE_ENCRYPTION_KEYS=OLD)
    project.await_records("announced")
    worker.stop()
    project.open_gate("hook")

    drain(stranger, within="11m")
    assert len(project.records("announced")) == 1
    owner.store.skew = stranger.store.skew
    drain(owner)
    assert project.records("announced")[1].error == "ValueError: bad with **********"


def test_the_tools_read_with_the_key_and_still_act_without_it(project, app, with_keys):
    owner = with_keys(OLD)
    first, second = (owner.dispatch(app.Mail(text=f"PRIVATE bad {n}")).id for n in range(2))
    drain(owner)
    environment = project.environment | {"JOBQUEUE_ENCRYPTION_KEYS": f" {NEW}, {OLD} "}
    shown = json.loads(project.cli("show", first, "--json", env=environment).stdout)
    assert shown["payload"]["text"] == "PRIVATE bad 0"
    assert "its payload is encrypted with the key" in project.cli("show", first).stdout

    for client, text in ((owner, "PRIVATE bad"), (with_keys(), "encrypted with the key")):
        web = TestClient(create_app(client, password="x"), base_url="http://localhost")
        for path in ("/failed", f"/show?id={first}"):
            assert text in web.get(path, auth=("", "x")).text

    assert first in project.cli("failed").stdout
    assert project.cli("retry", first).returncode == 0
    assert project.cli("forget", second).returncode == 0
    assert owner.count_failed() == 0
    project.client.cancel(first)
    assert project.unfinished() == 0


def test_doctor_says_which_jobs_need_a_key_or_lie_in_the_clear(app, with_keys):
    def payloads(client):
        return [(f.verdict, f.text) for f in client.doctor() if f.check == "payloads"]

    with_keys(OLD).dispatch(app.Mail(text="sealed"))
    [(verdict, text)] = payloads(with_keys(NEW))
    assert verdict == "problem" and "encrypted with the key" in text
    assert [verdict for verdict, _ in payloads(with_keys(NEW, OLD))] == ["ok"]
    with_keys().dispatch(app.Mail(text="clear"))
    [(verdict, text)] = payloads(with_keys(OLD))
    assert verdict == "warning" and "1 of 2 are not encrypted" in text

    with_keys(NEW).set_schedule("weekly", app.Mail(text="stored"), every="7d")
    verdict, text = payloads(with_keys(OLD))[0]
    assert verdict == "problem" and "the schedule 'weekly'" in text


def test_workers_move_stored_schedules_to_the_first_key(project, app, with_keys, monkeypatch):
    with_keys().set_schedule("clear", app.Mail(text="clear"), every="7d")
    store = with_keys(NEW, OLD).store
    scheduler = Scheduler(store, 10_000, [], "app", "worker")
    scheduler.fire_due()
    with_keys(OLD).set_schedule("late", app.Pin(text="late"), every="7d")
    with_keys(OLD).pause_schedule("late")
    store.skew += RESEAL_EVERY + 1
    scheduler.fire_due()

    client = with_keys(NEW)
    assert [f.verdict for f in client.doctor() if f.check == "payloads"] == ["ok"]
    assert client.schedule("late").paused
    with monkeypatch.context() as patch:
        patch.delitem(registry, "app.Pin")  # So that its stored unique key is the one to count.
        first = client.run_schedule("late")
    assert client.dispatch(app.Pin(text="late")).id == first.id
    assert client.show(first.id).payload["text"] == "late"


def test_a_tick_that_is_fired_without_the_key_knows_its_time(project, with_keys):
    app = project.app("""
        class Tick(Job):
            def handle(self):
                record("ran", at=self.attempt.scheduled_for.timestamp())
    """)
    with_keys(OLD).set_schedule("weekly", app.Tick(), every="7d")
    before = with_keys().now().timestamp()
    with_keys().run_schedule("weekly")
    project.drain(JOBQUEUE_ENCRYPTION_KEYS=OLD)
    assert before <= project.records("ran")[0].at <= with_keys().now().timestamp()


def test_a_schedule_that_is_set_while_it_is_resealed_keeps_its_new_job(app, with_keys, monkeypatch):
    client = with_keys(NEW, OLD)
    with_keys(OLD).set_schedule("weekly", app.Mail(text="old"), every="7d")

    def reseal(store, envelope):
        client.set_schedule("weekly", app.Mail(text="new"), every="7d")
        return resealed(store, envelope)

    monkeypatch.setattr("jobqueue.engine.sealing.resealed", reseal)
    Scheduler(client.store, 10_000, [], "app", "worker").fire_due()
    assert client.show(client.run_schedule("weekly").id).payload["text"] == "new"


@pytest.mark.parametrize("name", ["OrderedBySecret", "FairBySecret"])
@pytest.mark.parametrize("keys", [(), (OLD,)])
def test_a_secret_in_a_key_that_listings_show_is_refused(project, app, with_keys, name, keys):
    with pytest.raises(ConfigError, match=r"uses the secret field \{token\}"):
        with_keys(*keys).dispatch(getattr(app, name)(text="good"))
    assert project.leftovers() == []


def test_a_unique_key_from_a_secret_leaves_nothing_to_test_a_guess_with(app, with_keys):
    client, job = with_keys(OLD), app.UniqueBySecret(text="good")
    assert [client.dispatch(job).duplicate for _ in range(2)] == [False, True]
    [stored] = client.store.call("HKEYS", client.store.keys["unique"])
    assert stored.decode() != digest(["app.UniqueBySecret", [job.token]])


def test_guards_named_from_models_that_differ_only_in_a_secret_stay_apart():
    class Login(BaseModel):
        password: SecretStr

    jobs = [SimpleNamespace(login=Login(password=text)) for text in ("PRIVATE 1", "PRIVATE 2")]
    names = {Concurrency("api:{login}", 1).spec(job)["name"] for job in jobs}
    assert len(names) == 2 and "PRIVATE" not in str(names)


def test_a_secret_in_a_guards_name_is_refused_once_there_is_a_key(project, app, with_keys):
    job = app.NamedBySecret(text="good")
    with pytest.raises(ConfigError, match=r"uses the secret field \{token\}"):
        with_keys(OLD).dispatch(job)
    assert project.leftovers() == []
    assert with_keys().dispatch(job).status() is State.READY


def test_equal_data_is_sealed_differently_and_damage_is_noticed():
    cipher = Cipher([OLD])
    sealed = cipher.seal(b"data")
    assert sealed != cipher.seal(b"data")
    middle = len(sealed) - 10
    flipped = (
        sealed[:middle] + (b"B" if sealed[middle] == ord("A") else b"A") + sealed[middle + 1 :]
    )
    for damaged in (flipped, sealed[:-1], sealed[:22], sealed[:19]):
        with pytest.raises(Undecryptable, match="damaged"):
            cipher.open(damaged)


def test_what_an_earlier_release_sealed_still_opens():
    cipher = Cipher(["A" * 43 + "="])
    assert cipher.labels("data") == [
        "encrypted:0f58fade:AAAAAAAAAAAAAAAAAAAAAIjamaeY6SBhZXX/FMTFrZpE9dbF"
    ]
    assert cipher.digests("data") == ["1e59cf68c91ff3919f31da627cb16666"]


def test_a_producer_with_no_key_is_told_at_once_and_refused_after_an_hour(
    project, app, with_keys, caplog
):
    job, keyless = app.Mail(text="good"), with_keys()
    keyless.dispatch(job)
    assert "in the clear" not in caplog.text

    with_keys(OLD).dispatch(job)
    keyless.store.skew = 3590
    assert not asyncio.run(keyless.adispatch(job)).duplicate
    keyless.dispatch(job)
    [logged] = [each for each in caplog.records if "in the clear" in each.getMessage()]
    assert logged.levelname == "ERROR" and "JOBQUEUE_ENCRYPTION_KEYS" in logged.getMessage()

    keyless.store.skew = 3601
    for dispatch in (
        lambda: keyless.dispatch(job),
        lambda: asyncio.run(keyless.adispatch(job)),
        lambda: keyless.dispatch_many([job]),
        lambda: chain(job).dispatch(client=keyless),
        lambda: keyless.set_schedule("daily", job, every="1d"),
        lambda: memos.put(keyless.store, "name", "field", b"text", 1000),
    ):
        with pytest.raises(ConfigError, match="jobqueue encryption off"):
            dispatch()
    assert len(list(keyless.jobs())) == 4

    assert "Encryption is off" in project.cli("encryption", "OFF").stdout
    assert keyless.dispatch(job).status() is State.READY


def test_a_relay_encrypts_what_had_no_key_and_needs_none_for_what_had(app, with_keys):
    keyed, keyless = with_keys(OLD), with_keys()
    keyed.dispatch(app.Mail(text="first"))
    keyed.store.skew = keyless.store.skew = 3601

    for writer, relay in ((keyless, keyed), (keyed, keyless)):
        envelope = envelope_of(writer, app.Mail(text="PRIVATE"))
        dispatching.dispatch(relay.store, [envelope])

        assert b"PRIVATE" not in keyed.store.call("HGET", keyed.store.keys["jobs"], envelope.id)
        assert keyed.show(envelope.id).payload["text"] == "PRIVATE"


def test_a_payload_that_is_moved_to_another_class_does_not_run(project, app, with_keys):
    client = with_keys(OLD)
    ref, jobs = client.dispatch(app.Mail(text="good")), client.store.keys["jobs"]
    body = client.store.call("HGET", jobs, ref.id)
    client.store.call("HSET", jobs, ref.id, body.replace(b"app.Mail", b"app.SlowHook"))
    drain(client, within="1m")

    assert project.records("done") == []
    assert "moved to another class" in client.show(ref.id).unreadable


def test_a_body_that_0_2_0_sealed_with_no_class_still_runs(project, app, with_keys):
    client = with_keys(OLD)
    ref = client.dispatch(app.Mail(text="new"))
    body = b'[2,"app.Mail","default"]\n\n' + Cipher([OLD]).seal(b'\n{"text":"old"}')
    client.store.call("HSET", client.store.keys["jobs"], ref.id, body)

    assert [job.text for job in drain(client).succeeded] == ["old"]


@pytest.mark.parametrize("bad", ["", " ", OLD[:-2], OLD + "AAAA", "é" * 43, [OLD, None], 7])
def test_a_bad_key_is_refused_without_being_quoted(bad):
    with pytest.raises(ConfigError, match="jobqueue keygen") as refusal:
        jobqueue.configure(encryption_keys=bad)
    assert OLD[:20] not in str(refusal.value)


def test_cryptography_is_needed_only_with_a_key(server):
    program = f"""
import sys
sys.modules["cryptography"] = None
import jobqueue.cli
jobqueue.Client({server.url!r}).status()
jobqueue.Client({server.url!r}, encryption_keys={OLD!r})
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install "jobqueue[encryption]"' in ran.stderr.splitlines()[-1]
