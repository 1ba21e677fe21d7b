"""A job whose `handle` another job calls, in place of dispatching it."""

import pytest
from pydantic import SecretStr

from jobqueue import Job
from jobqueue.model.masking import MASK

charges, keys = [], []


class Pay(Job):
    who: str
    card: SecretStr = SecretStr("4242 4242")

    def handle(self) -> None:
        keys.append(self.attempt.job_id)
        self.step("charge", self.charge)

    def charge(self) -> None:
        charges.append(self.who)
        self.attempt.log(f"{self.who} paid by {self.card.get_secret_value()}")


class PayAll(Pay):
    by_copy: bool

    async def handle(self) -> None:
        for who in "ab":
            Pay.handle(self.model_copy(update={"who": who}) if self.by_copy else Pay(who=who))
        await Pay(who="c").astep("charge", lambda: charges.append("c"))
        if self.attempt.number == 1:
            raise OSError


@pytest.fixture(autouse=True)
def _start_afresh():
    charges.clear()
    keys.clear()


@pytest.mark.parametrize("by_copy", [False, True])
def test_its_steps_are_stored_and_its_id_is_its_own_on_every_try(jobs, by_copy):
    ref = PayAll(who="all", by_copy=by_copy).dispatch()
    jobs.drain()

    assert charges == ["a", "b", "c"]
    assert keys[:2] == keys[2:] and len({*keys, ref.id}) == 3
    assert ref.logs() == [f"a paid by {MASK}", f"b paid by {MASK}"]


def test_one_object_serves_several_jobs(jobs):
    shared = Pay(who="a")

    class Calls(Job):
        def handle(self) -> None:
            shared.handle()

    Calls().dispatch()
    Calls().dispatch()
    jobs.drain()
    assert charges == ["a", "a"] and len(set(keys)) == 2
