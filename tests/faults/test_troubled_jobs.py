"""Whatever one job's code does, the worker and the other jobs go on."""

import signal

import jobqueue
from tests.faults.common import (
    CLAIMS_AHEAD,
    JOBS,
    SHORT_LEASE,
    assert_all_succeed,
    await_failures,
    once_each,
    runs,
)
from tests.support.waiting import wait_until


def test_a_lone_slot_has_the_main_thread_and_starts_each_job_in_the_same_folder(project):
    app = project.app("""
        import tempfile

        class Wanders(Job):
            tries = 1
            def handle(self):
                record("began", folder=os.getcwd())
                signal.signal(signal.SIGALRM, signal.default_int_handler)
                with tempfile.TemporaryDirectory() as folder:
                    os.chdir(folder)
    """)
    jobqueue.dispatch_many([app.Wanders(), app.Wanders()])
    project.drain("--concurrency", 1)
    assert_all_succeed(project)
    assert [run.folder for run in project.records("began")] == [str(project.folder)] * 2


def test_no_exception_harms_the_worker(project):
    app = project.app(f"""{JOBS}
        import dataclasses

        def refuse(*_):
            raise KeyError("no")

        class Unsigned(Release):
            def __init__(self):
                pass

        KINDS = [
            type("Hostile", (Exception,), dict.fromkeys(names, refuse))
            for names in (
                ["__getattr__"], ["__getattribute__"], ["__setattr__"], ["__str__", "__repr__"],
                ["__bool__"], ["__eq__", "__hash__"], ["with_traceback"],
            )
        ]
        KINDS += [type("Empty", (Exception,), dict(__len__=lambda _: 0)), Unsigned]
        KINDS += [dataclasses.dataclass(frozen=True)(type("Frozen", (Exception,), dict()))]
        KINDS += [lambda: ExceptionGroup("tasks", [Unsigned(), Unsigned()])]
        KINDS += [GeneratorExit, StopIteration, SystemExit, asyncio.CancelledError]

        class Raises(Job):
            n: int
            tries = 2
            backoff = 0
            def handle(self):
                raise KINDS[self.n]()
            async def failed(self, error):
                record("told", n=self.n)
                raise KINDS[self.n]()

        class AsyncRaises(Raises):
            async def handle(self):
                raise KINDS[self.n]()

        class RaisesOnTheLoop(Raises):
            def handle(self):
                return AsyncRaises.handle(self)

        @on("retrying")
        def raise_again(job, error):
            raise KINDS[job.n]()
    """)
    kinds = range(len(app.KINDS))
    classes = (app.Raises, app.AsyncRaises, app.RaisesOnTheLoop)
    jobqueue.dispatch_many(kind(n=n) for kind in classes for n in kinds)
    project.drain()
    assert [job.reason for job in project.client.failed()] == ["error"] * 3 * len(kinds)
    assert runs(project, "told") == dict.fromkeys(kinds, 3)
    assert len(project.records("up")) == 1


def test_a_forked_copy_ends_with_its_job_and_runs_no_other(project):
    app = project.app(f"""{JOBS}
        import sys

        def fork(how):
            if pid := os.fork():
                record("exit", how=how, code=os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            elif how == "exit":
                sys.exit(3)
            elif how == "raise":
                raise KeyError

        class Forks(Job):
            how: str
            tries = 1
            def handle(self):
                fork(self.how)

        class AsyncForks(Forks):
            async def handle(self):
                fork(self.how)
    """)
    codes = {"exit": 3, "raise": 1, "return": 0}
    forks = [kind(how=how) for kind in (app.Forks, app.AsyncForks) for how in codes]
    quick = [app.Quick(n=n) for n in range(200)]
    jobqueue.dispatch_many([*quick[:100], *forks, *quick[100:]])
    project.drain()
    assert_all_succeed(project)
    assert runs(project) == once_each(200)
    assert sorted((end.how, end.code) for end in project.records("exit")) == sorted(
        [*codes.items()] * 2
    )


def test_code_that_hangs_beside_handle_costs_no_slot_and_repeats_no_success(project):
    app = project.app(f"""{JOBS}
        import logging, socket

        def hang(job, here):
            if job.where == here and "IN_WORKER" in os.environ:
                record("hung", where=here)
                if job.on_socket:
                    near, far = socket.socketpair()
                    near.recv(1)
                time.sleep(600)

        class Troubled(Job):
            where: str
            on_socket: bool
            tries = 2
            timeout = 1
            backoff = 0
            def model_post_init(self, _):
                if not os.path.exists(f"validated{{self.where}}{{self.on_socket}}"):
                    if "IN_WORKER" in os.environ:
                        open(f"validated{{self.where}}{{self.on_socket}}", "w").close()
                    hang(self, "validator")
            def handle(self):
                if self.where == "retrying" and self.attempt.number == 1:
                    raise KeyError
                record("handled", where=self.where, on_socket=self.on_socket)

        def wrapper(job):
            if isinstance(job, Troubled) and job.attempt.number == 1:
                hang(job, "wrapper")
            return __import__("contextlib").nullcontext()

        def listen(event):
            def listener(job, *_):
                if isinstance(job, Troubled) and job.attempt.number == 1:
                    hang(job, event)
            on(event, listener)

        if "IN_WORKER" in os.environ:
            jobqueue.jobs.events.wrappers.append(wrapper)
            for event in ("started", "succeeded", "retrying"):
                listen(event)
    """)
    places = ["validator", "wrapper", "started", "succeeded", "retrying"]
    cases = [(where, on_socket) for where in places for on_socket in (False, True)]
    jobqueue.dispatch_many(app.Troubled(where=where, on_socket=on) for where, on in cases)
    app.Quick().dispatch()
    project.worker("--concurrency", len(cases), IN_WORKER="yes")
    assert_all_succeed(project)
    assert len(project.records("hung")) == len(cases)
    assert sorted((run.where, run.on_socket) for run in project.records("handled")) == sorted(cases)
    assert runs(project) == once_each(1)


def test_a_thawed_worker_starts_none_of_the_jobs_that_it_had_claimed(project):
    app = project.app(f"""{CLAIMS_AHEAD}
        class Freezes(Job):
            n: int
            def handle(self):
                if "FREEZE" in os.environ:
                    del os.environ["FREEZE"]
                    record("freezing")
                    os.kill(os.getppid(), signal.SIGSTOP)
                    os.kill(os.getpid(), signal.SIGSTOP)
                else:
                    record("done", n=self.n)
    """)
    jobqueue.dispatch_many(app.Freezes(n=n) for n in range(100))
    frozen = project.worker(*SHORT_LEASE, "--concurrency", 1, FREEZE="yes")
    (freezing,) = project.await_records("freezing")
    assert project.client.status().queues["default"].running > 1, "it has claimed ahead"
    project.worker(*SHORT_LEASE)
    project.await_idle()
    frozen.signal_all(signal.SIGCONT)
    wait_until(lambda: freezing.pid not in [child.pid for child in frozen.children()])
    assert [run for run in project.records("done") if run.pid == freezing.pid] == []


def test_the_locals_of_failed_jobs_do_not_pile_up(project):
    app = project.app("""
        import gc, weakref
        alive = weakref.WeakSet()
        on("worker_started", gc.disable)

        class Large:
            pass

        class Fails(Job):
            tries = 2
            backoff = 0
            def handle(self):
                alive.add(large := Large())
                record("ran", alive=len(alive))
                error = KeyError()  # It and this frame refer to each other.
                raise error

        class AsyncFails(Fails):
            async def handle(self):
                alive.add(large := Large())
                record("ran", alive=len(alive))
                raise KeyError

        class Announced(Fails):
            def failed(self, error):
                pass
    """)
    kinds = (app.Fails, app.AsyncFails, app.Announced)
    jobqueue.dispatch_many(kind() for kind in kinds for _ in range(200))
    project.drain("--concurrency", 4)
    await_failures(project, 600)
    assert max(run.alive for run in project.records("ran")) <= 3 * 4


def test_a_probe_that_hangs_is_called_again_although_every_slot_has_a_long_job(project):
    app = project.app(f"""{JOBS}
        from jobqueue.worker.execution import guarding
        if "IN_WORKER" in os.environ:
            guarding.PROBE_TIMEOUT = 0.3

        def probe():
            record("probed")
            if not os.path.exists("service.open"):
                time.sleep(600)

        class Calls(Job):
            guards = [CircuitBreaker("service", window=1, cooldown=0.1, probe=probe)]
            backoff = 0
            def handle(self):
                if not os.path.exists("service.open"):
                    Gated().dispatch()
                    raise ConnectionError

    """)
    app.Calls().dispatch()
    project.worker("--concurrency", 1, IN_WORKER="yes")
    project.await_records("began")
    project.await_records("probed", 2)
    project.open_gate("service")
    wait_until(lambda: project.client.status().guards[0].state != "open")
    project.open_gate("go")
    assert_all_succeed(project)
