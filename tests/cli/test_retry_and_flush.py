import pytest

from jobqueue.model.failure import ErrorInfo, Reason
from tests.support.waiting import wait_until

UNKNOWN = "0" * 14


@pytest.mark.parametrize(("command", "ready"), [("retry", 2), ("forget", 0)])
def test_a_bad_id_stops_no_other(app, cli, fail, listed, project, command, ready):
    first, second = fail(app.Mail(), app.Mail())
    result = cli(command, f"{first.upper()},", UNKNOWN, "oops", second, first, exits=1)
    assert [line.split()[1] for line in result.stdout.splitlines()] == [f"{first}.", f"{second}."]
    unknown, malformed = result.stderr.splitlines()
    assert UNKNOWN in unknown
    assert "'oops' is not a job id" in malformed
    assert listed() == []
    assert project.client.status().queues["mail"].ready == ready


def test_retry_all_spreads_the_matching_jobs(app, cli, fail, listed, project):
    ids = fail(*[app.Mail()] * 3)
    other = fail(app.Report())
    result = cli("retry", "ALL", "--queue", "mail", "--rate", "1/M")
    assert "Retried 3 jobs, spread over 2m" in result.stdout
    assert result.stderr == ""
    assert [job["id"] for job in listed()] == other
    *_, second, third = sorted(filter(None, (project.client.show(id).due_at for id in ids)))
    assert (third - second).total_seconds() == 60


def test_retry_all_now_queues_everything_at_once(app, cli, fail, project):
    fail(*[app.Mail()] * 210)
    assert cli("retry", "all", "--now").stdout == "Retried 210 jobs.\n"
    assert project.client.status().queues["mail"].ready == 210


def test_a_dry_run_changes_nothing(app, cli, fail, listed):
    ids = fail(*[app.Mail()] * 3)
    assert (
        "Would retry 3 jobs, spread over 20ms at 100/s" in cli("retry", "all", "--dry-run").stdout
    )
    assert f"Would retry {ids[0]}" in cli("retry", ids[0], "--dry-run").stdout
    assert len(listed()) == 3
    cli("retry", ids[0])
    assert "not a failed job" in cli("retry", ids[0], "--dry-run", exits=1).stderr


def test_a_job_whose_unique_key_is_taken_is_reported(app, cli, fail, project):
    [id] = fail(app.Sync())
    project.client.dispatch(app.Sync())
    assert id in cli("retry", "all", exits=1).stderr


def test_a_job_of_unknown_outcome_is_retried_only_on_purpose(app, cli, fail, listed, project):
    named, *others = unknown = fail(*[app.Mail()] * 3, reason=Reason.OUTCOME_UNKNOWN)
    fail(app.Report())
    rehearsed = cli("retry", "all", "--dry-run").stdout
    assert "Would retry 1 job.\n3 jobs would stay failed" in rehearsed
    result = cli("retry", "all", exits=1)
    assert "Retried 1 job" in result.stdout
    assert "3 jobs stayed failed" in result.stderr and "outcome_unknown" in result.stderr
    [cause] = project.client.causes()
    assert sorted(project.client.retry_all(cause=cause.id).blocked) == sorted(unknown)
    cli("retry", named)
    assert sorted(job["id"] for job in listed("--reason", "Outcome unknown")) == sorted(others)
    assert listed("--reason", "timeout") == []
    assert "Retried 2 jobs" in cli("retry", "all", "--reason", "outcome_unknown").stdout
    assert "is not a reason" in cli("failed", "--reason", "luck", exits=2).stderr


def test_a_superseded_payload_is_retried_only_by_its_id(project, cli):
    app = project.app("""
        class Index(Job):
            is_good: bool
            unique = "index"
            debounce = "10ms"
            tries = 1
            def handle(self): assert self.is_good
    """)
    project.worker()
    old = app.Index(is_good=False).dispatch()
    wait_until(old.done)
    wait_until(app.Index(is_good=True).dispatch().done)
    told = cli("retry", "all", exits=1).stderr
    assert old.id in told and "superseded" in told and "by its id" in told
    assert old.status() == "failed"
    assert f"Retried {old.id}" in cli("retry", old.id).stdout


def test_unclear_requests_are_refused(app, cli, fail, listed):
    [id] = fail(app.Mail())
    for arguments in (
        ["retry"],
        ["retry", ""],
        ["retry", "--queue", "mail"],
        ["retry", "all", id],
        ["retry", id, "--queue", "mail"],
        ["retry", "all", "--now", "--rate", "5/s"],
        ["retry", "all", "--rate", "0"],
        ["retry", "all", "--rate", "0.000001/d"],
        ["retry", "all", "--cause", "OSError"],
        ["forget", "all"],
        ["flush", "--hours", "-1"],
        ["flush", "--hours", "1", "--older-than", "2h"],
    ):
        cli(*arguments, exits=2)
    assert len(listed()) == 1


@pytest.mark.parametrize(
    ("when", "remedy"),
    [
        ("30", "Write 30d for days"),
        ("1.5 ago", "has no unit"),
        ("2026", "has no unit"),
        ("1M", "minutes or months"),
        ("2072-01-01", "is in the future"),
    ],
)
def test_a_time_that_could_mean_more_jobs_than_intended_is_refused(
    app, cli, fail, listed, when, remedy
):
    fail(app.Mail(), ago=3600)
    for command in (["flush"], ["flush", "--dry-run"], ["retry", "all"]):
        assert remedy in cli(*command, "--older-than", when, exits=2).stderr
    assert len(listed()) == 1


def test_a_dry_flush_shows_what_would_go(app, cli, fail, listed):
    fail(app.Mail(), app.Mail(), app.Report())
    told = cli("flush", "--dry-run", "--queue", "mail").stdout
    assert "the line is down" in told
    assert "Would delete 2 failed jobs" in told
    assert len(listed()) == 3


def test_errors_in_a_script_without_spaces_are_causes_of_their_own(app, fail, project):
    for message in ("订单4711支付失败", "订单12支付失败", "商品552库存不足"):
        fail(app.Mail(), error=OSError(message))
    unpaid, sold_out = project.client.causes()
    assert (unpaid.message, sold_out.message) == ("订单…支付失败", "商品…库存不足")
    assert project.client.flush(cause=unpaid.id) == 2


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("用户a@b.cn不存在", "用户a@b.cn已停用"),
        ("คำสั่ง12ล้มเหลว", "สินค้า12หมด"),
        ('{"to":"a@b.c","why":"full"}', '{"to":"a@b.c","why":"blocked"}'),
        ("s3 is down", "ec2 is down"),
        ("ORA-00001", "ORA-12154"),
        ("HTTP 503错误", "HTTP 404错误"),
        ("\nno such table", "\ndisk full"),
        ("x " * 200 + "refused", "x " * 200 + "timed out"),
    ],
)
def test_different_errors_never_share_a_cause(one, other):
    assert ErrorInfo("Error", one).pattern != ErrorInfo("Error", other).pattern


def test_flush_deletes_what_matches_and_leaves_nothing_of_it(app, cli, fail, listed, project):
    for days in (9, 3, 1):
        fail(app.Mail(), ago=days * 86400)
    fail(app.Report())
    for flags, left in [(["--older-than", "7d"], 3), (["--hours", 48], 2), (["-q", "mail"], 1)]:
        assert cli("flush", *flags).stdout == "Deleted 1 failed job.\n"
        assert len(listed()) == left
    cli("flush")
    assert project.leftovers() == []


def test_on_a_terminal_flush_deletes_only_what_it_counted(app, fail, listed, terminal):
    fail(app.Mail(), app.Mail())
    flush = terminal("flush")
    flush.expect("Delete 2 failed jobs")
    late = fail(app.Mail(), ago=-0.01)
    flush.type("y")
    assert flush.wait() == 0
    assert "Deleting" in flush.screen()
    assert [job["id"] for job in listed()] == late


def test_on_a_terminal_flush_needs_a_yes(app, fail, listed, terminal):
    fail(app.Mail())
    flush = terminal("flush")
    flush.expect("[y/N]")
    flush.type("")
    assert flush.wait() == 1
    assert len(listed()) == 1
    assert terminal("flush", "--yes").wait() == 0
    assert listed() == []
