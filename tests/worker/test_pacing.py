"""How much a child claims and in which order it starts it, on a clock that the test moves."""

import pytest

from jobqueue.engine.transitions.messages import Reply
from jobqueue.model.outcomes import Record
from jobqueue.worker.loop import pacing
from jobqueue.worker.loop.exchange import ExchangeLoop


@pytest.fixture
def clock(monkeypatch):
    time = [0.0]
    monkeypatch.setattr(pacing.clock, "monotonic", lambda: time[0])
    return time


@pytest.mark.parametrize(
    ("jobs", "each", "are_plain", "extra", "streams"),
    [
        (8, 1, True, 0, False),
        (8, 0.0125, True, 12, False),
        (8, 0.0125, False, 2, False),
        (125, 0.00001, False, 40, True),
        (125, 0.0005, False, 40, False),
        (2000, 0.000001, True, 640, True),
    ],
)
def test_it_claims_ahead_only_what_starts_soon(clock, jobs, each, are_plain, extra, streams):
    pace = pacing.Pace(8)
    clock[0] += 0.0125
    pace.count(jobs, jobs * each, are_plain)
    pace.note_reply(has_claimed=True, is_work_left=True, running=8)
    assert (pace.want(load=8), pace.is_streaming) == (extra + 8 * streams, streams)


def streaming_pace(clock):
    pace = pacing.Pace(8)
    for _ in range(20):
        clock[0] += 0.008
        pace.count(400, 0.001, True)
        pace.note_reply(has_claimed=True, is_work_left=True, running=8)
    assert pace.is_streaming
    return pace


def test_two_batches_of_uneven_size_do_not_make_the_next_swing(clock):
    pace, sizes = streaming_pace(clock), []
    for jobs, seconds in [(750, 0.005), (50, 0.011)] * 5:
        clock[0] += seconds
        pace.count(jobs, 0.001, True)
        sizes.append(pace.extra)
    assert max(sizes) < 1.5 * min(sizes)


def test_a_streaming_call_leaves_one_batch_for_the_next(clock):
    pace, loop = streaming_pace(clock), ExchangeLoop()
    ids = [b"%d" % number for number in range(2 * pace.extra)]
    loop.receive(Reply(0, None, True, ids, [(id, b"", None, "default", 0) for id in ids]))
    while loop.pending:
        loop.finish(loop.pending.popleft())
    first = loop.report(pace.most_to_report()).succeeded
    assert len(first) < 0.6 * len(ids)
    assert loop.due_at == 0
    assert first + loop.report(pace.most_to_report()).succeeded == ids


def test_after_handing_jobs_back_it_forgets_how_quick_the_earlier_ones_were(clock):
    pace = streaming_pace(clock)
    pace.start_over()
    clock[0] += 0.05
    pace.count(1, 0.05, True)
    pace.note_reply(has_claimed=True, is_work_left=True, running=8)
    assert not pace.is_streaming
    assert pace.want(load=8) <= 4


def test_it_polls_only_while_it_is_busy_and_jobs_keep_coming(clock):
    pace = pacing.Pace(8)

    def polls(after, has_claimed=True, running=2):
        clock[0] += after
        pace.note_reply(has_claimed, is_work_left=False, running=running)
        return pace.is_polling

    assert [polls(1), polls(0.004), polls(0.011)] == [False, True, True]
    assert [polls(0.004, running=1), polls(0.004, has_claimed=False), polls(1)] == [False] * 3


def test_an_urgent_job_passes_the_waiting_jobs_of_its_own_queue_only():
    loop = ExchangeLoop()
    for claims in (
        [(b"high", b"", None, "high"), (b"first", b"", None, "low"), (b"second", b"", None, "low")],
        [(b"urgent", b"", Record(priority=5), "low")],
    ):
        loop.report()
        ids = [claim[0] for claim in claims]
        loop.receive(Reply(0, None, True, ids, [(*claim, 0) for claim in claims]))
    assert [run.id for run in loop.pending] == [b"high", b"urgent", b"first", b"second"]
