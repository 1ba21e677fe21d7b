"""Checkpoints and cancellation with the `jobs` fixture."""

import asyncio

import pytest

import jobqueue
from jobqueue import ConfigError, Job, JobCancelled, Release, State, batch, chain
from jobqueue.engine.transitions import dispatching


class Counts(Job):
    trips: str = ""
    tries = 2

    def handle(self):
        for row in range(self.attempt.cursor or 0, 5):
            if row == 3 and self.trips and "tripped" not in seen:
                seen.append("tripped")
                raise {"error": OSError, "release": Release}[self.trips]
            seen.append(row)
            self.attempt.checkpoint(row + 1)


class CountsInATaskGroup(Job):
    async def handle(self):
        async with asyncio.TaskGroup() as group:
            group.create_task(self.count())

    async def count(self):
        for row in range(self.attempt.cursor or 0, 5):
            seen.append(row)
            await self.attempt.acheckpoint(row + 1)


class CancelsItself(Job):
    then: str

    def handle(self):
        assert jobqueue.Client().job(self.attempt.job_id).cancel(running=True)
        if self.then == "checkpoint":
            self.attempt.checkpoint(1)
        elif self.then != "succeed":
            raise {"fail": OSError, "release": Release}[self.then]


class Waits(Job):
    async def handle(self):
        seen.append("began")
        try:
            await asyncio.Event().wait()
        finally:
            seen.append("tidied")


seen = []


@pytest.fixture(autouse=True)
def listen():
    seen.clear()
    jobqueue.on("cancelled", lambda job: seen.append(f"cancelled {job.attempt.job_id}"))


@pytest.mark.parametrize("kind", [Counts, CountsInATaskGroup])
def test_a_job_that_is_stopped_resumes_first_and_spends_no_try(jobs, kind):
    first, second = jobqueue.dispatch_many([kind(), kind()])
    tries = jobs.drain(stop_every=2).tries
    assert seen == [*range(5)] * 2
    assert [each.id for each in tries] == [first.id] * 3 + [second.id] * 4
    assert {each.number for each in tries} == {1}


@pytest.mark.parametrize("trips", ["error", "release"])
def test_the_next_run_starts_at_the_checkpoint(jobs, trips):
    Counts(trips=trips).dispatch()
    jobs.drain()
    assert seen == [0, 1, 2, "tripped", 3, 4]
    assert not jobs.store.call("KEYS", jobs.store.keys["notes:*"])


class Row(Job):
    number: int

    def handle(self):
        seen.append(self.number)


class FansOut(Job):
    way: str
    fails_at: int | None = None
    tries = 2

    def rows(self):
        for number in range(self.attempt.cursor or 0, 23):
            if number == self.fails_at and self.attempt.number == 1:
                raise OSError
            yield Row(number=number)
            self.attempt.checkpoint(number + 1)

    async def handle(self):
        if self.way == "batch":
            batch(self.rows()).dispatch()
        elif self.way == "async":
            await jobqueue.adispatch_many(self.rows())
        else:
            jobqueue.dispatch_many(self.rows())


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(dispatching, "CHUNK_JOBS", 5)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("way", ["sync", "async"])
def test_a_job_that_is_stopped_within_its_bulk_dispatch_queues_each_job_once(jobs, way):
    ref = FansOut(way=way).dispatch()
    tries = jobs.drain(stop_every=1).tries
    assert sorted(seen) == list(range(23))
    assert sum(each.id == ref.id for each in tries) > 1


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("way", ["sync", "async", "batch"])
def test_a_checkpoint_does_not_pass_jobs_that_an_error_has_left_unsent(jobs, way):
    FansOut(way=way, fails_at=18).dispatch()
    jobs.drain()
    assert sorted(seen) == list(range(23))


def test_outside_a_worker_the_cursor_is_kept_in_memory():
    job = Counts()
    job.handle()
    assert (job.attempt.cursor, job.attempt.stopping) == (5, False)


@pytest.mark.parametrize("value", [object(), "x" * 70_000], ids=["type", "size"])
def test_a_value_that_cannot_be_stored_fails_the_job(value):
    with pytest.raises(jobqueue.Fail, match="checkpoint"):
        Counts().attempt.checkpoint(value)


def test_stop_every_is_a_positive_number(jobs):
    with pytest.raises(ConfigError, match="stop_every"):
        jobs.drain(stop_every=0)


@pytest.mark.parametrize("then", ["checkpoint", "fail", "release"])
def test_a_cancelled_job_is_not_run_again_however_its_run_ends(jobs, then):
    ref = CancelsItself(then=then).dispatch()
    flow = batch([CancelsItself(then=then)]).dispatch()
    tries = jobs.drain().tries
    assert len(tries) == 2
    assert (type(tries[0].error) is JobCancelled) == (then == "checkpoint")
    assert seen[0] == f"cancelled {ref.id}" and len(seen) == 2
    assert flow.progress().cancelled == 1
    assert not jobs.store.call("EXISTS", jobs.store.keys["cancelling"], jobs.store.keys["jobs"])


def test_a_success_that_comes_first_stands(jobs):
    flow = batch([CancelsItself(then="succeed")]).dispatch()
    jobs.drain()
    assert (flow.status(), seen) == (State.SUCCEEDED, [])
    assert not jobs.store.call("EXISTS", jobs.store.keys["cancelling"])


def test_cancelling_a_job_that_has_not_started_fires_the_event_at_once(jobs):
    ref = Counts().dispatch(delay="1h")
    assert ref.cancel(running=True)
    assert not ref.cancel(running=True)
    assert seen == [f"cancelled {ref.id}"]


def test_cancelling_a_workflow_can_stop_its_running_member(jobs):
    async def main():
        flow = await chain(batch([Waits()]), Counts()).adispatch()
        draining = asyncio.create_task(jobs.adrain())
        while not seen:
            await asyncio.sleep(0.01)
        assert await flow.acancel(running=True)
        return flow, await draining

    flow, drained = asyncio.run(main())
    assert seen == ["began", "tidied", f"cancelled {drained.tries[0].id}"]
    assert flow.status() is State.CANCELLED
