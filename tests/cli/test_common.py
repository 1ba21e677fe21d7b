import re
import subprocess
import sys

import click
import pytest

from jobqueue.cli import main
from tests.support.project import ROOT


def test_commands_honour_configure_in_the_app_and_keep_its_prints_out(project):
    project.write('print("hello"); jobqueue.configure(namespace="shop")')
    result = project.cli("status", "--json", "--app", "app")
    assert result.stdout.startswith("{")
    assert '"namespace":"shop"' in result.stdout


def test_flags_work_before_and_after_the_command(cli):
    assert "namespace shop" in cli("--namespace", "shop", "FAILED").stdout
    assert "namespace shop" in cli("failed", "--NameSpace", " shop\r").stdout


@pytest.mark.parametrize("source", ["1 / 0", "raise SystemExit(3)", "import absent"])
def test_a_broken_app_blocks_only_a_change_to_an_unnamed_redis(
    app, cli, fail, project, server, source
):
    project.write(source, "broken")
    [id] = fail(app.Mail())
    listing = cli("failed", JOBQUEUE_APP="broken")
    assert id in listing.stdout
    assert "Could not import broken" in listing.stderr
    assert "give --url" in cli("retry", id, JOBQUEUE_APP="broken", exits=1).stderr
    cli("--url", server.url, "retry", id, JOBQUEUE_APP="broken")


def test_expected_errors_are_one_line_without_the_password(cli, server):
    server.stop()
    url = server.url.replace("://", "://:hunter2@")
    [line] = cli("failed", "--url", url, exits=1).stderr.splitlines()
    assert "unavailable" in line
    assert "hunter2" not in line
    assert len(cli("failed", "--url", "http://nowhere", exits=2).stderr.splitlines()) == 1


def test_a_mistyped_command_gets_a_suggestion(cli):
    assert "Did you mean 'failed'" in cli("faild", exits=2).stderr


def test_the_command_line_starts_without_what_workers_do_not_need():
    absent = dict.fromkeys(["rich", "starlette", "uvicorn", "jinja2", "fakeredis"])
    code = f"import sys; sys.modules.update({absent}); from jobqueue.cli import main; main()"
    subprocess.run([sys.executable, "-c", code, "--help"], check=True)


@pytest.mark.parametrize("name", main.list_commands(None))
def test_the_reference_has_every_flag(name):
    page = (ROOT / "docs/commands.md").read_text()
    assert re.search(rf"^#+ .*`{name}\b", page, re.MULTILINE)
    options = [p for p in main.get_command(None, name).params if isinstance(p, click.Option)]
    assert [flag for option in options for flag in option.opts if f"`{flag}" not in page] == []
