"""`status`, `show`, `schedules` and the commands that steer."""

import json
import signal

import pytest

import jobqueue
from tests.support.waiting import wait_until

BUSY_APP = """
class Import(Job):
    def handle(self):
        self.step("download", lambda: 1)
        self.progress(3, 10)
        gate("import")

class Charge(Job):
    queue = "pay"
    guards = [CircuitBreaker("Gateway")]
    def handle(self): record("charged")

jobqueue.schedule(Import(), cron="0 0 29 2 *", tz="Europe/Berlin")
"""


def counts(cli, queue):
    found = json.loads(cli("status", "--json").stdout)["queues"][queue]
    return [found[state] for state in ("ready", "delayed", "waiting", "running")]


def test_status_counts_each_state_and_points_out_a_queue_without_workers(app, cli, fail):
    fail(app.Report())
    jobqueue.dispatch_many([app.Mail()] * 2)
    app.Mail().dispatch(delay="1h")
    assert counts(cli, "mail") == [2, 1, 0, 0]
    assert json.loads(cli("status", "--json").stdout)["failed"] == 1
    rows = {row[0]: row[1:] for row in map(str.split, cli("status").stdout.splitlines()) if row}
    assert rows["default"] == ["0", "0", "0", "0", "1", "-"]
    assert rows["mail"][-2:] == ["no", "worker"]


def test_watching_outlasts_an_outage_and_ends_on_ctrl_c(server, terminal):
    server.stop()
    watch = terminal("status", "--watch")
    watch.expect("unavailable")
    server.start()
    watch.expect("No worker is running")
    watch.process.send_signal(signal.SIGINT)
    assert watch.wait() == 0


def test_show_says_why_a_job_is_not_running(app, cli, fail):
    [failed] = fail(app.Mail(to="binh@example.com"))
    shown = cli("show", failed.upper()).stdout
    for part in ("Failed (error)", '"to": "binh@example.com"', "on try 1", "Last traceback"):
        assert part in shown
    ready, delayed = app.Mail().dispatch().id, app.Mail().dispatch(delay="2h").id
    assert "Try 1 is due in 2h" in cli("show", delayed).stdout
    assert "No worker serves mail" in cli("show", ready).stdout
    cli("pause", "MAIL")
    assert json.loads(cli("show", ready, "--json").stdout)["why"] == "The queue mail is paused."
    assert "paused" in cli("status").stdout
    cli("resume", "mail")
    assert "paused" not in cli("status").stdout
    assert "There is no job" in cli("show", "0" * 14, exits=1).stderr


def test_a_workflow_is_shown_and_cancelled(app, cli, project):
    id = jobqueue.batch([app.Mail(), app.Mail()], then=app.Report()).dispatch().id
    assert "2 pending" in cli("show", id).stdout
    cli("cancel", id)
    assert json.loads(cli("show", id, "--json").stdout)["state"] == "cancelled"
    assert "already been cancelled" in cli("cancel", id, exits=1).stderr


def test_a_live_fleet_is_shown_and_steered(cli, project):
    app = project.app(BUSY_APP)
    running = app.Import().dispatch().id
    app.Charge().dispatch()
    worker = project.worker()
    project.await_records("charged")
    wait_until(lambda: project.client.status().workers)  # A child may outrun the first heartbeat.
    wait_until(lambda: "3 of 10" in cli("show", running).stdout)
    assert "download (done)" in cli("show", running).stdout
    assert "has started" in cli("cancel", running, exits=1).stderr
    wait_until(lambda: "0 0 29 2 * Europe/Berlin" in cli("schedules").stdout)
    assert json.loads(cli("schedules", "--json").stdout)["job"] == "app.Import"

    assert "Did you mean 'Gateway'" in cli("breaker", "open", "Gatway", exits=1).stderr
    assert "No job has used" in cli("breaker", "open", "\udcff", exits=1).stderr
    cli("breaker", "OPEN", "gateway")
    waiting = app.Charge().dispatch().id
    wait_until(lambda: "circuit breaker Gateway" in cli("show", waiting).stdout)
    status = " ".join(cli("status").stdout.split())
    assert "Gateway breaker open 1 opened by an operator" in status
    assert "STATE WAITING DETAIL" in status
    assert json.loads(cli("status", "--json").stdout)["guards"][0]["waiting"] == 1
    assert json.loads(cli("show", waiting, "--json").stdout)["waiting_for"] == "breaker:Gateway"
    assert f" {worker.pid} " in status
    cli("breaker", "reset", "gateway")
    project.await_records("charged", 2)

    assert "Asked 1 worker" in cli("restart").stdout
    project.open_gate("import")
    assert worker.wait() == 0


def test_clear_spares_failed_jobs_and_other_queues(app, cli, fail, listed):
    fail(app.Mail())
    for job, delay in ((app.Mail(), None), (app.Mail(), "1h"), (app.Report(), None)):
        job.dispatch(delay=delay)
    assert "Did you mean 'mail'" in cli("clear", "mial", exits=1).stderr
    assert cli("clear", "Mail").stdout == "Deleted 2 jobs from mail.\n"
    assert (counts(cli, "mail"), counts(cli, "default")) == ([0, 0, 0, 0], [1, 0, 0, 0])
    assert len(listed()) == 1


def test_a_removed_queue_leaves_nothing_and_returns_with_the_next_dispatch(app, cli, project):
    client = project.client
    project.worker("--queue", "mail")
    app.Mail().dispatch()
    project.await_idle()
    client.pause("mail")
    app.Mail().dispatch().cancel()
    app.Mail().dispatch(delay="1h")
    jobqueue.chain(app.Mail(), app.Mail()).dispatch()
    jobqueue.batch([app.Mail()], always=app.Mail()).dispatch()
    assert cli("clear", "Mail", "--remove").stdout.splitlines() == [
        "Deleted 5 jobs from mail.",
        "Removed the queue mail.",
    ]
    assert client.status().queues == {}
    assert client.store.call("KEYS", "*mail*") == []
    assert "There is no queue 'mail'" in cli("clear", "mail", "--remove", exits=1).stderr
    ref = app.Mail().dispatch()
    wait_until(lambda: ref.status() == "succeeded")
    assert client.status().queues["mail"].totals["succeeded"] == 1


def test_a_queue_stays_while_it_has_a_job_in_any_state(app, cli, fail, project):
    client = project.client
    [failed] = fail(app.Mail())
    assert "still has 1 failed job" in cli("clear", "mail", "--remove", exits=1).stderr
    client.forget(failed)
    for delay, state in (("1h", "delayed"), (None, "ready")):
        ref = app.Mail().dispatch(delay=delay)
        with pytest.raises(jobqueue.WrongState, match=f"still has 1 {state} job"):
            client.remove_queue("mail")
        ref.cancel()
    client.remove_queue("mail")
    assert client.status().queues == {}


def test_on_a_terminal_clear_asks_with_the_count(app, cli, terminal):
    app.Mail().dispatch()
    clear = terminal("clear", "mail")
    clear.expect("It has 1 job to run")
    clear.type("n")
    assert clear.wait() == 1
    assert counts(cli, "mail") == [1, 0, 0, 0]


def test_clear_keeps_the_jobs_that_arrive_while_it_asks(app, project, terminal):
    project.client.dispatch_many(app.Mail() for _ in range(450))
    app.Mail().dispatch(delay="1h")
    clear = terminal("clear", "mail")
    clear.expect("It has 451 jobs to run")
    late = [app.Mail().dispatch(delay=delay) for delay in (None, "1h")]
    clear.type("y")
    assert clear.wait() == 0
    assert "Deleted 451 jobs" in clear.screen()
    assert [ref.status() for ref in late] == ["ready", "delayed"]


def test_clear_takes_queues_as_work_does(app, cli):
    app.Mail().dispatch()
    app.Report().dispatch()
    assert cli("clear", "mail,default").stdout.count("Deleted 1 job") == 2


def test_cancelling_a_link_says_what_else_goes(app, cli, project, terminal):
    links = jobqueue.chain(app.Mail(), app.Report(), app.Report())
    flow = jobqueue.batch([links], then=app.Report()).dispatch()
    [id] = (job.id for job in project.client.jobs(queue="mail"))
    cancel = terminal("cancel", id)
    cancel.expect("loses its 2 later links too")
    cancel.type("n")
    assert cancel.wait() == 1
    assert f"The batch {flow.id} will not run its `then` job" in cli("cancel", id).stdout
    assert project.unfinished() == 0


def test_cancel_deletes_only_jobs_that_have_yet_to_run(app, cli, fail, project):
    [failed] = fail(app.Mail())
    ready, delayed, corrupt = (app.Mail().dispatch(delay=d).id for d in (None, "1h", None))
    project.client.store.call("HSET", project.client.store.keys["jobs"], corrupt, "junk")
    refusals = cli("cancel", failed, corrupt, ready, delayed, exits=1).stderr
    assert "has failed" in refusals
    assert corrupt not in refusals
    assert counts(cli, "mail") == [0, 0, 0, 0]
