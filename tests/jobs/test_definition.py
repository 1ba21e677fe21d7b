import subprocess
import sys
from decimal import Decimal

import pytest
from pydantic import Field

import jobqueue
from jobqueue import ConfigError, Fail, Job, RateLimit


def define(annotations=None, **options):
    namespace = {"__module__": __name__, "__annotations__": annotations or {}}
    return type(Job)("Sample", (Job,), {**namespace, "handle": lambda self: None, **options})


def generator(self):
    yield


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"tries": 0}, "tries is 0"),
        ({"tries": "3"}, "tries is '3'"),
        ({"tries": True}, "tries is True"),
        ({"timeout": "5 parsecs"}, "timeout.*5 parsecs"),
        ({"timeout": 0}, "above zero, or None"),
        ({"backoff": "1s 2x"}, "backoff"),
        ({"retry_on": "OSError"}, "not an exception class"),
        ({"retry_for": -1}, "retry_for"),
        ({"queue": "two words"}, "not a queue name"),
        ({"idempotent": "no"}, "True or False"),
        ({"guards": ["gateway"]}, "guards has 'gateway'"),
        ({"guards": [RateLimit("t:{tenant}", "1/s")]}, "no field of Sample"),
        ({"unique": "order:{id}"}, "no field of Sample"),
        ({"debounce": 5}, "debounce needs a key"),
        ({"redrive": "soon"}, "redrive"),
        ({"middleware": [lambda job: None]}, r"must take \(job, call_next\)"),
        ({"failed": lambda self: None}, r"must take \(self, error\)"),
        ({"backoff": lambda self: [1, 5]}, "backoff is a method.*`backoff = ...`"),
        ({"max_retries": 3}, "Set `tries`, which counts the first run"),
        ({"autoretry_for": (OSError,)}, "Set `retry_on`"),
        ({"handle": generator}, "generator"),
        ({"job_name": 'a"b'}, "not a job name"),
    ],
)
def test_a_bad_option_is_an_error_where_the_class_is_defined(options, complaint):
    with pytest.raises(ConfigError, match=f"In Sample, .*{complaint}"):
        define(**options)


def test_a_mistyped_option_gets_a_suggestion():
    with pytest.raises(ConfigError, match=r"'trys'.*Did you mean 'tries'"):
        define(trys=5)
    with pytest.raises(ConfigError, match=r"'retry_if'.*Did you mean 'retry_"):
        define(retry_if=lambda error: True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["tries", "queue", "attempt", "dispatch", "progress", "failed"])
def test_a_field_that_shadows_an_option_or_method_is_refused(name):
    with pytest.raises(ConfigError, match=f"makes '{name}' a payload field.*with no type"):
        define({name: int})


@pytest.mark.filterwarnings("error")
def test_common_names_stay_free_for_fields():
    names = ["id", "name", "context", "key", "data", "payload"]
    job = define(dict.fromkeys(names, int))(**dict.fromkeys(names, 1))
    assert [getattr(job, name) for name in names] == [1] * 6


def test_what_looks_like_an_option_or_hook_and_has_no_effect_is_warned_of():
    with pytest.warns(UserWarning, match="'max_retries' is a payload field.*Set `tries`"):
        define({"max_retries": int}, max_retries=0)
    with pytest.warns(UserWarning, match=r"on_failure.*failed\(self, error\)"):
        define(on_failure=lambda self, error: None)


@pytest.mark.filterwarnings("error")
def test_another_queues_names_stay_free_for_fields():
    fields = dict.fromkeys(["retries", "time_limit", "delay"], int)
    job = define(fields, retries=Field(default=2))(time_limit=3, delay=4)
    assert (job.retries, job.time_limit, job.delay) == (2, 3, 4)


def test_another_queues_method_names_the_one_to_use():
    sample = define()
    for owner in (sample, sample()):
        with pytest.raises(AttributeError, match=r"Sample\(field=value\)\.dispatch\("):
            owner.delay(1)
    with pytest.raises(AttributeError, match="raise Retry"):
        sample().retry()


def test_an_object_as_a_field_is_refused_in_favour_of_its_id():
    class User: ...

    with pytest.raises(ConfigError, match=r"In Sample, .*User.*a record's id"):
        define({"user": list[User]})


def test_a_class_defined_in_a_function_finds_its_local_types():
    class Local(jobqueue.Job):
        size: int

    class Outer(Job):
        inner: "Local"

    assert Outer(inner={"size": 1}).inner == Local(size=1)


def test_options_are_inherited_and_names_are_not():
    class Base(Job):
        queue = " Mail "
        tries = 7
        job_name = "base"

        def handle(self):
            pass

    class Derived(Base):
        pass

    definition = Derived.__definition__
    assert (definition.queue, definition.policy().tries) == ("mail", 7)
    assert definition.name.endswith(".Derived")


def test_a_workers_defaults_apply_only_where_no_class_sets_the_option():
    flags = {"tries": 9, "timeout": 5}
    policy = define(tries=3).__definition__.policy(flags)
    assert (policy.tries, policy.timeout) == (3, 5)


def test_two_classes_cannot_share_a_name():
    define(job_name="taken")
    with pytest.raises(ConfigError, match=r"'taken' already belongs to .*Sample"):

        class Other(Job):
            job_aliases = ["taken"]

            def handle(self):
                pass


def test_handle_can_be_called_without_a_worker():
    class Charge(Job):
        def handle(self):
            self.progress(1, 2)
            return self.attempt.number, self.step("a", lambda: 1), self.step("b", lambda: 2)

    job = Charge()
    assert job.handle() == (1, 1, 2)
    assert job.attempt.job_id == job.attempt.job_id


def test_a_step_past_a_limit_is_refused_before_it_runs():
    class Long(Job):
        def handle(self): ...

    job, ran = Long(), []
    with pytest.raises(Fail, match="over 200 characters"):
        job.step("x" * 201, lambda: ran.append(1))
    assert [job.step(n, lambda: 1) for n in range(10_000)] == [1] * 10_000
    with pytest.raises(Fail, match="one more than the 10,000"):
        job.step("next", lambda: ran.append(1))
    assert ran == []


def test_a_steps_result_keeps_its_declared_type_or_fails_the_job(jobs):
    def price() -> Decimal:
        return Decimal("1.10")

    async def fetch():
        return [1]

    class Priced(Job):
        async def handle(self):
            given = self.step("given", lambda: (1,), returns=tuple[int])
            got.append((self.step("annotated", price), given, await self.astep("async", fetch)))
            raise OSError

    job, got = Priced(), []
    job.dispatch()
    jobs.drain(allow_failures=True)
    assert got == [(Decimal("1.10"), (1,), [1])] * 3
    with pytest.raises(Fail, match=r"'vague'.* would arrive as str, not Decimal"):
        job.step("vague", lambda: Decimal(1))
    with pytest.raises(Fail, match="astep"):
        job.step("wrong", fetch)


def test_an_unknown_event_or_a_listener_with_wrong_arguments_is_refused():
    with pytest.raises(ConfigError, match="Did you mean 'failed'"):
        jobqueue.on("fail")
    with pytest.raises(ConfigError, match=r"must take \(job, error\)"):
        jobqueue.on("failed", lambda job: None)


def test_user_code_passes_strict_mypy(tmp_path):
    (tmp_path / "user.py").write_text("""
import jobqueue
from jobqueue import CircuitBreaker, Concurrency, Job, exponential

class Mail(Job):
    email: str
    queue = "mail"
    tries = 5
    backoff = exponential(base=1, cap=30)
    retry_on = (OSError, TimeoutError)
    guards = [CircuitBreaker("a"), Concurrency("b", 1)]
    unique = "mail:{email}"
    timeout = "5s"

    def handle(self) -> None:
        number: int = self.step("one", lambda: 1) + self.attempt.number

    def failed(self, error: BaseException) -> None: ...

class Later(Job):
    backoff = [1, 2]
    timeout = None

    async def handle(self) -> None:
        await Mail(email="a").adispatch(delay="10m")

    async def failed(self, error: BaseException) -> None: ...

@jobqueue.on("failed")
def alert(job: Job, error: BaseException) -> None: ...

id: str = Mail(email="a").dispatch().id
Mail(mail="a")  # type: ignore[call-arg]
""")
    command = [sys.executable, "-m", "mypy", "--strict", str(tmp_path / "user.py")]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_a_unique_key_that_lacks_its_braces_is_refused():
    with pytest.raises(ConfigError, match=r'every job the same key.*write "\{order_id\}"'):
        define({"order_id": int}, unique="order_id")
