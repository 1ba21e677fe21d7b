"""`clear` and `cancel all` while a worker moves the jobs about."""

import re

import pytest

from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.model.errors import ConfigError
from jobqueue.model.failure import ErrorInfo
from jobqueue.model.outcomes import Errored
from tests.support.waiting import wait_until

APP = """
class Parked(Job):
    shop: int = 7
    guards = [RateLimit("slow", "1/h")]
    def handle(self): pass

class Retried(Job):
    shop: int = 7
    tries = 1000
    backoff = "50ms"
    async def handle(self): raise OSError("the line is down")
"""


@pytest.mark.parametrize(
    ("kind", "jobs", "command"),
    # A parked job moves only once, so it takes more of those for some to move during the command.
    [("Parked", 20_000, "clear default"), ("Retried", 5000, "cancel all --payload shop=7")],
)
def test_no_job_is_left_to_start_and_the_count_is_true(project, cli, kind, jobs, command):
    job, client = getattr(project.app(APP), kind)(), project.client
    client.dispatch_many([job] * jobs)
    project.worker("--log-level", "error")

    def moved():
        queue = client.status().queues["default"]
        return queue.waiting + queue.totals["retried"]

    wait_until(lambda: moved() > 500)
    told = cli(*command.split()).stdout
    assert project.unfinished() == 0
    count = int(re.fullmatch(r"\w+ ([\d,]+) jobs( from default)?\.\n", told)[1].replace(",", ""))
    succeeded = client.status().queues["default"].totals["succeeded"]
    assert succeeded <= 1
    assert count == jobs - succeeded == client.history_counts()["cancelled"]


def test_a_running_job_may_finish_and_does_not_start_again(app, cli, project, monkeypatch):
    monkeypatch.setattr("jobqueue.admin.selection._WAIT_FOR_WORKERS", 0)
    finishing, returning = project.client.dispatch_many([app.Mail()] * 2)
    holder = Holder(project.client.store, "holder", lease=600)
    holder.exchange(Report(), want=2)
    assert "2 running jobs may finish" in cli("clear", "mail").stdout
    report = Report(succeeded=[finishing.id.encode()])
    report.decided.append((returning.id.encode(), Errored(ErrorInfo("OSError", ""), wait=1)))
    holder.exchange(report, want=0)
    assert (finishing.status(), returning.status()) == ("succeeded", "cancelled")


def test_a_job_that_was_failed_at_the_count_is_not_cancelled_once_retried(app, fail, project):
    [id] = fail(app.Mail())
    counted = project.client.select(queue="mail").pinned()
    project.client.retry(id)
    assert counted.cancel().count == 0
    assert project.client.show(id).state == "ready"


def test_an_empty_state_does_not_mean_every_state(project, cli):
    ref = project.app(APP).Parked().dispatch()

    cli("cancel", "all", "--state", "", exits=2)
    with pytest.raises(ConfigError, match="state is empty"):
        project.client.cancel_all(state=[])
    assert ref.status() == "ready"
