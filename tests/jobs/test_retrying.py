import asyncio
import inspect
from types import SimpleNamespace

import pytest

from jobqueue.model.errors import ConfigError, JobTimeout
from jobqueue.model.signals import Fail, Release, Retry
from jobqueue.resilience.retrying import retrying


@pytest.fixture(params=["sync", "async"])
def service(request, monkeypatch):
    """Calls a function that raises the given errors in turn, on a clock that only sleep moves."""
    service = SimpleNamespace(now=0.0, calls=[])

    def sleep(seconds):
        service.now += seconds

    async def asleep(seconds):
        sleep(seconds)

    module = inspect.getmodule(retrying)
    monkeypatch.setattr(
        module, "clock", SimpleNamespace(sleep=sleep, monotonic=lambda: service.now)
    )
    monkeypatch.setattr(module, "asyncio", SimpleNamespace(sleep=asleep))

    def call(errors, **options):
        def fetch(currency, *, day):
            service.calls.append(round(service.now, 6))
            if errors:
                raise errors.pop(0)
            return "fresh"

        async def afetch(currency, *, day):
            return fetch(currency, day=day)

        decorate = retrying(**{"backoff": "1s 2s"} | options)
        if request.param == "sync":
            return decorate(fetch)("EUR", day=1)
        return asyncio.run(decorate(afetch)("EUR", day=1))

    service.call = call
    return service


def test_tries_follow_the_backoff_until_one_succeeds(service):
    assert service.call([OSError(), OSError()]) == "fresh"
    assert service.calls == [0, 1, 3]


def test_the_last_error_is_raised_without_a_last_wait(service):
    with pytest.raises(OSError, match="second"):
        service.call([OSError("first"), OSError("second")], tries=2)
    assert service.now == pytest.approx(1)


def test_retry_sets_the_wait_whatever_the_rules(service):
    service.call([Retry(after=7), Retry()], retry_on=OSError)
    assert service.calls == [0, 7, 9]


def test_no_try_starts_after_retry_for(service):
    with pytest.raises(OSError):
        service.call([OSError()] * 9, tries=9, retry_for="4s")
    assert service.calls == [0, 1, 3]


@pytest.mark.parametrize(
    ("error", "calls"), [(OSError(), 3), (ValueError(), 1), (PermissionError(), 1), (Fail(), 1)]
)
def test_recover_gets_the_final_error_and_the_arguments(service, error, calls):
    result = service.call(
        [error] * 3,
        retry_on=[OSError, Fail],
        fail_on=PermissionError,
        recover=lambda *args, **kwargs: (args, kwargs),
    )
    assert result == ((error, "EUR"), {"day": 1})
    assert len(service.calls) == calls


@pytest.mark.parametrize("kind", [Release, JobTimeout, asyncio.CancelledError, KeyboardInterrupt])
def test_interruptions_are_neither_retried_nor_recovered(service, kind):
    with pytest.raises(kind):
        service.call([kind()], retry_on=BaseException, recover=lambda *args, **kwargs: None)
    assert service.calls == [0]


async def use_cached(error, rates):
    return rates.cached


def test_methods_take_the_bare_decorator_and_an_async_recover():
    class Rates:
        cached = "cached"

        @retrying
        def plain(self):
            return self.cached

        @retrying(backoff=0, recover=use_cached)
        async def fetch(self):
            raise OSError

    assert Rates().plain() == asyncio.run(Rates().fetch()) == "cached"
    assert Rates.plain.__name__ == "plain"


def pages():
    yield 1


async def apages():
    yield 1


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: retrying(pages), "generator"),
        (lambda: retrying(apages), "generator"),
        (lambda: retrying(5), "by name"),
        (lambda: retrying(OSError), "by name"),
        (lambda: retrying(staticmethod(len)), "below @staticmethod"),
        (lambda: retrying(tries=0), "tries 0"),
        (lambda: retrying(recover="cached"), "recover 'cached'"),
        (lambda: retrying(recover=use_cached)(len), "recover is async"),
    ],
)
def test_misuse_is_refused_at_definition(misuse, message):
    with pytest.raises(ConfigError, match=message):
        misuse()
