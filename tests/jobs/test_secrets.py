import json
from typing import Annotated
from urllib.parse import urlencode

import pytest
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from jobqueue import Concurrency, Job, PayloadError, chain, context, current, task
from jobqueue.contrib.masking import masked
from jobqueue.jobs.classes.descriptions import describe
from jobqueue.jobs.decoding import decode
from jobqueue.model.body import Body, UnreadableBody
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.masking import MASK, SECRET_WORDS
from jobqueue.payload.secrets import secrets_of
from jobqueue.testing import Drainer
from tests.jobs.test_payload import Card, Runnable, body_of, carrying

Dumped = Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value)]
Reversed = Annotated[
    SecretStr,
    ValidationError,
    PlainSerializer(lambda secret: secret.get_secret_value()[::-1], when_used="json"),
    BeforeValidator(lambda value: value[::-1] if isinstance(value, str) else value),
]


class Login(BaseModel):
    user: str
    password: SecretStr
    tries: int = Field(default=0, exclude=True)

    @field_serializer("password", when_used="json")
    def dump(self, password):
        return password.get_secret_value()


def read_login(value):
    if isinstance(value, str):
        return dict(zip(("user", "password"), value.split(":"), strict=True))
    return value


OneLine = Annotated[
    Login,
    PlainSerializer(lambda login: f"{login.user}:{login.password.get_secret_value()}"),
    BeforeValidator(read_login),
]
LOGIN = Login(user="an", password="swordfish")


@pytest.mark.parametrize(
    ("annotation", "value", "shown"),
    [
        (Login, LOGIN, {"user": "an", "password": MASK}),
        (Dumped, "swordfish", MASK),
        (dict[int, Dumped | None], {1: None, 2: "swordfish"}, {"1": None, "2": MASK}),
        (tuple[Reversed, SecretStr], (SecretStr("swordfish"), "other"), [MASK, MASK]),
        (RootModel[list[Card]], [Card(number="swordfish")], [{"number": MASK, "fee": 0}]),
        (OneLine, LOGIN, MASK),
        (set[SecretStr], {"swordfish", "other"}, MASK),
        (dict[Dumped, int], {"swordfish": 1}, MASK),
    ],
)
def test_a_secret_arrives_and_is_masked_however_it_is_serialized(annotation, value, shown):
    job = carrying(annotation, value)
    body = body_of(job)
    assert decode(body).value == job.value
    assert Body.read(body).masked_payload() == {"value": shown}
    assert "swordfish" in secrets_of(job)


def as_stored(job, message):
    """Checks that the integrations, which have the job and not its body, mask it alike."""
    info = ErrorInfo.capture(ValueError(message), Body.read(body_of(job)).secrets())
    assert info.traceback == f"ValueError: {info.message}\n"
    assert masked(message, job) == info.message
    return info.message


@pytest.mark.parametrize("secret", ["sword fish", "sword\n\\'fish", "sword\"é'/fish"])
@pytest.mark.parametrize(
    "quoted",
    [
        str,
        repr,
        ascii,
        json.dumps,
        lambda text: repr(text.encode()),
        lambda text: repr(f'"{text}"'),
        lambda text: repr(KeyError(repr(text))),
        lambda text: urlencode({"key": text}),
    ],
)
def test_an_error_gives_away_no_secret_however_it_quotes_it(secret, quoted):
    for job in (carrying(Dumped, secret), carrying(SecretBytes, secret.encode())):
        message = as_stored(job, f"{quoted(secret)} was rejected")
        assert "sword" not in message
        assert "fish" not in message
        assert message.endswith(" was rejected")


def test_binary_and_structured_secrets_are_masked_in_errors():
    key = b"sword\xfb\xff\x00fish"
    assert as_stored(carrying(SecretBytes, key), f"bad {key!r}") == f"bad b'{MASK}'"
    job = carrying(Secret[dict[str, int]], {"pin": 4711})
    assert as_stored(job, "pin 4711") == f"pin {MASK}"


@pytest.mark.parametrize("secret", ["e", "re", "4", ".", "*"])
def test_a_tiny_secret_is_masked_only_where_it_stands_alone(secret):
    message = "The server rejected {0} and key='{0}' with 404. See a.b**c or {0}."
    assert as_stored(carrying(SecretStr, secret), message.format(secret)) == message.format(MASK)


def test_a_validator_that_quotes_a_secret_does_not_give_it_away():
    revoked = []

    class Call(Runnable):
        token: SecretStr

        @field_validator("token")
        @classmethod
        def check(cls, token):
            if revoked:
                raise ValueError(f"{token.get_secret_value()} is revoked")
            return token

    body = body_of(Call(token="swordfish"))
    revoked.append(True)
    with pytest.raises(UnreadableBody, match=r"Value error, \*+ is revoked"):
        decode(body)


@pytest.mark.parametrize(
    "name",
    ["password", "reset_token", "apiKey", "X-Api-Key", "AUTHORIZATION", "dbpassword", "secret_key"],
)
def test_text_under_a_secret_name_is_masked_at_any_depth(jobs, name):
    @task(tries=1)
    def call(data):
        raise ValueError(f"refused {data}")

    ref = call.dispatch({"in": [{name: "hunter2"}, {name: {"a": ["hunter3"]}}, (name, "hunter4")]})
    jobs.drain(allow_failures=True)

    shown = jobs.client.show(ref.id)
    assert shown.payload["data"]["in"][0] == {name: "**********"}
    assert "hunter" not in f"{shown.payload} {shown.error.message} {shown.error.traceback}"
    assert list(jobs.client.jobs(text="hunter2")) == []


def test_numbers_and_names_that_only_resemble_a_secrets_stay_visible(jobs):
    @task
    def call(data): ...

    data = {"max_tokens": 5, "tokenizer": "a", "secretary": "b", "token_id": "c", "key": "d"}

    assert jobs.client.show(call.dispatch(data).id).payload == {"data": data}


@pytest.mark.parametrize("ending", ["succeeded", "cancelled"])
@pytest.mark.parametrize("padding", [0, 20_000])
def test_history_holds_no_text_under_a_secret_name(project, ending, padding):
    @task
    def call(data, text=""): ...

    client = project.client
    names = [*SECRET_WORDS, "X-Api-Key", "reset_token"]
    refs = [call.dispatch({"in": {name: "hunter2"}}, "x" * padding) for name in names]
    refs.append(call.dispatch([["Authorization", "hunter2"]]))
    with context(session_token="hunter2"):
        refs.append(call.dispatch({}))
    harmless = call.dispatch({"max_tokens": 5, "text": "a secret"})
    if ending == "cancelled":
        client.cancel_all()
    Drainer(client.store).drain()

    assert {ref.status() for ref in refs} == {ending}
    assert client.show(harmless.id).payload["data"] == {"max_tokens": 5, "text": "a secret"}
    strings = [
        k for k in client.store.call("KEYS", "*") if client.store.call("TYPE", k) == b"string"
    ]
    kept = b"".join(client.store.call("MGET", *strings))
    assert b"max_tokens" in kept and b"hunter2" not in kept


def test_an_error_and_a_line_give_away_no_secret_of_a_step_or_of_the_context(jobs):
    def log_in() -> SecretStr:
        return SecretStr("hunter1")

    @task(tries=2)
    def call():
        attempt = current()
        attempt.log("begun")
        key = attempt.step("key", log_in).get_secret_value()
        session = attempt.step("session", lambda: {"access_token": "hunter2"})
        attempt.log(text := f"refused {key} {session} {attempt.context}")
        raise OSError(text)

    with context(session_token="hunter3"):
        ref = call.dispatch()
    jobs.drain(allow_failures=True)

    texts = [each.message for each in jobs.client.show(ref.id).errors] + ref.logs()[1::2]
    assert [text.count(MASK) for text in texts] == [3] * 4


@pytest.mark.parametrize("read", [lambda: current().previous, lambda: list(current().results())])
def test_an_error_gives_away_no_secret_of_an_earlier_link(jobs, read):
    @task
    def log_in():
        return {"access_token": "hunter2"}

    @task(tries=1)
    def call():
        raise OSError(f"refused {read()}")

    ref = chain(log_in.job(), call.job(), results=True).dispatch()
    jobs.drain(allow_failures=True)

    assert f"'access_token': '{MASK}'" in next(ref.failures()).error.message


def test_a_key_or_a_guard_is_not_named_after_text_under_a_secret_name(jobs):
    guard = Concurrency("api:{api_key}:{max_tokens:03}", 1)

    @task(guards=[guard], fair_by="{api_key}", ordered_by="{login.password}")
    def call(api_key: str, login: dict, max_tokens: int = 5): ...

    calls = [call.job(f"hunter{n}", {"password": f"hunter{n}"}) for n in (1, 1, 2)]
    records = [jobs.client.show(job.dispatch().id) for job in calls]

    for names in (
        [guard.spec(job)["name"] for job in calls],
        [record.tenant for record in records],
        [record.ordering_key for record in records],
    ):
        assert "hunter" not in str(names) and names[0] == names[1] != names[2]
    assert guard.spec(calls[0])["name"].endswith(":005")


def test_a_jobs_partition_does_not_depend_on_whether_its_key_has_a_secret_name():
    @task(partition_by="{token}")
    def trade(token: str): ...

    @task(partition_by="{coin}")
    def quote(coin: str): ...

    first, second = trade.job("ETH"), quote.job("ETH")
    assert len({job.__definition__.partitioning.number(job) for job in (first, second)}) == 1


def test_a_default_under_a_secret_name_is_not_published():
    @task
    def call(api_key: str = "hunter2", max_tokens: int = 4711): ...

    description = describe(call.job_class.__definition__)

    assert b"hunter2" not in description and b"4711" in description


def test_the_refusal_of_an_edit_gives_away_no_stored_secret(jobs):
    class Call(Job):
        token: str
        region: str = "eu"
        tries = 1

        @model_validator(mode="after")
        def is_at_home(self):
            if self.region != "eu":
                raise ValueError(f"{self.token} is not valid in {self.region}")
            return self

        def handle(self):
            raise OSError

    ref = Call(token="hunter2").dispatch()
    jobs.drain(allow_failures=True)

    with pytest.raises(PayloadError, match=r"Value error, \*+ is not valid in us"):
        jobs.client.retry(ref.id, set={"region": "us"})


LONG_SECRET = "QZ" * 40
"""Pydantic shows only the beginning and the end of so long a value."""


class Account(BaseModel):
    pin: SecretStr = Field(alias="PIN", max_length=80)
    port: int = 0


class Pay(Job):
    card: SecretStr
    amount: int
    api_key: str = Field(default="", max_length=80)
    account: Account | None = None
    data: dict[str, int] = {}

    @model_validator(mode="after")
    def is_covered(self):
        if self.amount > 100:
            raise ValueError(f"{self.card.get_secret_value()} does not cover it")
        return self

    def handle(self): ...


@pytest.mark.parametrize(
    "build",
    [
        lambda fields: Pay(**fields),
        Pay.model_validate,
        lambda fields: Pay.model_validate_json(json.dumps(fields)),
        lambda fields: Pay.model_validate_json(json.dumps(fields)[:-1]),
        lambda fields: Pay.__definition__.codec.load(json.dumps(fields).encode()),
        lambda fields: Pay.__definition__.codec.build(fields),
    ],
)
@pytest.mark.parametrize(
    "fields",
    [
        {"card": LONG_SECRET},
        {"card": [LONG_SECRET], "amount": 1},
        {"crad": LONG_SECRET, "amount": 1},
        {"card": LONG_SECRET, "amount": 101},
        {"card": "c", "amount": 1, "api_key": LONG_SECRET * 2},
        {"card": "c", "amount": 1, "account": {"PIN": LONG_SECRET * 2}},
        {"card": "c", "amount": 1, "account": [{"PIN": LONG_SECRET}]},
        {"card": "c", "amount": 1, "data": {"in": {"token": LONG_SECRET}}},
        {"card": "c", "amount": f"redis://an:{LONG_SECRET}@host"},
    ],
)
def test_the_refusal_of_a_job_quotes_no_part_of_a_secret(build, fields):
    with pytest.raises(ValidationError) as raised:
        build(fields)

    assert "QZ" not in ErrorInfo.capture(raised.value).traceback + raised.value.json()


def test_the_refusal_of_a_job_names_the_values_of_ordinary_fields():
    with pytest.raises(ValidationError) as raised:
        Pay(card=4111, amount="ten", account={"PIN": "QZ", "port": "http"})

    assert [(each["loc"], each["type"], each["input"]) for each in raised.value.errors()] == [
        (("card",), "string_type", MASK),
        (("amount",), "int_parsing", "ten"),
        (("account", "port"), "int_parsing", "http"),
    ]
    assert "input_value='ten'" in str(raised.value)


def test_the_refusal_of_a_tasks_call_quotes_no_secret():
    @task
    def pay(card: SecretStr, amount: int): ...

    with pytest.raises(ValidationError, match="input_value='ten'") as raised:
        pay.job([LONG_SECRET], "ten")
    with pytest.raises(TypeError, match="amount") as wrong_call:
        pay.job(LONG_SECRET)

    assert "QZ" not in ErrorInfo.capture(raised.value).traceback
    assert "QZ" not in ErrorInfo.capture(wrong_call.value).traceback


def test_a_job_may_name_a_local_type_that_is_defined_after_it():
    class Ship(Runnable):
        to: "Address"

    class Address(BaseModel):
        city: str

    assert Ship(to={"city": "Oslo"}).to == Address(city="Oslo")


@pytest.mark.parametrize(
    "build",
    [
        lambda own: Pay(card=LONG_SECRET),
        lambda own: Pay(card="c", amount=own),
        lambda own: Account(port=own),
    ],
)
def test_a_job_that_builds_a_misfit_stores_no_part_of_a_secret(jobs, build):
    @task(tries=1)
    def call(key: SecretStr):
        build(key.get_secret_value())

    ref = call.dispatch("XJ" * 40)
    jobs.drain(allow_failures=True)

    error = jobs.client.show(ref.id).error
    assert error.type == "ValidationError"
    assert "QZ" not in error.traceback and "XJ" not in error.traceback
