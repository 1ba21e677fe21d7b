"""The two busiest scripts run as Redis functions where a server allows that."""

import re
from importlib.resources import files

import pytest

import jobqueue
from jobqueue import Client, Job, JobQueueError, State
from jobqueue.testing import Drainer
from tests.support.hosted import Hosted


class Plain(Job):
    def handle(self): ...


def calls(server, command):
    stats = server.info("commandstats").get(f"cmdstat_{command}", {})
    return stats.get("calls", 0) - stats.get("failed_calls", 0)


def run_a_job(client):
    ref = client.dispatch(Plain())
    Drainer(client.store).drain()
    assert ref.status() is State.SUCCEEDED


def test_functions_are_loaded_again_after_a_flush(project, server):
    run_a_job(project.client)
    server.command("FUNCTION", "FLUSH")
    server.command("CONFIG", "RESETSTAT")
    run_a_job(project.client)
    assert calls(server, "function|load") == 2
    assert calls(server, "fcall") >= 3


@pytest.mark.parametrize(
    ("refused", "error"),
    [
        (b"FCALL", "ERR unknown command `FCALL`, with args beginning with: `jobqueue`"),
        (b"FCALL", "NOPERM this user has no permissions to run the 'fcall' command"),
        (b"FUNCTION", "NOPERM this user has no permissions to run the 'function|load' command"),
        (b"FUNCTION", "OOM command not allowed when used memory > 'maxmemory'."),
        (b"FUNCTION", "DISABLED something that no document mentions"),
    ],
)
def test_a_server_that_refuses_functions_is_asked_once_and_runs_scripts(server, refused, error):
    server.command("FUNCTION", "FLUSH")
    with (
        Hosted(server.port, lambda command, _: error if command[0] == refused else None) as service,
        Client(service.url) as client,
    ):
        run_a_job(client)
        run_a_job(client)
        assert service.refused.total() == service.accepted


def test_a_call_that_broke_midway_leaves_nothing_to_the_next(project, server):
    server.command("SET", "{broken}:jobs", "not a hash")
    with Client(server.url, namespace="broken") as broken, pytest.raises(JobQueueError):
        broken.dispatch(Plain(), queue="other")
    jobqueue.dispatch_many([Plain()])
    assert server.command("KEYS", "*wake:*") == [b"{jobqueue}:wake:default"]


def test_no_module_keeps_a_calls_values_in_its_own_locals():
    """A function's modules outlive the call, and serve every namespace."""
    keeps_state = re.compile(r"^local (?!function)(.*(\bcall\.|\bkeys\b[.\[]|\{\})|[\w, ]+$)")
    for path in files("jobqueue").rglob("*.lua"):
        if path.parent.name != "scripts":
            source = path.read_text()
            for line in filter(keeps_state.match, source.splitlines()):
                assert f"function {line.split()[1]}." in source or "local keys" in line, path.name
