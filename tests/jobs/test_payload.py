import enum
import json
import math
import os
import re
import subprocess
import sys
from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    RootModel,
    SecretBytes,
    SecretStr,
    ValidationError,
    computed_field,
    create_model,
    field_validator,
)

from jobqueue import Job, PayloadError
from jobqueue.dispatch import editing
from jobqueue.dispatch.producer import Producer
from jobqueue.engine.store import Store
from jobqueue.jobs.decoding import decode
from jobqueue.model.body import Body
from jobqueue.model.masking import MASK
from jobqueue.payload.codec import ValueCodec
from jobqueue.payload.templates import digest
from jobqueue.payload.untyped import Untyped
from tests.support.envelopes import envelope_of


class Runnable(Job):
    def handle(self):
        pass


class Colour(enum.Enum):
    RED = "red"


class Card(BaseModel):
    number: SecretStr
    fee: float = 0


class Animal(BaseModel):
    name: str


class Dog(Animal):
    breed: str


@dataclass
class Point:
    x: int
    y: int


def body_of(job, limit=2**23):
    return envelope_of(Producer(Store("redis://localhost", "unused"), limit), job).body


def carrying(annotation, value):
    return create_model("Carrier", __base__=Runnable, value=(annotation, ...))(value=value)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, 2**70),
        (list[int], []),
        (dict[str, int], {}),
        (str, "👩‍👩‍👧 \0 \n \u2028"),
        (str, MASK),
        (Decimal, Decimal("10.10")),
        (datetime, datetime(2030, 1, 1, 9, tzinfo=UTC)),
        (datetime, datetime(2030, 1, 1, 9, 0, 0, 1, tzinfo=ZoneInfo("Europe/Berlin"))),
        (timedelta, timedelta(days=1, microseconds=3)),
        (bytes, bytes(range(256))),
        (float, math.inf),
        (float, 0.1 + 0.2),
        (UUID, UUID(int=7)),
        (Colour, Colour.RED),
        (set[str], {"a", "b"}),
        (tuple[int, str], (1, "a")),
        (dict[int, date], {1: date(2030, 1, 1)}),
        (Point, Point(1, 2)),
        (Any, {"a": [1, 2.5, None, True]}),
        (SecretStr, SecretStr("hunter2")),
        (SecretBytes, SecretBytes(b"\xff\x00")),
        (list[Card], [Card(number="4242"), Card(number="")]),
        (dict[int, SecretStr], {7: SecretStr("s")}),
    ],
)
def test_a_value_arrives_equal_and_of_the_same_type(annotation, value):
    arrived = decode(body_of(carrying(annotation, value))).value
    assert arrived == value
    assert type(arrived) is type(value)


def test_nan_arrives_as_nan():
    assert math.isnan(decode(body_of(carrying(float, math.nan))).value)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=10,
)


class Anything(Runnable):
    value: Any


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(json_values)
def test_any_json_value_arrives_unchanged(value):
    assert repr(decode(body_of(Anything(value=value))).value) == repr(value)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("annotation", "value", "complaint"),
    [
        (Any, date(2030, 1, 1), r"Carrier\.value would arrive as str, not date"),
        (Any, Decimal(1), r"value would arrive as str, not Decimal"),
        (Any, {"a": [(1, 2)]}, r"value\.a\[0\] would arrive as list, not tuple"),
        (dict, {1: "a"}, r"value would arrive with other keys"),
        (Any, SecretStr("s"), r"value would arrive as str"),
        (Any, object(), r"value cannot be written as JSON"),
        (Any, "\ud800", r"value cannot be written as JSON"),
        (Animal, Dog(name="a", breed="b"), r"value would arrive as Animal, not Dog"),
        (Any, nested(150), r"value.* is nested more than 100 levels"),
        (Any, nested(230), r"value.* could not be read back"),
        (Any, nested(5000), r"value cannot be written"),
        (Any, [{"a": [1]}] * 50 + [{"a": (1,)}], r"value\[50\]\.a would arrive as list, not tuple"),
        (Any, [{"a": 1}] * 50 + [{1: 1}], r"value\[50\] would arrive with other keys"),
        (
            list[Annotated[int, AfterValidator(lambda n: -n)]],
            [0] * 50 + [1],
            r"\[50\] would arrive",
        ),
        (Any, [1] * 50 + [nested(150)], r"value.* is nested more than 100 levels"),
    ],
    ids=range(15),
)
def test_a_value_that_would_change_is_refused_by_name(annotation, value, complaint):
    with pytest.raises(PayloadError, match=complaint):
        body_of(carrying(annotation, value))


def test_aliased_and_computed_fields_arrive():
    class Aliased(Runnable):
        user_id: int = Field(default=0, alias="userId")

        @computed_field
        def double(self) -> int:
            return self.user_id * 2

    assert decode(body_of(Aliased(userId=7))).double == 14


def test_excluded_fields_and_validators_that_keep_changing_are_refused():
    class Excluded(Runnable):
        token: str = Field(default="", exclude=True)

    class Doubling(Runnable):
        cents: int

        @field_validator("cents")
        @classmethod
        def double(cls, value):
            return value * 2

    with pytest.raises(PayloadError, match=r"Excluded\.token"):
        body_of(Excluded(token="t"))
    with pytest.raises(PayloadError, match=r"Doubling\.cents would arrive with another value"):
        body_of(Doubling(cents=1))


def test_a_field_set_to_the_wrong_type_after_construction_is_refused():
    job = carrying(int, 1)
    for wrong in ("seven", "7", True):
        job.value = wrong
        with pytest.raises(PayloadError, match=r"Carrier\.value"):
            body_of(job)


def test_an_oversized_payload_is_refused_with_its_size_and_the_limit():
    with pytest.raises(PayloadError, match="2,012 bytes, and the limit is 1,000"):
        body_of(carrying(str, "x" * 2000), limit=1000)


def test_secrets_can_be_masked_without_the_class():
    body = Body.read(body_of(carrying(list[Card], [Card(number="4242")])))
    assert body.masked_payload() == {"value": [{"number": MASK, "fee": 0}]}
    assert [secret for secret in body.secrets() if isinstance(secret, str)] == ["4242"]


@pytest.mark.parametrize(
    ("month", "day", "fold"), [(10, 31, 0), (10, 31, 1), (3, 28, 0), (3, 28, 1)]
)
def test_a_time_within_a_change_of_the_clocks_keeps_its_instant(month, day, fold):
    at = datetime(2027, month, day, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=fold)
    codec = ValueCodec("at", datetime)
    arrived = codec.load(codec.dump(at, 1000))
    assert arrived.timestamp() == at.timestamp()
    assert repr(arrived) == repr(at)
    assert digest(at) == digest(at.astimezone(UTC)) != digest(at.replace(tzinfo=None))


BERLIN = ZoneInfo("Europe/Berlin")
BEFORE_SUMMER_TIME = datetime(2027, 3, 27, 9, tzinfo=BERLIN)


class Meeting(BaseModel, frozen=True, extra="allow"):
    __pydantic_extra__: dict[str, datetime]
    at: datetime
    room: str = "hall"


@dataclass(frozen=True, slots=True)
class Alarm:
    at: datetime


class Span(NamedTuple):
    days: int
    start: datetime


@pytest.mark.parametrize(
    ("annotation", "wrap", "unwrap"),
    [
        (datetime, lambda at: at, lambda value: value),
        (list[datetime | None], lambda at: [None, at], lambda value: value[1]),
        (deque[datetime], lambda at: deque([at]), lambda value: value[0]),
        (tuple[int, datetime], lambda at: (1, at), lambda value: value[1]),
        (Span, lambda at: Span(1, at), lambda value: value.start),
        (frozenset[datetime], lambda at: frozenset([at]), min),
        (dict[int, datetime], lambda at: {1: at}, lambda value: value[1]),
        (dict[datetime, int], lambda at: {at: 1}, min),
        (dict[datetime, datetime], lambda at: {at: at}, lambda value: min(value.values())),
        (set[Alarm], lambda at: {Alarm(at)}, lambda value: value.pop().at),
        (set[Meeting], lambda at: {Meeting(at=at)}, lambda value: value.pop().at),
        (Meeting, lambda at: Meeting(at=at, until=at), lambda value: value.until),
        (RootModel[datetime], RootModel[datetime], lambda value: value.root),
        (Untyped, lambda at: {"times": (at,)}, lambda value: value["times"][0]),
    ],
)
def test_a_datetime_arrives_with_its_zone(annotation, wrap, unwrap):
    value, codec = wrap(BEFORE_SUMMER_TIME), ValueCodec("A step's result", annotation)
    as_payload = decode(body_of(carrying(annotation, value))).value
    for arrived in (as_payload, codec.load(codec.dump(value, 1000))):
        assert arrived == value
        assert type(arrived) is type(value)
        assert (unwrap(arrived) + timedelta(days=1)).isoformat() == "2027-03-28T09:00:00+02:00"


@pytest.mark.parametrize(
    ("kind", "holding"),
    [
        (datetime, lambda at: at),
        (time, lambda at: at.replace(tzinfo=timezone(at.utcoffset())).timetz()),
        (list[datetime], lambda at: [at]),
        (set[tuple[datetime, int]], lambda at: {(at, 1)}),
        (dict[datetime, int], lambda at: {at: 1}),
    ],
)
def test_an_offset_with_seconds_is_refused_with_a_remedy_that_works(kind, holding):
    at, codec = datetime(1880, 1, 1, tzinfo=BERLIN), ValueCodec("at", kind)
    with pytest.raises(PayloadError, match=r"UTC offset \+005328, .*Convert it to UTC"):
        codec.dump(holding(at), 1000)
    converted = holding(at.astimezone(UTC))
    assert codec.load(codec.dump(converted, 1000)) == converted


def test_each_time_keeps_its_own_zone_or_offset():
    zones = [BERLIN, timezone(timedelta(hours=1)), ZoneInfo("Asia/Tokyo"), None]
    times = [BEFORE_SUMMER_TIME.replace(tzinfo=zone) for zone in zones] + [time(9, tzinfo=BERLIN)]
    arrived = decode(body_of(carrying(list[datetime | time], times))).value
    assert [each.isoformat() for each in arrived] == [each.isoformat() for each in times]
    names = [getattr(each.tzinfo, "key", None) for each in arrived]
    assert names == ["Europe/Berlin", None, "Asia/Tokyo", None, "Europe/Berlin"]


def test_an_edit_leaves_the_zones_of_the_other_times():
    body = body_of(carrying(list[datetime], [BEFORE_SUMMER_TIME] * 2))
    store = Store("redis://localhost", "unused")
    kept, edited = decode(
        editing.edited(store, body, {"value.1": "2030-01-01T00:00Z"}, 1000).body
    ).value
    assert (kept.tzinfo, edited.isoformat()) == (BERLIN, "2030-01-01T00:00:00+00:00")


@pytest.mark.parametrize("key", [None, "Our/Office"])
def test_a_zone_that_no_worker_could_find_arrives_as_its_offset(key):
    with files("tzdata").joinpath("zoneinfo/Europe/Berlin").open("rb") as file:
        at = BEFORE_SUMMER_TIME.replace(tzinfo=ZoneInfo.from_file(file, key))
    assert decode(body_of(carrying(datetime, at))).value.isoformat() == at.isoformat()


def test_the_instant_counts_where_the_worker_has_other_rules_for_the_zone():
    body = body_of(carrying(datetime, BEFORE_SUMMER_TIME)).replace(b"+01:00", b"+03:00")
    assert decode(body).value.isoformat() == "2027-03-27T07:00:00+01:00"


@pytest.mark.parametrize("change", [timedelta(days=1), timedelta(microseconds=1)])
def test_a_nested_datetime_that_would_change_is_refused(change):
    drifting = list[Annotated[datetime, AfterValidator(lambda at: at + change)]]
    with pytest.raises(PayloadError, match=r"value\[0\] would arrive with another value"):
        body_of(carrying(drifting, [datetime(2030, 1, 1, tzinfo=UTC)]))


def test_equal_amounts_have_one_digest():
    assert digest(Decimal(500)) == digest(Decimal("500.00")) == digest(Decimal("5E2"))
    assert digest(Decimal("1" * 40)) != digest(Decimal("1" * 39 + "2"))


def test_a_validator_that_cannot_read_its_own_output_is_a_payload_error():
    codec = ValueCodec("tags", Annotated[list[str], BeforeValidator(lambda text: text.split(","))])
    with pytest.raises(PayloadError, match=r"a validator raised AttributeError.*accept the value"):
        codec.dump(["a"], 1000)


def test_equal_payloads_have_one_digest_in_every_process():
    script = (
        "from jobqueue.payload.templates import digest;"
        "print(digest([{'a', 'b', 'c', 'd'}, dict.fromkeys({'x', 'y', 'z'})]))"
    )
    digests = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | seed)
        for seed in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2"})
    }
    assert len(digests) == 1


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("a", "ac8d8342bbb2362d13f0a559a3621bb4"),
        (["shop.Charge", [7, "é", None, True, 1.5, b"\xff"]], "dc5d4560475d12b956d053e8bda602b7"),
        ({"b": {2, 1}, "a": Point(1, 2)}, "4c06e341429511b1aa28529daa937adc"),
        (
            [Card(number="4242"), UUID(int=7), date(2030, 1, 1), Decimal("1.10"), Colour.RED],
            "1443d346c1924cc270296bf0ae00e91a",
        ),
    ],
)
def test_digests_never_change_since_unique_keys_are_stored_by_them(value, stored):
    assert digest(value) == stored


def test_values_that_differ_only_in_shape_or_at_a_great_depth_have_other_digests():
    deep = [1, 2]
    for _ in range(95):
        deep = [{"in": value} for value in deep]
    values = [*deep, [], {}, set(), [[]], [1, 2], [[1], 2], ["1,2"], {1: 2}, {"1": 2}, {1, 2}]
    assert len(set(map(digest, values))) == len(values)


class Patch(BaseModel, frozen=True):
    name: str | None = None
    age: int | None = None
    request: UUID = Field(default_factory=uuid4)


class Edit(BaseModel):
    patch: Patch
    note: str = ',\t"_unset":'


@pytest.mark.parametrize(
    ("annotation", "wrap", "unwrap"),
    [
        (Patch, lambda patch: patch, lambda value: value),
        (Edit, lambda patch: Edit(patch=patch), lambda value: value.patch),
        (list[Patch], lambda patch: [Patch(age=1), patch], lambda value: value[1]),
        (dict[date, Patch], lambda patch: {date.min: patch}, lambda value: value[date.min]),
        (set[Patch], lambda patch: {patch}, lambda value: value.pop()),
    ],
)
def test_a_nested_model_remembers_which_fields_were_set(annotation, wrap, unwrap):
    value, codec = wrap(Patch(name=None)), ValueCodec("A step's result", annotation)
    body = body_of(carrying(annotation, value))
    for arrived in (decode(body).value, codec.load(codec.dump(value, 1000).decode())):
        assert arrived == value
        assert unwrap(arrived).model_dump(exclude_unset=True) == {"name": None}
    assert list(Body.read(body).payload) == ["value"]
    assert list(json.loads(body.split(b"\n")[2])) == ["value", "_unset"]


def test_a_private_attribute_is_refused_unless_reading_the_model_restores_it():
    class Order(BaseModel):
        cents: int
        _euros: float

        def model_post_init(self, _):
            self._euros = self.cents / 100

    order = Order(cents=250)
    assert decode(body_of(carrying(list[Order], [order]))).value[0]._euros == 2.5
    order._euros = 3.0
    with pytest.raises(PayloadError, match=r"value\[0\]\._euros is a private .* Make it a field"):
        body_of(carrying(list[Order], [order]))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (bytes, b"\xff"),
        (SecretBytes, SecretBytes(b"key")),
        (float, math.inf),
        (list[float | None], [-math.inf]),
    ],
)
def test_the_remedy_for_what_a_nested_model_cannot_write_works(annotation, value):
    def arrived(config):
        inner = create_model("Inner", __config__=config, data=(annotation, ...))
        return decode(body_of(carrying(inner, inner(data=value)))).value.data

    with pytest.raises(PayloadError, match=r"Carrier\.value\.data.* Give Inner the") as refusal:
        arrived(ConfigDict())
    remedy = dict(re.findall(r'(\w+)="(\w+)"', str(refusal.value)))
    assert arrived(ConfigDict(**remedy)) == value


def test_a_body_is_three_lines_of_json():
    header, context, payload = body_of(Anything(value="a\nb")).split(b"\n")
    assert json.loads(header) == [1, f"{__name__}.Anything", "default"]
    assert (context, json.loads(payload)) == (b"", {"value": "a\nb"})


def test_a_stored_job_gets_the_default_of_a_field_that_was_added_since():
    class Mail(Job):
        to: str
        token: SecretStr = SecretStr("hunter2")
        folder: Path | None = Path("out")

    load = Mail.__definition__.codec.load

    assert load(b'{"to": "ann"}') == Mail(to="ann")
    with pytest.raises(ValidationError, match="1 validation error for Mail\nto"):
        load(b"{}")


@pytest.mark.parametrize("value", [None, True, 7, -(2**63), 2**200, "", 'a "b"\t*', "é"])
@pytest.mark.parametrize("is_declared", [True, False])
def test_a_simple_result_comes_back_as_it_was(value, is_declared):
    codec = ValueCodec("A step's result", type(value) if is_declared else Any)
    back = codec.load(codec.dump(value, 1000))
    assert (back, type(back)) == (value, type(value))


@pytest.mark.parametrize(
    ("annotation", "value"), [(Any, "x" * 100), (Any, "\ud800"), (int, True), (str, 7)]
)
def test_a_simple_result_that_is_too_large_or_would_change_is_refused(annotation, value):
    with pytest.raises(PayloadError):
        ValueCodec("A step's result", annotation).dump(value, 100)
