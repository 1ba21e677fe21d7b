"""`health` and `doctor`."""

import json

import pytest

from jobqueue.admin.server import check_server
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until


def verdicts(cli, *flags, exits=0):
    findings = map(json.loads, cli("doctor", "--json", *flags, exits=exits).stdout.splitlines())
    return {finding["check"]: finding["verdict"] for finding in findings}


def test_health_needs_a_recent_heartbeat_from_this_host(app, cli, project, server, monkeypatch):
    assert "No worker on" in cli("health", exits=1).stderr
    cli("health", "--redis-only")
    worker = project.worker("--lease", "10m")
    # The first heartbeat may come before the worker's process takes jobs.
    status = project.client.status
    wait_until(lambda: any(w.details["not_working_for"] is not None for w in status().workers))
    cli("health", "--within", "5m")
    worker.kill()
    wait_until(lambda: (s := project.client.status()).now > s.workers[0].seen_at)
    cli("health", "--within", "0", exits=1)
    monkeypatch.setattr("socket.gethostname", lambda: "elsewhere")
    cli("health", "--within", "5m", exits=1)
    cli("health", "--within", "5m", "--any-host")
    server.stop()
    assert "unavailable" in cli("health", "--redis-only", exits=1).stderr


def test_doctor_fails_on_a_problem_but_not_on_a_warning(cli, server):
    assert verdicts(cli) == {
        **dict.fromkeys(("version", "eviction", "memory", "queues", "history"), "ok"),
        "persistence": "warning",
        "payloads": "unchecked",
    }
    server.command("CONFIG", "SET", "appendonly", "yes")
    server.command("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    assert verdicts(cli, exits=1)["persistence"] == "ok"
    assert "allkeys-lru deletes jobs" in cli("doctor", exits=1).stdout


@pytest.mark.parametrize(
    ("info", "verdict"),
    [
        ({"redis_version": "6.0.16"}, "problem"),
        ({"redis_version": "10.0.0"}, "ok"),
        ({"maxmemory_policy": "volatile-lru"}, "warning"),
        ({"used_memory": "95", "maxmemory": "100"}, "warning"),
        ({"used_memory": "101", "maxmemory": "100"}, "problem"),
        ({"aof_enabled": "1", "aof_last_write_status": "err"}, "problem"),
    ],
)
def test_each_setting_is_judged_on_its_own(info, verdict):
    assert [f.verdict for f in check_server(info) if f.verdict != "unchecked"] == [verdict]


def test_doctor_says_what_it_could_not_check_without_info(cli, tmp_path):
    with RedisServer(tmp_path, acl=True) as locked:
        printed = cli("doctor", "--url", locked.url).stdout
    assert printed.count("INFO is denied") == 4
    assert locked.password not in printed


def test_doctor_finds_a_queue_that_no_worker_serves(app, cli, project):
    project.worker("--queue", "default")
    app.Mail().dispatch()
    app.Report().dispatch(delay="1h")
    wait_until(lambda: project.client.status().workers)
    printed = cli("doctor", exits=1).stdout
    assert "No worker serves mail" in printed
    assert "serves default" not in printed


def test_doctor_finds_payloads_that_todays_classes_cannot_read(app, cli, fail, project):
    _, gone = fail(app.Mail(), app.Report())
    assert verdicts(cli, "--app", "app")["payloads"] == "ok"
    project.write("""
        class Mail(Job):
            language: str
            def handle(self): pass
    """)
    result = project.cli("doctor", "--app", "app")
    assert result.returncode == 1
    assert "does not fit app.Mail" in result.stdout
    assert f"1 of 2 cannot be read, such as {gone}" in result.stdout


def test_to_doctor_an_app_that_does_not_import_is_a_problem(cli, project):
    project.write("1 / 0", "broken")
    assert verdicts(cli, "--app", "broken", exits=1)["payloads"] == "problem"
