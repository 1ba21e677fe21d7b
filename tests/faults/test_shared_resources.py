"""A timeout leaves alone what the job shares with others."""

import pytest

from tests.faults.common import await_death, await_failures
from tests.support.waiting import wait_until

POOLS = """
    import functools
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    def new_pool():
        return ProcessPoolExecutor(2, multiprocessing.get_context(os.environ.get("METHOD")))

    def wait_at(name):
        record("working", at=name)
        gate(name)

    class Own(Job):
        at: str
        tries = 1

        def handle(self):
            with new_pool() as pool:
                pool.submit(wait_at, self.at).result()
            record("done", at=self.at)

    SHARED = new_pool()

    class Service:
        pool = new_pool()

    @functools.cache
    def cached_pool():
        return new_pool()

    class Shares(Own):
        def handle(self):
            pool = eval(os.environ["POOL"])
            pool.submit(wait_at, self.at).result()
            record("done", at=self.at)
"""


def start_two(project, first, second, method, pool=""):
    """Each ends up waiting in a pool, whose helper processes the first has started."""
    ref = first.dispatch()
    project.worker(METHOD=method, POOL=pool)
    (working,) = project.await_records("working", at=first.at)
    second.dispatch()
    project.await_records("working", at=second.at)
    return ref, working.pid


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_stopping_a_job_kills_its_own_pool_and_no_other(project, method):
    app = project.app(POOLS)
    ref, pid = start_two(project, app.Own(at="never"), app.Own(at="go"), method)
    ref.cancel(running=True)  # It is stopped as at a timeout, but at a moment that we choose.
    await_death(pid)
    project.open_gate("go")
    project.await_idle()
    assert [each.at for each in project.records("done")] == ["go"]


@pytest.mark.parametrize(
    ("method", "pool"),
    [("forkserver", "SHARED"), ("fork", "Service.pool"), ("fork", "cached_pool()")],
)
def test_stopping_a_job_spares_a_pool_that_a_module_holds(project, method, pool):
    app = project.app(POOLS)
    ref, _ = start_two(project, app.Shares(at="later"), app.Shares(at="go"), method, pool)
    ref.cancel(running=True)
    wait_until(lambda: project.workers[0].logs("cancelled"))
    project.open_gate("go")
    project.open_gate("later")
    project.await_idle()
    assert [each.at for each in project.records("done")] == ["go"]


@pytest.mark.parametrize("lock", ["Service.lock", "locks[key]"])
def test_a_job_that_times_out_while_it_waits_for_a_lock_leaves_it_free(project, lock):
    app = project.app(f"""
        import threading

        class Service:
            lock = threading.Lock()

        class Waits(Job):
            tries = 1
            timeout = 0.05

            def handle(self):
                Service.lock.acquire()  # For another job, which is done in half a second.
                threading.Timer(0.5, Service.lock.release).start()
                locks, key = dict(a=Service.lock), "a"
                with {lock}:
                    time.sleep(0.2)

            def failed(self, error):
                record("told", is_locked=Service.lock.locked())
    """)
    app.Waits().dispatch()
    project.worker()
    assert [job.reason for job in await_failures(project)] == ["timeout"]
    assert [each.is_locked for each in project.records("told")] == [False]
