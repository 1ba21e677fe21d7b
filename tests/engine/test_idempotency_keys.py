import asyncio
import pickle

import pytest

from jobqueue import ConfigError, Fail, Job, NotFound, Unavailable, batch, chain, dispatch_many
from jobqueue.engine.transitions import dispatching

DAY = 24 * 3600


class Payout(Job):
    n: int = 0
    fails: bool = False

    def handle(self):
        if self.fails:
            raise Fail


class Refund(Payout):
    pass


class Report(Payout):
    unique = True


def seconds_left(fleet, server):
    """Of each idempotency key, or None if it does not expire yet."""
    times = [server.command("PEXPIRETIME", key) for key in server.command("KEYS", "*receipt:key:*")]
    return [None if time < 0 else round(time / 1000 - fleet.store.now()) for time in times]


def test_a_repeat_gets_the_first_ref_even_after_the_job_has_ended(fleet, server):
    first = Payout(n=1).dispatch(idempotency_key="payout:7")
    second = Payout(n=2).dispatch(idempotency_key=" payout:7\n")
    assert (first.duplicate, second.duplicate, second.id) == (False, True, first.id)
    assert seconds_left(fleet, server) == [None]
    fleet.run(0)
    assert seconds_left(fleet, server) == [DAY]
    assert asyncio.run(Payout().adispatch(idempotency_key="payout:7")).id == first.id
    fleet.drain()
    assert [start.job.n for start in fleet.starts] == [1]
    assert fleet.client.job(idempotency_key="payout:7").status() == "succeeded"


def test_a_failed_job_keeps_its_key_until_a_day_after_it_is_deleted(fleet, server):
    ref = Payout(fails=True).dispatch(idempotency_key="payout:7")
    fleet.drain()
    assert seconds_left(fleet, server) == [None]
    fleet.client.forget(ref.id)
    assert seconds_left(fleet, server) == [DAY]


def test_another_class_under_the_same_key_is_refused(fleet):
    first = Payout().dispatch(idempotency_key="7")
    for other in (Refund(), chain(Payout())):
        with pytest.raises(ConfigError, match=f"belongs to the .*Payout {first.id}"):
            other.dispatch(idempotency_key="7")
    assert fleet.unfinished() == 1


def test_a_unique_job_takes_the_keys_of_its_duplicates(fleet, server):
    refs = [Report().dispatch(idempotency_key=key) for key in "ab"]
    assert fleet.client.job(idempotency_key="b").id == refs[0].id == refs[1].id
    fleet.run(0)
    assert seconds_left(fleet, server) == [DAY, DAY]


@pytest.mark.parametrize("members", [2, 1200])
def test_a_workflow_is_stored_once(fleet, members):
    def dispatch():
        return batch([chain(Payout())] * members, then=Refund()).dispatch(idempotency_key="b")

    first, second = dispatch(), dispatch()
    assert (second.id, second.duplicate) == (first.id, True)
    assert fleet.unfinished() == members + 1
    assert fleet.client.job(idempotency_key="b").progress().total == members


def test_a_workflow_that_was_cut_short_leaves_its_key_free(fleet):
    def members():
        yield from [Payout()] * 1100
        raise OSError

    with pytest.raises(OSError):
        batch(members()).dispatch(idempotency_key="b")
    assert not batch([Payout()]).dispatch(idempotency_key="b").duplicate


def test_of_two_uploads_at_once_only_the_first_to_finish_runs(fleet):
    inner = []

    def members():
        yield from [Payout()] * 1100
        inner.append(batch([Refund()]).dispatch(idempotency_key="b"))

    outer = batch(members()).dispatch(idempotency_key="b")
    fleet.drain()
    assert (outer.id, len(fleet.starts)) == (inner[0].id, 1)


def test_a_lost_reply_gives_the_ref_and_a_repeat_adds_nothing(fleet, monkeypatch):
    def lose_reply(*arguments):
        dispatch(*arguments)
        raise Unavailable("The reply was lost.")

    dispatch = dispatching.dispatch
    with monkeypatch.context() as patch, pytest.raises(Unavailable) as raised:
        patch.setattr(dispatching, "dispatch", lose_reply)
        Payout().dispatch(idempotency_key="7")
    assert raised.value.ref.status() == "ready"
    assert Payout().dispatch(idempotency_key="7").id == raised.value.ref.id
    assert pickle.loads(pickle.dumps(raised.value)).args == raised.value.args


def test_bad_keys_are_refused(fleet):
    for key in ("", " ", 7):
        with pytest.raises(ConfigError, match="idempotency_key is"):
            Payout().dispatch(idempotency_key=key)
    with pytest.raises(ConfigError, match="a key stands for one job"):
        dispatch_many([Payout()], idempotency_key="7")
    with pytest.raises(NotFound, match="No job has the idempotency_key '7'"):
        fleet.client.job(idempotency_key="7")
