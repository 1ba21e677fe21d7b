"""Guards under real workers."""

from jobqueue.testing.drainer import Drainer
from tests.support.waiting import wait_until


def test_a_slot_is_shared_by_all_workers_and_freed_when_its_machine_dies(project):
    app = project.app("""
        class Export(Job):
            number: int
            guards = [Concurrency("export", 1)]

            def handle(self):
                record("start", number=self.number)
                gate("export")
                record("end", number=self.number)
    """)
    first = project.worker("--lease", "2s")
    app.dispatch_many(app.Export(number=n) for n in range(4))
    project.await_records("start")
    project.worker("--lease", "2s")
    wait_until(lambda: len(project.client.status().workers) == 2, 60)
    first.kill()
    project.open_gate("export")
    project.await_idle()

    assert [entry.event for entry in project.records()] == ["start"] + ["start", "end"] * 4
    assert project.leftovers() == []


def test_timeouts_open_a_breaker_and_listeners_hear_of_every_change(project):
    app = project.app("""
        from pathlib import Path

        class Charge(Job):
            tries = 50
            backoff = 0
            timeout = 0.2
            guards = [CircuitBreaker("gateway", min_calls=3, cooldown=0.1, max_cooldown=0.2)]

            async def handle(self):
                if not Path("gateway.open").exists():
                    await asyncio.sleep(60)

        on("circuit_opened", lambda name: record("opened", name=name))
        on("circuit_closed", lambda name: record("closed", name=name))
    """)
    project.worker()
    app.dispatch_many([app.Charge()] * 12)
    project.await_records("opened", name="gateway")
    project.open_gate("gateway")
    project.await_idle()
    project.client.open_breaker("gateway")
    project.await_records("opened", 2)
    project.client.reset_breaker("gateway")
    project.await_records("closed", 2)

    assert [entry.event for entry in project.records()] == ["opened", "closed"] * 2
    assert project.leftovers() == []


def test_a_worker_that_stops_when_empty_waits_for_the_probe_that_it_has_called(project):
    app = project.app("""
        import time

        class Call(Job):
            backoff = 0
            guards = [CircuitBreaker("api", window=1, cooldown=60, probe=lambda: time.sleep(0.3))]

            def handle(self):
                if self.attempt.number == 1:
                    raise ConnectionError
    """)
    store = project.client.store
    store.skew = -120
    ref = project.client.dispatch(app.Call())
    Drainer(store).drain(within=0)
    assert ref.status() == "waiting"

    store.skew = 0
    project.drain()
    assert ref.status() == "succeeded"
