import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

from rich.cells import cell_len

HOSTILE = "[red]x[/red] \x1b[2J \x9b31m \u202e \x7f 日本語"


def test_json_has_every_promised_field(app, fail, listed, server):
    [id] = fail(app.Mail(to="binh@example.com"))
    [job] = listed()
    assert {name: job[name] for name in ("id", "job", "queue", "reason", "attempts")} == {
        "id": id,
        "job": "app.Mail",
        "queue": "mail",
        "reason": "error",
        "attempts": 1,
    }
    assert job["connection"] == server.url
    assert job["payload"]["to"] == "binh@example.com"
    assert datetime.fromisoformat(job["failed_at"]).utcoffset() == timedelta(0)
    assert job["error"] == {
        "type": "OSError",
        "message": "the line is down",
        "traceback": "OSError: the line is down\n",
    }


def test_the_table_has_the_newest_and_json_has_all(app, cli, fail, listed):
    fail(*[app.Mail()] * 229, ago=60)
    [newest] = fail(app.Report())
    _, *rows, more = cli("failed").stdout.splitlines()
    assert len(rows) == 50
    assert rows[0].split()[:3] == [newest, "Report", "default"]
    assert "180 more" in more
    assert len({job["id"] for job in listed()}) == 230
    assert [job["id"] for job in listed("--limit", 1)] == [newest]


def test_filters_take_what_people_type(app, fail, listed):
    old = fail(app.Mail(), ago=7200)
    new = fail(app.Report(), error=ValueError("Bad Total"))
    hour_ago = datetime.now(UTC) - timedelta(hours=1)
    for flags, expected in [
        (["--queue", " MAIL "], old),
        (["--job", "report"], new),
        (["--job", "app.Mail"], old),
        (["--error", "bad total"], new),
        (["--since", "1 Hour ago"], new),
        (["--since", hour_ago.isoformat()], new),
        (["--since", f"{hour_ago.astimezone():%Y-%m-%d %H:%M}"], new),
        (["--older-than", "1h"], old),
        (["--older-than", "29991231"], new + old),
        (["--queue", "mail", "--since", "1h"], []),
    ]:
        assert [job["id"] for job in listed(*flags)] == expected, flags


def test_a_bad_filter_is_wrong_usage_and_never_selects_everything(app, cli, fail, listed):
    fail(app.Mail())
    assert "'yesterdy' is neither" in cli("flush", "--since", "yesterdy", exits=2).stderr
    assert "empty" in cli("flush", "--job", "", exits=2).stderr
    assert "not a queue name" in cli("flush", "--queue", "", exits=2).stderr
    assert "once" in cli("flush", "-q", "other", "-q", "mail", exits=2).stderr
    assert len(listed()) == 1


def test_causes_are_counted_and_serve_as_filters(app, cli, fail, listed):
    for address in ("a@example.com", "b@example.com"):
        fail(app.Mail(), error=OSError(f"no mailbox {address}"))
    fail(app.Report())
    _, row, error, *_ = cli("failed", "--by-cause").stdout.splitlines()
    cause, *rest = row.split()
    assert (rest, error.strip()) == (["2", "Mail", "mail"], "OSError: no mailbox …")
    assert [found["count"] for found in listed("--by-cause")] == [2, 1]
    assert len(listed("--cause", cause)) == 2
    assert "rarer" in cli("failed", "--by-cause", "-n", 1).stdout


def test_tables_fit_the_terminal_and_ids_are_never_cut(app, cli, fail):
    [id] = fail(app.Mail(), error=OSError("長" * 100 + "end"))
    assert max(map(cell_len, cli("failed", COLUMNS="80").stdout.splitlines())) == 80
    assert id in cli("failed", COLUMNS="20").stdout
    assert cli("failed", COLUMNS="1000").stdout.endswith("end\n")


def test_other_peoples_text_stays_text(app, cli, fail):
    [id] = fail(app.Mail(to=HOSTILE), error=OSError(HOSTILE))
    for command in (["failed"], ["failed", "--by-cause"], ["show", id]):
        for flags in ([], ["--json"]):
            printed = cli(*command, *flags, COLUMNS="500").stdout
            assert "[red]x[/red]" in printed
            assert printed.replace("\n", "").isprintable()
    assert r"\x1b[2J" in cli("failed", COLUMNS="500").stdout
    assert json.loads(cli("show", id, "--json").stdout)["payload"]["to"] == HOSTILE


def test_secrets_and_passwords_in_urls_are_masked(app, cli, fail):
    id, _ = fail(
        app.Mail(to="smtp://an:hunter2@example.com", token="swordfish"), app.Call(token="swordfish")
    )
    for command in (["failed", "--json"], ["show", id], ["show", id, "--json"]):
        printed = cli(*command).stdout
        assert "an:***@example.com" in printed
        assert "hunter2" not in printed
        assert "swordfish" not in printed


def test_json_is_strict_about_infinity(app, fail, listed):
    fail(app.Mail(weight=float("inf")))
    assert listed()[0]["payload"]["weight"] == "Infinity"


def test_an_empty_listing_names_the_redis_and_keeps_json_clean(cli, server):
    for command in ("failed", "schedules"):
        assert server.url in cli(command).stdout
        result = cli(command, "--json")
        assert result.stdout == ""
        assert server.url in result.stderr


def test_a_closed_pipe_is_quiet(app, fail, project):
    fail(*[app.Mail(to="x" * 10_000)] * 30)
    with subprocess.Popen(
        [sys.executable, "-m", "jobqueue", "failed", "--json"],
        env=project.environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline().startswith(b"{")
        process.stdout.close()
        assert process.stderr.read() == b""
