import asyncio
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel

from jobqueue import Job, JobFailed, NotFound, ResultTimeout, State
from jobqueue.engine.queries.job_queries import has_result
from tests.support.waiting import wait_until


class Invoice(BaseModel):
    total: Decimal
    issued: datetime
    lines: tuple[int, bytes]


INVOICE = Invoice(total="0.10", issued=datetime(2030, 1, 1, tzinfo=UTC), lines=(2**70, b"\0"))


class Bill(Job):
    fails: bool = False
    keep_result = "1h"
    tries = 1

    def handle(self) -> Invoice:
        if self.fails:
            raise KeyError("no such customer")
        return INVOICE


def test_a_result_comes_back_with_its_types(jobs):
    ref = Bill().dispatch(delay="1m")
    assert ref.status() is State.DELAYED
    with pytest.raises(ResultTimeout, match="has not finished after 10ms"):
        ref.result(timeout="10ms")
    jobs.drain()
    assert (ref.status(), ref.result(), ref.cancel()) == (State.SUCCEEDED, INVOICE, False)
    assert jobs.client.job(f" {ref.id.upper()}").result() == INVOICE


def test_none_is_a_result_and_results_expire(jobs):
    class Quiet(Job):
        keep_result = "1h"

        def handle(self): ...

    class Brief(Bill):
        keep_result = "20ms"

    quiet, brief = Quiet().dispatch(), Brief().dispatch()
    jobs.drain()
    wait_until(lambda: not has_result(jobs.store, brief.id))
    assert brief.status() is State.SUCCEEDED
    assert quiet.result() is None
    with pytest.raises(NotFound, match="expired"):
        brief.result()


def test_a_final_failure_is_raised_with_its_traceback(jobs):
    ref = Bill(fails=True).dispatch()
    jobs.drain(allow_failures=True)
    with pytest.raises(JobFailed, match=r"KeyError.*no such customer") as raised:
        ref.result()
    assert "in handle" in raised.value.traceback
    assert not ref.cancel()


def test_a_result_is_awaited_while_a_redrive_is_to_come(jobs):
    class Redriven(Bill):
        redrive = "1h"

    ref = Redriven(fails=True).dispatch()
    jobs.drain(within=0)
    assert ref.status() is State.FAILED
    with pytest.raises(ResultTimeout):
        ref.result(timeout=0)


def test_a_value_that_would_change_its_type_fails_the_job(jobs):
    class Untyped(Bill):
        def handle(self):
            return Decimal(1)

    ref = Untyped().dispatch()
    jobs.drain(allow_failures=True)
    with pytest.raises(JobFailed, match="Untyped's return"):
        ref.result()


def test_the_async_forms_leave_the_loop_free(jobs):
    async def use():
        wanted, unwanted = await Bill().adispatch(), await Bill().adispatch()
        assert await unwanted.acancel() and await wanted.astatus() is State.READY
        result, drained = await asyncio.gather(wanted.aresult("1m"), jobs.adrain())
        return result, len(drained.tries), await unwanted.astatus()

    assert asyncio.run(use()) == (INVOICE, 1, State.CANCELLED)
