import asyncio
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest
from pydantic import ValidationError

import jobqueue
from jobqueue import ConfigError, IncompatibleFormat, Job, PayloadError, State, Unavailable
from jobqueue.engine.connection.link import MAX_CONNECTIONS, Link
from jobqueue.engine.transitions import dispatching
from jobqueue.jobs import events
from tests.support.proxy import Proxy
from tests.support.servers import reserve_port


class Note(Job):
    value: Any = None

    def handle(self):
        pass


def counts(project, queue="default"):
    status = project.client.status().queues[queue]
    return status.ready, status.delayed


def test_jobs_are_dispatched_now_later_and_to_a_named_queue(project):
    at = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=2)
    now, later, timed = Note().dispatch(), Note().dispatch(delay="10 MIN"), Note().dispatch(at=at)
    past = Note().dispatch(at=at - timedelta(days=1), queue=" Mail")
    assert [ref.status() for ref in (now, later, timed, past)] == [
        State.READY,
        State.DELAYED,
        State.DELAYED,
        State.READY,
    ]
    assert project.client.show(timed.id).due_at == at
    assert (counts(project), counts(project, "mail")) == ((1, 2), (1, 0))


def test_a_lone_job_is_not_taken_for_an_empty_list(project):
    class Ping(Job):
        def handle(self): ...

    with pytest.raises(ConfigError, match=r"got Ping\(\)\. Pass jobs"):
        jobqueue.dispatch_many(Ping())


def test_async_code_dispatches(project):
    async def dispatch():
        one, many = await Note().adispatch(), await jobqueue.adispatch_many([Note(), Note()])
        return [await ref.astatus() for ref in (one, *many)]

    assert asyncio.run(dispatch()) == [State.READY] * 3


class UniqueNote(Note):
    unique = True


def dispatch_together(dispatches):
    async def main():
        return await asyncio.gather(*dispatches, return_exceptions=True)

    return asyncio.run(main())


def test_coroutines_share_calls_and_each_gets_its_own_answer(project, server):
    async def let_redis_answer():
        server.command("CLIENT", "UNPAUSE")

    Note().dispatch()
    server.command("CONFIG", "RESETSTAT")
    # Or the first call could be over before the others have joined the line.
    server.command("CLIENT", "PAUSE", 60_000, "WRITE")
    dispatches = [UniqueNote(value=n % 60).adispatch() for n in range(100)]
    *refs, _ = dispatch_together([*dispatches, let_redis_answer()])
    assert server.info("commandstats")["cmdstat_fcall"]["calls"] == 2
    assert [ref.duplicate for ref in refs] == [False] * 60 + [True] * 40
    assert [ref.id for ref in refs[60:]] == [ref.id for ref in refs[:40]]


def test_a_refused_dispatch_does_not_harm_those_that_shared_its_call(project):
    store = project.client.store
    store.call("SADD", store.keys["queue_names"], "default", *(f"q{n}" for n in range(999)))
    queues = ["default", "default", "one-too-many", "default"]
    results = dispatch_together([Note().adispatch(queue=queue) for queue in queues])
    assert [isinstance(each, ConfigError) for each in results] == [False, False, True, False]
    assert counts(project) == (3, 0)


def test_a_cancelled_dispatch_does_not_harm_those_behind_it(project):
    async def main():
        tasks = [asyncio.create_task(Note(value=n).adispatch()) for n in range(4)]
        await asyncio.sleep(0)
        tasks[0].cancel()
        tasks[2].cancel()
        return await tasks[1], await tasks[3]

    assert [project.client.show(ref.id).payload["value"] for ref in asyncio.run(main())] == [1, 3]
    assert counts(project)[0] in (2, 3)  # The first was already on its way.


def test_all_who_wait_hear_of_an_outage_and_later_calls_work(project, server):
    async def main():
        server.kill()
        dispatches = [Note().adispatch() for _ in range(5)]
        errors = await asyncio.gather(*dispatches, return_exceptions=True)
        server.start()
        await Note().adispatch()
        return errors

    assert [type(error) for error in asyncio.run(main())] == [Unavailable] * 5
    assert counts(project) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"at": datetime(2030, 1, 1)}, "time zone"),
        ({"at": "tomorrow"}, "must be a datetime"),
        ({"at": datetime(2999, 1, 1, tzinfo=UTC)}, "within the next 10 years"),
        ({"at": datetime.now(UTC), "delay": 1}, "Use one of them"),
        ({"delay": "10 mintes"}, "10 mintes"),
        ({"priority": 101}, "from -100 to 100"),
        ({"priority": "high"}, "whole number"),
        ({"priority": True}, "whole number"),
        ({"expires": 0}, "above zero"),
        ({"expires": "soon"}, "expires 'soon' is not a duration"),
        ({"queue": ""}, "not a queue name"),
    ],
)
def test_bad_arguments_are_refused_before_redis_is_asked(arguments, complaint):
    jobqueue.configure(f"redis://127.0.0.1:{reserve_port().getsockname()[1]}")
    with pytest.raises(ConfigError, match=complaint):
        Note().dispatch(**arguments)


def test_a_misspelt_argument_is_refused():
    with pytest.raises(TypeError, match=r"no argument 'dealy'\. It takes delay, at"):
        Note().dispatch(dealy=5)


def test_every_kind_of_dispatch_carries_its_priority_and_expiry():
    held = []
    events.deferrers.append(lambda outgoing: not held.append(outgoing))
    Note().dispatch(priority=5, expires="1m")
    jobqueue.dispatch_many([Note()], priority=5, expires="1m")
    jobqueue.chain(Note(), then=Note()).dispatch(priority=5, expires="1m")
    states = [each.options["state"] for call in held for each in call.envelopes if each.body]
    assert states == [{"priority": 5, "start_within": 60_000}] * 4
    Note().dispatch(priority=0, expires=None)
    assert held[-1].envelopes[0].options == {}


def test_only_instances_with_a_handle_can_be_dispatched(project):
    class Abstract(Job):
        pass

    with pytest.raises(ConfigError, match="defines no handle"):
        Abstract().dispatch()
    with pytest.raises(ConfigError, match="is not a job"):
        jobqueue.dispatch_many([Note])


def test_bulk_refs_come_in_order(project):
    refs = jobqueue.dispatch_many(Note(value=n) for n in range(1200))
    assert len(refs) == counts(project)[0] == 1200
    assert [project.client.show(refs[i].id).payload["value"] for i in (0, 700, -1)] == [
        0,
        700,
        1199,
    ]


def test_a_list_with_one_bad_job_queues_nothing(project):
    with pytest.raises(PayloadError):
        jobqueue.dispatch_many([*[Note()] * 1200, Note(value=object())])
    assert project.leftovers() == []


def test_an_iterator_that_goes_bad_says_what_was_queued(project):
    jobs = (Note(value=object() if n == 1200 else n) for n in range(2000))
    with pytest.raises(PayloadError, match="The first 1,000 jobs were queued") as raised:
        jobqueue.dispatch_many(jobs)
    assert len(raised.value.queued) == counts(project)[0] == 1000


@dataclass(frozen=True)
class FrozenError(Exception):
    pass


def notes_until(count, error):
    yield from (Note(value=n) for n in range(count))
    raise error


@pytest.mark.parametrize("kind", [KeyError, FrozenError])
def test_an_iterators_own_error_says_what_was_queued(project, kind):
    with pytest.raises(kind) as raised:
        jobqueue.dispatch_many(notes_until(1200, kind()))
    assert raised.value.__notes__ == ["The first 1,000 jobs were queued."]
    assert len(raised.value.queued) == counts(project)[0] == 1000
    assert project.client.show(raised.value.queued[-1].id).payload == {"value": 999}


def test_an_interrupted_bulk_dispatch_says_what_was_queued(project):
    """Unlike an error, an interruption does not wait for the call that is under way."""
    with pytest.raises(KeyboardInterrupt) as raised:
        jobqueue.dispatch_many(notes_until(1200, KeyboardInterrupt()))
    queued, [note] = len(raised.value.queued), raised.value.__notes__
    in_doubt = 500 if "any of the next 500 may have been" in note else 0
    assert note.startswith(f"The first {queued:,} jobs were queued")
    assert len(list(project.client.jobs())) in (queued, queued + in_doubt)


def test_an_invalid_job_in_an_async_bulk_dispatch_says_what_was_queued(project):
    jobs = (Note(unknown=1) if n == 700 else Note() for n in range(800))
    with pytest.raises(ValidationError) as raised:
        asyncio.run(jobqueue.adispatch_many(jobs))
    assert len(raised.value.queued) == counts(project)[0] == 500


def test_an_iterators_error_in_a_transaction_says_that_nothing_was_queued(project, monkeypatch):
    monkeypatch.setattr(events, "deferrers", [lambda outgoing: outgoing.encode_all()])
    with pytest.raises(KeyError) as raised:
        jobqueue.dispatch_many(notes_until(700, KeyError()))
    assert len(raised.value.queued) == 0


def test_the_error_of_a_bulk_dispatch_can_leave_its_process(project):
    with pytest.raises(KeyError) as raised:
        jobqueue.dispatch_many(notes_until(700, KeyError()))
    copied = pickle.loads(pickle.dumps(raised.value))
    assert list(copied.queued) == [ref.id for ref in raised.value.queued]


def test_a_bulk_dispatch_that_loses_redis_says_which_jobs_are_in_doubt(project, monkeypatch):
    dispatch = dispatching.dispatch

    def losing_the_second_reply(store, jobs, delivery):
        duplicates = dispatch(store, jobs, delivery)
        if len(jobs) < 500:
            raise Unavailable("No reply came.")
        return duplicates

    monkeypatch.setattr(dispatching, "dispatch", losing_the_second_reply)
    with pytest.raises(Unavailable, match="first 500 jobs were queued, and any of the next 200"):
        jobqueue.dispatch_many(Note() for _ in range(700))


def test_dispatched_listeners_see_the_id_and_cannot_harm_the_dispatch(project):
    seen = []

    async def note(job):
        seen.append(job.attempt.job_id)

    jobqueue.on("dispatched", lambda job: 1 / 0)
    jobqueue.on("dispatched", note)
    refs = [Note().dispatch(), *jobqueue.dispatch_many([Note(), Note()])]
    assert seen == [ref.id for ref in refs]


def test_redis_out_of_reach_is_reported_without_its_password():
    jobqueue.configure(f"redis://:hunter2@127.0.0.1:{reserve_port().getsockname()[1]}")
    with pytest.raises(Unavailable, match="is unavailable") as raised:
        Note().dispatch()
    assert "hunter2" not in str(raised.value)


def test_namespaces_do_not_see_each_other(project, server):
    other = jobqueue.Client(server.url, "other")
    ref = other.dispatch(Note())
    assert (ref.status(), project.client.job(ref.id).status()) == (State.READY, State.UNKNOWN)


def test_a_namespace_in_a_newer_format_is_left_alone(project, server):
    server.command("HSET", "{jobqueue}:meta", "format", 3)
    with pytest.raises(IncompatibleFormat, match=r"format '3'.*Upgrade"):
        Note().dispatch()
    assert server.command("DBSIZE") == 1


def test_the_number_of_queues_is_limited(project):
    for n in range(1000):
        Note().dispatch(queue=f"q{n}")
    with pytest.raises(ConfigError, match="at most 1000 queues"):
        Note().dispatch(queue="one-more")
    assert project.unfinished() == 1000


def test_a_generator_may_dispatch_and_raise_while_an_earlier_chunk_is_on_its_way(project):
    def notes():
        for n in range(1000):
            if n == 500:
                Note(value="inner").dispatch()
            yield Note(value=n)
        raise ConnectionResetError("the app's own")

    with pytest.raises(ConnectionResetError, match="the app's own"):
        jobqueue.dispatch_many(notes())
    assert counts(project) == (1001, 0)


def test_a_slow_generator_leaves_its_chunk_the_time_to_be_sent_again(project, server, monkeypatch):
    deliver = Link._deliver
    monkeypatch.setattr(Link, "_deliver", lambda *given: deliver(*given[:-1], patience=1))

    def notes():
        yield from (Note(value=n) for n in range(500))
        time.sleep(1.2)  # Longer than a dispatch goes on trying.
        yield Note()

    with Proxy(server.port) as proxy, jobqueue.Client(proxy.url) as client:
        client.dispatch(Note())
        proxy.drop_next_reply()
        client.dispatch_many(notes())
    assert counts(project) == (502, 0)


def test_generators_that_wait_do_not_take_up_every_connection(project):
    all_are_waiting = threading.Barrier(MAX_CONNECTIONS)

    def notes():
        yield from (Note(value=n) for n in range(500))
        all_are_waiting.wait(20)
        Note(value="inner").dispatch()

    with ThreadPoolExecutor(MAX_CONNECTIONS) as threads:
        list(threads.map(jobqueue.dispatch_many, [notes() for _ in range(MAX_CONNECTIONS)]))
    assert counts(project) == (501 * MAX_CONNECTIONS, 0)
