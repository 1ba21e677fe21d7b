"""Chains and batches on a real Redis, run one job at a time."""

import asyncio

import pytest

from jobqueue import (
    ConfigError,
    Job,
    JobFailed,
    NotFound,
    PayloadError,
    State,
    WrongState,
    batch,
    chain,
)
from jobqueue.engine.transitions import dispatching
from jobqueue.engine.transitions.holder import Holder, Report
from jobqueue.testing import Drainer

broken = set()


class Part(Job):
    label: str
    tries = 1

    def handle(self):
        if self.label in broken:
            raise OSError(self.label)


def parts(labels):
    return [Part(label=label) for label in labels]


CALLBACKS = {name: Part(label=name) for name in ("then", "catch", "always")}


@pytest.fixture
def drain(project):
    """Drains, and returns the labels of what succeeded. `drain.ids` maps labels to ids."""

    def drain(failing="", **options):
        broken.clear()
        broken.update(failing)
        drained = Drainer(project.client.store).drain(allow_failures=True, **options)
        drain.ids |= {each.job.label: each.id for each in drained.tries}
        return [job.label for job in drained.succeeded]

    drain.ids = {}
    return drain


def waiting_id(project, label):
    store = project.client.store
    return next(
        id.decode()
        for id in store.call("HKEYS", store.keys["jobs"])
        if project.client.show(id.decode()).payload["label"] == label
    )


def test_a_failure_stops_a_chain_and_retrying_that_job_resumes_it(project, drain):
    ref = chain(*parts("abc"), **CALLBACKS).dispatch()
    assert drain(failing="b") == ["a", "catch", "always"]
    progress = ref.progress()
    assert (progress.state, progress.succeeded, progress.pending) == (State.FAILED, 1, 1)
    with pytest.raises(JobFailed, match="1 failed"):
        ref.result()

    project.client.retry(drain.ids["b"])
    assert ref.status() is State.RUNNING
    assert drain() == ["b", "c", "then"]
    assert ref.result().succeeded == 3
    assert project.leftovers() == []


def test_forgetting_a_failed_link_cancels_the_rest(project, drain):
    ref = chain(*parts("ab")).dispatch()
    drain(failing="a")
    project.client.forget(drain.ids["a"])
    assert (drain(), ref.status(), project.leftovers()) == ([], State.CANCELLED, [])


def test_a_cancelled_link_ends_its_chain_there(project, drain):
    ref = chain(*parts("abcd")).dispatch()
    project.client.cancel(waiting_id(project, "c"))
    assert (drain(), ref.status(), project.leftovers()) == (["a", "b"], State.CANCELLED, [])


@pytest.mark.parametrize("filters", [{}, {"job": "Part"}])
def test_cancelling_in_bulk_counts_every_link_of_a_long_chain(project, filters):
    chain(*parts("a" * 450)).dispatch()
    holder = Holder(project.client.store, "holder", lease=600)
    running = holder.exchange(Report(), want=1).ids

    def finish_the_first_link(_):
        if running:
            holder.exchange(Report(succeeded=[running.pop()]), want=0)

    assert project.client.cancel_all(progress=finish_the_first_link, **filters) == 449


def test_each_callback_is_queued_once_however_often_members_fail(project, drain):
    batch(parts("abc"), **CALLBACKS).dispatch()
    assert drain(failing="ab") == ["c", "catch", "always"]
    project.client.retry_all(rate=None)
    assert drain(failing="b") == ["a"]
    project.client.retry(drain.ids["b"])
    assert drain() == ["b", "then"]
    assert project.leftovers() == []


def test_a_member_that_awaits_its_redrive_has_not_failed(project, drain):
    class Redriven(Part):
        redrive = "1h"

    batch([Redriven(label="a")], **CALLBACKS).dispatch()
    assert drain(failing="a", within="30m") == []
    assert drain() == ["a", "then", "always"]


def test_a_cancelled_member_rules_out_then_but_not_always(project, drain):
    ref = batch(parts("ab"), **CALLBACKS).dispatch()
    project.client.cancel(waiting_id(project, "a"))
    assert (drain(), ref.status(), project.leftovers()) == (["b", "always"], State.CANCELLED, [])


def test_an_empty_batch_succeeds_when_its_time_comes(project, drain):
    ref = batch([], **CALLBACKS).dispatch(delay="1h")
    assert (drain(within="59m"), ref.status()) == ([], State.WAITING)
    assert (drain(), ref.status()) == (["then", "always"], State.SUCCEEDED)
    drain(within="61m")
    with pytest.raises(NotFound, match="kept for an hour"):
        ref.progress()


def test_workflows_nest_across_queues(project, drain):
    class Elsewhere(Part):
        queue = "other"

    a, b, c, z = parts("abcz")
    chain(a, batch([chain(b, Elsewhere(label="x")), batch([]), c]), z).dispatch()
    first = drain(queue="default")
    assert (first[0], sorted(first)) == ("a", ["a", "b", "c"])
    assert drain(queue="other") == ["x"]
    assert drain(queue="default") == ["z"]
    assert project.leftovers() == []


def test_cancelling_reaches_a_nested_chain_that_a_failure_has_stalled(project, drain):
    ref = batch([batch([chain(*parts("ab"))])]).dispatch()
    drain(failing="a")
    assert ref.cancel() and not ref.cancel()
    assert project.unfinished() == 0
    with pytest.raises(WrongState, match="stays failed: the workflow has been cancelled"):
        project.client.retry(drain.ids["a"])
    assert list(project.client.retry_all().blocked) == [drain.ids["a"]]
    assert (drain(), project.client.count_failed()) == ([], 1)
    project.client.forget(drain.ids["a"])
    assert project.leftovers() == []


def test_a_nested_workflow_can_be_cancelled_before_its_turn(project, drain):
    a, b, c, d = parts("abcd")
    ref = chain(a, b, batch([c], **CALLBACKS), d).dispatch()
    project.client.cancel(project.client.show(waiting_id(project, "c")).workflow)
    assert (drain(), ref.status(), project.leftovers()) == (["a", "b"], State.CANCELLED, [])


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(dispatching, "CHUNK_JOBS", 2)


def test_nothing_runs_before_a_slow_producer_is_done(project, drain, small_chunks):
    def slowly():
        for part in parts("abcdef"):
            yield part
            assert drain(within="1m") == []
        assert project.unfinished() > 0

    batch(slowly(), then=Part(label="then")).dispatch()
    assert drain() == [*"abcdef", "then"]


def test_a_producer_that_fails_midway_leaves_nothing(project, drain, small_chunks):
    class Loose(Part):
        data: object

    with pytest.raises(PayloadError):
        batch([*parts("abcdef"), Loose(label="g", data=(1,))], **CALLBACKS).dispatch()
    assert (project.leftovers(), drain()) == ([], [])


def test_a_producer_that_is_stopped_at_its_last_part_leaves_the_workflow_whole(
    drain, small_chunks, monkeypatch
):
    store_in = dispatching.store_in

    def interrupted(store, envelopes, delivery):
        duplicates = store_in(store, envelopes, delivery)
        if delivery.part.is_last:
            raise TimeoutError
        return duplicates

    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr(dispatching, "store_in", interrupted)
        batch(parts("abc")).dispatch(idempotency_key="import")
    assert batch(parts("abc")).dispatch(idempotency_key="import").duplicate
    assert drain() == [*"abc"]


def test_a_producer_learns_that_a_part_it_is_still_sending_was_cancelled(project, small_chunks):
    client = project.client

    def slowly():
        yield from parts("abcdef")
        innermost = client.show(client.show(waiting_id(project, "a")).workflow)
        client.cancel(innermost.workflow)
        yield from parts("gh")

    with pytest.raises(WrongState, match="cancelled while it was being dispatched"):
        batch([batch([batch(slowly())])]).dispatch()
    assert project.leftovers() == []


def test_a_workflow_does_not_start_without_a_part_that_redis_lost(
    project, server, small_chunks, drain
):
    def interrupted():
        yield from parts("abcdef")
        server.command("SAVE")
        yield from parts("ghijkl")
        server.kill()
        server.start()
        yield from parts("mn")

    with pytest.raises(WrongState, match="Redis lost part of the workflow"):
        batch(interrupted(), **CALLBACKS).dispatch()
    assert (project.leftovers(), drain()) == ([], [])


def test_an_iterator_cannot_be_dispatched_twice_but_a_list_can(project, drain):
    once, again = batch(iter(parts("a"))), batch(parts("b"))
    for workflow in (once, again, again):
        workflow.dispatch()
    with pytest.raises(ConfigError, match="used up"):
        once.dispatch()
    assert drain() == ["a", "b", "b"]


def test_the_async_forms(project, drain):
    async def use():
        done, cancelled = [await chain(*parts(each)).adispatch() for each in ("ab", "cd")]
        assert await cancelled.acancel()
        assert await asyncio.to_thread(drain) == ["a", "b"]
        assert await done.aresult() == await done.aprogress()
        return await done.astatus(), await cancelled.astatus()

    assert asyncio.run(use()) == (State.SUCCEEDED, State.CANCELLED)


class Bare(Job):
    def handle(self): ...


class Unique(Bare):
    unique = True


def nested(depth):
    return batch([nested(depth - 1)] if depth > 1 else [])


@pytest.mark.parametrize(
    ("build", "remedy"),
    [
        (lambda: batch(Bare()), "Pass jobs"),
        (lambda: batch([Bare]), "Pass an instance"),
        (lambda: batch([], then=print), "then is .* Pass an instance of a job"),
        (lambda: chain([Bare()]), r"chain\(\*jobs\)"),
        (lambda: chain(Bare(), Unique()), "unique = False"),
        (lambda: nested(17), "at most 16 deep"),
    ],
)
def test_a_malformed_workflow_is_refused_with_a_remedy(jobs, build, remedy):
    with pytest.raises(ConfigError, match=remedy):
        build().dispatch()
    assert jobs.client.status().queues == {}
