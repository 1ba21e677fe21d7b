from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from jobqueue import Concurrency, ConfigError, Fail, Job, WrongState


class Sync(Job):
    sku: str = "a"
    version: int = 0
    fails: bool = False
    takes: float = 1
    unique = "product:{sku}"

    def handle(self):
        if self.fails:
            raise Fail


class Debounced(Sync):
    debounce = 10


def versions(fleet):
    return [(round(start.at), start.job.version) for start in fleet.starts]


def spoil(fleet, id, body):
    fleet.store.call("HSET", fleet.store.keys["jobs"], id, body)
    fleet.drain(within=700)


def crash(fleet, _):
    fleet.run(0.5)
    fleet.crash()
    assert Sync().dispatch().duplicate
    fleet.drain()


ENDINGS = {
    "success": lambda fleet, _: fleet.drain(),
    "failure": lambda fleet, _: fleet.drain(),
    "crash": crash,
    "cancel": lambda fleet, id: fleet.client.cancel(id),
    "clear": lambda fleet, _: fleet.client.clear("default"),
    "corrupt body": lambda fleet, id: spoil(fleet, id, b"\xff"),
    "unknown class": lambda fleet, id: spoil(fleet, id, b'[1,"gone.Job","default"]\n\n{}'),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_simultaneous_dispatches_make_one_job_whose_end_frees_the_key(fleet, ending):
    with ThreadPoolExecutor(50) as threads:
        refs = list(threads.map(Job.dispatch, [Sync(fails=ending == "failure")] * 50))
    [id] = {ref.id for ref in refs}
    assert sum(not ref.duplicate for ref in refs) == fleet.unfinished() == 1

    ENDINGS[ending](fleet, id)
    assert fleet.exists("unique") == []
    assert not Sync().dispatch().duplicate


def test_an_old_job_neither_frees_nor_takes_a_newer_jobs_key(fleet):
    old = Sync(fails=True).dispatch()
    fleet.drain()
    new = Sync().dispatch(delay=60)
    with pytest.raises(WrongState, match="unique key"):
        fleet.client.retry(old.id)
    fleet.client.forget(old.id)
    assert Sync().dispatch().id == new.id


def test_keys_are_per_class_and_per_value(fleet):
    class Other(Sync):
        pass

    jobs = [Sync(), Other(), Sync(sku="b"), Sync(version=1)]
    assert [job.dispatch().duplicate for job in jobs] == [False, False, False, True]


def test_a_format_in_the_key_counts(fleet):
    class Report(Job):
        at: datetime
        unique = "{at:%F}"

        def handle(self):
            pass

    times = [datetime(2030, 1, 1, 8), datetime(2030, 1, 1, 9), datetime(2030, 1, 2, 8)]
    assert [Report(at=at).dispatch().duplicate for at in times] == [False, True, False]


def test_a_key_that_does_not_fit_the_payload_is_explained(fleet):
    class Typo(Sync):
        unique = "{sku.nmae}"

    with pytest.raises(ConfigError, match=r"does not fit the payload.*nmae"):
        Typo().dispatch()


def test_a_debounce_runs_the_latest_payload_once_after_a_quiet_period(fleet):
    for version in range(3):
        Debounced(version=version).dispatch()
        fleet.run(4)
    fleet.drain()
    assert versions(fleet) == [(18, 2)]


def test_a_debounce_waits_at_most_five_periods_when_dispatches_never_pause(fleet):
    for version in range(15):
        Debounced(version=version).dispatch()
        fleet.run(7)
    fleet.drain()
    assert versions(fleet) == [(50, 7), (106, 14)]


@pytest.mark.parametrize("fails", [False, True])
def test_a_dispatch_during_the_run_follows_it_with_the_latest_payload(fleet, fails):
    Debounced(takes=30, fails=fails).dispatch()
    fleet.run(11)
    assert [Debounced(version=n).dispatch().duplicate for n in (1, 2)] == [False, True]
    fleet.drain()
    assert versions(fleet) == [(10, 0), (40, 2)]
    assert fleet.exists("unique", "waiting") == []


def test_a_debounced_job_keeps_its_payload_after_a_run_that_a_stop_cut_short(fleet):
    first = Debounced(takes=30).dispatch()
    fleet.run(11)
    fleet.crash(blame=None)
    assert Debounced(version=1).dispatch().id != first.id
    fleet.drain()
    assert [version for _, version in versions(fleet)] == [0, 0, 1]


def test_cancelling_the_follower_gives_the_key_back_to_the_running_job(fleet):
    Debounced(takes=30).dispatch()
    fleet.run(11)
    Debounced(version=1).dispatch().cancel()
    Debounced(version=2).dispatch()
    fleet.drain()
    assert versions(fleet) == [(10, 0), (40, 2)]


def test_a_debounced_job_that_a_guard_holds_takes_the_latest_payload(fleet):
    class Held(Debounced):
        guards = [Concurrency("db", 1)]
        retry_for = 25

    Held(sku="other", takes=50).dispatch()
    for version in range(1, 5):
        Held(version=version).dispatch()
        fleet.run(9)
    fleet.run(10)
    assert Held(version=5).dispatch().duplicate
    fleet.drain()
    assert versions(fleet) == [(10, 0), (60, 5)]
