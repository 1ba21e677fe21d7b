"""The manual's Python samples run, its links lead somewhere, and it leaves out no public name."""

import re
import shlex
import subprocess
import sys
import tomllib
from dataclasses import fields
from typing import get_args

import click
import pytest

import jobqueue
from jobqueue.cli import main
from jobqueue.jobs.events import Event
from jobqueue.settings import Settings
from tests.support.project import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
WITH_SAMPLES = [page for page in PAGES if SAMPLE.search(page.read_text())]

# A page that imports Django runs in a new project, with its "# settings.py" samples below these.
SETTINGS = """
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}}
SECRET_KEY = "secret"
"""
WITHOUT_TASKS_BEFORE_DJANGO_6 = """
import django
if django.VERSION < (6,):
    TASKS = {}
"""
START_DJANGO = """
import os, django, django.core.management
os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
django.setup()
django.core.management.call_command("migrate")
"""


@pytest.mark.parametrize("page", WITH_SAMPLES, ids=lambda page: page.name)
def test_a_pages_samples_run(project, page):
    samples = SAMPLE.findall(page.read_text())
    if any("from django" in sample for sample in samples):
        settings = [sample for sample in samples if sample.startswith("# settings.py")]
        text = "\n".join([SETTINGS, *settings, WITHOUT_TASKS_BEFORE_DJANGO_6])
        (project.folder / "settings.py").write_text(text)
        samples = [START_DJANGO, *(sample for sample in samples if sample not in settings)]
    source = "\n\n".join(samples)
    (project.folder / "samples.py").write_text(source)
    has_tests = re.search(r"^(async )?def test_", source, re.MULTILINE)
    command = ["-m", "pytest", "-q", "samples.py"] if has_tests else ["-c", "import samples"]
    ran = subprocess.run(
        [sys.executable, *command],
        cwd=project.folder,
        env=project.environment | {"JOBQUEUE_DASHBOARD_PASSWORD": "secret"},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_no_python_sample_is_marked_so_that_it_would_not_run():
    unrun = re.compile(r"^(```py$| +```py)", re.MULTILINE)
    assert [page.name for page in PAGES if unrun.search(page.read_text())] == []


def commands_in(page):
    """The words of each `jobqueue` command, in a shell sample or in the text."""
    text = page.read_text()
    lines = re.findall(r"`jobqueue\s([a-z][^`]*)`", text)
    for block in re.findall(r"^```(?:sh|console)\n(.*?)^```", text, re.M | re.S):
        lines += re.findall(r"(?:^|\$ |; |manage.py |=\S+ )jobqueue (.*)", block, re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_and_their_flags_exist(page):
    for words in commands_in(page):
        command = main
        while isinstance(command, click.Group) and words:
            command = command.get_command(None, name := words.pop(0))
            assert command, name
        flags = {flag for each in command.params for flag in each.opts}
        assert {word for word in words if word.startswith("--")} <= flags, name


def test_the_sites_menu_has_every_page():
    menu = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    assert [page.name for page in PAGES if f"'{page.relative_to(ROOT)}'" not in str(menu)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_manual_has_every_public_name_setting_and_event():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in jobqueue.__all__ if not re.search(rf"\b{name}\b", manual)] == []
    reference = (ROOT / "docs/reference.md").read_text()
    names = [*(each.name for each in fields(Settings)), *get_args(Event)]
    assert [name for name in names if f"`{name}`" not in reference] == []


@pytest.mark.parametrize("page", ["architecture.md", "format.md"])
def test_the_files_that_a_page_names_exist(page):
    names = re.findall(r"`([\w/]+\.(?:py|lua))`", (ROOT / "docs" / page).read_text())
    folders = ROOT / "jobqueue", ROOT / "jobqueue/engine/lua"
    assert names
    assert [name for name in names if not any((each / name).exists() for each in folders)] == []
