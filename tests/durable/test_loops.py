"""Loops that wait in their rows, and resume at a checkpoint."""

from contextlib import suppress
from functools import partial

import pytest

from jobqueue import Fail, Job, JobFailed
from tests.durable.test_waits import Does, deploy

DAY = 24 * 3600


class Pay(Job):
    def handle(self) -> None: ...


def error_of(client, ref):
    return client.show(ref.id).error.message


def test_no_row_gets_the_signal_of_an_earlier_one(client, drain):
    answers = []

    @deploy
    def handle(attempt):
        attempt.wait_for("approval")  # For the whole job.
        for row in range(attempt.cursor or 0, 4):
            answer = attempt.wait_for("approval")
            attempt.step(f"pay:{row}", lambda row=row, answer=answer: answers.append((row, answer)))
            attempt.checkpoint(row + 1)

    ref = Does().dispatch()
    for answer in ["all", True, False, None, True]:
        ref.signal("approval", answer)
        drain()
    assert answers == [(0, True), (1, False), (2, None), (3, True)]
    assert ref.status() == "succeeded"


@pytest.mark.parametrize("order", ["checkpoint first", "sleep first", "checkpoint at the top"])
def test_each_row_has_its_own_sleep(client, drain, order):
    began, days = client.store.now(), []

    def charge():
        days.append(round((client.store.now() - began) / DAY))

    @deploy
    def handle(attempt):
        for month in range(attempt.cursor or 0, 4):
            if order == "checkpoint at the top":
                attempt.checkpoint(month)
            attempt.step(f"charge:{month}", charge)
            if order == "checkpoint first":
                attempt.checkpoint(month + 1)
            attempt.sleep("month", "30d")
            if order == "sleep first":
                attempt.checkpoint(month + 1)

    Does().dispatch()
    drain()
    assert days == [0, 30, 60, 90]


def test_a_stop_does_not_skip_the_sleep_of_a_loop_that_sleeps_after_its_checkpoints(client, drain):
    began, days = client.store.now(), []

    @deploy
    def handle(attempt):
        for day in range(attempt.cursor or 0, 3):
            days.append(round((client.store.now() - began) / DAY))
            attempt.checkpoint(day + 1)
            attempt.sleep("day", "1d")

    Does().dispatch()
    drain(within="1h")
    drain(stop_every=1)
    assert days == [0, 1, 2]


@pytest.mark.parametrize("work", ["step", "run"])
@pytest.mark.parametrize("checkpoint_first", [False, True])
def test_a_row_that_was_skipped_for_its_name_is_never_counted_as_done(
    client, drain, work, checkpoint_first
):
    @deploy
    def handle(attempt):
        for row in range(attempt.cursor or 0, 3):
            if not checkpoint_first:
                attempt.sleep("pause", "1m")
            attempt.step("pay", int) if work == "step" else attempt.run("pay", Pay())
            attempt.checkpoint(row + 1)
            if checkpoint_first:
                attempt.sleep("pause", "1m")

    ref = Does().dispatch()
    for _ in range(2):
        drain(allow_failures=True)
        assert "'pay' was done for an earlier row" in error_of(client, ref)
        assert client.checkpoint(ref.id) == "1"
        client.retry(ref.id)


def test_a_loop_whose_checkpoint_cuts_off_its_signal_fails(client, drain):
    rows = []

    @deploy
    def handle(attempt):
        for row in range(attempt.cursor or 0, 9):
            rows.append(row)
            attempt.checkpoint(row + 1)
            attempt.wait_for("go on")

    ref = Does().dispatch()
    for _ in range(2):
        drain()
        ref.signal("go on")
    drain(allow_failures=True)
    assert rows == [0, 1, 2, 3]
    assert "Set the checkpoint after the wait" in error_of(client, ref)


@pytest.mark.parametrize("stop_every", [None, 1])
def test_a_wait_after_a_loop_that_has_found_new_rows_gets_its_signal(client, drain, stop_every):
    rows = [1, 2]

    @deploy
    def handle(attempt):
        for row in rows[attempt.cursor or 0 :]:
            attempt.checkpoint(row)
        return attempt.wait_for("approval")

    ref = Does().dispatch()
    drain()
    rows += [3, 4]
    ref.signal("approval", True)
    drain(stop_every=stop_every)
    assert ref.result() is True


@pytest.mark.parametrize("is_for_each_row", [False, True])
def test_a_wait_that_may_be_for_the_job_or_for_a_row_is_not_guessed_at(
    client, drain, is_for_each_row
):
    paid = []

    def pay_rows(attempt, start, answer):
        for row in range(start or 0, 2):
            paid.append(attempt.wait_for("approval") if is_for_each_row else answer)
            attempt.checkpoint(row + 1)

    @deploy
    def handle(attempt):
        start = attempt.cursor
        pay_rows(attempt, start, is_for_each_row or attempt.wait_for("approval"))

    ref = Does().dispatch()
    ref.signal("approval", "first")
    drain(stop_every=1, allow_failures=True)
    assert "before the job reads its cursor" in error_of(client, ref)

    if not is_for_each_row:

        @deploy
        def mended(attempt):
            answer = attempt.wait_for("approval")
            pay_rows(attempt, attempt.cursor, answer)

    ref.signal("approval", "second")
    client.retry(ref.id)
    drain()
    assert paid == ["first", "second" if is_for_each_row else "first"]


def test_waits_after_the_loop_are_replayed(client, drain):
    @deploy
    def handle(attempt):
        start = attempt.cursor or 0
        attempt.step("open", int)
        for row in range(start, 3):
            attempt.checkpoint(row + 1)
        answer = attempt.wait_for("approval")
        attempt.sleep("cool off", "1d")
        return answer

    ref = Does().dispatch()
    drain(stop_every=2)
    ref.signal("approval", True)
    drain()
    assert ref.result() is True


@pytest.mark.parametrize("resumes_by", ["checkpoint", "an outer step"])
def test_a_retry_does_not_skip_the_row_whose_step_came_twice(client, drain, resumes_by):
    paid, name = [], "pay"

    @deploy
    def handle(attempt):
        def pay(row):
            attempt.step(name.format(row), lambda: paid.append(row))

        if resumes_by == "checkpoint":
            for row in range(attempt.cursor or 0, 2):
                pay(row)
                attempt.checkpoint(row + 1)
        else:
            for row in range(2):
                attempt.step(f"row {row}", partial(pay, row))

    ref = Does().dispatch()
    for _ in range(2):
        drain(allow_failures=True)
        assert ref.status() == "failed" and "comes twice" in error_of(client, ref)
        client.retry(ref.id)

    name = "pay:{}"
    drain()
    assert paid == [0, 1]


class PayRow(Job):
    row: int

    def handle(self) -> None:
        if self.row == 2:
            raise Fail("No funds.")


@pytest.mark.parametrize("stop_every", [None, 1])
def test_a_child_after_a_checkpoint_is_run_and_its_failure_is_not_missed(client, drain, stop_every):
    @deploy
    def handle(attempt):
        for row in range(attempt.cursor or 0, 9):
            attempt.checkpoint(row + 1)
            attempt.run(f"pay:{row}", PayRow(row=row), delay="1h")

    ref = Does().dispatch()
    drain(within=0)
    drain(stop_every=stop_every, allow_failures=True)
    assert ref.status() == "failed" and client.checkpoint(ref.id) == "3"
    assert "'pay:2', which has not succeeded" in error_of(client, ref)


def test_a_run_killed_at_a_child_below_its_loop_does_its_last_rows_again(client, drain):
    rows, store = [], client.store

    @deploy
    def handle(attempt):
        for row in range(attempt.cursor or 0, 3):
            rows.append(row)
            attempt.checkpoint(row + 1)
        with suppress(JobFailed):
            attempt.run("pay", PayRow(row=2), delay="1h")

    ref = Does().dispatch()
    drain(within=0)
    # What such a kill leaves: the child, but neither the run's end nor its last checkpoints.
    notes = store.keys[f"notes:{ref.id}"]
    assert store.call("HDEL", notes, "stop:1", "stop:1:at", "stop:1:on") == 3
    store.call("HSET", notes, "checkpoint", '{"value":1}')

    drain(allow_failures=True)
    assert ref.status() == "succeeded" and rows == [0, 1, 2, 1, 2]
