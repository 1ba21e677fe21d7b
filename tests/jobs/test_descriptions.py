"""A proxy class, made from what a worker has published, stores what the real class would."""

import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, Flag, IntEnum, IntFlag
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    Base64Bytes,
    Base64Str,
    BaseModel,
    Field,
    HttpUrl,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
)
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from jobqueue import Job, PayloadError
from jobqueue.dispatch.envelopes import make_envelope, placement_of
from jobqueue.engine.transitions import classes
from jobqueue.jobs.classes.descriptions import describe, proxy_class_for
from jobqueue.jobs.decoding import decode
from jobqueue.jobs.definition import registry
from jobqueue.jobs.task import task
from jobqueue.model.body import Body
from jobqueue.payload.codec import Misfit
from jobqueue.payload.templates import Template, digest
from jobqueue.payload.untyped import Untyped
from jobqueue.testing import Drainer


class Plan(Enum):
    PAID = 2
    FREE = 1


class Account(BaseModel):
    token: SecretStr
    region: str = "eu"
    parent: "Account | None" = None


@dataclass
class Point:
    x: float
    y: float = 0.5


class Everything(Job):
    id: UUID
    at: datetime
    day: date
    total: Decimal
    plan: Plan
    tags: set[str]
    pair: tuple[int, timedelta]
    accounts: list[Account]
    point: Point
    pin: Secret[int]
    key: SecretBytes
    data: bytes
    url: HttpUrl
    path: Path
    counts: dict[str, int]
    anything: Any = None
    size: Annotated[int, Field(gt=0, alias="Size")] = 1
    mode: Literal["fast", "slow"] = "fast"
    notes: list[str] = Field(default_factory=list)

    queue = "mail"
    unique = True
    debounce = timedelta(seconds=2)
    retry_for = "1h"
    priority = 7

    def handle(self): ...


PAYLOAD = {
    "id": str(uuid4()).upper(),
    "at": "2030-01-01T09:00:00+02:00",
    "day": "2030-01-01",
    "total": "9.90",
    "plan": 2,
    "tags": ["b", "a", "b"],
    "pair": [1, "PT1M"],
    "accounts": [{"token": "t1", "parent": {"token": "t2", "region": "us"}}],
    "point": {"x": 1},
    "pin": 1234,
    "key": "_wA=",
    "data": "_wE=",
    "url": "https://example.com",
    "path": "a/b",
    "counts": {"a": 1},
}


def proxy(job_class):
    return proxy_class_for(describe(job_class.__definition__))


def load(job_class, payload):
    return job_class.__definition__.codec.load(to_json(payload))


def envelope(job):
    return make_envelope(job, placement_of({}), 10**6, None)


def test_a_proxy_class_gives_the_same_job_keys_and_secrets():
    real, made = load(Everything, PAYLOAD), load(proxy(Everything), PAYLOAD)
    expected, got = envelope(real), envelope(made)

    assert (got.queue, got.options) == (expected.queue, expected.options)
    assert decode(got.body) == real
    assert decode(got.body).accounts[0].model_fields_set == {"token", "parent"}
    assert Body.read(got.body).context == Body.read(expected.body).context
    assert len(Body.read(got.body).context["secrets"]) == 4
    key = Template("{id} {at:%F} {day} {total} {plan} {plan.name} {point.x} {url} {size}", "key")
    assert key.render(made) == key.render(real)
    assert registry[Everything.__definition__.name].job_class is Everything


@pytest.mark.parametrize(
    "change",
    [
        {"totl": 1},
        {"id": "7"},
        {"pin": "x"},
        {"pair": [1]},
        {"tags": "a"},
        {"plan": 3},
        {"size": 0},
        {"mode": "medium"},
        {"counts": {"a": "many"}},
        {"accounts": [{"token": "t", "regoin": "us"}]},
    ],
)
def test_a_proxy_class_refuses_what_does_not_fit(change):
    with pytest.raises(Misfit):
        load(proxy(Everything), PAYLOAD | change)


def test_defaults_that_json_would_change_or_give_away_are_left_to_the_worker():
    @task
    def work(queue, pair=(1, 2), size=3, key: SecretStr = SecretStr("hunter2")):  # noqa: B008
        return queue, pair, size, key.get_secret_value()

    description = describe(work.job_class.__definition__)
    sent = envelope(load(proxy_class_for(description), {"queue": {"$type": "set", "value": [1]}}))

    assert b"hunter2" not in description + sent.body
    assert list(from_json(sent.body.split(b"\n")[2])) == ["queue", "size"]
    assert decode(sent.body).handle() == ({1}, (1, 2), 3, "hunter2")


class Access(IntFlag):
    READ = 1
    WRITE = 2


class Colour(Flag):
    RED = 1
    BLUE = 2


class Level(IntEnum):
    LOW = 1


class Address(TypedDict):
    town: str
    zip: NotRequired[int]


class Attachment(BaseModel, frozen=True):
    text: bytes


class Circle(BaseModel):
    kind: Literal["circle"]
    radius: float = 1


class Square(BaseModel):
    kind: Literal["square"]


Code = Annotated[str, Field(pattern=re.compile(r"^(?=.*\d)\w+$"))]
BERLIN = datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Berlin"))


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        (dict[int, str], {1: "a", 2: "b"}),
        (dict[date, Decimal], {date(2030, 1, 1): Decimal("1.50")}),
        (dict[Level, list[float]], {Level.LOW: [1, float("inf")]}),
        (Address, {"town": "Ulm"}),
        (Address, {"town": "Ulm", "zip": 89073}),
        (Base64Bytes, b"/+8="),
        (Base64Str, "aGk="),
        (Attachment, {"text": b"plain"}),
        (frozenset[Attachment], [{"text": b"a"}, {"text": b"b"}]),
        (set[tuple[int, ...]], {(1, 2), (3,)}),
        (Access, Access.READ | Access.WRITE),
        (Colour, Colour.RED | Colour.BLUE),
        (Level, Level.LOW),
        (Code, "abc1"),
        (Annotated[str, Field(pattern=r"^\p{L}+$")], "é"),
        (Annotated[bytes, Field(max_length=3)], b"\xff\xff\xff"),
        (RootModel[list[int]], [1]),
        (int | str, "7"),
        (int | float | None, 1.0),
        (datetime | None, BERLIN),
        (list[Annotated[Circle | Square, Field(discriminator="kind")]], [{"kind": "circle"}]),
        (Untyped, {"a": (Decimal("1.0"), {1: b"x"})}),
        (dict[str, SecretBytes], {"a": SecretBytes(b"\xff")}),
    ],
)
def test_a_value_gives_one_key_by_class_by_name_and_in_an_edit(kind, given):
    class Keyed(Job):
        value: kind
        unique = True

        def handle(self): ...

    real, codec = Keyed(value=given), proxy(Keyed).__definition__.codec
    expected = envelope(real)

    for made in (codec.build({"value": given}), codec.load(expected.body.split(b"\n")[2])):
        got = envelope(made)
        assert got.options["state"] == expected.options["state"]
        assert Body.read(got.body).context == Body.read(expected.body).context
        arrived = decode(got.body)
        assert arrived == real
        assert getattr(arrived.value, "tzinfo", None) == getattr(real.value, "tzinfo", None)
        if kind in (Access, Colour, Level, Code):
            assert Template("{value}", "key").render(made) == format(real.value)


def test_a_key_that_was_made_of_an_int_in_a_float_field_still_matches():
    @task(unique=True, job_name="scale")
    def scale(ratio: float = 1): ...

    default, given = envelope(scale.job()).options, envelope(scale.job(1.0)).options

    assert default["state"] == given["state"]
    assert default["former_keys"] == [digest(["scale", {"ratio": 1}])]


def test_flags_and_a_look_ahead_are_sent_and_edited_without_the_class(project, monkeypatch):
    @task(job_name="grant", tries=1)
    def grant(access: Access, code: Code, note: Any = None):
        assert (access, code) == (Access(3), "new2")

    client = project.client
    classes.publish(client.store, {"grant": describe(registry["grant"])}, is_starting=True)
    with monkeypatch.context() as without:
        without.delitem(registry, "grant")
        ref = client.send("grant", {"access": 3, "code": "old1"})
        with pytest.raises(PayloadError, match=r"code: .*pattern") as refusal:
            client.send("grant", {"access": 3, "code": "private"})
        with pytest.raises(PayloadError, match=r"note: .*not Plan"):
            client.send("grant", {"access": 3, "code": "a1", "note": Plan.FREE})
    Drainer(client.store).drain(allow_failures=True)
    with monkeypatch.context() as without:
        without.delitem(registry, "grant")
        client.retry(ref.id, set={"code": "new2"})

    assert len(Drainer(client.store).drain().succeeded) == 1
    assert "private" not in str(refusal.value)
