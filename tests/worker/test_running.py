import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import jobqueue
from tests.faults.common import await_death
from tests.support.waiting import wait_until

NUMBERED = """
class Numbered(Job):
    n: int
    def handle(self):
        record("ran", n=self.n, queue=self.attempt.queue)
"""


def order(project):
    return [run.n for run in project.records("ran")]


def test_with_one_slot_jobs_run_first_in_first_out_and_leave_nothing(project):
    app = project.app(NUMBERED)
    jobqueue.dispatch_many(app.Numbered(n=n) for n in range(3000))
    project.drain("--concurrency", 1)
    assert order(project) == list(range(3000))
    assert project.leftovers() == []
    assert project.client.status().queues["default"].totals["succeeded"] == 3000


def test_an_apps_own_settings_for_the_garbage_collector_hold(project):
    app = project.app("""
        import gc, sys
        if "pytest" not in sys.modules:
            gc.set_threshold(123)
        class Looks(Job):
            def handle(self):
                record("ran", threshold=gc.get_threshold()[0])
    """)
    app.Looks().dispatch()
    project.drain()
    assert [run.threshold for run in project.records("ran")] == [123]


def test_named_queues_are_served_in_strict_order_and_others_not_at_all(project):
    app = project.app(NUMBERED)
    for queue, first in (("low", 100), ("other", 200), ("high", 0)):
        jobqueue.dispatch_many([app.Numbered(n=first + n) for n in range(100)], queue=queue)
    project.drain("--concurrency", 1, "--queue", "High, low")
    assert order(project) == list(range(200))


def test_by_default_a_long_queue_does_not_hold_up_a_short_one(project):
    app = project.app(NUMBERED)
    jobqueue.dispatch_many((app.Numbered(n=n) for n in range(2000)), queue="long")
    app.Numbered(n=-1).dispatch(queue="short")
    project.drain("--concurrency", 1)
    assert order(project).index(-1) < 3


def test_a_running_worker_finds_a_new_queue_and_a_delayed_job_is_never_early(project):
    app = project.app(NUMBERED)
    app.Numbered(n=0).dispatch()
    project.worker()
    project.await_records("ran")
    due = datetime.fromtimestamp(project.client.store.now() + 0.3, UTC)
    app.Numbered(n=1).dispatch(queue="new", at=due)
    (run,) = project.await_records("ran", queue="new")
    assert run.time >= due.timestamp()


def test_sync_and_async_jobs_share_one_concurrency_limit(project):
    app = project.app("""
        class Sync(Job):
            def handle(self):
                record("change", by=1)
                time.sleep(0.02)
                record("change", by=-1)

        class Async(Job):
            async def handle(self):
                record("change", by=1, loop=id(asyncio.get_running_loop()))
                await asyncio.sleep(0.02)
                record("change", by=-1)
    """)
    jobqueue.dispatch_many([app.Sync(), app.Async(), app.Async()] * 20)
    project.drain("--concurrency", 4)
    changes = project.records("change")
    levels = [sum(change.by for change in changes[: i + 1]) for i in range(len(changes))]
    assert (len(changes), max(levels)) == (120, 4)
    assert len({change.loop for change in changes if hasattr(change, "loop")}) == 1


def test_what_a_job_puts_in_a_context_variable_does_not_reach_the_next(project):
    app = project.app("""
        from contextvars import ContextVar
        tenant = ContextVar("tenant", default=None)

        class Sync(Job):
            def handle(self):
                record("saw", tenant=tenant.get())
                tenant.set("a")

        class Async(Job):
            async def handle(self):
                Sync.handle(self)
    """)
    jobqueue.dispatch_many([app.Sync(), app.Sync(), app.Async(), app.Async()])
    project.drain("--concurrency", 1)
    assert [run.tenant for run in project.records("saw")] == [None] * 4


def test_middleware_and_listeners_run_in_order_around_sync_and_async_jobs(project):
    app = project.app("""
        def layer(name):
            def wrap(job, call_next):
                record("step", what=name)
                return call_next()
            return wrap

        async def outer(job, call_next):
            record("step", what="before")
            await call_next()
            record("step", what="after")

        class Sync(Job):
            middleware = [layer("outer"), layer("inner")]
            def handle(self): record("step", what="sync")

        class Async(Job):
            middleware = [outer]
            async def handle(self): record("step", what="async")

        on("started", lambda job: 1 / 0)
        on("started", lambda job: record("step", what="started"))
        on("worker_started", lambda: record("step", what="up"))
        on("worker_stopping", lambda: record("step", what="down"))

        @on("succeeded")
        async def succeeded(job): record("step", what="succeeded")
    """)
    jobqueue.dispatch_many([app.Sync(), app.Async()])
    project.drain("--concurrency", 1)
    assert " ".join(step.what for step in project.records("step")) == (
        "up started outer inner sync succeeded started before async after succeeded down"
    )


def test_once_runs_one_job_with_its_hooks_and_exits_also_when_there_is_none(project):
    app = project.app("""
        class Doomed(Job):
            def handle(self): raise Fail("no")
            def failed(self, error): record("hook")
    """)
    assert project.worker("--once").wait() == 0
    jobqueue.dispatch_many([app.Doomed()] * 3)
    assert project.worker("--once").wait() == 0
    assert (len(project.records("hook")), project.unfinished()) == (1, 2)


def test_stop_when_empty_does_not_wait_for_a_distant_job(project):
    ref = project.app(NUMBERED).Numbered(n=1).dispatch(delay="1h")
    project.drain()
    assert ref.status() == "delayed"


def test_max_time_stops_the_worker(project):
    project.app(NUMBERED)
    assert project.worker("--max-time", "1s").wait() == 0


def test_reload_picks_up_an_edit(project):
    source = "on('worker_started', lambda: record('up', version={}))" + NUMBERED
    project.write(source.format(1))
    worker = project.worker("--reload")
    project.await_records("up", version=1)
    project.write(source.format(22))
    project.await_records("up", version=22)
    assert worker.stop() == 0


def test_the_reloader_and_its_worker_end_together(project):
    project.write("on('worker_started', lambda: record('up'))" + NUMBERED)
    project.drain("--reload")
    reloader = project.worker("--reload")
    project.await_records("up", 2)
    pids = [process.pid for process in reloader.children()]
    reloader.process.kill()
    await_death(*pids)


def test_a_renamed_class_runs_jobs_stored_under_its_old_name(project):
    project.app(NUMBERED).Numbered(n=1).dispatch()
    project.write(NUMBERED.replace("n: int", "n: int; job_aliases = ['app.Numbered']"), "moved")
    project.drain(app="moved")
    assert order(project) == [1]


def test_a_job_dispatched_by_its_own_script_runs(project):
    script = project.write(NUMBERED + "if __name__ == '__main__': Numbered(n=1).dispatch()")
    subprocess.run([sys.executable, script], env=project.environment, check=True)
    project.drain(app="app.py")
    assert order(project) == [1]


def test_a_job_that_no_worker_could_import_is_refused(project):
    source = "from jobqueue import Job\nclass A(Job):\n def handle(self): pass\nA().dispatch()"
    ran = subprocess.run(
        [sys.executable, "-c", source], env=project.environment, capture_output=True, text=True
    )
    assert "Define it in a module, or set job_name" in ran.stderr


def test_a_payload_survives_delay_recovery_retry_and_manual_retry(project):
    app = project.app("""
        from datetime import datetime
        from decimal import Decimal
        from pathlib import Path

        class Awkward(Job):
            big: int
            empty: tuple[list, dict]
            text: str
            price: Decimal
            at: datetime
            blob: bytes
            tries = 2
            backoff = 0

            def handle(self):
                record("ran", seen=repr(self.model_dump()))
                if not Path("crashed").exists():
                    Path("crashed").touch()
                    os._exit(1)
                raise OSError
    """)
    fields = {"big": 2**70, "empty": ([], {}), "text": "🎉\0", "price": Decimal("0.10")}
    job = app.Awkward(**fields, at="2030-01-01T09:00:00+05:30", blob=b"\xff\0")
    ref = job.dispatch(delay=0.1)
    project.worker()
    wait_until(lambda: ref.status() == "failed", 60)
    project.client.retry(ref.id)
    assert [run.seen for run in project.await_records("ran", 5)] == [repr(job.model_dump())] * 5


def test_large_payloads_are_claimed_a_few_at_a_time_and_arrive_whole(project):
    app = project.app("""
        class Large(Job):
            text: str
            def handle(self): record("ran", size=len(self.text))
    """)
    jobqueue.dispatch_many([app.Large(text="x" * 3_000_000)] * 6)
    project.drain()
    assert [run.size for run in project.records("ran")] == [3_000_000] * 6


def test_progress_is_visible_while_a_job_runs(project):
    app = project.app("""
        class Long(Job):
            def handle(self):
                for done in range(1, 51):
                    self.progress(done, 100)
                gate("end")
    """)
    ref = app.Long().dispatch()
    project.worker()
    wait_until(lambda: project.client.show(ref.id).progress == (50, 100), 60)
    project.open_gate("end")
    project.await_idle()
    assert project.leftovers() == []


def test_a_listener_that_is_added_while_a_worker_runs_hears_of_the_next_job(project):
    app = project.app("""
        class Adds(Job):
            n: int
            def handle(self):
                if self.n == 0:
                    on("started", lambda job: record("started", n=job.n))
    """)
    jobqueue.dispatch_many(app.Adds(n=n) for n in range(3))
    project.drain("--concurrency", 1)
    assert [each.n for each in project.records("started")] == [1, 2]
