"""What a library builds on: memos, default settings, `app_loaded` and `thread_safe`."""

import pytest

import jobqueue
from jobqueue import Memo, settings
from tests.support.waiting import wait_until


def test_a_memo_counts_its_fields_and_expires(project):
    memo = Memo("tally")
    assert [memo.put(field, "encrypted:é", keep="1m") for field in "aab"] == [1, 1, 2]
    assert memo.read() == {"a": "encrypted:é", "b": "encrypted:é"}
    assert Memo("other").read() == {}

    memo.put("c", "", keep="50ms")
    wait_until(lambda: not memo.read())


def test_a_memo_is_encrypted_and_limited(project):
    jobqueue.configure(encryption_keys=project.cli("keygen").stdout.strip(), max_payload=100)
    memo, store = Memo("tally"), project.client.store
    memo.put("a", "private", keep="1m")

    [key] = store.call("KEYS", store.keys["memo:*"])
    assert b"private" not in store.call("HGET", key, "a")
    assert memo.read() == {"a": "private"}
    with pytest.raises(jobqueue.PayloadError):
        memo.put("a", "x" * 101, keep="1m")


def test_a_librarys_defaults_beat_only_redis_url(monkeypatch):
    monkeypatch.setenv("REDIS_URL", "redis://cache")
    jobqueue.configure_defaults(lambda: {"url": "redis://library"})
    assert settings.current().url == "redis://library"

    monkeypatch.setenv("JOBQUEUE_URL", "redis://user")
    assert settings.peek().url == "redis://user"


@pytest.mark.parametrize(("flags", "concurrency"), [((), 1), (("--concurrency", 3), 3)])
def test_a_class_that_is_not_thread_safe_sets_the_default(project, flags, concurrency):
    project.write("""
        import threading

        @jobqueue.on("app_loaded")
        def define():
            @task(thread_safe=False, job_name="late")
            def late():
                record("ran", is_main=threading.current_thread() is threading.main_thread())

            schedule(late.job(), every="100ms")
    """)
    worker = project.worker(*flags)

    assert project.await_records("ran")[0].is_main == (concurrency == 1)
    [record] = wait_until(lambda: project.client.status().workers)
    assert record.concurrency == concurrency
    assert "Warning" not in worker.output
