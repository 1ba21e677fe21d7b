import os
import signal

import pytest

from jobqueue import settings
from jobqueue.jobs import events, middleware, uncommitted
from jobqueue.outbox import access
from jobqueue.schedules.declaring import declarations
from tests.support.project import Project
from tests.support.servers import RedisServer


def pytest_configure():
    # A shell's background jobs ignore Ctrl-C, and the processes under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skips((yield))


def _without_skips(report):
    """CI installs all that the tests need, so a skip there hides a fault."""
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def clean_process(monkeypatch):
    """Each test starts with default settings, and leaves no listener or schedule behind."""
    for name in list(os.environ):
        if name.startswith("JOBQUEUE_") or name == "REDIS_URL":
            monkeypatch.delenv(name)
    settings.reset()
    hooks = [*events.listeners.values(), events.wrappers, events.context_sources, events.deferrers]
    hooks += [middleware.everywhere, events.listener_wrappers]
    hooks += [uncommitted.adapters, access.sources, events.outbox_senders]
    before = [list(hook) for hook in hooks]
    yield
    for hook, items in zip(hooks, before, strict=True):
        hook[:] = items
    declarations.clear()
    settings.reset()


@pytest.fixture
def server(tmp_path_factory):
    """A Redis of the test's own."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as running:
        yield running


@pytest.fixture
def project(server, tmp_path):
    """A user's project folder, with `server` as its Redis."""
    with Project(tmp_path, server.url) as opened:
        yield opened
