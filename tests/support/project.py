"""A user's project: a folder with an app module, and real `jobqueue` processes that run in it."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil

import jobqueue
from jobqueue.jobs.definition import registry
from tests.support import ledger
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]

PREAMBLE = """\
import asyncio, os, signal, time
import jobqueue
from jobqueue import *
from tests.support.ledger import record
from tests.support.project import gate
"""

# Keys that hold something of a particular job.
JOB_KEYS = ("jobs", "records", "notes:*", "running", "delayed:*", "waiting", "unique", "failed")
JOB_KEYS += ("lines", "overruns", "offering", "offering_alone", "ready:*", "locks", "large")


def gate(name):
    """For jobs to call: blocks until the test has called `project.open_gate(name)`."""
    wait_until(Path(f"{name}.open").exists, timeout=300, what=f"the gate {name}")


class Worker:
    """A `jobqueue work` process, in a process group of its own."""

    def __init__(self, project, arguments, environment):
        self.log_path = project.folder / f"worker-{len(project.workers)}.log"
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "jobqueue", "work", *map(str, arguments)],
                cwd=project.folder,
                env=project.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def output(self):
        return self.log_path.read_text()

    def logs(self, event=None):
        lines = [json.loads(line) for line in self.output.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if event in (None, line["event"])]

    def children(self):
        return psutil.Process(self.pid).children(recursive=True)

    def signal_all(self, number):
        """As when the whole machine is killed, frozen or thawed."""
        for process in (psutil.Process(self.pid), *self.children()):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def stop(self):
        self.process.terminate()
        return self.wait()

    def kill(self):
        if self.process.poll() is None:
            self.signal_all(signal.SIGKILL)
            self.process.wait()


class Project:
    def __init__(self, folder, url, namespace="jobqueue"):
        self.folder = Path(folder)
        self.workers = []
        self.environment = os.environ | {
            "JOBQUEUE_URL": url,
            "JOBQUEUE_NAMESPACE": namespace,
            "PYTHONPATH": str(ROOT),
        }
        self._registry = dict(registry)
        self._modules = []
        jobqueue.configure(url, namespace=namespace)
        self.client = jobqueue.Client(url, namespace)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
            print(f"--- {worker.log_path.name}\n{worker.output[-6000:]}")
        for name in self._modules:
            sys.modules.pop(name, None)
        registry.clear()
        registry.update(self._registry)
        self.client.close()

    def write(self, source, name="app"):
        """Writes a module for workers, without importing it here."""
        path = self.folder / f"{name}.py"
        path.write_text(PREAMBLE + textwrap.dedent(source))
        return path

    def app(self, source, name="app"):
        """Writes a module and imports it. It has PREAMBLE's names at hand."""
        spec = importlib.util.spec_from_file_location(name, self.write(source, name))
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        self._modules.append(name)
        spec.loader.exec_module(module)
        return module

    def worker(self, *flags, app="app", **environment):
        self.workers.append(Worker(self, [app, *flags], environment))
        return self.workers[-1]

    def drain(self, *flags, **options):
        """Runs a worker until the queues are empty."""
        worker = self.worker("--stop-when-empty", *flags, **options)
        assert worker.wait(120) == 0, worker.output
        return worker

    def cli(self, *arguments, **options):
        return subprocess.run(
            [sys.executable, "-m", "jobqueue", *map(str, arguments)],
            **{"cwd": self.folder, "env": self.environment, "timeout": 120} | options,
            capture_output=True,
            text=True,
        )

    def records(self, event=None, **details):
        return ledger.read(self.folder, event, **details)

    def await_records(self, event, count=1, timeout=60, **details):
        def enough():
            found = self.records(event, **details)
            return found if len(found) >= count else None

        return wait_until(enough, timeout, f"{count} of {event!r} in the ledger")

    def open_gate(self, name):
        (self.folder / f"{name}.open").touch()

    def unfinished(self):
        queues = self.client.status().queues.values()
        return sum(q.ready + q.delayed + q.waiting + q.running for q in queues)

    def await_idle(self, timeout=60):
        wait_until(lambda: self.unfinished() == 0, timeout, "every job to end")

    def leftovers(self):
        """The keys that still hold something of a job. Empty once all have succeeded."""
        store = self.client.store
        return [name for name in JOB_KEYS if store.call("KEYS", store.keys[name])]
