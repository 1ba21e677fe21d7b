"""Upgrades a busy Django app from 0.2.0 by the changelog, and exits 1 if a job is harmed."""

import argparse
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import sqlalchemy as sa

from tests.format.conftest import unpack
from tests.partitions.conftest import leftovers
from tests.support.databases import PostgresServer, django_database
from tests.support.project import Project
from tests.support.servers import RedisServer
from tests.support.topologies import Cluster
from tests.support.waiting import wait_until
from trials.upgrade.audit import audit

STORE_SCHEDULE = ("schedule", "set", "stored", "Tick", '{"schedule": "stored"}', "--every", "1s")
WAITING_ROWS = "SELECT id FROM jobqueue_outbox WHERE LENGTH(envelopes) > 0"
KEEP_SENT_ROWS = (
    "CREATE RULE keep AS ON DELETE TO jobqueue_outbox WHERE old.id % 5 = 0 DO INSTEAD NOTHING"
)
"""Leaves rows as a producer does that dies between sending one and deleting it."""


def main():
    parser = argparse.ArgumentParser(prog="python -m trials.upgrade", description=__doc__)
    parser.add_argument("--partitions", type=int, default=1, help="more than 1 takes a Cluster")
    parser.add_argument("--old-python", help="one that has 0.2.0, in place of a new environment")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="jobqueue-upgrade-"))
    shutil.copytree(Path(__file__).with_name("site"), folder, dirs_exist_ok=True)
    print(f"The ledger and the logs are in {folder}", flush=True)
    with ExitStack() as stack:
        is_cluster = options.partitions > 1
        server = stack.enter_context(Cluster(folder) if is_cluster else RedisServer(folder))
        database = stack.enter_context(PostgresServer()).new_database()
        site = Site(stack, Project(folder, server.url), database)
        old = options.old_python or install_old_release(folder)
        run_old_release(site, old, options.partitions)
        faults = upgrade(site, old, server.nodes if is_cluster else [server])
    for name, cases in faults.items():
        print(f"{name:<50}{len(cases):>6,}  {cases[:2] or ''}".rstrip())
    if any(faults.values()):
        sys.exit("The upgrade has harmed some jobs.")
    shutil.rmtree(folder)


def install_old_release(folder):
    with tempfile.TemporaryDirectory() as tree:
        wanted = [f"{unpack('0.2.0', tree)}[django,encryption]", "psycopg[binary]"]
        subprocess.run([sys.executable, "-m", "venv", folder / "old"], check=True)
        subprocess.run([folder / "old/bin/pip", "install", "--quiet", *wanted], check=True)
    return folder / "old/bin/python"


class Site:
    """The app's folder, in which processes of either release run."""

    def __init__(self, stack, project, database):
        self.project, self._stack = project, stack
        self._engine = sa.create_engine(database, poolclass=sa.NullPool)
        self.workers, self.producers = [], []
        del project.environment["PYTHONPATH"]
        project.environment["SHOP_DATABASE"] = json.dumps(django_database(self._engine.url))

    def query(self, sql):
        with self._engine.begin() as connection:
            result = connection.execute(sa.text(sql))
            return result.scalars().all() if result.returns_rows else None

    def manage(self, python, *arguments, status=0):
        done = subprocess.run(
            [python, "manage.py", *map(str, arguments)],
            cwd=self.project.folder,
            env=self.project.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        with (self.project.folder / "commands.log").open("a") as log:
            print("$", python, *arguments, f"\n{done.stdout}", file=log)
        assert done.returncode == status, done.stdout
        return done.stdout

    def start_workers(self, python):
        self.workers = [self._start(python, "manage.py", "jobqueue", "work") for _ in range(2)]

    def start_producers(self, python):
        started = len(self.project.records("producing"))
        self.producers = [self._start(python, "produce.py", role) for role in ("web", "script")]
        self.project.await_records("producing", started + 2)

    def _start(self, *command):
        with (self.project.folder / f"{Path(command[1]).stem}.log").open("ab") as log:
            options = {"cwd": self.project.folder, "env": self.project.environment}
            process = psutil.Popen(
                command, stdout=log, stderr=log, start_new_session=True, **options
            )
        self._stack.callback(kill, process)
        return process


def kill(process):
    with suppress(psutil.NoSuchProcess):
        for each in (process, *process.children(recursive=True)):
            each.send_signal(signal.SIGKILL)


def stop(*processes):
    for each in processes:
        each.terminate()
    assert [each.wait(60) for each in processes] == [0] * len(processes)


def run_old_release(site, old, partitions):
    site.manage(old, "migrate")
    key = site.manage(old, "jobqueue", "keygen").split()[0]
    site.project.environment["JOBQUEUE_ENCRYPTION_KEYS"] = key
    site.manage(old, "jobqueue", "partitions", partitions)
    site.start_workers(old)
    site.manage(old, "jobqueue", *STORE_SCHEDULE)
    site.start_producers(old)
    site.project.await_records("ran", 200)
    (site.project.folder / "outage").touch()
    site.project.await_records("accepted", 900)


def upgrade(site, old, nodes):
    """The manual's steps, beside a killed worker and an outage of Redis. Returns the audit."""
    project, new = site.project, sys.executable
    site.query(KEEP_SENT_ROWS)
    assert "Encryption" in site.manage(new, "jobqueue", "doctor", status=1)
    assert "Stop all of those" in site.manage(new, "jobqueue", "migrate", status=1)
    stopped, killed = site.workers
    kill(killed)
    stop(stopped)
    for node in nodes:
        node.freeze()
    time.sleep(8)  # Longer than a commit waits for Redis.
    for node in nodes:
        node.thaw()
    wait_until(lambda: "Stop all" not in site.manage(new, "jobqueue", "doctor", status=1), 30)
    print(site.manage(old, "jobqueue", "status"))
    print("Rows in the outbox:", len(site.query(WAITING_ROWS)))
    print(site.manage(new, "jobqueue", "migrate"), flush=True)
    migrated_at = time.time()
    site.query("DROP RULE keep ON jobqueue_outbox")
    site.start_workers(new)
    project.await_records("accepted", len(project.records("accepted")) + 150)
    old_producers = site.producers
    site.start_producers(new)
    stop(*old_producers)
    (project.folder / "outage").unlink()
    project.await_records("accepted", len(project.records("accepted")) + 300)
    stop(*site.producers)
    left = drain(site, new)

    print(f"Orders accepted: {len(project.records('accepted')):,}")
    print("Dispatches that raised:", dict(Counter(e.error for e in project.records("raised"))))
    return audit(project, killed.pid, migrated_at) | {"Keys left in Redis": left}


def drain(site, new):
    wait_until(lambda: not site.query(WAITING_ROWS), 60, "an empty outbox")
    site.manage(new, "jobqueue", "retry", "all", "--now", "--job", "Failing")
    for name in ("in code", "stored"):
        site.manage(new, "jobqueue", "schedule", "pause", name)
    site.project.await_idle(120)
    site.manage(new, "jobqueue", "doctor")
    stop(*site.workers)
    return leftovers(site.project)


main()
