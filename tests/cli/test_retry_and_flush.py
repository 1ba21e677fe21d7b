import pytest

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
