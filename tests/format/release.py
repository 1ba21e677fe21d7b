"""Processes of a real earlier release, in a test's project."""

import json
import subprocess
import sys

COMMITS = {"0.1.0": "57d27dc", "0.2.0": "6470175"}

_PRODUCER = """
import json, sys
import jobqueue
from app import *

client = jobqueue.Client()
for line in sys.stdin:
    print(json.dumps(eval(line), default=str), flush=True)
"""


class Release:
    def __init__(self, project, tree):
        self._project = project
        self.tree = tree
        self._environment = project.environment | {"PYTHONPATH": str(tree)}
        self._producer = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._producer:
            self._producer.kill()
            self._producer.communicate()

    def worker(self, *flags):
        return self._project.worker(*flags, PYTHONPATH=str(self.tree))

    def run(self, script, **environment):
        """What a script prints, as JSON."""
        process = self.start(script.read_text(), environment)
        printed, _ = process.communicate()
        assert process.returncode == 0, printed
        return json.loads(printed.splitlines()[-1])

    def evaluate(self, expression, **environment):
        """The value in one long-lived producer, which has the app's names and a `client`."""
        if self._producer is None:
            self._producer = self.start(_PRODUCER, environment)
            assert self.evaluate("jobqueue.__file__").startswith(str(self.tree))
        print(expression, file=self._producer.stdin, flush=True)
        answer = self._producer.stdout.readline()
        assert answer, f"The old release raised at {expression}"
        return json.loads(answer)

    def start(self, source, environment):
        return subprocess.Popen(
            [sys.executable, "-c", source],
            cwd=self._project.folder,
            env=self._environment | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
