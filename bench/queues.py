"""The queues that take part, and the environments that they run in."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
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

    @property
    def adapter(self) -> str:
        return self.name

    def is_available(self) -> bool:
        return True

    @property
    def python(self) -> Path:
        return Path(sys.executable)

    def install(self) -> None:
        """Nothing to install."""

    def variables(self) -> dict[str, str]:
        return {"PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}"}

    def driver_command(self) -> list[str]:
        return [str(self.python), "-m", "bench.driver", self.adapter]

    def versions(self) -> dict[str, str]:
        names = [package.partition("[")[0] for package in (*self.packages, *self.client)]
        code = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
        found = subprocess.check_output([self.python, "-Ic", code, *names], text=True)
        python = subprocess.check_output([self.python, "--version"], text=True).split()[1]
        return dict(zip(names, found.split(), strict=True)) | {"Python": python}


class Installed(Queue):
    """A queue in an environment of its own, with nothing but what it needs."""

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
            if receipt.exists() and receipt.read_text() == self.requirements():
                return
            print(f"Installing {self.title}", file=sys.stderr)
            for command in self.install_commands():
                subprocess.run(command, stdout=sys.stderr, check=True)
            receipt.write_text(self.requirements())

    def requirements(self) -> str:
        """When this changes, the environment is made anew."""
        return " ".join(self.packages)

    def base_python(self) -> str | Path:
        return sys.executable

    def pip_arguments(self) -> list[str | Path]:
        return [*self.packages, *self.client]

    def install_commands(self) -> Iterator[list[str | Path]]:
        yield [self.base_python(), "-m", "venv", "--clear", self.folder]
        yield [self.python, "-m", "pip", "install", "--quiet", *self.pip_arguments()]


class Ours(Installed):
    """This checkout, as it is at each moment."""

    @property
    def folder(self) -> Path:
        return ROOT / ".venv-bench" / self.name

    def requirements(self) -> str:
        return str(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])

    def pip_arguments(self) -> list[str | Path]:
        return ["--editable", ROOT]


class FirstRelease(Installed):
    """jobqueue 0.1.0, built from this repository's history."""

    commit = "57d27dc"

    @property
    def adapter(self) -> str:
        return "jobqueue"

    def is_available(self) -> bool:
        """Not in a shallow clone."""
        ask = ["git", "-C", ROOT, "cat-file", "-e", self.commit]
        return bool(shutil.which("git")) and not subprocess.run(ask, capture_output=True).returncode

    def install_commands(self) -> Iterator[list[str | Path]]:
        yield ["git", "-C", ROOT, "archive", "--output", *self.pip_arguments(), self.commit]
        yield from super().install_commands()

    def pip_arguments(self) -> list[str | Path]:
        return [ENVIRONMENTS / f"jobqueue-{self.name}.tar"]


class Peer(Installed):
    """A queue that ours is compared with."""


class Python312Peer(Peer):
    def base_python(self) -> str:
        find = [ROOT / "scripts" / "find-python312", ENVIRONMENTS / "python312"]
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


class NodePeer(Peer):
    def is_available(self) -> bool:
        return bool(shutil.which("node"))

    def install_commands(self) -> Iterator[list[str | Path]]:
        yield ["npm", "install", "--silent", "--prefix", self.folder, *self.packages]

    def variables(self) -> dict[str, str]:
        return {"NODE_PATH": str(self.folder / "node_modules")}

    def driver_command(self) -> list[str]:
        return ["node", str(ROOT / "bench" / "adapters" / "bullmq_node.cjs"), "drive"]

    def versions(self) -> dict[str, str]:
        modules = self.folder / "node_modules"
        found = {
            name: json.loads((modules / name / "package.json").read_text())["version"]
            for name in self.packages
        }
        return {**found, "node": subprocess.check_output(["node", "-v"], text=True).strip("v\n")}


# Measured whenever jobqueue is, since its targets are ratios to them.
YARDSTICKS = ("bare", "0.1.0")

# ChasquiMQ is missing because it needs Redis 8.6, and the others are measured on 7.
QUEUES = {
    queue.name: queue
    for queue in [
        Ours("jobqueue", "jobqueue", 100_000, 14_000, ("jobqueue", "pydantic")),
        Queue("bare", "No queue", 100_000, 1_000_000),
        FirstRelease("0.1.0", "Release 0.1.0", 100_000, 14_000, ("jobqueue", "pydantic")),
        Peer("cauli", "cauli", 80_000, 11_000, ("cauli",), rival=True),
        Python312Peer("blitzq", "BlitzQ", 25_000, 12_000, ("blitzq",), rival=True),
        FreeThreadedPeer("mayu", "mayu", 35_000, 19_000, ("mayu",), rival=True),
        Peer("celery", "Celery", 2_200, 2_800, ("celery[redis]", "kombu"), rival=True),
        Peer("rq", "RQ", 450, 3_900, ("rq",), rival=True),
        Peer("dramatiq", "Dramatiq", 5_100, 9_700, ("dramatiq",), rival=True),
        Peer("huey", "Huey (not crash-safe)", 6_200, 16_000, ("huey",)),
        Peer("arq", "arq", 2_800, 4_500, ("arq",), rival=True),
        Peer("taskiq", "taskiq", 6_100, 9_400, ("taskiq", "taskiq-redis"), rival=True),
        Peer("bullmq", "BullMQ (Python)", 4_200, 7_800, ("bullmq",), rival=True),
        NodePeer("bullmq-node", "BullMQ (Node)", 22_000, 11_000, ("bullmq", "ioredis")),
    ]
}


def available() -> list[str]:
    return [name for name in QUEUES if QUEUES[name].is_available()]
