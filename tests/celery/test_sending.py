"""What is settled when a call is sent, also by a process that lacks the task."""

APP = """
from celery import Celery
from tests.support.ledger import record
app = Celery("app", backend="redis://")

plain = app.task(name="plain")(lambda *_: None)
once = app.task(name="once", unique=True)(lambda *_: None)
broken = app.task(name="broken")(lambda: 1 / 0)

log_in = app.task(name="log_in", unique=True)(lambda password: record("logged in"))

@app.task(name="connect")
def connect(user, password):
    record("connected", length=len(password))
    assert len(password) > 3, password

@app.task(name="alert")
def alert(request, exc, traceback, api_key):
    record("alerted", length=len(api_key))
"""

CALLS = """
import jobqueue, pytest
from celery import Celery, chord, group, signature
app = Celery("caller", backend="redis://")
plain, once = signature("plain"), signature("once")
keyed = plain.clone(idempotency_key="k")
earlier = len(list(jobqueue.Client().jobs()))

for call in (
    plain | once | plain,
    plain | keyed | plain,
    plain | group(plain, once) | plain,
    plain | once.clone(link=plain),
    (plain | once).set(link=plain),
    plain.clone(link=once | plain),
    plain.clone(link_error=once | plain),
    chord([plain, once], plain),
    group(plain, plain | once | plain),
):
    with pytest.raises(jobqueue.ConfigError, match="might be dropped"):
        call.delay()
    assert len(list(jobqueue.Client().jobs())) == earlier, call
(plain | once).delay(), (plain | group(once, keyed)).delay(), plain.apply_async(link=once)
"""


def test_a_link_that_might_be_dropped_is_refused_with_its_chain(project, write, python):
    write(APP), write(CALLS, "calls")
    project.drain()
    python("import calls")
    project.drain()
    python("import app, calls")
    project.drain()
    assert not list(project.client.failed())


def test_a_positional_secret_is_masked_without_the_app(project, write, python):
    write(APP)
    ids = python("from app import *; print(*(connect.delay(n, 'bad').job_id for n in 'ab'))")
    project.drain()
    first, second = ids.split()
    project.client.retry(first, set={"args.1": "hunter2"})
    project.client.retry(second, set={"args": ["b", "hunter33"]})
    project.client.send("connect", {"args": ["c", "hunter444"]})
    write("from celery import Celery; Celery().send_task('log_in', ['hunter5'])", "caller")
    python("import caller, app; app.log_in.delay('hunter5')")

    assert "hunter" not in repr(list(project.client.jobs()))
    project.drain()
    assert sorted(each.length for each in project.records("connected")) == [3, 3, 7, 8, 9]
    assert len(project.records("logged in")) == 1  # Both callers have made the same key.
    assert "hunter" not in repr([project.client.show(id) for id in (first, second)])


def test_a_positional_secret_of_an_error_callback_is_masked(project, write, python):
    write(APP)
    python("""
        from app import *
        broken.apply_async(link_error=alert.s("hunter2"))
        (plain.s() | broken.si().on_error(alert.s("hunter33"))).delay()
    """)

    assert "hunter" not in repr(list(project.client.jobs()))
    project.drain()
    assert sorted(each.length for each in project.records("alerted")) == [7, 8]


def test_a_default_that_holds_a_secret_is_not_published(project, write, python, server):
    write("""
        from celery import Celery
        from tests.support.ledger import record
        app = Celery("app")

        @app.task(name="call", unique="{path}")
        def call(path, api_key="hunter2"):
            record("called", length=len(api_key))

        @app.task(name="fetch", unique="{path}")
        def fetch(path, headers={"Authorization": "hunter33"}):
            record("called", length=len(headers["Authorization"]))
    """)
    project.drain()
    with server.client() as redis:
        redis.config_set("rdbcompression", "no")
        stored = b"".join(redis.dump(key) or b"" for key in redis.scan_iter())
        redis.config_set("rdbcompression", "yes")
    write("from celery import Celery; app = Celery('caller')", "caller")
    python("from caller import app; app.send_task('call', ['/']), app.send_task('fetch', ['/'])")
    project.drain()

    assert b"api_key" in stored and b"hunter" not in stored
    assert sorted(each.length for each in project.records("called")) == [7, 8]
