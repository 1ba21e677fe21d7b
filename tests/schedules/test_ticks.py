"""Schedulers driven pass by pass, on a moved clock."""

from datetime import datetime, timedelta
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import Field

import jobqueue
from jobqueue import ConfigError, Job, schedule
from jobqueue.jobs import events
from jobqueue.jobs.context import context
from jobqueue.jobs.decoding import definition_for
from jobqueue.jobs.definition import registry
from jobqueue.schedules import timetable
from jobqueue.schedules.declaring import declarations
from jobqueue.schedules.scheduler import Scheduler
from jobqueue.schedules.timetable import HOLD, take

pytestmark = pytest.mark.filterwarnings("ignore:schedule.. takes effect only")

BERLIN = ZoneInfo("Europe/Berlin")


class Report(Job):
    text: str = ""

    def handle(self): ...


def scheduler(jobs, app="app", max_payload=10_000):
    """That of a worker which starts now, with the schedules declared so far."""
    return Scheduler(jobs.store, max_payload, list(declarations.values()), app, "worker")


def set_clock(jobs, moment):
    jobs.store.skew += moment.timestamp() - jobs.store.now()


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (datetime(2027, 3, 27), ["27 02:30+0100", "28 03:00+0200", "29 02:30+0200"]),
        (datetime(2027, 10, 30), ["30 02:30+0200", "31 02:30+0200", "01 02:30+0100"]),
    ],
)
def test_a_daily_time_runs_once_a_day_when_the_clocks_change(jobs, start, expected):
    schedule(Report(), cron="30 2 * * *", tz="europe/berlin")
    start, runs = start.replace(tzinfo=BERLIN), []
    set_clock(jobs, start)
    steady = scheduler(jobs)
    for half_hour in range(3 * 48):
        moment = datetime.fromtimestamp(start.timestamp() + half_hour * 1800 + 1, BERLIN)
        if moment.hour < 5:
            set_clock(jobs, moment)
            steady.fire_due()
            scheduler(jobs).fire_due()
            runs += [f"{moment:%d %H:%M%z}"] * (len(jobs.dispatches) - len(runs))
    assert runs == expected


@pytest.mark.parametrize("when", [{"every": "1h"}, {"cron": "@Hourly"}])
def test_missed_ticks_make_one_run_and_the_rhythm_is_kept(jobs, when):
    schedule(Report(), **when, queue="Reports")
    set_clock(jobs, datetime(2030, 1, 1, tzinfo=BERLIN).replace(second=1))
    scheduler(jobs).fire_due()
    jobs.assert_nothing_dispatched()
    [before] = jobs.client.schedules()

    jobs.store.skew += 10.5 * 3600
    for _ in range(5):
        scheduler(jobs).fire_due()
    jobs.assert_dispatched(Report, queue="reports", times=1)
    [after] = jobs.client.schedules()
    assert (after.next_at - before.next_at).total_seconds() == 10 * 3600


def test_of_two_workers_that_see_a_tick_due_one_fires_it(jobs):
    schedule(Report(), every="1h")
    slow, quick = scheduler(jobs), scheduler(jobs)
    slow.fire_due()
    jobs.store.skew += 3600

    def overtake_while_encoding(*_):
        events.context_sources.clear()
        quick.fire_due()
        return {}

    events.context_sources.append(overtake_while_encoding)
    slow.fire_due()
    assert not events.context_sources
    jobs.assert_dispatched(Report, times=1)


def test_a_default_that_differs_by_process_does_not_split_a_schedule():
    class Stamped(Report):
        token: UUID = Field(default_factory=uuid4)

    for text in ("a", "a", "b"):
        schedule(Stamped(text=text), every=60)
    assert len(declarations) == 2


def test_only_the_app_that_last_declared_a_schedule_tidies_it_away(jobs):
    schedule(Report(), every="1h")
    scheduler(jobs, app="old name").fire_due()
    scheduler(jobs, app="new name").fire_due()
    declarations.clear()
    scheduler(jobs, app="old name").fire_due()
    assert len(jobs.client.schedules()) == 1
    scheduler(jobs, app="new name").fire_due()
    assert jobs.client.schedules() == []


def test_an_old_worker_that_tidies_up_during_a_deploy_costs_no_tick(jobs):
    old = scheduler(jobs)
    schedule(Report(), every="1h")
    new = scheduler(jobs)
    new.fire_due()
    [declared] = jobs.client.schedules()
    old.fire_due()
    assert jobs.client.schedules() == []
    set_clock(jobs, declared.next_at + timedelta(milliseconds=5))
    new.fire_due()
    jobs.assert_dispatched(Report)


def test_a_schedule_that_cannot_be_dispatched_holds_up_no_other(jobs):
    heard = []
    jobqueue.on("dispatched", heard.append)
    schedule(Report(text="x" * 500), every="1h")
    schedule(Report(), every="1h")
    worker = scheduler(jobs, max_payload=100)
    worker.fire_due()
    jobs.store.skew += 3601
    worker.fire_due()
    assert heard == jobs.dispatched(Report) == [Report()]


def test_a_unique_job_skips_ticks_while_it_is_unfinished(jobs):
    class Single(Report):
        unique = True

    schedule(Single(), every="1h")
    worker = scheduler(jobs)
    for _ in range(4):
        worker.fire_due()
        jobs.store.skew += 3601
    [skipping] = jobs.client.schedules()
    assert (skipping.skipped_at - skipping.last_at).total_seconds() == pytest.approx(7202, abs=60)
    assert (skipping.skipped, skipping.skipped_because) == (2, "unfinished")
    assert len(jobs.drain().tries) == 1
    worker.fire_due()
    [after] = jobs.client.schedules()
    assert (after.skipped_at, after.skipped) == (None, 2)
    jobs.assert_dispatched(Single, times=2)


def worker_with(jobs, *texts, app="app", **options):
    """One whose code schedules a report for each text, and which has declared them."""
    declarations.clear()
    for text in texts:
        schedule(Report(text=text), **options or {"every": "1h"})
    worker = scheduler(jobs, app)
    worker.fire_due()
    return worker


def tick(jobs, *workers, after=3601):
    """The texts that the workers queue, if they look in this order."""
    before = len(jobs.dispatches)
    jobs.store.skew += after
    for worker in workers:
        worker.fire_due()
    return sorted(job.text for job in jobs.dispatched(Report)[before:])


def test_other_arguments_keep_the_next_tick_which_fires_once_with_the_newest(jobs):
    old = worker_with(jobs, "a", "b")
    assert tick(jobs, old, after=1800) == []
    new = worker_with(jobs, "c", "a")
    assert tick(jobs, old, new, after=1801) == tick(jobs, new, old) == ["a", "c"]


def test_workers_that_start_together_with_other_arguments_make_one_schedule(jobs, monkeypatch):
    change = timetable.change

    def overtaken(*arguments):
        monkeypatch.undo()
        worker_with(jobs, "quick")
        return change(*arguments)

    monkeypatch.setattr(timetable, "change", overtaken)
    assert tick(jobs, worker_with(jobs, "slow")) == ["slow"]


def test_a_schedule_that_is_given_a_name_stays_the_same_one(jobs):
    old = worker_with(jobs, "a")
    [before] = jobs.client.schedules()
    jobs.store.skew += 60
    new = worker_with(jobs, "a", every="1h", name="named")
    assert [(s.name, s.next_at) for s in jobs.client.schedules()] == [("named", before.next_at)]
    assert tick(jobs, old, new) == ["a"]


@pytest.mark.parametrize("change", ["timing", "timing and name", "class name"])
def test_an_unnamed_schedule_that_changes_fires_once_while_old_workers_remain(
    jobs, monkeypatch, change
):
    old = worker_with(jobs, "a")
    if change == "class name":
        declarations.clear()
        monkeypatch.delitem(registry, Report.__definition__.name)
        renamed = type("Summary", (Report,), {"job_aliases": [Report.__definition__.name]})
        schedule(renamed(text="b"), every="1h")
        (new := scheduler(jobs)).fire_due()
    else:
        new = worker_with(jobs, "b", cron="@hourly", name="report" if "name" in change else None)
    for _ in range(2):
        jobs.store.skew += 3601
        for worker in (old, new, old):
            worker.fire_due()
            assert len(jobs.client.schedules()) == 1
    assert len(jobs.dispatches) == 2


def test_a_removed_schedule_fires_no_more_once_its_last_worker_has_gone(jobs):
    new = worker_with(jobs)
    worker_with(jobs, "removed", every="1s")
    assert tick(jobs, new, after=2) == [] == jobs.client.schedules()


def test_the_ticks_of_an_app_that_is_down_wait_for_its_workers(jobs):
    shop, blog = worker_with(jobs, "shop", app="shop"), worker_with(jobs, app="blog")
    assert tick(jobs, blog) == tick(jobs, blog) == []
    assert jobs.client.due_work()["schedule", ""] == 1
    assert tick(jobs, shop, after=0) == ["shop"]


def test_two_apps_each_fire_their_own_jobs_and_an_identical_one_once(jobs):
    shop = worker_with(jobs, "both", "shop", app="shop")
    blog = worker_with(jobs, "both", "blog", app="blog")
    assert tick(jobs, shop, blog) == tick(jobs, blog, shop) == ["blog", "both", "shop"]


def test_a_tick_that_a_worker_has_taken_and_died_with_is_fired_by_another(jobs):
    worker = worker_with(jobs, "in code", every="1h", name="hourly")
    jobs.client.set_schedule("stored", Report(text="stored"), every="1h")
    jobs.store.skew += 3601
    assert len(take(jobs.store, ["app", ""])[2]) == 2
    assert tick(jobs, worker, after=0) == []
    assert tick(jobs, worker, after=HOLD + 1) == ["in code", "stored"]


def test_a_tick_is_on_time_though_the_reply_that_gave_it_was_lost(jobs, monkeypatch):
    worker, run, requests = worker_with(jobs, "a", every="1h"), jobs.store.run, []

    def send_twice(name, request, *rest, **options):
        if name == "take_ticks":
            requests.append(request)
            run(name, request)
        return run(name, request, *rest, **options)

    monkeypatch.setattr(jobs.store, "run", send_twice)
    assert tick(jobs, worker) == ["a"]
    assert run("take_ticks", requests[0])[2] == []  # A copy that comes after the tick has fired.


def test_a_tick_whose_worker_dies_before_it_moves_the_schedule_on_is_stored_once(jobs, monkeypatch):
    worker = worker_with(jobs, "a")
    with monkeypatch.context() as patch:
        patch.setattr(timetable, "finish", lambda *_: None)
        assert tick(jobs, worker) == ["a"]
    jobs.drain()
    assert tick(jobs, worker, after=HOLD + 1) == []
    [after] = jobs.client.schedules()
    assert after.skipped == 0 and after.next_at > after.last_at


def test_a_named_schedule_keeps_its_pause_and_follows_the_newest_code(jobs):
    old = worker_with(jobs, "old", every="1h", name="Hourly report")
    jobs.client.pause_schedule("Hourly report")
    new = worker_with(jobs, "new", every="30m", name="Hourly report")
    assert tick(jobs, old, new) == []
    [paused] = jobs.client.schedules()
    assert (paused.name, paused.when, paused.paused) == ("Hourly report", "every 30m", True)
    assert jobs.client.due_work()["schedule", ""] == 0

    jobs.client.run_schedule("Hourly report")
    jobs.assert_dispatched(Report, {"text": "new"}, times=1)
    jobs.client.resume_schedule("Hourly report")
    assert tick(jobs, new, old, after=0) == []
    assert tick(jobs, new, old, after=1800) == ["new"]
    with pytest.raises(jobqueue.WrongState, match="declared in code"):
        jobs.client.set_schedule("Hourly report", Report(), every="1h")
    with pytest.raises(ConfigError, match="Two schedules are named"):
        schedule(Report(), every="1d", name="Hourly report")


def test_each_of_several_alike_schedules_is_paused_alone_and_stays_so(jobs):
    worker_with(jobs, "a", "b")
    first = jobs.client.schedules()[0].name
    jobs.client.run_schedule(first)
    jobs.client.pause_schedule(first)
    [paused] = jobs.dispatched(Report)
    assert tick(jobs, worker_with(jobs, "b", "a")) == sorted({"a", "b"} - {paused.text})


def test_what_a_change_does_not_give_stays(jobs):
    def after(*job, **given):
        jobs.client.set_schedule("s", *job, **given)
        status = jobs.client.schedule("s")
        queued = jobs.client.show(jobs.client.run_schedule("s").id)
        assert queued.queue == status.queue
        return status.when, status.queue, queued.payload["text"]

    after(Report(text="a"), cron="0 9 * * *", tz="Asia/Tokyo", queue="mail")
    assert after(cron="0 8 * * *") == ("0 8 * * * Asia/Tokyo", "mail", "a")
    assert after(Report(text="b"), cron="0 7 * * *") == ("0 7 * * * Asia/Tokyo", "mail", "b")
    assert after(tz="Europe/Paris") == ("0 7 * * * Europe/Paris", "mail", "b")
    assert after(queue="slow") == ("0 7 * * * Europe/Paris", "slow", "b")
    assert after(every="1h") == ("every 1h", "slow", "b")
    assert after(Report(text="c")) == ("every 1h", "slow", "c")
    with pytest.raises(ConfigError, match="either cron="):
        jobs.client.retime_schedule("s", tz="Asia/Tokyo")


class Fresh(Report):
    expires = "2m"


def test_expires_counts_from_the_tick_and_a_stale_one_is_skipped(jobs):
    jobs.client.set_schedule("fresh", Fresh(), every="1h")
    worker, first = scheduler(jobs), jobs.client.schedule("fresh").next_at
    assert tick(jobs, worker, after=3600 + 420) == []
    late = jobs.client.schedule("fresh")
    assert (late.skipped, late.skipped_because, late.last_at) == (1, "expired", None)

    # Of several missed ticks, the last is still wanted.
    set_clock(jobs, first + timedelta(hours=3, minutes=1))
    assert tick(jobs, worker, worker, after=0) == [""]
    [queued] = jobs.dispatches
    assert jobs.client.show(queued.id).start_by == first + timedelta(hours=3, minutes=2)


def test_a_tick_that_goes_stale_in_a_backlog_is_skipped_and_no_failure(jobs):
    jobs.client.set_schedule("fresh", Fresh(), every="1h")
    worker = scheduler(jobs)
    for _ in range(3):
        assert tick(jobs, worker, after=3600) == [""]
    assert len(jobs.drain().tries) == 1
    after = jobs.client.schedule("fresh")
    assert (after.skipped, jobs.client.count_failed()) == (2, 0)
    assert after.succeeded_at >= after.last_at


def test_a_stale_tick_that_stands_for_a_dispatch_is_a_failure(jobs):
    class Single(Fresh):
        unique = True

    jobs.client.set_schedule("single", Single(), every="1h")
    assert tick(jobs, scheduler(jobs), after=3600) == [""]
    ref = Single().dispatch()
    jobs.store.skew += 600
    jobs.drain(allow_failures=True)
    assert (ref.duplicate, jobs.client.show(ref.id).reason) == (True, "expired")


def test_a_job_that_outlives_its_schedule_leaves_nothing_of_it(jobs):
    jobs.client.set_schedule("gone", Report(), every="1h")
    jobs.client.run_schedule("gone")
    jobs.client.delete_schedule("gone")
    jobs.drain()
    scheduler(jobs).fire_due()
    for name in ("timetable", "timetable_jobs", "ticks:", "schedule_owners", "tick_outcomes"):
        assert not jobs.store.call("EXISTS", jobs.store.keys[name])


def test_a_stored_schedule_is_set_changed_paused_run_and_deleted(jobs):
    client, worker = jobs.client, scheduler(jobs)
    client.set_schedule("report:7", Report(text="first"), every="1h", queue="reports")
    first = client.schedule("report:7")
    assert tick(jobs, worker, after=1800) == []
    client.set_schedule(" report:7 ", Report(text="second"), every="60m")
    assert client.schedule("report:7").next_at == first.next_at
    assert tick(jobs, worker, scheduler(jobs), after=1801) == ["second"]
    jobs.assert_dispatched(Report, queue="reports")

    client.pause_schedule("report:7")
    client.retime_schedule("report:7", every="2h")
    assert tick(jobs, worker, after=10 * 3600 + 60) == []
    assert client.run_schedule("report:7").status() == "ready"
    client.resume_schedule("report:7")
    assert tick(jobs, worker, after=0) == []
    assert tick(jobs, worker, after=2 * 3600) == ["second"]

    client.delete_schedule("report:7")
    assert (tick(jobs, worker, after=9000), client.schedules()) == ([], [])
    with pytest.raises(jobqueue.NotFound, match="no schedule 'report:7'"):
        client.run_schedule("report:7")
    with pytest.raises(ConfigError, match="printable characters"):
        client.set_schedule("two\nlines", Report(), every="1h")


def test_a_worker_without_the_class_fires_a_stored_schedule_and_the_job_knows_its_tick(jobs):
    seen = []

    class Foreign(Job):
        priority = 5

        def handle(self):
            seen.append((self.attempt.scheduled_for, self.attempt.context))

    with context(request_id="of whoever set it"):
        jobs.client.set_schedule("foreign", Foreign(), cron="0 9 * * *", tz="Europe/Berlin")
    due = jobs.client.schedule("foreign").next_at
    set_clock(jobs, due + timedelta(minutes=3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jobqueue.schedules.ticks.decode", lambda *_: definition_for(b'[1,"?","q"]'))
        scheduler(jobs, app="another").fire_due()
    Foreign().dispatch()
    jobs.drain()
    assert seen == [(due, {}), (None, {})]
    assert jobs.client.schedule("foreign").next_at > due


def test_the_cost_follows_the_ticks_that_are_due(project, server):
    client = project.client
    worker = Scheduler(client.store, 10_000, [], "app", "worker")
    client.set_schedule("due", Report(), every="1m")

    def commands_for_a_tick():
        client.store.skew += 61
        before = server.info("stats")["total_commands_processed"]
        worker.fire_due()
        return int(server.info("stats")["total_commands_processed"]) - int(before)

    commands_for_a_tick()
    alone = commands_for_a_tick()
    for number in range(1000):
        client.set_schedule(f"later:{number}", Report(), every="1d")
    # Every few seconds the link asks about replicas, which may fall within one of the two.
    assert min(commands_for_a_tick(), commands_for_a_tick()) <= alone
    assert client.status().queues["default"].ready == 4
    assert [status.name for status in client.schedules(limit=1)] == ["due"]
    assert (len(client.schedules(text="LATER:99")), client.count_schedules()) == (11, 1001)


def test_due_work_is_counted_while_no_worker_runs(jobs):
    class Limited(Report):
        guards = [jobqueue.RateLimit("api", "1/h")]

    def due():
        return {kind: count for kind, count in jobs.client.due_work().items() if count}

    jobqueue.dispatch_many([Limited(), Limited()])
    jobs.drain(within=0)
    Report().dispatch(delay="10m", queue="mail")
    jobs.client.set_schedule("stored", Report(), every="30m")
    worker_with(jobs, "in code", every="30m")
    assert due() == {}
    jobs.store.skew += 3601
    assert due() == {("delayed", "mail"): 1, ("schedule", ""): 2, ("guard", ""): 1}
    jobs.client.pause("mail")
    Report().dispatch()
    assert ("delayed", "mail") not in due() and due()["ready", "default"] == 1


def test_a_call_that_no_worker_would_see_gets_a_warning(project, recwarn):
    project.app("class A(Job):\n def handle(self): ...\nschedule(A(), every=60)")
    assert RuntimeWarning not in [warning.category for warning in recwarn]
    with pytest.warns(RuntimeWarning, match="set_schedule"):
        schedule(Report(), every="1h")
