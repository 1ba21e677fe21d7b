"""Limits that an operator sets."""

import pytest

from jobqueue import Concurrency, ConfigError, NotFound, RateLimit, dispatch_many
from jobqueue.jobs.definition import registry
from tests.guards.fleet import busiest
from tests.guards.test_limits import guarded


@pytest.fixture(autouse=True)
def no_other_guards(fleet):
    for name in [name for name, definition in registry.items() if definition.guards]:
        del registry[name]


def listed(fleet):
    return [(each.name, each.value, each.in_code, each.is_set) for each in fleet.client.limits()]


@pytest.mark.parametrize(("name", "fast"), [("api:1", {1}), (" API:{tenant} ", {1, 2})])
def test_a_new_rate_reaches_the_jobs_that_wait(fleet, name, fast):
    kind = guarded(RateLimit("api:{tenant}", "1/h"))
    dispatch_many(kind(tenant=tenant) for tenant in (1, 2) for _ in range(11))
    fleet.run(1)
    fleet.client.set_limit(name, "20 per second")
    fleet.run(1)

    assert {tenant for tenant in (1, 2) if len(fleet.times(tenant=tenant)) == 11} == fast
    assert busiest(fleet.times(tenant=1), 0.25) <= 6


def test_a_name_beats_its_template_and_both_outlast_a_deploy_until_they_are_reset(fleet):
    guarded(Concurrency("db:{tenant}", 1))
    fleet.run(0)
    fleet.client.set_limit("db:1", "5")
    fleet.client.set_limit("db:{tenant}", 3)
    kind = guarded(Concurrency("db:{tenant}", 2))
    dispatch_many(kind(tenant=tenant, takes=10) for tenant in (1, 2) for _ in range(20))
    fleet.run(1)

    assert [len(fleet.times(tenant=tenant)) for tenant in (1, 2)] == [5, 3]
    assert listed(fleet) == [("db:{tenant}", "3", "2", True), ("db:1", "5", "2", True)]
    details = {guard.name: guard.detail for guard in fleet.client.status().guards}
    assert details["db:1"] == "5 of 5 running (2 in code)"

    assert fleet.client.reset_limit("db:1")
    assert fleet.client.reset_limit("db:{tenant}")
    assert not fleet.client.reset_limit("db:1")
    fleet.run(10)
    assert [len(fleet.times(tenant=tenant)) for tenant in (1, 2)] == [7, 5]
    assert listed(fleet) == [("db:{tenant}", "2", "2", False)]


def test_the_value_picks_among_the_limits_of_one_name(fleet):
    guarded(RateLimit("api", "5/s"), RateLimit("api", "100/h"), Concurrency("api", 2))
    fleet.client.set_limit("api", "200/h")
    fleet.client.set_limit("api", 4)

    assert sorted(value for _, value, *_ in listed(fleet)) == ["200/h", "4", "5/s"]
    with pytest.raises(ConfigError, match="could replace either"):
        fleet.client.set_limit("api", "9/m")


@pytest.mark.parametrize(
    ("meant", "other", "typed"),
    [
        (("api:all", "9/m"), ("api:{tenant}", "5/s"), "API:all"),
        (("api:{tenant}:{number}", "9/m"), ("api:{tenant}", "5/s"), "api:1:2"),
        (("api", "9/s"), ("API", "5/s"), "api"),
        (("API", "9/s"), ("api", "5/s"), "API"),
    ],
)
def test_a_name_that_fits_several_declarations_means_the_closest(fleet, meant, other, typed):
    guarded(RateLimit(*meant), RateLimit(*other))
    fleet.client.set_limit(other[0], "7/s")
    assert fleet.client.set_limit(typed, "20/s").in_code == meant[1]
    assert fleet.client.reset_limit(typed)
    assert [each[:2] for each in listed(fleet) if each[3]] == [(other[0], "7/s")]


def test_a_name_with_a_secret_is_given_by_the_secret_or_its_digest_and_shows_no_secret(fleet):
    kind = guarded(
        Concurrency("llm:{api_key}", 1), __annotations__={"api_key": str}, api_key="sk-hunter2"
    )
    shown = fleet.client.set_limit("llm:sk-hunter2", 3).name
    dispatch_many(kind(takes=10) for _ in range(5))
    fleet.run(1)

    assert len(fleet.starts) == 3
    assert shown == fleet.guard("concurrency").name and "hunter2" not in shown
    assert fleet.client.reset_limit(shown)


@pytest.mark.parametrize("value", [0, "-1", "fast", 2.5, None, 3])
def test_a_value_that_does_not_fit_is_refused(fleet, value):
    guarded(RateLimit("api", "5/s"))
    with pytest.raises(ConfigError):
        fleet.client.set_limit("api", value)
    assert listed(fleet) == [("api", "5/s", "5/s", False)]


def test_a_name_that_fits_no_guard_gets_the_nearest(fleet):
    guarded(RateLimit("llm:{tenant}", "5/s"), Concurrency("export", 1))
    with pytest.raises(NotFound, match=r"'lmm:acme'. The nearest is 'llm:\{tenant\}'"):
        fleet.client.set_limit("lmm:acme", "9/s")
    with pytest.raises(NotFound, match="The nearest is 'export'"):
        fleet.client.reset_limit("exprot")


def test_a_limit_whose_guard_has_left_the_code_is_listed_and_can_be_reset(fleet):
    guarded(RateLimit("api", "5/s"))
    fleet.run(0)
    fleet.client.set_limit("api", "9/s")
    guarded()
    fleet.run(0)

    assert listed(fleet) == [("api", "9/s", None, True)]
    assert fleet.client.reset_limit("api")
    assert listed(fleet) == []


def test_a_limit_that_is_set_outlasts_changes_of_its_period_until_it_is_reset(fleet):
    other = RateLimit("api:{tenant}", "50/s", burst=50)
    guarded(RateLimit("api:{tenant}", "1/m"), other)
    fleet.run(0)
    fleet.client.set_limit("api:1", "600/m")
    fleet.client.set_limit("api:{tenant}", "120/m")
    for rate in ("1/h", "1/d"):
        kind = guarded(RateLimit("api:{tenant}", rate), other)
        fleet.run(0)
    dispatch_many(kind(tenant=tenant) for tenant in (1, 2) for _ in range(40))
    fleet.run(1.95)

    assert [len(fleet.times(tenant=tenant)) for tenant in (1, 2)] == [20, 4]
    assert listed(fleet) == [
        ("api:{tenant}", "50/s", "50/s", False),
        ("api:{tenant}", "120/m", "1/d", True),
        ("api:1", "600/m", "1/d", True),
    ]
    fleet.client.set_limit("api:1", "5/d")
    assert listed(fleet)[2:] == [("api:1", "5/d", "1/d", True)]
    assert fleet.client.reset_limit("api:{tenant}") and fleet.client.reset_limit("api:1")
    assert not any(is_set for *_, is_set in listed(fleet))
