"""The parent's own log, and the output of its children. No call here waits for a reader."""

import logging
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

from jobqueue.model.log import Fields, log
from jobqueue.worker.protocol.options import LogFormat
from jobqueue.worker.protocol.output import level_name, output
from jobqueue.worker.protocol.relay import LOG_DESCRIPTOR, Sender
from jobqueue.worker.supervisor.spool import Spool

STDOUT, STDERR = 1, 2
TIME_TO_DRAIN = 2
_LOSS = "dropped lines of output, since nothing was reading them"


class ParentsLog:
    """Make it before any file or socket is opened, and close it last."""

    def __init__(self, level: str | None, format: LogFormat | None) -> None:
        # If a standard descriptor is closed, the next socket would take its number, and our lines.
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= STDERR:
            os.set_inheritable(descriptor, True)
        os.close(descriptor)
        output.set_flags(level, format)
        self._spools = {STDOUT: Spool(STDOUT, _report_loss)}
        if os.path.sameopenfile(STDOUT, STDERR):
            self._spools[STDERR] = self._spools[STDOUT]
        else:
            self._spools[STDERR] = Spool(STDERR, _report_loss)
        self._copiers: list[threading.Thread] = []
        self._sender = Sender(fallback=self._print)
        log.destination = self._sender.send

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def descriptors(self) -> Iterator[dict[int, int]]:
        """For one child: each of its descriptors, and the one of ours to copy there.

        A terminal or a file is inherited as it is. A pipe or a socket can fill up or close, so the
        child gets a pipe to us instead, which covers `print`, the app's handlers and subprocesses.
        """
        descriptors = {LOG_DESCRIPTOR: self._sender.childrens_end.fileno()}
        pipes: dict[Spool, int] = {}
        self._copiers = [copier for copier in self._copiers if copier.is_alive()]
        with ExitStack() as cleanup:
            for number, spool in self._spools.items():
                mode = os.fstat(number).st_mode
                if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                    if spool not in pipes:
                        pipes[spool] = self._open_pipe_to(spool)
                        cleanup.callback(os.close, pipes[spool])
                    descriptors[number] = pipes[spool]
            yield descriptors

    def reclaim(self) -> None:
        """Prints the lines that wait for a child. Call it when one has failed to start."""
        self._sender.reclaim()

    def close(self) -> None:
        # An app with its own logging has had the children's last lines, and needs only bad news.
        self._sender.reclaim(logging.WARNING if self._sender.app_logs else logging.DEBUG)
        deadline = time.monotonic() + TIME_TO_DRAIN
        for copier in self._copiers:
            # A process that a job has left behind may keep the pipe open.
            copier.join(max(0, deadline - time.monotonic()))
        stdout, stderr = self._spools[STDOUT], self._spools[STDERR]
        lost = stdout.drain(TIME_TO_DRAIN)
        if stderr is not stdout:
            if lost:
                stderr.put(_encode(logging.WARNING, _LOSS, {"lines": lost}))
            stderr.drain(TIME_TO_DRAIN)

    def _open_pipe_to(self, spool: Spool) -> int:
        read_end, write_end = os.pipe()
        copier = threading.Thread(
            target=spool.copy_from, args=[read_end], name="jobqueue-output", daemon=True
        )
        copier.start()
        self._copiers.append(copier)
        return write_end

    def _print(self, level: int, event: str, fields: Fields) -> None:
        if level >= output.level:
            self._spools[STDOUT].put(_encode(level, event, fields))


def _encode(level: int, event: str, fields: Fields) -> bytes:
    text = output.render(level_name(level), {"event": event, **fields})
    return f"{text}\n".encode(errors="backslashreplace")


def _report_loss(lines: int) -> None:
    log.warning(_LOSS, lines=lines)
