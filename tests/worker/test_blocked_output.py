"""Nobody reads the worker's output."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from jobqueue.worker.supervisor.spool import CAPACITY

LINE = 10_000
LINES = 2 * CAPACITY // LINE

APP = f"""
    import logging, subprocess, sys

    class Floods(Job):
        tries = 1

        def handle(self):
            handler = logging.StreamHandler(sys.stdout)
            for _ in range({LINES // 2}):
                print("p" * {LINE})
                handler.handle(logging.makeLogRecord({{"msg": "h" * {LINE}}}))
            subprocess.run(["echo", "s" * {LINE}], check=True)
            record("done")
"""


@contextmanager
def worker_writing_to(project, stdout, shell_suffix=""):
    command = ["sh", "-c", f'exec "$0" -m jobqueue work app {shell_suffix}', sys.executable]
    with subprocess.Popen(
        command, cwd=project.folder, env=project.environment, stdout=stdout, stderr=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("trouble", ["full", "closed", "never open"])
def test_jobs_go_on_and_sigterm_is_obeyed(project, trouble):
    project.app(APP).Floods().dispatch()
    read_end, write_end = os.pipe()
    with open(read_end) as reader, open(write_end, "w") as writer:  # noqa: PTH123
        if trouble == "closed":
            reader.close()
        with worker_writing_to(project, writer, ">&-" * (trouble == "never open")) as worker:
            project.await_records("done")
            project.await_idle()
            worker.terminate()
            assert worker.wait(60) == 0
            if trouble != "never open":
                assert json.loads(worker.stderr.read().splitlines()[-1])["lines"] >= LINES // 3


def test_a_reader_that_comes_back_gets_whole_lines_and_the_number_of_those_lost(project):
    project.app(APP).Floods().dispatch()
    with worker_writing_to(project, subprocess.PIPE) as worker:
        project.await_records("done")
        project.await_idle()
        flooded = []
        for line in worker.stdout:
            if not line.startswith(b"{"):
                flooded.append(line)
            elif dropped := json.loads(line).get("lines"):
                break
        assert {len(line) for line in flooded} == {LINE + 1}
        # The subprocess's line, and perhaps the job's success, come after the flood.
        assert LINES < len(flooded) + dropped <= LINES + 2
