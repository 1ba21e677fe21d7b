"""The package adds listeners to the process that imports it, so these tests run it in others."""

import re
import subprocess
import sys
import textwrap

import pytest


def rewritten(source):
    """What the guide's `sed` command does."""
    return re.sub(r"\bfrom celery\b", "from jobqueue.contrib.celery", source)


@pytest.fixture
def write(project):
    """Writes a module that is given as for Celery, with its imports rewritten."""

    def write(source, name="app"):
        path = project.folder / f"{name}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(rewritten(textwrap.dedent(source)))

    return write


@pytest.fixture
def python(project):
    """Runs code in the project, and returns what it has printed."""

    def python(source, *arguments):
        command = ["-c", textwrap.dedent(source)] if source else []
        ran = subprocess.run(
            [sys.executable, *command, *arguments],
            cwd=project.folder,
            env=project.environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout.strip()

    return python
