"""The demo's server and workers, as processes that cannot outlive it."""

import importlib
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from jobqueue.model.errors import JobQueueError

# The command takes the shell's place. A watcher beside it ends both when our pipe to it closes,
# which happens even if this process is killed.
_TETHER = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -TERM 0) & exec "$@" 3<&-'
_FAKE_SERVER = (
    "import sys, fakeredis; "
    "fakeredis.TcpFakeServer(('127.0.0.1', int(sys.argv[1]))).serve_forever()"
)


@dataclass(frozen=True)
class Process:
    popen: "subprocess.Popen[bytes]"
    log: Path

    def check(self) -> None:
        if self.popen.poll() is not None:
            last_words = self.log.read_text(errors="replace").strip()[-300:]
            raise JobQueueError(f"The demo's {self.log.stem} has ended: {last_words}")


@contextmanager
def running(command: Sequence[str], log: Path) -> Iterator[Process]:
    with (
        log.open("wb") as output,
        subprocess.Popen(
            ["/bin/sh", "-c", _TETHER, "sh", *command],
            cwd=log.parent,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as popen,
    ):
        yield Process(popen, log)


def server_command(port: int) -> tuple[str, list[str]]:
    """The name of the best server on this machine, and how to start it."""
    for name in ("redis-server", "valkey-server"):
        if path := shutil.which(name):
            return name, [path, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    for module in ("fakeredis", "lupa"):
        # A missing one is better reported by name than as a server that has died.
        importlib.import_module(module)
    name = "fakeredis, as neither redis-server nor valkey-server is on PATH"
    return name, [sys.executable, "-c", _FAKE_SERVER, str(port)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
