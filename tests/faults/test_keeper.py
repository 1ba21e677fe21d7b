"""The parent's rounds with Redis."""

import logging
from queue import SimpleQueue

from jobqueue.engine.transitions.leases import Death
from jobqueue.worker.protocol.launch import Loaded
from jobqueue.worker.protocol.options import WorkerOptions
from jobqueue.worker.supervisor.keeper import Keeper
from tests.support.waiting import wait_until


class Owner:
    def __init__(self):
        self.beats = SimpleQueue()

    def describe(self, keeper):
        info = {"host": "h", "pid": 1, "queues": None, "processes": 1, "concurrency": 1}
        return info | {
            "running": 0,
            "stopping": False,
            "schedules": [],
            "started_at": 0,
            "lease": 60,
            "details": {"not_working_for": 0},
        }

    def heard(self, keeper, beat, work_remains):
        self.beats.put(beat)


def test_a_recovery_that_keeps_failing_is_logged_once_and_stops_no_heartbeat(server, caplog):
    owner = Owner()
    app = Loaded(server.url, "jobqueue", True, 1, [], [], has_credentials=False)
    keeper = Keeper(app, WorkerOptions(lease=0.3), owner)
    holder = keeper.new_holder()
    damaged = keeper.store.keys["running"]
    keeper.store.call("SET", damaged, "not a hash")
    keeper.report_death(Death(holder, "it was killed"))
    keeper.start()
    try:
        for _ in range(3):
            owner.beats.get(timeout=30)
        [complaint] = [r.message for r in caplog.records if r.levelno == logging.ERROR]
        assert "could not recover" in complaint and holder in complaint
        keeper.store.call("DEL", damaged)
        wait_until(lambda: not keeper.deaths)
    finally:
        keeper.leave()
        keeper.thread.join()
