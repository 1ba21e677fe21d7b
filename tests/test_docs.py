"""The manual's Python samples run, its links lead somewhere, and it leaves out no public name."""

import re
import subprocess
import sys
from dataclasses import fields

import pytest

import jobqueue
from jobqueue.settings import Settings
from tests.support.project import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
WITH_SAMPLES = [page for page in PAGES if SAMPLE.search(page.read_text())]


@pytest.mark.parametrize("page", WITH_SAMPLES, ids=lambda page: page.name)
def test_a_pages_samples_run(project, page):
    source = "\n\n".join(SAMPLE.findall(page.read_text()))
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


def test_the_manual_has_every_public_name_and_setting():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in jobqueue.__all__ if not re.search(rf"\b{name}\b", manual)] == []
    reference = (ROOT / "docs/reference.md").read_text()
    assert [each.name for each in fields(Settings) if f"`{each.name}`" not in reference] == []


@pytest.mark.parametrize("page", ["architecture.md", "format.md"])
def test_the_files_that_a_page_names_exist(page):
    names = re.findall(r"`([\w/]+\.(?:py|lua))`", (ROOT / "docs" / page).read_text())
    folders = ROOT / "jobqueue", ROOT / "jobqueue/engine/lua"
    assert names
    assert [name for name in names if not any((each / name).exists() for each in folders)] == []
