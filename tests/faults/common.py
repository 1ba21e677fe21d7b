"""Jobs and checks that many fault tests share."""

from collections import Counter

import psutil

from tests.support.waiting import wait_until

SHORT_LEASE = ("--lease", "2s")

# A worker that is to FREEZE holds 50 jobs. Left to itself, it claims ahead only while jobs are
# quick, which on a busy machine they may not be.
CLAIMS_AHEAD = """
        if "FREEZE" in os.environ:
            from jobqueue.worker.loop import child, pacing

            pacing.Pace.want = lambda self, load: max(0, 50 - load)
            child.HAND_BACK_AFTER = 3600
"""

# Each has one try, so a try that a fault spends shows as a failure.
JOBS = """
        class Quick(Job):
            n: int = 0
            seconds: float = 0
            tries = 1

            def handle(self):
                time.sleep(self.seconds)
                record("done", n=self.n)

        class Gated(Job):
            n: int = 0
            tries = 1
            timeout = "1h"

            def handle(self):
                record("began", n=self.n, number=self.attempt.number)
                gate("go")
                record("done", n=self.n)

        class AsyncGated(Gated):
            async def handle(self):
                record("began", n=self.n, number=self.attempt.number)
                while not os.path.exists("go.open"):
                    await asyncio.sleep(0.02)
                record("done", n=self.n)

        on("worker_started", lambda: record("up"))
"""


def runs(project, event="done"):
    """How often each job, by its `n`, has recorded the event."""
    return Counter(entry.n for entry in project.records(event))


def once_each(count):
    return Counter(range(count))


def assert_all_succeed(project):
    project.await_idle()
    assert [(job.job, job.reason, job.error) for job in project.client.failed()] == []
    assert project.leftovers() == []


def await_failures(project, count=1):
    """The failed jobs, once their hooks have run too."""
    wait_until(lambda: project.client.count_failed() >= count, 60, f"{count} failed jobs")
    project.await_idle()
    return list(project.client.failed())


def await_log(worker, text):
    wait_until(lambda: text in worker.output, 60, f"{text!r} in the log")


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def await_death(*pids):
    wait_until(lambda: not any(map(is_alive, pids)), 60, f"the processes {pids} to end")
