import html
import re
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from starlette.testclient import TestClient

from jobqueue.dashboard import bulk, create_app, server

PASSWORD = "open sesame é"
APP = """
from pydantic import SecretStr

class Mail(Job):
    order_id: int = 0
    problem: str = ""
    token: SecretStr = SecretStr("hunter2")
    queue = "mail"
    tries = 1

    def handle(self):
        if self.problem and not os.path.exists("mended.open"):
            raise OSError(self.problem.replace("TOKEN", self.token.get_secret_value()))

class Charge(Mail):
    queue = "payments"

class Guarded(Mail):
    guards = [CircuitBreaker("gateway")]

class Stubborn(Mail):
    tries = 25
    backoff = 0

class Slow(Job):
    backoff = 0

    def handle(self):
        if self.attempt.number == 1:
            raise ValueError("not yet")
        self.progress(3, 8)
        gate("slow")
"""


@pytest.fixture(autouse=True)
def requests_wait_for_results(monkeypatch):
    """On a busy machine, a bulk action could otherwise end on its progress page."""
    monkeypatch.setattr(bulk, "BRIEF", 60)


@pytest.fixture
def app(project):
    return project.app(APP)


@pytest.fixture
def fail(project):
    """Has a real worker fail the jobs, and returns their ids."""

    def fail(*jobs):
        ids = [ref.id for ref in project.client.dispatch_many(jobs)]
        if not project.workers:
            project.worker("--log-level", "error")
        project.await_idle()
        return ids

    return fail


def visitor(application, password=PASSWORD, address="http://localhost", **options):
    web = TestClient(application, base_url=address, headers={"Origin": address}, **options)
    web.auth = ("anyone", password) if password else None
    return web


@pytest.fixture
def web(project):
    return visitor(create_app(project.client, password=PASSWORD))


@contextmanager
def serving(application):
    listener = server.listen("127.0.0.1", 0)
    running = uvicorn.Server(
        uvicorn.Config(application, log_config=None, ws="none", lifespan="off")
    )
    thread = threading.Thread(target=running.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield server.address_of(listener)
    finally:
        running.should_exit = True
        thread.join()


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def listed(response):
    return re.findall(r'<tr id="[a-z]+-(\w{14})"', response.text)


def address_in(response, pattern):
    """The address that follows `pattern` in the page, or None."""
    found = re.search(pattern + r'="([^"]*)"', response.text)
    return found and html.unescape(found[1])


def to_the_end(web, path):
    """The last page of a search or a count, whose steps a browser would follow."""
    while path:
        page = web.get(path)
        path = address_in(page, "data-more href")
    return page


def confirmed(response):
    return address_in(response, 'id="confirm" method="post" action')
