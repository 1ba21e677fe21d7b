from itertools import pairwise

import jobqueue
from jobqueue.model.failure import MAX_TRACEBACK


def test_a_job_retries_on_its_backoff_then_fails_and_is_announced_once(project, server):
    app = project.app("""
        class Refused(Exception): pass

        class Mail(Job):
            to: str
            queue = "mail"
            backoff = "100ms 200ms"

            def handle(self):
                attempt = self.attempt
                record("ran", number=attempt.number, last=attempt.is_last, id=attempt.job_id)
                raise Refused(f"try {attempt.number}")

            def failed(self, error):
                state = Client().show(self.attempt.job_id).state
                record("told", who="hook", ours=isinstance(error, Refused), state=state)
                raise RuntimeError("the hook is broken")

        on("retrying", lambda job, error: record("retrying"))
        on("failed", lambda job, error: record("told", who=job.to, number=job.attempt.number))
    """)
    ref = app.Mail(to="an").dispatch()
    project.drain()

    runs = project.records("ran")
    assert [(run.number, run.last, run.id) for run in runs] == [
        (1, False, ref.id),
        (2, False, ref.id),
        (3, True, ref.id),
    ]
    first_wait, second_wait = (b.time - a.time for a, b in pairwise(runs))
    assert first_wait >= 0.1
    assert second_wait >= 0.2
    assert len(project.records("retrying")) == 2
    hook, listener = project.records("told")
    assert (hook.who, hook.ours, hook.state) == ("hook", True, "failed")
    assert (listener.who, listener.number) == ("an", 3)

    (failed,) = project.client.failed()
    assert (failed.id, failed.queue, failed.payload) == (ref.id, "mail", {"to": "an"})
    assert (failed.reason, failed.attempts, failed.connection) == ("error", 3, server.url)
    assert [error.message for error in failed.errors] == ["try 1", "try 2", "try 3"]
    assert "in handle" in failed.error.traceback
    assert "jobqueue/worker" not in failed.error.traceback


def test_signals_and_error_rules_decide_how_often_a_job_runs(project):
    app = project.app("""
        class Raises(Job):
            what: str
            backoff = "1h"
            retry_on = OSError
            fail_on = lambda error: "fatal" in str(error)

            def handle(self):
                record("ran", what=self.what, number=self.attempt.number)
                seen.append(self.what)
                if self.what != "Release(0)" or seen.count(self.what) < 5:
                    raise eval(self.what)
        seen = []
    """)
    expected = {
        "Retry(after=0)": [1, 2, 3],
        "Release(0)": [1] * 5,
        "Fail('no')": [1],
        "ValueError()": [1],
        "OSError('fatal')": [1],
    }
    jobqueue.dispatch_many([app.Raises(what=what) for what in expected])
    project.drain()
    assert {w: [r.number for r in project.records("ran", what=w)] for w in expected} == expected
    assert project.client.count_failed() == 4


def test_a_backoff_or_predicate_that_raises_falls_back_to_the_default(project):
    app = project.app("""
        class Odd(Job):
            backoff = lambda try_number: 1 / 0
            def handle(self):
                if self.attempt.number == 1:
                    raise OSError
                record("done")
    """)
    app.Odd().dispatch()
    assert "ZeroDivisionError" in project.drain().output
    assert len(project.records("done")) == 1


def test_retry_for_ends_the_retries_and_a_manual_retry_starts_it_anew(project):
    app = project.app("""
        class Hopeless(Job):
            tries = None
            backoff = "10ms 1h"
            retry_for = "1m"
            def handle(self):
                record("ran")
                raise OSError
    """)
    ref = app.Hopeless().dispatch()
    project.drain()
    assert project.client.show(ref.id).reason == "expired"
    project.client.retry(ref.id)
    project.drain()
    assert len(project.records("ran")) == 4


def test_the_workers_flags_apply_to_jobs_that_set_nothing(project):
    app = project.app("""
        class Plain(Job):
            async def handle(self): await asyncio.sleep(60)

        class Own(Plain):
            tries = 1
    """)
    plain, own = app.Plain().dispatch(), app.Own().dispatch()
    project.drain("--tries", 2, "--backoff", "0", "--timeout", "50ms")
    failed = [project.client.show(ref.id) for ref in (plain, own)]
    assert [(job.reason, job.attempts) for job in failed] == [("timeout", 2), ("timeout", 1)]


def test_awkward_errors_are_stored_like_any_other(project):
    app = project.app("""
        class Mute(Exception):
            def __str__(self): raise SystemExit

        ERRORS = {
            "surrogate": lambda: ValueError("\\udcff"),
            "nul": lambda: ValueError("a\\0b"),
            "huge": lambda: ValueError("x" * 10_000_000),
            "mute": Mute,
            "exit": lambda: SystemExit(3),
            "interrupt": KeyboardInterrupt,
            "cancelled": asyncio.CancelledError,
            "stop": StopIteration,
            "group": lambda: ExceptionGroup("two", [OSError(), KeyError()]),
        }

        class Sync(Job):
            kind: str
            tries = 1
            def handle(self): raise ERRORS[self.kind]()
            def failed(self, error): record("told")

        class Async(Sync):
            async def handle(self): Sync.handle(self)
    """)
    jobqueue.dispatch_many([job(kind=kind) for job in (app.Sync, app.Async) for kind in app.ERRORS])
    worker = project.drain()
    failed = list(project.client.failed())
    assert len(failed) == len(project.records("told")) == len(worker.logs("failed")) == 18
    assert {job.reason for job in failed} == {"error"}
    assert max(len(job.error.traceback.encode()) for job in failed) <= MAX_TRACEBACK
    errors = {job.payload["kind"]: job.error for job in failed if job.job == "app.Sync"}
    assert (errors["nul"].message, errors["surrogate"].message) == ("a\0b", r"\udcff")
    assert (errors["exit"].type, errors["stop"].type) == ("SystemExit", "StopIteration")


def test_try_five_thousand_is_like_any_other_and_twenty_errors_are_kept(project):
    app = project.app("""
        class Stubborn(Job):
            tries = 5000
            backoff = exponential(base=0.001, cap=0.001)
            def handle(self): raise Retry(0) if self.attempt.number < 4995 else OSError()
    """)
    ref = app.Stubborn().dispatch()
    project.drain("--log-level", "error")
    failed = project.client.show(ref.id)
    assert failed.attempts == 5000
    assert [error.attempt for error in failed.errors] == list(range(4981, 5001))


def test_steps_are_not_repeated_by_later_tries_or_a_manual_retry(project):
    app = project.app("""
        def charge():
            record("charged")
            return {"id": 2**70, "items": []}

        class Sync(Job):
            backoff = 0
            def handle(self):
                record("got", result=self.step("charge", charge))
                raise OSError

        class Async(Sync):
            async def handle(self):
                record("got", result=await self.astep("charge", charge))
                raise OSError
    """)
    jobqueue.dispatch_many([app.Sync(), app.Async()])
    project.drain()
    project.client.retry_all()
    project.drain()
    assert len(project.records("charged")) == 2
    assert [run.result for run in project.records("got")] == [{"id": 2**70, "items": []}] * 12
    assert project.client.flush() == 2
    assert project.leftovers() == []


def test_a_failure_hook_gets_the_stored_result_of_a_step(project):
    project.app("""
        class Checkout(Job):
            tries = 1

            def charge(self):
                record("charge")
                return "ch_1"

            def handle(self):
                self.step("charge", self.charge)
                raise OSError

            def failed(self, error):
                record("refund", charge=self.step("charge", self.charge))
    """).Checkout().dispatch()
    project.drain()
    assert [entry.event for entry in project.records()] == ["charge", "refund"]
    assert project.records("refund")[0].charge == "ch_1"
