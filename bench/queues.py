"""The queues that take part, and the environments that they run in."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
ENVIRONMENTS = ROOT / ".venv-bench"
CLIENT = ("redis", "hiredis", "uvloop")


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

    @property
    def python(self) -> Path:
        return Path(sys.executable)

    def install(self) -> None:
        """Nothing to install."""

    def variables(self) -> dict[str, str]:
        return {"PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}"}

    def driver_command(self) -> list[str]:
        return [str(self.python), "-m", "bench.driver", self.name]

    def versions(self) -> dict[str, str]:
        names = [package.partition("[")[0] for package in (*self.packages, *CLIENT)]
        code = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
        found = subprocess.check_output([self.python, "-c", code, *names], text=True)
        return dict(zip(names, found.split(), strict=True))


class Installed(Queue):
    """A queue in an environment of its own, with nothing but what it needs."""

    @property
    def folder(self) -> Path:
        return ENVIRONMENTS / self.name

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    def install(self) -> None:
        receipt = self.folder / "installed"
        if receipt.exists() and receipt.read_text().split() == list(self.packages):
            return
        print(f"Installing {self.title}", file=sys.stderr)
        for command in self.install_commands():
            subprocess.run(command, stdout=sys.stderr, check=True)
        receipt.write_text(" ".join(self.packages))

    def install_commands(self) -> list[list[str]]:
        return [
            [sys.executable, "-m", "venv", "--clear", str(self.folder)],
            [str(self.python), "-m", "pip", "install", "--quiet", *self.packages, *CLIENT],
        ]


class Ours(Installed):
    def install_commands(self) -> list[list[str]]:
        create, _ = super().install_commands()
        return [create, [str(self.python), "-m", "pip", "install", "--quiet", "-e", str(ROOT)]]


class Peer(Installed):
    """A queue that ours is compared with."""


class NodePeer(Peer):
    def install_commands(self) -> list[list[str]]:
        return [["npm", "install", "--silent", "--prefix", str(self.folder), *self.packages]]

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


QUEUES = {
    queue.name: queue
    for queue in [
        Ours("jobqueue", "jobqueue", 100_000, 14_000, ("jobqueue", "pydantic")),
        Queue("bare", "No queue", 100_000, 1_000_000),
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
    return [name for name in QUEUES if name != "bullmq-node" or shutil.which("node")]
