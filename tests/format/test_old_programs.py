"""The examples of 0.1.0, and the samples in each release's manual, work with today's package."""

import json
import re
import runpy
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient

from tests.contrib.conftest import service  # noqa: F401
from tests.support.project import ROOT
from tests.support.servers import HOST, reserve_port
from tests.support.waiting import wait_until
from tests.test_docs import SAMPLE

UPGRADES = {
    "0.1.0": [
        (
            "docs/frameworks.md",
            '== "finished"',
            '== "pending"',
            "a commit it says `pending`",
        ),
        ("examples/fastapi_app.py", "State.FINISHED", "State.UNKNOWN", "`State.FINISHED` is gone"),
    ],
    "0.2.0": [],
}
"""What is meant to break, as (file, old code, new code, words of its step in the changelog)."""


@pytest.fixture(scope="module")
def upgraded(old_programs):
    """Each release's files, with the changelog's upgrade steps carried out."""
    changelog = " ".join((ROOT / "CHANGELOG.md").read_text().split())
    for version, folder in old_programs.items():
        for file, old, new, step in UPGRADES[version]:
            text = (folder / file).read_text()
            assert old in text and step in changelog
            (folder / file).write_text(text.replace(old, new))
    return old_programs


def samples_in(page):
    return "\n\n".join(SAMPLE.findall(page.read_text())) if page.exists() else ""


def run(project, programs, *arguments):
    environment = {"PYTHONPATH": str(programs), "JOBQUEUE_DASHBOARD_PASSWORD": "secret"}
    ran = subprocess.run(
        [sys.executable, *arguments],
        cwd=project.folder,
        env=project.environment | environment,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@pytest.mark.parametrize("version", UPGRADES)
def test_the_manuals_samples_run(project, server, upgraded, version):
    """Those that are still the same are run as today's."""
    programs = upgraded[version]
    pages = [programs / "README.md", *sorted(programs.glob("docs/*.md"))]
    assert any(map(samples_in, pages))
    for page in pages:
        source = samples_in(page)
        if source in ("", samples_in(ROOT / page.relative_to(programs))):
            continue
        with server.client() as client:
            client.flushall()
        (project.folder / f"{page.stem}_samples.py").write_text(source)
        if re.search(r"^(async )?def test_", source, re.MULTILINE):
            run(project, programs, "-m", "pytest", "-q", f"{page.stem}_samples.py")
        else:
            run(project, programs, "-c", f"__import__('{page.stem}_samples')")


def test_the_examples_do_what_they_say(project, upgraded, service, monkeypatch):  # noqa: F811
    programs = upgraded["0.1.0"]

    def load(example):
        return runpy.run_path(programs / f"examples/{example}.py", run_name=f"examples.{example}")

    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("DASHBOARD_PASSWORD", "secret")
    service.reply = {"rate": 2}
    no_mail_server = reserve_port()
    project.worker(
        *(
            f"examples.{name}"
            for name in ("payments", "catalogue_sync", "fastapi_app", "chat_alert")
        ),
        app="examples.welcome_mail",
        PYTHONPATH=str(programs),
        DASHBOARD_PASSWORD="secret",
        RATES_URL=f"http://{service.address}",
        CHAT_WEBHOOK_URL=f"http://{service.address}/chat",
        SMTP_HOST=HOST,
        SMTP_PORT=str(no_mail_server.getsockname()[1]),
    )
    mail = run(project, programs, "-m", "examples.welcome_mail", "an@example.com").strip()

    payments = load("payments")
    payments["ChargeOrder"](order_id=1, cents=1999).dispatch()
    paid = wait_until(lambda: payments["query"]("SELECT charge_id FROM paid_orders"), 60)
    assert paid == payments["query"]("SELECT id FROM charges")

    shop = load("catalogue_sync")
    shop["edit"]("mug", price="9")
    assert wait_until(lambda: shop["read"]("marketplace", "mug")) == {"price": "9"}

    web = TestClient(load("fastapi_app")["app"], base_url="http://localhost")
    id = web.post("/conversions", json={"amount": 2.5, "currency": "EUR"}).json()["id"]
    assert wait_until(lambda: web.get(f"/conversions/{id}").json()["result"]) == 5
    assert web.get(f"/conversions/{'0' * 14}").status_code == 404
    assert web.get("/jobqueue/", auth=("", "secret")).status_code == 200

    (alert,) = wait_until(lambda: [body for path, body, _ in service.requests if path == "/chat"])
    assert json.loads(alert)["text"].endswith(f"SendWelcomeEmail {mail} failed (error)")
