"""What must work on Windows, in a Python from which all that Windows lacks has been taken."""

import subprocess
import sys

import pytest

_AS_ON_WINDOWS = """
import asyncio, os, psutil, select, signal, subprocess, sys

for module in "fcntl grp pty pwd resource termios tty uvloop".split():
    sys.modules[module] = None
for module, names in {
    os: "fork register_at_fork setsid killpg getpgid getuid posix_spawn WNOHANG O_ASYNC",
    signal: "SIGHUP SIGKILL SIGCHLD SIGALRM SIGUSR1 SIGUSR2 SIGURG SIGIO SIGQUIT SIGPIPE "
    "alarm setitimer siginterrupt pthread_kill pthread_sigmask",
    select: "poll epoll",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
"""
_APP = """
import jobqueue

class Note(jobqueue.Job):
    job_name = "note"
    def handle(self): print("ran")

class AsyncNote(Note):
    job_name = "async note"
    async def handle(self): print("ran")

jobqueue.Client(sys.argv[1]).dispatch(Note())

import pytest_jobqueue
from jobqueue.testing import FakeQueue

with FakeQueue() as jobs:
    Note().dispatch()
    AsyncNote().dispatch()
    jobs.drain()

import jobqueue.contrib.django.connections, jobqueue.contrib.sqlalchemy
from jobqueue.cli import main

main(["status", "--url", sys.argv[1]], standalone_mode=False)
main(sys.argv[2:])
"""


@pytest.mark.parametrize("arguments", [["work", "app"], ["demo"]])
def test_all_but_the_worker_runs_without_posix(server, arguments):
    command = [sys.executable, "-c", _AS_ON_WINDOWS + _APP, server.url, *arguments]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert "needs a POSIX system" in ended.stderr
    assert ended.returncode == 2
    assert ended.stdout.count("ran\n") == 2
    assert "default" in ended.stdout
