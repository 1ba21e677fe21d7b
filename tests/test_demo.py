"""`jobqueue demo`, as a visitor runs it."""

import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import pytest

import jobqueue
from jobqueue.dashboard import server
from tests.support.waiting import wait_until

DEMO = [sys.executable, "-m", "jobqueue", "demo"]


def survivors(folder):
    """Whatever the demo starts works in its temporary folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd().startswith(str(folder)):
                found.append(process)
    return found


@pytest.mark.parametrize("name", ["redis-server", "fakeredis"])
def test_without_a_terminal_it_gives_a_tour_and_leaves_nothing(tmp_path, name):
    if name == "redis-server" and not shutil.which(name):
        pytest.skip("redis-server is not on PATH")
    path = os.environ["PATH"] if name == "redis-server" else str(tmp_path)
    environment = os.environ | {"PATH": path, "TMPDIR": str(tmp_path)}
    with server.listen("127.0.0.1", 0) as taken:
        port = str(taken.getsockname()[1])
        ran = subprocess.run([*DEMO, "--port", port], env=environment, capture_output=True)
    told = ran.stdout.decode()
    assert (ran.returncode, ran.stderr) == (0, b"")
    assert re.search(rf"Server +{name}", told)
    assert re.search(r"Dashboard +http://127.0.0.1:(\d+)", told)[1] != port
    for words in ("succeeded at once", "succeeded on try 2", "failed for good", "retried by hand"):
        assert words in told
    assert re.search(r"(\w+)  A second dispatch.*\1  RefundOrder .* 'refunded'", told, re.DOTALL)
    assert re.search(r"indexed in one call of ([2-9]|10)", told)
    assert "subscribe ran as a job" in told
    assert list(tmp_path.iterdir()) == []
    wait_until(lambda: not survivors(tmp_path))


def test_on_a_terminal_its_buttons_work_and_even_a_kill_leaves_no_process(tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    demo = subprocess.Popen([*DEMO, "--port", "0"], env=environment, stdout=theirs)
    os.close(theirs)
    try:
        told = ""
        while "Ctrl-C" not in told:
            told += os.read(ours, 1000).decode()
        url, address = (re.search(rf"{scheme}://\S+", told)[0] for scheme in ("redis", "http"))
        with (
            jobqueue.Client(url) as client,
            httpx.Client(base_url=address, headers={"Origin": address}, trust_env=False) as web,
        ):
            assert "will now fail" in web.post("/buttons/failure", timeout=60).text
            assert "is down" in web.post("/buttons/gateway", timeout=60).text
            assert "Bring the gateway back" in web.get("/", timeout=60).text
            wait_until(lambda: any(g.state == "open" for g in client.status().guards), 90)
            wait_until(client.count_failed, 90)
            [refund, *_] = wait_until(lambda: list(client.jobs(waiting_for="signal:approval")), 90)
            assert refund.id in web.post("/buttons/refund", timeout=60).text
            wait_until(lambda: client.show(refund.id).waiting_for != "signal:approval", 90)
        assert len(survivors(tmp_path)) >= 3
    finally:
        demo.send_signal(signal.SIGKILL)
        demo.wait()
        os.close(ours)
    wait_until(lambda: not survivors(tmp_path), 60)
