import json
import os
import pty
import select
import subprocess
import sys
from contextlib import suppress

import pytest
from click.testing import CliRunner

from jobqueue import settings
from jobqueue.cli import main
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.model.failure import ErrorInfo, Reason
from jobqueue.model.outcomes import Errored
from tests.support.waiting import wait_until

# Click 8.1 mixes the two streams unless it is told not to. Later ones have no such argument.
_SEPARATE_STDERR = {"mix_stderr": False} if hasattr(CliRunner(), "mix_stderr") else {}

APP = """
from pydantic import SecretStr, field_serializer

class Mail(Job):
    to: str = "an@example.com"
    token: SecretStr | None = None
    weight: float = 0
    queue = "mail"
    def handle(self): pass

class Call(Job):
    token: SecretStr
    def handle(self): pass

    @field_serializer("token", when_used="json")
    def dump(self, token): return token.get_secret_value()

class Report(Job):
    def handle(self): pass

class Sync(Job):
    unique = True
    def handle(self): pass
"""


@pytest.fixture
def app(project):
    return project.app(APP)


@pytest.fixture
def cli(project, monkeypatch):
    """Runs a command in this process, and checks its exit code."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, exits=0, **environment):
        settings.reset()
        environment = {"JOBQUEUE_URL": project.environment["JOBQUEUE_URL"]} | environment
        result = CliRunner(**_SEPARATE_STDERR).invoke(
            main, list(map(str, arguments)), env=environment, catch_exceptions=False
        )
        assert result.exit_code == exits, result.output
        return result

    return run


@pytest.fixture
def listed(cli):
    """What `failed --json` lists."""
    return lambda *flags: list(map(json.loads, cli("failed", "--json", *flags).stdout.splitlines()))


@pytest.fixture
def fail(project):
    """Fails jobs for good as a worker would, `ago` seconds in the past, and returns their ids."""
    store = project.client.store
    holder = Holder(store, "holder", lease=600)

    def run(*jobs, error=None, ago=0, reason=Reason.ERROR):
        info = ErrorInfo.capture(error or OSError("the line is down"))
        decision = Errored(info, reason=reason)
        store.skew = -ago - 0.01
        ids = [project.client.dispatch(job).id for job in jobs]
        report = Report()
        while claims := holder.exchange(report, want=100).claims:
            report = Report()
            for id, *_ in claims:
                if id.decode() in ids:
                    report.decided.append((id, decision))
                else:
                    report.succeeded.append(id)
        store.skew = 0
        return ids

    return run


class Terminal:
    """A real `jobqueue` process on a terminal of its own."""

    def __init__(self, project, arguments):
        self._end, other = pty.openpty()
        self._seen = b""
        self.process = subprocess.Popen(
            [sys.executable, "-m", "jobqueue", *arguments],
            cwd=project.folder,
            env=project.environment | {"COLUMNS": "80", "LINES": "40", "TERM": "xterm"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), other),
        )
        os.close(other)

    def screen(self):
        with suppress(OSError):
            while select.select([self._end], [], [], 0)[0] and (data := os.read(self._end, 4096)):
                self._seen += data
        return self._seen.decode(errors="replace")

    def expect(self, text):
        wait_until(lambda: text in self.screen(), 60, f"{text!r} on the terminal")

    def type(self, line):
        os.write(self._end, f"{line}\n".encode())

    def wait(self):
        wait_until(lambda: self.screen() and self.process.poll() is not None, 60, "the exit")
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._end)


@pytest.fixture
def terminal(project):
    opened = []

    def run(*arguments):
        opened.append(Terminal(project, arguments))
        return opened[-1]

    yield run
    for each in opened:
        each.close()
