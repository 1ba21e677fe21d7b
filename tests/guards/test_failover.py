import asyncio
import time

import pytest

import jobqueue
from jobqueue import ConfigError, Fail, Failover, Release
from tests.support.waiting import wait_until


@pytest.fixture(params=["call", "acall"])
def tried(request, server):
    """Makes one call, at which `down` targets raise. Returns the targets tried, and the result."""
    jobqueue.configure(server.url)

    def call(mirrors, down="", error=OSError, takes=0):
        seen = []

        def send(target):
            seen.append(target)
            time.sleep(takes)
            if target in down:
                raise error(*[target][: error is OSError])
            return target.upper()

        async def asend(target):
            return send(target)

        try:
            is_sync = request.param == "call"
            result = mirrors.call(send) if is_sync else asyncio.run(mirrors.acall(asend))
        except error as raised:
            result = f"raised {raised}" if error is OSError else "raised"
        return "".join(seen), result

    return call


def mirrors(name="sms", **options):
    """Each is as a process of its own would have it."""
    return Failover(name, ["a", "b", "c"], **{"retry_on": OSError} | options)


def test_it_moves_on_at_a_listed_error_and_every_process_then_skips_that_target(tried):
    assert tried(mirrors(), down="a") == ("ab", "B")
    assert tried(mirrors()) == ("b", "B")
    assert tried(mirrors("mail")) == ("a", "A")


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (KeyError, {}),
        (PermissionError, {"fail_on": PermissionError}),
        (Fail, {"retry_on": None}),
        (Release, {"retry_on": None}),
    ],
)
def test_other_errors_pass_through_and_mark_nothing(tried, error, options):
    assert tried(mirrors(**options), down="a", error=error) == ("a", "raised")
    assert tried(mirrors()) == ("a", "A")


def test_with_all_targets_down_it_still_tries_them_and_a_success_clears_the_mark(tried):
    assert tried(mirrors(), down="abc") == ("abc", "raised c")
    assert tried(mirrors(), down="a") == ("ab", "B")
    assert tried(mirrors()) == ("b", "B")


def test_tries_and_time_are_limited(tried):
    assert tried(mirrors(tries=2), down="abc") == ("ab", "raised b")
    assert tried(mirrors("slow", retry_for="10ms"), down="abc", takes=0.02) == ("a", "raised a")


def test_a_target_is_down_after_max_fails_with_no_success_between(tried):
    orders = [tried(mirrors(max_fails=2), down)[0] for down in ("a", "", "a", "a", "a")]
    assert orders == ["ab", "a", "ab", "ab", "b"]


def test_a_mark_expires_and_leaves_nothing(tried, server):
    tried(mirrors(down_for="50ms"), down="a")
    wait_until(lambda: not server.command("KEYS", "*failover*"))
    assert tried(mirrors()) == ("a", "A")


def test_without_redis_it_goes_by_its_own_counts_and_does_not_keep_asking(tried, server, caplog):
    sms = mirrors(down_for="1h")
    tried(sms, down="a")
    server.kill()
    assert tried(sms, down="b") == ("bc", "C")
    assert tried(sms) == ("c", "C")
    assert caplog.text.count("own counts") == 1


def test_mistakes_are_explained(server):
    jobqueue.configure(server.url)
    with pytest.raises(ConfigError, match="must be a list"):
        Failover("sms", "primary")
    with pytest.raises(ConfigError, match="max_fails is 0"):
        mirrors(max_fails=0)
    with pytest.raises(ConfigError, match="acall"):
        mirrors().call(lambda _: asyncio.sleep(0))
