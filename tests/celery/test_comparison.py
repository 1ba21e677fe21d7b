"""One app under real Celery and under jobqueue, each with real workers. The outcomes must match."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.celery.conftest import rewritten
from tests.support.project import ROOT
from tests.support.servers import RedisServer

CELERY = "celery --app shop worker --beat --concurrency 2 --queues celery,other --without-mingle"
JOBQUEUE = "jobqueue work shop --processes 2"


def outcomes(folder, worker_command, rewrite):
    folder.mkdir()
    for module in Path(__file__).with_name("compared").glob("*.py"):
        (folder / module.name).write_text(rewrite(module.read_text()))
    with RedisServer(folder) as server, (folder / "worker.log").open("w") as log:
        environment = {name: text for name, text in os.environ.items() if "CELERY" not in name}
        place = {
            "cwd": folder,
            "env": environment | {"BROKER": server.url, "PYTHONPATH": str(ROOT)},
        }
        command = [sys.executable, "-m", *worker_command.split()]
        worker = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **place)
        try:
            script = [sys.executable, "behaviours.py"]
            return json.loads(subprocess.check_output(script, timeout=150, **place))
        finally:
            os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()


def test_an_app_behaves_as_under_celery(tmp_path):
    with ThreadPoolExecutor() as pool:
        theirs = pool.submit(outcomes, tmp_path / "celery", CELERY, str)
        ours = pool.submit(outcomes, tmp_path / "jobqueue", JOBQUEUE, rewritten)
    theirs, ours = theirs.result(), ours.result()

    differences = [
        f"{name}\n  Celery:   {outcome}\n  jobqueue: {ours[name]}"
        for name, outcome in theirs.items()
        if outcome != ours[name] or outcome.startswith("BROKEN")
    ]
    assert not differences, "\n".join(differences)
    assert len(theirs) >= 100
