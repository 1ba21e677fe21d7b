"""`jobqueue doctor` names the upgrade steps that apply to an app, and no others."""

import json
from pathlib import Path

from jobqueue.migrate import advice
from tests.format import keys
from tests.support.project import ROOT

UNAFFECTED = """
from pydantic import SecretStr

class Pay(Job):
    token: SecretStr
    max_tokens: int

    def handle(self):
        for who in "ab":
            self.step(f"pay:{who}", dict)
        self.step("tell", dict)
        return Pay(token="t", max_tokens=1).dispatch().id
"""

AFFECTED = """
import logging
logging.basicConfig()

class Pay(Job):
    reset_token: str
    idempotent = False
    expires = "1m"

    def handle(self):
        for who in "ab":
            self.step("pay", dict)
        return Pay(reset_token="t")
"""

VIEWS = """
def view(client, session, engine):
    with after_commit(session):
        client.set_schedule("report", job, every="1h")
    engine.execution_options(schema_translate_map={})
    client.cancel_all(queue="mail")
    client.search(None)
    assert error.type == "WorkflowFailed"
    from jobqueue.contrib.opentelemetry import instrument
    JobqueueIntegration()
"""


def doctor(project, *flags, exits=0, **environment):
    ran = project.cli("doctor", "--json", *flags, env=project.environment | environment)
    assert ran.returncode == exits, ran.stderr
    return [json.loads(line) for line in ran.stdout.splitlines()]


def test_no_step_is_named_for_an_app_that_needs_none(project):
    project.write(UNAFFECTED)
    findings = doctor(project, "--upgrade", "--app", "app")
    assert [each["verdict"] for each in findings] == ["ok", "unchecked"]


def test_each_step_is_named_with_its_place_also_in_a_file_that_no_worker_imports(project):
    (project.folder / "shop").mkdir()
    lines = project.write(AFFECTED, "shop/jobs").read_text().splitlines()
    project.write(VIEWS, "shop/views")
    findings = doctor(
        project,
        *("--upgrade", "--app", "shop.jobs", "--url", "rediss+cluster://hunter2@127.0.0.1:1"),
        JOBQUEUE_ENCRYPTION_KEYS=project.cli("keygen").stdout.strip(),
    )
    texts = [each["text"] for each in findings if each["verdict"] == "warning"]
    assert [text.partition(" (")[0] for text in texts] == [step.title for step in advice.STEPS]
    line = next(number for number, text in enumerate(lines, 1) if "self.step" in text)
    assert texts[0].startswith(f"Step names (shop/jobs.py:{line}):")
    assert "hunter2" not in str(findings)


def test_old_data_is_a_problem_that_comes_with_the_steps_and_is_left_as_it_is(project, server):
    keys.load(server.client(), Path(__file__).with_name("0.2.0.json"))
    project.write(AFFECTED)
    first, second, *_ = doctor(project, "--app", "app", exits=1)
    assert first["verdict"] == "problem"
    assert first["text"].startswith("An earlier release has stored ")
    assert second["text"].startswith("Step names")
    assert "Would migrate" in project.cli("migrate", "--dry-run").stdout


def test_the_changelog_has_each_step_under_the_same_title():
    changelog = (ROOT / "CHANGELOG.md").read_text()
    assert [step.title for step in advice.STEPS if f"**{step.title}.**" not in changelog] == []
