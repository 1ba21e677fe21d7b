"""Whether a worker on this host is working, told without Redis and without importing the app.

Each worker keeps a file in the temporary folder. Its time is when a child was last working, and
its lines say which connections the worker stands for.
"""

import hashlib
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from jobqueue import settings
from jobqueue.model.errors import JobQueueError, NotFound
from jobqueue.model.text import mask_urls

NOT_WORKING = (
    "is up, but none of its processes takes jobs: they are still starting, hang as they start, or "
    "keep dying. Read its log."
)
_PREFIX = "jobqueue-worker-"


class LivenessFile:
    def __enter__(self) -> Self:
        # What a probe knows, if it has the worker's environment and flags.
        before_the_import = settings.peek()
        try:
            self._descriptor, self._path = tempfile.mkstemp(prefix=f"{_PREFIX}{os.getpid()}-")
        except OSError as error:
            raise JobQueueError(f"A worker needs a writable temporary folder: {error}.") from None
        for path in _files():
            if not _is_alive(path):
                with suppress(OSError):
                    path.unlink()
        # A probe may run as another user. The file holds only digests.
        os.fchmod(self._descriptor, 0o644)
        self.add(before_the_import.url, before_the_import.namespace)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)
        Path(self._path).unlink(missing_ok=True)

    def add(self, url: str, namespace: str) -> None:
        with suppress(OSError):  # A full disk fails the probe, and need not stop the worker.
            os.write(self._descriptor, f"{_line(url, namespace)}\n".encode())
        self.touch(None)

    def touch(self, not_working_for: float | None) -> None:
        worked_at = 0 if not_working_for is None else time.time() - not_working_for
        with suppress(OSError):
            os.utime(self._descriptor, (time.time(), worked_at))


def count_working(url: str, namespace: str, within: float) -> int:
    """This host's workers for the connection that have lately worked. None is a `NotFound`."""
    pauses = []
    for path in _files():
        with suppress(OSError):
            if _is_alive(path) and _line(url, namespace) in path.read_text().split():
                pauses.append(time.time() - path.stat().st_mtime)
    if not pauses:
        raise NotFound(
            f"No worker for {mask_urls(url)} (namespace {namespace}) runs on this host. Start "
            "one, or give this command the worker's flags, environment and temporary folder."
        )
    if working := sum(pause <= within for pause in pauses):
        return working
    raise NotFound(f"This host's worker {NOT_WORKING}")


def _line(url: str, namespace: str) -> str:
    return hashlib.sha256(f"{mask_urls(url)} {namespace}".encode()).hexdigest()


def _files() -> list[Path]:
    return list(Path(tempfile.gettempdir()).glob(f"{_PREFIX}[0-9]*-*"))


def _is_alive(path: Path) -> bool:
    import psutil  # Not at the top, since every user of `Client` imports this module.

    pid = path.name.removeprefix(_PREFIX).partition("-")[0]
    return pid.isdecimal() and psutil.pid_exists(int(pid))
