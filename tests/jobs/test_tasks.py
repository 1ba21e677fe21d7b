"""Functions as jobs."""

import asyncio
import functools
from collections import OrderedDict
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from http import HTTPMethod, HTTPStatus
from typing import Any
from uuid import UUID, uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr, ValidationError

import jobqueue
from jobqueue import ConfigError, Job, PayloadError, task
from jobqueue.jobs.options.unreserved import UNRESERVED
from jobqueue.jobs.task import TaskOptions

_UNSET = object()


def arrives_as(job):
    codec = job.__definition__.codec
    return codec.load(codec.dump(job, 10**6)[0]).handle()


@task
def echo(value):
    return value


@task
def ship(parcel: "Parcel", customer: "OnlyForTypeCheckers" = None):  # noqa: F821
    return parcel, customer


class Parcel(BaseModel):
    sent: date


def test_a_task_is_called_dispatched_and_asserted_on(jobs):
    @task(queue="Mail", tries=2, keep_result="1h", priority=5)
    def send_receipt(order_id: int, copy: bool = False) -> Decimal:
        """Sends it."""
        return Decimal(order_id * jobqueue.current().number)

    assert (send_receipt(3), send_receipt.__doc__, jobqueue.current()) == (3, "Sends it.", None)
    ref = send_receipt.dispatch(7)
    send_receipt.job(8, copy=True).dispatch(delay="10m")

    jobs.assert_dispatched(send_receipt, times=2, queue="mail")
    jobs.assert_dispatched(send_receipt, {"copy": True}, delay="10m")
    jobs.assert_dispatched(send_receipt.job(order_id=7))
    jobs.assert_not_dispatched(echo)
    with pytest.raises(ConfigError, match="Did you mean 'order_id'"):
        jobs.assert_not_dispatched(send_receipt, {"order": 7})
    assert [job.order_id for job in jobs.dispatched(send_receipt)] == [7, 8]
    jobs.drain()
    assert repr(ref.result()) == "Decimal('7')"


def test_an_async_task_has_steps_and_a_failure_hook(jobs):
    calls = []

    @task(tries=2)
    async def charge(order_id):
        await jobqueue.current().astep("charge", lambda: calls.append("charged"))
        raise OSError("declined")

    @charge.failed
    async def refund(job, error):
        calls.append((job.order_id, str(error), jobqueue.current().reason))

    asyncio.run(charge.adispatch(7))
    jobs.drain(allow_failures=True)
    with pytest.raises(OSError, match="declined"):
        asyncio.run(charge(8))

    assert calls == ["charged", (7, "declined", "error"), "charged"]


def test_a_task_inherits_options_and_the_hook_from_a_base(jobs):
    failures = []

    class Careful(Job):
        queue, tries, priority = "slow", 1, 3

        def failed(self, error):
            failures.append(self.attempt.queue)

    @task(base=Careful)
    def divide(n: int):
        return 1 / n

    divide.dispatch(0)

    assert len(jobs.drain(allow_failures=True).tries) == 1
    assert (failures, divide.job_class.__definition__.option("priority")) == (["slow"], 3)


def test_any_signature_arrives_as_it_was_called():
    def logged(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @task
    @logged
    def everything(a, b=2, /, c=_UNSET, *rest: UUID, d: str = None, now=datetime.now, **more):  # noqa: RUF013
        return a, b, c, rest, d, now, more

    id = uuid4()
    for args, kwargs in [((1,), {}), ((1, 5, 6, id), {"a": (1,), "d": "x"}), ((1,), {"c": 3})]:
        assert arrives_as(everything.job(*args, **kwargs)) == everything(*args, **kwargs)


NAMES = [
    *("self", "cls", "_private", "__dunder__", "job", "function", "Config", "args", "priority"),
    *(name for name in dir(Job) if not name.startswith("_")),
]


def test_a_parameter_may_have_any_name(jobs):
    seen, hooks = [], []
    source = f"def f({', '.join(f'{name}: int' for name in NAMES)}): seen.append(locals()); 1 / 0"
    exec(source, scope := {"seen": seen, "__name__": __name__})
    function = task(
        scope["f"],
        queue="mail",
        tries=1,
        unique="{handle}:{attempt}:{queue}",
        failed=lambda job, error: hooks.append(job.attempt.queue),
    )
    arguments = {name: number for number, name in enumerate(NAMES)}
    jobqueue.on("dispatched", lambda job: hooks.append(job.attempt.queue))

    ref = function.dispatch(**arguments)

    assert function.dispatch(**arguments | {"tries": -1}).duplicate
    jobs.assert_dispatched(function, arguments, queue="mail")
    jobs.drain(allow_failures=True)
    assert jobs.client.show(ref.id).payload == arguments
    assert (seen, hooks) == ([arguments], ["mail", "mail"])


_LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary()),
    *(st.uuids(), st.decimals(allow_nan=False), st.dates(), st.times(), st.timedeltas()),
    *(st.datetimes(timezones=st.sampled_from([None, UTC])), st.just("$type")),
)


@given(
    st.recursive(
        _LEAVES | st.sets(_LEAVES) | st.frozensets(_LEAVES),
        lambda inner: (
            st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(_LEAVES, inner)
        ),
        max_leaves=8,
    )
)
def test_an_unannotated_argument_keeps_its_types(value):
    arrived = arrives_as(echo.job(value))

    assert (arrived, type(arrived)) == (value, type(value))


@pytest.mark.parametrize(
    "last", [(1,), {1}, b"a", {1: 2}, {"$type": "set"}, Decimal(1), date.min, float("inf"), 1.0]
)
def test_one_value_among_much_json_data_keeps_its_type(last):
    rows = [*({"n": n, "tags": ["a"]} for n in range(20)), {"n": 0, "tags": [last]}]

    assert repr(arrives_as(echo.job(rows))) == repr(rows)


@pytest.mark.parametrize("last", [HTTPStatus.OK, OrderedDict(), {HTTPMethod.GET: 1}, bytearray()])
def test_one_subclass_among_much_json_data_is_refused(jobs, last):
    with pytest.raises(PayloadError, match=r"echo\.value\[20\]"):
        echo.dispatch([*({"n": n} for n in range(20)), {"n": last}])


def test_open_annotations_keep_types_too_and_json_data_is_stored_plainly():
    @task
    def report(filters: dict[str, Any], rows: list | None, ids: Iterable[int], plain):
        return filters, rows, ids

    filters, rows = {"after": time(9), "total": Decimal("9.90")}, [(1, timedelta(1))]
    job = report.job(filters, rows, (n for n in (1, 2)), {"a": [1, None]})

    assert repr(arrives_as(job)) == repr((filters, rows, [1, 2]))
    assert job.model_dump_json().endswith('"plain":{"a":[1,null]}}')


@pytest.mark.parametrize(
    "value", [object(), Parcel(sent=date.min), SecretStr("x"), [Enum("Colour", "RED").RED]]
)
def test_an_unannotated_argument_of_another_type_is_refused(jobs, value):
    with pytest.raises(PayloadError, match=r"echo\.value.*Declare its exact type"):
        echo.dispatch(value)


def test_annotations_may_name_what_comes_later_or_never():
    parcel, id = Parcel(sent=date.min), uuid4()

    assert arrives_as(ship.job(parcel, id)) == (parcel, id)


def test_a_wrong_call_is_refused_at_the_dispatch():
    @task
    def add(a: int, b: int = 0): ...

    for args, kwargs in [((), {}), ((1, 2, 3), {}), ((1,), {"a": 1}), ((1,), {"c": 1})]:
        with pytest.raises(TypeError, match=r"add\(\): "):
            add.dispatch(*args, **kwargs)
    with pytest.raises(TypeError, match=r"\.job\(\.\.\.\)\.dispatch\(delay="):
        add.dispatch(1, delay=5)
    with pytest.raises(ValidationError):
        add.dispatch("one")
    with pytest.raises(AttributeError, match=r"Use add\.dispatch"):
        add.delay(1)


def _generator():
    yield


def _takes_an_object(connection: asyncio.Lock): ...


@pytest.mark.parametrize(
    ("function", "options", "complaint"),
    [
        (arrives_as, {"trys": 1}, "Did you mean 'tries'"),
        (arrives_as, {"max_retries": 1}, "Set `tries`"),
        (arrives_as, {"bind": True}, r"jobqueue\.current\(\)"),
        (arrives_as, {"gather": None}, "Write a Job class with handle_many"),
        (arrives_as, {"tries": 0}, "In arrives_as, tries is 0"),
        (arrives_as, {"unique": "{id}"}, "no field of arrives_as"),
        (arrives_as, {"base": Parcel}, "Use a Job subclass"),
        ("shop.send", {}, "Put it on a function"),
        (echo, {}, "Put it on a function"),
        (_generator, {}, "generator"),
        (_takes_an_object, {}, "cannot be stored as JSON"),
    ],
)
def test_a_bad_task_is_an_error_where_it_is_defined(function, options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        task(function, **options)


def test_a_task_takes_every_option_of_a_class_but_gather():
    options = {name for name in Job.__class_vars__ if not name.startswith("_")} | UNRESERVED.keys()

    assert TaskOptions.__annotations__.keys() == options - {"gather"} | {"failed", "base"}
