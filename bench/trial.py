"""One queue running one scenario on an empty store: its producer, its worker and their checks."""

import json
import mmap
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from bench.queues import ROOT, Queue
from bench.scenario import Scenario
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer

PATIENCE = 30
LONGEST_REQUEST = 300


class TrialFailed(Exception):
    """The queue lost, repeated or never acknowledged a job, so its figures do not count."""


class Trial(ExitStack):
    def __init__(self, queue: Queue, scenario: Scenario, server: RedisServer, url: str) -> None:
        """`url` is the server's, or that of an empty database for a queue that needs one."""
        super().__init__()
        self.queue = queue
        self.scenario = scenario
        self.server = server
        self.url = url
        self.redis = self.enter_context(server.client(socket_timeout=PATIENCE))
        self.redis.flushall()
        self.redis.slowlog_reset()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        # Only this package is in sight, so that nothing else of ours hides a peer's module.
        (self.folder / "bench").symlink_to(ROOT / "bench")
        self.runs = self._share("runs", scenario.runs)
        self.starts = self._share("starts", 8 * (scenario.count if scenario.work == "stamp" else 1))
        self.log = self.enter_context((self.folder / "log").open("ab"))
        driver = [queue.python, "-m", "bench.driver", queue.name]
        self.driver = self._spawn(driver, url, subprocess.PIPE)

    def ask(self, action: str, *arguments: object) -> Any:
        """Have the producer do something; `bench.driver` lists what it can do."""
        assert self.driver.stdin and self.driver.stdout
        self.driver.stdin.write(json.dumps([action, *arguments]).encode() + b"\n")
        self.driver.stdin.flush()
        ready, _, _ = select.select([self.driver.stdout], [], [], LONGEST_REQUEST)
        if not ready or not (reply := self.driver.stdout.readline()):
            raise self.failure(f"the producer did not answer {action!r}")
        return json.loads(reply)

    def start_worker(self) -> None:
        url = self.url
        if self.scenario.link_delay:
            url = self.enter_context(Proxy(self.server.port, delay=self.scenario.link_delay)).url
        self.worker = self._spawn(self.ask("worker_command"), url, self.log)

    def worker_processes(self) -> list[psutil.Process]:
        return _family(self.worker)

    def run(self, *command: str) -> str:
        """Run a command in the queue's environment to its end, and return what it printed."""
        process = self._spawn(list(command), self.url, subprocess.PIPE)
        printed, _ = process.communicate()
        if process.returncode:
            raise self.failure(f"`{' '.join(command)}` failed")
        return printed.decode()

    def finished(self) -> int:
        return len(self.runs) - self.runs[:].count(0)

    def wait_for_runs(self, end: int) -> None:
        """Wait for the first `end` runs, looking at each only once to spare the worker's core."""
        missing = 0

        def remaining() -> int:
            nonlocal missing
            missing = self.runs.find(b"\0", missing, end)
            return 0 if missing < 0 else end - missing

        self.wait_for_zero(remaining, "did not run")

    def verify(self) -> None:
        """Stop the worker once all is acknowledged; every job must have run exactly once."""
        self.wait_for_runs(self.scenario.runs)
        self.wait_for_zero(lambda: self.ask("unfinished"), "were not acknowledged")
        _kill(self.worker)
        if repeated := self.scenario.runs - self.runs[:].count(1):
            raise self.failure(f"{repeated:,} jobs ran more than once")

    def failure(self, problem: str) -> TrialFailed:
        output = (self.folder / "log").read_bytes()[-2000:].decode(errors="replace")
        return TrialFailed(f"{problem}\n{output}".strip())

    def wait_for_zero(self, remaining: Callable[[], int], problem: str) -> None:
        least, deadline = float("inf"), 0.0
        while left := remaining():
            if left < least:
                least, deadline = left, time.monotonic() + PATIENCE
            if self.worker.poll() is not None:
                raise self.failure(f"the worker exited with code {self.worker.returncode}")
            if time.monotonic() > deadline:
                raise self.failure(f"up to {left:,} jobs {problem}")
            time.sleep(0.003)

    def _share(self, name: str, size: int) -> mmap.mmap:
        with (self.folder / name).open("w+b") as file:
            file.truncate(size)
            return self.enter_context(mmap.mmap(file.fileno(), size))

    def _spawn(self, command: list[Any], url: str, stdout: Any) -> subprocess.Popen[bytes]:
        variables = {
            "PYTHONPATH": str(self.folder),
            "PYTHONDONTWRITEBYTECODE": "",
            "JOBQUEUE_URL": url,
            "BENCH_URL": url,
            "BENCH_FOLDER": str(self.folder),
            "BENCH_SCENARIO": json.dumps(asdict(self.scenario)),
        }
        process = subprocess.Popen(
            [str(word) for word in command],
            env=os.environ | self.queue.variables() | variables,
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=self.log,
        )
        self.enter_context(process)
        self.callback(_kill, process)
        return process


def _family(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """Found by descent, since a worker's children may have sessions of their own."""
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        for member in _family(process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
