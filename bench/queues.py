"""The queues that take part, and the environments that they run in."""

import fcntl
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parent.parent
# Shared by every checkout.
ENVIRONMENTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jobqueue-bench"


@dataclass(frozen=True)
class Queue:
    """A queue that runs in the benchmark's own environment."""

    name: str
    title: str
    # Rough no-op jobs drained and single jobs dispatched per second. They only size the runs.
    drain_rate: int
    dispatch_rate: int
    # The distributions that it needs; the first is the queue itself.
    packages: tuple[str, ...] = ()
    # Whether it can be "the best peer": a Python queue that acknowledges a job after running it.
    rival: bool = False

    client = ("redis", "hiredis", "uvloop")
    needs_postgres = False

    def is_available(self) -> bool:
        return True

    @property
    def python(self) -> Path:
        return Path(sys.executable)

    def install(self) -> None:
        """Nothing to install."""

    def variables(self) -> dict[str, str]:
        return {"PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}"}

    def versions(self) -> dict[str, str]:
        names = [package.partition("[")[0] for package in (*self.packages, *self.client)]
        code = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
        found = subprocess.check_output([self.python, "-Ic", code, *names], text=True)
        python = subprocess.check_output([self.python, "--version"], text=True).split()[1]
        return dict(zip(names, found.split(), strict=True)) | {"Python": python}


class Peer(Queue):
    """A queue that ours is compared with, in an environment that has only what it needs."""

    @property
    def folder(self) -> Path:
        return ENVIRONMENTS / self.name

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    def install(self) -> None:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with (self.folder.parent / f"{self.name}.lock").open("w") as lock:
            # Another checkout may be installing the same.
            fcntl.flock(lock, fcntl.LOCK_EX)
            receipt = self.folder / "installed"
            if receipt.exists() and receipt.read_text() == " ".join(self.packages):
                return
            print(f"Installing {self.title}", file=sys.stderr)
            run = partial(subprocess.run, stdout=sys.stderr, check=True)
            run([self.base_python(), "-m", "venv", "--clear", self.folder])
            run([self.python, "-m", "pip", "install", "--quiet", *self.packages, *self.client])
            receipt.write_text(" ".join(self.packages))

    def base_python(self) -> str | Path:
        return sys.executable


class NewPythonPeer(Peer):
    """It does not run on Python 3.11."""

    def base_python(self) -> str:
        find = [ROOT / "scripts" / "find-newest-python", ENVIRONMENTS / "newest-python"]
        return subprocess.check_output(find, text=True).strip()


class FreeThreadedPeer(Peer):
    """It brings its own Redis client, and runs on python3.14t or else on conda-forge's."""

    client = ("uvloop",)

    def is_available(self) -> bool:
        return bool(shutil.which("python3.14t") or shutil.which("micromamba"))

    def base_python(self) -> str | Path:
        if installed := shutil.which("python3.14t"):
            return installed
        prefix = ENVIRONMENTS / "python314t"
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", prefix]
        subprocess.run(
            [*create, "--channel", "conda-forge", "python-freethreading=3.14"],
            stdout=sys.stderr,
            check=True,
        )
        return prefix / "bin" / "python"


class PostgresPeer(Peer):
    """It runs jobs with steps and waits, and keeps them in PostgreSQL."""

    client = ("psycopg[binary]", "uvloop")
    needs_postgres = True


# ChasquiMQ is missing because it needs Redis 8.6, and the others are measured on 7.
QUEUES = {
    queue.name: queue
    for queue in [
        Queue("jobqueue", "jobqueue", 100_000, 14_000, ("jobqueue", "pydantic")),
        Queue("moved", "Celery's interface on jobqueue", 30_000, 5_000, ("jobqueue",)),
        Queue("bare", "No queue", 100_000, 1_000_000),
        Peer("cauli", "cauli", 80_000, 11_000, ("cauli",), rival=True),
        NewPythonPeer("blitzq", "BlitzQ", 25_000, 12_000, ("blitzq",), rival=True),
        FreeThreadedPeer("mayu", "mayu", 35_000, 19_000, ("mayu",), rival=True),
        Peer("celery", "Celery", 2_200, 2_800, ("celery[redis]", "kombu"), rival=True),
        Peer("rq", "RQ", 450, 3_900, ("rq",), rival=True),
        Peer("dramatiq", "Dramatiq", 5_100, 9_700, ("dramatiq",), rival=True),
        Peer("huey", "Huey (not crash-safe)", 6_200, 16_000, ("huey",)),
        Peer("arq", "arq", 2_800, 4_500, ("arq",), rival=True),
        Peer("taskiq", "taskiq", 6_100, 9_400, ("taskiq", "taskiq-redis"), rival=True),
        Peer("bullmq", "BullMQ", 4_200, 7_800, ("bullmq",), rival=True),
        PostgresPeer("absurd", "Absurd", 450, 2_000, ("absurd-sdk", "absurdctl"), rival=True),
        PostgresPeer("dbos", "DBOS", 150, 500, ("dbos",), rival=True),
    ]
}


def available() -> list[str]:
    return [name for name in QUEUES if QUEUES[name].is_available()]
